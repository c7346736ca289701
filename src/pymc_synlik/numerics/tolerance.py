"""How far ABC's tolerance has widened and moved a posterior, from the accepted draws alone.

Acceptance looks only at the summary S, so among the accepted draws θ given S has its exact
posterior. What S still explains of θ is therefore the tolerance's doing:

    Var(θ | accepted) = E Var(θ | S) + Var E(θ | S).

E(θ | S) comes from a local linear regression (Beaumont, Zhang and Balding 2002). What a line
misses shows as a smaller spread among the nearest draws.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.weights import kish_ess, weighted_sd
from pymc_synlik.numerics.whitening import Whitening

LEAST_DRAWS = 30
_LEAST_SUBSET = 50


class Effect(NamedTuple):
    """For each column: an estimate, and the least that it may be given its Monte Carlo error."""

    estimate: np.ndarray
    least: np.ndarray

    def or_worse(self, other: "Effect") -> "Effect":
        is_worse = other.least > self.least
        return Effect(*(np.where(is_worse, b, a) for a, b in zip(self, other, strict=True)))


class _Line(NamedTuple):
    """A regression of centred columns, and what it predicts at one point."""

    residuals: np.ndarray
    prediction: np.ndarray
    error: np.ndarray


def tolerance_effects(
    values: np.ndarray, gaps: np.ndarray | None, distances: np.ndarray, weights: np.ndarray
) -> tuple[Effect, Effect]:
    """Each column's sd over its sd at tolerance 0, and the shift of its mean in the latter sds.

    `gaps` holds S − s for each draw, and is None for a distance between whole samples.
    """
    weights = weights / weights.sum()
    z = _standardised(values, weights)
    if gaps is not None and gaps.shape[1] > kish_ess(weights) / 4:
        # Too many statistics for the draws: half of them choose, and the other half judge.
        gaps = gaps[1::2] @ _most_telling(gaps[::2], z[::2], weights[::2])
        distances, weights = distances[1::2], weights[1::2] / weights[1::2].sum()
        z = _standardised(z[1::2], weights)
    # The summary itself is at distance 0. No other whole sample is, so the nearest stands in.
    excess = distances**2 - (distances.min() ** 2 if gaps is None else 0)
    gaps = np.empty((len(z), 0)) if gaps is None else gaps
    lines = [_regress(z, x, weights) for x in (gaps, np.column_stack([gaps, excess]))]
    residuals = lines[1].residuals
    widening = _explained(z, residuals, weights)
    for subset in _nearest_subsets(distances, weights):
        widening = widening.or_worse(_among(subset, residuals, weights))
    plain, curved = map(_shift, lines)
    return widening, Effect(*(x * widening.estimate for x in plain.or_worse(curved)))


def follows_size(
    values: np.ndarray, gaps: np.ndarray, sizes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Which columns go with the `sizes` of the simulations' noise, beyond what S explains."""
    weights = weights / weights.sum()
    z = _standardised(np.column_stack([values, rankdata(sizes)]), weights)
    if gaps.shape[1] <= kish_ess(weights) / 4:
        z = _regress(z, gaps, weights).residuals
    products = weights[:, None] * z[:, :-1] * z[:, -1:]
    return np.abs(products.sum(axis=0)) > 4 * np.linalg.norm(products, axis=0)


def _standardised(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - np.average(values, axis=0, weights=weights)
    return centred * reciprocal(weighted_sd(values, weights))


def _regress(z: np.ndarray, x: np.ndarray, weights: np.ndarray) -> _Line:
    """Weighted least squares, predicted at x = 0 with White's (1980) standard error."""
    if not x.size:
        return _Line(z, *np.zeros((2, z.shape[1])))
    whitening = Whitening.of(x, weights)
    white, origin = whitening(x), whitening(np.zeros(x.shape[1]))
    slopes = white.T @ (weights[:, None] * z)
    leverages = weights * (1 + (white**2).sum(axis=1))
    residuals = (z - white @ slopes) / np.sqrt((1 - leverages).clip(0.05))[:, None]
    influence = (weights * (white @ origin))[:, None] * residuals
    return _Line(residuals, origin @ slopes, np.linalg.norm(influence, axis=0))


def _explained(z: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> Effect:
    left = np.where(z.any(axis=0), np.maximum(weights @ residuals**2, 1e-24), 1)
    error = np.linalg.norm(weights[:, None] * (z**2 - residuals**2 / left), axis=0) / 2
    return Effect(left**-0.5, left**-0.5 * np.exp(-error))


def _shift(line: _Line) -> Effect:
    """A prediction far outside the accepted summaries is mostly error, so it must be clear."""
    size = np.abs(line.prediction)
    return Effect(size, np.where(size > 3.5 * line.error, size - line.error, 0))


def _nearest_subsets(distances: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The nearest half, quarter and so on."""
    order = np.argsort(distances, kind="stable")
    subsets = [order[: len(order) >> k] for k in range(1, len(order).bit_length())]
    return [x for x in subsets if weights[x].any() and kish_ess(weights[x]) >= _LEAST_SUBSET]


def _among(subset: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> Effect:
    variance = weighted_sd(residuals[subset], weights[subset]) ** 2
    influence = weights[:, None] * (residuals**2 - weights @ residuals**2)
    error = np.linalg.norm(influence, axis=0) * np.sqrt(len(weights) / len(subset))
    bounds = np.where(residuals.any(axis=0), [variance, variance + 1.5 * error], 1)
    return Effect(*np.maximum(bounds, 1e-24) ** -0.5)


def _most_telling(gaps: np.ndarray, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combinations of the statistics: those most correlated with θ, and a sum for each column."""
    unit, count = reciprocal(weighted_sd(gaps, weights)), max(int(kish_ess(weights) / 10), 1)
    correlations = _standardised(gaps, weights).T @ (weights[:, None] * z)
    best = np.argsort(-np.abs(correlations).max(axis=1))[:count]
    singles = np.arange(len(unit))[:, None] == best
    return np.hstack([singles, correlations[:, :count] * unit[:, None]])
