"""The binding function at given points."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.methods.partial import or_partial
from pymc_synlik.methods.run import Run
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.options import fits_in_memory, optional_budget, whole_number
from pymc_synlik.results.groups import as_tree, leading_dim, parameter_group, stamp
from pymc_synlik.search.binding_function import N_HALVES, BindingFunction

_DIMS = {
    "mean": ("statistic",),
    "cov": ("statistic", "statistic_bis"),
    "jacobian": ("statistic", "parameter"),
}


def binding(
    at: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    n_sims: int = 2000,
    *,
    jacobian: bool = True,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Estimate the binding function b(θ) = E[S], the covariance Σ(θ) and the Jacobian ∂b/∂θ.

    All points share their random numbers. The Jacobian is a central difference over a step that
    moves the summaries by about one noise sd, so it holds for discrete simulators too.

    Parameters
    ----------
    at : dict, or list of dicts
        A value for each free variable that feeds a simulator. A leading axis gives several points.
    n_sims : int
        Simulations per estimate.
    jacobian : bool
        The Jacobian takes about two more estimates for each parameter.
    budget : int, optional
        A cap on all simulations, which may lower `n_sims`.

    Returns
    -------
    xarray.DataTree
        ``binding`` holds ``mean``, ``cov`` and ``jacobian``, their Monte Carlo errors as
        ``mean_error`` and so on, and ``failure_rate``. ``points`` holds the points. Several points
        lie along the dimension ``point``.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     result = sl.binding({"theta": [0, 2]}, random_seed=1, progressbar=False)
    >>> abs(result.binding["mean"].values).round(1).tolist()
    [[0.0, 1.0], [2.0, 1.0]]
    """
    problem, n_sims = Problem(model, executor), whole_number("n_sims", n_sims, 8)
    run = Run(problem, optional_budget(budget, 1), random_seed)
    points = as_points(problem.parameters, at)
    thetas, d = np.atleast_2d(points), len(problem.names)
    fits_in_memory("The covariances", 2 * len(thetas) * d**2, "Use fewer points or statistics.")
    region = Region(problem, cover=thetas)
    searched = thetas[:, region.searched]
    low, high = (
        np.fmin(region.box.low, searched.min(axis=0)),
        np.fmax(region.box.high, searched.max(axis=0)),
    )
    # The user's points stand, even where the prior rules them out.
    box = replace(region.box, low=low, high=high, allows=lambda x: np.ones(len(x), bool))
    seed = run.new_seed()
    function = BindingFunction(
        lambda x, n: run.replicate(region.expand(x), n, seed), box, budget=run.budget
    )
    n_estimates = len(thetas) * (function.stencil_cost if jacobian else 1)
    n_sims = run.budget.each_of(n_estimates, n_sims, least=8)
    results: list[dict] = []

    def whole() -> xr.DataTree:
        results.extend(_estimates(function, theta, n_sims, d, jacobian) for theta in searched)
        return _result(problem, region, points, results)

    with run.working("Simulating", progressbar):
        return or_partial(
            whole, lambda: _result(problem, region, points, results) if results else None
        )


def _result(
    problem: Problem, region: Region, points: np.ndarray, results: list[dict]
) -> xr.DataTree:
    thetas, leading = np.atleast_2d(points), {"point": range(len(results))}
    group = xr.Dataset(
        {
            name: (
                ("point", *_DIMS.get(name.removesuffix("_error"), ())),
                [r[name] for r in results],
            )
            for name in results[0]
        },
        {"statistic": problem.names, "statistic_bis": problem.names, **leading},
    )
    if "jacobian" in group:
        group = group.assign_coords(
            parameter=np.array(problem.parameters.labels)[region.searched].tolist()
        )
    groups = {
        "binding": stamp(group, partial=len(results) < len(thetas)),
        "points": parameter_group(problem, thetas[: len(results)], leading),
    }
    if points.ndim == 1:
        groups = {k: g.isel({leading_dim(g): 0}, drop=True) for k, g in groups.items()}
    return as_tree(groups)


def _estimates(
    function: BindingFunction, theta: np.ndarray, n: int, d: int, jacobian: bool
) -> dict:
    local = function.at(theta, n)
    shapes = {"mean": (d,), "cov": (d, d)} | ({"jacobian": (d, len(theta))} if jacobian else {})
    out: dict[str, Any] = {"failure_rate": 1 - len(local.good) / n}
    for name, shape in shapes.items():
        if not local.ok:
            out[name] = out[f"{name}_error"] = np.full(shape, np.nan)
            continue
        source = function.stencil(local) if name == "jacobian" else local
        out[name] = whole = getattr(source, name)
        squares = sum((getattr(source.half(r), name) - whole) ** 2 for r in range(N_HALVES))
        out[f"{name}_error"] = np.sqrt(squares / N_HALVES)
    if local.ok:
        out["mean_error"] = local.sd / np.sqrt(len(local.good))
    return out


def as_points(layout: Layout, at: Any) -> np.ndarray:
    """A user's point as a vector θ, or several points as rows."""
    if isinstance(at, Sequence) and at and all(isinstance(point, Mapping) for point in at):
        return np.vstack([as_points(layout, point) for point in at])
    if not hasattr(at, "keys") or any(name not in at for name in layout.names):
        raise ValueError(
            f"at is {at!r}. Expected a dict with values for {', '.join(layout.names)}."
        )
    values = {name: np.asarray(at[name], float) for name in layout.names}
    lengths = set()
    for (name, value), shape in zip(values.items(), layout.shapes, strict=True):
        if (
            shape not in (value.shape, value.shape[1:])
            or not np.isfinite(value).all()
            or not value.size
        ):
            raise ValueError(
                f"at['{name}'] has shape {value.shape}. Expected finite numbers of shape {shape}, "
                "with a leading axis for several points."
            )
        lengths |= {len(value)} if value.shape != shape else set()
    if len(lengths) > 1:
        raise ValueError(
            f"at gives {sorted(lengths)} points for different variables. Expected one count."
        )
    leading = tuple(lengths)
    shapes = zip(values.items(), layout.shapes, strict=True)
    return layout.pack({k: np.broadcast_to(v, leading + s) for (k, v), s in shapes}, leading)
