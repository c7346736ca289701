"""Sample moments, and the one decision on whether a covariance is positive definite.

The decision is made on the correlation scale, so that units never matter. A Cholesky
factorisation that succeeds proves nothing, because rounding lets many singular matrices through.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import blas, lapack

from pymc_synlik.numerics.unavailable import Unavailable

# Rounding leaves a singular correlation matrix with an eigenvalue of a few times 1e-16.
LEAST_EIGENVALUE = 3e-14
# A statistic is known only to this share of its magnitude: a few units in the last place.
_RESOLUTION = 8 * float(np.finfo(float).eps)
# The most rows whose products are summed in one run.
_BLOCK = 512
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Moments(NamedTuple):
    """The mean, standard deviations and correlation matrix of some statistics."""

    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        return self.correlation * np.outer(self.sd, self.sd)


class Normal(NamedTuple):
    """A normal law whose correlation matrix is LLᵀ, held through the lower triangular L⁻¹."""

    mean: np.ndarray
    sd: np.ndarray
    inverse_factor: np.ndarray

    @property
    def whitener(self) -> np.ndarray:
        """The matrix A with AᵀA = Σ⁻¹."""
        return self.inverse_factor / self.sd

    @property
    def half_log_det(self) -> float:
        """Half the log determinant of the covariance."""
        return float(np.log(self.sd / self.inverse_factor.diagonal()).sum())

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Map `x`, with statistics on its last axis, to standard-normal coordinates."""
        return ((x - self.mean) / self.sd) @ self.inverse_factor.T

    def logpdf(self, x: np.ndarray) -> float:
        """The log density at one vector, all constants included."""
        return _logpdf(x, self.mean, self.sd, self.inverse_factor)


def sample_moments(simulated: np.ndarray) -> Moments | Unavailable:
    """Moments of the finite rows `simulated`, with divisor m − 1, unless a column is constant."""
    m = len(simulated)
    if m < 2:
        return Unavailable(f"{m} simulations succeeded, and a covariance needs at least 2.")
    mean, reach, centred = _centre(simulated)
    correlation = _products(centred)
    sd, all_vary = _normalise(correlation, mean, reach, m)
    if not all_vary:
        constant = np.flatnonzero(sd == 0)
        subject = "the statistics {statistics} were each constant"
        if len(constant) == 1:
            subject = f"the statistic {{statistics}} was {mean[constant[0]]:g}"
        return Unavailable(
            f"{subject} in all {m} simulations, so the covariance is singular. "
            "Remove what is constant from the summary.",
            tuple(constant.tolist()),
        )
    return Moments(mean, sd, correlation)


def factorise(moments: Moments) -> Normal | Unavailable:
    """The normal law with these moments, if its covariance is positive definite."""
    mean, sd, correlation = moments
    factor, info = lapack.dpotrf(correlation, lower=1)
    if info == 0:
        inverse, info = lapack.dtrtri(factor, lower=1, overwrite_c=1)
        if info == 0 and _rounding_share(mean, sd, inverse) < 1:
            return Normal(mean, sd, inverse)
    return Unavailable(
        "the statistics {statistics} are collinear (as duplicates are, or frequencies that sum "
        "to one), so the covariance is singular. Remove one of them from the summary.",
        _collinear(correlation),
    )


def fit_normal(simulated: np.ndarray) -> Normal | Unavailable:
    """The normal law with the sample mean and covariance of the finite rows `simulated`."""
    moments = too_few(*simulated.shape) or sample_moments(simulated)
    return moments if isinstance(moments, Unavailable) else factorise(moments)


def too_few(m: int, d: int) -> Unavailable | None:
    """Why `m` simulations of `d` statistics must have a singular covariance, if they must."""
    if m > d:
        return None
    return Unavailable(
        f"{m} simulations cannot give a positive definite covariance of {d} statistics. "
        f"Raise n_sims well above {d}, or use fewer statistics."
    )


def _collinear(correlation: np.ndarray) -> tuple[int, ...]:
    """The statistics that take part in the directions of least variance."""
    values, vectors = np.linalg.eigh(np.nan_to_num(correlation))
    null = vectors[:, values <= max(values[0], LEAST_EIGENVALUE * len(values))]
    return tuple(np.flatnonzero(np.abs(null).max(axis=1) > 1e-6).tolist())


@njit(cache=True, error_model="numpy")
def _centre(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column means, a rough scale of each column, and the centred columns in that scale."""
    m, d = x.shape
    first, shift, reach = x[0].copy(), np.zeros(d), np.zeros(d)
    for i in range(m):
        for j in range(d):
            gap = x[i, j] - first[j]  # Exact for a constant, and it spares a large mean's digits.
            shift[j] += gap
            reach[j] += abs(gap)
    shift /= m
    shrink = 1 / reach  # Keeps the squares from overflowing or vanishing, whatever the units.
    centred = np.empty((m, d))
    for i in range(m):
        for j in range(d):
            centred[i, j] = (x[i, j] - first[j] - shift[j]) * shrink[j]
    return first + shift, reach, centred


def _products(x: np.ndarray) -> np.ndarray:
    """The lower triangle of xᵀx, summed in halves so that rounding does not grow with the rows."""
    if len(x) <= _BLOCK:
        return blas.dsyrk(1.0, x.T, lower=1)
    total = _products(x[: len(x) // 2])
    total += _products(x[len(x) // 2 :])
    return total


@njit(cache=True, error_model="numpy")
def _normalise(
    products: np.ndarray, mean: np.ndarray, reach: np.ndarray, m: int
) -> tuple[np.ndarray, bool]:
    """Turn `products` into the correlation matrix. Return the sds, and whether none is 0."""
    # The lengths come from the same sums as the cross products. Sums taken in another order
    # round differently, by enough to make a singular matrix positive definite.
    stretch = 1 / np.sqrt(np.diag(products))
    sd, all_vary = reach / stretch / math.sqrt(m - 1), True
    for j in range(len(sd)):
        products[j, j] = 1.0
        for i in range(j + 1, len(sd)):
            products[i, j] = products[j, i] = products[i, j] * stretch[i] * stretch[j]
        if not sd[j] > _RESOLUTION * abs(mean[j]):
            sd[j], all_vary = 0.0, False
    return sd, all_vary


@njit(cache=True, fastmath={"reassoc"})
def _rounding_share(mean: np.ndarray, sd: np.ndarray, inverse_factor: np.ndarray) -> float:
    """How much of the variance that is each statistic's own could be mere rounding.

    With correlation matrix R, the share 1 / (R⁻¹)ⱼⱼ of statistic j's variance is not explained
    by the others. The sum over j of rounding variance over that share reaches 1 when R is singular.
    """
    total = 0.0
    for j in range(len(mean)):
        precision = 0.0
        for i in range(j, len(mean)):
            precision += inverse_factor[i, j] ** 2
        total += precision * (LEAST_EIGENVALUE + (_RESOLUTION * mean[j] / sd[j]) ** 2)
    return total


@njit(cache=True)
def _logpdf(x: np.ndarray, mean: np.ndarray, sd: np.ndarray, inverse_factor: np.ndarray) -> float:
    d = len(x)
    white, total = np.zeros(d), -d * _HALF_LOG_2PI
    for j in range(d):
        z = (x[j] - mean[j]) / sd[j]
        for i in range(j, d):
            white[i] += inverse_factor[i, j] * z
        total += math.log(inverse_factor[j, j]) - math.log(sd[j]) - 0.5 * white[j] ** 2
    return -np.inf if math.isnan(total) else total  # NaN only by overflow, far in the tail.
