"""What every ready summary can do: be called, added, renamed, and applied to changed data."""

import operator
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.rows import as_floats
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.summaries.transforms import Column, Transform, as_transform


class Summary(ReadySummary):
    """A ready summary. Call it on one data set to get a dict of its statistics.

    Attributes
    ----------
    statistics : tuple of str
        The names, in the order of the values.
    """

    def __init__(self, statistics: list[str]) -> None:
        repeated = [name for name, count in Counter(statistics).items() if count > 1]
        if repeated:
            raise ValueError(
                f"The statistics {repeated} occur more than once, and names must differ. "
                "Remove the repeats, or rename one summary with .prefixed('other_')."
            )
        self.statistics = tuple(statistics)

    def names(self, shape: tuple[int, ...]) -> list[str]:
        self.batch(np.empty((0, *shape)))  # An empty batch makes every check of the shape.
        return list(self.statistics)

    def __call__(self, data: ArrayLike) -> dict[str, float]:
        values = self.batch(as_floats(data, "data")[None])[0]
        return dict(zip(self.statistics, values.tolist(), strict=True))

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            raise TypeError(
                f"Only ready summaries can be added, and got {other!r}. To add statistics of "
                "your own, write a function that returns {**ready(y), 'name': value}."
            )
        return Combined([self, other])

    def prefixed(self, prefix: str) -> "Summary":
        """The same summary, with `prefix` before each name.

        Examples
        --------
        >>> import pymc_synlik as sl
        >>> sl.summaries.moments("mean").prefixed("prey_")([1, 3])
        {'prey_mean': 2.0}
        """
        return Combined([self], prefix)

    def of(self, function: Callable, prefix: str | None = None) -> "Summary":
        """The summary of ``function(data)``.

        Parameters
        ----------
        function : callable
            Maps one data set to another. NumPy's elementwise functions, `np.diff`, `np.sort`,
            `np.ravel` and `sl.batched` functions run on a whole batch at once. Where an
            elementwise function is undefined, as the log of −1 is, the statistics are NaN.
        prefix : str, optional
            Put before each name. By default the function's name and an underscore.

        Examples
        --------
        >>> import numpy as np
        >>> import pymc_synlik as sl
        >>> sl.summaries.moments("mean").of(np.diff)([1, 2, 7])
        {'diff_mean': 3.0}
        """
        transform = as_transform(function)
        if prefix is None:
            name = getattr(function, "__name__", "transformed")
            prefix = f"{name.strip('<>')}_"
        return Transformed(self, transform, prefix)

    def column(self, index: int, prefix: str | None = None) -> "Summary":
        """The summary of ``data[:, index]``, its names prefixed by ``column<index>_`` by default.

        Examples
        --------
        >>> import pymc_synlik as sl
        >>> sl.summaries.moments("mean").column(1)([[1, 10], [2, 20]])
        {'column1_mean': 15.0}
        """
        if isinstance(index, str):
            raise TypeError(
                f"The column is {index!r}, but summaries see arrays, which have no names. Pass its "
                f"position, as in .column(0, prefix='{index}_')."
            )
        prefix = f"column{index}_" if prefix is None else prefix
        return Transformed(self, Column(operator.index(index)), prefix)

    @cached_property
    def compiled(self) -> Callable:
        """A `numba.njit` function from one data set to the array of statistics.

        Examples
        --------
        >>> import numba, numpy as np
        >>> import pymc_synlik as sl
        >>> moments = sl.summaries.moments().compiled
        >>> @numba.njit
        ... def dispersion(y):
        ...     mean, variance = moments(y)
        ...     return variance / mean
        >>> dispersion(np.array([1.0, 2.0, 3.0]))
        0.5
        """
        return self._compile()

    @abstractmethod
    def _compile(self) -> Callable:
        """Build the function behind `compiled`."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "compiled"}

    def __repr__(self) -> str:
        return f"<ready summary: {', '.join(self.statistics)}>"


class Combined(Summary):
    """The statistics of several summaries, side by side."""

    def __init__(self, parts: list[Summary], prefix: str = "") -> None:
        super().__init__([prefix + name for part in parts for name in part.statistics])
        self.parts: list[Summary] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, Combined) else [part]

    def batch(self, data: np.ndarray) -> np.ndarray:
        data = np.asarray(data, dtype=float)
        return np.concatenate([part.batch(data) for part in self.parts], axis=1)

    def _compile(self) -> Callable:
        return reduce(_join, [part.compiled for part in self.parts])


class Transformed(Summary):
    """A summary of transformed data."""

    def __init__(self, summary: Summary, transform: Transform, prefix: str = "") -> None:
        super().__init__([prefix + name for name in summary.statistics])
        self.summary, self.transform = summary, transform

    def batch(self, data: np.ndarray) -> np.ndarray:
        values = self.transform.summarise(self.summary.batch, np.asarray(data, dtype=float))
        return values.reshape(len(data), len(self.statistics))

    def _compile(self) -> Callable:
        return self.transform.compile(self.summary.compiled)


def _join(first: Callable, second: Callable) -> Callable:
    return njit(lambda y: _concatenate(first(y), second(y)))


@njit(cache=True)
def _concatenate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate((a, b))
