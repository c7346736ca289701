"""Which statistics inform which parameters."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.information import Information
from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.misspecification import clear_jacobian
from pymc_synlik.numerics.spread import central_sd, independent_columns, plain_sd, reciprocal
from pymc_synlik.search.binding_function import N_HALVES, Local, Stencil

# A slope is real if it is this many times its Monte Carlo error.
_ERRORS = 3.5


def summary_quality(inputs: DiagnosisInputs, stencil: Stencil, pool: np.ndarray) -> xr.Dataset:
    """From the slopes and the successful simulations at one fit."""
    weights, names = reciprocal(plain_sd(pool)), inputs.problem.names
    z = (pool - pool.mean(axis=0)) * weights
    correlation = z.T @ z / (len(z) - 1)
    units = np.outer(weights, inputs.prior_sd)
    moves = _is_real(stencil, lambda x: x.mean).any(axis=1, keepdims=True)
    spread = np.sqrt(2) * stencil.slope(lambda x: x.sd) * _is_real(stencil, lambda x: x.sd)
    usable = independent_columns(pool)
    information = Information(
        clear_jacobian(stencil) * moves * units, spread * units, correlation, usable
    )
    added = np.zeros(len(names))
    added[usable] = information.added(usable)
    n_sims = min(term.n_sims for term in inputs.problem.terms) * len(inputs.problem.terms)
    variables = {
        "kind": ("statistic", information.kinds()),
        "sensitivity": (("statistic", "parameter"), np.abs(stencil.jacobian) * weights[:, None]),
        "correlation": (("statistic", "statistic_bis"), correlation),
        "own_information": ("statistic", information.own),
        "added_information": ("statistic", added),
        "suggested": ("statistic", information.worth_keeping(n_sims)),
    }
    group = xr.Dataset(
        variables, {"statistic": names, "statistic_bis": names, "parameter": inputs.labels}
    )
    # Correlations that move with θ inform it too, so the posterior has the last word.
    directions = information.uninformed()
    # A slope says little of an integer, such as a switch that the data do move.
    sizes = np.abs(directions)
    directions = directions[(sizes * inputs.region.box.discrete).max(axis=1) < 0.3]
    if len(inputs.draws) > 1:
        along = inputs.draws * reciprocal(inputs.prior_sd) @ directions.T
        directions = directions[central_sd(along) > 0.5] if len(directions) else directions
    if len(directions):
        # A slope counts as 0 if its Monte Carlo error hides it, so a large error proves nothing.
        halves = stencil.slope(lambda local: local.half_means)
        shifts = ((halves - stencil.jacobian) * units) @ directions.T
        was_probed = (np.abs(directions) * (stencil.spans == 0)).max(axis=1) < 0.3
        is_resolved = was_probed & (_ERRORS * np.sqrt((shifts**2).mean(axis=0)).max(axis=0) < 1)
        for name, rows in {"uninformed": is_resolved, "unresolved": ~is_resolved}.items():
            if rows.any():
                dim = "direction" if name == "uninformed" else "unresolved_direction"
                group[name] = ((dim, "parameter"), directions[rows])
    return group


def _is_real(stencil: Stencil, quantity: Callable[[Local], np.ndarray]) -> np.ndarray:
    """Which slopes of `quantity` exceed their Monte Carlo error."""
    slope = stencil.slope(quantity)
    shifts = np.array([stencil.half(r).slope(quantity) - slope for r in range(N_HALVES)])
    return np.abs(slope) > _ERRORS * np.sqrt((shifts**2).mean(axis=0))
