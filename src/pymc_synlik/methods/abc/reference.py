"""The reference table of rejection ABC: rows that, with their weights, are draws of the prior."""

import json
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax
from scipy.stats import ks_2samp

from pymc_synlik.methods.abc.particles import size
from pymc_synlik.methods.abc.sampler import most_rows
from pymc_synlik.methods.fingerprint import fingerprint
from pymc_synlik.methods.run import Run
from pymc_synlik.methods.stored import read_table
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.weights import weighted_sd
from pymc_synlik.results.finding import Finding, Severity
from pymc_synlik.results.groups import settings_of
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.table import (
    CLOSING,
    KNOWN,
    PRIOR,
    UNKNOWN,
    Simulations,
    Stream,
    TableSource,
)

# All that must be as it was, for the weights that an earlier run stored to hold.
_MUST_AGREE = (
    "variables",
    "priors",
    "other likelihoods and potentials",
    "statistics",
    "simulator code",
    "summary code",
    "simulator or summary code",
    "timeout",
)


class ReferenceTable(NamedTuple):
    """`rows` have their weights as ``log_weight``. `pilots` are the others, kept to verify by.

    `cuts`, of shape (2, p), are where the rows of a user's proposal end though the prior goes on.
    """

    rows: Simulations
    pilots: Simulations
    is_verified: bool
    cuts: np.ndarray

    def uncovered(self, prior: Prior, accepted: Arrays) -> list[Finding]:
        """No weight makes up for a part of the posterior that was never proposed."""
        if not size(accepted):
            return []
        points, weights = accepted["point"], softmax(accepted["log_weight"])
        room = (self.cuts - weights @ points) * [[-1], [1]]
        if not (is_cut := (room < 2 * weighted_sd(points, weights)).any(axis=0)).any():
            return []
        label = prior.layout.labels[is_cut.argmax()]
        text = f"A proposal in the table does not cover the posterior of {label}."
        step = "Leave out its rows, or use sl.sample_emulated, which takes any design."
        return [Finding(Severity.PROBLEM, text, step)]


def stored_rows(problem: Problem) -> int:
    """The rows of the table that every result of rejection keeps: at most 8 MB of them."""
    return 0 if problem.is_raw else most_rows(problem, 2**20, 50_000)


def reference_rows(problem: Problem, table: Simulations) -> Arrays:
    return {
        "point": table.columns("parameters", problem.prior.layout.labels),
        "summary": table.columns("statistics", problem.column_names),
        "log_weight": table.arrays["log_weight"],
    }


def reference_table(run: Run, source: TableSource) -> ReferenceTable:
    """The option `table`, as rejection needs it."""
    group = source.children.get("abc_table", source) if isinstance(source, xr.DataTree) else source
    if isinstance(group, xr.DataTree | xr.Dataset) and settings_of(group).get("whole") is False:
        raise ValueError(
            "table holds no whole reference table. Expected the result of "
            "sl.sample_abc(keep_table=True). For the rows that it does hold, pass "
            "sl.Simulations.load(result)."
        )
    problem = run.problem
    table, is_verified = read_table(problem, source, run.budget, _MUST_AGREE)
    is_usable = table.where(lambda stream: stream.proposal in (PRIOR, KNOWN))
    is_unstated = table.where(lambda stream: stream.proposal == UNKNOWN and stream.model is None)
    if is_unstated.any() or not is_usable.any():
        raise ValueError(
            "Rejection needs rows from the prior, or from a proposal of known density, and this "
            "table does not say that they are. If so, make it with sl.Simulations(parameters, "
            'statistics, proposal="prior"), or with each row\'s log density as proposal. '
            "sl.sample_emulated takes any design."
        )
    rows = _weighed(problem, table if is_usable.all() else table.take(is_usable))
    pilots = table.take(table.where(lambda stream: stream.proposal == CLOSING))
    return ReferenceTable(rows, pilots, is_verified, _cuts(problem.prior, table))


def _cuts(prior: Prior, table: Simulations) -> np.ndarray:
    cuts = np.full((2, prior.layout.size), np.inf) * [[-1], [1]]
    for number, stream in enumerate(table.streams):
        if stream.proposal == KNOWN and (part := table.arrays["stream"] == number).any():
            points = table.columns("parameters", prior.layout.labels)[part]
            low, high, draws = points.min(axis=0), points.max(axis=0), _prior_draws(prior)
            cuts[0] = np.where((draws < low).mean(axis=0) > 0.01, np.maximum(cuts[0], low), cuts[0])
            cuts[1] = np.where(
                (draws > high).mean(axis=0) > 0.01, np.minimum(cuts[1], high), cuts[1]
            )
    return cuts


def _prior_draws(prior: Prior) -> np.ndarray:
    draws = prior.draw(5000 if prior.draws_in_batches else 500, np.random.default_rng(0))
    return draws[prior.log_weight(draws) > -np.inf]


def _weighed(problem: Problem, table: Simulations) -> Simulations:
    """With the model's columns, and with the weight of each row that a user supplied.

    The result names this model as their origin, since the weights now depend on it.
    """
    prior, rows = problem.prior, reference_rows(problem, table)
    points, log_weight = rows["point"], rows["log_weight"].copy()
    streams, traits = list(table.streams), json.dumps(fingerprint(problem))
    for number, stream in enumerate(streams):
        if stream.model is not None or not (part := table.arrays["stream"] == number).any():
            continue
        log_prior, weights = prior.log_density(points[part]), prior.log_weight(points[part])
        if stream.proposal == KNOWN:
            weights = weights + log_prior + log_weight[part]
        else:
            _refuse_other_law(prior, points[part][weights > -np.inf])
        # Each stream is a weighted sample by itself. Its mean weight is made 1, as that of ours is.
        log_weight[part] = weights - logsumexp(weights) + np.log((weights > -np.inf).sum())
        streams[number] = Stream(PRIOR, model=traits)
    arrays = {"parameters": points, "statistics": rows["summary"], "log_weight": log_weight}
    labels = {"parameters": prior.layout.labels, "statistics": problem.column_names}
    weighed = Simulations.from_parts(table.arrays | arrays, table.labels | labels, streams)
    return weighed if (is_possible := log_weight > -np.inf).all() else weighed.take(is_possible)


def _refuse_other_law(prior: Prior, points: np.ndarray) -> None:
    """A Kolmogorov–Smirnov test, so strict that only a plain mistake fails it."""
    draws = _prior_draws(prior)
    if not (len(draws) and len(points)):
        return
    p_values = ks_2samp(points[:: len(points) // 20_000 + 1], draws, axis=0, method="asymp").pvalue
    if p_values.min() * len(p_values) < 1e-7:
        raise ValueError(
            f"The table says that its rows are from the prior, but its values of "
            f"{prior.layout.labels[p_values.argmin()]} do not follow this model's. Give each "
            "row's log density as proposal, or use sl.sample_emulated, which takes any design."
        )
