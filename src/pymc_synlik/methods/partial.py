"""Hand back finished work when a run is cut short."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from pymc_synlik.results.finding import warn


def or_partial[T](run: Callable[[], T], partial: Callable[[], T | None]) -> T:
    """``run()``, or what is finished if that is cut short.

    After Ctrl-C this warns and returns ``partial()``. After an exception it re-raises, with
    ``partial()`` as the attribute `partial` of the error. `partial` must not simulate, and
    returns None if nothing is finished; Ctrl-C then goes through as well.
    """
    try:
        return run()
    except (KeyboardInterrupt, Exception) as error:
        try:
            result = partial()
        except Exception as failure:  # The first error is the one that the user needs.
            error.add_note(f"No partial result could be made: {failure}")
            result = None
        if result is not None and isinstance(error, KeyboardInterrupt):
            warn("Interrupted. The result is partial: it holds the work finished so far.")
            return result
        error.partial = result  # type: ignore[union-attr]
        if result is not None:
            error.add_note("The work finished so far is in this error's attribute `partial`.")
        raise


@contextmanager
def passing_on_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt after the block if Ctrl-C was pressed in it, whoever caught it."""
    previous, pressed = signal.getsignal(signal.SIGINT), threading.Event()
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def note(number: int, frame: FrameType | None) -> None:
        pressed.set()
        previous(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if pressed.is_set():
            raise KeyboardInterrupt
