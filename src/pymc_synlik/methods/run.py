"""A run's simulations, recorded so that a rerun takes up where it stopped."""

import copy
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_synlik.methods.checkpoint import Arrays, Checkpoint
from pymc_synlik.methods.fingerprint import differences, fingerprint
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.seeds import derive_seed

# Simulations are recorded in slices of about this many seconds. No result depends on it.
_SLICE_SECONDS = 1.0
# The fewest calls of the simulator in a slice that an executor shares out.
_LEAST_SHARED = 32


@dataclass
class _Page:
    """A state, the count of simulations that led to it, and the simulations since."""

    state: Callable[[], Arrays]
    count: int
    journal: list[np.ndarray] = field(default_factory=list)
    cursor: int = 0  # The entries before it have been given to the method.


class Ledger:
    """Stands between a method and `Problem`, and keeps its checkpoint.

    A checkpoint holds the method's last `commit` and every simulation since. A rerun starts from
    `restored` and is given those simulations again. So a method resumes exactly if it takes its
    random numbers from `rng` and its simulations from here. One that never commits is replayed
    from its start.

    Attributes
    ----------
    fingerprint : dict
        The model's. Making it takes `PROBE_COST` simulations.
    restored : dict of arrays
        The state that was last committed, which is empty in a new run.
    unfinished : list of ndarray
        The first rows of a call of `simulate` that was cut short.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Mapping[str, Any],
        is_seeded: bool,
        path: str | os.PathLike | None = None,
    ) -> None:
        self.problem, self._entropy = problem, problem.new_seed()
        self.fingerprint = fingerprint(problem)
        self._page, self._failed_before = _Page(dict, problem.n_simulations), 0
        self.restored: Arrays = {}
        self.unfinished: list[np.ndarray] = []
        self._size, self._checkpoint = 1, None
        if path is not None:
            seed = {"random_seed": self._entropy if is_seeded else None}
            self._checkpoint = Checkpoint(
                path, {**self.fingerprint, **settings, **seed}, differences
            )
            if (arrays := self._checkpoint.load()) is not None:
                self._restore(arrays)

    @property
    def n_simulations(self) -> int:
        """Those that the method has been given, in this run and the runs that it resumes."""
        page = self._page
        return page.count + sum(map(len, page.journal[: page.cursor]))

    @property
    def n_failed(self) -> int:
        return self._failed_before + self.problem.n_failed

    def rng(self, *labels: str | int) -> np.random.Generator:
        """A generator that depends on the run's seed and `labels` alone."""
        return np.random.Generator(np.random.SFC64(derive_seed(self._entropy, *labels)))

    def commit(self, state: Callable[[], Arrays]) -> None:
        """Say that ``state()`` sums up all the work so far. It is called only to save."""
        page = self._page
        self._page = _Page(state, self.n_simulations, page.journal[page.cursor :])

    def simulate(self, thetas: np.ndarray, seed: int) -> np.ndarray:
        """As `Problem.simulate`, in slices short enough that an interruption costs little."""
        batch_size, done = self.problem.batch_size(thetas[0]), 0
        least = _LEAST_SHARED if self.problem.has_executor else 1
        self.unfinished = slices = []
        while done < len(thetas):
            if (rows := self._replay()) is None:
                most = self.n_simulations // (8 * batch_size)
                calls, start = max(min(self._size, most), least), time.monotonic()
                rows = self.problem.simulate(thetas[done : done + calls * batch_size], seed, done)
                rate = len(rows) / batch_size / max(time.monotonic() - start, 1e-9)
                self._size = int(min(4 * calls, rate * _SLICE_SECONDS))
                self._record(rows)
            slices.append(rows)
            done += len(rows)
        self.unfinished = []
        return slices[0] if len(slices) == 1 else np.concatenate(slices)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        """As `Problem.replicate`."""
        if (rows := self._replay()) is None:
            self._record(rows := self.problem.replicate(theta, n, seed))
        return rows

    def as_problem(self, label: str) -> Problem:
        """The problem, with its simulations and random numbers taken from here."""
        problem = copy.copy(self.problem)
        vars(problem).update(rng=self.rng(label), simulate=self.simulate, replicate=self.replicate)
        return problem

    @contextmanager
    def working(self, description: str, total: int | None, progressbar: bool) -> Iterator[None]:
        """As `Problem.working`, with a save at the start and at the end, however that comes."""
        self._save()
        try:
            with self.problem.working(description, total, progressbar):
                self._advance(self.n_simulations)
                yield
        finally:
            self._save()

    def _advance(self, n: int) -> None:
        if (progress := self.problem.engines[0].progress) is not None:
            progress(n)

    def _replay(self) -> np.ndarray | None:
        page = self._page
        if page.cursor == len(page.journal):
            return None
        page.cursor += 1
        self._advance(len(rows := page.journal[page.cursor - 1]))
        return rows

    def _record(self, rows: np.ndarray) -> None:
        self._page.journal.append(rows)
        self._page.cursor += 1
        self.save_if_due()

    def save_if_due(self) -> None:
        if self._checkpoint is not None and self._checkpoint.is_due:
            self._save()

    def _save(self) -> None:
        if self._checkpoint is None:
            return
        page = self._page
        arrays = {f"state.{name}": value for name, value in page.state().items()}
        arrays["counts"] = np.array([self._entropy, page.count, self.n_failed])
        arrays["lengths"] = np.array([len(rows) for rows in page.journal], int)
        arrays["journal"] = np.concatenate(page.journal or [np.empty((0, 0))])
        self._checkpoint.save(arrays)

    def _restore(self, arrays: Arrays) -> None:
        self._entropy, count, n_failed = arrays["counts"].tolist()
        self._failed_before = n_failed - self.problem.n_failed
        state = {k.removeprefix("state."): v for k, v in arrays.items() if k.startswith("state.")}
        journal = np.split(arrays["journal"], np.cumsum(arrays["lengths"]))[:-1]
        self.restored, self._page = state, _Page(lambda: state, count, journal)
