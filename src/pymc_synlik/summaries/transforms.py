"""Changes made to the data before a summary, on a batch and in compiled code."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from inspect import isfunction

import numpy as np
from numba import njit

from pymc_synlik.distances.samples.rows import as_floats
from pymc_synlik.simulation.forms import Batched
from pymc_synlik.summaries.inputs import as_vector, as_vectors


class Transform(ABC):
    """A map from one data set to another."""

    @abstractmethod
    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        """Apply a summary's `batch` to the transformed data sets."""

    @abstractmethod
    def compile(self, summary: Callable) -> Callable:
        """Put the transform in front of a compiled summary."""


def as_transform(function: Callable) -> Transform:
    """The fastest way to apply `function` to each data set of a batch."""
    if not callable(function):
        raise TypeError(f"Got {function!r}. Expected a function, as in summary.of(np.log1p).")
    if isinstance(function, np.ufunc):
        return Elementwise(function)
    if function is np.diff or function is np.sort:
        return AlongVector(function)
    if function is np.ravel:
        return Pooled()
    return OnBatch(function) if isinstance(function, Batched) else OneByOne(function)


@dataclass(frozen=True)
class Elementwise(Transform):
    """A ufunc. A NaN that it makes is no gap, so it makes all the statistics NaN."""

    function: np.ufunc
    arguments: tuple[float, ...] = ()

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            changed = self.function(data, *self.arguments)
        values, missing = batch(changed), np.isnan(changed)
        if missing.any():
            values[(missing & ~np.isnan(data)).reshape(len(data), -1).any(axis=1)] = np.nan
        return values

    def compile(self, summary: Callable) -> Callable:
        function, arguments = self.function, self.arguments

        @njit
        def compiled(y: np.ndarray) -> np.ndarray:
            changed = function(y.astype(np.float64), *arguments)
            values = summary(changed)
            if _count_gaps(changed) > _count_gaps(y):
                values[:] = np.nan
            return values

        return compiled


@dataclass(frozen=True)
class AlongVector(Transform):
    """`np.diff` or `np.sort`, which work along the last axis."""

    function: Callable

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return batch(self.function(as_vectors(data)))

    def compile(self, summary: Callable) -> Callable:
        function = _sort if self.function is np.sort else _diff
        return njit(lambda y: summary(function(as_vector(y))))


class Pooled(Transform):
    """All the values of a data set, as one vector."""

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        return batch(data.reshape(len(data), np.prod(data.shape[1:], dtype=int)))

    def compile(self, summary: Callable) -> Callable:
        return njit(lambda y: summary(y.ravel()))


@dataclass(frozen=True)
class Column(Transform):
    """One column of a table."""

    index: int

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        if data.ndim != 3 or not -data.shape[2] <= self.index < data.shape[2]:
            raise ValueError(
                f"A data set has shape {data.shape[1:]}, which has no column {self.index}. "
                "Expected (rows, columns), with the columns counted from 0."
            )
        return batch(np.ascontiguousarray(data[:, :, self.index]))

    def compile(self, summary: Callable) -> Callable:
        index = self.index

        @njit
        def compiled(y: np.ndarray) -> np.ndarray:
            if not -y.shape[1] <= index < y.shape[1]:
                raise ValueError("A data set lacks the column asked for. Count columns from 0.")
            return summary(y[:, index])

        return compiled


@dataclass(frozen=True)
class OneByOne(Transform):
    """The user's function of one data set. It gets a copy, and its result may vary in length."""

    function: Callable

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        changed = (as_floats(self.function(y.copy()), "the transform's result") for y in data)
        return np.array([batch(y[None])[0] for y in changed])

    def compile(self, summary: Callable) -> Callable:
        function = _jitted(self.function)
        return njit(lambda y: summary(function(y.astype(np.float64))))


@dataclass(frozen=True)
class OnBatch(Transform):
    """The user's function of a batch. It gets a copy."""

    function: Batched

    def summarise(self, batch: Callable, data: np.ndarray) -> np.ndarray:
        if not len(data):
            return np.empty(0)
        changed = as_floats(self.function(data.copy()), "the transform's result")
        if changed.shape[:1] != data.shape[:1]:
            raise ValueError(
                f"A batched transform turned the shape {data.shape} into {changed.shape}. "
                "Expected it to keep the leading axis; work along axis 1."
            )
        return batch(changed)

    def compile(self, summary: Callable) -> Callable:
        function = _jitted(self.function.fn)
        return njit(lambda y: summary(function(np.expand_dims(y.astype(np.float64), 0))[0]))


def _jitted(function: Callable) -> Callable:
    return njit(function) if isfunction(function) else function


# A closure cannot be cached on disk, so the parts that are slow to compile stay outside of them.
@njit(cache=True)
def _sort(y: np.ndarray) -> np.ndarray:
    return np.sort(y)


@njit(cache=True)
def _diff(y: np.ndarray) -> np.ndarray:
    return y[1:] - y[:-1]


@njit(cache=True)
def _count_gaps(y: np.ndarray) -> int:
    return np.isnan(y).sum()
