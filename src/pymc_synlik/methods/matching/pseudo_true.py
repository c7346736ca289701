"""The pseudo-true value: what a method estimates when the model cannot match the data."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.util import RandomGenerator

from pymc_synlik.distances.choices import DistanceChoice, DistanceOption, parse_target
from pymc_synlik.distances.summaries import Quadratic
from pymc_synlik.methods.matching.estimates import Values, estimate_values
from pymc_synlik.methods.matching.matcher import Matcher, as_summary, read_model
from pymc_synlik.methods.partial import or_partial
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.options import optional_budget, whole_number
from pymc_synlik.numerics.spread import reciprocal, robust_sd
from pymc_synlik.results.groups import as_tree, labelled, parameter_group, stamp
from pymc_synlik.search.minimise import Minimum
from pymc_synlik.search.objectives import MeanDistance, Objective

LEAST_BUDGET = 2000


def pseudo_true(
    bounds: Mapping[str, tuple] | None = None,
    distance: DistanceOption = "euclidean",
    *,
    observed: ArrayLike | Mapping[str, ArrayLike] | None = None,
    binding: Callable | None = None,
    n_sims: int | None = None,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Find θ*, where the binding function b(θ) = E[S] comes closest to the observed summary.

    Among several minimisers θ* is the lexicographically least, in the model's order of variables.
    A numerical search proves nothing, so the result also says what was searched and how well.

    Parameters
    ----------
    bounds : dict of name to (low, high), optional
        By default the prior's support. Where that is unbounded the search starts in its central
        99.9%, and goes beyond while the distance falls by more than its Monte Carlo error.
    distance : str, array_like, callable or a distance between samples
        ``"euclidean"``, ``"manhattan"``, ``"scaled"``, ``"mahalanobis"``, ``"mad"``,
        ``"synthetic"``, a weight matrix, ``fn(simulated, observed)``, or `MMD` and the like.
    observed : array_like or dict, optional
        The summary to match, such as its limit for large data, in place of the observed one.
    binding : callable, optional
        A known ``b(*parameters)``, used in place of simulation. It takes the free variables that
        feed a simulator, in the model's order.
    n_sims : int, optional
        Simulations per estimate in the last stage: 10,000, or 128 for whole samples.
    budget : int, optional
        A cap on all simulations, which may lower `n_sims`.

    Returns
    -------
    xarray.DataTree
        ``estimate`` holds θ* and ``standard_error`` its Monte Carlo error. ``fit`` holds ε* as
        ``distance``, with ``unique``, ``on_boundary`` and ``identification``.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     fit = sl.pseudo_true(observed=[1, 3], binding=lambda theta: [theta, 1])
    >>> round(float(fit.estimate["theta"]), 6), round(float(fit.fit["distance"]), 6)
    (1.0, 2.0)
    """
    choice = parse_target(distance)
    problem = read_model(model, choice, executor)
    if problem.is_raw and not (observed is None and binding is None):
        raise ValueError("observed and binding concern summaries, which this distance ignores.")
    if n_sims is None:
        n_sims = 128 if problem.is_raw else 10_000
    n_sims = whole_number("n_sims", n_sims, 8)
    run = Run(
        problem, optional_budget(budget, LEAST_BUDGET) if binding is None else None, random_seed
    )
    if observed is not None:
        observed = as_summary(observed, problem.names, "observed")
        if not np.isfinite(observed).all():
            raise ValueError(f"observed is {observed}. Expected finite numbers.")
    known = None if binding is None else _on_vectors(problem, binding)
    matcher = Matcher(
        problem,
        Region(problem, bounds),
        run,
        run.rng,
        observed=observed,
        known_binding=known,
        thorough=True,
    )

    def search(objective: Objective) -> xr.DataTree:
        minimum = matcher.search.minimise(objective, n_sims)
        errors = matcher.errors(objective, minimum)
        return as_tree(search_groups(run, matcher, minimum, objective.name, errors))

    with run.working("Searching", progressbar and binding is None):
        return or_best_so_far(matcher, choice, search)


def or_best_so_far(
    matcher: Matcher, distance: DistanceChoice, search: Callable[[Objective], xr.DataTree]
) -> xr.DataTree:
    """``search(objective)``, or if that is cut short the best point yet, with no errors."""
    known: list[Objective] = []

    def whole() -> xr.DataTree:
        known.append(matcher.objective(distance))
        return search(known[0])

    def partial() -> xr.DataTree | None:
        if not (tried := matcher.binding.finest()):
            return None
        if not known:  # The first fit, from which the weights come, was not finished.
            scale = robust_sd(np.concatenate([local.good for local in tried]))
            known.append(MeanDistance(Quadratic("mad", matcher.observed, reciprocal(scale))))
        best = min(tried, key=known[0])
        fit = stamp(xr.Dataset({"distance": known[0](best)}), distance=known[0].name, partial=True)
        estimate = parameter_group(matcher.problem, matcher.region.expand(best.theta))
        return as_tree({"estimate": estimate, "fit": fit})

    return or_partial(whole, partial)


def search_groups(
    run: Run, matcher: Matcher, minimum: Minimum, distance: str, errors: Values
) -> dict[str, xr.Dataset]:
    """The groups that describe the result of a search."""
    problem, region, effort = matcher.problem, matcher.region, matcher.search.effort
    fit = xr.Dataset(
        {
            "distance": minimum.point.value,
            "distance_error": minimum.value_error,
            "unique": minimum.unique,
            "on_boundary": bool(minimum.on_boundary.any()),
            "rank": minimum.rank,
            "identification": str(minimum.identification),
            "n_simulations": run.n_simulations,
            "n_failed": run.n_failed,
        }
    )
    if not problem.is_raw:
        fit["observed"] = ("statistic", matcher.observed)
        fit["binding"] = ("statistic", minimum.point.local.mean)
        fit = fit.assign_coords(statistic=problem.names)
    corners = region.expand(np.array([matcher.box.low, matcher.box.high]))
    groups = {
        "estimate": labelled(problem, estimate_values(problem, region.expand(minimum.theta))),
        "standard_error": labelled(problem, errors),
        "fit": stamp(
            fit,
            distance=distance,
            design_points=len(matcher.search.design),
            most_descents=effort.starts,
            local_minima=minimum.n_starts,
            n_sims=len(minimum.point.local.rows),
        ),
        "bounds": parameter_group(problem, np.sort(corners, axis=0), {"bound": ["low", "high"]}),
    }
    if k := len(minimum.others):
        others = region.expand(minimum.others)
        groups["other_minimisers"] = parameter_group(problem, others, {"minimiser": range(k)})
    if k := len(minimum.flat_directions):
        directions = minimum.flat_directions @ region.basis
        groups["flat_directions"] = parameter_group(
            problem, directions, {"direction": range(k)}, True
        )
    return groups


def _on_vectors(problem: Problem, binding: Callable) -> Callable[[np.ndarray], np.ndarray]:
    def at(theta: np.ndarray) -> np.ndarray:
        values = [value[()] for value in problem.parameters.unpack(theta).values()]
        with np.errstate(all="ignore"):
            return as_summary(binding(*values), problem.names, "The binding function's result")

    return at
