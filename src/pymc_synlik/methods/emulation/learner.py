"""How an emulated run spends its budget: closing in, fitting finely, and checking."""

from typing import NamedTuple

import numpy as np

from pymc_synlik.methods.emulation.rounds import SETTLED, Rounds
from pymc_synlik.methods.emulation.validation import Check, check
from pymc_synlik.methods.run import CLOSING_COST, Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import successes
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.results.finding import MOST_SHIFT, Finding, Severity
from pymc_synlik.results.wording import roughly
from pymc_synlik.simulation.seeds import new_seed
from pymc_synlik.simulation.table import Simulations

# Shares of the budget: each rough round and all of them together, and the check.
_ROUGH_ROUND, _ROUGH, _CHECK = 0.04, 0.4, 0.2
_FINE_ROUNDS, _REPEATS = 3, 10
# The bound on a posterior mean's error, in posterior sds, past which a budget is too small. The
# bound ignores the fit's shrinkage, and real errors are a half to a quarter of it.
_MOST_ERROR = MOST_SHIFT
# A table must cover all but this share of the posterior, with this many distinct points in it.
_MOST_UNCOVERED, _LEAST_POINTS = 0.03, 20


class Verdict(NamedTuple):
    """The check, if one was made, and what is wrong."""

    check: Check | None
    findings: list[Finding]


class Learner:
    """Divides a run's budget among rounds, given the tables that there already are."""

    def __init__(self, run: Run, tables: list[Simulations]) -> None:
        self.run, self._tables = run, [table for table in tables if len(table)]
        self.rounds = Rounds(run.problem, run.stream("rounds", run.stage), most_rows=run.limit or 0)
        self._total = int(max(run.budget.left - CLOSING_COST, 0))
        n_rows, least = sum(map(len, self._tables)), self.rounds.least
        # New simulations make the better check, but only if there are enough of them.
        self._checks_afresh = not n_rows or self._total >= max(9 * least, n_rows / 2)
        self._share_held_out = 0 if self._checks_afresh else _CHECK
        if n_rows + self._total < 3 * least:
            raise ValueError(
                f"The table has {n_rows:,} usable rows and the budget adds {self._total:,}. This "
                f"model needs at least {3 * least:,} in all, and {10 * least:,} to do well."
            )
        self._n_rounds = 0

    def learn(self) -> Verdict:
        rounds, change, is_near = self.rounds, np.inf, False
        for table in self._tables:
            rounds.add(table.arrays["parameters"], table.arrays["statistics"], self._share_held_out)
        if len(rounds.thetas) >= 3 * rounds.least:
            rounds.close_in()
            for _ in range(2):
                change = rounds.refit(rough=False)
            is_near = not self._uncovered()
            if not is_near and self._total >= 9 * rounds.least:
                rounds.restart()
        stop = self.run.budget.spent + self._total
        if not is_near:
            self._rough_rounds()
        check_size = int(_CHECK * self._total) if self._checks_afresh else 0
        if size := (stop - self.run.budget.spent - check_size) // _FINE_ROUNDS:
            for _ in range(_FINE_ROUNDS):
                change = self._round(size, rough=False)
        verdict = self._check(stop - self.run.budget.spent, change)
        self.run.close(rounds.rng.permutation(rounds.cloud_thetas))
        return verdict

    def _rough_rounds(self) -> None:
        size = max(int(_ROUGH_ROUND * self._total), self.rounds.least)
        for _ in range(int(_ROUGH * self._total) // size):
            if self._round(size, rough=True) <= SETTLED:
                break

    def _round(self, n: int, rough: bool) -> float:
        thetas, _ = self._simulate(n, repeats=1)
        # A few points do not outline a region.
        return self.rounds.refit(rough, thetas if n >= self.rounds.least else None)

    def _simulate(self, n: int, repeats: int) -> tuple[np.ndarray, np.ndarray]:
        thetas, seed = self.rounds.design(n).repeat(repeats, axis=0), new_seed(self.rounds.rng)
        stored = self.run.stored_points(seed)[: len(thetas)]
        thetas[: len(stored)] = stored
        self._n_rounds += 1
        summaries = self.run.simulate(thetas, seed, f"round {self._n_rounds}")
        self.rounds.add(thetas, summaries, self._share_held_out)
        return thetas, summaries

    def _posterior(self) -> np.ndarray:
        return self.rounds.posterior(2000)[:, self.run.problem.positions]

    def _check(self, n_left: int, change: float) -> Verdict:
        """Test the emulator on rows that it has not seen, and then fit it again with them."""
        rounds, design = self.rounds, None
        if self._checks_afresh:
            design, summaries = self._simulate(n_left // _REPEATS, _REPEATS)
            thetas, summaries = (
                design[::_REPEATS],
                summaries.reshape(-1, _REPEATS, summaries.shape[1]),
            )
        else:
            unseen = rounds.near[rounds.held_out[rounds.near]]
            thetas, summaries = rounds.thetas[unseen], rounds.summaries[unseen][:, None]
        found = check(rounds.surrogate, thetas, summaries, self._posterior())
        rounds.held_out[:] = False
        rounds.refit(rough=False, design=design)
        gain = np.sqrt(summaries[..., 0].size / len(rounds.near))
        of_table = self._disagreement() + self._uncovered() if self._tables else []
        return Verdict(found, of_table or _findings(self.run.problem, found, change, gain))

    def _disagreement(self) -> list[Finding]:
        """A table that cannot be simulated again can still be seen to differ from the new rows."""
        rounds, near = self.rounds, self.rounds.near
        residuals = rounds.surrogate.whiten(rounds.thetas[near], rounds.summaries[near])
        is_new = near >= sum(map(len, self._tables))
        old, new = successes(residuals[~is_new]), successes(residuals[is_new])
        if min(len(old), len(new)) < _LEAST_POINTS:
            return []
        gaps = np.abs(new.mean(axis=0) - old.mean(axis=0))
        if gaps.max() < max(MOST_SHIFT, 5 * np.sqrt(1 / len(old) + 1 / len(new))):
            return []
        name = self.run.problem.names[gaps.argmax()]
        text = (
            f"The new simulations disagree with the table: '{name}' "
            f"lies {roughly(gaps.max())} noise sds away."
        )
        return [Finding(Severity.PROBLEM, text, "It is from another simulator, so drop it.")]

    def _uncovered(self) -> list[Finding]:
        """No check on a table's rows can speak for a posterior that lies beyond or between them."""
        rounds, posterior = self.rounds, self._posterior()
        whitening = Whitening.of(posterior)
        known = np.unique(rounds.thetas[rounds.near], axis=0)
        inside = known[whitening.radius(known) <= 2 * whitening.radius(posterior).max()]
        least = min(_LEAST_POINTS, len(np.unique(posterior, axis=0)))
        if (share := rounds.share_uncovered(posterior)) > _MOST_UNCOVERED:
            text = (
                f"The table does not cover the posterior: {share:.0%} of it lies beyond the rows."
            )
        elif len(inside) < least:
            text = f"The table does not cover the posterior: it has {len(inside)} points near it."
        else:
            return []
        step = "Do not trust this posterior. Raise the budget, or simulate at sl.propose's points."
        return [Finding(Severity.PROBLEM, text, step)]


def _findings(problem: Problem, found: Check, change: float, gain: float) -> list[Finding]:
    """`gain` is how much smaller the fit's errors are than the check's, having more simulations."""
    findings = []
    if faults := found.faults(problem.parameters.labels):
        findings.append(
            f"The emulator failed its check: {'; '.join(faults)}. Do not trust this posterior. "
            "Raise the budget, choose smoother summaries, or use pm.sample."
        )
    if (error := gain * found.shift_error.max()) > _MOST_ERROR:
        findings.append(
            "The budget is too small: it leaves the posterior's means uncertain by up to "
            f"{error:.2g} sd. Raise it about {np.ceil((error / 0.15) ** 2):.3g}-fold or use fewer "
            "statistics. If the model cannot match the data, no budget will do."
        )
    elif change > 0.7:
        findings.append(
            "The budget is too small: the posterior was still moving in the last round. Raise it."
        )
    return [Finding(Severity.PROBLEM, text) for text in findings]
