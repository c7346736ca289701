"""Recognise a model in another process, by its code, its data and draws of its prior.

The values that a simulator reads from closures, globals or files cannot be hashed: they may be
counters or caches. `verification.py` sees whether any that matters has changed.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.budget import Budget
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.pickling import is_library
from pymc_synlik.simulation.table import PRIOR, Stream

_PROBES = 6


def fingerprint(problem: Problem) -> dict[str, Any]:
    """The model's traits in JSON's types, named as an error message would name them."""
    points, log_weight = _prior_points(problem)
    allowed, recipes = np.isfinite(log_weight), [term.recipe for term in problem.terms]
    traits: dict[str, Any] = {
        "variables": digest(problem.prior.layout),
        "priors": _sketch(points[:32]),
        "other likelihoods and potentials": [digest(allowed), *_sketch(log_weight[allowed][:32])],
        "statistics": digest(problem.names, [engine.data.shape for engine in problem.engines]),
        "sizes": {engine.name: _size(engine) for engine in problem.engines},
        "timeout": [recipe.timeout for recipe in recipes],
        "gaps": [x.name for x in recipes if x.gaps == "simulated"] or None,
        "data": digest(*(engine.data for engine in problem.engines)),
    }
    if problem.has_simulators:
        traits["simulator code"] = _code_trait([[r.simulator, r.given] for r in recipes])
        traits["summary code"] = _code_trait([[r.summary] for r in recipes])
    return traits


def _size(engine: Engine) -> list[int]:
    """The size that the simulator is asked for. A ragged one has no use for it."""
    size = engine.pipeline.simulator.size
    return [] if size is None or engine.pipeline.recipe.ragged else list(size)


def format_1_fingerprint(
    problem: Problem, stored: Mapping[str, Any], budget: Budget
) -> dict[str, Any]:
    """The traits by which the first release knew a model, to compare with those `stored`.

    It stored no seeds, but it did store six simulations at fixed points. They are repeated if
    `budget` allows.
    """
    traits = {name: x for name, x in fingerprint(problem).items() if name in stored}
    if not problem.has_simulators:
        return traits
    recipes = [term.recipe for term in problem.terms]
    code = [[r.simulator, r.summary, r.given] for r in recipes]
    traits["simulator or summary code"] = _code_trait(code, own_by_name=True)
    had_no_catch = stored["failure options"] == digest([((), None) for _ in recipes])
    if not had_no_catch or any(r.timeout for r in recipes):
        traits["failure options"] = digest([(r.catch, r.timeout) for r in recipes])
    points, log_weight = _prior_points(problem)
    thetas = points[np.isfinite(log_weight)][:_PROBES, problem.positions]
    if 0 < len(thetas) <= budget.left:
        budget.spend(len(thetas))
        if had_no_catch and any(r.catch for r in recipes):
            terms = range(len(recipes))
            rows = np.hstack([problem.repeat_call(i, thetas, Stream(PRIOR, 0), 0) for i in terms])
        else:
            rows = problem.simulate(thetas, seed=0)
        traits["simulations"] = _sketch(rows)
    return traits


def _prior_points(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Fixed points of the prior, some of which the model allows, and their log weights."""
    prior, rng = problem.prior, np.random.default_rng(0)
    for n in (32, 1024, 32768):
        try:
            points = prior.draw(n, rng)
            log_weight = prior.log_weight(points)
        except NotImplementedError:  # A prior that has only a density.
            points = prior.constrain(rng.standard_normal((n, prior.free_layout.size)))[0]
            log_weight = prior.log_density(points) + prior.log_weight(points)
        if np.isfinite(log_weight).any():
            break
    return points, log_weight


def _code_trait(functions: list[list], own_by_name: bool = False) -> dict[str, str]:
    """Bytecode differs between Python's releases, so it is compared only within one."""
    hashes = [[code_hash(fn, own_by_name) for fn in row] for row in functions]
    return {str(sys.implementation.cache_tag): digest(hashes)}


def differences(stored: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """The keys of `present` that `stored` disagrees on, beyond another machine's rounding."""
    return [key for key, value in present.items() if not _agree(stored.get(key), value)]


def digest(*values: Any) -> str:
    """A hash of arrays, and of values whose ``repr`` is the same in every process."""
    parts = [(x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x for x in values]
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def code_hash(fn: Any, own_by_name: bool = True) -> str:
    """A hash of the user's code behind a callable, and of the functions that it refers to.

    A library's function counts by its name. Without `own_by_name` ours do not count at all, so
    that renaming one leaves stored files valid.
    """
    return digest(list(_code(fn, set(), own_by_name)))


def _code(fn: Any, seen: set[int], own_by_name: bool) -> Iterator[Any]:
    if not callable(fn) or id(fn) in seen:
        return
    seen.add(id(fn))
    inner: list[Any] = []
    if isinstance(fn, partial):
        inner = [fn.func, *fn.args, *fn.keywords.values()]
    elif isinstance(fn, MethodType):
        inner = [fn.__func__]
    elif not isinstance(fn, FunctionType):  # Numba's and our wrappers, and callable objects.
        inner = [getattr(fn, "__wrapped__", None), type(fn).__call__]
    elif is_library(fn.__code__.co_filename):
        if own_by_name or not fn.__module__.startswith("pymc_synlik"):
            yield fn.__qualname__
    else:
        names: list[str] = []
        yield list(_instructions(fn.__code__, names))
        inner = [fn.__globals__.get(name) for name in names]
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # A cell that is still empty.
                inner.append(cell.cell_contents)
    for value in inner:
        yield from _code(value, seen, own_by_name)


def _instructions(code: CodeType, names: list[str]) -> Iterator[Any]:
    """What a function does, without its file and lines. Adds the names it uses to `names`."""
    names += code.co_names
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant, names)
        else:
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _sketch(rows: np.ndarray) -> list[float]:
    """A few numbers for each row, which any change to the row is likely to move."""
    table = np.nan_to_num(rows.reshape(len(rows), -1 if rows.size else 0), posinf=0, neginf=0)
    return np.column_stack([table[:, :8], np.abs(table).sum(axis=1)]).ravel().tolist()


def _agree(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_agree(a[key], b[key]) for key in a.keys() & b.keys())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return a == b or abs(a - b) <= 1e-9 * abs(b)
    return a == b
