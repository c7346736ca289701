"""Find the gaps in observed data that are no plain array, and copy them into a simulation."""

from collections.abc import Hashable
from copy import copy
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.errors import DeclarationError

type GapsOption = Literal["observed", "simulated"] | None
# Where an array is NaN, or that for each column, key or item of a container that has any.
type Gaps = np.ndarray | dict[Hashable, Gaps]

_TABLES = (dict, pd.DataFrame, xr.Dataset)


class GapsDiffer(Exception):
    """A simulation has other gaps than the observed data, or a shape that theirs do not fit."""


def ambiguous_gaps(name: str) -> DeclarationError:
    return DeclarationError(
        f"{name}: the observed data have gaps, and a simulation has other gaps or another length. "
        "If the NaN only pad the data, or the simulator decides what is missing, pass "
        "gaps='simulated'. If the observed gaps are values that were not recorded, and should be "
        "copied into every simulation, pass gaps='observed'."
    )


def find_gaps(data: Any) -> Gaps | None:
    is_vector = isinstance(data, list | tuple) and all(
        x is None or isinstance(x, Number) for x in data
    )
    if is_vector or isinstance(data, np.ndarray | pd.Series | xr.DataArray):
        mask = np.asarray(pd.isna(np.asarray(data)))
        return mask if mask.any() else None
    if isinstance(data, (*_TABLES, list, tuple)):
        parts = data.items() if isinstance(data, _TABLES) else enumerate(data)
        found = {key: find_gaps(value) for key, value in parts}
        return {key: gaps for key, gaps in found.items() if gaps is not None} or None
    return None


def with_gaps(data: Any, gaps: Gaps, overrule: bool) -> Any:
    """A copy of `data` with these gaps. Gaps of its own raise `GapsDiffer`, unless overruled."""
    if isinstance(gaps, dict):
        if isinstance(data, list | tuple):
            items = [
                with_gaps(x, gaps[i], overrule) if i in gaps else x for i, x in enumerate(data)
            ]
            return getattr(data, "_make", type(data))(items)
        out = copy(data)
        for key in gaps.keys() & set(data):
            out[key] = with_gaps(data[key], gaps[key], overrule)
        return out
    if np.shape(data) != gaps.shape:
        raise GapsDiffer
    own = pd.isna(np.asarray(data))
    if not overrule and own.any() and (own != gaps).any():
        raise GapsDiffer
    if isinstance(data, pd.Series | xr.DataArray):
        return data.where(~gaps)
    array = np.where(gaps, np.nan, data)
    return array if isinstance(data, np.ndarray) else array.tolist()
