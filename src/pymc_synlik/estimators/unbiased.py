"""The unbiased estimator of a normal density."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.unavailable import Unavailable


@dataclass(frozen=True)
class Unbiased(Estimator):
    """The estimator whose mean is the normal density, if the summary is normal.

    With q the squared Mahalanobis distance under the sample mean and covariance S, and
    r = (m − 1)² / m, the estimate of Ghurye and Olkin (1969) is::

        Γ((m − 1)/2) / Γ((m − d − 1)/2) · (πr)^(−d/2) · |S|^(−1/2) · (1 − q/r)^((m − d − 3)/2)

    It is zero where q ≥ r. The log is then −inf, which is a value and not `Unavailable`.
    It needs m > d + 3.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> simulated = [-2.0, -1.0, 0.0, 1.0, 2.0]
    >>> round(sl.synthetic_loglik(0.0, simulated, sl.Unbiased()), 4)
    -1.4913
    >>> sl.synthetic_loglik(3.0, simulated, sl.Unbiased())
    -inf
    """

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        m, d = simulated.shape
        if m <= d + 3:
            return Unavailable(
                f"{m} simulations are too few for the unbiased estimator of {d} statistics, "
                f"which needs more than d + 3. Raise n_sims well above {d + 3}."
            )
        normal = fit_normal(simulated)
        if isinstance(normal, Unavailable):
            return normal
        log_peak = normal.logpdf(normal.mean)  # −(d/2) log 2π − ½ log |S|
        q, r = 2 * (log_peak - normal.logpdf(observed)), (m - 1) ** 2 / m
        if q >= r:
            return -math.inf
        log_gammas = math.lgamma((m - 1) / 2) - math.lgamma((m - d - 1) / 2)
        log_kernel = (m - d - 3) / 2 * math.log1p(-q / r)
        return log_gammas - d / 2 * math.log(r / 2) + log_peak + log_kernel
