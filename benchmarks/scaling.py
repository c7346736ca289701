"""How the cost grows: with gradients, groups, workers and size, and beside a bare simulator.

python benchmarks/scaling.py [name ...]
"""

import resource
import subprocess
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
from timing import ONE_CHAIN, QUIET, in_a_fresh_process, least_ess, on_one_core, timed

import pymc_synlik as sl
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.mistakes import check_simulator

EXAMPLES = ("normal", "ma2", "g_and_k", "ricker", "sir")


def normal(rng, theta, size):
    return rng.normal(theta, 1, size)


def _linear(with_gradients):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((40, 30))
    observed = design @ rng.standard_normal(30) + rng.standard_normal(40)
    simulator = sl.batched(lambda rng, theta, size: theta @ design.T + rng.standard_normal(size))
    if with_gradients:
        simulator = sl.differentiable(lambda noise, theta: design @ theta + noise, 40)
    with pm.Model():
        theta = pm.Normal("theta", 0, 1, shape=30)
        sl.SyntheticLikelihood("y", simulator, theta, observed=observed)
        seconds, idata = timed(pm.sample, 4000, random_seed=1, **ONE_CHAIN)
    draws, cov = idata.posterior["theta"].values[0], np.linalg.inv(design.T @ design + np.eye(30))
    z = (draws - cov @ design.T @ observed) / np.sqrt(cov.diagonal())
    return least_ess(draws), seconds, abs(z.mean(axis=0)).max(), abs(z.std(axis=0) - 1).max()


def gradients():
    """A linear Gaussian model with 30 parameters and 40 statistics, compilation included."""
    for label in ("NUTS", "gradient-free"):
        ess, seconds, shift, stretch = in_a_fresh_process(_linear, label == "NUTS")
        print(
            f"  {label:<14}ESS {ess:.0f} in {seconds:.1f} s, {ess / seconds:.1f} a second; means "
            f"within {shift:.2f} sd and sds within {stretch:.0%} of the closed form"
        )


def _hierarchy(n_groups):
    rng, example = np.random.default_rng(0), sl.examples.normal
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=n_groups)
        for g, centre in enumerate(rng.normal(0, 1, n_groups)):
            data = example.data(g, theta=centre)
            sl.SyntheticLikelihood(
                f"y{g}", example.simulator, theta[g], summary=example.summary, observed=data
            )
        draws = pm.sample(2000, random_seed=1, **ONE_CHAIN).posterior["theta"]
    return least_ess(draws.values[0])


def groups():
    """A simulator for each group, building and compiling included."""
    for n_groups in (5, 50):
        seconds, ess = in_a_fresh_process(timed, _hierarchy, n_groups)
        print(f"  {n_groups} groups: ESS {ess:.0f}, {1000 * seconds / ess:.1f} ms each")


def importing():
    """Seconds that importing adds to PyMC's own. Names load on first use."""
    sampling = "import pymc, scipy.linalg, pytensor.link.numba.dispatch"
    term = "from pymc_synlik import SyntheticLikelihood"
    for label, before, timed_code in [
        ("the package", "import pymc", "import pymc_synlik"),
        ("the term", "import pymc", term),
        ("the term, beyond what pm.sample loads", sampling, term),
    ]:
        code = f"{before}, time; start = time.time(); {timed_code}; print(time.time() - start)"
        runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
        print(f"  {label}: {np.median(runs):.2f} s")


def plain():
    """A plain Python simulator and summary under `pm.sample`, against a bare loop over them."""

    def summary(y):
        return {"mean": y.mean(), "variance": y.var(ddof=1)}

    def bare(n):
        rng = np.random.default_rng(0)
        for _ in range(n):
            summary(normal(rng, 1.0, (100,)))

    with pm.Model():
        theta, data = pm.Normal("theta", 0, 5), sl.examples.normal.data()
        sl.SyntheticLikelihood("y", normal, theta, summary=summary, observed=data)
        pm.sample(10, **ONE_CHAIN)  # Compiles.
        seconds, idata = timed(pm.sample, 10_000, random_seed=1, **ONE_CHAIN)
        n = int(idata.sample_stats["total_simulations"][0, -1])
        print(f"  pm.sample: {seconds / timed(bare, n)[0]:.2f} times the bare loop")
        seconds, _ = timed(sl.sample_abc, budget=500_000, **QUIET)
        print(f"  sl.sample_abc: {seconds / timed(bare, 500_000)[0]:.2f} times the bare loop")


def slow(rng, theta, size):
    end = time.process_time() + 0.01
    while time.process_time() < end:
        pass
    return rng.normal(theta, 1, size)


def workers():
    """The speed-up on two processes, with a simulator that computes for 10 ms."""
    methods = {
        "sl.sample_abc": partial(sl.sample_abc, 50, 1000, "euclidean", **QUIET),
        "sl.sample_emulated": partial(sl.sample_emulated, 1500, **QUIET),
        "pm.sample": partial(pm.sample, 50, tune=20, random_seed=1, **ONE_CHAIN),
    }

    def wall_seconds(method, simulator, executor):
        with pm.Model():
            options = {"summary": np.mean, "n_sims": 10, "executor": executor}
            theta = pm.Normal("theta", 0, 5)
            sl.SyntheticLikelihood("y", simulator, theta, observed=np.zeros(50), **options)
            start = time.perf_counter()
            method()
        return time.perf_counter() - start

    with ProcessPoolExecutor(2) as pool:
        for name, method in methods.items():
            wall_seconds(method, normal, pool)  # Starts the workers, and compiles.
            alone, shared = (wall_seconds(method, slow, executor) for executor in (None, pool))
            print(f"  {name}: {alone:.1f} s and {shared:.1f} s, {alone / shared:.2f} times")


def _overhead(example):
    """The engine's own work is timed on a simulator that returns one stored batch."""
    term, data = example.model()["y"].owner.op.term, example.data()
    params, runs = [np.array([x]) for x in example.truth.values()], [(0, term.n_sims)]
    stored = term.engine(data).pipeline.simulator.draw(params, runs).stack
    instant = sl.batched(lambda rng, *args: stored[: args[-1][0]] if rng.random() < 1 else None)
    engine = Engine(replace(term.recipe, simulator=instant), data)

    def bare():
        return example.given and example.given(stored), engine.pipeline.statistics(stored)

    real = Engine(term.recipe, data)
    rows = real.simulate(params, runs)
    calls = [bare, lambda: (real.pipeline._failed(stored), real._count(rows))]
    calls += [partial(x.simulate, params, runs) for x in (engine, real)]
    alone, later, served, whole = (min(timeit.repeat(x, number=20, repeat=50)) / 20 for x in calls)
    first, _ = timed(check_simulator, real.pipeline, params, 0)
    return (first / 2000 + later) / whole, (served - alone) / whole


def checks():
    """As shares of simulating 2,000 estimates: the checks, and all of the engine's own work."""
    for name in EXAMPLES[1:]:
        print("  {}: {:.1%}, {:.1%}".format(name, *_overhead(getattr(sl.examples, name))))


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _long_chain():
    peaks = []
    with sl.examples.normal.model():
        pm.sample(100_000, callback=lambda **_: peaks.append(_peak_megabytes()), **ONE_CHAIN)
    return peaks[1000], peaks[-1]


def _million_points():
    with sl.examples.normal.model(np.random.default_rng(0).normal(size=10**6), n_sims=10):
        sl.diagnose(pm.sample(20, tune=20, **ONE_CHAIN), budget=2000, **QUIET)
    return _peak_megabytes()


def memory():
    """Peak resident memory of the whole process."""
    print(
        "  {:.0f} MB at step 1,000 and {:.0f} MB at 100,000".format(
            *in_a_fresh_process(_long_chain)
        )
    )
    print(f"  {in_a_fresh_process(_million_points):.0f} MB with a million points in a data set")


def _diagnosis(name):
    with getattr(sl.examples, name).model():
        idata = pm.sample(500, random_seed=1, **ONE_CHAIN)
        seconds, _ = timed(sl.diagnose, idata, **QUIET)
    return seconds, int(idata.diagnosis["n_simulations"])


def diagnosis():
    """The first call of `sl.diagnose` in a process."""
    for name in EXAMPLES:
        print(
            "  {}: {:.1f} s, {:,} simulations".format(name, *in_a_fresh_process(_diagnosis, name))
        )


if __name__ == "__main__":
    runs = (gradients, groups, importing, plain, workers, checks, memory, diagnosis)
    for run in runs:
        if run.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(run.__doc__, flush=True)
            on_one_core(run)
