"""Checks on the data and the options that ready summaries are given."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.rows import as_floats

Lags = int | Sequence[int] | np.ndarray


def as_vectors(data: np.ndarray) -> np.ndarray:
    """A batch of vectors or of single columns, as a contiguous (k, n) array of floats."""
    shape = data.shape[1:]
    if shape[1:] not in ((), (1,)):
        raise ValueError(
            f"A data set has shape {shape}, and this summary expects a vector or a single column. "
            "Pick a column with summary.column(j), or pool all values with summary.of(np.ravel)."
        )
    return np.ascontiguousarray(data, dtype=float).reshape(len(data), shape[0] if shape else 1)


@njit(cache=True)
def as_vector(y: np.ndarray) -> np.ndarray:
    """`as_vectors` for one data set in compiled code. The result is a copy."""
    if y.size != len(y):
        raise ValueError(
            "A data set has several columns, and this summary expects a vector or a single column. "
            "Pick a column with summary.column(j), or pool all values with summary.of(np.ravel)."
        )
    return y.astype(np.float64).ravel()


def as_numbers(values: ArrayLike, option: str) -> np.ndarray:
    """An option that lists one or more numbers, as a new array."""
    numbers = np.array(as_floats(values, option), ndmin=1)
    if numbers.ndim != 1 or not numbers.size or np.isnan(numbers).any():
        raise ValueError(f"{option} is {values!r}. Expected a list of one or more numbers.")
    return numbers


def as_integers(values: ArrayLike, option: str, least: float = -np.inf) -> np.ndarray:
    """An option that lists one or more integers, none of them below `least`."""
    numbers = as_numbers(values, option)
    if not (np.isfinite(numbers) & (numbers == numbers.round()) & (numbers >= least)).all():
        limit = f" of at least {least}" if least > -np.inf else ""
        raise ValueError(f"{option} is {values!r}. Expected whole numbers{limit}.")
    return numbers.astype(np.int64)


def as_lags(lags: Lags, least: int) -> np.ndarray:
    """The lags listed, or 1, …, L for a single number L."""
    if np.ndim(lags) == 0:
        return np.arange(1, as_integers(lags, "lags", 1)[0] + 1)
    return as_integers(lags, "lags", least)


def label(number: float) -> str:
    """A number as it appears in a statistic's name."""
    return f"{number:.12g}"
