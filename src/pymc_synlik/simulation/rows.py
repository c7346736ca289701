"""The rows of a data set of any form, for a bootstrap."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.data import as_numbers, is_numbers


def count_rows(data: Any) -> int | None:
    """None if it has no rows. Those of a dict run through all its values, as in a table."""
    if isinstance(data, dict):
        counts = {count_rows(value) for value in data.values()}
        return counts.pop() if len(counts) == 1 else None
    if isinstance(data, np.ndarray | xr.DataArray):
        return len(data) if data.ndim else None
    return len(data) if isinstance(data, list | pd.Series | pd.DataFrame) else None


def take_rows(data: Any, positions: np.ndarray) -> Any:
    if isinstance(data, dict):
        return {key: take_rows(value, positions) for key, value in data.items()}
    if isinstance(data, pd.Series | pd.DataFrame):
        rows = data.take(positions)
        return rows.set_axis(data.index) if data.index.name is None else rows
    return [data[i] for i in positions] if isinstance(data, list) else data[positions]


def numeric_columns(data: Any) -> np.ndarray:
    """The columns that hold numbers, of shape (rows, q). They show whether rows are dependent."""
    n = count_rows(data)
    if is_numbers(data):
        return as_numbers(data, "data").reshape(n or 1, -1)
    if isinstance(data, list):
        data = pd.DataFrame(data)
    parts = data.items() if isinstance(data, dict | pd.DataFrame) else ()
    return np.hstack([np.empty((n or 1, 0)), *(numeric_columns(value) for _, value in parts)])
