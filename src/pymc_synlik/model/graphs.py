"""Evaluate a model's graphs on many points at once, with no wait for a compiler."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Variable, ancestors, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise

from pymc_synlik.model.layout import Layout

# Each Op runs as one NumPy call over the whole batch, which is fast without compiling.
NUMPY_MODE = Mode(linker="py", optimizer="fast_compile")


@node_rewriter([Elemwise])
def _as_ufuncs(fgraph: object, node: Apply) -> list[Variable] | None:
    """Spell out the Ops that NumPy lacks, for which PyTensor would loop in Python."""
    x, *rest = node.inputs
    match node.op.scalar_op:
        case ps.math.Softplus():
            out = pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x)))
        case ps.math.Log1mexp():  # Mächler (2012).
            out = pt.switch(x < -np.log(2), pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x)))
        case ps.Clip():
            out = pt.minimum(pt.maximum(x, rest[0]), rest[1])
        case ps.Second():
            out = pt.switch(pt.isnan(x), rest[0], rest[0])
        case ps.Identity():
            out = x
        case _:
            return None
    return [out.astype(node.outputs[0].dtype)]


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
    checks = in2out(local_check_parameter_to_ninf_switch, _as_ufuncs)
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
    # Without this rewrite, a multivariate prior would solve its linear system once for each row.
    mode = NUMPY_MODE.including("batched_vector_b_solve_to_matrix_b_solve")
    function = pytensor.function([rows], padded, mode=mode, on_unused_input="ignore")

    def call(points: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return function(points)

    return call
