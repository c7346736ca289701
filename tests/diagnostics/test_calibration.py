import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def exact(model, random_seed, narrower=1.0):
    mean = model.rvs_to_values[model["y"]].data.mean() * 100 / 100.04
    draws = np.random.default_rng(random_seed).normal(mean, 100.04**-0.5 / narrower, (1, 200))
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"theta": (("chain", "draw"), draws)})})


@pytest.mark.parametrize("narrower", [1, 2])
def test_passes_the_right_posterior_and_fails_an_overconfident_one(narrower):
    result = sl.calibrate(exact, 200, narrower=narrower, model=sl.examples.normal.model(), **QUIET)
    assert bool(result.calibration["passed"]) == (narrower == 1)
    expected = [0.5, 0.8, 0.95] if narrower == 1 else [0.264, 0.478, 0.673]
    assert result.calibration["coverage"].values[0] == pytest.approx(expected, abs=0.13)
    assert ("too narrow" in str(sl.report(result))) == (narrower == 2)


def test_pm_sample_with_gaps_a_condition_and_a_starting_value():
    with pm.Model():
        theta = pm.Normal("theta", initval=1)
        summary, given = sl.summaries.moments("mean"), sl.batched(lambda y: y[:, 0] > -9)
        sl.SyntheticLikelihood(
            "y",
            sl.examples.normal.simulator,
            theta,
            observed=[1, np.nan, 2],
            summary=summary,
            given=given,
        )
        result = sl.calibrate(n_datasets=20, chains=1, draws=100, tune=20, **QUIET)
    assert result.calibration["passed"]


def test_interrupted_resumed_and_shared_out(tmp_path):
    model, calls = sl.examples.normal.model(), []

    def sampler(model, random_seed):
        calls.append(1)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return exact(model, random_seed)

    whole = sl.calibrate(exact, 12, model=model, **QUIET)
    with pytest.warns(UserWarning, match="partial"):
        part = sl.calibrate(sampler, 12, model=model, checkpoint=tmp_path / "c", **QUIET)
    assert part.prior_sbc.sizes["draw"] == 5
    xr.testing.assert_equal(
        sl.calibrate(sampler, 12, model=model, checkpoint=tmp_path / "c", **QUIET), whole
    )
    assert len(calls) == 13
    with ProcessPoolExecutor(2) as executor:
        xr.testing.assert_equal(
            sl.calibrate(sampler, 12, model=model, executor=executor, **QUIET), whole
        )


@pytest.mark.parametrize("how", ["second chain", "signal", "partial result"])
def test_ctrl_c_that_a_sampler_swallows_still_stops_it(how):
    fits = []

    def sampler(model, random_seed, chains):
        fits.append(result := exact(model, random_seed))
        both = xr.concat([result.posterior.to_dataset()] * chains, "chain")
        is_cut = len(fits) == 4
        if is_cut and how == "signal":
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        if is_cut and how == "partial result":
            result["abc"] = xr.Dataset(attrs={"settings": '{"partial": true}'})
            return result
        kept = result.posterior.to_dataset() if is_cut and how == "second chain" else both
        return xr.DataTree.from_dict({"posterior": kept, "sample_stats": xr.Dataset()})

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(UserWarning, match="partial"):
            result = sl.calibrate(sampler, 12, chains=2, model=sl.examples.normal.model(), **QUIET)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.prior_sbc.sizes["draw"] == 3
    assert "OK" not in str(sl.report(result))
