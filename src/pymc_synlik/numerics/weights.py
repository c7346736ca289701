"""Importance weights: their effective size, tempering and resampling."""

import numpy as np
from scipy.special import softmax


def kish_ess(weights: np.ndarray) -> float:
    """The effective sample size (Σw)² / Σw² (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def weighted_sd(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, which is exactly 0 for a constant."""
    gaps = rows - rows[np.argmax(weights)]
    gaps = gaps - np.average(gaps, axis=0, weights=weights)
    return np.sqrt(np.average(gaps**2, axis=0, weights=weights))


def tempering_power(log_weights: np.ndarray, least_ess: float, most: float = 1.0) -> float:
    """The greatest power, of `most` / √2ʲ, at which the weights keep this effective size."""
    for power in most * 2 ** (-np.arange(2000) / 2):
        if kish_ess(softmax(power * log_weights)) >= least_ess:
            break
    return float(power)


def tempered_weights(log_weights: np.ndarray, least_ess: float) -> np.ndarray:
    """The weights at their `tempering_power`, summing to 1."""
    return softmax(tempering_power(log_weights, least_ess) * log_weights)


def systematic_resampling(weights: np.ndarray, rng: np.random.Generator, n: int = 0) -> np.ndarray:
    """Positions, in order, of n equally weighted rows, or of as many as there are (Kitagawa 1996).

    PyMC's own loops in Python, and the emulator resamples hundreds of times in a run.
    """
    n, edges = n or len(weights), np.cumsum(weights)
    marks = (rng.random() + np.arange(n)) / n * edges[-1]
    return np.searchsorted(edges, marks).clip(max=len(weights) - 1)
