"""The option `table`: read it, and make sure that it is this model's."""

import json
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pymc_synlik.methods.fingerprint import differences, fingerprint, format_1_fingerprint
from pymc_synlik.methods.verification import Stale, verify
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.table import Simulations, TableSource
from pymc_synlik.simulation.table_formats import UNNAMED, holds_data_sets


class GivenTable(NamedTuple):
    """The rows that a method can learn from, and whether any could be simulated again."""

    rows: Simulations
    is_verified: bool


def read_table(
    problem: Problem, source: TableSource, budget: Budget, must_agree: Collection[str]
) -> GivenTable:
    """`must_agree` names the traits of a `fingerprint` that its model must share with this one."""
    table = _with_names(problem, Simulations.load(source))
    if holds_data_sets(table) != problem.is_raw:
        held, needed = "summaries", "whole data sets"
        if holds_data_sets(table):
            held, needed = needed, held
        raise ValueError(
            f"The table holds {held}, but this call compares {needed}. Make a table with a "
            "distance of the same kind."
        )
    thetas = table.columns("parameters", problem.parameters.labels)
    table.columns("statistics", problem.column_names)
    if (fractional := (thetas % 1 > 0).any(axis=0) & problem.parameters.discrete).any():
        label = problem.parameters.labels[fractional.argmax()]
        raise ValueError(f"{label} is an integer in the model, but the table has fractions for it.")
    is_verified, changed = False, []
    for model in dict.fromkeys(stream.model for stream in table.streams if stream.model):
        stored = json.loads(model)
        if "simulations" in stored:
            present = format_1_fingerprint(problem, stored, budget)
            is_verified |= "simulations" in present
        else:
            present = {name: x for name, x in fingerprint(problem).items() if name in stored}
        changed += [x for x in differences(stored, present) if x in (*must_agree, "simulations")]
    try:
        # A table is there to save simulations, so checking it takes at most half of the budget.
        with budget.holding_back(budget.left / 2):
            is_verified |= not changed and verify(problem, table, budget)
    except Stale as stale:
        changed.append(str(stale))
    if changed:
        raise ValueError(
            "The table is from another model, which differs in: "
            f"{', '.join(dict.fromkeys(changed))}. "
            "Drop table to simulate afresh. If the simulations' law is unchanged, vouch for them "
            "with sl.Simulations(table.parameters, table.statistics)."
        )
    return GivenTable(table, is_verified)


def _with_names(problem: Problem, table: Simulations) -> Simulations:
    """A checkpoint of format 1 has no names, so its columns are taken in the model's order."""
    if not table.labels["statistics"] or not table.labels["statistics"][0].startswith(
        f"{UNNAMED}["
    ):
        return table
    stored, present = json.loads(table.streams[0].model or "{}"), fingerprint(problem)
    if not table.labels["parameters"]:
        raise ValueError(f"This checkpoint {NO_PARAMETERS}.")
    if any(stored.get(name) != present[name] for name in ("variables", "statistics")):
        raise ValueError(
            "This checkpoint of format 1 is from a model with other variables or statistics."
        )
    return named_as(problem, table)


NO_PARAMETERS = (
    "has format 1, and holds its statistics without their parameters. Finish the run with the "
    "release that wrote it, commit e831394, and pass that result as table="
)


def named_as(problem: Problem, table: Simulations) -> Simulations:
    """Rows from a checkpoint of format 1, with this model's labels and numbers of columns."""
    labels = {"parameters": problem.prior.layout.labels, "statistics": problem.column_names}
    arrays = dict(table.arrays)
    for kind, names in labels.items():
        if arrays[kind].shape[1] != len(names):  # It held none of that kind.
            arrays[kind] = np.full((len(table), len(names)), np.nan)
    return Simulations.from_parts(arrays, table.labels | labels, table.streams)
