from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_synlik as sl
from pymc_synlik.model.graphs import over_rows
from pymc_synlik.model.layout import Layout

QUIET = {"random_seed": 1, "progressbar": False}
METHODS = {
    "mcmc": partial(pm.sample, 2000, cores=1, **QUIET),
    "rejection": partial(sl.sample_abc, 2000, 200_000, **QUIET),
    "sequential": partial(sl.sample_abc_smc, 2000, 100_000, **QUIET),
    "emulator": partial(sl.sample_emulated, 8000, **QUIET),
}
noisy = sl.batched(lambda rng, centre, size: centre + rng.standard_normal(size))


@pytest.mark.parametrize("method", METHODS)
def test_an_ordered_prior_stays_ordered(method):
    """The posterior is two sorted draws of N(0, ½), whose means are ∓1 / √(2π)."""
    with pm.Model():
        ordered = pm.distributions.transforms.ordered
        theta = pm.Normal("theta", shape=2, transform=ordered, initval=[-1, 1])
        sl.SyntheticLikelihood("y", noisy, theta, observed=[0.0, 0.0])
        draws = METHODS[method]().posterior["theta"].values.reshape(-1, 2)
    assert (draws[:, 0] <= draws[:, 1]).all()
    assert draws.mean(axis=0) == pytest.approx([-0.399, 0.399], abs=0.06)


@pytest.mark.parametrize("method", METHODS)
def test_an_angle_counts_once(method):
    """The posterior is von Mises around π with κ = 2, so cos θ has the mean −I₁(2) / I₀(2)."""
    with pm.Model():
        theta = pm.VonMises("theta", 0, 1e-3)
        point = [pm.math.cos(theta), pm.math.sin(theta)]
        sl.SyntheticLikelihood("y", noisy, point, observed=[-2.0, 0.0])
        draws = METHODS[method]().posterior["theta"]
    assert float(np.cos(draws).mean()) == pytest.approx(-special.i1(2) / special.i0(2), abs=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_a_potential_on_the_simulations_is_refused_by_name(method):
    with sl.examples.normal.model() as model:
        pm.Potential("tilt", -sl.ops.summaries_of(model["y"])[1].mean())
        with pytest.raises(ValueError, match=r"tilt depends on a term.s simulations.*Metropolis"):
            METHODS[method]()


@pytest.mark.parametrize(
    ("op", "exact"),
    [
        (pt.softplus, lambda x: np.logaddexp(0, x)),
        (lambda x: pt.log1mexp(-abs(x)), lambda x: np.log(-np.expm1(-abs(x)))),
        (lambda x: pt.clip(x, -1, 2), lambda x: x.clip(-1, 2)),
        (pt.ones_like, np.ones_like),
    ],
)
def test_ops_that_are_spelt_out_for_numpy_keep_their_values(op, exact):
    x, rows = pt.dscalar("x"), np.array([-800, -3, -1e-9, 0.5, 40, 800])
    function = over_rows(Layout.of([x], {"x": ()}), [x], [op(x)])
    assert function(rows[:, None])[0] == pytest.approx(exact(rows), rel=1e-12, abs=1e-15)
