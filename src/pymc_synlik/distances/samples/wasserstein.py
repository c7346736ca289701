"""The Wasserstein distance: exact for scalars, sliced for rows."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import ClassVar

import numpy as np
from numba import njit

from pymc_synlik.distances.samples.base import Measure, SampleDistance


@dataclass(frozen=True)
class Wasserstein(SampleDistance):
    """The Wasserstein distance, ``(∫₀¹ |F⁻¹(u) − G⁻¹(u)|ᵖ du)^(1/p)``.

    For rows of several columns it is the **sliced** distance: the integral is averaged over the
    samples' projections on fixed directions. That costs one sort per direction at any sample
    size, and is never more than the exact distance.

    Parameters
    ----------
    p : float
        The order, at least 1.
    n_directions : int
        For rows only. It is rounded up to a multiple of the number of columns, since the
        directions come as whole orthonormal bases.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.Wasserstein()([0, 1, 3], [5, 6, 8])
    5.0
    """

    name: ClassVar[str] = "wasserstein"

    p: float = 1
    n_directions: int = 50

    def __post_init__(self) -> None:
        if not isinstance(self.p, Real) or not 1 <= self.p < np.inf:
            raise ValueError(f"p is {self.p!r}. Expected a finite number of at least 1.")
        if not isinstance(self.n_directions, Integral) or self.n_directions < 1:
            raise ValueError(f"n_directions is {self.n_directions!r}. Expected a positive integer.")

    def measure(self, observed: np.ndarray) -> Measure:
        directions = _directions(observed.shape[1], self.n_directions)
        ordered = [_project(observed[None], direction)[0] for direction in directions]
        return partial(_sliced, directions, ordered, float(self.p))


def _directions(q: int, count: int) -> np.ndarray:
    """Unit vectors in rows. They are always the same, so that the distance is a pure function."""
    if q == 1:
        return np.ones((1, 1))
    normal = np.random.default_rng(0).standard_normal((-(-count // q), q, q))
    return np.linalg.qr(normal).Q.mT.reshape(-1, q)


def _project(samples: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Each sample's sorted coordinates along `direction`."""
    k, n, q = samples.shape
    projected = samples.reshape(-1, q).dot(direction).reshape(k, n)
    projected.sort()
    return projected


def _sliced(
    directions: np.ndarray, ordered: list[np.ndarray], p: float, samples: np.ndarray
) -> np.ndarray:
    costs = [_cost(x, _project(samples, u), p) for u, x in zip(directions, ordered, strict=True)]
    return np.mean(costs, axis=0) ** (1 / p)


@njit(cache=True, error_model="numpy")
def _cost(x: np.ndarray, samples: np.ndarray, p: float) -> np.ndarray:
    """∫|F⁻¹ − G⁻¹|ᵖ for the sorted `x` and each sorted sample, with u in whole steps of 1 / nm."""
    out, n, m = np.empty(len(samples)), len(x), samples.shape[1]
    for row in range(len(samples)):
        i = j = level = 0
        total = 0.0
        while i < n:
            end = min((i + 1) * m, (j + 1) * n)
            gap = abs(x[i] - samples[row, j])
            total += (end - level) * (gap if p == 1 else gap * gap if p == 2 else gap**p)
            level = end
            i += end == (i + 1) * m
            j += end == (j + 1) * n
        out[row] = total / (n * m)
    return out
