"""Find the gaps in observed data that are no plain array, and copy them into a simulation."""

from copy import copy
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.errors import DeclarationError

type GapsOption = Literal["observed", "simulated"] | None
# Where an array is NaN, or that for each column, key or item of a container that has any.
type Gaps = np.ndarray | dict[Any, Gaps] | list[Gaps | None]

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


def find_gaps(data: Any, is_part: bool = False) -> Gaps | None:
    """It looks through containers, and at the public attributes of `data` itself."""
    is_vector = isinstance(data, list | tuple) and all(map(_is_number, data))
    is_nan = is_part and isinstance(data, float)
    if is_vector or is_nan or isinstance(data, np.ndarray | pd.Series | xr.DataArray):
        mask = np.asarray(pd.isna(np.asarray(data)))
        return mask if mask.any() else None
    if isinstance(data, list | tuple):
        items = [find_gaps(x, is_part=True) for x in data]
        return items if any(x is not None for x in items) else None
    if isinstance(data, _TABLES):
        parts = dict(data.items())
    elif is_dataclass(data) and not is_part:
        parts = {field.name: getattr(data, field.name) for field in fields(data)}
    else:
        attributes = {} if is_part else getattr(data, "__dict__", {})
        parts = {key: x for key, x in attributes.items() if not key.startswith("_")}
    found = {key: find_gaps(value, is_part=True) for key, value in parts.items()}
    return {key: gaps for key, gaps in found.items() if gaps is not None} or None


def with_gaps(data: Any, gaps: Gaps | None, overrule: bool) -> Any:
    """A copy of `data` with these gaps. Gaps of its own raise `GapsDiffer`, unless overruled."""
    if gaps is None:
        if not overrule and find_gaps(data, is_part=True) is not None:
            raise GapsDiffer
        return data
    if isinstance(gaps, list):
        if len(data) != len(gaps):
            raise GapsDiffer
        items = [with_gaps(x, own, overrule) for x, own in zip(data, gaps, strict=True)]
        return getattr(data, "_make", type(data))(items)
    if isinstance(gaps, dict):
        out = copy(data)
        for key, own in gaps.items():
            if not isinstance(data, _TABLES):  # This sets the field of a frozen dataclass too.
                object.__setattr__(out, key, with_gaps(getattr(data, key), own, overrule))
            elif key in data:
                out[key] = with_gaps(data[key], own, overrule)
        return out
    return _array_with_gaps(data, gaps, overrule)


def _array_with_gaps(data: Any, gaps: np.ndarray, overrule: bool) -> Any:
    if np.shape(data) != gaps.shape:
        raise GapsDiffer
    own = np.asarray(pd.isna(np.asarray(data)))
    if (own == gaps).all():
        return data
    if not overrule and own.any():
        raise GapsDiffer
    if isinstance(data, pd.Series | xr.DataArray):
        return data.where(~gaps)
    array = np.where(gaps, np.nan, data)
    return array if isinstance(data, np.ndarray) else array.tolist()


def _is_number(x: Any) -> bool:
    return x is None or isinstance(x, Number)
