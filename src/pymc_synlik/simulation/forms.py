"""The ways in which a simulator or a summary can be written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import numpy as np

from pymc_synlik.numerics.options import whole_number


class Batched:
    """A function that handles a leading batch axis. See `batched`."""

    def __init__(self, fn: Callable) -> None:
        self.fn = fn
        update_wrapper(self, fn, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


def batched(fn: Callable) -> Batched:
    """Mark a simulator, a summary or a `given` condition as handling many data sets at once.

    A batched simulator gets ``size = (k, *observed.shape)``, and **every** parameter has a
    leading axis of length k, whose rows may differ. A batched summary maps ``(k, ...)`` to
    ``(k, d)``, or to a dict of arrays with that leading axis.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> @sl.batched
    ... def simulate(rng, theta, size):
    ...     return rng.normal(theta[:, None], 1, size)
    >>> @sl.batched
    ... def summary(y):
    ...     return {"mean": y.mean(axis=1), "variance": y.var(axis=1, ddof=1)}
    """
    if not callable(fn):
        raise TypeError(f"sl.batched expects a function, and got {fn!r}.")
    return fn if isinstance(fn, Batched) else Batched(fn)


@dataclass(frozen=True)
class Differentiable:
    """A simulator written in PyTensor. See `differentiable`."""

    fn: Callable
    noise_shape: tuple[int, ...]


def differentiable(fn: Callable, noise_shape: int | Sequence[int]) -> Differentiable:
    """Mark a simulator ``fn(noise, *params)``, written in PyTensor on standard-normal noise.

    With a summary that also accepts tensors, `pm.sample` runs NUTS on the parameters and renews
    the noise in a step of its own, so the posterior is the same as without gradients.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> simulate = sl.differentiable(lambda noise, mu, sigma: mu + sigma * noise, noise_shape=100)
    """
    if not callable(fn):
        raise TypeError(f"sl.differentiable expects a function, and got {fn!r}.")
    lengths = np.ravel(noise_shape).tolist()
    return Differentiable(fn, tuple(whole_number("noise_shape", n) for n in lengths))


class ReadySummary(ABC):
    """A summary that knows its statistics' names. It skips NaN, as gaps in the data."""

    @abstractmethod
    def names(self, shape: tuple[int, ...]) -> list[str]:
        """The statistics of one data set of this shape. Raises if the shape does not suit."""

    @abstractmethod
    def batch(self, data: np.ndarray) -> np.ndarray:
        """Map k data sets, as float64 or int64, to a (k, d) array. Leaves `data` as it is."""
