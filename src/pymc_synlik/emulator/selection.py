"""Least squares on many candidate features, of which only those that the data support are kept.

Forward selection (Chen, Billings and Luo 1989) takes the features that stand out alone, the
simplest kinds first. What remains is tested a block at a time, and a block that passes is shrunk
by the James–Stein factor (Cai 1999). So both a few large effects and many small ones are found.
"""

import math
from copy import copy
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

# The first blocks, which forward selection opens one at a time. It opens all later ones together.
CONSTANT, EARLIER, LINEAR, QUADRATIC, _REST = range(5)
_EXCLUDED = -1
_COLLINEAR = 1e-10  # A feature with less than this share of its square left adds nothing.


class Fit(NamedTuple):
    """For each response, a row of coefficients and their effective number."""

    coefficients: np.ndarray
    dof: np.ndarray


class Regression:
    """Fits responses to `features`. Both have a column for each simulation.

    Parameters
    ----------
    blocks : ndarray of int
        A label for each feature. The first feature is the constant.
    """

    def __init__(self, features: np.ndarray, blocks: np.ndarray) -> None:
        self.features, self.blocks, self._gram = features, blocks, features @ features.T

    def among(self, is_kept: np.ndarray) -> "Regression":
        """On some of the simulations."""
        return self if is_kept.all() else Regression(self.features[:, is_kept], self.blocks)

    def on(self, is_kept: np.ndarray) -> "Regression":
        """On some of the features."""
        part = copy(self)
        part.features, part.blocks = self.features[is_kept], self.blocks[is_kept]
        part._gram = self._gram[np.ix_(is_kept, is_kept)]
        return part

    def fit(self, responses: np.ndarray, allowed: np.ndarray, least_variance: float = 0.0) -> Fit:
        """`allowed` says which features each response may use.

        Features are tested against noise of at least `least_variance`.
        """
        centres = responses.mean(axis=1)
        responses = responses - centres[:, None]
        moments, totals = responses @ self.features.T, np.vecdot(responses, responses)
        blocks, n = self._blocks(allowed, moments.shape), responses.shape[1]
        fit = Fit(np.empty(moments.shape), np.empty(len(moments)))
        for j, own in enumerate(blocks):
            fit.coefficients[j], fit.dof[j] = _select(
                self._gram, moments[j], totals[j], n, own, _prices(own.tobytes()), least_variance
            )
        fit.coefficients[:, 0] += centres
        return fit

    def improve(
        self,
        coefficients: np.ndarray,
        residuals: np.ndarray,
        weights: np.ndarray,
        allowed: np.ndarray,
        least_variance: float = 0.0,
    ) -> Fit:
        """The weighted fit to responses that leave these `residuals` under `coefficients`.

        A weighted Gram matrix of all features for each response would be slow. So only those in
        use compete, with the linear ones and any that the weighted residuals suggest.
        """
        fitted, n = coefficients @ self.features, residuals.shape[1]
        pulls = residuals * weights / weights.mean(axis=1, keepdims=True)
        suggested = self.fit(fitted + pulls, allowed).coefficients
        is_in_play = allowed & ((coefficients != 0) | (suggested != 0) | (self.blocks <= LINEAR))
        blocks = self._blocks(allowed, coefficients.shape)
        fit = Fit(np.zeros(coefficients.shape), np.empty(len(coefficients)))
        for j, columns in enumerate(is_in_play):
            roots = np.sqrt(weights[j])
            x, y = self.features[columns] * roots, (fitted[j] + residuals[j]) * roots
            prices = _prices(blocks[j].tobytes())
            fit.coefficients[j, columns], fit.dof[j] = _select(
                x @ x.T, x @ y, y @ y, n, self.blocks[columns], prices, least_variance
            )
        return fit

    def _blocks(self, allowed: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return np.where(np.broadcast_to(allowed, shape), self.blocks, _EXCLUDED).astype(
            np.int64, order="C"
        )


@lru_cache(maxsize=1024)
def _prices(blocks: bytes) -> np.ndarray:
    """The χ² that a feature must reach at each stage, which few of so many would by chance."""
    labels = np.frombuffer(blocks, np.int64)
    counts = np.bincount(labels[labels > CONSTANT].clip(max=_REST), minlength=_REST + 1)
    return 6 + 2 * np.log(np.maximum(counts.cumsum(), 1))


@njit(cache=True)
def _select(
    gram: np.ndarray,
    moments: np.ndarray,
    total: float,
    n: int,
    blocks: np.ndarray,
    prices: np.ndarray,
    least_variance: float,
) -> tuple[np.ndarray, float]:
    """The coefficients and their effective number, from XᵀX, Xᵀy and yᵀy.

    It builds a Cholesky factor of XᵀX one pivot at a time. `effects` are the coefficients of the
    orthonormal features that this implies, each with the variance of the noise. `norms` and
    `moments` hold what the pivots leave of the diagonal of XᵀX, and of Xᵀy. Loops stand for array
    expressions, which take Numba seconds to compile.
    """
    size, last_block = len(moments), 0
    most = max(min(size, n // 3), 1)
    factor, effects, pivots = np.empty((most, size)), np.zeros(size), np.empty(most, np.int64)
    norms, moments, least_total = np.zeros(size), moments.copy(), max(1e-15 * total, 1e-300)
    for f in range(size):
        norms[f], last_block = gram[f, f], max(last_block, blocks[f])
    effects[0], pivots[0] = _pivot(gram, factor, norms, moments, 0, 0), 0
    k, total = 1, total - effects[0] ** 2

    for stage in range(1, len(prices)):
        while k < most:
            best, gain = -1, prices[stage] * max(max(total, least_total) / (n - k), least_variance)
            for f in range(size):
                is_open = blocks[f] > 0 and min(blocks[f], _REST) <= stage
                if (
                    is_open
                    and norms[f] > _COLLINEAR * gram[f, f]
                    and moments[f] ** 2 > gain * norms[f]
                ):
                    best, gain = f, moments[f] ** 2 / norms[f]
            if best < 0:
                break
            effects[k], pivots[k] = _pivot(gram, factor, norms, moments, k, best), best
            k, total = k + 1, total - gain

    dof = float(k)
    for block in range(1, last_block + 1):
        start, gain, trial_norms, trial_moments = k, 0.0, norms.copy(), moments.copy()
        for f in range(size):
            if blocks[f] == block and trial_norms[f] > _COLLINEAR * gram[f, f] and k < most:
                effects[k], pivots[k] = _pivot(gram, factor, trial_norms, trial_moments, k, f), f
                k, gain = k + 1, gain + effects[k] ** 2
        count = k - start
        chi_square = gain / max(max(total - gain, least_total) / (n - k), least_variance)
        if chi_square > count + 2 * math.sqrt(2 * count) + 3:
            for i in range(start, k):
                effects[i] *= 1 - count / chi_square
            dof += count * (1 - count / chi_square)
            norms, moments, total = trial_norms, trial_moments, total - gain
        else:
            k = start

    coefficients = np.zeros(size)
    for i in range(k - 1, -1, -1):
        rest = effects[i]
        for later in range(i + 1, k):
            rest -= factor[i, pivots[later]] * coefficients[pivots[later]]
        coefficients[pivots[i]] = rest / factor[i, pivots[i]]
    return coefficients, dof


@njit("f8(f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], i8, i8)", cache=True, fastmath=True)
def _pivot(
    gram: np.ndarray, factor: np.ndarray, norms: np.ndarray, moments: np.ndarray, k: int, f: int
) -> float:
    """Make feature f row k of the factor, take it out of the others, and return its effect."""
    row, unit = factor[k], 1 / math.sqrt(norms[f])
    for g in range(len(row)):
        row[g] = gram[f, g] * unit
    for i in range(k):
        earlier, share = factor[i], factor[i, f] * unit
        for g in range(len(row)):
            row[g] -= share * earlier[g]
    effect = moments[f] * unit
    for g in range(len(row)):
        norms[g] -= row[g] ** 2
        moments[g] -= row[g] * effect
    row[f], norms[f] = 1 / unit, 0.0
    return effect
