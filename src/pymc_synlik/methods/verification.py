"""Tell whether stored rows are this model's, by simulating some of them again."""

import numpy as np

from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import reciprocal, robust_sd
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.table import CLOSING, Simulations, Stream

# A call of a batched simulator can only be repeated whole. Up to this many rows, that is cheap.
_CHEAP = 8
# How many rows are tried of each kind: the latest, the nearest to the data, and from all over.
_LATEST, _NEAREST, _SPREAD = 3, 3, 4
_MOST_SEARCHED = 50_000


class Stale(ValueError):
    """A stored simulation is not what the model gives now."""


def verify(problem: Problem, table: Simulations, budget: Budget) -> bool:
    """Repeat some rows that succeeded, as far as `budget` goes. Returns whether any was repeated.

    A change may matter only near the posterior, so the latest and the nearest rows come first.
    """
    if not problem.has_simulators:
        return False
    thetas = table.columns("parameters", problem.parameters.labels)
    rows = table.columns("statistics", problem.column_names)
    repeated: set[tuple[int, int, int]] = set()
    is_verified = False
    for row in _choose(problem, table, rows):
        number, position = (int(table.arrays[name][row]) for name in ("stream", "position"))
        stream, calls = table.streams[number], {}
        for term, size in enumerate(stream.batch_sizes):
            start = position - (position - stream.start) % size
            length = min(size, stream.stop - start)
            members = _members(table, row, start, length)
            if members is not None and (number, term, start) not in repeated:
                calls[term] = start, members
        cost = max((len(members) for _, members in calls.values()), default=0)
        if cost > budget.left:
            continue
        budget.spend(cost)
        for term, (start, members) in calls.items():
            is_verified |= _compare(problem, term, stream, start, thetas[members], rows[members])
            repeated.add((number, term, start))
    return is_verified


def _choose(problem: Problem, table: Simulations, rows: np.ndarray) -> list[int]:
    """The latest row and the cheapest, whatever they cost, and others where they are cheap."""
    n_terms = len(problem.terms)
    usable = np.flatnonzero(
        table.where(lambda x: x.seed is not None and len(x.batch_sizes) == n_terms)
    )
    usable = usable[np.isfinite(rows).any(axis=1)[usable]]
    costs = np.array([min(max(x.batch_sizes, default=0), x.stop - x.start) for x in table.streams])
    costs = costs[table.arrays["stream"][usable]]
    if not len(cheap := usable[costs <= _CHEAP]):
        return [usable[costs.argmin()], usable[-1]] if len(usable) else []
    chosen = [usable[-1], *cheap[-_LATEST:]]
    # Each finished run ends with a few rows near its posterior, and a joined table has several.
    closing = cheap[table.where(lambda x: x.proposal == CLOSING)[cheap]]
    chosen += closing[np.unique(table.arrays["stream"][closing], return_index=True)[1]][
        -5:
    ].tolist()
    if not problem.is_raw and len(recent := cheap[-_MOST_SEARCHED:]):
        recent = recent[np.isfinite(rows[recent]).all(axis=1)]
        if len(recent):
            gaps = (rows[recent] - problem.observed) * reciprocal(robust_sd(rows[recent]))
            chosen += recent[np.argsort(np.abs(gaps).sum(axis=1))[:_NEAREST]].tolist()
    return chosen + cheap[np.linspace(0, len(cheap), _SPREAD, endpoint=False).astype(int)].tolist()


def _members(table: Simulations, row: int, start: int, length: int) -> np.ndarray | None:
    """The rows of the call that `row` was in, or None if the table no longer has them all."""
    streams, positions = table.arrays["stream"], table.arrays["position"]
    members = row - (positions[row] - start) + np.arange(length)
    if members[0] < 0 or members[-1] >= len(table):
        return None
    is_whole = (streams[members] == streams[row]) & (
        positions[members] == start + np.arange(length)
    )
    return members if is_whole.all() else None


def _compare(
    problem: Problem, term: int, stream: Stream, start: int, thetas: np.ndarray, rows: np.ndarray
) -> bool:
    """Raise `Stale` if one call now gives other rows. Returns whether they could be compared."""
    stored, name = rows[:, problem.slices[term]], problem.terms[term].name
    if not (known := np.isfinite(stored)).any():
        return False
    try:
        again = problem.repeat_call(term, thetas, stream, start)
    except SimulatorError as error:
        if isinstance(error.__cause__, problem.terms[term].recipe.catch):
            return False  # The user expects this simulator to fail now and then.
        raise Stale(f"simulations (one of {name} that succeeded now raises an error)") from error
    # Another machine may round differently.
    slack = 1e-7 * np.abs(stored) + 1e-10 * np.abs(np.where(known, stored, 0)).max(axis=0)
    if len(changed := np.argwhere(known & ~(np.abs(again - stored) <= slack))):
        i, j = changed[0]
        label = problem.column_names[problem.slices[term]][j]
        raise Stale(f"simulations ('{label}' was {stored[i, j]:.6g} and is now {again[i, j]:.6g})")
    return True
