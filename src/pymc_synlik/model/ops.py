"""PyTensor Ops for simulated summaries and their density, pure in parameters and seed.

A term's log density is ``SyntheticLogDensity(estimator)(observed, simulated)``, and
`summaries_of` gives those two tensors, so that you can build a density of your own on them.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.tensor import TensorLike, TensorVariable

from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.loglik import as_estimator, estimate
from pymc_synlik.core.unavailable import Unavailable
from pymc_synlik.model.python_op import PythonOp
from pymc_synlik.model.seed import keys_of
from pymc_synlik.model.term import Term


def wide(x: TensorLike) -> TensorVariable:
    """`x` as an int64 or float64 tensor. PyTensor would make the constant 1 an int8."""
    tensor = pt.as_tensor(x, allow_xtensor_conversion=True)
    return tensor.astype("float64" if tensor.dtype.startswith("float") else "int64")


class _TermOp(PythonOp):
    __props__ = ("term",)

    def __init__(self, term: Term) -> None:
        self.term = term

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.term.name}}}"

    def _n_statistics(self, data: TensorVariable) -> int | None:
        return (
            len(self.term.engine(data.data).names) if isinstance(data, pt.TensorConstant) else None
        )


class ObservedSummary(_TermOp):
    """``op(data)``: a term's summary of the observed data, of shape (d,)."""

    def make_node(self, data: TensorLike) -> Apply:
        data = wide(data)
        return Apply(self, [data], [pt.tensor(dtype="float64", shape=(self._n_statistics(data),))])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        return self.term.engine(inputs[0]).observed.copy()


class SimulatedSummaries(_TermOp):
    """``op(data, seed, *params)``: a term's simulated summaries, of shape (n_sims, d).

    The observed `data` set the shape and the gaps of the simulations. `seed` is the term's seed
    variable or a tensor of its shape. A row that is not finite is a failed simulation.
    """

    def make_node(self, data: TensorLike, seed: TensorLike, *params: TensorLike) -> Apply:
        inputs = [wide(data), wide(seed).astype("float64"), *map(wide, params)]
        shape = (self.term.n_sims, self._n_statistics(inputs[0]))
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape)])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        data, seed, *params = inputs
        self.term.engine(data)
        return self.term.simulated(params, keys_of(seed.flatten()).tolist()).copy()

    def infer_shape(self, node: Apply, shapes: list) -> list:
        d = node.outputs[0].type.shape[1] or ObservedSummary(self.term)(node.inputs[0]).shape[0]
        return [(pt.constant(self.term.n_sims, dtype="int64"), pt.as_tensor(d).astype("int64"))]


class SyntheticLogDensity(PythonOp):
    """``op(observed, simulated)``: `synthetic_loglik` on tensors, with −inf for unavailable.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> density = sl.ops.SyntheticLogDensity()([0.0], [[-1.0], [0.0], [1.0]])
    >>> round(float(density.eval(mode="FAST_COMPILE")), 4)
    -0.9189
    """

    __props__ = ("_identity",)

    def __init__(self, estimator: Estimator | None = None) -> None:
        self.estimator = as_estimator(estimator)
        self._identity = id(self.estimator)  # A user's estimator need not be hashable.

    def __str__(self) -> str:
        return f"SyntheticLogDensity{{{type(self.estimator).__name__}}}"

    def make_node(self, observed: TensorLike, simulated: TensorLike) -> Apply:
        s, sims = (pt.as_tensor(x).astype("float64") for x in (observed, simulated))
        if (s.ndim, sims.ndim) != (1, 2):
            raise ValueError(
                f"observed has {s.ndim} axes and simulated has {sims.ndim}. "
                "Expected the shapes (d,) and (m, d)."
            )
        return Apply(self, [s, sims], [pt.dscalar()])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        observed, simulated = (np.require(x, requirements="CW") for x in inputs)
        if observed.shape != simulated.shape[1:]:
            raise ValueError(
                f"observed has shape {observed.shape} and simulated has shape {simulated.shape}. "
                "Expected (d,) and (m, d)."
            )
        value = estimate(observed, simulated, self.estimator)
        return np.array(-np.inf if isinstance(value, Unavailable) else value)

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [()]


class SimulatedData(_TermOp):
    """``op(data, seed, *params)``: one simulated data set like `data`, for predictive draws."""

    def make_node(self, data: TensorLike, seed: TensorLike, *params: TensorLike) -> Apply:
        inputs = [wide(data), wide(seed).astype("float64"), *map(wide, params)]
        return Apply(self, inputs, [inputs[0].type()])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        data, seed, *params = inputs
        first = int(seed.flatten().view(np.uint64)[0]) >> 2
        y = self.term.engine(data).pipeline.predict([p[None] for p in params], first, data.dtype)
        return np.array(y.reshape(data.shape), order="C")

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0]]
