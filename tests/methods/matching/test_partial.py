import json
from itertools import count

import pymc as pm
import pytest

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def stopping(after, error):
    calls = count()

    def simulate(rng, mu, size):
        if next(calls) == after:
            raise error
        return rng.normal(mu, 0.1, size)

    with pm.Model() as model:
        sl.SyntheticLikelihood("y", simulate, pm.Normal("mu", 0, 2), observed=[1.0])
    return model


@pytest.mark.parametrize("after", [1200, 4000])
@pytest.mark.parametrize("search", [sl.minimum_distance, sl.pseudo_true])
def test_ctrl_c_gives_the_best_point_so_far(search, after):
    with pytest.warns(UserWarning, match="partial"):
        fit = search(n_sims=2000, model=stopping(after, KeyboardInterrupt), **QUIET)
    assert json.loads(fit.fit.attrs["settings"])["partial"]
    assert float(fit.estimate["mu"]) == pytest.approx(1, abs=0.3)


def test_an_exception_carries_the_finished_points():
    with pytest.raises(sl.SimulatorError) as caught:
        sl.binding({"mu": [0, 1, 2]}, 100, jacobian=False, model=stopping(250, KeyError), **QUIET)
    assert caught.value.partial.binding["mean"].values.ravel() == pytest.approx([0, 1], abs=0.05)
