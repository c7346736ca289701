"""Correlation matrices other than the sample's: of ranks, shrunk, or made sparse."""

import math
from functools import lru_cache
from numbers import Real

import numpy as np
from numba import njit
from scipy.special import ndtri

from pymc_synlik.estimators.lasso import graphical_lasso
from pymc_synlik.numerics.covariance import Moments, sample_moments, too_few
from pymc_synlik.numerics.unavailable import Unavailable


def check_regularisation(shrinkage: float, glasso: float | None) -> None:
    """Refuse values of the two options that mean nothing."""
    if not (_is_number(shrinkage) and 0 <= shrinkage <= 1):
        raise ValueError(
            f"shrinkage is {shrinkage!r}. Expected a number from 0 (the sample covariance) "
            "to 1 (its diagonal)."
        )
    if glasso is not None and not (_is_number(glasso) and 0 < glasso < math.inf):
        raise ValueError(
            f"glasso is {glasso!r}. Expected a penalty above 0, such as 0.1, or None for no lasso."
        )
    if shrinkage and glasso:
        raise ValueError(
            f"shrinkage is {shrinkage} and glasso is {glasso}. Each regularises the same "
            "correlation matrix, so give only one."
        )


def moments_to_regularise(
    simulated: np.ndarray, shrinkage: float, glasso: float | None
) -> Moments | Unavailable:
    """The sample moments, for which m ≤ d will do only if `regularise` is going to act."""
    shortage = None if shrinkage or glasso else too_few(*simulated.shape)
    return shortage or sample_moments(simulated)


def regularise(correlation: np.ndarray, shrinkage: float, glasso: float | None) -> np.ndarray:
    """The graphical lasso of R if there is a penalty, else (1 − shrinkage) R + shrinkage I."""
    if glasso:
        return graphical_lasso(np.ascontiguousarray(correlation), float(glasso))
    if shrinkage:
        correlation = (1 - float(shrinkage)) * correlation
        correlation.flat[:: len(correlation) + 1] = 1.0
    return correlation


def rank_correlation(simulated: np.ndarray) -> np.ndarray | Unavailable:
    """The Gaussian rank correlation: that of the normal scores (Boudt et al. 2012)."""
    moments = sample_moments(normal_scores(simulated))
    return moments if isinstance(moments, Unavailable) else moments.correlation


def normal_scores(simulated: np.ndarray) -> np.ndarray:
    """Φ⁻¹(rank / (m + 1)) within each column, where ties share their average rank."""
    columns = np.ascontiguousarray(simulated.T)
    return _assign(columns, columns.argsort(), _scores_of_half_ranks(len(simulated)))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@lru_cache(maxsize=16)
def _scores_of_half_ranks(m: int) -> np.ndarray:
    """The scores of the ranks 1, 1.5, 2, ..., m."""
    return ndtri(np.arange(2, 2 * m + 1) / (2 * (m + 1)))


@njit(cache=True)
def _assign(columns: np.ndarray, order: np.ndarray, table: np.ndarray) -> np.ndarray:
    d, m = columns.shape
    scores = np.empty((m, d))
    for j in range(d):
        first = 0
        for last in range(m):
            if last == m - 1 or columns[j, order[j, last + 1]] != columns[j, order[j, last]]:
                for tied in range(first, last + 1):
                    scores[order[j, tied], j] = table[first + last]
                first = last + 1
    return scores
