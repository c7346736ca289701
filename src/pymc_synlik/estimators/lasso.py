"""The graphical lasso of a correlation matrix (Friedman, Hastie and Tibshirani 2008).

scikit-learn's solver starts outside the feasible set, and often raises on the singular matrices
that the lasso is wanted for. This one starts inside it, and its sweeps stay there.
"""

import math

import numpy as np
from numba import njit

_TOLERANCE = 1e-8
_MOST_SWEEPS = 1000


@njit(cache=True)
def graphical_lasso(correlation: np.ndarray, penalty: float) -> np.ndarray:
    """The C whose inverse P maximises log det P − tr(RP) − penalty · Σ |Pᵢⱼ| over i ≠ j.

    By duality, C has the greatest determinant among the correlation matrices whose entries are
    within `penalty` of those of R. Each sweep maximises it over one row at a time.
    """
    d = len(correlation)
    share = min(penalty, 1.0)
    fitted = (1 - share) * correlation + share * np.eye(d)
    coefficients, change = np.zeros((d, d)), share
    for _ in range(_MOST_SWEEPS):
        tolerance, change = max(0.01 * min(change, share**2), 1e-13), 0.0
        for j in range(d):
            row = _regress(fitted, correlation[j], j, coefficients[j], penalty, tolerance)
            row[j] = 1.0
            for i in range(d):
                change = max(change, abs(row[i] - fitted[j, i]))
                fitted[i, j] = fitted[j, i] = row[i]
        if change < _TOLERANCE:
            break
    return fitted


@njit(cache=True)
def _regress(
    gram: np.ndarray, target: np.ndarray, j: int, beta: np.ndarray, penalty: float, tolerance: float
) -> np.ndarray:
    """Lasso of statistic `j` on the others by coordinate descent. Updates `beta`; returns Cβ."""
    row = np.zeros(len(beta))
    for k in range(len(beta)):
        _add(row, beta[k], gram, k)
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for k in range(len(beta)):
            if k != j:
                free = beta[k] + target[k] - row[k]
                step = math.copysign(max(abs(free) - penalty, 0.0), free) - beta[k]
                beta[k] += step
                _add(row, step, gram, k)
                largest = max(largest, abs(step))
        if largest < tolerance:
            break
    return row


@njit(cache=True, inline="always")
def _add(row: np.ndarray, weight: float, gram: np.ndarray, k: int) -> None:
    if weight != 0:
        for i in range(len(row)):
            row[i] += weight * gram[k, i]
