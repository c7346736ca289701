"""How an emulated run spends its budget: closing in, fitting finely, and checking."""

import numpy as np

from pymc_synlik.methods.emulation.rounds import SETTLED, Density, Rounds
from pymc_synlik.methods.emulation.space import ModelSpace
from pymc_synlik.methods.emulation.validation import check
from pymc_synlik.methods.emulation.verdict import (
    MOST_UNEXPLORED,
    Checked,
    Outcome,
    judge,
    uncovered,
)
from pymc_synlik.methods.run import CLOSING_COST, Run
from pymc_synlik.simulation.seeds import new_seed
from pymc_synlik.simulation.table import Simulations

# Shares of the budget: each rough round and all of them together, and the check.
_ROUGH_ROUND, _ROUGH, _CHECK = 0.03, 0.5, 0.2
_REPEATS = 4


class Learner:
    """Divides a run's budget among rounds, given the tables that there already are."""

    def __init__(self, run: Run, tables: list[Simulations], density: Density) -> None:
        self.run, self._tables = run, [table for table in tables if len(table)]
        self.rounds = Rounds(
            ModelSpace(run.problem), run.stream("rounds", run.stage), density, run.limit or 0
        )
        self._total = int(max(run.budget.left - CLOSING_COST, 0))
        self._stop = run.budget.spent + self._total
        n_rows, least = sum(map(len, self._tables)), self.rounds.least
        # New simulations make the better check, but only if there are enough of them.
        self._checks_afresh = not n_rows or self._total >= max(9 * least, n_rows / 2)
        self._share_held_out = 0 if self._checks_afresh else _CHECK
        if n_rows and n_rows + self._total < 3 * least:
            raise ValueError(
                f"The table has {n_rows:,} usable rows and the budget adds {self._total:,}. This "
                f"model needs at least {3 * least:,} in all, and {20 * least:,} to do well."
            )
        self._n_rounds, self._change, self._unexplored = 0, np.inf, 0.0
        self._round_size = max(int(_ROUGH_ROUND * self._total), min(least, self._total // 4))

    def learn(self) -> Outcome:
        if not self._start_from_tables():
            self._rough_rounds()
        self._fine_rounds(int(_CHECK * self._total) if self._checks_afresh else 0)
        checked = self._check_afresh() if self._checks_afresh else self._check_held_out()
        self.rounds.held_out[:] = False
        self.rounds.refit(rough=False)
        outcome = judge(
            self.run.problem, self.rounds, checked, sum(map(len, self._tables)), self._unexplored
        )
        self.run.close(self.rounds.rng.permutation(self.rounds.cloud_thetas))
        return outcome

    @property
    def _left(self) -> int:
        return self._stop - self.run.budget.spent

    def _start_from_tables(self) -> bool:
        """Whether their rows already surround the posterior."""
        rounds, can_start_again = self.rounds, self._total >= 9 * self.rounds.least
        for table in self._tables:
            rounds.add(table.arrays["parameters"], table.arrays["statistics"], self._share_held_out)
        if len(rounds.thetas) < 3 * rounds.least:
            return False
        self._unexplored = rounds.share_unexplored()
        if self._unexplored > MOST_UNEXPLORED and can_start_again:
            self._explore_the_prior()
            return True
        rounds.close_in()
        for _ in range(2):
            self._change = rounds.refit(rough=False)
        is_near = not uncovered(rounds, rounds.rough_posterior()[:, self.run.problem.positions])
        if not is_near and can_start_again:
            rounds.restart()
        return is_near

    def _explore_the_prior(self) -> None:
        """Close in with new rows alone. The tables' would draw every fit to where they lie."""
        held_out = self.rounds.held_out.copy()
        self.rounds.held_out[:], self._unexplored = True, 0.0
        self._rough_rounds()
        self.rounds.held_out[: len(held_out)] = held_out

    def _rough_rounds(self) -> None:
        size = self._round_size
        while size and self._left - size >= (1 - _ROUGH) * self._total:
            self._simulate(size)
            if self.rounds.n_successes < min(self.rounds.least, size):
                continue
            self._change = self.rounds.refit(rough=True)
            if self._change <= SETTLED:
                break

    def _fine_rounds(self, reserve: int) -> None:
        """Two rounds once the cloud has settled, and smaller ones while it moves."""
        is_first = True
        while (left := self._left - reserve) > 0:
            size = left // 4 if self._change > 2 * SETTLED else left // 3 if is_first else left
            size = max(size, self._round_size)
            self._simulate(size if left - size >= self._round_size else left)
            self._change, is_first = self.rounds.refit(rough=False), False

    def _simulate(self, n: int, repeats: int = 1) -> tuple[np.ndarray, np.ndarray]:
        thetas, seed = self.rounds.design(n).repeat(repeats, axis=0), new_seed(self.rounds.rng)
        stored = self.run.stored_points(seed)[: len(thetas)]
        thetas[: len(stored)] = stored
        self._n_rounds += 1
        summaries = self.run.simulate(thetas, seed, f"round {self._n_rounds}")
        self.rounds.add(thetas, summaries, self._share_held_out)
        return thetas[::repeats], summaries.reshape(n, repeats, -1)

    def _check(self, thetas: np.ndarray, summaries: np.ndarray, points: np.ndarray) -> Checked:
        found = check(self.rounds.surrogate, thetas, summaries, points, self.rounds.rng)
        return Checked(found, summaries[..., 0].size, points[:, self.run.problem.positions])

    def _check_afresh(self) -> Checked:
        """Check with half of what is left. The rest checks further, or checks a repaired fit."""
        points = self.rounds.rough_posterior()
        batches = [self._simulate(self._left // (2 * _REPEATS), _REPEATS)]
        if self._has_faults(self._check(*batches[0], points)):
            self._repair()
            points, batches = self.rounds.rough_posterior(), []
        batches.append(self._simulate(self._left // _REPEATS, _REPEATS))
        thetas, summaries = map(np.concatenate, zip(*batches, strict=True))
        return self._check(thetas, summaries, points)

    def _check_held_out(self) -> Checked:
        if not self._has_faults(checked := self._check_unseen_rows()):
            return checked
        self._repair()
        return self._check_unseen_rows()

    def _check_unseen_rows(self) -> Checked:
        rounds = self.rounds
        unseen = rounds.near[rounds.held_out[rounds.near]]
        return self._check(
            rounds.thetas[unseen], rounds.summaries[unseen][:, None], rounds.rough_posterior()
        )

    def _has_faults(self, checked: Checked) -> bool:
        return bool(checked.check.faults(self.run.problem.parameters.labels))

    def _repair(self) -> None:
        """Fit with a richer basis, and again in the region that this leaves."""
        self.rounds.size *= 3
        for _ in range(2):
            self.rounds.refit(rough=False)
