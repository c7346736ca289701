"""Draw data sets from a simulator, whatever its form."""

import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence, Sized
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from pymc_synlik.simulation.compiled import simulator_loop
from pymc_synlik.simulation.data import FAILED, as_data_set, as_numbers, is_all_nan, widen
from pymc_synlik.simulation.data_form import Size
from pymc_synlik.simulation.errors import CallFailed, DeclarationError
from pymc_synlik.simulation.forms import Batched
from pymc_synlik.simulation.pickling import fork_safe
from pymc_synlik.simulation.seeds import SeedRange, reseed, this_thread

# One array for each argument of the simulator. Its leading axis runs over simulations, or has
# length 1 for a value that they all share.
type Params = Sequence[np.ndarray]

_REALS, _WIDE = (float, np.float32), (np.dtype(np.float64), np.dtype(np.int64))


class Drawn(NamedTuple):
    """Simulated data sets: the leading ones that are arrays of the observed shape, and the rest.

    Each of the `rest` is simulated when it is asked for, so that only one is held at a time.
    """

    stack: np.ndarray
    rest: Iterator[Any] | None = None

    def each(self) -> Iterator[Any]:
        return chain(self.stack, self.rest or ())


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
    """A user's simulator, bound to the size of one data set.

    Parameters
    ----------
    as_array : callable, optional
        Turns a result into an array. Without it, results stay as they are.
    may_vary : bool
        Whether an array may have another shape than `size`.

    Attributes
    ----------
    drew_noise : bool
        Whether any call so far has used its generator.
    shapes : set
        Up to two of the shapes that its results have had.
    """

    def __init__(
        self,
        name: str,
        fn: Callable,
        size: Size,
        as_array: Callable[[Any], np.ndarray] | None = None,
        may_vary: bool = True,
    ) -> None:
        self.name, self.fn, self.size = name, fn, size
        self.as_array, self.may_vary = as_array, may_vary
        self.is_batched = isinstance(fn, Batched)
        self.drew_noise = False
        self.shapes: set[tuple[int, ...]] = set()
        self._dtype: np.dtype | None = None  # Of a compiled simulator, known after one call.

    def draw(self, params: Params, runs: list[SeedRange]) -> Drawn:
        """One data set for each seed in `runs`."""
        if self.as_array is None:
            return Drawn(np.empty(0), self._each(params, runs))
        if self.is_batched:
            return self._draw_batched(params, runs)
        if is_jitted(self.fn) and self._dtype is not None and self.shapes == {self.size}:
            return self._draw_compiled(params, runs)
        return self._draw_plain(params, runs)

    def wrong_shape(self, found: str) -> DeclarationError:
        expected = f"the shape of the observed data, {self.size}"
        if self.is_batched:
            expected += ", after a leading axis of data sets, as it is marked sl.batched"
        offer = ", or pass ragged=True if the shapes are meant to differ" if self.may_vary else ""
        return DeclarationError(
            f"{self.name}: the simulator returned {found}. Expected {expected}. "
            f"Use its last argument, size{offer}."
        )

    def _calls(self, params: Params, runs: list[SeedRange]) -> Iterator[Any]:
        """The results of a simulator that is not batched."""
        fn, noise = fork_safe(self.fn), this_thread.noise
        rng, state = noise.rng, noise.state
        seeds = [seed for first, n in runs for seed in range(first, first + n)]
        columns = [repeat(p[0]) if len(p) == 1 else iter(p) for p in params]
        # Copies, since the simulator may write to its arguments.
        columns = [
            map(np.array, c) if p.ndim > 1 else c for p, c in zip(params, columns, strict=True)
        ]
        calls = zip(repeat(rng), *columns, repeat(self.size))
        for i, (seed, arguments) in enumerate(zip(seeds, calls, strict=False)):
            reseed(state, seed)
            try:
                y = fn(*arguments)
            except Exception as error:
                raise CallFailed(i, i + 1) from error
            self.drew_noise = self.drew_noise or noise.used
            yield y

    def _batch_calls(self, params: Params, runs: list[SeedRange]) -> Iterator[tuple[int, Any]]:
        """The results of a batched simulator, each with its number of data sets."""
        start = 0
        for seed, k in runs:
            rows = [p.repeat(k, 0) if len(p) == 1 else p[start : start + k].copy() for p in params]
            size = (k, *(self.size or ()))
            try:
                y = fork_safe(self.fn)(this_thread.noise.start(seed), *rows, size)
            except Exception as error:
                raise CallFailed(start, start + k) from error
            self.drew_noise = self.drew_noise or this_thread.noise.used
            yield k, y
            start += k

    def _each(self, params: Params, runs: list[SeedRange]) -> Iterator[Any]:
        if self.is_batched:
            batches = self._batch_calls(params, runs)
            return map(self._checked, (y for k, batch in batches for y in self._split(batch, k)))
        return map(self._checked, self._calls(params, runs))

    def _draw_plain(self, params: Params, runs: list[SeedRange]) -> Drawn:
        results, size, data = self._calls(params, runs), self.size, []
        for y in results:
            if type(y) is np.ndarray and y.shape == size:
                data.append(y.copy())  # The simulator may reuse its output.
            elif (y := self._checked(y)) is FAILED:
                data.append(np.full(size, np.nan))
            elif y.shape == size:
                data.append(y)
            else:
                return Drawn(self._stacked(data), chain([y], map(self._checked, results)))
        stack = self._stacked(data)
        self._dtype = stack.dtype
        return Drawn(stack)

    def _draw_compiled(self, params: Params, runs: list[SeedRange]) -> Drawn:
        noise, cursor = this_thread.noise, np.zeros(1, np.int64)
        seeds = np.concatenate([np.arange(seed, seed + n) for seed, n in runs])
        data = np.empty((len(seeds), *(self.size or ())), self._dtype)
        arrays = tuple(np.array(p, order="C") for p in params)  # One type, so one compilation.
        out = data.reshape(len(data), -1)
        try:
            loop = simulator_loop(fork_safe(self.fn))
            loop(noise.rng, noise.state, seeds, arrays, self.size, out, cursor)
        except Exception as error:
            raise CallFailed(int(cursor[0]), int(cursor[0]) + 1) from error
        self.drew_noise = self.drew_noise or noise.used
        if (done := int(cursor[0])) == len(seeds):
            return Drawn(data)
        # A result of another size: Python judges it.
        rest = [(seed, 1) for seed in seeds[done:].tolist()]
        tail = self._each(rows_of(params, done, len(seeds)), rest)
        return Drawn(data[:done], counted_from(done, tail))

    def _draw_batched(self, params: Params, runs: list[SeedRange]) -> Drawn:
        results, batches, rest = self._batch_calls(params, runs), [], None
        for k, y in results:
            shape = (k, *(self.size or ()))
            if type(y) is np.ndarray and y.shape == shape:
                batches.append(widen(y))
            elif isinstance(y, np.ndarray) and _differ_by_unit_axes(y.shape, shape):
                batches.append(as_numbers(y, f"{self.name}: the simulator's result").reshape(shape))
            else:
                later = chain([(k, y)], results)
                rest = map(self._checked, (x for n, batch in later for x in self._split(batch, n)))
                break
        stack = batches[0] if len(batches) == 1 else np.concatenate(batches or [np.empty(0)])
        self._note_stack(stack)
        return Drawn(stack, rest)

    def _split(self, batch: Any, k: int) -> list:
        """A batch is a sequence of k data sets, or a dict of such batches."""
        if isinstance(batch, dict):
            columns = [self._split(part, k) for part in batch.values()]
            return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
        if isinstance(batch, float) and math.isnan(batch):
            return [np.nan] * k
        if not isinstance(batch, Sized) or getattr(batch, "ndim", 1) == 0 or len(batch) != k:
            found = f"shape {batch.shape}" if hasattr(batch, "shape") else reprlib.repr(batch)
            raise DeclarationError(
                f"{self.name}: the simulator returned {found}. Expected {(k, *(self.size or ()))}: "
                f"as it is marked sl.batched, {k} data sets. Use its last argument, size."
            )
        rows: Any = getattr(batch, "iloc", batch)
        return [rows[i] for i in range(k)]

    def _stacked(self, data: list[np.ndarray]) -> np.ndarray:
        stack = widen(np.array(data))
        self._note_stack(stack)
        return stack

    def _note_stack(self, stack: np.ndarray) -> None:
        if self.size is not None and self.size not in self.shapes and not np.isnan(stack).all():
            self.shapes.add(self.size)

    def _checked(self, y: Any) -> Any:
        """One result in the form that is wanted, or FAILED."""
        if y is None:
            expected = "a data set" + (f" of shape {self.size}" if self.size else "")
            raise DeclarationError(
                f"{self.name}: the simulator returned None. Expected {expected}, or NaN if the "
                "simulation has failed."
            )
        if is_all_nan(y) or (isinstance(y, _REALS) and math.isnan(y)):
            return FAILED
        if self.as_array is not None:
            if type(y) is np.ndarray and y.ndim == 1 == len(self.size or ()) and y.dtype in _WIDE:
                y = y.copy()
            elif is_all_nan(y := self._conformed(y, self.as_array)):
                return FAILED
            if not self.may_vary and y.shape != self.size:
                raise self.wrong_shape(f"shape {y.shape}")
        shapes = self.shapes
        if self.size and len(shapes) < 2 and hasattr(y, "__len__") and not isinstance(y, dict):
            shapes.add(y.shape if isinstance(y, np.ndarray) else (len(y), *self.size[1:]))
        return y

    def _conformed(self, result: Any, as_array: Callable[[Any], np.ndarray]) -> np.ndarray:
        """As an array, with the observed shape if it differs from that by axes of length 1."""
        try:
            y = as_array(result)
        except ValueError as error:
            raise DeclarationError(str(error)) from None
        assert self.size is not None
        if _differ_by_unit_axes(y.shape, self.size):
            return y.reshape(self.size)
        return as_data_set(y) if len(self.size) == 1 else y


def _differ_by_unit_axes(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return [n for n in a if n != 1] == [n for n in b if n != 1]


def counted_from[T](first: int, items: Iterator[T]) -> Iterator[T]:
    """`items`, whose failed calls are numbered from `first` and not from 0."""
    try:
        yield from items
    except CallFailed as failure:
        failure.start, failure.stop = failure.start + first, failure.stop + first
        raise
