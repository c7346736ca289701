"""Open a checkpoint, and refuse it unless it is this very run's."""

from dataclasses import replace
from typing import Any

from pymc_synlik.methods.fingerprint import differences, digest, fingerprint, format_1_fingerprint
from pymc_synlik.methods.given_table import NO_PARAMETERS, named_as
from pymc_synlik.methods.verification import Stale, verify
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.checkpoint import Checkpoint, Record
from pymc_synlik.simulation.table import Simulations

# Settings that a checkpoint of format 1 did not record.
_NOT_IN_FORMAT_1 = ("n_sims", "estimator", "robust", "sampler's arguments")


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
