"""Share out pieces of work on an executor, and send a large function to each worker once."""

import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import cloudpickle

from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.simulation.pickling import pickled

# Pieces in flight at once: enough for a cluster, and a bound on the memory that they hold.
MOST_IN_FLIGHT = 256
# A function of up to this many bytes goes with every piece, which costs less than asking first.
_SMALL = 2**15
# How many functions a worker keeps, so that it loads and compiles each once.
_KEPT = 64


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor is {executor!r}. Expected a concurrent.futures.Executor; "
            "for a Dask client, pass client.get_executor()."
        )


class Pickled(NamedTuple):
    """A pickled function, and the hash by which workers know it."""

    key: bytes
    payload: bytes

    @classmethod
    def named(cls, name: str, fn: Callable) -> "Pickled":
        """`name` is what an error calls the function, if it cannot be pickled."""
        return cls.of(pickled(name, fn))

    @classmethod
    def of(cls, payload: bytes) -> "Pickled":
        return cls(blake2b(payload, digest_size=16).digest(), payload)


class _Lacking(NamedTuple):
    """A worker's answer if it has not been sent the function."""

    worker: tuple[str, int]


@dataclass
class _Piece:
    job: tuple
    future: Future
    attempts: int = 0


def run_jobs(
    executor: Executor | None,
    fn: Callable,
    jobs: Iterable[tuple],
    for_workers: Callable[[], Pickled],
) -> Iterator[Any]:
    """Yield ``fn(*job)`` in order. Workers in other processes get ``for_workers()`` for `fn`."""
    if executor is None:
        return (fn(*job) for job in jobs)
    return gather(executor, fn if isinstance(executor, ThreadPoolExecutor) else for_workers(), jobs)


def gather(executor: Executor, fn: Callable | Pickled, jobs: Iterable[tuple]) -> Iterator[Any]:
    """Yield ``fn(*job)`` in order.

    An executor cannot address one worker. So a piece goes out without a large function, and a
    worker that lacks it hands the piece back. One of the pieces that it handed back then goes out
    again with the function, and the others queue behind that one.
    """
    pending: deque[_Piece] = deque()
    answered: set[tuple[_Lacking, int]] = set()

    def submit(job: tuple, with_function: bool = False) -> Future:
        if not isinstance(fn, Pickled):
            return executor.submit(fn, *job)
        payload = fn.payload if with_function or len(fn.payload) <= _SMALL else None
        return executor.submit(_call_pickled, fn.key, payload, *job)

    def first_result() -> Any:
        while isinstance(fn, Pickled) and len(fn.payload) > _SMALL:
            running = []
            for piece in pending:
                if not piece.future.done():
                    running.append(piece.future)
                elif (answer := _handed_back(piece.future)) is not None:
                    piece.future = submit(piece.job, (answer, piece.attempts) not in answered)
                    answered.add((answer, piece.attempts))
                    piece.attempts += 1
                    running.append(piece.future)
            if pending[0].future not in running:
                break
            wait(running, return_when=FIRST_COMPLETED)
        result = pending[0].future.result()
        pending.popleft()
        return result

    try:
        for job in jobs:
            pending.append(_Piece(job, submit(job)))
            if len(pending) >= MOST_IN_FLIGHT:
                yield first_result()
        while pending:
            yield first_result()
    finally:
        for piece in pending:
            piece.future.cancel()


def _handed_back(future: Future) -> _Lacking | None:
    answer = None if future.exception() else future.result()
    return answer if isinstance(answer, _Lacking) else None


_loaded: dict[bytes, Callable] = {}  # In a worker: the functions that it has been sent.


def _call_pickled(key: bytes, payload: bytes | None, *args: Any) -> Any:
    if (fn := _loaded.get(key)) is None:
        if payload is None:
            return _Lacking((socket.gethostname(), os.getpid()))
        fn = _loaded[key] = cloudpickle.loads(payload)
        for old in list(_loaded)[:-_KEPT]:
            _loaded.pop(old, None)
    with one_blas_thread():
        return fn(*args)
