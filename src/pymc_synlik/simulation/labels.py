"""Match the labels of simulated data to those of the observed data, so that no position counts."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.data import as_data_set, as_numbers, is_numbers
from pymc_synlik.simulation.errors import DeclarationError

LABELLED_ARRAYS = (pd.DataFrame, pd.Series, xr.DataArray)
LABELLED = (*LABELLED_ARRAYS, xr.Dataset)
_PARTS = (np.ndarray, *LABELLED)

type Align = Callable[[Any], Any]


def is_default(index: pd.Index) -> bool:
    """Whether an index is 0, 1, …, which pandas gives to data that have no labels."""
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)


def _are_row_numbers(index: pd.Index) -> bool:
    """Unnamed integers are, unless they run in order and lack 0, as years do."""
    is_unnamed = index.name is None and index.dtype.kind in "iu"
    is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
    return is_unnamed and (0 in index or not is_ordered)


def _positions(found: pd.Index, wanted: pd.Index) -> np.ndarray | None:
    """Where each wanted label lies among those found, if the two differ in their order alone."""
    if len(found) != len(wanted) or found.equals(wanted):
        return None
    if not (found.is_unique and wanted.is_unique) or found.nlevels != wanted.nlevels:
        return None
    positions = found.get_indexer(wanted)
    return positions if positions.min() >= 0 else None


def aligner(observed: Any) -> Align | None:
    """A function that puts a simulation's labels in the order of `observed`, if it has any.

    It reorders wherever the sets of labels agree. Rows that have only their numbers as labels
    stay as they are, since sorting a table shuffles those.
    """
    if isinstance(observed, dict | xr.Dataset):
        parts = {key: align for key, x in observed.items() if (align := aligner(x)) is not None}
        align_dict = partial(_aligned_dict, dict.fromkeys(observed), parts)
        return align_dict if isinstance(observed, dict) else partial(_aligned_dataset, align_dict)
    if isinstance(observed, list | tuple) and any(isinstance(x, LABELLED) for x in observed):
        return partial(_aligned_items, [aligner(x) for x in observed])
    if isinstance(observed, pd.DataFrame | pd.Series):
        axes = dict(enumerate(observed.axes))
        if _are_row_numbers(observed.index):
            del axes[0]
        return partial(_aligned_pandas, type(observed), axes)
    return partial(_aligned_data_array, observed) if isinstance(observed, xr.DataArray) else None


def _aligned_dict(order: dict, parts: dict[Any, Align], data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    is_shuffled = data.keys() == order.keys() and list(data) != list(order)
    if not (is_shuffled or parts):
        return data
    out = {} if type(data) is dict else copy(data)  # A Counter must stay one.
    out.clear()
    for key in order if is_shuffled else data:
        out[key] = parts[key](data[key]) if key in parts else data[key]
    return out


def _aligned_dataset(align_dict: Align, data: Any) -> Any:
    is_dataset = isinstance(data, xr.Dataset)
    return xr.Dataset(align_dict(dict(data)), attrs=data.attrs) if is_dataset else data


def _aligned_items(parts: list[Align | None], data: Any) -> Any:
    """Items beyond the observed ones are aligned as the last of those."""
    if not isinstance(data, list | tuple):
        return data
    pairs = zip(chain(parts, repeat(parts[-1])), data, strict=False)
    return getattr(data, "_make", type(data))(
        x if align is None else align(x) for align, x in pairs
    )


def _aligned_pandas(kind: type, axes: dict[int, pd.Index], data: Any) -> Any:
    for axis, wanted in axes.items() if isinstance(data, kind) else ():
        if (positions := _positions(data.axes[axis], wanted)) is not None:
            data = data.take(positions, axis=axis)
    return data


def _aligned_data_array(observed: xr.DataArray, data: Any) -> Any:
    if not isinstance(data, xr.DataArray):
        return data
    if data.dims != observed.dims and set(data.dims) == set(observed.dims):
        data = data.transpose(*observed.dims)
    for dim in set(data.dims) & set(observed.dims) & set(data.coords) & set(observed.coords):
        if (positions := _positions(data.get_index(dim), observed.get_index(dim))) is not None:
            data = data.isel({dim: positions})
    return data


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
    array = values.values
    return array.copy() if type(array) is np.ndarray else values.to_numpy(float, na_value=np.nan)


def is_named_tuple(data: Any) -> bool:
    return isinstance(data, tuple) and hasattr(data, "_asdict")


def in_order_of_coords(data: Any, coords: Sequence[pd.Index | None]) -> Any:
    """Labelled `data` in the order of a model's coordinates, along each axis where those agree."""
    if not isinstance(data, LABELLED_ARRAYS):
        return data
    for axis, (found, wanted) in enumerate(zip(_axes(data), coords, strict=False)):
        if wanted is None or _are_row_numbers(found):
            continue
        if (positions := _positions(found, wanted)) is not None:
            index = (slice(None),) * axis + (positions,)
            data = getattr(data, "iloc", data)[index]
    return data


def _axes(data: Any) -> list[pd.Index]:
    return [data.get_index(x) for x in data.dims] if isinstance(data, xr.DataArray) else data.axes


def as_array_like(
    name: str, data: Any, observed: Any, is_statistics: bool, coords: Sequence[pd.Index | None] = ()
) -> np.ndarray:
    """A simulation as an array whose positions mean what they do in `observed`.

    Columns must have the observed labels, if both have any. So must the rows of statistics.
    Where `observed` has none, the model's `coords` give the order.
    """
    what = f"{name}: the simulator's result"
    if is_named_tuple(observed):
        observed = pd.Series(observed._asdict())
    if is_named_tuple(data) and isinstance(observed, pd.Series | pd.DataFrame):
        data = data._asdict()
    if isinstance(data, dict) and isinstance(observed, pd.Series | pd.DataFrame):
        data = type(observed)(data)
    if not (isinstance(data, LABELLED_ARRAYS) and isinstance(observed, LABELLED_ARRAYS)):
        return as_numbers(in_order_of_coords(data, coords), what)
    data = _aligned_data_array(observed, data) if isinstance(observed, xr.DataArray) else data
    dims, wanted_dims = (x.dims if isinstance(x, xr.DataArray) else () for x in (data, observed))
    if len(dims) == len(wanted_dims) and not set(dims).isdisjoint(wanted_dims):
        refuse_other_labels(f"{what}, in its dimensions,", dims, wanted_dims)
    array = as_numbers(data, what)
    for axis, (found, wanted) in enumerate(zip(_axes(data), _axes(observed), strict=False)):
        must_match = is_statistics if axis == 0 else len(wanted) > 1
        if (must_match or not _are_row_numbers(wanted)) and (
            positions := _positions(found, wanted)
        ) is not None:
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
