"""Synthetic likelihood, ABC and indirect inference for simulators in PyMC models."""

from pymc_synlik import examples, summaries
from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.estimators.gaussian import Gaussian
from pymc_synlik.core.estimators.semiparametric import Semiparametric
from pymc_synlik.core.estimators.transformed import Transformed
from pymc_synlik.core.estimators.unbiased import Unbiased
from pymc_synlik.core.loglik import synthetic_loglik
from pymc_synlik.core.samples.energy import Energy
from pymc_synlik.core.samples.mmd import MMD, mmd2
from pymc_synlik.core.samples.wasserstein import Wasserstein
from pymc_synlik.core.unavailable import Unavailable
from pymc_synlik.inference.matching.binding import binding
from pymc_synlik.inference.matching.minimum_distance import minimum_distance
from pymc_synlik.inference.matching.profile import distance_profile
from pymc_synlik.inference.matching.pseudo_true import pseudo_true
from pymc_synlik.inference.mcmc.step import PseudoMarginal
from pymc_synlik.model import ops
from pymc_synlik.model.distribution import SyntheticLikelihood
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.forms import batched

__all__ = [
    "MMD",
    "Energy",
    "Estimator",
    "Gaussian",
    "PseudoMarginal",
    "Semiparametric",
    "SimulatorError",
    "SyntheticLikelihood",
    "Transformed",
    "Unavailable",
    "Unbiased",
    "Wasserstein",
    "batched",
    "binding",
    "distance_profile",
    "examples",
    "minimum_distance",
    "mmd2",
    "ops",
    "pseudo_true",
    "summaries",
    "synthetic_loglik",
]
