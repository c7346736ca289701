"""Call the user's code, and count or explain what it raises."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_synlik.simulation.data import FAILED, is_all_nan
from pymc_synlik.simulation.errors import CallFailed, DeclarationError, SimulatorError
from pymc_synlik.simulation.recipe import NoSimulator, Recipe
from pymc_synlik.simulation.seeds import SeedRange, split_runs
from pymc_synlik.simulation.simulators import Drawn, Params, Simulator, rows_of
from pymc_synlik.simulation.time_limit import Stalled, time_limit

# A predictive draw that fails is drawn again, since the observed data did not fail.
ATTEMPTS = 100

# What is done with the data sets of a call, such as summarising them.
type Finish = Callable[[Drawn], Any]


@dataclass(frozen=True)
class Calls:
    """A simulator under its recipe's `catch` and `timeout`."""

    recipe: Recipe
    simulator: Simulator

    def reporting(self, params: Params, runs: list[SeedRange], finish: Finish) -> Any:
        """Simulate and `finish`. An exception of the user's becomes a `SimulatorError`."""
        if isinstance(self.recipe.simulator, NoSimulator):
            raise self.recipe.simulator.refusal()
        try:
            with np.errstate(all="ignore"):  # Overflows are failures, and those are counted.
                return finish(self.simulator.draw(params, runs))
        except CallFailed as failure:
            raise self._noted(self._explain(failure, params, runs, finish)) from failure.__cause__
        except DeclarationError as error:
            self._noted(error)
            raise

    def surviving(self, params: Params, run: SeedRange, finish: Finish) -> Any:
        """One call, or FAILED if it stalled or raised an exception that counts as a failure."""
        try:
            with time_limit(self.recipe.timeout):
                return self.reporting(params, [run], finish)
        except Stalled:
            return FAILED
        except SimulatorError as error:
            if isinstance(error.__cause__, self.recipe.catch):
                return FAILED
            raise

    def first_success(
        self,
        params: Params,
        seed: int,
        finish: Callable[[Any], Any] = lambda y: y,
        attempts: int = ATTEMPTS,
    ) -> Any:
        """``finish(data set)`` for the first of `attempts` that does not fail, or else FAILED."""

        def finish_one(drawn: Drawn) -> Any:
            y = next(drawn.each())
            return FAILED if y is FAILED or is_all_nan(y) else finish(y)

        for run in split_runs([(seed, attempts)], 1):
            if (result := self.surviving(params, run, finish_one)) is not FAILED:
                return result
        return FAILED

    def _noted[E: Exception](self, error: E) -> E:
        """A summary may have failed only because the simulator returned the wrong shape."""
        shapes = self.simulator.shapes
        if len(shapes) == 1 and self.simulator.size not in shapes and not self.recipe.ragged:
            error.add_note(str(self.simulator.wrong_shape(f"shape {min(shapes)}")))
        return error

    def _explain(
        self, failure: CallFailed, params: Params, runs: list[SeedRange], finish: Finish
    ) -> SimulatorError:
        recipe, cause = self.recipe, failure.__cause__
        rows = rows_of(params, failure.start, failure.stop)
        named = {k: p[0] if len(p) == 1 else p for k, p in zip(recipe.labels, rows, strict=True)}
        with np.printoptions(threshold=12):
            where = ", ".join(f"{label}={value}" for label, value in named.items())
        if not self.simulator.is_batched:
            params, runs = rows, split_runs(runs, 1)[failure.start : failure.stop]
        advice = ""
        if self.simulator.is_batched and "broadcast" in str(cause):
            size = (failure.stop - failure.start, *(self.simulator.size or ()))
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
            partial(self._replay, params, runs, finish),
        )

    def _replay(self, params: Params, runs: list[SeedRange], finish: Finish) -> None:
        try:
            finish(self.simulator.draw(params, runs))
        except CallFailed as failure:
            raise failure.__cause__ or failure from None
