"""Evaluate a model's graphs on many points at once, with no wait for a compiler."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, ancestors, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out

from pymc_synlik.model.layout import Layout

# Each Op runs as one NumPy call over the whole batch, which is fast without compiling.
NUMPY_MODE = Mode(linker="py", optimizer="fast_compile")


def depends_on(output: Variable, variables: Sequence[Variable]) -> bool:
    return not set(variables).isdisjoint(ancestors([output]))


def evaluate(outputs: Sequence[Variable]) -> list[np.ndarray]:
    """The present values of tensors that depend on constants and data only."""
    if all(isinstance(x, pt.TensorConstant) for x in outputs):
        return [np.array(x.data) for x in outputs]
    return [np.array(x) for x in pytensor.function([], list(outputs), mode=NUMPY_MODE)()]


def over_rows(
    layout: Layout, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function from a (k, size) array of `inputs` to the `outputs` at each row.

    An output that does not depend on the inputs gets a leading axis of length 1. A failed check
    on a distribution's parameters gives −inf, as it does in PyMC's samplers.
    """
    if not outputs:
        return lambda points: []
    checks = in2out(local_check_parameter_to_ninf_switch)
    graphs = rewrite_graph(
        [pt.as_tensor(x) for x in outputs], include=(), custom_rewrite=checks, clone=True
    )
    rows = pt.dmatrix("rows")
    values = dict(zip(inputs, layout.unpack_tensor(rows), strict=True))
    used = {x: value for x, value in values.items() if x in set(ancestors(graphs))}
    batched = vectorize_graph(list(graphs), used) if used else graphs
    padded = [
        pt.shape_padleft(b, x.ndim + 1 - b.ndim) for b, x in zip(batched, graphs, strict=True)
    ]
    function = pytensor.function([rows], padded, mode=NUMPY_MODE, on_unused_input="ignore")

    def call(points: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return function(points)

    return call
