from . import examples, ops, summaries
from .diagnostics.calibration import calibrate
from .diagnostics.diagnose import diagnose
from .diagnostics.plots.parameters import (
    plot_acceptance,
    plot_adjustment,
    plot_calibration,
    plot_profile,
    plot_pseudo_true,
    plot_sensitivity,
)
from .diagnostics.plots.statistics import (
    plot_binding,
    plot_normality,
    plot_robust,
    plot_summaries,
)
from .diagnostics.report import report
from .distances.samples.energy import Energy
from .distances.samples.mmd import MMD, mmd2
from .distances.samples.wasserstein import Wasserstein
from .estimators.base import Estimator
from .estimators.gaussian import Gaussian
from .estimators.loglik import synthetic_loglik
from .estimators.semiparametric import Semiparametric
from .estimators.transformed import Transformed
from .estimators.unbiased import Unbiased
from .methods.abc.rejection import sample_abc
from .methods.abc.sequential import sample_abc_smc
from .methods.emulation.propose import propose
from .methods.emulation.sampler import sample_emulated
from .methods.matching.binding import binding
from .methods.matching.minimum_distance import minimum_distance
from .methods.matching.profile import distance_profile
from .methods.matching.pseudo_true import pseudo_true
from .methods.mcmc.step import PseudoMarginal
from .methods.predict import predict
from .methods.sandwich import sandwich
from .methods.term import SyntheticLikelihood
from .methods.tuning import choose_n_sims
from .model.ideal import IdealSyntheticLikelihood
from .numerics.unavailable import Unavailable
from .simulation.errors import SimulatorError
from .simulation.forms import batched, differentiable
from .simulation.table import Simulations

__all__ = [
    "MMD",
    "Energy",
    "Estimator",
    "Gaussian",
    "IdealSyntheticLikelihood",
    "PseudoMarginal",
    "Semiparametric",
    "Simulations",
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
    "predict",
    "propose",
    "pseudo_true",
    "report",
    "sample_abc",
    "sample_abc_smc",
    "sample_emulated",
    "sandwich",
    "summaries",
    "synthetic_loglik",
]
