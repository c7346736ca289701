"""Spend a budget in rounds that close in on the posterior, then sample the emulator."""

import os
from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.unbiased import Unbiased
from pymc_synlik.methods.emulation.learner import Learner
from pymc_synlik.methods.emulation.rounds import Density, Rounds, rows_to_learn_from
from pymc_synlik.methods.emulation.verdict import Outcome, Verdict
from pymc_synlik.methods.partial import or_partial
from pymc_synlik.methods.run import Run
from pymc_synlik.methods.stored import read_table
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import fits_in_memory, one_of, whole_number
from pymc_synlik.results.finding import Finding, Severity, as_settings, warn
from pymc_synlik.results.groups import (
    as_tree,
    observed_group,
    posterior_group,
    stamp,
)
from pymc_synlik.simulation.table import Simulations, TableSource, concatenate
from pymc_synlik.simulation.table_formats import table_group

MAX_STATISTICS, LEAST_BUDGET = 200, 500
# A table for the emulator may be from another prior, other data or a longer summary.
MUST_AGREE = ("sizes", "simulator code", "simulator or summary code", "timeout", "gaps")


def sample_emulated(
    budget: int,
    draws: int = 4000,
    *,
    density: Density = "auto",
    table: TableSource | None = None,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """The posterior given the summary, from few simulations.

    It learns the summary's law by regression on single simulations, in rounds that close in on the
    posterior, and samples that emulator. The last fifth of the budget checks the emulator on new
    simulations, and repairs what it can. If the check fails or the budget is too small, it warns
    and says which. A term's `n_sims` and shrinkage play no part.

    Parameters
    ----------
    budget : int
        A hard cap on the new simulations: at least 500, or with a `table` any from 0.
    draws : int
    density : {"auto", "normal"}
        By default the law departs from the normal one as far as the simulations support, unless
        the data lie beyond its reach. "normal" gives the ideal synthetic likelihood.
    table : Simulations, or what `Simulations.load` takes, optional
        Earlier simulations, from any design and under any prior. If the budget is small beside
        it, the emulator is checked on rows that it holds out.
    checkpoint : path-like, optional
        A file in which the simulations are kept. A rerun goes on from there, also with a larger
        budget, another `catch` or another executor.

    Returns
    -------
    xarray.DataTree
        ``posterior``, and ``emulator`` with the ``verdict``, ``passed``, the check's figures and
        all the simulations. After Ctrl-C it holds the last round's posterior, marked partial.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     idata = sl.sample_emulated(3000, random_seed=1, progressbar=False)
    >>> round(float(idata.posterior["theta"].std()), 1), bool(idata.emulator["passed"])
    (0.1, True)
    """
    one_of("density", density, ("auto", "normal"))
    problem = Problem(model, executor, with_gamma=True)
    refuse_unsuitable(problem, density)
    least = LEAST_BUDGET if table is None else 0
    budget, draws = whole_number("budget", budget, least), whole_number("draws", draws)
    fits_in_memory("The emulator's regressions", 500 * max(budget, draws), "Lower budget or draws.")
    if budget and not problem.has_simulators:
        raise ValueError(
            f"budget is {budget:,}, but a term has no simulator. Pass 0, with a table."
        )
    run, earlier, settings = (
        Run(problem, budget, random_seed),
        [],
        {"budget": budget, "density": density},
    )
    if table is not None:
        given = read_table(problem, table, run.budget, MUST_AGREE)
        earlier.append(rows_to_learn_from(problem, given.rows))
        settings["table_verified"] = given.is_verified
    run.keep_table({"method": "emulated"}, checkpoint, given=earlier[0] if earlier else None)
    learner = Learner(run, [*earlier, run.take_earlier_stages()], density)

    def result(outcome: Outcome) -> xr.DataTree:
        everything = concatenate([*earlier, run.table])
        return _result(run, learner.rounds, everything, draws, outcome, settings)

    def whole() -> xr.DataTree:
        with run.working("Simulating", progressbar):
            outcome = learner.learn()
        for finding in outcome.findings:
            warn(finding)
        return result(outcome)

    text = "The run was cut short, so this posterior is from an early round and is unchecked."
    unchecked = Outcome(Verdict.TOO_FEW, None, [Finding(Severity.PROBLEM, text)])
    return or_partial(whole, lambda: result(unchecked) if len(learner.rounds.near) else None)


def refuse_unsuitable(problem: Problem, density: Density = "auto") -> None:
    if not problem.parameters.size:
        raise ValueError("No free variable feeds a simulator, so there is nothing to emulate.")
    for term, engine in zip(problem.terms, problem.engines, strict=True):
        is_normal = density == "normal" or term.robust
        if is_normal and not isinstance(term.estimator, Gaussian | Unbiased):
            raise ValueError(
                f"{term.name}: with density='normal' or a robust term, the emulator learns a "
                f"normal law, and would ignore {term.estimator}. Drop either, or use pm.sample."
            )
        if len(engine.names) > MAX_STATISTICS:
            raise ValueError(
                f"{term.name} has {len(engine.names)} statistics, and sl.sample_emulated takes at "
                f"most {MAX_STATISTICS}. Pass a summary that gives fewer."
            )


def _result(
    run: Run, rounds: Rounds, table: Simulations, draws: int, outcome: Outcome, settings: dict
) -> xr.DataTree:
    figures = {} if outcome.check is None else outcome.check._asdict()
    variables = {name: ("parameter", x) if np.ndim(x) else x for name, x in figures.items()}
    variables |= {
        "verdict": str(outcome.verdict),
        "passed": outcome.verdict == Verdict.PASSED,
        "n_simulations": run.n_simulations,
        "in_last_fit": ("simulation", np.isin(np.arange(len(table)), rounds.near)),
    }
    group = table_group(table, "emulator").assign(variables)
    settings = settings | as_settings(outcome.findings) | {"partial": outcome.check is None}
    surrogate = rounds.surrogate
    settings |= {
        "laws": [law.name for law in surrogate.laws],
        "size": rounds.size,
        "has_counts": any(part.emulator.counts is not None for part in surrogate.parts),
        "is_normal": all(part.emulator.is_normal for part in surrogate.parts),
        "out_of_reach": rounds.out_of_reach,
    }
    return as_tree(
        {
            "posterior": posterior_group(run.problem, rounds.posterior(draws)),
            "observed_data": observed_group(run.problem),
            "emulator": stamp(group, **settings),
        }
    )
