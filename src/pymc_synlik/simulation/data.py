"""Data as users hold it, turned into one form."""

import math
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Stands for a simulation that failed, among data sets that are taken one at a time.
FAILED: Any = object()


def widen(array: np.ndarray) -> np.ndarray:
    """Integers and booleans as int64, other real numbers as float64."""
    if array.dtype.kind == "c":
        raise TypeError("complex numbers are not supported; stack the real and imaginary parts")
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64, copy=False)


def as_numbers(data: Any, what: str) -> np.ndarray:
    """A float64 or int64 copy of `data`, with NaN for whatever is missing or masked."""
    try:
        if np.ma.is_masked(data):
            return np.ma.filled(data.astype(float), np.nan)
        array = np.array(data, order="C")
        if array.dtype.kind == "O":  # Lists with None, and pandas' nullable types.
            array = np.array(np.where(pd.isna(array), np.nan, array).tolist())
        if array.dtype.kind in "USMm":
            raise TypeError(f"it holds values such as {array.flat[0]!r}")
        return widen(array)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be a rectangular array of numbers: {error}") from error


def is_numbers(data: Any) -> bool:
    """Whether `data` is a rectangular array of numbers, in whatever container."""
    if not (isinstance(data, list | tuple | range | Number) or hasattr(data, "__array__")):
        return False
    try:
        as_numbers(data, "data")
    except ValueError:
        return False
    return True


def as_data_set(data: np.ndarray) -> np.ndarray:
    """The observed data as simulators and summaries see it: a single column is a vector."""
    return data[:, 0] if data.ndim == 2 and data.shape[1] == 1 else data


def is_all_nan(y: Any) -> bool:
    """Whether `y` is an array that holds something, and only NaN. Such a simulation has failed."""
    kind = type(y)  # Faster than isinstance, and this runs for every simulation.
    if kind is pd.Series or kind is xr.DataArray:
        y = y.values
    if type(y) is not np.ndarray or not y.size:
        return False
    first = y.item(0)
    return isinstance(first, float) and math.isnan(first) and bool(pd.isna(y).all())
