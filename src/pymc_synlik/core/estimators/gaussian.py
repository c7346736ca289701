"""The Gaussian plug-in estimator."""

from dataclasses import dataclass

import numpy as np

from pymc_synlik.core.covariance import fit_normal
from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.unavailable import Unavailable


@dataclass(frozen=True)
class Gaussian(Estimator):
    """The normal density with the sample mean and covariance (Wood 2010)."""

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        normal = fit_normal(simulated)
        return normal if isinstance(normal, Unavailable) else normal.logpdf(observed)
