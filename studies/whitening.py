"""Whitening with shrinkage on MA(2), with the 200 points of the series as statistics.

The plain estimator needs the `n_sims` at which its log-likelihood has sd 1.5. The whitened one gets
a tenth of that, and the least shrinkage that reaches the same sd. Both are tuned at the truth.
Errors are against the exact posterior: of the mean in its sds, and of the sd as a share.

    python studies/whitening.py
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pymc as pm
from scipy import linalg

import pymc_synlik as sl

EXAMPLE, LENGTH, DATA_SETS = sl.examples.ma2, 200, 8


def exact(y):
    """The posterior's means and sds, on a grid."""
    axis = np.linspace(-0.995, 0.995, 200)
    grid = np.array([(a, b) for a in 2 * axis for b in axis if abs(a) < 1 + b])
    log_density = []
    for a, b in grid:
        bands = np.outer([1 + a**2 + b**2, a + a * b, b], np.ones(len(y)))
        factor = linalg.cholesky_banded(bands, lower=True)
        log_density.append(
            -np.log(factor[0]).sum() - y @ linalg.cho_solve_banded((factor, True), y) / 2
        )
    weights = np.exp(log_density - np.max(log_density))
    return np.average(grid, 0, weights), np.sqrt(
        np.cov(grid.T, aweights=weights, ddof=0).diagonal()
    )


def compare(seed):
    y, options = EXAMPLE.data(seed, LENGTH), {"random_seed": seed, "progressbar": False}
    plain = sl.choose_n_sims(EXAMPLE.truth, model=EXAMPLE.model(y), **options)["n_sims"]
    with EXAMPLE.model(y, estimator=sl.Gaussian(whitening=True), pilot=EXAMPLE.truth):
        settings = sl.choose_n_sims(EXAMPLE.truth, most_sims=plain // 10, **options)
    with EXAMPLE.model(y, **settings):
        posterior = pm.sample(4000, chains=1, random_seed=seed, quiet=True).posterior
    draws, (mean, sd) = np.column_stack([posterior[x][0] for x in EXAMPLE.truth]), exact(y)
    return (
        f"plain n_sims {plain:>6,}; whitened {settings['n_sims']:>5,} with shrinkage "
        f"{settings['estimator'].shrinkage:.2f}: {abs((draws.mean(axis=0) - mean) / sd).max():.2f} "
        f"sd, {abs(draws.std(axis=0) / sd - 1).max():.0%}"
    )


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for line in pool.map(compare, range(DATA_SETS)):
            print(line, flush=True)
