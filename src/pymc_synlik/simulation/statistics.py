"""Turn data sets into named statistics, whatever the summary's form."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numba.extending import is_jitted

from pymc_synlik.simulation.compiled import summary_loop
from pymc_synlik.simulation.errors import CallFailed, DeclarationError
from pymc_synlik.simulation.forms import Batched, ReadySummary
from pymc_synlik.simulation.pickling import fork_safe


def element_labels(name: str, shape: tuple[int, ...]) -> list[str]:
    """`name` for a scalar, else ``name[i]`` for each element, as ArviZ labels them."""
    return [f"{name}[{', '.join(map(str, i))}]" if i else name for i in np.ndindex(shape)]


def parts_of(result: Any) -> Mapping[Any, Any]:
    """A summary's result as named parts."""
    if isinstance(result, dict | Mapping):
        return result
    if isinstance(result, pd.DataFrame):
        return dict(result.items())
    if isinstance(result, pd.Series) and result.index.is_unique:
        return {str(key): value for key, value in result.items()}
    if hasattr(result, "_asdict"):
        return result._asdict()
    if isinstance(result, list | tuple):
        return {f"s[{j}]": value for j, value in enumerate(result)}
    return {"s": result}


class Statistics:
    """A user's summary, with the layout that it has on the observed data.

    Attributes
    ----------
    names : list of str
    observed : ndarray of shape (d,)
    """

    def __init__(self, name: str, summary: Callable | ReadySummary | None, data: np.ndarray):
        self.name, self.summary = name, summary
        self._widths: dict[Any, int] = {}
        self._compiled = False
        if summary is None:
            self._present = ~np.isnan(data).ravel()
            self.names = np.array(element_labels(name, data.shape))[self._present].tolist()
        elif isinstance(summary, ReadySummary):
            self.names = summary.names(data.shape)
        else:
            self.names = self._learn_layout(fork_safe(summary), data.copy())
        if not self.names or len(set(self.names)) < len(self.names):
            raise DeclarationError(
                f"{name}: the summary gave the statistics {self.names} on the observed data. "
                "Expected at least one, each with a name of its own."
            )
        self.observed = self(data[None].copy())[0]
        self._compiled &= data.ndim > 0

    def _learn_layout(self, summary: Callable, data: np.ndarray) -> list[str]:
        is_batched = isinstance(summary, Batched)
        try:
            result = summary(data[None] if is_batched else data[()])
        except Exception as error:
            error.add_note(f"{self.name}: raised on the observed data, of shape {data.shape}.")
            raise
        is_uniform = isinstance(result, tuple) and len(set(map(type, result))) == 1
        if is_jitted(summary) and not is_batched:
            self._compiled = np.isscalar(result[0] if is_uniform else result) or (
                isinstance(result, np.ndarray)
            )
        names = []
        for key, value in parts_of(result).items():
            shape = np.shape(value)
            if value is None or (is_batched and shape[:1] != (1,)):
                raise DeclarationError(
                    f"{self.name}: on the observed data the summary gave "
                    + ("None" if value is None else f"shape {shape} for a batch of 1")
                    + f" as '{key}'. Expected numbers"
                    + (", one row for each data set, as it is sl.batched." if is_batched else ".")
                )
            self._widths[key] = int(np.prod(shape))
            names += element_labels(str(key), shape[is_batched:])
        return names

    def __call__(self, data: np.ndarray) -> np.ndarray:
        """Map k data sets, which may be overwritten, to a (k, d) float array."""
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
                parts = parts_of(summary(data))
            except Exception as error:
                raise CallFailed(0, len(data)) from error
            self._check_keys(parts)
            return self._stack(parts, len(data))
        if self._compiled and len(data) > 1:
            return self._loop_compiled(summary, data)
        return self._loop_plain(summary, data)

    def _loop_plain(self, summary: Callable, data: np.ndarray) -> np.ndarray:
        results: list[Mapping] = []
        keys = self._widths.keys()
        for y in data:
            try:
                result = summary(y)
            except Exception as error:
                raise CallFailed(len(results), len(results) + 1) from error
            if type(result) is not dict:
                result = {"s": result.copy()} if type(result) is np.ndarray else parts_of(result)
            if result.keys() != keys:
                self._check_keys(result)
            results.append(result)
        return self._stack({key: [r[key] for r in results] for key in keys}, len(data))

    def _loop_compiled(self, summary: Callable, data: np.ndarray) -> np.ndarray:
        out, cursor = np.empty((len(data), len(self.names))), np.zeros(1, np.int64)
        try:
            summary_loop(summary)(np.ascontiguousarray(data), out, cursor)
        except Exception as error:
            raise CallFailed(int(cursor[0]), int(cursor[0]) + 1) from error
        if (done := cursor[0]) < len(data):  # A result of another size: Python judges it.
            out[done:] = self._loop_plain(summary, data[done:])
        return out

    def _check_keys(self, parts: Mapping) -> None:
        if parts.keys() != self._widths.keys():
            raise DeclarationError(
                f"{self.name}: the summary gave the statistics {list(parts)} for a simulation but "
                f"{list(self._widths)} for the observed data. Its length must never change."
            )

    def _stack(self, columns: Mapping, k: int) -> np.ndarray:
        out, start = np.empty((k, len(self.names))), 0
        for key, width in self._widths.items():
            try:
                block = np.asarray(columns[key], float)
            except ValueError:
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
