"""The least distance at each value of one parameter."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.util import RandomGenerator

from pymc_synlik.distances.choices import DistanceOption, parse_target
from pymc_synlik.distances.samples.mmd import MMD
from pymc_synlik.methods.matching.matcher import Matcher, read_model
from pymc_synlik.methods.matching.pseudo_true import LEAST_BUDGET
from pymc_synlik.methods.run import Run
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.options import one_of, optional_budget, whole_number
from pymc_synlik.results.groups import as_tree
from pymc_synlik.search.descent import descend, value_error
from pymc_synlik.search.objectives import Objective


def distance_profile(
    parameter: str,
    distance: DistanceOption = "scaled",
    *,
    bandwidths: Sequence[float] | None = None,
    values: ArrayLike | None = None,
    bounds: Mapping[str, tuple] | None = None,
    n_sims: int | None = None,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """The distance at each value of one parameter, minimised over the other parameters.

    Parameters
    ----------
    parameter : str
        Its name, or a label such as ``"theta[0]"``.
    distance
        As in `pseudo_true`.
    bandwidths : sequence of float, optional
        Profile the Gaussian `MMD` at each of these in place of `distance`. Too small a bandwidth
        gives a noisy profile, and too large a flat one.
    values : array_like, optional
        By default 25 values across the bounds.
    n_sims : int, optional
        Simulations per estimate: 200, or 16 for whole samples.
    budget : int, optional
        A cap on all simulations, which may lower `n_sims`.

    Returns
    -------
    xarray.DataTree
        ``profile`` holds ``value``, ``objective`` and its Monte Carlo ``error``, which
        `plot_profile` draws.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.mixture.model():
    ...     result = sl.distance_profile("a", bandwidths=[0.05, 0.5, 5], progressbar=False)
    >>> result.profile["objective"].shape
    (3, 1, 25)
    """
    distances = (
        [parse_target(distance)] if bandwidths is None else [MMD(bandwidth=h) for h in bandwidths]
    )
    problem = read_model(model, distances[0], executor)
    run = Run(problem, optional_budget(budget, LEAST_BUDGET), random_seed)
    matcher = Matcher(problem, region := Region(problem, bounds), run, run.rng)
    labels = [problem.parameters.labels[i] for i in region.searched]
    one_of("parameter", parameter, labels)
    j, box = labels.index(parameter), region.box
    grid = np.ravel([] if values is None else values)
    if not (
        (box.low[j] - 1e-6 * box.width[j] <= grid) & (grid <= box.high[j] + 1e-6 * box.width[j])
    ).all():
        raise ValueError(
            f"values go beyond the bounds {box.low[j]:g} and {box.high[j]:g}. Widen bounds."
        )
    if n_sims is None:
        n_sims = 16 if problem.is_raw else 200
    n_sims = whole_number("n_sims", n_sims, 8)
    with run.working("Profiling", progressbar):
        with run.budget.holding_back(run.budget.left / 2):
            objectives = [matcher.objective(x) for x in distances]
            minima = [matcher.search.basins(x)[0].theta for x in objectives]
        if values is None:  # The searches may have moved the bounds.
            grid = np.linspace(matcher.box.low[j], matcher.box.high[j], 25)
        grid = np.unique(np.rint(grid) if box.discrete[j] else grid.astype(float))
        # Each value takes one estimate, and a few stencils if there are other parameters.
        n_estimates = len(objectives) * len(grid) * (1 + 8 * (len(labels) - 1))
        n_sims = run.budget.each_of(n_estimates, n_sims, least=4)
        pairs = zip(objectives, minima, strict=True)
        curves = np.array([_profile(matcher, x, best, j, grid, n_sims) for x, best in pairs])
    names = [objectives[0].name] if bandwidths is None else [f"mmd, h = {h:g}" for h in bandwidths]
    return as_tree({"profile": profile_group(names, [parameter], grid[None], curves[:, None])})


def profile_group(
    distances: list[str], parameters: list[str], grids: np.ndarray, curves: np.ndarray
) -> xr.Dataset:
    """`curves` has the axes distance, parameter and grid point, then the value and its error."""
    dims = ("distance", "parameter", "step")
    variables = {
        "value": (dims[1:], grids),
        "objective": (dims, curves[..., 0]),
        "error": (dims, curves[..., 1]),
    }
    return xr.Dataset(variables, {"distance": distances, "parameter": parameters})


def _profile(
    matcher: Matcher, objective: Objective, best: np.ndarray, j: int, grid: np.ndarray, n: int
) -> np.ndarray:
    """Walk outwards from the minimum, starting each descent where the last one ended."""
    binding, curve = matcher.binding, np.full((len(grid), 2), np.nan)
    n = max(n, objective.least_sims)
    others, middle = np.arange(len(best)) != j, int(np.searchsorted(grid, best[j]))
    for side in (range(middle, len(grid)), range(middle - 1, -1, -1)):
        theta = best
        for i in side:
            start = binding.at(binding.box.snap(np.where(others, theta, grid[i])), n)
            point = descend(binding, objective, start, others)
            if point.value < np.inf:
                theta, curve[i] = point.theta, (point.value, value_error(objective, point.local))
    return curve
