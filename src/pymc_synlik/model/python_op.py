"""Ops whose work is done in Python, under PyTensor's Numba backend too."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numba
import numpy as np
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit


class PythonOp(Op):
    """A pure Op with one output, defined by `compute`."""

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        """The output, as a C-contiguous array that nothing else refers to."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = self.compute(*map(np.asarray, inputs))

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        remedy = (
            "A simulator written in NumPy or Numba has no gradient, so NUTS cannot sample its "
            "parameters. Call pm.sample() without step=, or write it with sl.differentiable."
        )
        return [grad_undefined(self, i, x, remedy) for i, x in enumerate(inputs)]


# Numba pickles whatever compiled code refers to, which would copy the simulator and its memory.
# So compiled code refers to an Op by a ticket.
_ops: WeakValueDictionary[int, PythonOp] = WeakValueDictionary()
_tickets = count()


def _compute(ticket: int, inputs: tuple) -> np.ndarray:
    return _ops[ticket].compute(*map(np.asarray, inputs))


@cache
def _bridge(dtype: str, ndim: int) -> Callable:
    result_type = numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")

    @numba_njit
    def bridge(ticket: int, inputs: tuple) -> np.ndarray:
        with numba.objmode(result=result_type):
            result = _compute(ticket, inputs)
        return result

    return bridge


@numba_funcify.register(PythonOp)
def _funcify(op: PythonOp, node: Apply, **kwargs: Any) -> Callable:
    ticket = np.int64(next(_tickets))
    _ops[int(ticket)] = op
    bridge = _bridge(node.outputs[0].dtype, node.outputs[0].ndim)

    @numba_njit
    def call(*inputs: np.ndarray) -> np.ndarray:
        return bridge(np.int64(ticket), inputs)

    call.op = op  # Keeps the ticket valid for as long as the compiled function lives.
    return call
