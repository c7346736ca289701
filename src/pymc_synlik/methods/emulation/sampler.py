"""Spend a budget in rounds that close in on the posterior, then sample the emulator."""

import os
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.unbiased import Unbiased
from pymc_synlik.methods.emulation.rounds import Rounds
from pymc_synlik.methods.emulation.validation import Check, check
from pymc_synlik.methods.fingerprint import PROBE_COST
from pymc_synlik.methods.partial import or_partial, warn
from pymc_synlik.methods.run import Ledger
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import fits_in_memory, whole_number
from pymc_synlik.results.groups import (
    as_tree,
    observed_group,
    posterior_group,
    stamp,
)

MAX_STATISTICS = 200
# Shares of the budget: each rough round and all of them together, and the check.
_ROUGH_ROUND, _ROUGH, _CHECK = 0.04, 0.4, 0.2
_FINE_ROUNDS, _REPEATS = 3, 10
# The bound on a posterior mean's error, in posterior sds, past which a budget is too small. The
# bound ignores the fit's shrinkage, and real errors are a half to a quarter of it.
_MOST_ERROR = 0.25


def sample_emulated(
    budget: int,
    draws: int = 4000,
    *,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """The ideal synthetic-likelihood posterior, for a simulator too slow for MCMC.

    It learns b(θ) and Σ(θ) by regression on single simulations, in rounds that close in on the
    posterior, and samples that emulator. The last fifth of the budget checks the emulator on new
    simulations, and then corrects it by a refit. If the check fails or the budget is too small,
    it warns and says which. A term's `n_sims` and shrinkage play no part.

    Parameters
    ----------
    budget : int
        A hard cap on the simulations.
    draws : int
    checkpoint : path-like, optional
        A file in which the simulations are kept. A rerun goes on from there.

    Returns
    -------
    xarray.DataTree
        ``posterior``, and ``emulator`` with ``passed``, the check's figures and the simulations
        that it was fitted on. After Ctrl-C it holds the last round's posterior, marked partial.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     idata = sl.sample_emulated(3000, random_seed=1, progressbar=False)
    >>> round(float(idata.posterior["theta"].std()), 1), bool(idata.emulator["passed"])
    (0.1, True)
    """
    problem = Problem(model, random_seed, executor)
    _refuse_unsuitable(problem)
    feeds = problem.feeds(problem.prior.draw(50, np.random.default_rng(0))[:, problem.positions])
    least = 10 * max(
        int(x.sum()) + len(e.names) + 4 for x, e in zip(feeds, problem.engines, strict=True)
    )
    budget, draws = whole_number("budget", budget, 10 * least), whole_number("draws", draws)
    fits_in_memory("The emulator's regressions", 500 * max(budget, draws), "Lower budget or draws.")
    ledger = Ledger(
        problem, {"budget": budget, "draws": draws}, random_seed is not None, checkpoint
    )
    rounds, total = Rounds(problem, ledger), problem.spendable(budget) - PROBE_COST

    def run() -> xr.DataTree:
        with ledger.working("Simulating", budget, progressbar):
            size = max(int(_ROUGH_ROUND * total), least)
            while rounds.spent + size <= _ROUGH * total and rounds.advance(size, rough=True) > 0.3:
                pass
            size = int((1 - _CHECK) * total - rounds.spent) // _FINE_ROUNDS
            for _ in range(_FINE_ROUNDS):
                change = rounds.advance(size, rough=False)
            thetas, summaries = rounds.simulate((total - rounds.spent) // _REPEATS, _REPEATS)
            posterior = rounds.posterior(2000)[:, problem.positions]
            summaries = summaries.reshape(-1, _REPEATS, summaries.shape[1])
            found = check(rounds.surrogate, thetas[::_REPEATS], summaries, posterior)
            rounds.refit(rough=False)
        findings = _findings(problem, found, change, np.sqrt(len(thetas) / len(rounds.near[0])))
        for sentence in findings:
            warn(sentence)
        return _result(rounds, draws, found, findings, budget)

    unchecked = [
        "The run was cut short, so this posterior is from an early round and is unchecked."
    ]
    return or_partial(
        run, lambda: _result(rounds, draws, None, unchecked, budget) if rounds.near else None
    )


def _refuse_unsuitable(problem: Problem) -> None:
    if not problem.parameters.size:
        raise ValueError("No free variable feeds a simulator, so there is nothing to emulate.")
    for term, engine in zip(problem.terms, problem.engines, strict=True):
        if term.robust or not isinstance(term.estimator, Gaussian | Unbiased):
            raise ValueError(
                f"{term.name}: sl.sample_emulated learns the plain Gaussian synthetic likelihood, "
                "and would ignore "
                f"{f'robust={term.robust!r}' if term.robust else term.estimator}. Use pm.sample."
            )
        if len(engine.names) > MAX_STATISTICS:
            raise ValueError(
                f"{term.name} has {len(engine.names)} statistics, and sl.sample_emulated takes at "
                f"most {MAX_STATISTICS}. Pass a summary that gives fewer."
            )


def _findings(problem: Problem, found: Check, change: float, gain: float) -> list[str]:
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
    return findings


def _result(
    rounds: Rounds, draws: int, found: Check | None, findings: list[str], budget: int
) -> xr.DataTree:
    problem, (thetas, summaries) = rounds.problem, rounds.near
    figures = {} if found is None else found._asdict()
    variables = {name: ("parameter", x) if np.ndim(x) else x for name, x in figures.items()} | {
        "passed": not findings,
        "n_simulations": rounds.ledger.n_simulations,
        "points": (("simulation", "parameter"), thetas),
        "summaries": (("simulation", "statistic"), summaries),
    }
    group = xr.Dataset(
        variables, {"parameter": problem.parameters.labels, "statistic": problem.names}
    )
    return as_tree(
        {
            "posterior": posterior_group(problem, rounds.posterior(draws)),
            "observed_data": observed_group(problem),
            "emulator": stamp(group, budget=budget, findings=findings, partial=found is None),
        }
    )
