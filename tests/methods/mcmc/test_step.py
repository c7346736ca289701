import logging
import time
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
import zarr
from numba import njit
from pymc.backends.zarr import ZarrTrace

import pymc_synlik as sl


def closure_model(compiled=False):
    scale = 2.0

    def simulate(rng, theta, size):
        return rng.normal(theta, scale, size)

    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu"), 1)
        sl.SyntheticLikelihood(
            "y", njit(simulate) if compiled else simulate, theta, observed=[1.0], n_sims=10
        )
    return model


@pytest.mark.parametrize(
    ("context", "compiled"), [("fork", False), ("fork", True), ("spawn", False)]
)
def test_one_seed_gives_the_same_draws_on_any_cores(sample, context, compiled):
    with closure_model(compiled):
        serial = sample(50, tune=50).posterior
        parallel = sample(50, tune=50, cores=2, mp_ctx=context).posterior
        other = sample(50, tune=50, random_seed=2).posterior
    xr.testing.assert_equal(serial, parallel)
    assert not np.array_equal(*serial["theta"].values)
    assert not np.array_equal(serial["theta"], other["theta"])


def test_never_simulates_where_the_prior_is_zero(sample):
    seen = []

    @sl.batched
    def simulate(rng, a, b, size):
        seen.extend(a - b)
        return np.stack([a, b], axis=1) + rng.standard_normal(size)

    with pm.Model():
        a, b = pm.Normal("a"), pm.Normal("b")
        sl.SyntheticLikelihood("y", simulate, a, b, observed=[0.0, 0.0], n_sims=10)
        pm.Potential("ordered", pt.switch(a > b, 0, -np.inf))
        sample(200)
    assert min(seen) > 0


def test_statistics_count_what_happened_and_the_result_reloads(sample, tmp_path):
    calls = []

    @sl.batched
    def simulate(rng, theta, size):
        calls.append(size[0])
        return np.where(rng.random(size) < 0.5, np.nan, theta[:, None] + rng.standard_normal(size))

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[0.5], n_sims=6)
        step = sl.PseudoMarginal()
        calls.clear()
        idata = sample(step=step)
        stats = idata.sample_stats
        assert stats["total_simulations"][:, -1].sum() == sum(calls)
        pm.compute_log_likelihood(idata, progressbar=False)
    assert stats["n_failed"].sum() / stats["n_simulations"].sum() == pytest.approx(0.5, abs=0.02)
    # Fewer than two of six succeed with probability 7/64.
    unavailable = 6 * stats["n_unavailable"].sum() / stats["n_simulations"].sum()
    assert unavailable == pytest.approx(7 / 64, abs=0.03)
    assert 0 < stats["synlik_acceptance"].mean() < 1
    np.testing.assert_allclose(idata.log_likelihood["y"], stats["log_synthetic_likelihood"])
    idata.to_netcdf(tmp_path / "run.nc")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "run.nc"), idata)


def test_a_converged_run_ends_without_warnings(sample, caplog):
    with caplog.at_level(logging.INFO):
        sample(
            chains=4, compute_convergence_checks=True, model=sl.examples.ma2.model(compiled=True)
        )
    assert [r.getMessage() for r in caplog.records if "convergence" in r.name] == []


@pytest.mark.parametrize("cores", [1, 2])
def test_data_out_of_reach_end_with_one_warning(sample, caplog, with_moments, cores):
    sample(300, cores=cores, model=sl.examples.normal.model(with_moments(1, 3)))
    (message,) = [r.getMessage() for r in caplog.records if "sl.diagnose" in r.getMessage()]
    assert "out of the model's reach" in message
    assert "same simulation noise" in message


def test_a_mixture_of_summaries_ends_with_a_warning(sample, caplog):
    sample(300, model=sl.examples.sir.model(sl.examples.boarding_school, given=None))
    assert sum("far from Gaussian" in record.getMessage() for record in caplog.records) == 1


def test_forcing_nuts_says_what_to_do():
    with sl.examples.normal.model(), pytest.raises(Exception, match=r"pm.sample\(\) without step="):
        pm.NUTS()


def test_the_seed_alone_beside_a_stock_step(sample, assert_law):
    with sl.examples.normal.model([2.0], summary=None) as model:
        idata = sample(3000, step=pm.Metropolis([model["theta"]]))
    assert_law(idata.posterior["theta"], 2 * 25 / 26, np.sqrt(25 / 26), bias=0.01)


def test_initvals_change_nothing(sample, assert_law):
    with pm.Model():
        theta = pm.Normal("theta", 0, 1, initval=30)
        sl.SyntheticLikelihood("y", sl.examples.normal.simulator, theta, observed=[2.0])
        assert_law(sample(tune=0).posterior["theta"], 1, np.sqrt(0.5), bias=0.01)


def test_a_zarr_trace(sample):
    with sl.examples.normal.model():
        plain = sample(100)
        stored = sample(100, trace=ZarrTrace(zarr.storage.MemoryStore(), draws_per_chunk=100))
    np.testing.assert_array_equal(stored.posterior["theta"], plain.posterior["theta"])


def test_a_long_run_says_how_long_before_its_warm_up(caplog):
    calls = []

    @sl.batched
    def simulate(rng, theta, size):
        calls.append(size[0])
        if "will take" in caplog.text:
            raise KeyboardInterrupt
        time.sleep(1e-3 * size[0])
        return rng.normal(theta[:, None], 1, size)

    with pm.Model(), caplog.at_level(logging.INFO), suppress(ValueError):  # It has no draws.
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[0.5])
        pm.sample(2000, chains=1, random_seed=1, progressbar=False)
    assert "sl.sample_emulated(10_000) would take" in caplog.text
    assert sum(calls) < 1000
