"""Summaries of the values whatever their order: moments and quantiles."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.summaries.base import Summary
from pymc_synlik.summaries.formula import Formula, kernel
from pymc_synlik.summaries.inputs import as_numbers, label

_MOMENTS = ("mean", "variance", "sd", "skewness", "kurtosis")
_OCTILES = np.arange(1, 8) / 8


def moments(*which: str, ddof: int = 1) -> Summary:
    """Sample moments, by default the mean and the variance.

    With mᵣ = Σ(y − ȳ)ʳ / n, the variance is n m₂ / (n − ddof), the skewness is m₃ / m₂^(3/2),
    and the kurtosis is the excess m₄ / m₂² − 3.

    Parameters
    ----------
    *which : {"mean", "variance", "sd", "skewness", "kurtosis"}
    ddof : int
        Taken from the divisor of the variance and the sd.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.moments()([1, 2, 6])
    {'mean': 3.0, 'variance': 7.0}
    >>> sl.summaries.moments("skewness", "kurtosis")([-1, 1])
    {'skewness': 0.0, 'kurtosis': -2.0}
    """
    names = list(which or _MOMENTS[:2])
    for name in names:
        if not isinstance(name, str) or name not in _MOMENTS:
            raise ValueError(
                f"Got the moment {name!r}. Expected names from {_MOMENTS} as separate "
                "arguments, as in moments('mean', 'skewness')."
            )
    return Formula(names, _moments, np.array([_MOMENTS.index(n) for n in names]), float(ddof))


def quantiles(levels: ArrayLike = (0.25, 0.5, 0.75)) -> Summary:
    """Sample quantiles, interpolated linearly at the rank (n − 1) × level, as in `np.quantile`.

    Parameters
    ----------
    levels : array_like
        Between 0, the minimum, and 1, the maximum.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.quantiles([0.25, 1])([4, 0, 2])
    {'quantile_0.25': 1.0, 'quantile_1': 4.0}
    """
    shares = as_numbers(levels, "levels")
    if shares.min() < 0 or shares.max() > 1:
        raise ValueError(f"levels is {levels!r}. Expected shares from 0 to 1, such as 0.25.")
    return _of_sorted(Formula([f"quantile_{label(p)}" for p in shares], _quantiles, shares))


def octiles() -> Summary:
    """The seven quantiles E₁, …, E₇ at the levels 1/8, …, 7/8.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.octiles()(range(9))["octile_3"]
    3.0
    """
    return _of_sorted(Formula([f"octile_{i}" for i in range(1, 8)], _quantiles, _OCTILES))


def robust_moments() -> Summary:
    """Location, scale, skewness and kurtosis from the octiles, as is usual for the g-and-k law.

    They are E₄, E₆ − E₂, (E₆ + E₂ − 2E₄) / (E₆ − E₂) and (E₇ − E₅ + E₃ − E₁) / (E₆ − E₂).

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.robust_moments()(range(9))
    {'median': 4.0, 'iqr': 4.0, 'robust_skewness': 0.0, 'robust_kurtosis': 1.0}
    """
    names = ["median", "iqr", "robust_skewness", "robust_kurtosis"]
    return _of_sorted(Formula(names, _robust_moments, _OCTILES))


def _of_sorted(summary: Summary) -> Summary:
    """Sort outside the kernel, since NumPy sorts a batch many times faster than Numba does."""
    return summary.of(np.sort, prefix="")


@kernel
def count_and_mean(y: np.ndarray) -> tuple[int, float]:
    """The number of values that are not gaps, and their mean."""
    first = np.nan
    for i in range(len(y)):
        first = y[i]
        if not math.isnan(first):
            break
    count, total = 0, 0.0
    for i in range(len(y)):
        present = not math.isnan(y[i])
        count += present
        total += y[i] - first if present else 0.0  # Exact for a constant; spares a large mean.
    return count, first + total / count


@kernel
def _moments(data: np.ndarray, which: np.ndarray, ddof: float) -> np.ndarray:
    out = np.empty((len(data), len(which)))
    for row in range(len(data)):
        y = data[row]
        n, mean = count_and_mean(y)
        s2 = s3 = s4 = 0.0
        for i in range(len(y)):
            gap = 0.0 if math.isnan(y[i]) else y[i] - mean
            square = gap * gap
            s2 += square
            s3 += square * gap
            s4 += square * square
        variance = s2 / (n - ddof) if n > ddof else np.nan
        skewness, kurtosis = s3 / (s2 * math.sqrt(s2 / n)), n * s4 / (s2 * s2) - 3
        values = (mean, variance, math.sqrt(variance), skewness, kurtosis)
        for j in range(len(which)):
            out[row, j] = values[which[j]]
    return out


@kernel
def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    out = np.full((len(ordered), len(levels)), np.nan)
    for row in range(len(ordered)):
        y, n = ordered[row], ordered.shape[1]
        while n and math.isnan(y[n - 1]):  # Sorting puts the gaps last.
            n -= 1
        for j in range(len(levels) if n else 0):
            rank = (n - 1) * levels[j]
            i = int(rank)
            out[row, j] = y[i]
            if rank > i and y[i + 1] > y[i]:
                out[row, j] += (rank - i) * (y[i + 1] - y[i])
    return out


@kernel
def _robust_moments(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    e, out = _quantiles(ordered, levels), np.full((len(ordered), 4), np.nan)
    for row in range(len(e)):
        e1, e2, e3, e4, e5, e6, e7 = e[row]
        iqr = e6 - e2
        out[row, 0], out[row, 1] = e4, iqr
        if iqr > 0:
            out[row, 2], out[row, 3] = (e6 + e2 - 2 * e4) / iqr, (e7 - e5 + e3 - e1) / iqr
    return out
