"""One piece of work: simulate, put in the gaps, apply the condition, summarise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_synlik.numerics.options import between, whole_number
from pymc_synlik.simulation.data import as_data_set
from pymc_synlik.simulation.errors import CallFailed, DeclarationError, SimulatorError
from pymc_synlik.simulation.forms import Batched, Differentiable, ReadySummary
from pymc_synlik.simulation.seeds import SeedRange, split_runs
from pymc_synlik.simulation.simulators import Params, Simulator, check_signature, rows_of
from pymc_synlik.simulation.statistics import Statistics
from pymc_synlik.simulation.time_limit import Stalled, require_alarm, time_limit

# A predictive draw that fails is drawn again, since the observed data did not fail.
_PREDICTIVE_ATTEMPTS = 100


@dataclass(frozen=True)
class NoSimulator:
    """Stands in for the simulator of a term that was declared with None."""

    name: str

    def refusal(self) -> DeclarationError:
        return DeclarationError(
            f"{self.name} has no simulator, so it can only learn from a table. Call "
            "sl.sample_emulated(0, table=...) or sl.sample_abc(table=...), or give it a simulator."
        )

    def __call__(self, *_: Any) -> None:
        raise self.refusal()


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a user declares about simulating one term. `SyntheticLikelihood` explains each."""

    name: str
    simulator: Callable
    labels: tuple[str, ...]
    summary: Callable | ReadySummary | None = None
    given: Callable | None = None
    catch: tuple[type[Exception], ...] = ()
    timeout: float | None = None
    batch_size: int | None = None

    @classmethod
    def declared(
        cls,
        name: str,
        simulator: Any,
        labels: tuple[str, ...],
        summary: Callable | ReadySummary | None = None,
        given: Callable | None = None,
        catch: type[Exception] | Sequence[type[Exception]] = (),
        timeout: float | None = None,
        batch_size: int | None = None,
    ) -> "Recipe":
        """A recipe from a user's options, each checked."""
        if simulator is None:
            simulator = NoSimulator(name)
        elif not isinstance(simulator, Differentiable):
            check_signature(name, simulator, labels)
        for option, fn in (("summary", summary), ("given", given)):
            if not (fn is None or callable(fn) or isinstance(fn, ReadySummary)):
                raise TypeError(f"{name}: {option} is {fn!r}. Expected a function of one data set.")
        types = tuple(catch) if isinstance(catch, list | tuple) else (catch,)
        if not all(isinstance(t, type) and issubclass(t, Exception) for t in types):
            raise TypeError(f"catch is {catch!r}. Expected exception types, such as (ValueError,).")
        if timeout is not None:
            timeout = between("timeout", timeout, 0, np.inf)
            require_alarm()
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        return cls(name, simulator, labels, summary, given, types, timeout, batch_size)


class Pipeline:
    """A recipe bound to the observed data. This is all that travels to a worker.

    With `raw`, the result holds whole flattened data sets, gaps included, in place of summaries.
    """

    def __init__(self, recipe: Recipe, observed: np.ndarray, raw: bool = False) -> None:
        data = as_data_set(observed)
        self.recipe, self.raw = recipe, raw
        self.simulator = Simulator(recipe.name, recipe.simulator, data.shape)
        self.statistics = Statistics(recipe.name, recipe.summary, data)
        self.gaps = np.isnan(data) if np.isnan(data).any() else None
        self.width = data.size if raw else len(self.statistics.names)
        self.isolates_calls = bool(recipe.catch) or recipe.timeout is not None
        self._condition = None
        if recipe.given is not None:
            self._condition = Statistics(recipe.name, recipe.given, data)
            if self._condition.observed.tolist() != [1]:
                raise DeclarationError(
                    f"{recipe.name}: given returned {self._condition.observed} for the observed "
                    "data. Expected a single True: condition on an event that did happen."
                )

    def __call__(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        """One row for each seed in `runs`, holding NaN where the simulation failed."""
        if not self.isolates_calls:
            return self.in_one_call(params, runs)
        # One call for each simulation, so that a failure takes no other down with it.
        singles = split_runs(runs, 1)
        out = np.full((len(singles), self.width), np.nan)
        for i, run in enumerate(singles):
            if (row := self._surviving(rows_of(params, i, i + 1), run, self.summaries)) is not None:
                out[i] = row[0]
        return out

    def in_one_call(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        """The rows as they are with no `catch` or `timeout`."""
        return self._reporting(params, runs, self.summaries)

    def count_failed(self, rows: np.ndarray) -> int:
        if self.raw and self.gaps is not None:
            rows = rows[:, ~self.gaps.ravel()]
        finite = np.isfinite(rows)
        return 0 if finite.all() else len(rows) - int(finite.all(axis=1).sum())

    def run(self, params: Params, runs: list[SeedRange]) -> tuple[np.ndarray, bool]:
        """The rows, and whether this copy of the simulator has ever drawn from its generator."""
        return self(params, runs), self.simulator.drew_noise

    def predict(self, params: Params, seed: int, dtype: np.dtype) -> np.ndarray:
        """One data set, with the gaps but not the condition, rounded if `dtype` is an integer."""
        for run in split_runs([(seed, _PREDICTIVE_ATTEMPTS)], 1):
            y = self._surviving(params, run, lambda data: data)
            if y is not None and dtype.kind == "f" and not np.isnan(y).all():
                return np.where(False if self.gaps is None else self.gaps, np.nan, y[0])
            if y is not None and np.isfinite(y).all():
                return np.rint(y[0]).astype(dtype)
        if dtype.kind == "f":
            return np.full(self.simulator.shape, np.nan)
        raise SimulatorError(
            f"{self.recipe.name}: {_PREDICTIVE_ATTEMPTS} simulations in a row failed at "
            f"{[p[0] for p in params]}, and integer draws cannot hold NaN. Pass observed as floats."
        )

    def _surviving(self, params: Params, run: SeedRange, finish: Callable) -> np.ndarray | None:
        """One call, or None if it stalled or raised an exception that counts as a failure."""
        try:
            with time_limit(self.recipe.timeout):
                return self._reporting(params, [run], finish)
        except Stalled:
            return None
        except SimulatorError as error:
            if isinstance(error.__cause__, self.recipe.catch):
                return None
            raise

    def _reporting(self, params: Params, runs: list[SeedRange], finish: Callable) -> np.ndarray:
        if isinstance(self.recipe.simulator, NoSimulator):
            raise self.recipe.simulator.refusal()
        try:
            with np.errstate(all="ignore"):  # Overflows are failures, and those are counted.
                return finish(self.simulator.draw(params, runs))
        except CallFailed as failure:
            raise self._explain(failure, params, runs) from failure.__cause__

    def summaries(self, data: np.ndarray) -> np.ndarray:
        """The rows for a batch of simulated data sets, which may be overwritten."""
        failed = self._failed(data)
        if self.gaps is not None:
            data = np.where(self.gaps, np.nan, data)
        if self._condition is not None:
            failed |= self._apply(self._condition, data.copy(), failed)[:, 0] != 1
        if self.raw:
            return np.where(failed[:, None], np.nan, data.reshape(len(data), -1))
        return self._apply(self.statistics, data, failed)

    def _failed(self, data: np.ndarray) -> np.ndarray:
        """Data sets that a summary must not see: all NaN, or with NaN that it would skip."""
        skips = self.raw or isinstance(self.recipe.summary, ReadySummary)
        telling = data if skips or self.gaps is not None else data.reshape(len(data), -1)[:, 0]
        if data.dtype.kind != "f" or not np.isnan(telling.min()):
            return np.zeros(len(data), bool)
        missing = np.isnan(data) if self.gaps is None else np.isnan(data[:, ~self.gaps])
        return (np.any if skips else np.all)(missing.reshape(len(data), -1), axis=1)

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

    def _explain(
        self, failure: CallFailed, params: Params, runs: list[SeedRange]
    ) -> SimulatorError:
        recipe, cause = self.recipe, failure.__cause__
        rows = rows_of(params, failure.start, failure.stop)
        named = {k: p[0] if len(p) == 1 else p for k, p in zip(recipe.labels, rows, strict=True)}
        with np.printoptions(threshold=12):
            where = ", ".join(f"{label}={value}" for label, value in named.items())
        if not self.simulator.is_batched:
            params, runs = rows, split_runs(runs, 1)[failure.start : failure.stop]
        advice = ""
        if isinstance(recipe.simulator, Batched) and "broadcast" in str(cause):
            size = (failure.stop - failure.start, *self.simulator.shape)
            advice = (
                f" The simulator is marked sl.batched, so it gets size={size} and a leading axis "
                f"of length {size[0]} on every parameter: use theta[:, None], or drop the mark."
            )
        return SimulatorError(
            f"{recipe.name}: simulating at {where} raised {type(cause).__name__}: {cause}.{advice}"
            " To repeat the call with the same random numbers, catch this sl.SimulatorError and "
            "call its replay(); after parallel chains it is the __cause__ of PyMC's error. To "
            f"count such calls as failures, pass catch=({type(cause).__name__},) to the term.",
            named,
            partial(self._replay, params, runs),
        )

    def _replay(self, params: Params, runs: list[SeedRange]) -> None:
        try:
            self.summaries(self.simulator.draw(params, runs))
        except CallFailed as failure:
            raise failure.__cause__ or failure from None
