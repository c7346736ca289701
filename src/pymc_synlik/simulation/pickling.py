"""The user's code as bytes, with the present values of the globals that it reads."""

import io
import logging
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numba
from numba.extending import is_jitted

from pymc_synlik.simulation.errors import DeclarationError

_log = logging.getLogger("pymc")
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]))


def is_library(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to us, and not to the user."""
    return path.startswith(_LIBRARIES) or "site-packages" in path or "dist-packages" in path


def pickled(name: str, fn: Any) -> bytes:
    """`fn` as bytes that another process can load, closures and globals included."""
    with suppress(Exception), _user_modules_by_value():
        return cloudpickle.dumps(fn)
    payload = require_picklable(name, fn)
    _log.warning(
        "%s: a global that the simulator or summary reads cannot be pickled, so each worker uses "
        "its own copy of that module. If you change a global there, start new workers.",
        name,
    )
    return payload


def require_picklable(name: str, fn: Any) -> bytes:
    """`fn` as bytes, in which functions of modules go by name. Else an error gives the remedy."""
    try:
        return cloudpickle.dumps(fn)
    except Exception as error:
        raise DeclarationError(
            f"{name}: the simulator or summary cannot be pickled ({error}), so it cannot go to "
            "another process. Open files, locks and connections inside the function, or stay in "
            "one process with cores=1 and no executor."
        ) from error


@contextmanager
def _user_modules_by_value() -> Iterator[None]:
    """A function that went by name would read the globals of the worker's copy of its module."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if (path := str(getattr(module, "__dict__", {}).get("__file__"))).endswith(".py")
        and not is_library(path)
        and module.__name__ == name
        and name not in registered
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def fork_safe(fn: Callable) -> Callable:
    """`fn`, or a copy with no ``parallel=True`` in a fork of a process that has used OpenMP.

    Numba kills such a child at its first parallel loop. Its parent has shared out the cores anyway.
    """
    if _serial_copies is None:
        return fn
    if id(fn) not in _serial_copies:
        _serial_copies[id(fn)] = fn, _serial_copy(fn)  # Holding fn keeps its id from being reused.
    return _serial_copies[id(fn)][1]


_serial_copies: dict[int, tuple[Callable, Callable]] | None = None


def _after_fork() -> None:
    global _serial_copies
    with suppress(ValueError):  # Numba has run nothing in parallel.
        _serial_copies = {} if numba.threading_layer() == "omp" else None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def _serial_copy(fn: Callable) -> Callable:
    """Pickling finds every compiled function that `fn` can reach, and rebuilds it on loading."""
    pickler = _SerialPickler(file := io.BytesIO())
    with suppress(Exception), _user_modules_by_value():
        pickler.dump(fn)
        if pickler.met_parallel:
            return cloudpickle.loads(file.getvalue())
    return fn


class _SerialPickler(cloudpickle.Pickler):
    met_parallel = False

    def reducer_override(self, obj: Any) -> Any:
        if not is_jitted(obj):
            return super().reducer_override(obj)
        self.met_parallel |= bool(obj.targetoptions.get("parallel"))
        return _compile, (obj.py_func, obj.targetoptions | {"parallel": False})


def _compile(fn: Callable, options: dict[str, Any]) -> Callable:
    return numba.jit(**options)(fn)
