"""What a likelihood term knows beyond its place in the graph."""

import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.model.differentiable import Gradients
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.pickling import require_picklable
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import SeedRange, derive_seed

_log = logging.getLogger("pymc")

# The current point, the proposed one, and one to spare for a value that differs in its last bit.
_REMEMBERED = 3


def default_n_sims(d: int) -> int:
    """The default simulations per estimate for d statistics: 10 d, and at least 100."""
    return max(100, 10 * d)


def noise_blocks(d: int, n_sims: int, robust: bool = False) -> int:
    """Into how many blocks, each with a seed of its own, an estimate's simulations are split.

    For Gaussian summaries the variance of the log plug-in density is about d(d + 3) / 2(m − d).
    Redrawing one block of G at a step divides the variance of the acceptance ratio by G. Blocks
    cost a simulator call each and slow the noise's own mixing, so a quiet estimate has one.
    A robust term is for data far out in the tail, where the estimate is never quiet.
    """
    variance = d * (d + 3) / (2 * max(n_sims - d, 1))
    if robust:
        variance = max(variance, 3.5)
    return 1 if variance < 1 else max(1, min(math.ceil(1.3 * variance), 16, n_sims // 10))


class Batch(NamedTuple):
    """The (m, d) summaries of one estimate. They may be remembered, so never write to them."""

    point: tuple
    keys: tuple[int, ...]
    rows: np.ndarray


class Term:
    """A recipe with its settings, and a memory of its latest simulations.

    Ops refer to it, so all functions compiled from one model share that memory, and a step on
    other variables triggers no simulation.
    """

    def __init__(
        self,
        recipe: Recipe,
        engine: Engine,
        n_sims: int,
        estimator: Estimator,
        executor: Executor | None = None,
        n_blocks: int = 1,
        robust: Kind | None = None,
        gradients: Gradients | None = None,
    ) -> None:
        self.recipe, self.name, self.n_sims, self.estimator = recipe, recipe.name, n_sims, estimator
        self.block_sizes = [(n_sims + block) // n_blocks for block in range(n_blocks)]
        self.robust, self.gradients = robust, gradients
        self._engine = engine
        self._executor, self._owner = executor, None if executor is None else os.getpid()
        self._memory: list[Batch] = []

    def __getstate__(self) -> dict:
        require_picklable(self.name, self.recipe)
        return self.__dict__ | {"_executor": None, "_memory": []}

    @property
    def executor(self) -> Executor | None:
        """The user's executor, in the process that owns it. A copy of it would deadlock."""
        if self._owner is None or self._owner == os.getpid():
            return self._executor
        _say_executor_unused(self.name)
        return None

    def engine(self, data: np.ndarray) -> Engine:
        """The engine for these observed data, which `pm.set_data` may have replaced."""
        known = self._engine.data
        if data.shape != known.shape or data.tobytes() != known.tobytes():
            self._engine, self._memory = Engine(self.recipe, data.copy()), []
        return self._engine

    def runs(self, keys: Sequence[int]) -> list[SeedRange]:
        """The seeds of an estimate. Every key starts at 0, so the name and block count too."""
        sizes = enumerate(zip(keys, self.block_sizes, strict=True))
        return [(derive_seed(self.name, block, key), size) for block, (key, size) in sizes]

    def simulated(
        self, params: Sequence[np.ndarray], keys: tuple[int, ...], known: Batch | None = None
    ) -> Batch:
        """The summaries at one point. Blocks that `known` or the memory holds are not redone."""
        point = tuple([(p.shape, p.tobytes()) for p in params])
        held = [batch for batch in (known, *self._memory) if batch and batch.point == point]
        batch = next((batch for batch in held if batch.keys == keys), None)
        if batch is None:
            args, runs = [p[None] for p in params], self.runs(keys)
            stale = [a != b for a, b in zip(keys, held[0].keys, strict=True)] if held else []
            if not all(stale):
                rows, runs = held[0].rows.copy(), list(compress(runs, stale))
                rows[np.repeat(stale, self.block_sizes)] = self._engine.simulate(
                    args, runs, self.executor
                )
            else:
                rows = self._engine.simulate(args, runs, self.executor)
            batch = Batch(point, keys, rows)
        self.remember(batch)
        return batch

    def remember(self, batch: Batch) -> None:
        """Make these the latest simulations."""
        self._memory = [batch, *[b for b in self._memory if b is not batch]][:_REMEMBERED]

    def forget(self) -> None:
        self._memory = []

    def refresh(self) -> None:
        """Begin a new run, before which the globals that the user's code reads may have changed."""
        self._engine.refresh()
        self.forget()


@cache
def _say_executor_unused(name: str) -> None:
    _log.warning(
        "%s: this chain runs in a process of its own, so it simulates there and not on the "
        "executor. Pass cores=1 to send every chain's simulations to the executor.",
        name,
    )
