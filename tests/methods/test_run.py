"""Budgets and checkpoints, for every function that takes one."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
WORLD = {}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def world():
    WORLD.update(calls=0, near=0.0, sd=1, fails_after=np.inf)


def simulate(rng, a, size):
    a = np.asarray(a)[..., None]
    WORLD["calls"] += a.size
    if WORLD["calls"] > WORLD["fails_after"] and (abs(a - 1.02) < 0.01).any():
        raise ZeroDivisionError
    return rng.normal(a + WORLD["near"] * (abs(a - 1) < 0.6), WORLD["sd"], size)


def model(batched=False, **options):
    with pm.Model() as built:
        data, summary = np.random.default_rng(0).standard_normal(50), sl.examples.normal.summary
        simulator = sl.batched(simulate) if batched else simulate
        a = pm.Normal("a", 0, 30)
        sl.SyntheticLikelihood(
            "y", simulator, a, observed=1 + data - data.mean(), summary=summary, **options
        )
    return built


METHODS = {
    "rejection": partial(sl.sample_abc, draws=30, **QUIET),
    "sequential": partial(sl.sample_abc_smc, draws=100, **QUIET),
    "emulator": partial(sl.sample_emulated, draws=500, **QUIET),
}
each_method = pytest.mark.parametrize("fit", METHODS.values(), ids=METHODS)
each_form = pytest.mark.parametrize("batched", [False, True], ids=["plain", "batched"])


@each_method
@each_form
def test_a_larger_budget_costs_only_the_difference(fit, batched, tmp_path):
    with model(batched):
        fit(budget=3000, checkpoint=tmp_path / "run")
        WORLD["calls"] = 0
        with ThreadPoolExecutor(2) as executor:
            idata = fit(budget=4000, checkpoint=tmp_path / "run", executor=executor)
        assert 900 < WORLD["calls"] <= 1100
        WORLD["calls"] = 0
        xr.testing.assert_identical(fit(budget=4000, checkpoint=tmp_path / "run"), idata)
    assert WORLD["calls"] <= 60
    assert len(sl.Simulations.load(tmp_path / "run")) > 3900
    assert float(idata.posterior["a"].mean()) == pytest.approx(1, abs=0.4)


@each_method
@each_form
def test_a_crash_is_resumed_with_the_catch_that_it_advises(fit, batched, tmp_path):
    WORLD["fails_after"] = 3000
    with model(batched, batch_size=50), pytest.raises(sl.SimulatorError, match="catch="):
        fit(budget=12_000, checkpoint=tmp_path / "run")
    stored, before = sl.Simulations.load(tmp_path / "run"), WORLD["calls"]
    with model(batched, batch_size=50, catch=ZeroDivisionError):
        idata = fit(budget=12_000, checkpoint=tmp_path / "run")
    assert len(stored) > 2500
    assert WORLD["calls"] - before <= 12_000 - len(stored) + 100
    assert float(idata.posterior["a"].mean()) == pytest.approx(1, abs=0.25)


@each_method
@each_form
def test_a_global_that_matters_only_near_the_posterior_makes_it_stale(fit, batched, tmp_path):
    with model(batched):
        fit(budget=5000, checkpoint=tmp_path / "run")
        saved, WORLD["near"] = (tmp_path / "run").read_bytes(), 0.5
        with pytest.raises(ValueError, match="differs in: simulations"):
            fit(budget=5000, checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == saved


@each_method
def test_a_full_disk_does_not_end_the_run(fit, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with model():
        whole = fit(budget=2000)
        monkeypatch.setattr(os, "fsync", full)
        with pytest.warns(UserWarning, match="could not be written"):
            xr.testing.assert_identical(fit(budget=2000, checkpoint=tmp_path / "run"), whole)


def test_a_calibration_is_stale_if_what_it_tests_has_changed(tmp_path):
    def calibrate(n=10, draws=20, **options):
        with model(**options):
            sampler = partial(sl.sample_abc, draws=draws)
            return sl.calibrate(sampler, n, budget=300, checkpoint=tmp_path / "run", **QUIET)

    calibrate()
    for options, what in [
        ({"draws": 21}, "sampler's arguments"),
        ({"n_sims": 50}, "n_sims"),
        ({"estimator": sl.Gaussian(0.5)}, "estimator"),
    ]:
        with pytest.raises(ValueError, match=f"differs in: {what}"):
            calibrate(**options)
    WORLD["calls"] = 0
    assert calibrate(12).prior_sbc.sizes["draw"] == 12
    assert WORLD["calls"] <= 2 * 300 + 12
    assert len(sl.Simulations.load(tmp_path / "run")) == 12
    WORLD["sd"] = 2
    with pytest.raises(ValueError, match="differs in: simulations"):
        calibrate(12)


SCRIPT = """
import itertools, os, signal, sys, time
import pymc as pm
import pymc_synlik as sl

calls = itertools.count()

def simulate(rng, theta, size):
    if (call := next(calls)) == 1500 and os.environ.get("CRASH"):
        time.sleep(1.1)  # Makes a save due.
    if call == 2700 and os.environ.get("CRASH"):
        os.kill(os.getpid(), signal.SIGKILL)
    return rng.normal(theta, 1, size)

def run(name, path):
    options = {"checkpoint": path, "random_seed": 1, "progressbar": False}
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[1.0])
        if name == "calibrate":
            return sl.calibrate(sl.sample_abc, 10, draws=20, budget=400, **options)
        return getattr(sl, name)(draws=50, budget=4000, **options)

if __name__ == "__main__":
    run(*sys.argv[1:])
"""


@pytest.mark.parametrize("name", ["sample_abc", "sample_abc_smc", "sample_emulated", "calibrate"])
def test_a_killed_process_is_resumed_by_another(name, tmp_path):
    command = [sys.executable, "-c", SCRIPT, name, tmp_path / "run"]
    assert subprocess.run(command, env=os.environ | {"CRASH": "1"}).returncode == -signal.SIGKILL
    exec(SCRIPT, script := {"__name__": "script"})
    resumed = script["run"](name, tmp_path / "run")
    assert next(script["calls"]) < 2600
    xr.testing.assert_identical(resumed, script["run"](name, None))


@pytest.mark.parametrize("budget", [3000, 10_000])
@pytest.mark.parametrize("name", ["binding", "estimate", "profile", "sandwich", "n_sims", "target"])
def test_every_function_keeps_to_its_budget(name, budget):
    options = {"budget": budget, **QUIET}
    with model(batched=True):
        idata = sl.sample_emulated(2000, **QUIET) if name == "sandwich" else None
        WORLD["calls"] = 0
        found, right = {
            "binding": lambda: (sl.binding({"a": [0, 1]}, **options).binding["mean"][1, 0], 1),
            "estimate": lambda: (7 * sl.minimum_distance(**options).standard_error["a"], 1),
            "profile": lambda: (
                sl.distance_profile("a", "euclidean", values=[3], **options).profile["objective"],
                2,
            ),
            "sandwich": lambda: (
                7 * sl.sandwich(idata, "simulated", **options).posterior["a"].std(),
                1,
            ),
            "n_sims": lambda: (sl.choose_n_sims({"a": 1}, **options)["n_sims"] < 30, 1),
            "target": lambda: (sl.pseudo_true(**options).estimate["a"], 1),
        }[name]()
    assert 0 < WORLD["calls"] <= budget
    assert np.asarray(found, float).item() == pytest.approx(right, abs=0.25)
