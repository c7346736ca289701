"""One call of a method: its budget, its random streams, its progress, its table and checkpoint."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from pymc.util import RandomGenerator, get_random_generator

from pymc_synlik.methods.fingerprint import fingerprint
from pymc_synlik.methods.stored import resume
from pymc_synlik.methods.verification import Stale, verify
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import fits_in_memory
from pymc_synlik.numerics.progress import progress
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.results.finding import warn
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.checkpoint import Checkpoint, Record, in_json_types
from pymc_synlik.simulation.mistakes import CHECK_COST
from pymc_synlik.simulation.seeds import derive_seed, new_seed
from pymc_synlik.simulation.table import CLOSING, PRIOR, UNKNOWN, Simulations, Stream, concatenate

# Simulations are recorded in slices of about this many seconds. No result depends on it.
_SLICE_SECONDS = 1.0
# The fewest calls of the simulator in a slice that an executor shares out.
_LEAST_SHARED = 32
# A run that keeps its table ends with this many simulations, by which a later run verifies it.
CLOSING_COST = 6


class Run:
    """Every simulation of a method goes through its run.

    A method that takes its random numbers from `stream` can be resumed. It starts again from its
    beginning, and is handed each stored row that has the seed and the point that it asks for.

    Attributes
    ----------
    budget : Budget
        What the method may spend. The checks on the simulator have been set aside from it.
    rng : numpy.random.Generator
        The user's.
    record : Record
        Set by `keep_table`.
    unfinished : list of ndarray
        The first rows of a call of `simulate` that was cut short.
    """

    record: Record

    def __init__(self, problem: Problem, budget: int | None, random_seed: RandomGenerator) -> None:
        self.problem, self.limit, self._is_seeded = problem, budget, random_seed is not None
        self.budget = Budget(np.inf if budget is None else budget - CHECK_COST)
        self.rng = get_random_generator(random_seed, copy=False)
        self.n_failed, self._n_checks = 0, 0
        self.unfinished: list[np.ndarray] = []
        self._calls_per_slice = 1
        self._advance: Callable[[int], None] = lambda count: None
        self._checkpoint: Checkpoint | None = None
        self._rows_to_keep = 0.0
        self._model: str | None = None
        self._used: list[Simulations] = []  # The rows that the method has been given.
        self._saved: list[Simulations] = []  # Those of the checkpoint, and every new one.
        self._stored: dict[int, list[Simulations]] = defaultdict(list)  # The checkpoint's, by seed.
        self._journal: list[np.ndarray] = []

    @property
    def n_simulations(self) -> int:
        """In this call and in those that it resumes, the checks on the simulator included."""
        return self.budget.spent + self.n_checks

    @property
    def n_checks(self) -> int:
        return self._n_checks or max(engine.n_checks for engine in self.problem.engines)

    def new_seed(self) -> int:
        return new_seed(self.rng)

    @contextmanager
    def working(self, description: str, progressbar: bool) -> Iterator[None]:
        """Show progress and keep BLAS on one thread. Save first, and last however it ends."""
        engine = self.problem.engines[0]
        self._save()
        try:
            with progress(description, self.limit, progressbar) as advance, one_blas_thread():
                engine.progress = self._advance = advance
                yield
        finally:
            engine.progress, self._advance = None, lambda count: None
            self._save()

    @contextmanager
    def on(self, problem: Problem, budget: float) -> Iterator["Run"]:
        """A run on another reading of the model, which takes up to `budget` of this one's."""
        other = Run(problem, int(budget) if budget < np.inf else None, self.rng)
        try:
            yield other
        finally:
            self.budget.spend(other.n_simulations)

    # Simulating.

    def simulate(
        self,
        thetas: np.ndarray,
        seed: int,
        proposal: str = UNKNOWN,
        *,
        points: np.ndarray | None = None,
        log_weight: np.ndarray | None = None,
    ) -> np.ndarray:
        """One summary for each row of `thetas`, in slices so that an interruption costs little.

        The rest is for the table: the law that proposed them, and their whole `points`.
        """
        self.budget.require(n := len(thetas))
        problem, sizes = self.problem, self.problem.batch_sizes(thetas[0])
        stream = self._stream(proposal, seed, n, sizes)
        self.unfinished = slices = []
        done, unit = 0, math.lcm(*sizes)

        def as_table(rows: np.ndarray, first: int) -> Simulations:
            part = slice(first, first + len(rows))
            whole = None if points is None else points[part]
            weights = None if log_weight is None else log_weight[part]
            return self._as_table(stream, thetas[part], rows, first, whole, weights)

        self._adopt_journal(n, as_table)
        while (stored := self._recall(seed, thetas, done, is_replicate=False)) is not None:
            slices.append(stored.arrays["statistics"])
            done, last = done + len(stored), stored.streams[0]
            # Under a new `catch`, calls are counted from here.
            stream = last if last.batch_sizes == sizes else replace(stream, start=done)
        while done < n:
            calls, start = self._next_slice(unit), time.monotonic()
            rows = problem.simulate(thetas[done : done + calls * unit], seed, done)
            rate = len(rows) / unit / max(time.monotonic() - start, 1e-9)
            self._calls_per_slice = int(min(4 * calls, rate * _SLICE_SECONDS))
            self.budget.spend(len(rows))
            slices.append(rows)
            self._add(rows, partial(as_table, rows, done))
            done += len(rows)
        self.unfinished = []
        return slices[0] if len(slices) == 1 else np.concatenate(slices)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        """n summaries at one θ. The same seed gives common random numbers at every θ."""
        del self._journal[:1]
        thetas = np.broadcast_to(theta, (n, len(theta)))
        if (stored := self._recall(seed, thetas, 0, is_replicate=True)) is not None:
            return stored.arrays["statistics"]
        self.budget.spend(n)
        rows = self.problem.replicate(theta, n, seed)

        def as_table() -> Simulations:
            stream = self._stream("one point", seed, n, self.problem.batch_sizes(theta))
            return self._as_table(replace(stream, is_replicate=True), thetas, rows, 0, None, None)

        self._add(rows, as_table)
        return rows

    def close(self, thetas: np.ndarray) -> None:
        """Simulate at a few of `thetas`, which lie in the posterior, for a later run to verify."""
        count = int(min(CLOSING_COST, len(thetas), self.budget.left))
        if count > 0 and self.problem.has_simulators:
            self.simulate(thetas[:count], new_seed(self.stream("closing", self.stage)), CLOSING)

    def _next_slice(self, unit: int) -> int:
        """How many calls: at most an eighth of the work so far, which is all that can be lost."""
        least = _LEAST_SHARED if self.problem.has_executor else 1
        return max(min(self._calls_per_slice, self.n_simulations // (8 * unit)), least)

    # The table and the checkpoint.

    def keep_table(
        self,
        settings: Mapping[str, Any],
        checkpoint: str | os.PathLike | None,
        *,
        most_rows: float = np.inf,
        whole_points: bool = False,
        given: Simulations | None = None,
    ) -> None:
        """Record the simulations from here on, and take up those of the checkpoint.

        Parameters
        ----------
        settings : dict
            What a checkpoint must share with this run, besides the model.
        most_rows : float
            How many rows `table` need hold.
        whole_points : bool
            Whether the table has all the prior's variables, and not only θ.
        given : Simulations, optional
            A table that the method also learns from. The new rows must not repeat its seeds.
        """
        problem, entropy, traits = self.problem, self.new_seed(), fingerprint(self.problem)
        if given is not None:
            entropy = derive_seed(entropy, checksum := given.checksum())
            settings = {**settings, "table": checksum}
        identity = {**traits, "table": None, **settings}
        identity["random_seed"] = entropy if self._is_seeded else None
        self._model, self._rows_to_keep = json.dumps(traits), most_rows
        self._layout = problem.prior.layout if whole_points else problem.parameters
        self.record = Record(in_json_types(identity), entropy)
        if checkpoint is not None:
            width = self._layout.size + len(problem.column_names)
            fits_in_memory("The checkpoint", (self.limit or 0) * width, "Lower budget, or drop it.")
            self._checkpoint = Checkpoint(checkpoint, warn)
            if (found := resume(self._checkpoint, problem, self.record, self.limit)) is not None:
                self._take_up(*found)
        if self.limit is not None and self.record.budgets[-1:] != [self.limit]:
            self.record.budgets.append(self.limit)
            self.record.stage_starts.append(sum(map(len, self._saved)))

    def stream(self, *labels: str | int) -> np.random.Generator:
        """A generator that depends on the run's seed and `labels` alone."""
        return np.random.Generator(np.random.SFC64(derive_seed(self.record.entropy, *labels)))

    @property
    def stage(self) -> int:
        """How many times the checkpoint's budget has been raised."""
        return len(self.record.budgets) - 1

    @property
    def table(self) -> Simulations:
        """The rows that the method has been given, up to about `most_rows`."""
        return self._joined(self._used)

    @property
    def saved(self) -> Simulations:
        """The rows of the checkpoint."""
        self._saved = [self._joined(self._saved)]
        return self._saved[0]

    def stored_points(self, seed: int) -> np.ndarray:
        """The θ that the checkpoint has for this seed. Another machine may have chosen others."""
        return self._thetas(self._joined(self._stored.get(seed, [])))

    def take_earlier_stages(self) -> Simulations:
        """Count the rows from before the budget was last raised as spent, with no replay."""
        rows = self.saved.take(slice(self.record.stage_starts[-1]))
        self._count(rows)
        return rows

    def add(self, rows: Simulations, **state: np.ndarray) -> None:
        """Put rows that were simulated elsewhere, and what came of them, in the checkpoint."""
        self._saved.append(rows)
        self.record.state |= state
        self._save(only_if_due=True)

    def stale(self, what: str) -> ValueError:
        """The error for a checkpoint that a method finds to differ in `what`."""
        assert self._checkpoint is not None
        return self._checkpoint.refusal(f"is from another run, which differs in: {what}")

    def _take_up(self, record: Record, table: Simulations) -> None:
        self.record, self._saved, self._n_checks = record, [table], record.n_checks or 0
        for rows in table.unbroken_parts():
            if (seed := rows.streams[0].seed) is not None:
                self._stored[seed].append(rows)
        if "counts" in record.state:
            self._inherit(table, record.state)

    def _inherit(self, table: Simulations, state: Arrays) -> None:
        """Go on from a checkpoint of format 1, whose count included its checks and probes."""
        count, self.n_failed = state["counts"].tolist()
        self.budget.spent = max(count - CHECK_COST - CLOSING_COST, 0)
        self._n_checks = CHECK_COST
        self._used.append(table.take(table.where(lambda x: x.seed is None and x.proposal == PRIOR)))
        journal = table.take(table.where(lambda x: x.seed is None and x.proposal == UNKNOWN))
        entries = np.split(journal.arrays["statistics"], np.cumsum(state["journal_lengths"]))
        self._journal = entries[:-1]

    def _adopt_journal(self, n: int, as_table: Callable[[np.ndarray, int], Simulations]) -> None:
        """Format 1 stored its last statistics without points. They count if they repeat."""
        entries, self._journal = self._journal, []
        entries = [x for x, end in zip(entries, accumulate(map(len, entries))) if end <= n]  # noqa: B905
        if not entries:
            return
        rows = as_table(np.concatenate(entries), 0)
        if (seed := rows.streams[0].seed) is not None and seed not in self._stored:
            with suppress(Stale):
                if verify(self.problem, rows, Budget()):
                    self._stored[seed].append(rows)
                    self._saved.append(rows)

    def _recall(
        self, seed: int, thetas: np.ndarray, first: int, is_replicate: bool
    ) -> Simulations | None:
        """Stored rows with this seed at these points, from position `first` on."""
        for rows in self._stored.get(seed, ()):
            stream = rows.streams[0]
            found = (stream.is_replicate, stream.stop, rows.arrays["position"][0])
            if found != (is_replicate, len(thetas), first):
                continue
            if np.allclose(
                self._thetas(rows), thetas[first : first + len(rows)], rtol=1e-9, atol=0
            ):
                self._count(rows)
                return rows
        return None

    def _count(self, rows: Simulations) -> None:
        self.budget.spend(len(rows))
        self.n_failed += self.problem.count_failed(rows.arrays["statistics"])
        self._used.append(rows)
        self._advance(len(rows))

    def _add(self, rows: np.ndarray, as_table: Callable[[], Simulations]) -> None:
        self.n_failed += self.problem.count_failed(rows)
        if self._checkpoint is not None or self._rows_to_keep > 0:
            self._used.append(table := as_table())
            self._rows_to_keep -= 0 if table.streams[0].is_replicate else len(table)
            if self._checkpoint is not None:
                self.add(table)

    def _stream(self, proposal: str, seed: int, n: int, sizes: tuple[int, ...]) -> Stream:
        return Stream(proposal, int(seed), 0, int(n), sizes, model=self._model)

    def _as_table(
        self,
        stream: Stream,
        thetas: np.ndarray,
        rows: np.ndarray,
        first: int,
        points: np.ndarray | None,
        log_weight: np.ndarray | None,
    ) -> Simulations:
        problem, layout = self.problem, self._layout
        if points is None:
            points = np.full((len(thetas), layout.size), np.nan)
            points[:, layout.positions(problem.parameters.names)] = thetas
        return Simulations.of(
            stream,
            layout.labels,
            points,
            problem.column_names,
            rows,
            first=first,
            log_weight=log_weight,
            arguments=problem.argument_columns(thetas),
        )

    def _thetas(self, table: Simulations) -> np.ndarray:
        return table.columns("parameters", self.problem.parameters.labels)

    def _joined(self, parts: list[Simulations]) -> Simulations:
        if parts:
            return concatenate(parts)
        labels, names = self._layout.labels, self.problem.column_names
        points, rows = np.empty((0, len(labels))), np.empty((0, len(names)))
        return Simulations.of(Stream(UNKNOWN), labels, points, names, rows)

    def _save(self, only_if_due: bool = False) -> None:
        if self._checkpoint is not None and (self._checkpoint.is_due or not only_if_due):
            self.record.n_checks = self.n_checks
            self._checkpoint.save(self.record, lambda: self.saved)
