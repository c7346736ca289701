"""Summaries of a time series: its dependence and its points."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.summaries.base import Summary
from pymc_synlik.summaries.formula import Formula, kernel
from pymc_synlik.summaries.inputs import Lags, as_integers, as_lags, as_vectors
from pymc_synlik.summaries.least_squares import dot
from pymc_synlik.summaries.marginal import count_and_mean


def autocovariances(lags: Lags, *, demean: bool = True) -> Summary:
    """Autocovariances cₗ = Σₜ (yₜ − ȳ)(yₜ₊ₗ − ȳ) / n.

    With gaps, the sum covers the complete pairs and n counts the values present.

    Parameters
    ----------
    lags : int or sequence of int
        A number L means 1, …, L. List the lags to include 0, as in ``range(3)``.
    demean : bool
        If false, take ȳ = 0.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.autocovariances([0, 1])([2, -2, 2, -2])
    {'autocovariance_0': 4.0, 'autocovariance_1': -3.0}
    """
    steps = as_lags(lags, least=0)
    names = [f"autocovariance_{lag}" for lag in steps]
    return Formula(names, _autocovariances, steps, bool(demean), False)


def autocorrelations(lags: Lags, *, demean: bool = True) -> Summary:
    """Autocorrelations cₗ / c₀, with cₗ as in `autocovariances`.

    Parameters
    ----------
    lags : int or sequence of int
        A number L means 1, …, L.
    demean : bool
        If false, take ȳ = 0.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.autocorrelations(2)([2, -2, 2, -2])
    {'autocorrelation_1': -0.75, 'autocorrelation_2': 0.5}
    """
    steps = as_lags(lags, least=1)
    names = [f"autocorrelation_{lag}" for lag in steps]
    return Formula(names, _autocovariances, steps, bool(demean), True)


def points(times: ArrayLike) -> Summary:
    """The values yₜ of a trajectory at the given positions. A gap there gives NaN.

    Parameters
    ----------
    times : array_like of int
        Positions counted from 0, or from the end if negative.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.points([1, -1])([3, 5, 8, 13])
    {'point_1': 5.0, 'point_-1': 13.0}
    """
    positions = as_integers(times, "times")
    return _Points([f"point_{t}" for t in positions], _points, positions)


class _Points(Formula):
    def names(self, shape: tuple[int, ...]) -> list[str]:
        n, (times,) = as_vectors(np.empty((0, *shape))).shape[1], self.options
        if times.min() < -n or times.max() >= n:
            raise ValueError(
                f"times is {times.tolist()}, and a data set has {n} points. "
                f"Expected positions from {-n} to {n - 1}."
            )
        return super().names(shape)


@kernel
def _points(data: np.ndarray, times: np.ndarray) -> np.ndarray:
    out = np.full((len(data), len(times)), np.nan)
    for row in range(len(data)):
        for j in range(len(times)):
            if -data.shape[1] <= times[j] < data.shape[1]:
                out[row, j] = data[row, times[j]]
    return out


@kernel
def _autocovariances(data: np.ndarray, lags: np.ndarray, demean: bool, scale: bool) -> np.ndarray:
    out, centred = np.full((len(data), len(lags)), np.nan), np.empty(data.shape[1])
    for row in range(len(data)):
        y = data[row]
        n, mean = count_and_mean(y)
        centre = mean if demean else 0.0
        for t in range(len(y)):
            centred[t] = 0.0 if math.isnan(y[t]) else y[t] - centre
        divisor = dot(centred, centred) if scale else n
        for j in range(len(lags)):
            if _has_pair(y, lags[j]):
                out[row, j] = dot(centred[lags[j] :], centred) / divisor
    return out


@kernel
def _has_pair(y: np.ndarray, lag: int) -> bool:
    t = lag
    while t < len(y) and (math.isnan(y[t]) or math.isnan(y[t - lag])):
        t += 1
    return t < len(y)
