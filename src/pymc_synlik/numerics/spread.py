"""The spread of each column of simulated rows, and which rows and columns can be used."""

import numpy as np
from scipy.stats import median_abs_deviation

from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.unavailable import Unavailable


def successes(simulated: np.ndarray) -> np.ndarray:
    """The rows of `simulated` whose statistics are all finite."""
    finite = np.isfinite(simulated)
    return simulated if finite.all() else simulated[finite.all(axis=1)]


def plain_sd(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation: exactly 0 for a constant, or with too few rows."""
    return (rows - rows[0]).std(axis=0, ddof=1) if len(rows) > 1 else np.zeros(rows.shape[1])


def robust_sd(rows: np.ndarray) -> np.ndarray:
    """Each column's median absolute deviation, scaled to a normal sd, or its sd where that is 0."""
    mad = median_abs_deviation(rows, scale=1 / 1.4826)  # R rounds the constant so.
    return np.where(mad > 0, mad, plain_sd(rows))


def central_sd(rows: np.ndarray) -> np.ndarray:
    """The sd of the normal law whose central 95% is as wide as each column's."""
    return np.ptp(np.quantile(rows, [0.025, 0.975], axis=0), axis=0) / 3.92


def reciprocal(scale: np.ndarray) -> np.ndarray:
    """1 / scale, and 0 for a constant statistic, which can tell no two points apart."""
    return np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)


def independent_columns(rows: np.ndarray) -> np.ndarray:
    """Positions of the statistics left once constants and repeats of earlier ones are dropped."""
    kept = list(range(min(rows.shape[1], len(rows) - 1)))
    while kept and isinstance(
        normal := fit_normal(np.ascontiguousarray(rows[:, kept])), Unavailable
    ):
        kept.pop(max(normal.statistics, default=-1))
    return np.array(kept, int)
