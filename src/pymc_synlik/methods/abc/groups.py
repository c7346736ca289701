"""The group that describes an ABC run."""

import numpy as np
import xarray as xr

from pymc_synlik.methods.abc.metric import Metric
from pymc_synlik.methods.abc.particles import Accepted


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
