"""The table of simulations that every method reads and writes."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_synlik.numerics.options import one_of
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.data import as_numbers
from pymc_synlik.simulation.statistics import element_labels

type Columns = pd.DataFrame | Mapping[str, ArrayLike]

# The laws that a stream's points may come from, besides those that a method names for itself.
PRIOR, KNOWN, UNKNOWN = "prior", "known density", "unknown"
# Rows that were kept for lying near the data. Their statistics are no fair sample at their points.
ACCEPTED = "accepted"
# The last few rows of a run, near its posterior and cheap to simulate again.
CLOSING = "closing"
_MATRICES = ("parameters", "statistics", "arguments")


@dataclass(frozen=True)
class Stream:
    """Rows that were proposed and simulated together.

    Attributes
    ----------
    proposal : str
        The law that their points came from.
    seed : int, optional
        With a row's position, it settles that row's random numbers. None if it is not known.
    start, stop : int
        The positions that were planned. Calls of a batched simulator are counted from `start`.
    batch_sizes : tuple of int
        For each term, how many rows shared one call of its simulator.
    is_replicate : bool
        Whether they share one point, and perhaps their random numbers with another stream.
    model : str, optional
        The traits of the model that made them, as JSON.
    """

    proposal: str
    seed: int | None = None
    start: int = 0
    stop: int = 0
    batch_sizes: tuple[int, ...] = ()
    is_replicate: bool = False
    model: str | None = None


class Simulations:
    """A table with one row for each simulation: its parameters and its statistics.

    Parameters
    ----------
    parameters, statistics : DataFrame, or mapping from names to arrays
        Rows are paired by position. Columns are matched by the model's own labels, such as ``a``,
        ``theta[0]`` and ``y[2]``, in any order. An array of shape (n, k) named ``theta`` gives the
        first k of those. A statistic that is not finite marks a failed simulation.
    proposal : "prior" or array_like, optional
        Says that the points were drawn from the model's prior, or gives each point's log density
        under the law that drew it. Only rejection ABC needs to know.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> table = sl.Simulations({"theta": [0.5, 1.5]}, {"mean": [0.4, None], "variance": [1, 1]})
    >>> len(table + table), table.failed.tolist()
    (4, [False, True])
    """

    def __init__(
        self,
        parameters: Columns,
        statistics: Columns,
        *,
        proposal: Literal["prior"] | ArrayLike | None = None,
    ) -> None:
        labels, points = _read_columns(parameters, "parameters")
        names, summaries = _read_columns(statistics, "statistics")
        if len(points) != len(summaries):
            raise ValueError(
                f"parameters has {len(points):,} rows and statistics has {len(summaries):,}. "
                "Expected one row in each for every simulation, with NaN where one failed."
            )
        if not (finite := np.isfinite(points).all(axis=0)).all():
            raise ValueError(
                f"The parameter {labels[finite.argmin()]!r} is not finite in every row."
            )
        law, log_weight = _read_proposal(proposal, len(points))
        made = self.of(Stream(law), labels, points, names, summaries, log_weight=log_weight)
        self.arrays: Arrays = made.arrays
        self.labels: dict[str, list[str]] = made.labels
        self.streams: tuple[Stream, ...] = made.streams

    @classmethod
    def of(
        cls,
        stream: Stream,
        parameter_labels: Sequence[str],
        parameters: np.ndarray,
        statistic_labels: Sequence[str],
        statistics: np.ndarray,
        *,
        first: int = 0,
        log_weight: np.ndarray | None = None,
        arguments: tuple[Sequence[str], np.ndarray] | None = None,
    ) -> "Simulations":
        """Rows of one stream, from position `first` on. The arrays are used as they are."""
        n = len(statistics)
        argument_labels, values = arguments or ((), np.empty((n, 0)))
        arrays = {
            "parameters": parameters,
            "statistics": statistics,
            "arguments": values,
            "log_weight": np.full(n, np.nan) if log_weight is None else log_weight,
            "stream": np.zeros(n, np.int32),
            "position": np.arange(first, first + n),
        }
        labels = map(list, (parameter_labels, statistic_labels, argument_labels))
        return cls.from_parts(arrays, dict(zip(_MATRICES, labels, strict=True)), (stream,))

    @classmethod
    def from_parts(
        cls, arrays: Arrays, labels: dict[str, list[str]], streams: Sequence[Stream]
    ) -> "Simulations":
        """`arrays` has a matrix for each of `labels`, and the three columns that `of` makes."""
        table = cls.__new__(cls)
        table.arrays, table.labels, table.streams = arrays, labels, tuple(streams)
        return table

    @staticmethod
    def load(source: "TableSource") -> "Simulations":
        """The table in a result, in a saved result or table, or in a checkpoint.

        The results of `sample_emulated` and `sample_abc` hold one.
        """
        from pymc_synlik.simulation.table_formats import load_table

        return load_table(source)

    def save(self, path: str | os.PathLike) -> None:
        """Write it to an ``.npz`` file, which `load` and ``table=`` read."""
        from pymc_synlik.simulation.table_formats import save_table

        save_table(self, path)

    @classmethod
    def join(cls, tables: Iterable["Simulations"]) -> "Simulations":
        """The rows of all `tables`, as ``+`` gives. One of ours that is in two counts once."""
        joined = concatenate(list(tables))
        seeds = np.array([-1 if x.seed is None else x.seed for x in joined.streams])
        rows = joined.parameters.set_axis(range(len(joined.labels["parameters"])), axis=1)
        rows = rows.assign(seed=seeds[joined.arrays["stream"]], position=joined.arrays["position"])
        is_repeat = (rows.duplicated() & (rows["seed"] >= 0)).to_numpy()
        return joined.take(~is_repeat) if is_repeat.any() else joined

    def __add__(self, other: "Simulations") -> "Simulations":
        return self.join([self, other]) if isinstance(other, Simulations) else NotImplemented

    def __len__(self) -> int:
        return len(self.arrays["stream"])

    def __repr__(self) -> str:
        p, d = len(self.labels["parameters"]), len(self.labels["statistics"])
        return f"<Simulations: {len(self):,} rows of {p} parameters and {d} statistics>"

    @property
    def parameters(self) -> pd.DataFrame:
        """The point of each row."""
        return self._frame("parameters")

    @property
    def statistics(self) -> pd.DataFrame:
        """The summary of each row."""
        return self._frame("statistics")

    @property
    def arguments(self) -> pd.DataFrame:
        """What each simulator was given, as ``term:name``, if it is of up to 64 numbers."""
        return self._frame("arguments")

    @property
    def failed(self) -> np.ndarray:
        """Which rows have a statistic that is not finite."""
        return ~np.isfinite(self.arrays["statistics"]).all(axis=1)

    @property
    def origin(self) -> pd.DataFrame:
        """Each row's ``proposal``, ``seed`` and ``position``, and each term's ``size``."""
        streams = pd.DataFrame(
            {
                "proposal": [x.proposal for x in self.streams],
                "seed": pd.array([x.seed for x in self.streams], "Int64"),
                "size": [json.loads(x.model or "{}").get("sizes") for x in self.streams],
            }
        )
        rows = streams.iloc[self.arrays["stream"]].reset_index(drop=True)
        return rows.assign(position=self.arrays["position"])

    def take(self, rows: np.ndarray | slice) -> "Simulations":
        """Some of the rows, by position or by a mask."""
        arrays = {name: x[rows] for name, x in self.arrays.items()}
        return self.from_parts(arrays, self.labels, self.streams)

    def where(self, test: Callable[[Stream], bool]) -> np.ndarray:
        """Which rows are of a stream that passes `test`."""
        return np.array([test(stream) for stream in self.streams], bool)[self.arrays["stream"]]

    def unbroken_parts(self) -> Iterator["Simulations"]:
        """The table cut wherever a row does not continue the stream of the row before it."""
        numbers, positions = self.arrays["stream"], self.arrays["position"]
        cuts = np.flatnonzero((np.diff(numbers) != 0) | (np.diff(positions) != 1)) + 1
        for start, stop in pairwise([0, *cuts, len(self)]) if len(self) else ():
            arrays = self.take(slice(start, stop)).arrays | {
                "stream": np.zeros(stop - start, np.int32)
            }
            yield self.from_parts(arrays, self.labels, [self.streams[numbers[start]]])

    def columns(self, kind: str, labels: Sequence[str]) -> np.ndarray:
        """The ``"parameters"`` or ``"statistics"`` with these labels, in this order."""
        held = self.labels[kind]
        if held == list(labels):
            return self.arrays[kind]
        places = {_plain(label): j for j, label in enumerate(held)}
        # One number may have come as a column, or a column of one as a number.
        for label, j in list(places.items()):
            if label.endswith("[0]") and f"{label[:-3]}[1]" not in places:
                places.setdefault(label[:-3], j)
            places.setdefault(f"{label}[0]", j)
        if missing := [label for label in labels if _plain(label) not in places]:
            raise ValueError(
                f"The table's {kind} lack {_some(missing)}. It has {_some(held)}. Columns are "
                f"matched by name, and here they should be {_some(labels)}."
            )
        return self.arrays[kind][:, [places[_plain(label)] for label in labels]]

    def checksum(self) -> int:
        """A number that tells this table from another."""
        total = 0
        for name in ("parameters", "statistics", "log_weight"):
            total = zlib.crc32(np.ascontiguousarray(self.arrays[name]).data, total)
        return total

    def _frame(self, kind: str) -> pd.DataFrame:
        values = self.arrays[kind].view()
        values.flags.writeable = False
        return pd.DataFrame(values, columns=self.labels[kind], copy=False)


type TableSource = Simulations | xr.DataTree | xr.Dataset | str | os.PathLike


def concatenate(tables: Sequence[Simulations]) -> Simulations:
    """The rows of `tables` in order, with the parameters that all of them have."""
    if not tables or not all(isinstance(table, Simulations) for table in tables):
        raise TypeError("Expected one or more sl.Simulations. Make each with sl.Simulations.load.")
    if len(tables) == 1:
        return tables[0]
    # Hyperparameters may be in one table and not in another, but a statistic may not.
    narrowest = min((x.labels["parameters"] for x in tables), key=len)
    widest = max((x.labels["statistics"] for x in tables), key=len)
    labels = {"parameters": narrowest, "statistics": widest}
    arrays = {
        k: np.concatenate([x.columns(k, names) for x in tables]) for k, names in labels.items()
    }
    labels["arguments"] = names = max((x.labels["arguments"] for x in tables), key=len)
    arrays["arguments"] = np.concatenate(
        [
            x.arrays["arguments"]
            if x.labels["arguments"] == names
            else np.full((len(x), len(names)), np.nan)
            for x in tables
        ]
    )
    for name in ("log_weight", "position"):
        arrays[name] = np.concatenate([x.arrays[name] for x in tables])
    streams: dict[Stream, int] = {}
    numbers = [[streams.setdefault(x, len(streams)) for x in table.streams] for table in tables]
    renumbered = zip(numbers, tables, strict=True)
    arrays["stream"] = np.concatenate(
        [np.array(n, np.int32)[x.arrays["stream"]] for n, x in renumbered]
    )
    return Simulations.from_parts(arrays, labels, list(streams))


def _plain(label: str) -> str:
    return label.replace(", ", ",")


def _some(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - 8} more" if len(labels) > 8 else ""
    return ", ".join(map(repr, labels[:8])) + more


def _read_columns(data: Any, what: str) -> tuple[list[str], np.ndarray]:
    if not isinstance(data, pd.DataFrame | Mapping):
        raise TypeError(
            f"{what} is a {type(data).__name__}. Expected a DataFrame, or a mapping from names to "
            "arrays with one row for each simulation."
        )
    labels: list[str] = []
    columns: list[np.ndarray] = []
    for name, values in data.items():
        array = as_numbers(values, f"{what}[{name!r}]")
        if not array.ndim or not array.size or (columns and len(array) != len(columns[0])):
            raise ValueError(
                f"{what}[{name!r}] has shape {array.shape}. Expected one row for each simulation, "
                "as many as in the other columns."
            )
        labels += element_labels(str(name), array.shape[1:])
        columns.append(array.reshape(len(array), -1))
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(
            f"{what} has the columns {labels}. Expected at least one, and no name twice."
        )
    return labels, np.concatenate(columns, axis=1, dtype=float)


def _read_proposal(proposal: Any, n: int) -> tuple[str, np.ndarray | None]:
    """The stream's proposal, and minus the log density of each row if that is given."""
    if proposal is None:
        return UNKNOWN, None
    if isinstance(proposal, str):
        one_of("proposal", proposal, [PRIOR])
        return PRIOR, None
    log_density = as_numbers(proposal, "proposal").ravel()
    if len(log_density) != n or not np.isfinite(log_density).all():
        raise ValueError(
            f"proposal has {len(log_density):,} numbers. Expected {n:,} finite log densities."
        )
    return KNOWN, -log_density.astype(float)
