import subprocess
import sys

import pymc as pm
import pymc.dims
import pytest

import pymc_synlik as sl


def run(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_loads_and_is_documented():
    assert [name for name in sl.__all__ if not getattr(sl, name).__doc__] == []


def test_a_worker_needs_no_pymc():
    run("import sys, pymc_synlik.simulation.engine; assert 'pymc' not in sys.modules")


@pytest.mark.parametrize("name", ["SyntheticLikelihood", "examples"])
def test_any_way_to_a_term_offers_our_step_to_pymc(name):
    run(
        f"import pymc, pymc_synlik as sl; sl.{name}; "
        "assert pymc.step_methods.STEP_METHODS[0].name == 'pseudo_marginal'"
    )


def test_variables_of_pymc_dims_are_refused_by_name():
    with pm.Model(coords={"group": [0, 1]}):
        theta = pymc.dims.Normal("theta", dims="group")
        sl.SyntheticLikelihood("y", lambda rng, t, size: rng.normal(t), theta, observed=[1, 2])
        for method in (pm.sample, sl.sample_abc):
            with pytest.raises(TypeError, match=r"theta is a variable of pymc\.dims"):
                method()
