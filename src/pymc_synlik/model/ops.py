"""The Ops of a term's log density and of its predictive draws, pure in parameters and seed."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.tensor import TensorLike, TensorVariable

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.gradient import has_gradient, log_density_gradient
from pymc_synlik.estimators.loglik import as_estimator, estimate, robust_estimate
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.model.differentiable import Gradients
from pymc_synlik.model.python_op import PythonOp
from pymc_synlik.model.seed import key_tuple
from pymc_synlik.model.term import Term
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.simulation.seeds import split_runs, this_thread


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
        seed = pt.as_tensor(seed, dtype=getattr(seed, "dtype", "float64"))
        inputs = [wide(data), seed if seed.dtype == "float32" else seed.astype("float64")]
        inputs += map(wide, params)
        shape = (self.term.n_sims, self._n_statistics(inputs[0]))
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape)])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        data, seed, *params = inputs
        self.term.engine(data)
        return self.term.simulated(params, key_tuple(seed)).rows.copy()

    def infer_shape(self, node: Apply, shapes: list) -> list:
        d = node.outputs[0].type.shape[1] or ObservedSummary(self.term)(node.inputs[0]).shape[0]
        return [(pt.constant(self.term.n_sims, dtype="int64"), pt.as_tensor(d).astype("int64"))]


class SyntheticLogDensity(PythonOp):
    """``op(observed, simulated)``: `synthetic_loglik` on tensors, with −inf for unavailable.

    With `robust` it takes γ as a third input. The plug-in density, plain or with shrinkage, is
    differentiable in both summaries.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> density = sl.ops.SyntheticLogDensity()([0.0], [[-1.0], [0.0], [1.0]])
    >>> round(float(density.eval(mode="FAST_COMPILE")), 4)
    -0.9189
    """

    __props__ = ("_identity", "robust")

    def __init__(self, estimator: Estimator | None = None, robust: Kind | None = None) -> None:
        self.estimator, self.robust = as_estimator(estimator), robust
        self._identity = id(self.estimator)  # A user's estimator need not be hashable.

    def __str__(self) -> str:
        return f"SyntheticLogDensity{{{type(self.estimator).__name__}}}"

    def make_node(self, observed: TensorLike, simulated: TensorLike, *gamma: TensorLike) -> Apply:
        inputs = [pt.as_tensor(x).astype("float64") for x in (observed, simulated, *gamma)]
        if [x.ndim for x in inputs] != [1, 2] + [1] * bool(self.robust):
            raise ValueError(
                f"The inputs have {[x.ndim for x in inputs]} axes. Expected observed of shape "
                "(d,), simulated of shape (m, d) and, only if robust, gamma of shape (d,)."
            )
        return Apply(self, inputs, [pt.dscalar()])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        observed, simulated, *gamma = (np.require(x, requirements=["C", "W"]) for x in inputs)
        if observed.shape != simulated.shape[1:]:
            raise ValueError(
                f"observed has shape {observed.shape} and simulated has shape {simulated.shape}. "
                "Expected (d,) and (m, d)."
            )
        if self.robust is None:
            value = estimate(observed, simulated, self.estimator)
        else:
            density = robust_estimate(observed, simulated, self.estimator, self.robust)
            value = density if isinstance(density, Unavailable) else density(*gamma)
        return np.array(-np.inf if isinstance(value, Unavailable) else float(value))

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [()]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        if self.robust or not has_gradient(self.estimator):
            return super().pullback(inputs, outputs, cotangents)
        gradient = cotangents[0] * _DensityGradient(getattr(self.estimator, "shrinkage", 0))(
            *inputs
        )
        return [-gradient.sum(axis=0), gradient]


class _DensityGradient(PythonOp):
    __props__ = ("shrinkage",)

    def __init__(self, shrinkage: float) -> None:
        self.shrinkage = shrinkage

    def make_node(self, observed: TensorVariable, simulated: TensorVariable) -> Apply:
        return Apply(self, [observed, simulated], [simulated.type()])

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        observed, simulated = (np.require(x, requirements=["C", "W"]) for x in inputs)
        return log_density_gradient(observed, simulated, self.shrinkage)

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[1]]


class SeededNoise(_TermOp):
    """``op(seed)``: the noise that the engine gives a differentiable simulator for this seed."""

    def __init__(self, term: Term, gradients: Gradients) -> None:
        super().__init__(term)
        self.shape, self.batch_size = gradients.noise_shape, gradients.batch_size
        self._blocks: dict[tuple[int, int], np.ndarray] = {}

    def make_node(self, seed: TensorVariable) -> Apply:
        return Apply(
            self, [seed], [pt.tensor(dtype="float64", shape=(self.term.n_sims, *self.shape))]
        )

    def compute(self, *inputs: np.ndarray) -> np.ndarray:
        known, start = self._blocks, this_thread.noise.start
        self._blocks = {
            (seed, n): known[seed, n]
            if (seed, n) in known
            else start(seed).standard_normal((n, *self.shape))
            for seed, n in split_runs(self.term.runs(key_tuple(inputs[0])), self.batch_size)
        }
        return np.concatenate(list(self._blocks.values()))

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [tuple(pt.constant(n, dtype="int64") for n in node.outputs[0].type.shape)]


def summaries_at(
    term: Term, data: TensorVariable, seed: TensorVariable, params: list[TensorVariable]
) -> tuple[TensorVariable, TensorVariable]:
    """A term's observed and simulated summaries, differentiable if its simulator is."""
    if term.gradients is None:
        simulated = SimulatedSummaries(term)(data, seed, *params)
    else:
        simulated = term.gradients(SeededNoise(term, term.gradients)(seed), params)
    return ObservedSummary(term)(data), simulated


def summaries_of(variable: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """The observed (d,) and simulated (n_sims, d) summaries of a `SyntheticLikelihood` variable.

    They share the term's simulations. Use them in a ``pm.Deterministic``, or in a ``pm.Potential``
    under one of PyMC's own steps.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> observed, simulated = sl.ops.summaries_of(sl.examples.normal.model()["y"])
    >>> simulated.type.shape
    (100, 2)
    """
    op, inputs = variable.owner.op, variable.owner.inputs
    if "seed" not in getattr(op, "extra_names", ()):
        raise TypeError(f"{variable} is not a variable made by sl.SyntheticLikelihood.")
    extras, params = op.split(inputs)
    return summaries_at(op.term, inputs[1], extras["seed"], params)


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
