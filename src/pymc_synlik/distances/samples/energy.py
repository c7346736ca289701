"""The energy distance."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numba import njit

from pymc_synlik.distances.samples.base import Measure, SampleDistance
from pymc_synlik.distances.samples.pairs import RadialMeans


@dataclass(frozen=True)
class Energy(SampleDistance):
    """The energy distance, √(2 mean ‖x − y‖ − mean ‖x − x′‖ − mean ‖y − y′‖).

    For scalars it equals √(2 ∫ (F − G)²), with F and G the samples' distribution functions, and
    costs a sort. For rows it costs a sum over the pairs of distinct rows.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.Energy()([0], [2])
    2.0
    """

    name: ClassVar[str] = "energy"

    def measure(self, observed: np.ndarray) -> Measure:
        if observed.shape[1] == 1:
            return partial(_on_line, np.sort(observed[:, 0]))
        return RadialMeans(observed, None).distance


def _on_line(ordered: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return _energy(ordered, np.sort(samples[:, :, 0]))


@njit(cache=True, error_model="numpy")
def _energy(x: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Integrate (F − G)² by merging the sorted `x` with each sorted sample."""
    out, n, m = np.empty(len(samples)), len(x), samples.shape[1]
    for row in range(len(samples)):
        y = samples[row]
        i = j = 0
        total, previous = 0.0, min(x[0], y[0])
        for _ in range(n + m):
            a, b = x[i] if i < n else np.inf, y[j] if j < m else np.inf
            point = min(a, b)
            total += float(i * m - j * n) ** 2 * (point - previous)
            previous = point
            i += a <= b
            j += a > b
        out[row] = math.sqrt(2 * total) / (n * m)
    return out
