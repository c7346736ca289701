"""The form in which a term's summary sees data sets, and what the model's variable holds."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_synlik.simulation.data import as_data_set, as_numbers, is_numbers
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.labels import (
    LABELLED,
    LABELLED_ARRAYS,
    in_form_of,
    is_named_tuple,
    labelled_like,
)

type Size = tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class DataForm:
    """By default the data are an array, which the variable holds and the summary sees.

    Attributes
    ----------
    observed : object, optional
        The observed data with their labels, or as any object.
    as_arrays : bool
        Whether the summary sees arrays. If not, it sees what the simulator returns.
    statistics : ndarray, optional
        The observed statistics, if the variable holds those because no array can hold the data.
    size : tuple of int, optional
        In that case, the shape of the observed data, if they have one.
    coords : tuple
        The model's labels for each of the term's `dims`.
    """

    observed: Any = None
    as_arrays: bool = True
    statistics: np.ndarray | None = None
    size: Size = None
    coords: tuple[pd.Index | None, ...] = ()

    def data_set(self, values: np.ndarray) -> Any:
        """The observed data as the summary sees them, when the variable holds `values`."""
        if self.statistics is None:
            array = as_data_set(values)
            return array if self.as_arrays else labelled_like(self.observed, array)
        if self.as_arrays:
            return as_data_set(as_numbers(self.observed, "observed"))
        return self.observed

    def size_of(self, values: np.ndarray) -> Size:
        """The simulator's last argument."""
        return as_data_set(values).shape if self.statistics is None else self.size

    def are_new_statistics(self, values: np.ndarray) -> bool:
        """Whether `pm.observe` has put other statistics in the place of the observed ones."""
        return self.statistics is not None and not np.array_equal(values, self.statistics)


def size_of(data: Any) -> Size:
    """The shape of a data set, with a single column as a vector, or None if it has none."""
    if is_numbers(data):
        return as_data_set(as_numbers(data, "data")).shape
    shape = getattr(data, "shape", None)
    return shape if isinstance(shape, tuple) else None


def choose_form(
    observed: Any,
    summary: Callable | ReadySummary | None,
    *,
    is_ragged: bool,
    must_hold_data: bool,
    try_simulator: Callable[[Size], Any],
    summarise: Callable[[Any, bool], np.ndarray],
) -> DataForm:
    """The form of a term, from its observed data and, where those leave doubt, one simulation.

    Parameters
    ----------
    must_hold_data : bool
        Whether the variable must hold the data themselves, as `pm.Data` does.
    try_simulator : callable
        Gives one simulation for a size, or None if there is none to be had.
    summarise : callable
        Gives the statistics of a data set, told whether it is an array.
    """
    size, is_array = size_of(observed), is_numbers(observed)
    observed = deepcopy(observed)

    def finished(form: DataForm, holds_statistics: bool) -> DataForm:
        """Raises whatever the summary raises on the observed data in this form."""
        as_statistics = replace(form, statistics=np.empty(0), size=size)
        statistics = summarise(as_statistics.data_set(np.empty(0)), form.as_arrays)
        if holds_statistics and not (must_hold_data and is_array):
            return replace(as_statistics, statistics=statistics)
        is_labelled = isinstance(form.observed, LABELLED_ARRAYS) or is_named_tuple(form.observed)
        return form if is_labelled else DataForm()

    def as_arrays(sample: Any = None) -> DataForm:
        return finished(DataForm(observed), is_ragged or _differs(sample, size))

    def as_returned(sample: Any) -> DataForm:
        seen = observed if sample is None else in_form_of(sample, observed)
        stays_array = is_array and isinstance(seen, LABELLED_ARRAYS) and not _differs(sample, size)
        is_table = isinstance(seen, pd.DataFrame)
        return finished(DataForm(seen, as_arrays=False), is_ragged or is_table or not stays_array)

    if summary is None:
        return as_returned(None) if isinstance(observed, dict) else as_arrays()
    if isinstance(summary, ReadySummary):
        return as_arrays()
    if not is_array:
        is_container = isinstance(observed, (dict, list, tuple, *LABELLED))
        return as_returned(try_simulator(size) if is_container else None)
    if isinstance(observed, np.ndarray) or not size:
        return _first_that_works(as_arrays, lambda: as_returned(try_simulator(size)))
    sample = try_simulator(size)
    forms = [lambda: as_arrays(sample), lambda: as_returned(sample)]
    if sample is None or (_is_bare(sample) and not is_ragged and not _differs(sample, size)):
        return _first_that_works(*forms)
    return forms[0]() if isinstance(sample, np.ndarray) else _first_that_works(*reversed(forms))


def _differs(sample: Any, size: Size) -> bool:
    return sample is not None and size_of(sample) != size


def _is_bare(sample: Any) -> bool:
    """Whether it is an array or nested lists, with no labels."""
    if isinstance(sample, list | tuple):
        return not sample or _is_bare(sample[0])
    return isinstance(sample, np.ndarray) or np.isscalar(sample)


def _first_that_works(first: Callable[[], DataForm], second: Callable[[], DataForm]) -> DataForm:
    """A summary that is written for one form fails on the other, in any number of ways."""
    try:
        return first()
    except Exception as error:
        try:
            return second()
        except Exception:
            raise error from error.__cause__
