"""Distances from simulated summaries to the observed one. Smaller always means closer."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from pymc_synlik.estimators.loglik import successes
from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.unavailable import Unavailable

NAMED = ("euclidean", "manhattan", "scaled", "mahalanobis", "mad")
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
        takes_gap = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) == 1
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


def check_distance(distance: Any, d: int, also: Sequence[str] = ()) -> None:
    """Refuse, before anything is simulated, a `distance` that means nothing for d statistics."""
    if isinstance(distance, str) and distance not in (*NAMED, *also):
        raise ValueError(
            f"distance is {distance!r}. Expected one of {', '.join(map(repr, (*NAMED, *also)))}, "
            "a weight matrix, a function, or a distance between samples such as sl.MMD()."
        )
    if isinstance(distance, type):
        raise TypeError(
            f"distance is the class {distance.__name__}. Call it: {distance.__name__}()."
        )
    if not (isinstance(distance, str) or callable(distance)):
        _root_of(distance, d)


def make_distance(
    distance: Any,
    observed: np.ndarray,
    names: Sequence[str],
    noise: Callable[[], np.ndarray],
    spread: Callable[[], np.ndarray],
) -> Distance:
    """The `Distance` that a user's `distance` option means.

    `noise` gives simulated summaries at a first fit, and `spread` gives them under the prior.
    Each is called only if the distance needs it.
    """
    check_distance(distance, len(observed))
    if callable(distance):
        return Custom("custom", observed, distance)
    if not isinstance(distance, str):
        return Quadratic("weighted", observed, _root_of(distance, len(observed)))
    if distance == "manhattan":
        return Manhattan(distance, observed)
    if distance == "euclidean":
        return Quadratic(distance, observed, np.ones(len(observed)))
    if distance == "mad":
        return Quadratic(distance, observed, reciprocal(robust_sd(successes(spread()))))
    if distance == "scaled":
        sd = plain_sd(successes(noise()))
        sd = sd if sd.all() else np.where(sd > 0, sd, robust_sd(successes(spread())))
        return Quadratic(distance, observed, reciprocal(sd))
    normal = fit_normal(successes(noise()))
    if isinstance(normal, Unavailable):
        raise ValueError(
            f"The Mahalanobis distance inverts the covariance at a first fit, but "
            f"{normal.explain(names)} Or pass distance='scaled', which needs no inverse."
        )
    return Quadratic(distance, observed, normal.whitener)


def plain_sd(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation: exactly 0 for a constant, or with too few rows."""
    return (rows - rows[0]).std(axis=0, ddof=1) if len(rows) > 1 else np.zeros(rows.shape[1])


def robust_sd(rows: np.ndarray) -> np.ndarray:
    """1.4826 times each column's median absolute deviation, or its sd where that is 0."""
    mad = 1.4826 * np.median(np.abs(rows - np.median(rows, axis=0)), axis=0)
    return np.where(mad > 0, mad, plain_sd(rows))


def central_sd(rows: np.ndarray) -> np.ndarray:
    """The sd of the normal law whose central 95% is as wide as each column's."""
    return np.ptp(np.quantile(rows, [0.025, 0.975], axis=0), axis=0) / 3.92


def reciprocal(scale: np.ndarray) -> np.ndarray:
    """1 / scale, and 0 for a constant statistic, which can tell no two points apart."""
    return np.divide(1, scale, out=np.zeros(scale.shape), where=scale > 0)


def independent_columns(rows: np.ndarray) -> np.ndarray:
    """Positions of the statistics left once constants and repeats of earlier ones are dropped."""
    kept = list(range(min(rows.shape[1], len(rows) - 1)))
    while kept and isinstance(
        normal := fit_normal(np.ascontiguousarray(rows[:, kept])), Unavailable
    ):
        kept.pop(max(normal.statistics, default=-1))
    return np.array(kept, int)


def _root_of(weights: Any, d: int) -> np.ndarray:
    """A with AᵀA = W, for a positive semidefinite W or its diagonal."""
    w = np.asarray(weights, float)
    if w.shape not in ((d,), (d, d)) or not np.isfinite(w).all():
        raise ValueError(
            f"The weights have shape {w.shape}. Expected finite numbers of shape ({d}, {d}), or "
            f"({d},) for a diagonal, since there are {d} statistics."
        )
    diagonal = w if w.ndim == 1 else w.diagonal()
    if (diagonal >= 0).all() and diagonal.any():
        scale = np.sqrt(diagonal)
        if w.ndim == 1:
            return scale
        unit = np.where(scale > 0, scale, 1)
        unitless = w / np.outer(unit, unit)
        values, vectors = np.linalg.eigh(unitless)
        if np.allclose(unitless, unitless.T, atol=1e-6) and values[0] > -1e-8 * values[-1]:
            return (vectors * np.sqrt(values * (values > 1e-13 * values[-1]))).T * unit
    raise ValueError("The weights must be symmetric, positive semidefinite and not all zero.")
