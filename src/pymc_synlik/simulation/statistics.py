"""Turn data sets into named statistics, whatever the summary's form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numba.extending import is_jitted

from pymc_synlik.simulation.compiled import summary_loop
from pymc_synlik.simulation.data import FAILED
from pymc_synlik.simulation.errors import CallFailed, DeclarationError
from pymc_synlik.simulation.forms import Batched, ReadySummary
from pymc_synlik.simulation.labels import in_order, is_default, refuse_other_labels
from pymc_synlik.simulation.pickling import fork_safe


def element_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """`name` for a scalar, else ``name[i]`` for each element, as ArviZ labels them."""
    return [f"{name}[{', '.join(map(str, i))}]" if i else name for i in np.ndindex(shape)]


def parts_of(result: Any) -> Mapping[Any, Any]:
    """A summary's result as named parts."""
    if isinstance(result, dict | Mapping):
        return result
    if isinstance(result, pd.DataFrame | xr.Dataset):
        return dict(result.items())
    if isinstance(result, pd.Series) and result.index.is_unique:
        return dict(zip(result.index.tolist(), result.tolist(), strict=True))
    if hasattr(result, "_asdict"):
        return result._asdict()
    if isinstance(result, list | tuple):
        return {f"s[{j}]": value for j, value in enumerate(result)}
    return {"s": result}


def _as_labelled(value: Any) -> pd.Series | None:
    """One part of a summary's result as a Series, if its numbers have labels."""
    if isinstance(value, pd.Series):
        return value
    if isinstance(value, Mapping):
        return pd.Series(dict(value), dtype=float)
    if isinstance(value, pd.DataFrame):
        return pd.concat(dict(value.items())).swaplevel(0, -1)
    if isinstance(value, xr.DataArray) and value.ndim:
        return value.transpose(*sorted(value.dims)).to_series()
    return None


def label_of(key: Any) -> str:
    """A key or a label of pandas, as it appears in the name of a statistic."""
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def in_order_of_statistics(what: str, values: Any, names: Sequence[str]) -> Any:
    """A matrix or vector in the order of `names`, if it has labels.

    A square matrix that has labels on one axis only is taken to have that order on both.
    """
    if isinstance(values, xr.DataArray):
        values = values.to_pandas()
    elif isinstance(values, dict):
        values = pd.Series(values)
    if not isinstance(values, pd.DataFrame | pd.Series):
        return values
    orders = {}
    for axis, index in enumerate(values.axes):
        labels = [label_of(x) for x in index]
        if sorted(labels) == sorted(names):
            orders[axis] = [labels.index(name) for name in names]
        elif not is_default(index):
            raise ValueError(
                f"{what} has the labels {labels}. Expected those of the statistics, "
                f"{list(names)}, in any order. If it is in their order, pass its .to_numpy()."
            )
    if orders and values.shape == (len(names), len(names)):
        orders = dict.fromkeys((0, 1), next(iter(orders.values()))) | orders
    for axis, order in orders.items():
        values = values.take(order, axis=axis)
    return values


def _names_of_data(name: str, data: np.ndarray, labelled: Any) -> list[str]:
    """The labels of a Series, unless they are dates or say nothing, or else ``name[i]``."""
    if isinstance(labelled, pd.Series) and len(index := labelled.index) == data.size:
        are_dates = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        if index.is_unique and not are_dates and not is_default(index):
            return [label_of(x) for x in index]
    return element_labels(name, data.shape)


def _identity(data: Any) -> Any:
    return data


class Statistics:
    """A user's summary, with the layout that it has on the observed data.

    Parameters
    ----------
    is_array : bool
        Whether data sets are arrays. A batch of any others is a list.
    labelled : object, optional
        The observed array with its labels. With no summary, those of a Series are the names.

    Attributes
    ----------
    names : list of str
    observed : ndarray of shape (d,)
    """

    def __init__(
        self,
        name: str,
        summary: Callable | ReadySummary | None,
        data: Any,
        is_array: bool = True,
        labelled: Any = None,
    ) -> None:
        self.name, self._is_array = name, is_array
        self.summary = summary = _identity if summary is None and not is_array else summary
        self._widths: dict[Any, int] = {}
        self._vectors: dict[Any, pd.Index | None] = {}  # The parts that are no single number.
        self._compiled = False
        if summary is None:
            self._present = ~np.isnan(data).ravel()
            self.names = np.array(_names_of_data(name, data, labelled))[self._present].tolist()
        elif isinstance(summary, ReadySummary):
            self.names = summary.names(data.shape)
        else:
            self.names = self._learn_layout(fork_safe(summary), deepcopy(data))
        if not self.names or len(set(self.names)) < len(self.names):
            raise DeclarationError(
                f"{name}: the summary gave the statistics {self.names} on the observed data. "
                "Expected at least one, each with a name of its own."
            )
        self.observed = self(self._batch_of(deepcopy(data)))[0]
        self._compiled &= is_array and data.ndim > 0

    def _batch_of(self, y: Any) -> Any:
        return np.asarray(y)[None] if self._is_array else [y]

    def _learn_layout(self, summary: Callable, data: Any) -> list[str]:
        is_batched, batch = isinstance(summary, Batched), self._batch_of(data)
        try:
            result = summary(batch if is_batched else batch[0])
        except Exception as error:
            form = f"of shape {data.shape}" if self._is_array else f"a {type(data).__name__}"
            in_list = ", in a list of one" if is_batched and not self._is_array else ""
            error.add_note(f"{self.name}: raised on the observed data, {form}{in_list}.")
            raise
        is_uniform = isinstance(result, tuple) and len(set(map(type, result))) == 1
        if is_jitted(summary) and not is_batched:
            self._compiled = np.isscalar(result[0] if is_uniform else result) or (
                isinstance(result, np.ndarray)
            )
        names = []
        for key, value in parts_of(result).items():
            labels = self._labels_of(value, is_batched)
            shape = np.shape(value) if labels is None or is_batched else (len(labels),)
            if value is None or (is_batched and shape[:1] != (1,)):
                raise DeclarationError(
                    f"{self.name}: on the observed data the summary gave "
                    + ("None" if value is None else f"shape {shape} for a batch of 1")
                    + f" as '{key}'. Expected numbers"
                    + (", one row for each data set, as it is sl.batched." if is_batched else ".")
                )
            self._widths[key] = int(np.prod(shape))
            if not np.isscalar(value):
                self._vectors[key] = labels
            if labels is None:
                names += element_labels(label_of(key), shape[is_batched:])
            else:
                names += [f"{label_of(key)}[{label_of(x)}]" for x in labels]
        return names

    @staticmethod
    def _labels_of(value: Any, is_batched: bool) -> pd.Index | None:
        if is_batched:
            return value.columns if isinstance(value, pd.DataFrame) else None
        series = _as_labelled(value)
        return series.index if series is not None and series.index.is_unique else None

    def __call__(self, data: Any) -> np.ndarray:
        """Map a batch of k data sets, which may be overwritten, to a (k, d) float array."""
        summary = self.summary
        if summary is None:
            flat = data.reshape(len(data), -1)
            return np.array(
                flat if self._present.all() else flat[:, self._present], float, order="C"
            )
        if isinstance(summary, ReadySummary):
            return summary.batch(data)
        summary = fork_safe(summary)
        if isinstance(summary, Batched):
            try:
                parts = dict(parts_of(summary(data)))
            except Exception as error:
                raise CallFailed(0, len(data)) from error
            self._check_keys(parts)
            for key, labels in self._vectors.items():
                if labels is not None and isinstance(parts[key], pd.DataFrame):
                    refuse_other_labels(self._part(key), list(parts[key]), list(labels))
                    parts[key] = parts[key][labels]
            return self._stack(parts, len(data))
        if self._compiled and len(data) > 1:
            return self._loop_compiled(summary, data)
        return self._loop_plain(summary, data)

    def of_each(self, data_sets: Iterable[Any], first: int = 0) -> np.ndarray:
        """A row for each data set, of any shape, or NaN for one that is FAILED.

        Each is summarised before the next is asked for. The first has the number `first`.
        """
        if not isinstance(self.summary, Batched | ReadySummary | None):
            return self._loop_plain(fork_safe(self.summary), data_sets, first)
        rows = []
        for i, y in enumerate(data_sets, first):
            rows.append(np.full(len(self.names), np.nan))
            try:
                if y is not FAILED and self._has_summary(y):
                    rows[-1] = self(self._batch_of(y))[0]
            except CallFailed as failure:
                raise CallFailed(i, i + 1) from failure.__cause__
        return np.array(rows)

    def _has_summary(self, y: Any) -> bool:
        """A simulation that is too short for a ready summary, as for its lags, has failed."""
        if isinstance(self.summary, ReadySummary):
            try:
                self.summary.names(y.shape)
            except ValueError:
                return False
        return True

    def _loop_plain(self, summary: Callable, data: Iterable[Any], first: int = 0) -> np.ndarray:
        results: list[Mapping] = []
        keys, vectors = self._widths.keys(), self._vectors.items()
        nothing = {
            k: np.full(n, np.nan) if k in self._vectors else np.nan for k, n in self._widths.items()
        }
        for y in data:
            if y is FAILED:
                results.append(nothing)
                continue
            try:
                result = summary(y)
            except Exception as error:
                raise CallFailed(first + len(results), first + len(results) + 1) from error
            # Copies, since the result may be part of what the simulator reuses.
            if type(result) is dict:
                result = result.copy()
            else:
                result = {"s": result} if type(result) is np.ndarray else dict(parts_of(result))
            if result.keys() != keys:
                self._check_keys(result)
            for key, labels in vectors:
                value = result[key]
                is_plain = type(value) is np.ndarray
                result[key] = value.flatten() if is_plain else self._numbers(key, value, labels)
            results.append(result)
        return self._stack({key: [r[key] for r in results] for key in keys}, len(results))

    def _numbers(self, key: Any, value: Any, labels: pd.Index | None) -> np.ndarray:
        if labels is not None and (series := _as_labelled(value)) is not None:
            return in_order(self._part(key), series, labels)
        return np.array(value).ravel()

    def _part(self, key: Any) -> str:
        return f"{self.name}: for a simulation, the statistic '{key}'"

    def _loop_compiled(self, summary: Callable, data: np.ndarray) -> np.ndarray:
        out, cursor = np.empty((len(data), len(self.names))), np.zeros(1, np.int64)
        try:
            summary_loop(summary)(np.ascontiguousarray(data), out, cursor)
        except Exception as error:
            raise CallFailed(int(cursor[0]), int(cursor[0]) + 1) from error
        if (done := cursor[0]) < len(data):  # A result of another size: Python judges it.
            out[done:] = self._loop_plain(summary, data[done:], done)
        return out

    def _check_keys(self, parts: Mapping) -> None:
        if parts.keys() != self._widths.keys():
            refuse_other_labels(
                f"{self.name}: for a simulation, the summary", list(parts), list(self._widths)
            )

    def _stack(self, columns: Mapping, k: int) -> np.ndarray:
        out, start = np.empty((k, len(self.names))), 0
        for key, width in self._widths.items():
            try:
                block = np.asarray(columns[key], float)
            except (TypeError, ValueError):
                block = np.empty(0)
            if block.size != k * width or block.shape[:1] != (k,):
                raise self._changed_length(key, columns[key], k)
            out[:, start : start + width] = block.reshape(k, width)
            start += width
        return out

    def _changed_length(self, key: Any, values: Any, k: int) -> DeclarationError:
        width = self._widths[key]
        if isinstance(self.summary, Batched):
            found = f"shape {np.shape(values)} for a batch of {k} simulations"
        else:
            odd = next((v for v in values if np.size(v) != width), None)
            found = f"the value {values[0]!r}" if odd is None else f"length {np.size(odd)}"
            found += " for a simulation"
        return DeclarationError(
            f"{self.name}: the statistic '{key}' had {found}, but {width} numbers for the "
            "observed data. A summary must give the same count of numbers for every data set."
        )
