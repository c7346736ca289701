"""Match the labels of simulated data to those of the observed data, so that no position counts."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.data import as_data_set, as_numbers, is_numbers
from pymc_synlik.simulation.errors import DeclarationError

LABELLED_ARRAYS = (pd.DataFrame, pd.Series, xr.DataArray)
LABELLED = (*LABELLED_ARRAYS, xr.Dataset)
_CONTAINERS = (dict, list, tuple, *LABELLED)
_PARTS = (np.ndarray, *LABELLED)


def is_default(index: pd.Index) -> bool:
    """Whether an index is 0, 1, …, which pandas gives to data that have no labels."""
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)


def _positions(found: pd.Index, wanted: pd.Index) -> np.ndarray | None:
    """Where each wanted label lies among those found, if the two differ in their order alone."""
    if len(found) != len(wanted) or found.equals(wanted):
        return None
    if not (found.is_unique and wanted.is_unique) or found.nlevels != wanted.nlevels:
        return None
    positions = found.get_indexer(wanted)
    return positions if positions.min() >= 0 else None


def aligned(data: Any, observed: Any) -> Any:
    """`data` with its labels in the order of `observed`, wherever their sets agree.

    Rows that have only unnamed integers as labels stay as they are, since sorting a table
    shuffles those.
    """
    if isinstance(observed, dict):
        return _aligned_dict(data, observed) if isinstance(data, dict) else data
    if isinstance(observed, list | tuple):
        holds_labels = any(isinstance(x, LABELLED) for x in observed[:8])
        if holds_labels and type(data) in (list, tuple):
            last = len(observed) - 1
            return type(data)(aligned(x, observed[min(i, last)]) for i, x in enumerate(data))
    elif type(data) is not type(observed):
        return data
    elif isinstance(observed, pd.DataFrame | pd.Series):
        for axis, (found, wanted) in enumerate(zip(data.axes, observed.axes, strict=True)):
            are_row_numbers = axis == 0 and wanted.name is None and wanted.dtype.kind in "iu"
            if not are_row_numbers and (positions := _positions(found, wanted)) is not None:
                data = data.take(positions, axis=axis)
    elif isinstance(observed, xr.DataArray):
        if data.dims != observed.dims and set(data.dims) == set(observed.dims):
            data = data.transpose(*observed.dims)
        for dim in data.indexes.keys() & observed.indexes.keys() & set(data.dims):
            if (positions := _positions(data.indexes[dim], observed.indexes[dim])) is not None:
                data = data.isel({dim: positions})
    elif isinstance(observed, xr.Dataset):
        data = xr.Dataset(_aligned_dict(dict(data), dict(observed)), attrs=data.attrs)
    return data


def _aligned_dict(data: dict, observed: dict) -> dict:
    out = {} if type(data) is dict else copy(data)  # A Counter must stay one.
    out.clear()
    for key in observed if data.keys() == observed.keys() else data:
        value = data[key]
        out[key] = aligned(value, observed.get(key)) if isinstance(value, _CONTAINERS) else value
    return out


def refuse_other_labels(what: str, found: Sequence[Hashable], wanted: Sequence[Hashable]) -> None:
    """Raise unless the two hold the same labels. `what` begins the message."""
    have, want = set(found), set(wanted)
    missing, extra = [x for x in wanted if x not in have], [x for x in found if x not in want]
    if not missing and not extra and len(found) == len(wanted):
        return
    faults = [f"lacks {missing[:5]}"] * bool(missing) + [f"has {extra[:5]} extra"] * bool(extra)
    raise DeclarationError(
        f"{what} {' and '.join(faults) or 'repeats a label'}, beside the observed data. Labels "
        "are matched, never positions, and their set must never change. Fix it with "
        ".reindex(labels, fill_value=0), or drop labels that mean nothing with .to_numpy()."
    )


def in_order(what: str, values: pd.Series, labels: pd.Index) -> np.ndarray:
    """The values at `labels`, which must be all that it has."""
    if not values.index.equals(labels):
        refuse_other_labels(what, values.index.tolist(), labels.tolist())
        values = values.reindex(labels)
    return values.to_numpy(float, copy=True, na_value=np.nan)


def _axes(data: Any) -> list[pd.Index]:
    return [data.get_index(x) for x in data.dims] if isinstance(data, xr.DataArray) else data.axes


def as_array_like(name: str, data: Any, observed: Any, is_statistics: bool) -> np.ndarray:
    """A simulation as an array whose positions mean what they do in `observed`.

    Columns must have the observed labels, if both have any. So must the rows of statistics.
    """
    what = f"{name}: the simulator's result"
    if isinstance(data, dict) and isinstance(observed, pd.Series | pd.DataFrame):
        data = type(observed)(data)
    if not (isinstance(data, LABELLED_ARRAYS) and isinstance(observed, LABELLED_ARRAYS)):
        return as_numbers(data, what)
    data = aligned(data, observed)
    dims, wanted_dims = (x.dims if isinstance(x, xr.DataArray) else () for x in (data, observed))
    if len(dims) == len(wanted_dims) and not set(dims).isdisjoint(wanted_dims):
        refuse_other_labels(f"{what}, in its dimensions,", dims, wanted_dims)
    array = as_numbers(data, what)
    for axis, (found, wanted) in enumerate(zip(_axes(data), _axes(observed), strict=False)):
        must_match = is_statistics if axis == 0 else len(wanted) > 1
        if must_match and (positions := _positions(found, wanted)) is not None:
            array = array.take(positions, axis=axis)
        elif must_match and not (is_default(found) or is_default(wanted) or found.equals(wanted)):
            refuse_other_labels(what, found.tolist(), wanted.tolist())
    return array


def in_form_of(sample: Any, observed: Any) -> Any:
    """The observed data in the types of a simulation, as far as they can be converted."""
    if isinstance(sample, dict) and isinstance(observed, dict | pd.DataFrame | pd.Series):
        out = copy(observed) if isinstance(observed, dict) else {}
        for key, value in observed.items():
            out[key] = in_form_of(sample[key], value) if key in sample else value
        return out
    if isinstance(sample, pd.DataFrame | pd.Series) and isinstance(observed, dict):
        return type(sample)(observed)
    if type(sample) in (list, tuple) and type(observed) is type(sample):
        if len(sample) == len(observed) and isinstance(next(iter(sample), 0), _PARTS):
            return type(sample)(map(in_form_of, sample, observed))
        return observed
    if type(sample) is type(observed) or not is_numbers(observed):
        return observed
    array = as_numbers(observed, "observed")
    if isinstance(sample, np.ndarray):
        return as_data_set(array) if sample.ndim == 1 else array
    if type(sample) in (list, tuple):
        return type(sample)(as_data_set(array).tolist())
    if isinstance(sample, pd.DataFrame) and isinstance(observed, xr.DataArray) and array.ndim == 2:
        return observed.to_pandas()
    if isinstance(sample, xr.DataArray) and isinstance(observed, pd.DataFrame) and sample.ndim == 2:
        is_turned = set(sample.get_index(sample.dims[0])) == set(observed.columns)
        return xr.DataArray(observed, dims=sample.dims[::-1] if is_turned else sample.dims)
    return labelled_like(sample, array) if isinstance(sample, LABELLED_ARRAYS) else observed


def labelled_like(model: Any, array: np.ndarray) -> Any:
    """`array` as a Series, DataFrame or DataArray, with the labels of `model` that fit it."""
    array = as_data_set(array) if model.ndim == 1 else array
    array = array[:, None] if (array.ndim, model.ndim) == (1, 2) else array
    if array.ndim != model.ndim:
        return array
    axes = [x if len(x) == n else None for x, n in zip(_axes(model), array.shape, strict=True)]
    if isinstance(model, xr.DataArray):
        pairs = zip(model.dims, axes, strict=True)
        coords = {dim: x for dim, x in pairs if x is not None and dim in model.coords}
        return xr.DataArray(array, coords, model.dims, model.name, model.attrs)
    if isinstance(model, pd.Series):
        return pd.Series(array, axes[0], name=model.name)
    return pd.DataFrame(array, *axes)
