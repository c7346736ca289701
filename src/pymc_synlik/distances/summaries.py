"""Distances from simulated summaries to the observed one. Smaller always means closer."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

# A distance such as one less a correlation may fall this far below 0 by rounding.
_ROUNDING = 8 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Distance(ABC):
    """A distance to `observed`."""

    name: str
    observed: np.ndarray

    @abstractmethod
    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        """The distance of each summary, whose statistics lie along the last axis."""


@dataclass(frozen=True, eq=False)
class Quadratic(Distance):
    """‖Ag‖ with g = summary − observed, which is √(gᵀWg) for W = AᵀA.

    `root` is A, or its diagonal.
    """

    root: np.ndarray

    def weigh(self, gaps: np.ndarray) -> np.ndarray:
        return gaps * self.root if self.root.ndim == 1 else gaps @ self.root.T

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        if self.root.ndim == 1 and summaries.ndim == 2 and len(summaries) > 1000:
            return _diagonal_norms(np.ascontiguousarray(summaries), self.observed, self.root)
        weighed = self.weigh(summaries - self.observed)
        return np.sqrt(np.einsum("...j,...j->...", weighed, weighed))


@njit(cache=True)
def _diagonal_norms(rows: np.ndarray, observed: np.ndarray, root: np.ndarray) -> np.ndarray:
    """In one pass, since NumPy's three would cost a tenth as much as a fast simulator."""
    squares = np.zeros(len(rows))
    for i in range(len(rows)):
        for j in range(len(root)):
            squares[i] += ((rows[i, j] - observed[j]) * root[j]) ** 2
    return np.sqrt(squares)


class Manhattan(Distance):
    """Σ|gⱼ|."""

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        return np.abs(summaries - self.observed).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Custom(Distance):
    """A user's ``fn(simulated, observed)`` or ``fn(gap)``, on one summary at a time."""

    fn: Callable

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        parameters = inspect.signature(self.fn).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        takes_gap = len(required) == 1
        rows = summaries.reshape(-1, len(self.observed))
        values, finite = np.full(len(rows), np.nan), np.isfinite(rows).all(axis=1)
        s, fn = self.observed, self.fn
        results = np.array(
            [fn(b - s) if takes_gap else fn(b, s.copy()) for b in rows[finite]], float
        )
        if results.size != finite.sum():
            raise ValueError(f"The distance returned shape {results.shape[1:]}. Expected a number.")
        if (results < -_ROUNDING).any():
            raise ValueError(
                f"The distance returned {np.nanmin(results):g}. Expected a number of at least 0 "
                "that is smaller for closer summaries, such as abs(simulated - observed).sum()."
            )
        values[finite] = results.ravel().clip(0)
        return values.reshape(summaries.shape[:-1])
