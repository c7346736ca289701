"""`sl.sample_emulated(5000, density="normal")` against the ideal synthetic-likelihood posterior.

Each run has fresh data. The reference is importance sampling from a Student-t law, with 1,000 real
simulations at each of 1,024 quasi-random points. Errors are of the mean in reference sds, and of
the sd as a share.

    python studies/emulator_accuracy.py [seed]
"""

import secrets
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import special, stats

import pymc_synlik as sl
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import successes
from pymc_synlik.numerics.weights import kish_ess

BUDGET, N_DATA_SETS, N_POINTS, N_SIMS, DF = 5000, 10, 1024, 1000, 4


def emulated(model, budget, seed):
    with warnings.catch_warnings(action="ignore"):
        idata = sl.sample_emulated(
            budget, density="normal", model=model, random_seed=seed, progressbar=False
        )
    names = Problem(model).parameters.names
    return np.column_stack([idata.posterior[name].values[0] for name in names]), idata


def reference(model, seed):
    """The mean, the sd and the effective size. Another run only places the proposal."""
    problem, draws = Problem(model), emulated(model, 4 * BUDGET, seed + 1)[0]
    free = problem.prior.unconstrain(draws)
    centre, cov = free.mean(axis=0), 1.2 * np.cov(free.T)
    shares = stats.qmc.Sobol(len(centre) + 1, rng=seed).random(N_POINTS)
    z = special.ndtri(shares[:, 1:]) * np.sqrt(DF / stats.chi2.ppf(shares[:, :1], DF))
    free = centre + z @ np.linalg.cholesky(cov).T
    points, logs = problem.prior.constrain(free)
    logs += problem.prior.log_density(points) - stats.multivariate_t(centre, cov, DF).logpdf(free)
    for i, theta in enumerate(points):
        rows = successes(problem.replicate(theta, N_SIMS, seed))
        mean, sd = rows.mean(axis=0), rows.std(axis=0)
        law = stats.multivariate_normal(cov=np.corrcoef(rows.T))
        logs[i] += law.logpdf((problem.observed - mean) / sd) - np.log(sd).sum()
        logs[i] += np.log(len(rows) / N_SIMS)
    weights = special.softmax(logs)
    mean = weights @ points
    return mean, np.sqrt(weights @ (points - mean) ** 2), kish_ess(weights)


def errors(name, seed):
    example = getattr(sl.examples, name)
    model = example.model(example.data(seed))
    (mean, sd, ess), (draws, idata) = reference(model, seed), emulated(model, BUDGET, seed)
    shift, stretch = (draws.mean(axis=0) - mean) / sd, draws.std(axis=0) / sd - 1
    return shift, stretch, ess, bool(idata.emulator["passed"])


if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else secrets.randbelow(10**6)
    seeds = range(first, first + N_DATA_SETS)
    print(f"Seeds from {first}.")
    with ProcessPoolExecutor() as pool:
        for name in ("ricker", "g_and_k", "sir"):
            runs = pool.map(errors, [name] * len(seeds), seeds)
            shift, stretch, ess, passed = map(np.array, zip(*runs, strict=True))
            print(
                f"{name}: root mean square {np.sqrt(np.mean(shift**2)):.2f} sd and "
                f"{np.sqrt(np.mean(stretch**2)):.0%}; worst {abs(shift).max():.2f} sd and "
                f"{abs(stretch).max():.0%}; {passed.sum()} of {len(seeds)} passed the check; the "
                f"reference's least ESS was {ess.min():.0f}",
                flush=True,
            )
