"""Recognise a model in another process, by its code, its data and what it does.

The values that a simulator reads from closures, globals or files cannot be hashed: they may be
counters or caches. A few simulations with a fixed seed show whether any that matters has changed.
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
from pymc_synlik.simulation.pickling import is_library

# The simulations that `fingerprint` runs.
PROBE_COST = 6


def fingerprint(problem: Problem) -> dict[str, Any]:
    """The model's traits in JSON's types, named as an error message would name them."""
    prior, rng = problem.prior, np.random.default_rng(0)
    points = np.empty((0, prior.layout.size))
    for n in (32, 1024, 32768):
        try:
            points = prior.draw(n, rng)
            log_weight = prior.log_weight(points)
        except NotImplementedError:  # A prior that has only a density.
            points = prior.constrain(rng.standard_normal((n, prior.free_layout.size)))[0]
            log_weight = prior.log_density(points) + prior.log_weight(points)
        if (allowed := np.isfinite(log_weight)).any():
            break
    thetas = points[allowed][:PROBE_COST, problem.positions]
    recipes = [term.recipe for term in problem.terms]
    code = [[code_hash(fn) for fn in (r.simulator, r.summary, r.given)] for r in recipes]
    return {
        "variables": digest(prior.layout),
        "priors": _sketch(points[:32]),
        "other likelihoods and potentials": [digest(allowed), *_sketch(log_weight[allowed][:32])],
        "statistics": digest(problem.names, [engine.data.shape for engine in problem.engines]),
        "simulator or summary code": {sys.implementation.cache_tag: digest(code)},
        "simulations": _sketch(problem.simulate(thetas, seed=0)) if len(thetas) else [],
        "failure options": digest([(r.catch, r.timeout) for r in recipes]),
        "data": digest(*(engine.data for engine in problem.engines)),
    }


def differences(stored: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """The keys of `present` that `stored` disagrees on, beyond another machine's rounding."""
    return [key for key, value in present.items() if not _agree(stored.get(key), value)]


def digest(*values: Any) -> str:
    """A hash of arrays, and of values whose ``repr`` is the same in every process."""
    parts = [(x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x for x in values]
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def code_hash(fn: Any) -> str:
    """A hash of the user's code behind a callable, and of the functions that it refers to."""
    return digest(list(_code(fn, set())))


def _code(fn: Any, seen: set[int]) -> Iterator[Any]:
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
        yield fn.__qualname__
    else:
        names: list[str] = []
        yield list(_instructions(fn.__code__, names))
        inner = [fn.__globals__.get(name) for name in names]
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # A cell that is still empty.
                inner.append(cell.cell_contents)
    for value in inner:
        yield from _code(value, seen)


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
    if isinstance(a, dict) and isinstance(b, dict):  # Bytecode differs between Python releases.
        return all(_agree(a[key], b[key]) for key in a.keys() & b.keys())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return a == b or abs(a - b) <= 1e-9 * abs(b)
    return a == b
