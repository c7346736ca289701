"""Resample a data set's rows, in blocks if they are a series."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata


def block_length(data: np.ndarray) -> int:
    """1 if successive rows look independent, and otherwise a length that spans their dependence.

    Dependence is sought in the ranks of the values and of their distances from the median. The
    length is twice the one that is best for the mean of an AR(1) series (Carlstein 1986), since
    too short a block understates the variance.
    """
    table = data.reshape(len(data), -1).astype(float)
    table = table[:, ~np.isnan(table).all(axis=0)]
    n, gaps = len(table), np.nan_to_num(table - np.nanmedian(table, axis=0))
    columns = np.hstack([gaps, np.abs(gaps)]).T
    ranks = rankdata(columns, axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    scale = np.maximum((ranks**2).sum(axis=1), 1e-300)
    rho = np.array([(ranks[:, lag:] * ranks[:, :-lag]).sum(axis=1) / scale for lag in (1, 2, 3)])
    # Each is about N(0, 1/n) under independence, and the greatest of k is rarely above this.
    if (strongest := min(float(np.abs(rho).max()), 0.99)) < np.sqrt((2 * np.log(rho.size) + 6) / n):
        return 1
    best = (2 * strongest / (1 - strongest**2)) ** (2 / 3) * n ** (1 / 3)
    return int(np.clip(np.ceil(2 * best), 2, max(n // 5, 2)))


def resamples(
    data: np.ndarray, block: int, count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Batches of circular block bootstrap samples (Politis and Romano 1992), `count` in all."""
    n, most = len(data), max(2**20 // data.size, 1)
    for start in range(0, count, most):
        firsts = rng.integers(n, size=(min(most, count - start), -(-n // block), 1))
        yield data[((firsts + np.arange(block)) % n).reshape(len(firsts), -1)[:, :n]]
