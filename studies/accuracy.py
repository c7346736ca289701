"""The default `n_sims` against the ideal posterior.

The reference is a long chain with ten times the default `n_sims`, or a closed form. Errors are the
largest over the parameters: of the mean in reference sds, and of the sd as a share.

    python studies/accuracy.py [problem ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pymc as pm

import pymc_synlik as sl

RNG = np.random.default_rng(0)
DESIGN = RNG.standard_normal((15, 10))
OBSERVED = DESIGN @ RNG.normal(0, 3, 10) + RNG.standard_normal(15)


def model(name, **options):
    if name != "gaussian_10":
        data = sl.examples.boarding_school if name == "sir" else None
        return getattr(sl.examples, name).model(data, **options)
    simulate = sl.batched(lambda rng, theta, size: theta @ DESIGN.T + rng.standard_normal(size))
    with pm.Model() as built:
        theta = pm.Normal("theta", 0, 5, shape=10)
        sl.SyntheticLikelihood("y", simulate, theta, observed=OBSERVED, **options)
    return built


def moments(idata):
    draws = idata.posterior.to_dataset().drop_vars("y_seed", errors="ignore")
    table = draws.to_stacked_array("parameter", ["chain", "draw"])
    return table.mean(["chain", "draw"]).values, table.std(["chain", "draw"]).values


def chain(name, draws=20_000, **options):
    with model(name, **options):
        return moments(pm.sample(draws, chains=1, random_seed=1, quiet=True))


def reference(name):
    if name != "gaussian_10":
        return chain(name, 6000, n_sims=1000)
    cov = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(10) / 25)
    return cov @ DESIGN.T @ OBSERVED, np.sqrt(cov.diagonal())


def errors(found, ideal):
    return abs((found[0] - ideal[0]) / ideal[1]).max(), abs(found[1] / ideal[1] - 1).max()


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for name in sys.argv[1:] or ("g_and_k", "ricker", "sir", "gaussian_10"):
            ideal, default = pool.submit(reference, name), pool.submit(chain, name)
            shift, stretch = errors(default.result(), ideal.result())
            print(f"{name}: {shift:.2f} sd, {stretch:.0%}", flush=True)
