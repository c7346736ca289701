"""The reference table of rejection ABC: rows that, with their weights, are draws of the prior."""

import json
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp
from scipy.stats import ks_2samp

from pymc_synlik.methods.abc.sampler import most_rows
from pymc_synlik.methods.fingerprint import fingerprint
from pymc_synlik.methods.given_table import read_table
from pymc_synlik.methods.run import Run
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.problem import Problem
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
    """`rows` have their weights as ``log_weight``. `pilots` are the others, kept to verify by."""

    rows: Simulations
    pilots: Simulations
    is_verified: bool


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
    return ReferenceTable(
        rows, table.take(table.where(lambda x: x.proposal == CLOSING)), is_verified
    )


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
    draws = prior.draw(5000 if prior.draws_in_batches else 500, np.random.default_rng(0))
    draws = draws[prior.log_weight(draws) > -np.inf]
    if not (len(draws) and len(points)):
        return
    p_values = ks_2samp(points[-20_000:], draws, axis=0, method="asymp").pvalue
    if p_values.min() * len(p_values) < 1e-7:
        raise ValueError(
            f"The table says that its rows are from the prior, but its values of "
            f"{prior.layout.labels[p_values.argmin()]} do not follow this model's. Give each "
            "row's log density as proposal, or use sl.sample_emulated, which takes any design."
        )
