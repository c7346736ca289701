"""Regression adjustment of ABC draws: θ + m̂(target) − m̂(S), where m̂ estimates E[θ | S]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.weights import kish_ess, weighted_sd
from pymc_synlik.numerics.whitening import Whitening

# Directions of the standardised statistics with less spread than this are collinear.
_COLLINEAR = 1e-8
_KERNEL_FEATURES = 100


def kernel_weights(distances: np.ndarray) -> np.ndarray:
    """Epanechnikov's 1 − (distance / tolerance)², or ones if ties leave it too few points."""
    shares = distances * reciprocal(np.abs(distances).max(keepdims=True))
    weights = 1 - shares**2
    is_usable = weights.sum() > 0 and kish_ess(weights) >= len(weights) / 4
    return weights if is_usable else np.ones(len(weights))


@dataclass(frozen=True)
class Regression:
    """m̂(x) = intercept + (x − centre) β + curve(x), with β of shape (d, p)."""

    centre: np.ndarray
    intercept: np.ndarray
    beta: np.ndarray
    curve: Callable[[np.ndarray], np.ndarray | float] = lambda x: 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.intercept + (x - self.centre) @ self.beta + self.curve(x)


def linear(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Regression:
    """Weighted least squares (Beaumont, Zhang and Balding 2002), in any units.

    A constant column gets no slope, and collinear columns share theirs.
    """
    centre, intercept = (np.average(rows, axis=0, weights=weights) for rows in (x, y))
    unit, root = reciprocal(weighted_sd(x, weights)), np.sqrt(weights)[:, None]
    slopes = np.linalg.lstsq((x - centre) * unit * root, (y - intercept) * root, _COLLINEAR)[0]
    return Regression(centre, intercept, slopes * unit[:, None])


def nonlinear(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Regression:
    """`linear`, plus kernel ridge regression on what that leaves.

    Leave-one-out error sets each parameter's penalty, so a linear relation stays linear. Beyond
    the range of x only the line goes on.
    """
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeCV

    line, unit = linear(x, y, weights), reciprocal(weighted_sd(x, weights))
    size = min(_KERNEL_FEATURES, len(x))
    kernel = Nystroem(gamma=0.25 / x.shape[1], n_components=size, random_state=0)
    features = kernel.fit_transform((x - line.centre) * unit)
    trend = linear(x, features, weights)
    ridge = RidgeCV(np.logspace(-3, 5, 17), fit_intercept=False, alpha_per_target=True)
    ridge.fit(features - trend(x), y - line(x), weights / weights.mean())

    def curve(at: np.ndarray) -> np.ndarray:
        at = np.clip(at, x.min(axis=0), x.max(axis=0))
        bends = kernel.transform((at - line.centre) * unit) - trend(at)
        return ridge.predict(bends).reshape(len(at), -1)

    return Regression(line.centre, line.intercept, line.beta, curve)


def adjusted(
    fit: Regression,
    x: np.ndarray,
    y: np.ndarray,
    targets: np.ndarray,
    variance_weights: np.ndarray | None = None,
) -> np.ndarray:
    """m̂(target) + (y − m̂(x)) for each row, with one target or one for each row.

    With `variance_weights`, the residuals are also multiplied by σ̂(target) / σ̂(x), where log σ̂²
    is linear in x (Blum and François 2010). σ̂(target) is held within the range of σ̂(x).
    """
    residuals = y - fit(x)
    if variance_weights is not None:
        floor = np.maximum(1e-6 * weighted_sd(residuals, variance_weights) ** 2, 1e-300)
        log_variance = linear(x, np.log(residuals**2 + floor), variance_weights)
        own = log_variance(x)
        wanted = np.clip(log_variance(targets), own.min(axis=0), own.max(axis=0))
        residuals = residuals * np.exp((wanted - own) / 2)
    return fit(targets) + residuals


def extrapolation(x: np.ndarray, weights: np.ndarray, target: np.ndarray) -> float:
    """The Mahalanobis distance of `target` from the rows, over that of the farthest row."""
    whitening = Whitening.of(x, weights)
    farthest = whitening.radius(x).max()
    return float(whitening.radius(target) / farthest) if farthest else 0.0
