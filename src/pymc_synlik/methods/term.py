"""The synthetic likelihood as an observed variable of a PyMC model.

Importing this module registers our step method with PyMC. The term's Op is defined here so that
unpickling a model, which imports only the modules of its Ops, does that too.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import pymc as pm
from pymc.step_methods import STEP_METHODS
from pytensor.graph import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.gradient import has_gradient
from pymc_synlik.estimators.loglik import as_estimator
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.methods.mcmc.step import PseudoMarginal
from pymc_synlik.model import differentiable
from pymc_synlik.model.observed import observed_tensor, read_observed
from pymc_synlik.model.ops import SyntheticLogDensity, summaries_at
from pymc_synlik.model.pilot import fit_on_pilot
from pymc_synlik.model.pymc_internals import register_log_density
from pymc_synlik.model.roles import pseudo_marginal_variables
from pymc_synlik.model.rv import (
    SimulatorRV,
    as_parameter,
    check_robust,
    declare_gamma,
    parameter_labels,
)
from pymc_synlik.model.seed import declare_seed
from pymc_synlik.model.term import Term, default_n_sims, noise_blocks
from pymc_synlik.numerics.options import fits_in_memory, whole_number
from pymc_synlik.simulation.dispatch import check_executor
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.forms import Differentiable, ReadySummary
from pymc_synlik.simulation.gaps import GapsOption
from pymc_synlik.simulation.recipe import Recipe

# Of the steps that claim a variable equally, the first gets it, and PyMC's Gibbs steps claim every
# Bernoulli and Categorical one.
STEP_METHODS.insert(0, PseudoMarginal)


class SyntheticRV(SimulatorRV):
    """Its extras are ``seed`` and, if it is robust, ``gamma``."""

    name = "synthetic_likelihood"
    shown_as = "SyntheticLikelihood"


@register_log_density(SyntheticRV)
def _log_density(op: SyntheticRV, values: list, *inputs: Variable, **kwargs: Any) -> Variable:
    extras, params = op.split(inputs)
    op.term.refresh()  # Each of PyMC's samplers builds this graph as it starts.
    summaries = summaries_at(op.term, values[0], extras.pop("seed"), params)
    return SyntheticLogDensity(op.term.estimator, op.term.robust)(*summaries, *extras.values())


def SyntheticLikelihood(
    name: str,
    simulator: Callable | Differentiable | None,
    *params: TensorLike,
    observed: Any,
    summary: Callable | ReadySummary | None = None,
    n_sims: int | None = None,
    estimator: Estimator | None = None,
    robust: Kind | None = None,
    given: Callable | None = None,
    gamma_prior: TensorVariable | None = None,
    pilot: Mapping[str, Any] | None = None,
    dims: str | Sequence[str] | None = None,
    ragged: bool = False,
    gaps: GapsOption = None,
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
    simulator : callable or None
        ``simulator(rng, *params, size)`` returns one data set. `size` is the shape of the observed
        data, or None if they have none. It may be plain Python, compiled with ``numba.njit``, or
        marked with `batched` or `differentiable`. With None, the term learns from a `Simulations`
        table alone.
    *params : tensor_like
        Model variables, expressions of them, or constants.
    observed : object
        An array, `pm.Data` or, with a summary, any object. The summary sees it in the form that the
        simulator returns, and for a list, a dict or labelled data one simulation is run here to see
        that form. NaN and masked values are gaps, which each complete simulation gets too.
    summary : callable, optional
        Maps a data set to a number, a vector, or a dict of them whose keys name the statistics.
        By default the statistics are the data themselves, which may be a dict or a Series.
    n_sims : int, optional
        Simulations per estimate. The default for d statistics is 10 d, and at least 100.
    estimator : Estimator, optional
        By default `Gaussian()`, the plain plug-in.
    robust : {"mean", "variance"}, optional
        Lets the model miss some statistics (Frazier and Drovandi 2021). With sd their simulated
        sds, the mean becomes b + sd∘γ, or the covariance Σ + diag((sd∘γ)²). The model gains a
        free variable ``{name}_gamma``.
    given : callable, optional
        A condition on a data set that the observed data meet. The density is estimated from the
        simulations that meet it, and multiplied by their share.
    gamma_prior : distribution, optional
        For each element of γ, made with ``.dist()``. By default Laplace(0, 0.5) for the mean, and
        exponential with mean 0.5 for the variance.
    pilot : dict, optional
        The point at which an estimator that whitens or transforms is fitted.
    dims : str or sequence of str, optional
        The dimensions of the data.
    ragged : bool
        Declares that simulations differ from the data in shape. Predictive draws are then
        statistics, and a simulator that always gives one other shape is not refused.
    gaps : {"observed", "simulated"}, optional
        Whose gaps count, where the data and the simulations both have some. The observed ones are
        copied into every simulation, or each simulation keeps its own, as padding needs.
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
    name, estimator = model.name_for(name), as_estimator(estimator)
    check_executor(executor)
    check_robust(robust, gamma_prior)
    if robust and not estimator.supports_robust:
        raise ValueError(f"{name}: {estimator!r} has no robust form. Use sl.Gaussian with robust.")
    arguments, labels = [as_parameter(name, p) for p in params], parameter_labels(params)
    recipe = Recipe.declared(
        name,
        simulator,
        labels,
        summary,
        given=given,
        catch=catch,
        timeout=timeout,
        batch_size=batch_size,
        ragged=ragged,
        gaps=gaps,
    )
    gradients = None
    if isinstance(simulator, Differentiable):
        data, values = observed_tensor(name, observed)
        obstacles = {"this estimator": not has_gradient(estimator), "robust": bool(robust)}
        recipe, gradients = differentiable.trace(recipe, simulator, arguments, values, obstacles)
    else:
        recipe, data, values = read_observed(recipe, observed, arguments, dims)
    engine = Engine(recipe, values)
    d = len(engine.names)
    if n_sims is not None:
        n_sims = whole_number("n_sims", n_sims, least=2)
        fits_in_memory(f"{name}: an estimate with n_sims={n_sims}", n_sims * d, "Lower n_sims.")
    n_sims = n_sims or default_n_sims(d)
    estimator = fit_on_pilot(estimator, pilot, engine, arguments, executor)
    n_blocks = noise_blocks(d, n_sims, bool(robust))
    term = Term(
        recipe,
        engine,
        n_sims,
        estimator,
        executor=executor,
        n_blocks=n_blocks,
        robust=robust,
        gradients=gradients,
    )
    extras = {"seed": declare_seed(name, n_blocks)}
    if robust:
        extras["gamma"] = declare_gamma(name, robust, gamma_prior, engine.names)
    rv = SyntheticRV.observe(term, data, extras, arguments, dims)
    _step_first(model.root, extras["seed"])
    return rv


def _step_first(model: pm.Model, seed: TensorVariable) -> None:
    """Put our step ahead of NUTS, which raises if it starts where the estimate is unavailable.

    `pm.sample` orders steps by their first variable.
    """
    variables = model.free_RVs
    if variables[0] not in pseudo_marginal_variables(model):
        variables.insert(0, variables.pop(variables.index(seed)))
