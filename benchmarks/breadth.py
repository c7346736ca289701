"""CPU seconds of each method, with each form of simulator, on small and large problems.

Each data set is p coefficients on a cosine basis plus noise, and its statistics are the means of d
stretches. Every row is one process, so its first column also pays for compiling the model.

    python benchmarks/breadth.py [form ...]
"""

import sys

import numba
import numpy as np
import pymc as pm
from timing import ONE_CHAIN, QUIET, in_a_fresh_process, timed

import pymc_synlik as sl

# Parameters, statistics and points in a data set.
SIZES = [(1, 2, 50), (5, 20, 200), (30, 40, 200), (3, 200, 200), (2, 4, 100_000)]
FORMS = ("plain", "batched", "numba", "differentiable")
COLUMNS = ("sample", "diagnose", "report", "binding", "θ*", "min dist", "abc", "smc", "emulated")


def model(form, p, d, n):
    basis = np.cos(np.outer(np.arange(p), np.pi * (np.arange(n) + 0.5) / n))

    def plain(rng, theta, size):
        return theta @ basis + rng.standard_normal(size)

    def means(y):
        return y.reshape((d, n // d)).sum(axis=1) / (n // d)

    simulator, summary = {
        "plain": (plain, means),
        "batched": (sl.batched(plain), sl.batched(lambda y: y.reshape(len(y), d, -1).mean(axis=2))),
        "numba": (numba.njit(plain), numba.njit(means)),
        "differentiable": (sl.differentiable(lambda e, theta: theta @ basis + e, n), means),
    }[form]
    data = plain(np.random.default_rng(0), np.ones(p), n)
    with pm.Model() as built:
        theta = pm.Normal("theta", 0, 3, shape=p)
        sl.SyntheticLikelihood("y", simulator, theta, summary=summary, observed=data)
    return built


def row(form, p, d, n):
    """Long data sets get a tenth of the default simulations, and no MCMC."""
    budget, is_long = 100_000 if n < 10_000 else 10_000, n >= 10_000
    with model(form, p, d, n):
        first, idata = (np.nan, None) if is_long else timed(pm.sample, random_seed=1, **ONE_CHAIN)
        emulating, emulated = timed(sl.sample_emulated, max(budget // 5, 150 * (p + d)), **QUIET)
        seconds = [
            first,
            timed(sl.diagnose, idata := emulated if is_long else idata, **QUIET)[0],
            timed(lambda: str(sl.report(idata)))[0],
            timed(sl.binding, {"theta": np.ones(p)}, budget // 50, **QUIET)[0],
            timed(sl.pseudo_true, budget=budget if is_long else None, **QUIET)[0],
            timed(sl.minimum_distance, **QUIET)[0],
            timed(sl.sample_abc, budget=budget, **QUIET)[0],
            timed(sl.sample_abc_smc, budget // 100, budget, **QUIET)[0],
            emulating,
        ]
    return "".join(f"{x:>10.2f}" for x in seconds)


if __name__ == "__main__":
    print(f"{'':<15}{'p':>3}{'d':>5}{'points':>8}" + "".join(f"{x:>10}" for x in COLUMNS))
    for p, d, n in SIZES:
        for form in sys.argv[1:] or FORMS:
            print(
                f"{form:<15}{p:>3}{d:>5}{n:>8}{in_a_fresh_process(row, form, p, d, n)}", flush=True
            )
