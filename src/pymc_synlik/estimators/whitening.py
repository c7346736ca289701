"""A fixed linear map that decorrelates the statistics (Priddle et al. 2022)."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.estimators.pilot import usable
from pymc_synlik.numerics.covariance import Moments, factorise, sample_moments
from pymc_synlik.numerics.unavailable import Unavailable

# A variance this small, as a share of the variances that cancelled to give it, is rounding.
_CANCELLED = 1e-14


class FixedMatrix:
    """An invertible matrix W that compares and hashes by value. `np.asarray` gives W."""

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = _as_invertible(matrix)
        self.matrix.flags.writeable = False
        self.inverse = np.linalg.inv(self.matrix)
        self.log_abs_det = float(np.linalg.slogdet(self.matrix).logabsdet)
        self._key = self.matrix.tobytes()

    @classmethod
    def from_pilot(cls, pilot: np.ndarray) -> Self:
        """PCA whitening of the correlation matrix UΛUᵀ: W = Λ^−½ Uᵀ diag(1 / sd)."""
        m, d = pilot.shape
        if m <= d:
            raise ValueError(
                f"Whitening {d} statistics needs more than {d} pilot simulations, but there are "
                f"{m}. Use many times {d}."
            )
        moments = usable(sample_moments(pilot))
        correlation = _denoise(moments, m)
        # Zeros can tie eigenvalues, whose vectors would then follow the order of the statistics.
        # A slight rescaling, undone in W, unties them.
        stretch = 1 + 1e-3 * np.abs(moments.correlation).mean(axis=0)
        values, vectors = np.linalg.eigh(correlation * np.outer(stretch, stretch))
        return cls((vectors / np.sqrt(values)).T * (stretch / moments.sd))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedMatrix) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return FixedMatrix, (self.matrix,)

    def __repr__(self) -> str:
        return "<{} × {} matrix>".format(*self.matrix.shape)


def map_moments(matrix: np.ndarray, moments: Moments) -> Moments | Unavailable:
    """The moments of `matrix` @ (s − mean), where s has these `moments`."""
    loadings = matrix * moments.sd
    reach = np.abs(loadings).max(axis=1)  # Keeps the squares in range, whatever the units.
    loadings /= reach[:, None]
    covariance = loadings @ moments.correlation @ loadings.T
    variance = covariance.diagonal()
    if not variance.min() > _CANCELLED:
        return Unavailable(
            "a whitened statistic was constant in the simulations, so the covariance is "
            "singular. Remove collinear statistics from the summary."
        )
    sd = np.sqrt(variance)
    covariance /= sd
    covariance /= sd[:, None]
    return Moments(np.zeros(len(sd)), sd * reach, covariance)


def _denoise(moments: Moments, m: int) -> np.ndarray:
    """The correlation matrix with entries of chance size set to 0, if AIC prefers it so.

    Noise in the d² entries mixes the eigenvectors, and shrinkage then discards information.
    Thresholding (Bickel and Levina 2008) removes most of the noise where the matrix is sparse.
    """
    sample, d = moments.correlation, len(moments.sd)
    full = usable(factorise(moments))
    chance = np.abs(sample) < min(2 * math.sqrt(math.log(d) / m), 0.5)
    thresholded = np.where(chance, 0.0, sample)
    sparse = factorise(moments._replace(correlation=thresholded))
    if isinstance(sparse, Unavailable):
        return sample
    trace = (sparse.inverse_factor @ sample * sparse.inverse_factor).sum()
    deviance = m * (trace - d + 2 * (sparse.half_log_det - full.half_log_det))
    return thresholded if deviance < chance.sum() else sample  # Each pair is counted twice.


def _as_invertible(value: ArrayLike) -> np.ndarray:
    expected = "Expected an invertible (d, d) matrix, or True to fit one on pilot simulations."
    try:
        matrix = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError):
        raise ValueError(f"whitening is {value!r}. {expected}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"whitening has shape {matrix.shape}. {expected}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"whitening holds values that are not finite. {expected}")
    balanced = matrix
    for axis in (0, 1):  # Columns carry the statistics' units, and the scale of a row is free.
        reach = np.abs(balanced).max(axis=axis, keepdims=True)
        balanced = balanced / np.where(reach > 0, reach, 1)
    if np.linalg.matrix_rank(balanced) < len(matrix):
        raise ValueError(f"whitening is a singular matrix. {expected}")
    return matrix
