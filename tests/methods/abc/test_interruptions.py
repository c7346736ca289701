import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl
from pymc_synlik.results.groups import settings_of


@pytest.fixture
def fragile():
    """A model, and the plan by which its simulator raises `error` at the call number `at`."""
    plan = {"calls": 0, "at": None, "error": KeyboardInterrupt}

    def simulate(rng, theta, size):
        plan["calls"] += 1
        if plan["calls"] == plan["at"]:
            raise plan["error"]
        return rng.normal(theta, 1, size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta", 0, 5), observed=[1.0])
        yield plan


@pytest.mark.parametrize("at", [100, 4000])
def test_ctrl_c_returns_the_finished_work(sampler, fragile, at):
    fragile["at"] = at
    with pytest.warns(UserWarning, match="The result is partial"):
        idata = sampler(100, 10_000, adjust="linear")
    settings = settings_of(idata.abc)
    assert settings["partial"]
    assert settings["adjust"] is None
    assert settings["distance"] == ("mad" if at == 100 else "scaled")
    assert 0.85 * at < idata.abc["n_simulations"] < at
    assert at == 100 or float(idata.posterior["theta"].mean()) == pytest.approx(0.96, abs=0.6)


def test_an_exception_carries_the_finished_work(sampler, fragile):
    fragile.update(at=3000, error=ZeroDivisionError)
    with pytest.raises(sl.SimulatorError, match="attribute `partial`") as caught:
        sampler(100, 10_000)
    assert settings_of(caught.value.partial.abc)["partial"]
    assert caught.value.partial.abc["n_simulations"] > 2500


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_rerun_resumes_from_any_stage(sampler, fragile, tmp_path):
    options = {"draws": 100, "budget": 4000, "adjust": "robust"}
    whole = sampler(**options)
    total = int(whole.abc["n_simulations"])
    for at in [150, 640, 2000, total - 30]:
        fragile.update(calls=0, at=at)
        assert settings_of(sampler(**options, checkpoint=tmp_path / f"{at}").abc)["partial"]
        fragile.update(calls=0, at=None)
        xr.testing.assert_identical(sampler(**options, checkpoint=tmp_path / f"{at}"), whole)
        assert fragile["calls"] < total - 0.75 * at + 10


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_unseeded_run_takes_the_seed_of_its_checkpoint(sampler, fragile, tmp_path):
    fragile["at"] = 1000
    sampler(50, 3000, random_seed=None, checkpoint=tmp_path / "a")
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes())
    first, second = (sampler(50, 3000, random_seed=None, checkpoint=tmp_path / x) for x in "ab")
    xr.testing.assert_identical(first, second)


def test_another_runs_checkpoint_is_refused(rejection, observe, tmp_path):
    def run(value=0, prior_sd=1, noise_sd=1, **options):
        with pm.Model():
            observe(pm.Normal("theta", 0, prior_sd), value, noise_sd)
            return rejection(**{"draws": 10, "budget": 500} | options, checkpoint=tmp_path / "run")

    run()
    saved = (tmp_path / "run").read_bytes()
    for options, what in [
        ({"value": 1}, "data"),
        ({"prior_sd": 2}, "priors"),
        ({"noise_sd": 2}, "simulations"),
        ({"draws": 20}, "draws"),
        ({"distance": np.array([2.0])}, "distance"),
        ({"random_seed": 2}, "random_seed"),
        ({"budget": 400}, "budget"),
    ]:
        with pytest.raises(ValueError, match=f"differs in: {what}"):
            run(**options)
    assert (tmp_path / "run").read_bytes() == saved
