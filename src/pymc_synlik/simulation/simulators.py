"""Draw data sets from a simulator, whatever its form."""

import inspect
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numba.extending import is_jitted

from pymc_synlik.simulation.compiled import simulator_loop
from pymc_synlik.simulation.data import as_numbers, widen
from pymc_synlik.simulation.errors import CallFailed, DeclarationError
from pymc_synlik.simulation.forms import Batched
from pymc_synlik.simulation.pickling import fork_safe
from pymc_synlik.simulation.seeds import SeedRange, reseed, this_thread

# One array for each argument of the simulator. Its leading axis runs over simulations, or has
# length 1 for a value that they all share.
type Params = Sequence[np.ndarray]


def rows_of(params: Params, start: int, stop: int) -> list[np.ndarray]:
    return [p if len(p) == 1 else p[start:stop] for p in params]


def check_signature(name: str, simulator: Callable, labels: Sequence[str]) -> None:
    """Refuse a simulator that cannot be called as ``simulator(rng, *params, size)``."""
    expected = ", ".join(["rng", *labels, "size"])
    if not callable(simulator):
        raise TypeError(f"{name}: the simulator is {simulator!r}. Expected a function({expected}).")
    signature = inspect.signature(simulator)
    try:
        bound = signature.bind(*range(len(labels) + 2)).arguments
        places = {"rng": 0, "size": len(labels) + 1}
        if any(k in signature.parameters and bound.get(k) != i for k, i in places.items()):
            raise TypeError("rng must come first and size after the parameters")
    except TypeError as error:
        raise TypeError(
            f"{name}: the simulator takes {signature}, but it is called as "
            f"simulator({expected}): {error}."
        ) from None


class Simulator:
    """A user's simulator, bound to the shape of one data set."""

    def __init__(self, name: str, fn: Callable, shape: tuple[int, ...]) -> None:
        self.name, self.fn, self.shape = name, fn, shape
        self.is_batched = isinstance(fn, Batched)
        self.drew_noise = False  # Whether any call so far has used its generator.
        self._dtype: np.dtype | None = None  # Of a compiled simulator, known after one call.

    def draw(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        """One data set for each seed in `runs`, stacked."""
        if self.is_batched:
            return self._draw_batched(params, runs)
        if is_jitted(self.fn) and self._dtype is not None:
            return self._draw_compiled(params, runs)
        data = self._draw_plain(params, runs)
        self._dtype = data.dtype
        return data

    def _draw_plain(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        fn, shape, noise = fork_safe(self.fn), self.shape, this_thread.noise
        rng, state = noise.rng, noise.state
        seeds = [seed for first, n in runs for seed in range(first, first + n)]
        columns = [repeat(p[0]) if len(p) == 1 else iter(p) for p in params]
        # Copies, since the simulator may write to its arguments or reuse its output.
        columns = [
            map(np.array, c) if p.ndim > 1 else c for p, c in zip(params, columns, strict=True)
        ]
        data: list[np.ndarray] = []
        for seed, arguments in zip(seeds, zip(repeat(rng), *columns, repeat(shape)), strict=False):
            reseed(state, seed)
            try:
                y = fn(*arguments)
            except Exception as error:
                raise CallFailed(len(data), len(data) + 1) from error
            self.drew_noise = self.drew_noise or noise.used
            is_clean = type(y) is np.ndarray and y.shape == shape
            data.append(y.copy() if is_clean else self._conform(y, shape))
        return widen(np.array(data))

    def _draw_compiled(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        noise, cursor = this_thread.noise, np.zeros(1, np.int64)
        seeds = np.concatenate([np.arange(seed, seed + n) for seed, n in runs])
        data = np.empty((len(seeds), *self.shape), self._dtype)
        arrays = tuple(np.array(p, order="C") for p in params)  # One type, so one compilation.
        out = data.reshape(len(data), -1)
        try:
            loop = simulator_loop(fork_safe(self.fn))
            loop(noise.rng, noise.state, seeds, arrays, self.shape, out, cursor)
        except Exception as error:
            raise CallFailed(int(cursor[0]), int(cursor[0]) + 1) from error
        self.drew_noise = self.drew_noise or noise.used
        if (done := int(cursor[0])) < len(seeds):  # A result of another size: Python judges it.
            rest = [(seed, 1) for seed in seeds[done:].tolist()]
            tail = self._draw_plain(rows_of(params, done, len(seeds)), rest)
            return np.concatenate([data[:done], tail])
        return data

    def _draw_batched(self, params: Params, runs: list[SeedRange]) -> np.ndarray:
        batches, start = [], 0
        for seed, k in runs:
            size = (k, *self.shape)
            rows = [p.repeat(k, 0) if len(p) == 1 else p[start : start + k].copy() for p in params]
            try:
                y = fork_safe(self.fn)(this_thread.noise.start(seed), *rows, size)
            except Exception as error:
                raise CallFailed(start, start + k) from error
            self.drew_noise = self.drew_noise or this_thread.noise.used
            is_clean = type(y) is np.ndarray and y.shape == size
            batches.append(widen(y) if is_clean else self._conform(y, size))
            start += k
        return batches[0] if len(batches) == 1 else np.concatenate(batches)

    def _conform(self, result: Any, size: tuple[int, ...]) -> np.ndarray:
        """`result` as an array of shape `size`, if it differs only by axes of length 1."""
        found = "None"
        if result is not None:
            try:
                y = as_numbers(result, f"{self.name}: the simulator's result")
            except ValueError as error:
                raise DeclarationError(str(error)) from None
            if y.squeeze().shape == tuple(n for n in size if n != 1):
                return y.reshape(size)
            if y.ndim == 0 and np.isnan(y):
                return np.full(size, np.nan)
            found = f"shape {y.shape}"
        expected = f"the shape of the observed data, {size}"
        if self.is_batched:
            expected = (
                f"{size}: as it is marked sl.batched, {size[0]} data sets of shape {self.shape}"
            )
        raise DeclarationError(
            f"{self.name}: the simulator returned {found}. Expected {expected}. "
            "Use its last argument, size."
        )
