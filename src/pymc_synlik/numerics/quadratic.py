"""Least-squares quadratics in several variables."""

from typing import NamedTuple

import numpy as np


class QuadraticFit(NamedTuple):
    """The gradient and Hessian at 0, with any further axes of the values last."""

    gradient: np.ndarray
    hessian: np.ndarray
    residual_sd: np.ndarray


def n_coefficients(p: int) -> int:
    return (p + 1) * (p + 2) // 2


def quadratic_features(z: np.ndarray) -> np.ndarray:
    """Each coordinate, and then the product of each pair."""
    first, second = np.triu_indices(z.shape[1])
    return np.hstack([z, z[:, first] * z[:, second]])


def fit_quadratic(z: np.ndarray, values: np.ndarray) -> QuadraticFit:
    """Regress `values` on the n points `z`, which should be centred and of unit scale."""
    n, p = z.shape
    upper = np.triu_indices(p)
    design = np.column_stack([np.ones(n), quadratic_features(z)])
    centred = values - values.max(axis=0)
    coefficients = np.linalg.lstsq(design, centred)[0]
    half = np.zeros((p, p, *values.shape[1:]))
    half[upper] = coefficients[p + 1 :]
    squares = ((centred - design @ coefficients) ** 2).sum(axis=0)
    residual_sd = np.sqrt(squares / max(n - n_coefficients(p), 1))
    return QuadraticFit(coefficients[1 : p + 1], half + half.swapaxes(0, 1), residual_sd)
