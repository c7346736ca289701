"""Synthetic likelihood, ABC and indirect inference for simulators in PyMC models."""

from pymc_synlik import examples
from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.estimators.gaussian import Gaussian
from pymc_synlik.core.estimators.semiparametric import Semiparametric
from pymc_synlik.core.estimators.transformed import Transformed
from pymc_synlik.core.estimators.unbiased import Unbiased
from pymc_synlik.core.loglik import synthetic_loglik
from pymc_synlik.core.unavailable import Unavailable
from pymc_synlik.inference.mcmc.step import PseudoMarginal
from pymc_synlik.model import ops
from pymc_synlik.model.distribution import SyntheticLikelihood
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.forms import batched

__all__ = [
    "Estimator",
    "Gaussian",
    "PseudoMarginal",
    "Semiparametric",
    "SimulatorError",
    "SyntheticLikelihood",
    "Transformed",
    "Unavailable",
    "Unbiased",
    "batched",
    "examples",
    "ops",
    "synthetic_loglik",
]
