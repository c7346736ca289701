from . import examples, ops, summaries
from .core.estimators.base import Estimator
from .core.estimators.gaussian import Gaussian
from .core.estimators.semiparametric import Semiparametric
from .core.estimators.transformed import Transformed
from .core.estimators.unbiased import Unbiased
from .core.loglik import synthetic_loglik
from .core.samples.energy import Energy
from .core.samples.mmd import MMD, mmd2
from .core.samples.wasserstein import Wasserstein
from .core.unavailable import Unavailable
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
from .inference.abc.rejection import sample_abc
from .inference.abc.sequential import sample_abc_smc
from .inference.emulation.sampler import sample_emulated
from .inference.matching.binding import binding
from .inference.matching.minimum_distance import minimum_distance
from .inference.matching.profile import distance_profile
from .inference.matching.pseudo_true import pseudo_true
from .inference.mcmc.step import PseudoMarginal
from .inference.sandwich import sandwich
from .inference.term import SyntheticLikelihood
from .inference.tuning import choose_n_sims
from .model.ideal import IdealSyntheticLikelihood
from .simulation.errors import SimulatorError
from .simulation.forms import batched, differentiable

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
