"""Whether the data ask for parameters that the prior all but rules out."""

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.misspecification import Mismatch, clear_jacobian
from pymc_synlik.diagnostics.residual_test import two_sided_tail
from pymc_synlik.distances.choices import mahalanobis_where_defined

# The prior is thin where its density is under this share of the typical one. The end of a flat
# prior has half, since there are draws on one side only.
_THIN = 0.25


def prior_conflict(inputs: DiagnosisInputs, mismatch: Mismatch) -> xr.Dataset:
    """Where the fit to the statistics that can be matched lies under the prior."""
    fit, theta, rest = mismatch.fit, mismatch.fit.point.theta, np.flatnonzero(~mismatch.flagged)
    weighed = mahalanobis_where_defined(inputs.problem.observed, fit.pool, rest).weigh(
        clear_jacobian(fit.stencil).T
    )
    root = weighed * inputs.prior_sd[:, None]
    # The floor on the information keeps the error of an unidentified parameter finite.
    variances = np.linalg.inv(root @ root.T + 1e-4 * np.eye(len(theta))).diagonal()
    draws, (low, high) = inputs.region.draws, inputs.region.support
    spread = draws + inputs.prior_sd * np.sqrt(variances) * inputs.run.rng.normal(size=draws.shape)
    columns = {
        "fit": theta,
        "tail_probability": two_sided_tail(spread, theta),
        "low_density": [_is_thin_on_any_scale(*pair) for pair in zip(draws.T, theta, strict=True)],
        "outside_support": (theta < low) | (theta > high),
    }
    return xr.Dataset(
        {k: ("parameter", x) for k, x in columns.items()}, {"parameter": inputs.labels}
    )


def _is_thin_on_any_scale(draws: np.ndarray, value: float) -> bool:
    """Little mass lies beyond the end of a flat prior too, and a vague one is flat in the log."""
    if not len(draws):
        return False
    if draws.min() < 0 or value <= 0:
        return _is_thin(draws, value)
    return _is_thin(draws, value) and _is_thin(np.log(draws[draws > 0]), np.log(value))


def _is_thin(draws: np.ndarray, value: float) -> bool:
    """By the nearest-neighbour estimate of a density: the span that holds k draws."""
    ordered, k = np.sort(draws), max(len(draws) // 400, 20)
    if len(draws) <= k:
        return True
    typical_span = np.median(ordered[k:] - ordered[:-k])
    return bool(2 * np.sort(np.abs(draws - value))[k] * _THIN > typical_span)
