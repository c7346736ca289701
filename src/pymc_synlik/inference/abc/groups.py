"""The groups of an ABC result."""

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_observations

from pymc_synlik.inference.abc.metric import Metric
from pymc_synlik.inference.abc.particles import Accepted
from pymc_synlik.inference.results import labelled
from pymc_synlik.model.problem import Problem


def draws_group(problem: Problem, points: np.ndarray, dim: str = "draw") -> xr.Dataset:
    """The free variables and deterministics at `points`: as one chain, or along another `dim`."""
    group = labelled(problem, problem.prior.values(points), {dim: range(len(points))})
    return group.expand_dims(chain=[0]) if dim == "draw" else group


def observed_group(problem: Problem) -> xr.Dataset:
    simulated = {engine.name: engine.data for engine in problem.engines}
    return labelled(problem, find_observations(problem.model) | simulated)


def abc_group(metric: Metric, accepted: Accepted, weights: np.ndarray) -> xr.Dataset:
    """The tolerance, the distance's weights, and each particle's weight, distance and summary."""
    rows, problem = accepted.rows, metric.problem
    group = xr.Dataset(
        {
            "tolerance": accepted.tolerance,
            "acceptance_rate": accepted.acceptance_rate,
            "weight": ("particle", weights),
            "distance": ("particle", rows["distance"]),
            **accepted.details,
        },
        {"particle": range(len(weights))},
    )
    if not metric.is_raw:
        group = group.assign_coords(statistic=problem.names)
        group["observed"] = ("statistic", problem.observed)
        group["summaries"] = (("particle", "statistic"), rows["summary"])
    if (root := metric.root) is not None:
        group["root"] = (("root_row", "statistic")[-root.ndim :], root)
    return group
