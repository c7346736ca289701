"""Find where a cloud of points has gaps: between its modes, and around a circle."""

import numpy as np

from pymc_synlik.numerics.whitening import Whitening

# A valley parts two modes if the points lie this many times further apart in it than in either.
_DEPTH = 8.0
_LEAST_NEIGHBOURS = 12


def separate_modes(points: np.ndarray) -> np.ndarray:
    """A label 0, 1, … for each point, by cutting at valleys along coordinates and principal axes.

    The density along a line is the nearest-neighbour estimate (Loftsgaarden and Quesenberry 1965).
    """
    labels = np.zeros(len(points), int)
    varying = points[:, np.ptp(points, axis=0) > 0]
    if len(points) < 4 * _LEAST_NEIGHBOURS or not varying.size:
        return labels
    lines = np.hstack([varying, Whitening.of(varying)(varying)])
    depth, is_above = max(map(_deepest_valley, lines.T), key=lambda valley: valley[0])
    if depth > _DEPTH:
        labels[~is_above] = separate_modes(points[~is_above])
        labels[is_above] = separate_modes(points[is_above]) + labels.max() + 1
    return labels


def _deepest_valley(x: np.ndarray) -> tuple[float, np.ndarray]:
    """How much sparser the valley is than its lower peak, and which points lie above it."""
    ordered, k = np.sort(x), max(_LEAST_NEIGHBOURS, len(x) // 60)
    spans = ordered[k:] - ordered[:-k]
    below, above = np.minimum.accumulate(spans), np.minimum.accumulate(spans[::-1])[::-1]
    peak = np.maximum(below, above)
    depths = np.divide(spans, peak, out=np.zeros(len(spans)), where=peak > 0)
    start = int(depths.argmax())
    widest = start + int(np.diff(ordered[start : start + k + 1]).argmax())
    return float(depths[start]), x > ordered[widest]


def unwrapped(angles: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Each column of angles as numbers in the one turn that starts at its cut."""
    return cuts + (angles - cuts) % (2 * np.pi)


def emptiest_angles(angles: np.ndarray) -> np.ndarray:
    """For each column, the middle of the widest gap around the circle."""
    ordered = np.sort(angles, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 2 * np.pi)
    widest = gaps.argmax(axis=0), np.arange(angles.shape[1])
    return ordered[widest] + gaps[widest] / 2 - 2 * np.pi
