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
from pymc_synlik.diagnostics.calibration import calibrate
from pymc_synlik.diagnostics.diagnose import diagnose
from pymc_synlik.diagnostics.plots.parameters import (
    plot_acceptance,
    plot_adjustment,
    plot_calibration,
    plot_profile,
    plot_pseudo_true,
    plot_sensitivity,
)
from pymc_synlik.diagnostics.plots.statistics import (
    plot_binding,
    plot_normality,
    plot_robust,
    plot_summaries,
)
from pymc_synlik.diagnostics.report import report
from pymc_synlik.inference.abc.rejection import sample_abc
from pymc_synlik.inference.abc.sequential import sample_abc_smc
from pymc_synlik.inference.emulation.sampler import sample_emulated
from pymc_synlik.inference.matching.binding import binding
from pymc_synlik.inference.matching.minimum_distance import minimum_distance
from pymc_synlik.inference.matching.profile import distance_profile
from pymc_synlik.inference.matching.pseudo_true import pseudo_true
from pymc_synlik.inference.mcmc.step import PseudoMarginal
from pymc_synlik.inference.sandwich import sandwich
from pymc_synlik.inference.tuning import choose_n_sims
from pymc_synlik.model import ops
from pymc_synlik.model.distribution import SyntheticLikelihood
from pymc_synlik.model.ideal import IdealSyntheticLikelihood
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.forms import batched, differentiable

__all__ = [
    "MMD",
    "Energy",
    "Estimator",
    "Gaussian",
    "IdealSyntheticLikelihood",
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
    "calibrate",
    "choose_n_sims",
    "diagnose",
    "differentiable",
    "distance_profile",
    "examples",
    "minimum_distance",
    "mmd2",
    "ops",
    "plot_acceptance",
    "plot_adjustment",
    "plot_binding",
    "plot_calibration",
    "plot_normality",
    "plot_profile",
    "plot_pseudo_true",
    "plot_robust",
    "plot_sensitivity",
    "plot_summaries",
    "pseudo_true",
    "report",
    "sample_abc",
    "sample_abc_smc",
    "sample_emulated",
    "sandwich",
    "summaries",
    "synthetic_loglik",
]
