"""The share of the values in each category or bin."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.summaries.base import Summary
from pymc_synlik.summaries.formula import Formula, kernel
from pymc_synlik.summaries.inputs import as_numbers, label


def frequencies(categories: ArrayLike, *, keep_all: bool = False) -> Summary:
    """The share of the values that equal each category, #{y = c} / n, except the last category.

    A value that is not listed still counts in n. It belongs to the remainder, one minus the sum
    of the shares, as the omitted last category does.

    Parameters
    ----------
    categories : array_like
        The possible values, such as ``range(1, 9)``.
    keep_all : bool
        Keep the last category too. If every value is listed, the shares then sum to one and
        their covariance is singular. Use it where the list is not complete, as for counts.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.frequencies([0, 1, 2])([0, 0, 1, 2])
    {'frequency_0': 0.5, 'frequency_1': 0.25}
    >>> sl.summaries.frequencies([0], keep_all=True)([0, 3, 8, 5])
    {'frequency_0': 0.25}
    """
    values = as_numbers(categories, "categories")
    if len(np.unique(values)) < len(values):
        raise ValueError(f"categories is {categories!r}. Expected each value once.")
    return _shares_within([f"frequency_{label(c)}" for c in values], values, values, keep_all)


def bin_frequencies(edges: ArrayLike, *, keep_all: bool = False) -> Summary:
    """The share of the values in each bin, #{a ≤ y < b} / n, except the last bin.

    The first and the last bin also take the values beyond them, so that no value is lost.

    Parameters
    ----------
    edges : array_like
        Increasing, and one more than there are bins, as in `np.histogram`.
    keep_all : bool
        Keep the last bin too. The shares then sum to one and their covariance is singular.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.bin_frequencies([0, 1, 2, 3], keep_all=True)([-5, 0.5, 1, 9])
    {'below_1': 0.5, 'from_1_to_2': 0.25, 'from_2': 0.25}
    """
    bounds = as_numbers(edges, "edges")
    if len(bounds) < 3 or not (bounds[1:] > bounds[:-1]).all():
        raise ValueError(
            f"edges is {edges!r}. Expected three or more increasing numbers, which bound two or "
            "more bins, such as np.linspace(0, 1, 5)."
        )
    cuts = bounds[1:-1]
    inner = [f"from_{label(a)}_to_{label(b)}" for a, b in pairwise(cuts)]
    names = [f"below_{label(cuts[0])}", *inner, f"from_{label(cuts[-1])}"]
    low, high = np.append(-np.inf, cuts), np.append(np.nextafter(cuts, -np.inf), np.inf)
    return _shares_within(names, low, high, keep_all)


def _shares_within(names: list[str], low: np.ndarray, high: np.ndarray, keep_all: bool) -> Summary:
    kept = len(names) if keep_all else len(names) - 1
    if not kept:
        raise ValueError(
            f"{names[0]} is the only category, and the last is left out. List all the possible "
            "values, such as range(5), or pass keep_all=True."
        )
    return Formula(names[:kept], _shares, low[:kept], high[:kept])


@kernel
def _shares(data: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The share in each closed interval. One SIMD pass per interval beats a search per value."""
    out = np.empty((len(data), len(low)))
    for row in range(len(data)):
        y, n = data[row], 0
        for i in range(len(y)):
            n += not math.isnan(y[i])
        for j in range(len(low)):
            a, b, count = low[j], high[j], 0
            for i in range(len(y)):
                count += (a <= y[i]) & (y[i] <= b)
            out[row, j] = count / n
    return out
