"""What the engine raises."""

from collections.abc import Callable
from typing import Any

import cloudpickle


class DeclarationError(ValueError):
    """A simulator or summary breaks its contract. Never counted as a failed simulation."""


class CallFailed(Exception):
    """The user's code raised, in a call that covered these rows. The cause is chained."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop


class SimulatorError(RuntimeError):
    """A simulator or summary raised an exception.

    Attributes
    ----------
    params : dict
        The arguments of the call, by name.
    replay : callable
        Repeats the call with the same random numbers, so that a debugger lands in it.
    """

    def __init__(
        self, message: str, params: dict | None = None, replay: Callable[[], Any] | None = None
    ) -> None:
        super().__init__(message)
        self.params, self.replay = params, replay

    def __reduce__(self) -> tuple:
        # Pipes between processes use plain pickle, which refuses closures.
        return _rebuild, (cloudpickle.dumps((self.args[0], self.params, self.replay)),)


def _rebuild(pickled: bytes) -> SimulatorError:
    return SimulatorError(*cloudpickle.loads(pickled))
