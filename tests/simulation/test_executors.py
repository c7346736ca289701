import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def toy(simulator=None, **options):
    with pm.Model() as model:
        simulator = simulator or (lambda rng, mu, size: rng.normal(mu, 1, size))
        sl.SyntheticLikelihood(
            "y",
            simulator,
            pm.Normal("mu"),
            observed=np.ones(5),
            summary=lambda y: y.mean(),
            n_sims=6,
            **options,
        )
    return model


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    "simulator", [None, sl.examples.normal.simulator], ids=["plain", "batched"]
)
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_results_do_not_depend_on_the_executor(sample, pool, simulator):
    with toy(simulator):
        chain = sample(20, tune=10, chains=1)
        fit, abc = sl.minimum_distance(**QUIET), sl.sample_abc(50, 2000, **QUIET)
        diagnosis = sl.diagnose(fit.copy(), budget=3000, **QUIET)
    with pool(3) as executor:
        shared = sample(20, tune=10, chains=1, model=toy(simulator, executor=executor))
        with toy(simulator):
            xr.testing.assert_equal(sl.minimum_distance(executor=executor, **QUIET), fit)
            xr.testing.assert_equal(sl.sample_abc(50, 2000, executor=executor, **QUIET), abc)
            xr.testing.assert_equal(
                sl.diagnose(fit, budget=3000, executor=executor, **QUIET), diagnosis
            )
    xr.testing.assert_equal(shared.posterior, chain.posterior)


def test_parallel_chains_simulate_for_themselves(sample):
    with ProcessPoolExecutor(2) as executor:
        parallel = sample(20, tune=10, cores=2, model=toy(executor=executor))
    xr.testing.assert_equal(parallel.posterior, sample(20, tune=10, model=toy()).posterior)


def test_blas_keeps_to_one_thread_and_is_restored(sample):
    def threads():
        return max(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas")

    seen = []

    @sl.batched
    def simulate(rng, mu, size):
        seen.extend([threads()] if len(seen) < 20 else [])
        return rng.normal(mu[:, None], 1, size)

    with threadpool_limits(2):
        sample(5, tune=5, model=toy(simulate))
        assert (set(seen), threads()) == ({1}, 2)


def test_a_dask_worker_killed_mid_run_loses_nothing(client, tmp_path):
    marker, home = tmp_path / "killed", os.getpid()

    def simulate(rng, mu, size):
        if mu > 2 and os.getpid() != home and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rng.normal(mu, 1, size)

    with toy(simulate):
        shared = sl.sample_abc(50, 2000, executor=client.get_executor(), **QUIET)
        assert marker.exists()
        xr.testing.assert_equal(shared, sl.sample_abc(50, 2000, **QUIET))


def stalls(rng, mu, size):
    time.sleep(600 * (rng.random() < 0.1))
    return rng.normal(mu, 1, size)


def test_a_call_that_stalls_counts_as_failed():
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(2, context) as executor, toy(stalls, timeout=0.2):
        result = sl.binding({"mu": 1}, 100, jacobian=False, executor=executor, **QUIET).binding
    assert 0.02 < result["failure_rate"] < 0.22
    assert abs(result["mean"] - 1) < 4 * result["mean_error"]


def test_a_timeout_in_threads_is_refused():
    with (
        ThreadPoolExecutor(2) as executor,
        toy(timeout=5),
        pytest.raises(ValueError, match="ProcessPoolExecutor"),
    ):
        sl.binding({"mu": 1}, executor=executor, **QUIET)
