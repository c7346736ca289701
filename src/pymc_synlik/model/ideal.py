"""The synthetic likelihood whose mean and covariance are known."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.model.observed import observed_tensor, read_observed
from pymc_synlik.model.ops import ObservedSummary
from pymc_synlik.model.pymc_internals import register_log_density
from pymc_synlik.model.rv import (
    SimulatorRV,
    as_parameter,
    check_robust,
    declare_gamma,
    parameter_labels,
)
from pymc_synlik.model.term import Term, default_n_sims
from pymc_synlik.numerics.covariance import LEAST_EIGENVALUE
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.forms import ReadySummary, batched
from pymc_synlik.simulation.recipe import Recipe


class IdealRV(SimulatorRV):
    """Its extras are ``mean``, ``cov`` and, if it is robust, ``gamma``."""

    name = "ideal_synthetic_likelihood"
    shown_as = "IdealSyntheticLikelihood"


@register_log_density(IdealRV)
def _log_density(op: IdealRV, values: list, *inputs: Variable, **kwargs: Any) -> Variable:
    (data,), (extras, _) = values, op.split(inputs)
    observed = (
        data.ravel()
        if op.term.recipe.simulator is normal_simulator
        else ObservedSummary(op.term)(data)
    )
    sd = pt.sqrt(pt.diagonal(extras["cov"]))
    z, correlation = (observed - extras["mean"]) / sd, extras["cov"] / pt.outer(sd, sd)
    if op.term.robust == "mean":
        z -= extras["gamma"]
    elif op.term.robust == "variance":
        correlation += pt.diag(extras["gamma"] ** 2)
    factor = pt.linalg.cholesky(correlation)
    inverse = pt.linalg.solve_triangular(factor, pt.eye(z.shape[0]), lower=True, check_finite=False)
    terms = (inverse @ z) ** 2 / 2 + pt.log(sd * pt.diagonal(factor)) + np.log(2 * np.pi) / 2
    # The same decision on rank as for simulations. A failed factorisation is NaN and fails it too.
    return pt.switch((inverse**2).sum() * LEAST_EIGENVALUE < 1, -terms.sum(), -np.inf)


def IdealSyntheticLikelihood(
    name: str,
    mean: TensorLike,
    cov: TensorLike,
    *,
    observed: Any,
    summary: Callable | ReadySummary | None = None,
    simulator: Callable | None = None,
    params: Sequence = (),
    robust: Kind | None = None,
    gamma_prior: TensorVariable | None = None,
    dims: str | Sequence[str] | None = None,
) -> TensorVariable:
    """The normal density N(s; b(θ), Σ(θ)) with b and Σ given as tensors.

    It is differentiable, so it runs under NUTS and nutpie. Where Σ is singular it is −inf.

    Parameters
    ----------
    name : str
    mean : tensor_like of shape (d,)
    cov : tensor_like of shape (d, d)
    observed : object
        The data if there is a `summary` or a `simulator`, and otherwise the summary s itself.
    summary : callable, optional
    simulator, params : optional
        As in `SyntheticLikelihood`. Predictive draws, ABC and the diagnostics use it. Without it
        they draw summaries from the normal law.
    robust, gamma_prior, dims : optional
        As in `SyntheticLikelihood`.

    Examples
    --------
    >>> import pymc as pm, pymc_synlik as sl
    >>> with pm.Model() as model:
    ...     theta = pm.Normal("theta", 0, 5)
    ...     mean, cov = [theta, 1], [[0.01, 0], [0, 0.02]]
    ...     y = sl.IdealSyntheticLikelihood("y", mean, cov, observed=[1, 1])
    >>> model.free_RVs
    [theta]
    """
    name = pm.modelcontext(None).name_for(name)
    check_robust(robust, gamma_prior)
    b, sigma = (as_parameter(name, x).astype("float64") for x in (mean, cov))
    extras = {"mean": pt.atleast_1d(b), "cov": pt.atleast_2d(sigma)}
    if simulator is None:
        if summary is not None or isinstance(observed, dict):
            if isinstance(observed, Variable):
                raise ValueError(f"{name}: with pm.Data and a summary, pass the simulator too.")
            recipe, _, values = read_observed(
                Recipe.declared(name, None, (), summary), observed, []
            )
            engine = Engine(recipe, values)
            observed, summary = engine.observed, _Named(engine.names)
        data, values = observed_tensor(name, observed)
        data, values = data.astype("float64"), values.astype(float)
        recipe, arguments = (
            Recipe(name, normal_simulator, ("mean", "cov"), summary),
            list(extras.values()),
        )
    else:
        recipe = Recipe.declared(name, simulator, parameter_labels(params), summary)
        arguments = [as_parameter(name, p) for p in params]
        recipe, data, values = read_observed(recipe, observed, arguments, dims)
    engine = Engine(recipe, values)
    d = len(engine.names)
    if simulator is None and d < values.size:
        raise ValueError(f"{name}: the observed summary holds NaN. Leave out those statistics.")
    for (label, x), shape in zip(extras.items(), [(d,), (d, d)], strict=True):
        if x.ndim != len(shape) or set(x.type.shape) - {None, d}:
            raise ValueError(
                f"{name}: {label} has shape {x.type.shape}. Expected {shape}, for {d} statistics."
            )
        extras[label] = pt.specify_shape(x, shape)
    if robust:
        extras["gamma"] = declare_gamma(name, robust, gamma_prior, engine.names)
    term = Term(recipe, engine, default_n_sims(d), Gaussian(), robust=robust)
    return IdealRV.observe(term, data, extras, arguments, dims)


@batched
def normal_simulator(
    rng: np.random.Generator, mean: np.ndarray, cov: np.ndarray, size: tuple
) -> np.ndarray:
    if (cov == cov[0]).all():
        cov = cov[:1]
    sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    values, vectors = np.linalg.eigh(np.nan_to_num(cov / sd[:, None] / sd[:, :, None]))
    roots = np.sqrt(np.where(values < -1e-8, np.nan, values.clip(0)))
    noise = (vectors @ (roots * rng.standard_normal(mean.shape))[..., None])[..., 0]
    return (mean + sd * noise).reshape(size)


class _Named(ReadySummary):
    """Labels data that are already a summary."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = labels

    def names(self, shape: tuple[int, ...]) -> list[str]:
        return self._labels

    def batch(self, data: np.ndarray) -> np.ndarray:
        return np.array(data, float)
