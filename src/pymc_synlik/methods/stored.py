"""Open a table or a checkpoint, and refuse it unless it is this model's."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pymc_synlik.methods.fingerprint import differences, digest, fingerprint, format_1_fingerprint
from pymc_synlik.methods.verification import Stale, verify
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.checkpoint import Checkpoint, Record
from pymc_synlik.simulation.table import Simulations, TableSource
from pymc_synlik.simulation.table_formats import UNNAMED, holds_data_sets

# Settings that a checkpoint of format 1 did not record.
_NOT_IN_FORMAT_1 = ("n_sims", "estimator", "robust", "sampler's arguments")


class GivenTable(NamedTuple):
    """The rows that a method can learn from, and whether any could be simulated again."""

    rows: Simulations
    is_verified: bool


def read_table(
    problem: Problem, source: TableSource, budget: Budget, must_agree: Collection[str]
) -> GivenTable:
    """`must_agree` names the traits of a `fingerprint` that its model must share with this one."""
    table = _with_names(problem, Simulations.load(source))
    if problem.is_raw and problem.terms[0].recipe.summary is None and not holds_data_sets(table):
        table = _as_data_sets(problem, table)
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
    is_verified, changed = False, _changed_arguments(problem, table, thetas)
    for model in dict.fromkeys(stream.model for stream in table.streams if stream.model):
        stored = json.loads(model)
        if "simulations" in stored:
            present = format_1_fingerprint(problem, stored, budget)
            is_verified |= "simulations" in present
        else:
            present = {name: x for name, x in fingerprint(problem).items() if name in stored}
        changed += [x for x in differences(stored, present) if x in (*must_agree, "simulations")]
    try:
        # A table is there to save simulations, so checking it takes at most half of the budget,
        # unless that leaves it unchecked.
        with budget.holding_back(budget.left / 2):
            is_verified |= not changed and verify(problem, table, budget)
        is_verified = is_verified or (not changed and verify(problem, table, budget))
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


def _as_data_sets(problem: Problem, table: Simulations) -> Simulations:
    """With no summary the statistics are the data, but for any gaps."""
    rows = np.full((len(table), len(problem.column_names)), np.nan)
    rows[:, ~np.isnan(problem.engines[0].data).ravel()] = table.columns("statistics", problem.names)
    arrays, labels = {"statistics": rows}, {"statistics": problem.column_names}
    return Simulations.from_parts(table.arrays | arrays, table.labels | labels, table.streams)


def _changed_arguments(problem: Problem, table: Simulations, thetas: np.ndarray) -> list[str]:
    """Whether the model now gives its simulator other arguments. That takes no simulation."""
    stored = table.arrays["arguments"]
    known = np.flatnonzero(np.isfinite(stored).all(axis=1) & np.isfinite(thetas).all(axis=1))
    if not stored.size or not len(known := known[:: len(known) // 200 + 1]):
        return []
    labels, present = problem.argument_columns(thetas[known])
    if len(labels) != stored.shape[1]:
        return ["the simulator's arguments"] if problem.has_simulators else []
    differs = ~np.isclose(present, stored[known], rtol=1e-6, atol=0).all(axis=0)
    return [f"the simulator's argument {labels[differs.argmax()]}"] if differs.any() else []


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


def resume(
    checkpoint: Checkpoint, problem: Problem, present: Record, budget: int | None
) -> tuple[Record, Simulations] | None:
    """The stored run and its table, or None if there is none yet."""
    if (found := checkpoint.load()) is None:
        return None
    record, table = found
    stored = record.identity
    if record.is_format_1:
        expected = _as_in_format_1(checkpoint, problem, stored, present.identity)
        table = named_as(problem, table)
    else:
        expected = present.identity
    changed = differences(stored, expected)
    if budget is not None and record.budgets and budget < record.budgets[-1]:
        changed.append(f"budget (it was {record.budgets[-1]:,}, and may only be raised)")
    try:
        if not changed:
            verify(problem, table, Budget())  # It costs less than the rows that it spares.
    except Stale as stale:
        changed.append(str(stale))
    if changed:
        raise checkpoint.refusal(f"is from another run, which differs in: {', '.join(changed)}")
    return replace(record, identity=present.identity), table


def _as_in_format_1(
    checkpoint: Checkpoint, problem: Problem, stored: dict[str, Any], identity: dict[str, Any]
) -> dict[str, Any]:
    """This run's identity as the first release would have written it."""
    if "method" not in stored and "sampler" not in stored:  # Only the emulator named neither.
        raise checkpoint.refusal(NO_PARAMETERS)
    left_out = {*fingerprint(problem), *_NOT_IN_FORMAT_1}
    settings = {name: x for name, x in identity.items() if name not in left_out}
    if "table" in stored and settings["table"] is None:
        settings["table"] = digest()
    return format_1_fingerprint(problem, stored, Budget()) | settings
