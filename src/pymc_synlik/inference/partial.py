"""Hand back finished work when a run is cut short."""

import warnings
from collections.abc import Callable
from pathlib import Path

_PACKAGE = (str(Path(__file__).parents[1]),)


def warn(message: str) -> None:
    """A warning that points at the user's line."""
    warnings.warn(message, skip_file_prefixes=_PACKAGE)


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
