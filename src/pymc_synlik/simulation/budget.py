"""The cap on a call's simulations, and what a search or a check needs of whatever simulates."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

import numpy as np


class OutOfBudget(ValueError):
    """The next simulations would take more than is left."""


class Budget:
    """Counts simulations against `total`. This is the one place where a cap is enforced."""

    def __init__(self, total: float = np.inf) -> None:
        self.total, self.spent, self._held = total, 0, 0.0

    @property
    def left(self) -> float:
        return self.total - self.spent - self._held

    @property
    def is_finite(self) -> bool:
        return self.total < np.inf

    def require(self, count: int) -> None:
        """Raise `OutOfBudget` unless `count` more simulations are allowed."""
        if count > max(self.left, 0):
            raise OutOfBudget(
                f"The budget ran out after {self.spent:,} simulations: the next step takes "
                f"{count:,} more. Raise budget."
            )

    def spend(self, count: int) -> None:
        self.require(count)
        self.spent += count

    def at_most(self, count: float) -> AbstractContextManager[None]:
        """Let the block spend no more than `count` of a finite budget."""
        return self.holding_back(self.left - count if count < np.inf else 0)

    def each_of(self, n_estimates: float, wanted: int, least: int) -> int:
        """Simulations for each of `n_estimates`: `wanted`, or as many down to `least` as fit."""
        return int(np.clip(self.left / n_estimates, min(least, wanted), wanted))

    @contextmanager
    def holding_back(self, count: float) -> Iterator[None]:
        """Keep `count` simulations of a finite budget for after the block."""
        held = self._held
        self._held += max(count, 0) if self.is_finite else 0
        try:
            yield
        finally:
            self._held = held


class Simulates(Protocol):
    """Simulates at given points, within a budget. A `Run` does, and so does an emulator.

    A row of the result is not finite where its simulation failed.
    """

    budget: Budget

    def simulate(self, thetas: np.ndarray, seed: int) -> np.ndarray:
        """One summary for each row of `thetas`."""

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        """n summaries at one θ. The same seed gives common random numbers at every θ."""
