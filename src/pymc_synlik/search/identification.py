"""Whether the binding function tells the answer from other points."""

from enum import StrEnum

import numpy as np

from pymc_synlik.numerics.spread import plain_sd, reciprocal, successes
from pymc_synlik.search.binding_function import Local, Stencil


class Identification(StrEnum):
    IDENTIFIED = "identified"
    NOT_IDENTIFIED = "not identified"
    ONLY_BY_THE_LAW = "means coincide but laws differ"


def null_directions(stencil: Stencil, width: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Rows that span the directions in which b does not change, beyond its Monte Carlo error.

    `spread` is how much each statistic varies over a set of this `width`.
    """
    if len(stencil.centre.rows) > 1 and stencil.centre.sd.any() and stencil.spans.any():
        values, errors, directions = stencil.axes
        # Differences over a whole step blur a curved valley by about a thousandth.
        return directions[values <= 3.5 * errors + 1e-3 * values[0] + 1e-9]
    free = width > 0
    slope = stencil.jacobian[:, free] * np.outer(reciprocal(spread), width[free])
    _, values, rows = np.linalg.svd(slope)
    directions = np.zeros((len(rows), len(width)))
    directions[:, free] = rows * width[free]
    return directions[np.pad(values, (0, len(rows) - len(values))) <= 1e-5]


def same_mean(a: Local, b: Local, rounding: np.ndarray) -> bool:
    """Whether b(θ) agrees at two points, to within the error of either."""
    error = np.hypot(a.sd / np.sqrt(len(a.good)), b.sd / np.sqrt(len(b.good)))
    return bool((np.abs(a.mean - b.mean) <= 4.5 * error + rounding).all())


def laws_differ(a: Local, b: Local) -> bool:
    """Whether the summaries' spread, skew or correlation differs, by paired tests."""
    weights = reciprocal((a.sd + b.sd) / 2)

    def features(local: Local) -> np.ndarray:
        z = np.clip((local.rows - local.mean) * weights, -4, 4)
        return np.hstack([np.abs(z), z**3, z[:, 1:] * z[:, :-1]])

    paired = successes(features(a) - features(b))
    if len(paired) < 30:
        return False
    shift, error = np.abs(paired.mean(axis=0)), plain_sd(paired) / np.sqrt(len(paired))
    return bool((shift > 4.5 * error + 1e-3).any())
