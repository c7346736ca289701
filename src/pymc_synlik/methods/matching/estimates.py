"""An estimate of θ with its errors, carried to the model's deterministics."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pymc_synlik.model.problem import Problem
from pymc_synlik.results.groups import labelled

type Values = dict[str, np.ndarray]

# A quantity follows a flat direction unless its slopes along it cancel to below this share.
_UNCANCELLED = 0.2


def estimate_values(problem: Problem, theta: np.ndarray) -> Values:
    """The parameters, and the deterministics that they settle."""
    derived = {name: x[0] for name, x in problem.deterministics(theta[None]).items()}
    return problem.parameters.unpack(theta) | derived


def standard_errors(
    problem: Problem, theta: np.ndarray, cov: np.ndarray, flat_directions: Sequence[np.ndarray] = ()
) -> Values:
    """For each of `estimate_values`, by the delta method from the covariance of θ.

    Whatever changes along one of `flat_directions` has an infinite error.
    """
    layout, p = problem.parameters, len(theta)
    # A step must outgrow the rounding of the parameter's dtype, which may be float32.
    rounding = max((np.finfo(x).eps for x in layout.dtypes if x.startswith("float")), default=0)
    steps = np.fmax(0.01 * np.sqrt(cov.diagonal()), 1000 * float(rounding) * np.abs(theta) + 1e-300)
    # An integer may be an index, so it steps down, unless that would take it below 0.
    steps = np.where(layout.discrete, np.where(theta == 0, 1, -1), steps)
    identity = layout.as_floats().unpack(np.eye(p))
    here, there = map(problem.deterministics, (theta[None], theta + np.diag(steps)))
    slopes = identity | {k: ((there[k].astype(float) - x).T / steps).T for k, x in here.items()}
    errors = {}
    for name, slope in slopes.items():
        rows = slope.reshape(p, -1).T
        error = np.sqrt(((rows @ cov) * rows).sum(axis=1).clip(0))
        for direction in flat_directions:
            error[np.abs(rows @ direction) > _UNCANCELLED * np.abs(rows) @ np.abs(direction)] = (
                np.inf
            )
        errors[name] = error.reshape(slope.shape[1:])
    return errors


def stacked(
    problem: Problem, values: Sequence[Values], leading: Mapping[str, Sequence]
) -> xr.Dataset:
    """Several sets of values as one group, along a leading dimension."""
    return labelled(problem, {k: np.array([x[k] for x in values]) for k in values[0]}, leading)
