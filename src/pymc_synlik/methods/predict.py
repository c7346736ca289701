"""Run the simulator at the draws of a result."""

from collections.abc import Mapping, Sequence, Sized
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator, get_random_generator

from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import fits_in_memory, whole_number
from pymc_synlik.numerics.progress import progress
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.numerics.whitening import covariance_root
from pymc_synlik.results.finding import warn
from pymc_synlik.results.groups import Method, draws_of, method_of
from pymc_synlik.simulation.calls import ATTEMPTS, Calls
from pymc_synlik.simulation.data import FAILED
from pymc_synlik.simulation.data_form import Size
from pymc_synlik.simulation.dispatch import Pickled, run_jobs
from pymc_synlik.simulation.errors import DeclarationError
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import derive_seed, new_seed
from pymc_synlik.simulation.simulators import Params, Simulator, rows_of

type SizeOption = int | Sequence[int] | None

_PIECES, _MOST_IN_A_PIECE = 32, 64


def predict(
    idata: xr.DataTree,
    draws: int = 1000,
    *,
    size: SizeOption | Mapping[str, SizeOption] = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> Any:
    """Data sets from the simulator, at the draws of any result.

    It reads the model as it is now, so it follows `pm.set_data` and `pm.do`. Free variables keep
    their draws. The data sets get no gaps and need not meet `given`. A simulation that fails is
    tried again, and after 100 failures its data set is NaN.

    Parameters
    ----------
    idata : xarray.DataTree
        From any sampler. From `minimum_distance`, the parameters are drawn from the estimate's
        normal law, within its bounds, so that a forecast carries their uncertainty too.
    draws : int
        How many data sets.
    size : int, tuple of int, or dict of them by term, optional
        The simulator's last argument, by default the shape of the observed data. An integer
        replaces the first axis alone.

    Returns
    -------
    ndarray, list or dict
        Arrays of one shape are stacked along a first axis. Anything else comes as a list of what
        the simulator returned. With several terms, a dict holds that for each.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.sir.model(sl.examples.boarding_school):
    ...     fit = sl.minimum_distance(random_seed=1, progressbar=False)
    ...     sl.predict(fit, 200, size=21, random_seed=1, progressbar=False).shape
    (200, 21)
    """
    problem, draws = Problem(model, executor), whole_number("draws", draws)
    sizes, rng = _sizes(problem, size), get_random_generator(random_seed, copy=False)
    fits_in_memory(
        "The data sets", draws * sum(int(np.prod(x or 1)) for x in sizes), "Ask for fewer."
    )
    if method_of(idata) == Method.MINIMUM_DISTANCE:
        thetas = _around_estimate(problem, idata, draws, rng)
    else:
        posterior = draws_of(idata, problem.parameters)
        posterior = posterior.reshape(
            posterior.shape[0] * posterior.shape[1], -1 if posterior.size else 0
        )
        thetas = posterior[np.resize(rng.permutation(len(posterior)), draws)]
    results, seed, step = {}, new_seed(rng), min(-(-draws // _PIECES), _MOST_IN_A_PIECE)
    with progress("Predicting", draws * len(sizes), progressbar) as advance, one_blas_thread():
        for i, (term, values) in enumerate(zip(problem.terms, problem.data, strict=True)):
            jobs = (
                (problem.arguments(thetas[j : j + step])[i], range(j, min(j + step, draws)))
                for j in range(0, draws, step)
            )
            simulate = partial(_data_sets, term.recipe, sizes[i], derive_seed(term.name, seed))
            data_sets: list[Any] = []
            for piece in run_jobs(
                executor or term.executor,
                simulate,
                jobs,
                partial(Pickled.named, term.name, simulate),
            ):
                data_sets += piece
                advance(len(piece))
            _refuse_ignored_size(term.recipe, data_sets, sizes[i], term.recipe.form.size_of(values))
            results[term.name] = _collected(term.name, data_sets)
    return results if len(results) > 1 else results[problem.terms[0].name]


def _sizes(problem: Problem, size: SizeOption | Mapping[str, SizeOption]) -> list[Size]:
    names = [term.name for term in problem.terms]
    wanted = size if isinstance(size, Mapping) else dict.fromkeys(names, size)
    if unknown := wanted.keys() - set(names):
        raise ValueError(f"size has the keys {sorted(unknown)}. Expected some of {names}.")
    sizes: list[Size] = []
    for term, values in zip(problem.terms, problem.data, strict=True):
        usual, asked = term.recipe.form.size_of(values), wanted.get(term.name)
        if asked is None:
            sizes.append(usual)
        elif np.ndim(asked) == 0:
            sizes.append((whole_number("size", asked), *(usual or ())[1:]))
        else:
            sizes.append(tuple(whole_number("size", n) for n in np.ravel(asked).tolist()))
    return sizes


def _around_estimate(
    problem: Problem, idata: xr.DataTree, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws from the estimate's normal law. One that has no such law is repeated."""
    layout, fit = problem.parameters, idata["fit"]
    if missing := [name for name in layout.names if name not in idata["estimate"]]:
        raise ValueError(
            f"The result has no estimate of {missing}. Pass the model that was fitted."
        )
    estimate = layout.pack({name: idata["estimate"][name].values for name in layout.names})
    thetas = np.tile(estimate, (n, 1))
    if not layout.size:
        return thetas
    if "estimate_cov" not in fit or not all(
        np.isfinite(idata["standard_error"][name]).all() for name in layout.names
    ):
        warn("This estimate has no covariance, so the data sets leave out its uncertainty.")
        return thetas
    cov = fit["estimate_cov"].sel(parameter=layout.labels, parameter_bis=layout.labels).values
    root = covariance_root(cov)
    low, high = layout.pack({name: idata["bounds"][name].values for name in layout.names}, (2,))
    pending = np.arange(n)
    for _ in range(ATTEMPTS):
        points = estimate + rng.standard_normal((len(pending), layout.size)) @ root
        points = np.where(layout.discrete, np.rint(points), points)
        is_allowed = ((low <= points) & (points <= high)).all(axis=1) & _is_possible(
            problem, points
        )
        thetas[pending[is_allowed]] = points[is_allowed]
        if not len(pending := pending[~is_allowed]):
            break
    return thetas


def _is_possible(problem: Problem, thetas: np.ndarray) -> np.ndarray:
    """Whether the prior and its potentials allow each point, as far as θ alone can say."""
    prior = problem.prior
    if prior.layout.size > problem.parameters.size:
        return np.ones(len(thetas), bool)
    return prior.log_density(thetas) + prior.log_weight(thetas) > -np.inf


def _data_sets(recipe: Recipe, size: Size, seed: int, params: Params, numbers: range) -> list:
    """One data set for each row of `params`, or None where every attempt failed."""
    calls, data_sets = Calls(recipe, Simulator(recipe.name, recipe.simulator, size)), []
    for i, number in enumerate(numbers):
        y = calls.first_success(rows_of(params, i, i + 1), seed + number * ATTEMPTS)
        data_sets.append(None if y is FAILED else y.copy() if isinstance(y, np.ndarray) else y)
    return data_sets


def _refuse_ignored_size(recipe: Recipe, data_sets: list, asked: Size, usual: Size) -> None:
    lengths = {
        len(y) for y in data_sets if isinstance(y, Sized) and getattr(y, "shape", None) != ()
    }
    if asked and usual and asked[0] != usual[0] and lengths == {usual[0]} and not recipe.ragged:
        raise DeclarationError(
            f"{recipe.name}: size is {asked}, but every data set has the observed length, "
            f"{usual[0]}. Have the simulator use its last argument, or pass the horizon as a "
            "pm.Data parameter and change that with pm.set_data."
        )


def _collected(name: str, data_sets: list) -> np.ndarray | list:
    good = [y for y in data_sets if y is not None]
    if n_failed := len(data_sets) - len(good):
        warn(f"{name}: {n_failed} data sets are NaN, after {ATTEMPTS} failures each.")
    are_arrays = all(type(y) is np.ndarray or isinstance(y, Real) for y in good)
    if good and are_arrays and len(shapes := {np.shape(y) for y in good}) == 1:
        nothing = np.full(shapes.pop(), np.nan)
        return np.array([nothing if y is None else y for y in data_sets])
    return [np.nan if y is None else y for y in data_sets]
