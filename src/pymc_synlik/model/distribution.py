"""The likelihood term as a PyMC random variable."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.printing import str_for_dist
from pymc.pytensorf import extract_obs_data
from pytensor.graph import Apply, Variable, ancestors
from pytensor.tensor import TensorVariable

from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.loglik import as_estimator
from pymc_synlik.core.options import between, fits_in_memory, whole_number
from pymc_synlik.model.ops import (
    ObservedSummary,
    SimulatedData,
    SimulatedSummaries,
    SyntheticLogDensity,
    wide,
)
from pymc_synlik.model.term import Term, default_n_sims, noise_blocks
from pymc_synlik.simulation.data import as_numbers, widen
from pymc_synlik.simulation.dispatch import check_executor
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.pipeline import Recipe
from pymc_synlik.simulation.simulators import check_signature


class SimulatorRV(SymbolicRandomVariable):
    """A simulated data set, with the inputs ``rng, data, seed, *params``.

    The observed data are an input because they give the shape and the gaps. The seed is one
    because the log density needs it; predictive draws take their noise from `rng`.
    """

    name = "synthetic_likelihood"
    default_output = 1
    _print_name = ("SyntheticLikelihood", "\\operatorname{SyntheticLikelihood}")
    term: Term

    @classmethod
    def build(
        cls, term: Term, data: TensorVariable, seed: TensorVariable, params: list[TensorVariable]
    ) -> TensorVariable:
        inputs = [pt.random.shared_rng(seed=None), data, seed, *params]
        rng, like, _, *arguments = inner = [x.type() for x in inputs]
        next_rng, noise = pt.random.normal(rng=rng, dtype="float64", return_next_rng=True)
        draw = SimulatedData(term)(like, noise, *arguments)
        op = cls(inputs=inner, outputs=[next_rng, draw], ndim_supp=data.ndim)
        op.term = term
        return op(*inputs)

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return {node.inputs[0]: node.outputs[0]}

    def dist_params(self, node: Apply) -> Sequence[Variable]:
        return node.inputs[3:]


@_logprob.register(SimulatorRV)
def _log_density(op: SimulatorRV, values: list, *inputs: Variable, **kwargs: Any) -> Variable:
    (data,), (_, _, seed, *params) = values, inputs
    simulated = SimulatedSummaries(op.term)(data, seed, *params)
    return SyntheticLogDensity(op.term.estimator)(ObservedSummary(op.term)(data), simulated)


@_support_point.register(SimulatorRV)
def _start(op: SimulatorRV, rv: Variable, rng: Variable, data: Variable, *_: Any) -> Variable:
    return data


def SyntheticLikelihood(
    name: str,
    simulator: Callable,
    *params: Any,
    observed: Any,
    summary: Callable | ReadySummary | None = None,
    n_sims: int | None = None,
    estimator: Estimator | None = None,
    given: Callable | None = None,
    dims: str | Sequence[str] | None = None,
    catch: type[Exception] | Sequence[type[Exception]] = (),
    timeout: float | None = None,
    batch_size: int | None = None,
    executor: Executor | None = None,
) -> TensorVariable:
    """An observed variable whose likelihood is estimated from simulations.

    At each θ it simulates `n_sims` data sets, summarises them, and takes the normal density of
    the observed summary under their sample mean and covariance (Wood 2010). That is neither the
    exact likelihood nor an unbiased estimate of the ideal normal density. Where the covariance
    is singular the log density is −inf. The model gains a free variable ``{name}_seed``.

    Parameters
    ----------
    name : str
    simulator : callable
        ``simulator(rng, *params, size)`` returns one data set of shape `size`. It may be plain
        Python, compiled with ``numba.njit``, or marked with `batched`.
    *params : tensor_like
        Model variables, expressions of them, or constants.
    observed : array_like or pm.Data
        NaN and masked values are gaps, and each simulation gets the same gaps. A single column
        counts as a vector.
    summary : callable, optional
        Maps a data set to a number, a vector, or a dict of them whose keys name the statistics.
        By default the statistics are the data themselves.
    n_sims : int, optional
        Simulations per estimate. The default for d statistics is 10 d, and at least 100.
    estimator : Estimator, optional
        By default `Gaussian()`, the plain plug-in.
    given : callable, optional
        A condition on a data set that the observed data meet. The density is estimated from the
        simulations that meet it, and multiplied by their share.
    dims : str or sequence of str, optional
        The dimensions of the data.
    catch : exception type or sequence of them
        Exceptions from the simulator or summary that count as failed simulations.
    timeout : float, optional
        Seconds after which a call counts as failed. With this or `catch`, even a batched
        simulator is called for one data set at a time.
    batch_size : int, optional
        The most data sets simulated at once. By default about 2 MB of them.
    executor : concurrent.futures.Executor, optional
        Where to run simulations. Results do not depend on it.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_synlik as sl
    >>> def simulate(rng, theta, size):
    ...     return rng.normal(theta, 1, size)
    >>> with pm.Model() as model:
    ...     theta = pm.Normal("theta", 0, 5)
    ...     y = sl.SyntheticLikelihood("y", simulate, theta, summary=np.mean, observed=[1.2, 0.4])
    >>> model.free_RVs
    [theta, y_seed]
    """
    model = pm.modelcontext(None)
    name = model.name_for(name)
    data, values = observed_tensor(name, observed)
    arguments = [as_parameter(name, p) for p in params]
    labels = parameter_labels(params)
    check_signature(name, simulator, labels)
    check_executor(executor)
    for option, fn in (("summary", summary), ("given", given)):
        if not (fn is None or callable(fn)):
            raise TypeError(f"{name}: {option} is {fn!r}. Expected a function of one data set.")
    recipe = Recipe(
        name,
        simulator,
        labels,
        summary,
        given,
        _exception_types(catch),
        None if timeout is None else between("timeout", timeout, 0, np.inf),
        None if batch_size is None else whole_number("batch_size", batch_size),
    )
    engine = Engine(recipe, values)
    d = len(engine.names)
    if n_sims is not None:
        n_sims = whole_number("n_sims", n_sims, least=2)
        fits_in_memory(f"{name}: an estimate with n_sims={n_sims}", n_sims * d, "Lower n_sims.")
    n_sims = n_sims or default_n_sims(d)
    n_blocks = noise_blocks(d, n_sims)
    term = Term(recipe, engine, n_sims, as_estimator(estimator), executor, n_blocks)
    seed = pm.Normal(f"{name}_seed", shape=n_blocks if n_blocks > 1 else (), dtype="float64")
    seed.tag.serves_term = True
    rv = register(model, name, SimulatorRV.build(term, data, seed, arguments), data, dims)
    claim_parents(model, [seed, *arguments])
    _step_first(model, seed)
    return rv


def observed_tensor(name: str, observed: Any) -> tuple[TensorVariable, np.ndarray]:
    """The observed data as a tensor, and its present values."""
    if isinstance(observed, Variable):
        data, values = wide(observed), widen(np.array(extract_obs_data(observed)))
    else:
        values = as_numbers(observed, f"{name}: observed")
        data = pt.constant(values.copy(), dtype=values.dtype)
    if np.isnan(values).all():
        raise ValueError(f"{name}: observed holds no numbers. Expected the observed data set.")
    return data, values


def as_parameter(name: str, value: Any) -> TensorVariable:
    if isinstance(value, Variable):
        return wide(value)
    if isinstance(value, list | tuple) and any(isinstance(item, Variable) for item in value):
        return wide(pt.stack(value))
    return wide(as_numbers(value, f"{name}: a parameter of the simulator"))


def parameter_labels(params: Sequence) -> tuple[str, ...]:
    names = [getattr(p, "name", None) if isinstance(p, Variable) else None for p in params]
    return tuple(
        name if name and names.count(name) == 1 else f"param{i + 1}" for i, name in enumerate(names)
    )


def register(
    model: pm.Model,
    name: str,
    rv: TensorVariable,
    data: TensorVariable,
    dims: str | Sequence[str] | None,
) -> TensorVariable:
    """Add `rv` as observed. A tensor for `data` keeps PyMC from imputing its gaps."""
    names = (dims,) if isinstance(dims, str) else dims and tuple(dims)
    rv = model.register_rv(rv, name, observed=data, dims=names)
    rv.str_repr = MethodType(str_for_dist, rv)
    rv._repr_latex_ = MethodType(partial(str_for_dist, formatting="latex"), rv)
    return rv


def claim_parents(model: pm.Model, tensors: list[TensorVariable]) -> None:
    """Tag the free variables that move `tensors`, so that `pm.sample` gives them to our step.

    A step's competence is asked without the model, so the variable itself must say.
    """
    for var in ancestors(model.replace_rvs_by_values(tensors)):
        if (rv := model.values_to_rvs.get(var)) is not None:
            rv.tag.feeds_simulator = True


def _step_first(model: pm.Model, seed: TensorVariable) -> None:
    """Put our step ahead of NUTS, which raises if it starts where the estimate is unavailable.

    `pm.sample` orders steps by their first variable.
    """
    variables = model.root.free_RVs
    if not hasattr(variables[0].tag, "feeds_simulator"):
        variables.insert(0, variables.pop(variables.index(seed)))


def _exception_types(catch: Any) -> tuple[type[Exception], ...]:
    types = tuple(catch) if isinstance(catch, list | tuple) else (catch,)
    if not all(isinstance(t, type) and issubclass(t, Exception) for t in types):
        raise TypeError(f"catch is {catch!r}. Expected exception types, such as (ValueError,).")
    return types
