"""One piece of work: simulate, put in the gaps, apply the condition, summarise."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_synlik.simulation.calls import ATTEMPTS, Calls
from pymc_synlik.simulation.data import FAILED, as_data_set, is_all_nan, is_numbers
from pymc_synlik.simulation.errors import CallFailed, DeclarationError, SimulatorError
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.gaps import GapsDiffer, ambiguous_gaps, find_gaps, with_gaps
from pymc_synlik.simulation.labels import LABELLED_ARRAYS, aligner, as_array_like
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import SeedRange, split_runs
from pymc_synlik.simulation.simulators import Drawn, Params, Simulator, rows_of
from pymc_synlik.simulation.statistics import Statistics


class Piece(NamedTuple):
    """Rows, and what the copy of the simulator that made them has shown so far."""

    rows: np.ndarray
    drew_noise: bool
    shapes: set[tuple[int, ...]]


class Pipeline:
    """A recipe bound to the `values` of its variable. This is all that travels to a worker.

    With `raw`, the result holds whole flattened data sets, gaps included, in place of summaries.

    Attributes
    ----------
    data : object
        The observed data as the summary sees them.
    gaps : ndarray or dict, optional
        Theirs, if they have any that simulations are to get.
    """

    def __init__(self, recipe: Recipe, values: np.ndarray, raw: bool = False) -> None:
        name, form = recipe.name, recipe.form
        self.recipe, self.raw = recipe, raw
        self.data = data = form.data_set(values)
        as_array = partial(
            as_array_like,
            name,
            observed=form.observed,
            is_statistics=recipe.summary is None,
            coords=form.coords,
        )
        self.simulator = Simulator(
            name,
            recipe.simulator,
            form.size_of(values),
            as_array if form.as_arrays else None,
            may_vary=recipe.summary is not None,
        )
        self.calls, self._as_array = Calls(recipe, self.simulator), as_array
        self.statistics = Statistics(name, recipe.summary, data, form.as_arrays, form.observed)
        self._align = None if form.as_arrays else aligner(data)
        self.gaps = None if recipe.gaps == "simulated" else find_gaps(data)
        self.width = len(self.statistics.names)
        if raw:
            if not is_numbers(data) or form.are_new_statistics(values):
                raise ValueError(
                    f"{name}: a distance between whole samples needs data that are an array of "
                    "numbers, with one draw in each row. Use a distance between summaries."
                )
            self.sample = as_data_set(as_array(data))
            self.width = self.sample.size
        self._condition = None
        if recipe.given is not None:
            self._condition = Statistics(name, recipe.given, data, form.as_arrays)
            if self._condition.observed.tolist() != [1]:
                raise DeclarationError(
                    f"{name}: given returned {self._condition.observed} for the observed "
                    "data. Expected a single True: condition on an event that did happen."
                )

    def __call__(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        """One row for each seed in `runs`, holding NaN where the simulation failed."""
        if not self.recipe.isolates_calls:
            return self.in_one_call(params, runs)
        singles = split_runs(runs, 1)
        out = np.full((len(singles), self.width), np.nan)
        for i, run in enumerate(singles):
            row = self.calls.surviving(rows_of(params, i, i + 1), run, self._rows)
            if row is not FAILED:
                out[i] = row[0]
        return out

    def in_one_call(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        """The rows as they are with no `catch` or `timeout`."""
        return self.calls.reporting(params, runs, self._rows)

    def run(self, params: Params, runs: list[SeedRange]) -> Piece:
        return Piece(self(params, runs), self.simulator.drew_noise, set(self.simulator.shapes))

    def count_failed(self, rows: np.ndarray) -> int:
        if self.raw:
            rows = rows[:, ~np.isnan(self.sample).ravel()]
        finite = np.isfinite(rows)
        return 0 if finite.all() else len(rows) - int(finite.all(axis=1).sum())

    def _rows(self, drawn: Drawn) -> np.ndarray:
        if drawn.rest is None:
            return self.summaries(drawn.stack)
        first = len(drawn.stack)
        head = self.summaries(drawn.stack) if first else np.empty((0, self.width))
        return np.concatenate([head, self.summaries_of_each(drawn.rest, first)])

    # Arrays of the observed shape, many at once.

    def summaries(self, data: np.ndarray) -> np.ndarray:
        """The rows for a batch of simulated data sets, which may be overwritten."""
        failed = self._failed(data)
        if isinstance(self.gaps, np.ndarray):
            if self.recipe.gaps is None and self.recipe.summary is not None:
                failed = self._own_gaps(data, self.gaps)
            data = np.where(self.gaps, np.nan, data)
        if self._condition is not None:
            failed |= self._apply(self._condition, data.copy(), failed)[:, 0] != 1
        if self.raw:
            return np.where(failed[:, None], np.nan, data.reshape(len(data), -1))
        return self._apply(self.statistics, data, failed)

    @property
    def _fails_on_any_nan(self) -> bool:
        """A ready summary would skip a NaN that stands for a breakdown of the simulator."""
        skips = self.raw or isinstance(self.recipe.summary, ReadySummary)
        return skips and self.recipe.gaps != "simulated"

    def _failed(self, data: np.ndarray) -> np.ndarray:
        """Data sets that a summary must not see: all NaN, or with NaN that it would skip."""
        on_any, gaps = self._fails_on_any_nan, self.gaps
        telling = data if on_any or gaps is not None else data.reshape(len(data), -1)[:, 0]
        if data.dtype.kind != "f" or not np.isnan(telling.min()):
            return np.zeros(len(data), bool)
        missing = np.isnan(data[:, ~gaps] if isinstance(gaps, np.ndarray) else data)
        return (np.any if on_any else np.all)(missing.reshape(len(data), -1), axis=1)

    def _own_gaps(self, data: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Which simulations have other gaps than the data. Those must have failed."""
        missing = np.isnan(data).reshape(len(data), -1)
        differs = missing.any(axis=1) & (missing != gaps.ravel()).any(axis=1)
        if (in_doubt := differs & ~missing.all(axis=1)).any():
            rows = self._apply(self.statistics, data.copy(), ~in_doubt)
            if np.isfinite(rows).all(axis=1).any():
                raise ambiguous_gaps(self.recipe.name)
        return differs

    @staticmethod
    def _apply(statistics: Statistics, data: np.ndarray, failed: np.ndarray) -> np.ndarray:
        if not failed.any():
            return statistics(data)
        out, kept = np.full((len(data), len(statistics.names)), np.nan), np.flatnonzero(~failed)
        try:
            if len(kept):
                out[kept] = statistics(data[kept])
        except CallFailed as failure:
            failure.start, failure.stop = kept[failure.start], kept[failure.stop - 1] + 1
            raise
        return out

    # Any data sets, one at a time.

    def summaries_of_each(self, data_sets: Iterable[Any], first: int = 0) -> np.ndarray:
        """The rows for simulations of any form, the first of which has the number `first`."""
        steps = (self._align, self.gaps, self._condition)
        is_ready = all(step is None for step in steps) and not self._fails_on_any_nan
        prepared = data_sets if is_ready else self._prepared(data_sets, first)
        if self.raw:
            return np.array([self._flattened(y) for y in prepared])
        return self.statistics.of_each(prepared, first)

    def _prepared(self, data_sets: Iterable[Any], first: int) -> Iterator[Any]:
        """Each with the observed order and gaps, or FAILED."""
        align, fails_on_any_nan = self._align, self._fails_on_any_nan and self.recipe.form.as_arrays
        for i, y in enumerate(data_sets, first):
            if y is FAILED:
                yield FAILED
                continue
            if align is not None:
                y = align(y)
            if self.gaps is not None:
                y = self._with_gaps(y, i)
            elif fails_on_any_nan and np.isnan(y).any():
                y = FAILED
            if self._condition is not None and y is not FAILED:
                y = y if self._condition.of_each([_own_copy(y)], i)[0, 0] == 1 else FAILED
            yield y

    def _with_gaps(self, y: Any, i: int) -> Any:
        assert self.gaps is not None
        overrule = self.recipe.gaps == "observed" or self.recipe.summary is None
        try:
            gapped = with_gaps(y, self.gaps, overrule)
        except GapsDiffer:
            if overrule:
                raise DeclarationError(
                    f"{self.recipe.name}: the observed gaps cannot be copied into a simulation of "
                    "another length. Drop them from the observed data, or pass gaps='simulated'."
                ) from None
            if np.isfinite(self.statistics.of_each([y], i)).all():
                raise ambiguous_gaps(self.recipe.name) from None
            return FAILED
        if self._fails_on_any_nan and not self.raw and (np.isnan(gapped) != self.gaps).any():
            return FAILED
        return gapped

    def _flattened(self, y: Any) -> np.ndarray:
        if y is FAILED:
            return np.full(self.width, np.nan)
        if (sample := as_data_set(self._as_array(y))).shape != self.sample.shape:
            raise DeclarationError(
                f"{self.recipe.name}: a distance between whole samples needs simulations of the "
                f"observed shape, {self.sample.shape}, but one had shape {sample.shape}. Use a "
                "distance between summaries."
            )
        return sample.ravel().astype(float)

    # Single draws.

    def data_set(self, params: Params, seed: int) -> Any:
        """One simulation as the summary would see it, or FAILED."""
        return self.calls.first_success(params, seed, lambda y: next(self._prepared([y], 0)), 1)

    def predict(self, params: Params, seed: int, dtype: np.dtype) -> np.ndarray:
        """One value of the model's variable: statistics, or an array with the observed gaps.

        The condition does not apply to an array, and makes statistics NaN where it is not met.
        """
        if self.recipe.form.statistics is not None:
            row = self.calls.first_success(params, seed, lambda y: self.summaries_of_each([y])[0])
            return np.full(self.width, np.nan) if row is FAILED else row
        is_float, size = dtype.kind == "f", self.simulator.size
        y = self.calls.first_success(params, seed, lambda y: y if is_float else _if_finite(y))
        if y is FAILED and is_float:
            return np.full(size or (), np.nan)
        if y is FAILED:
            raise SimulatorError(
                f"{self.recipe.name}: {ATTEMPTS} simulations in a row failed at "
                f"{[p[0] for p in params]}, and integer draws cannot hold NaN. Pass observed as "
                "floats."
            )
        if (array := as_data_set(self._as_array(y))).shape != size:
            raise DeclarationError(
                f"{self.recipe.name}: the simulator returned shape {array.shape}, but a predictive "
                f"draw must have the shape of the observed data, {size}. Pass ragged=True to the "
                "term for draws of the statistics, or call sl.predict for the data sets."
            )
        if not is_float:
            return np.rint(array).astype(dtype)
        gaps = self.gaps is not None and np.isnan(as_data_set(self._as_array(self.data)))
        return np.where(gaps, np.nan, array)

    def summary_of_draw(self, value: np.ndarray) -> np.ndarray:
        """The statistics of a result of `predict`, which are NaN if the condition is not met."""
        form = self.recipe.form
        if form.statistics is not None:
            return value
        y = FAILED if is_all_nan(value) else form.data_set(value.copy())
        return self.summaries_of_each([y])[0]


def _own_copy(y: Any) -> Any:
    """A condition may write to an array or a table. Other objects may be too large to copy."""
    return deepcopy(y) if isinstance(y, (np.ndarray, *LABELLED_ARRAYS)) else y


def _if_finite(y: Any) -> Any:
    return y if np.isfinite(np.asarray(y, float)).all() else FAILED
