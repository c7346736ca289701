"""Show how far a run has come: as a bar, or as lines of text where the output goes to a file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from rich import get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

# Seconds between lines. They start at the first, and double up to the second.
_FIRST_INTERVAL, _LONGEST_INTERVAL = 3.0, 60.0


def can_show_bar() -> bool:
    return get_console().is_terminal or get_console().is_jupyter


@contextmanager
def progress(description: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of finished work."""
    if shown and not can_show_bar():
        yield ProgressLines(description, total, partial(print, flush=True))
        return
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, disable=not shown, transient=True) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


class ProgressLines:
    """Counts finished work, and has `write` say so now and then. A short run says nothing."""

    def __init__(
        self,
        description: str,
        total: int | None,
        write: Callable[[str], None],
        interval: float = _FIRST_INTERVAL,
    ) -> None:
        self._description, self._total, self._write = description, total, write
        self._done, self._start, self._interval = 0, time.monotonic(), interval
        self._due = self._start + interval

    def __call__(self, count: int) -> None:
        self._done += count
        if (now := time.monotonic()) < self._due:
            return
        self._interval = min(2 * self._interval, _LONGEST_INTERVAL)
        self._due = now + self._interval
        of_total = "" if self._total is None else f" of {self._total:,}"
        elapsed = timedelta(seconds=round(now - self._start))
        self._write(f"{self._description}: {self._done:,}{of_total} after {elapsed}")
