"""Coordinates in which a cloud of points has mean 0 and the identity as its covariance."""

from dataclasses import dataclass

import numpy as np

from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.weights import weighted_sd

# On the correlation scale, a direction with less variance than this holds only rounding.
_LEAST_VARIANCE = 1e-11


@dataclass(frozen=True)
class Whitening:
    """``(x − centre) @ matrix``: the principal axes of the correlation matrix, narrowest first.

    Units never matter. Constant and collinear directions are left out, so there may be fewer
    columns than coordinates. If nothing varies there is one column, of zeros.
    """

    centre: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Whitening":
        weights = np.ones(len(rows)) if weights is None else weights
        centre, unit = np.average(rows, 0, weights), reciprocal(weighted_sd(rows, weights))
        z = (rows - centre) * unit * np.sqrt(weights / weights.sum())[:, None]
        return cls._from_correlation(centre, unit, z.T @ z)

    @classmethod
    def from_cov(cls, centre: np.ndarray, cov: np.ndarray) -> "Whitening":
        unit = reciprocal(np.sqrt(cov.diagonal()))
        return cls._from_correlation(centre, unit, cov * np.outer(unit, unit))

    @classmethod
    def _from_correlation(
        cls, centre: np.ndarray, unit: np.ndarray, correlation: np.ndarray
    ) -> "Whitening":
        variances, axes = np.linalg.eigh(correlation)
        if not (varies := variances > _LEAST_VARIANCE).any():
            return cls(centre, np.zeros((len(centre), 1)))
        return cls(centre, unit[:, None] * axes[:, varies] / np.sqrt(variances[varies]))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre) @ self.matrix

    def radius(self, rows: np.ndarray) -> np.ndarray:
        """Each row's Mahalanobis distance from the centre."""
        white = self(rows)
        return np.sqrt(np.einsum("...j,...j->...", white, white))


def symmetric_power(matrix: np.ndarray, power: float) -> np.ndarray:
    """A power of the positive part of a symmetric matrix. The power −½ whitens without turning."""
    values, vectors = np.linalg.eigh(np.atleast_2d(matrix))
    return (vectors * values.clip(1e-300) ** power) @ vectors.T


def covariance_root(cov: np.ndarray) -> np.ndarray:
    """R with RᵀR = `cov`, in any units. Rows of standard-normal numbers times R have that law."""
    sd = np.sqrt(cov.diagonal())
    return symmetric_power(cov * np.outer(reciprocal(sd), reciprocal(sd)), 0.5) * sd
