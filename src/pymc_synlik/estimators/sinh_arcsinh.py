"""Increasing maps of the real line that bring a statistic closer to normal."""

from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_synlik.estimators.correlation import normal_scores

_MOST_POINTS = 200
# The misfit 1 − r² of a normal Q-Q plot of M points is seldom above this over M.
_CHANCE_MISFIT = 4.0


class SinhArcsinh(NamedTuple):
    """x ↦ sinh(tail · asinh((x − centre) / width) − skew) (Jones and Pewsey 2009).

    Each map is onto the whole line. With tail ≤ 1 none grows faster than a line, and a small
    tail is close to a logarithm on either side of the centre. Fields broadcast against x.
    """

    centre: np.ndarray
    width: np.ndarray
    tail: np.ndarray
    skew: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.sinh(self._angle(x))

    def log_slope(self, x: np.ndarray) -> np.ndarray:
        """The log of the derivative at `x`."""
        angle = self._angle(x)
        log_cosh = np.logaddexp(angle, -angle) - np.log(2)
        return log_cosh + np.log(self.tail) - np.log(np.hypot(self.width, x - self.centre))

    def _angle(self, x: np.ndarray) -> np.ndarray:
        return self.tail * np.arcsinh((x - self.centre) / self.width) - self.skew


def fit_map(values: np.ndarray) -> tuple[float, ...]:
    """The fields of the mildest map that straightens the normal Q-Q plot of `values`.

    A likelihood would be unbounded where values are tied, and an optimiser's path would depend on
    rounding and so on units. A search of a fixed grid by the Q-Q plot has neither fault.
    """
    ordered = np.sort(values)
    count = min(len(ordered), _MOST_POINTS)
    picks = ((np.arange(count) + 0.5) * len(ordered) / count).astype(int)
    points, scores = ordered[picks], normal_scores(ordered[:, None])[picks, 0]
    if points[0] == points[-1]:  # Nearly constant: there is no shape to go by.
        return float(points[0]), float(np.ptp(ordered)), 1.0, 0.0
    candidates = _candidates(points)
    mapped = _unit(SinhArcsinh(*candidates[:, :, None])(points))
    misfit = 1 - (mapped @ _unit(scores)) ** 2
    good = misfit <= misfit.min() + _CHANCE_MISFIT / len(ordered)
    linear = _unit((points - points[0]) / np.ptp(points))
    straightness = np.where(good, mapped @ linear, -1)
    best = np.argmax(straightness > straightness.max() - 1e-10)  # Ties go to the identity.
    return tuple(candidates[:, best].tolist())


def _candidates(points: np.ndarray) -> np.ndarray:
    """The fields of each candidate map, in columns, with the identity first."""
    landmarks = np.quantile(points, [0.5, 0, 0.05, 0.25, 0.75, 0.95, 1])
    spread = (landmarks[4] - landmarks[3]) or np.ptp(points)
    beyond = spread * np.array([0.25, 1])
    centres = np.concatenate([landmarks, points[0] - beyond, points[-1] + beyond])
    width, tail, skew = np.tile(_shapes(), len(centres))
    return np.array([centres.repeat(_shapes().shape[1]), spread * width, tail, skew])


@cache
def _shapes() -> np.ndarray:
    widths, tails = [1, 3, 0.3, 0.1, 0.03, 0.01], [1, 0.75, 0.5, 0.25, 0.05]
    skews = [0, 0.25, -0.25, 0.5, -0.5, 1, -1]
    return np.array(np.meshgrid(widths, tails, skews)).reshape(3, -1)


def _unit(x: np.ndarray) -> np.ndarray:
    """Rows centred and of length 1, so that their products are correlations."""
    x = x - x.mean(axis=-1, keepdims=True)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)
