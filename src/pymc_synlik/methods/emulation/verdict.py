"""Whether an emulated posterior can be trusted, and if not, why."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.stats import ks_2samp

from pymc_synlik.methods.emulation.rounds import LEAST_TAIL, Rounds
from pymc_synlik.methods.emulation.surrogate import Surrogate
from pymc_synlik.methods.emulation.validation import Check, FitError, fit_error
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import successes
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.results.finding import MOST_SHIFT, Finding, Severity
from pymc_synlik.results.wording import quoted, roughly

# The Monte Carlo error past which a budget is too small: of a mean in sds, and of a log sd.
_MOST_ERROR = 0.2
# Refits cannot show an effect that is too weak for any to select. It is taken to be this share of
# the error of a fit that selects everything.
_UNSEEN = 0.2
_MIXTURE_EXCESS = 4  # A mixture's error can be this many times that of a normal law.
# The last fit may move a marginal's distribution function this far from the one that was checked.
# A shift of 0.4 sd does so.
_MOST_MOVE = 0.16
# A table must cover all but this share of the posterior, with this many distinct points in it.
_MOST_UNCOVERED, _LEAST_POINTS = 0.03, 20
# If it leaves out more of the prior than this, a mode may lie there.
MOST_UNEXPLORED = 0.15


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TOO_FEW = "too few simulations to tell"


class Outcome(NamedTuple):
    """The verdict, the check if one was made, and what is wrong."""

    verdict: Verdict
    check: Check | None
    findings: list[Finding]


class Checked(NamedTuple):
    """A check, how many rows it took, and draws of θ from the fit that it checked."""

    check: Check
    n_rows: int
    thetas: np.ndarray


def judge(
    problem: Problem, rounds: Rounds, checked: Checked, n_from_tables: int, unexplored: float
) -> Outcome:
    """After the last fit, which has learnt from the check's rows too.

    `unexplored` is the share of the prior where nothing was simulated.
    """
    points = rounds.rough_posterior()
    thetas, failures, doubts = points[:, problem.positions], [], []
    if n_from_tables:
        failures, doubts = _disagreement(rounds, n_from_tables), uncovered(rounds, thetas)
    if not failures + doubts:
        failures = _faults(problem, checked.check)
    failures += _contradictions(rounds.surrogate)
    if not failures + doubts:
        doubts = _too_uncertain(_error(rounds, checked, points)) or _moved(checked.thetas, thetas)
    verdict = Verdict.FAILED if failures else Verdict.TOO_FEW if doubts else Verdict.PASSED
    problems = failures + doubts or _unexplored(unexplored, rounds.least)
    return Outcome(verdict, checked.check, problems + _out_of_reach(rounds.out_of_reach))


def uncovered(rounds: Rounds, posterior: np.ndarray) -> list[Finding]:
    """No check on a table's rows can speak for a posterior that lies beyond or between them."""
    whitening = Whitening.of(posterior)
    known = np.unique(rounds.thetas[rounds.near], axis=0)
    inside = known[whitening.radius(known) <= 2 * whitening.radius(posterior).max()]
    least = min(_LEAST_POINTS, len(np.unique(posterior, axis=0)))
    if (share := rounds.share_uncovered(posterior)) > _MOST_UNCOVERED:
        text = f"The table does not cover the posterior: {share:.0%} of it lies beyond the rows."
    elif len(inside) < least:
        text = f"The table does not cover the posterior: it has {len(inside)} points near it."
    else:
        return []
    step = "Do not trust this posterior. Raise the budget, or simulate at sl.propose's points."
    return [Finding(Severity.PROBLEM, text, step)]


def _disagreement(rounds: Rounds, n_from_tables: int) -> list[Finding]:
    """A table that cannot be simulated again can still be seen to differ from the new rows."""
    near = rounds.near
    residuals = rounds.surrogate.whiten(rounds.thetas[near], rounds.summaries[near], rounds.rng)
    is_new = near >= n_from_tables
    old, new = successes(residuals[~is_new]), successes(residuals[is_new])
    if min(len(old), len(new)) < _LEAST_POINTS:
        return []
    gaps = np.abs(new.mean(axis=0) - old.mean(axis=0))
    if gaps.max(initial=0) < max(MOST_SHIFT, 5 * np.sqrt(1 / len(old) + 1 / len(new))):
        return []
    name = rounds.surrogate.residual_names[gaps.argmax()]
    text = (
        f"The new simulations disagree with the table: '{name}' "
        f"lies {roughly(gaps.max())} noise sds away."
    )
    return [Finding(Severity.PROBLEM, text, "It is from another simulator, so drop it.")]


def _faults(problem: Problem, found: Check) -> list[Finding]:
    if not (faults := found.faults(problem.parameters.labels)):
        return []
    text = (
        f"The emulator failed its check: {'; '.join(faults)}. Do not trust this posterior. "
        "Raise the budget, choose smoother summaries, or use pm.sample."
    )
    return [Finding(Severity.PROBLEM, text)]


def _error(rounds: Rounds, checked: Checked, points: np.ndarray) -> FitError:
    """But for counts and moving shapes, the check's own errors bound it and may spare refits."""
    gain, surrogate = np.sqrt(checked.n_rows / len(rounds.near)), rounds.surrogate
    bound = gain * np.array([checked.check.shift_error, checked.check.stretch_error])
    emulators = [part.emulator for part in surrogate.parts]
    excess = _MIXTURE_EXCESS if any(x.flow.mixture for x in emulators) else 1
    is_bounded = not any(x.flow.shapes or x.counts for x in emulators)
    if is_bounded and excess * bound.max() <= _MOST_ERROR:
        return FitError(*bound)
    rows = rounds.rng.permutation(rounds.near)
    measured = fit_error(surrogate, rounds.thetas[rows], rounds.summaries[rows], points)
    return FitError(*np.maximum(measured, _UNSEEN * bound))


def _too_uncertain(error: FitError) -> list[Finding]:
    if (worst := np.max(error)) <= _MOST_ERROR:
        return []
    text = (
        "The budget is too small: it leaves the posterior's means uncertain by up to "
        f"{error.mean.max():.2g} sd, and its sds by {error.sd.max():.0%}. Raise it about "
        f"{np.ceil((1.5 * worst / _MOST_ERROR) ** 2):.3g}-fold or use fewer statistics. If the "
        "model cannot match the data, no budget will do."
    )
    return [Finding(Severity.PROBLEM, text)]


def _moved(checked: np.ndarray, last: np.ndarray) -> list[Finding]:
    if ks_2samp(checked, last, method="asymp").statistic.max() <= _MOST_MOVE:
        return []
    text = "The budget is too small: the posterior was still moving in the last round. Raise it."
    return [Finding(Severity.PROBLEM, text)]


def _contradictions(surrogate: Surrogate) -> list[Finding]:
    """A constant statistic says nothing of θ, unless the data have another value."""
    names = [
        data.names[j]
        for data, part in zip(surrogate.space.observed, surrogate.parts, strict=True)
        for j in part.emulator.redundancy.contradicted_by(part.observed)
    ]
    if not names:
        return []
    text = (
        f"Near this posterior, no simulation has the observed value of {quoted(names)}: "
        "each has a constant, or what the other statistics imply. The posterior ignores that."
    )
    step = "The model cannot match the data, or the budget missed the region where it does."
    return [Finding(Severity.PROBLEM, text, step)]


def _out_of_reach(terms: list[str]) -> list[Finding]:
    if not terms:
        return []
    text = (
        f"The data of {quoted(terms)} lie beyond what the learnt law reaches (a tail probability "
        f"under {LEAST_TAIL}), so the normal law is used, as in the synthetic likelihood."
    )
    return [Finding(Severity.WARNING, text, "See what sl.diagnose says.")]


def _unexplored(share: float, least_rows: int) -> list[Finding]:
    if share <= MOST_UNEXPLORED:
        return []
    text = f"The table has no rows in {share:.0%} of the prior, so any mode there is missing."
    step = f"A budget of {10 * least_rows + 30:,} would look there, and so does sl.propose."
    return [Finding(Severity.WARNING, text, step)]
