"""Synthetic likelihood, ABC and indirect inference for simulators in PyMC models."""

from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.estimators.gaussian import Gaussian
from pymc_synlik.core.loglik import synthetic_loglik
from pymc_synlik.core.unavailable import Unavailable
from pymc_synlik.simulation.forms import batched

__all__ = [
    "Estimator",
    "Gaussian",
    "Unavailable",
    "batched",
    "synthetic_loglik",
]
