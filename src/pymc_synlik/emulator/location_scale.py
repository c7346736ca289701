"""Regress each response's mean and log variance, in turn (Harvey 1976)."""

from typing import NamedTuple

import numpy as np

from pymc_synlik.emulator.selection import Regression

_MOST_PASSES = 4
# In sds: where residuals are clipped for the mean (Huber 1964) and for the variance. A fit that is
# not robust clips only the latter, and only so that its steps stay stable.
_HUBER, _ROBUST_CLIP, _PLAIN_CLIP = 1.5, 3.0, 10.0
# One and a half times the variance of a normal variable's square, and of its log. Both are so
# skewed that chance effects would often pass at the variance itself.
_SQUARE_NOISE, _LOG_SQUARE_NOISE = 3.0, 7.5
_MEDIAN_SQUARE = 0.455  # Of a standard normal variable.


class LocationScale(NamedTuple):
    """For each response: the two rows of coefficients, and their effective number."""

    mean: np.ndarray
    log_variance: np.ndarray
    dof: np.ndarray


def fit_location_scale(
    regression: Regression,
    responses: np.ndarray,
    for_mean: np.ndarray,
    for_variance: np.ndarray,
    is_robust: bool,
) -> LocationScale:
    """`for_mean` says which features each response may use, and `for_variance` which all may.

    A robust fit gives a centre and a scale that heavy tails cannot sway, in place of moments.
    """
    features, clip = regression.features, _ROBUST_CLIP if is_robust else _PLAIN_CLIP
    mean, dof = regression.fit(responses, for_mean)
    for_mean, residuals = np.broadcast_to(for_mean, mean.shape), responses - mean @ features
    log_variance = _log_variance(regression, residuals, for_variance, clip)
    pending = np.arange(len(responses))
    for _ in range(_MOST_PASSES):
        sd = sd_from(log_variance[pending] @ features)
        z, is_heavy = _clipped(residuals[pending] / sd, is_robust)
        needs_weights = is_heavy | (sd.std(axis=1) > 0.2 * sd.mean(axis=1))
        if not len(pending := pending[needs_weights]):
            break
        z, sd, before = z[needs_weights], sd[needs_weights], residuals[pending]
        mean[pending], dof[pending] = regression.improve(
            mean[pending], z * sd, sd**-2, for_mean[pending]
        )
        residuals[pending] = responses[pending] - mean[pending] @ features
        log_variance[pending] = _log_variance(regression, residuals[pending], for_variance, clip)
        pending = pending[(((residuals[pending] - before) / sd) ** 2).mean(axis=1) > 0.05]
    n_terms = np.count_nonzero(log_variance, axis=1)
    return LocationScale(mean, log_variance, dof + np.minimum(n_terms, 2 * dof))


def sd_from(log_variance: np.ndarray) -> np.ndarray:
    return np.exp(log_variance.clip(-200, 200) / 2)


def _clipped(z: np.ndarray, is_robust: bool) -> tuple[np.ndarray, np.ndarray]:
    """Huber's pseudo-residuals for the rows that have heavy tails, and which those are."""
    if not is_robust:
        return z, np.zeros(len(z), bool)
    variance = _typical(z * z)
    is_heavy = (z * z).mean(axis=1) > 1.5 * variance[:, 0]
    limit, heavy = _HUBER * np.sqrt(variance[is_heavy]), z[is_heavy]
    z[is_heavy] = heavy.clip(-limit, limit) / (np.abs(heavy) <= limit).mean(axis=1, keepdims=True)
    return z, is_heavy


def _typical(squares: np.ndarray) -> np.ndarray:
    """Each row's variance as the median of its first thousand squares has it."""
    return np.median(squares[:, :1000], axis=1, keepdims=True) / _MEDIAN_SQUARE


def _log_variance(
    regression: Regression, residuals: np.ndarray, allowed: np.ndarray, clip: float
) -> np.ndarray:
    """A gamma regression of the squares with a log link, by Fisher scoring."""
    features, squares = regression.features, residuals**2
    squares += 1e-6 * _typical(squares) + 1e-28
    coefficients = np.zeros((len(squares), len(features)))
    coefficients[:, 0], scaled = _levelled(squares, clip)
    moves = regression.fit(scaled, allowed, _SQUARE_NOISE).coefficients[:, 1:].any(axis=1)
    if not moves.any():
        return coefficients
    squares = squares[moves]
    moving = regression.fit(np.log(squares), allowed, _LOG_SQUARE_NOISE).coefficients
    for step in range(3):
        fitted = (moving @ features).clip(-200, 200)
        level, scaled = _levelled(squares * np.exp(-fitted), clip)
        moving[:, 0] += level
        if step < 2:
            moving = regression.fit(
                fitted + level[:, None] + scaled - 1, allowed, _SQUARE_NOISE
            ).coefficients
    coefficients[moves] = moving
    return coefficients


def _levelled(squares: np.ndarray, clip: float) -> tuple[np.ndarray, np.ndarray]:
    """The log of the unit in which each row's clipped squares average 1, and those squares."""
    unit = np.minimum(squares.mean(axis=1, keepdims=True), clip**4 * _typical(squares))
    for _ in range(20):
        scaled = np.minimum(squares / unit, clip**2)
        unit *= (level := scaled.mean(axis=1, keepdims=True))
        if np.abs(level - 1).max() < 0.02:
            break
    return np.log(unit[:, 0]), scaled / level
