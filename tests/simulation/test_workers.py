"""What reaches another process, and what must not stop a run there."""

import multiprocessing
import pickle
import signal
import sys
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor

import numba
import numpy as np
import pymc as pm
import pytest

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
SOURCE = """
def simulate(rng, a, size):
    return rng.normal(a + SHIFT, 0.1, size)
"""


@pytest.fixture
def user_module(monkeypatch, tmp_path):
    module = types.ModuleType("users_own")
    module.__file__, module.SHIFT = str(tmp_path / "users_own.py"), 0.0
    exec(SOURCE, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize("method", ["mcmc", "metropolis", "search"])
def test_workers_see_a_global_change_between_runs(sample, user_module, method):
    def fit():
        if method == "search":
            return float(sl.minimum_distance(**QUIET).estimate["a"])
        step = pm.Metropolis() if method == "metropolis" else None
        return float(sample(30, tune=100, chains=1, step=step).posterior["a"].mean())

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor, pm.Model():
        a = pm.Normal("a", 0, 3)
        options = {"observed": [0.0], "n_sims": 4, "executor": executor}
        sl.SyntheticLikelihood("y", user_module.simulate, a, **options)
        assert fit() == pytest.approx(0, abs=0.4)
        user_module.SHIFT = 2.0
        assert fit() == pytest.approx(-2, abs=0.4)


def test_a_global_that_cannot_travel_is_named_and_the_run_goes_on(user_module, caplog):
    user_module.LOCK = threading.Lock()
    exec(SOURCE.replace("    return", "    with LOCK:\n        return"), vars(user_module))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor, pm.Model():
        sl.SyntheticLikelihood("y", user_module.simulate, pm.Normal("a"), observed=[0.0])
        result = sl.binding({"a": 1}, 100, jacobian=False, executor=executor, **QUIET)
    assert result.binding["mean"].item() == pytest.approx(1, abs=0.05)
    assert "its own copy" in caplog.text


class Weighing(ProcessPoolExecutor):
    sent = 0

    def submit(self, fn, *args):
        self.sent += len(pickle.dumps(args))
        return super().submit(fn, *args)


def test_a_large_closure_is_not_sent_with_every_piece():
    covariate = np.random.default_rng(0).random(10**6)
    with pm.Model():
        simulate = lambda rng, a, size: rng.normal(a + covariate[7], 1, size)  # noqa: E731
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[0.0])
        options = {"at": {"a": np.arange(10.0)}, "n_sims": 100, "jacobian": False, **QUIET}
        with Weighing(2) as executor:
            shared = sl.binding(executor=executor, **options)
        assert shared.equals(sl.binding(**options))
    # There are 250 pieces. A worker that is already served may get a copy meant for the other.
    assert executor.sent < 12 * covariate.nbytes


def test_compiling_does_not_count_against_a_timeout():
    @numba.njit
    def simulate(rng, a, size):
        return a + np.sort(rng.standard_normal(size))

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[0.0], timeout=0.1)
        result = sl.binding({"a": 1}, 50, jacobian=False, **QUIET)
    assert result.binding["failure_rate"] < 0.1  # A busy machine may still stall a call.


def test_a_timeout_needs_the_alarm_signal(monkeypatch, toy):
    monkeypatch.delattr(signal, "SIGALRM")
    with pm.Model(), pytest.raises(ValueError, match="SIGALRM, which this system lacks"):
        toy(pm.Normal("a"), 0, timeout=1)


def test_a_parallel_numba_simulator_survives_a_fork(run_python):
    printed = run_python("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import numba, numpy as np, pymc as pm, pymc_synlik as sl

        @numba.njit(parallel=True)
        def shifted(noise, a):
            for i in numba.prange(len(noise)):
                noise[i] += a
            return noise

        def simulate(rng, a, size):
            return shifted(rng.standard_normal(size), a)

        data = simulate(np.random.default_rng(0), 1.0, 4)
        with pm.Model():
            sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=data, n_sims=20)
            options = {"draws": 20, "tune": 20, "chains": 2, "random_seed": 1, "quiet": True}
            forked = pm.sample(cores=2, mp_ctx="fork", **options)
            print(forked.posterior["a"].equals(pm.sample(cores=1, **options).posterior["a"]))
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
                shared = sl.binding({"a": 1}, 50, executor=executor, random_seed=1)
            print(shared.equals(sl.binding({"a": 1}, 50, random_seed=1)))
    """)
    assert [x for x in printed.splitlines() if x in ("True", "False")] == ["True", "True"]


def test_a_redirected_run_prints_its_progress(capsys):
    def simulate(rng, a, size):
        time.sleep(0.005)
        return rng.normal(a, 1, size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[0.0])
        sl.sample_abc(40, 800, "euclidean", "linear", random_seed=1)
    assert " of 800 after 0:00:" in capsys.readouterr().out
