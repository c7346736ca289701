"""Find where a cloud of points has gaps: between its modes, and around a circle."""

from typing import NamedTuple

import numpy as np

from pymc_synlik.numerics.quadratic import n_coefficients
from pymc_synlik.numerics.spread import plain_sd, reciprocal
from pymc_synlik.numerics.whitening import Whitening

# A valley parts two modes if the points lie this many times further apart in it than in either.
LEAST_DEPTH = 8.0
_LEAST_NEIGHBOURS = 12


class Valley(NamedTuple):
    """How much sparser it is than its lower peak, its ends, and the middle of its widest gap."""

    depth: float
    low: float
    high: float
    cut: float


def separate_modes(points: np.ndarray) -> np.ndarray:
    """A label 0, 1, … for each point, by cutting at valleys along coordinates and principal axes.

    The density along a line is the nearest-neighbour estimate (Loftsgaarden and Quesenberry 1965).
    """
    labels = np.zeros(len(points), int)
    varying = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 4 * _LEAST_NEIGHBOURS or not varying.size:
        return labels
    lines = np.hstack([varying, Whitening.of(varying)(varying)])
    valley, line = max(((deepest_valley(x), x) for x in lines.T), key=lambda pair: pair[0].depth)
    if valley.depth > LEAST_DEPTH:
        is_above = line > valley.cut
        labels[~is_above] = separate_modes(points[~is_above])
        labels[is_above] = separate_modes(points[is_above]) + labels.max() + 1
    return labels


def deepest_valley(x: np.ndarray) -> Valley:
    ordered, k = np.sort(x), max(_LEAST_NEIGHBOURS, len(x) // 60)
    spans = ordered[k:] - ordered[:-k]
    below, above = np.minimum.accumulate(spans), np.minimum.accumulate(spans[::-1])[::-1]
    peak = np.maximum(below, above)
    depths = np.divide(spans, peak, out=np.zeros(len(spans)), where=peak > 0)
    start = int(depths.argmax())
    widest = start + int(np.diff(ordered[start : start + k + 1]).argmax())
    cut = ordered[widest : widest + 2].mean()
    return Valley(float(depths[start]), ordered[start], ordered[start + k], cut)


def partition(points: np.ndarray, least_gain: float = 0.0, most_cuts: int = 6) -> np.ndarray:
    """A label 0, 1, … for each point, by cutting in two while two normal laws fit better than one.

    A cut crosses a coordinate or a principal axis. It must raise the classification likelihood
    (Celeux and Govaert 1992) by the price of its coefficients, and by `least_gain` for each point.
    """
    labels, (n, p) = np.zeros(len(points), int), points.shape
    least, sd = 4 * (p + 4), plain_sd(points)
    if not most_cuts or n < 2 * least or not sd.any():
        return labels
    z = ((points - points.mean(axis=0)) * reciprocal(sd))[:, sd > 0]
    is_above = _best_cut(np.vstack([z.T, np.linalg.eigh(z.T @ z)[1].T @ z.T]), least)
    if min(is_above.sum(), n - is_above.sum()) < least:
        return labels
    gain = _log_likelihood(z[is_above], n) + _log_likelihood(z[~is_above], n)
    if gain - _log_likelihood(z, n) > 3 * n_coefficients(p) + least_gain * n:
        labels[~is_above] = partition(points[~is_above], least_gain, most_cuts - 1)
        labels[is_above] = partition(points[is_above], least_gain, most_cuts - 1) + labels.max() + 1
    return labels


def _best_cut(lines: np.ndarray, least: int) -> np.ndarray:
    """Which points lie above the cut that gains most along one of `lines`, each centred."""
    ordered, n = np.sort(lines, axis=1), lines.shape[1]
    counts = np.arange(least, n - least + 1)
    best = _gains(ordered, counts[:: max(n // 100, 1)]).max(axis=1).argmax()
    return lines[best] >= ordered[best, counts[_gains(ordered[best, None], counts).argmax()]]


def _gains(ordered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each sorted line, the log likelihood if it is cut after each of so many points."""
    sums, squares, n = ordered.cumsum(axis=1), (ordered**2).cumsum(axis=1), ordered.shape[1]
    totals, sums, squares = squares[:, -1:] + 1e-9, sums[:, counts - 1], squares[:, counts - 1]
    gains = np.zeros(sums.shape)
    for count, scatter in ((counts, squares), (n - counts, totals - squares)):
        variance = (scatter - sums**2 / count) / count * n / totals
        gains += count * np.log(count / np.sqrt(variance.clip(1e-12)))
    return gains


def _log_likelihood(cluster: np.ndarray, n: int) -> float:
    """Up to a constant, of one cluster among n points under its own normal law and weight."""
    gaps, count = cluster - cluster.mean(axis=0), len(cluster)
    cov = gaps.T @ gaps / count + 1e-12 * np.eye(gaps.shape[1])
    return count * (np.log(count / n) - np.linalg.slogdet(cov)[1] / 2)


def unwrapped(angles: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Each column of angles as numbers in the one turn that starts at its cut."""
    return cuts + (angles - cuts) % (2 * np.pi)


def emptiest_angles(angles: np.ndarray) -> np.ndarray:
    """For each column, the middle of the widest gap around the circle."""
    ordered = np.sort(angles, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 2 * np.pi)
    widest = gaps.argmax(axis=0), np.arange(angles.shape[1])
    return ordered[widest] + gaps[widest] / 2 - 2 * np.pi
