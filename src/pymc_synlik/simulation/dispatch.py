"""Run pieces of work here or on an executor, with a time limit on each call."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import cloudpickle

from pymc_synlik.core.threads import one_blas_thread
from pymc_synlik.simulation.errors import DeclarationError

# Pieces in flight at once: enough for a cluster, and a bound on the memory that they hold.
MOST_IN_FLIGHT = 256


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor is {executor!r}. Expected a concurrent.futures.Executor; "
            "for a Dask client, pass client.get_executor()."
        )


def pickled(name: str, fn: Any) -> bytes:
    """`fn` as bytes that another process can load, closures included."""
    try:
        return cloudpickle.dumps(fn)
    except Exception as error:
        raise DeclarationError(
            f"{name}: the simulator or summary cannot be pickled ({error}), so it cannot go to "
            "another process. Open files, locks and connections inside the function, or stay in "
            "one process with cores=1 and no executor."
        ) from error


def gather(executor: Executor, fn: Callable | bytes, jobs: Iterable[tuple]) -> Iterator[Any]:
    """Yield ``fn(*job)`` in order. `fn` may be `pickled`."""
    pending: deque[Future] = deque()
    try:
        for job in jobs:
            call = (_call_pickled, fn) if isinstance(fn, bytes) else (fn,)
            pending.append(executor.submit(*call, *job))
            if len(pending) >= MOST_IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


_load = lru_cache(maxsize=64)(cloudpickle.loads)  # A worker then compiles a simulator once.


def _call_pickled(fn: bytes, *args: Any) -> Any:
    loaded = _load(fn)
    with one_blas_thread():
        return loaded(*args)


class Stalled(BaseException):
    """A call ran past its time limit. Not an Exception, so that a simulator cannot swallow it."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `Stalled` in the block once `seconds` have passed."""
    if seconds is None:
        yield
        return
    if threading.current_thread() is not threading.main_thread():
        raise DeclarationError(
            "A timeout cannot stop a call in a thread, which is where thread pools and Dask run "
            "it. Use a ProcessPoolExecutor or no executor, or drop timeout."
        )

    def stop(*_: Any) -> None:
        raise Stalled

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
