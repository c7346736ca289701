"""How far simulated statistics are from a normal law."""

import numpy as np


def shape_of(simulated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The skewness and excess kurtosis of each column. NaN for a constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        z = (simulated - simulated.mean(axis=0)) / simulated.std(axis=0)
    return (z**3).mean(axis=0), (z**4).mean(axis=0) - 3


def far_from_normal(simulated: np.ndarray) -> np.ndarray:
    """Which columns are very skewed, very heavy-tailed, or split into clusters.

    For any law, kurtosis ≥ skewness² + 1, with equality only on two points. A law close to that
    bound is two clusters; a normal one is 2 away, and a uniform one 0.8.
    """
    skewness, excess = shape_of(simulated)
    return (np.abs(skewness) > 2.2) | (excess > 12) | (excess + 2 - skewness**2 < 0.6)
