"""Loops over Numba simulators and summaries that run without Python."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from pymc_synlik.simulation.seeds import reseed


def _row(params: tuple, i: int) -> tuple:
    """Row i of each parameter: scalars as scalars, arrays as copies. Compiled code only."""
    raise NotImplementedError


@overload(_row)
def _row_for(params, i):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
    if len(params) == 0:
        return lambda params, i: ()
    if params[0].ndim == 1:
        return lambda params, i: (params[0][i % len(params[0])],) + _row(params[1:], i)  # noqa: RUF005
    return lambda params, i: (params[0][i % len(params[0])].copy(),) + _row(params[1:], i)  # noqa: RUF005


def _store(value: Any, out: np.ndarray) -> bool:
    """Copy the numbers in `value` to `out`, if they fill it exactly. Compiled code only."""
    raise NotImplementedError


@overload(_store)
def _store_for(value, out):  # type: ignore[no-untyped-def]
    if not isinstance(value, types.Array):
        return lambda value, out: _store(np.asarray(value), out)

    def store(value, out):  # type: ignore[no-untyped-def]
        if value.size != out.size:
            return False
        for j, number in enumerate(value.flat):  # Slice assignment takes seconds to compile.
            out[j] = number
        return True

    return store


@lru_cache(maxsize=64)
def simulator_loop(simulator: Callable) -> Callable:
    """Fills the rows of `out`. `cursor` ends at the first row not filled."""

    @njit(nogil=True)
    def loop(
        rng: np.random.Generator,
        state: np.ndarray,
        seeds: np.ndarray,
        params: tuple,
        size: tuple,
        out: np.ndarray,
        cursor: np.ndarray,
    ) -> None:
        for i in range(len(out)):
            reseed(state, seeds[i])
            if not _store(simulator(*((rng,) + _row(params, i) + (size,))), out[i]):  # noqa: RUF005
                return
            cursor[0] = i + 1

    return loop


@lru_cache(maxsize=64)
def summary_loop(summary: Callable) -> Callable:
    """Fills the rows of `out`. `cursor` ends at the first row not filled."""

    @njit(nogil=True)
    def loop(data: np.ndarray, out: np.ndarray, cursor: np.ndarray) -> None:
        for i in range(len(out)):
            if not _store(summary(data[i]), out[i]):
                return
            cursor[0] = i + 1

    return loop
