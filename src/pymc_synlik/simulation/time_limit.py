"""A time limit on one call of the user's code."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from pymc_synlik.simulation.errors import DeclarationError


class Stalled(BaseException):
    """A call ran past its time limit. Not an Exception, so that a simulator cannot swallow it."""


def require_alarm() -> None:
    """Refuse a timeout on a system that has no alarm signal."""
    if not (hasattr(signal, "SIGALRM") and hasattr(signal, "setitimer")):
        raise DeclarationError(
            "A timeout rests on the signal SIGALRM, which this system lacks. Drop timeout, and "
            "have the simulator return NaN when it has run for too long."
        )


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `Stalled` in the block once `seconds` have passed, not counting Numba's compiling."""
    if seconds is None:
        yield
        return
    require_alarm()
    if threading.current_thread() is not threading.main_thread():
        raise DeclarationError(
            "A timeout cannot stop a call in a thread, which is where thread pools and Dask run "
            "it. Use a ProcessPoolExecutor or no executor, or drop timeout."
        )

    def stop(*_: Any) -> None:
        raise Stalled

    previous = signal.signal(signal.SIGALRM, stop)
    with event.install_listener("numba:compiler_lock", _PauseWhileCompiling()):
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)


class _PauseWhileCompiling(event.Listener):
    """Stops the clock while Numba compiles, since an exception in there can crash the process."""

    def __init__(self) -> None:
        self._seconds_left: list[float] = []  # A stack, since compilations nest.

    def on_start(self, _: event.Event) -> None:
        if threading.current_thread() is threading.main_thread():
            self._seconds_left.append(signal.setitimer(signal.ITIMER_REAL, 0)[0])

    def on_end(self, _: event.Event) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.setitimer(signal.ITIMER_REAL, self._seconds_left.pop())
