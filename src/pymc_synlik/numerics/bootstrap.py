"""Resample a data set's rows, in blocks if they are a series."""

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


def resampled_rows(n: int, block: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of `count` circular block bootstrap samples of n (Politis and Romano 1992)."""
    firsts = rng.integers(n, size=(count, -(-n // block), 1))
    return ((firsts + np.arange(block)) % n).reshape(count, -1)[:, :n]
