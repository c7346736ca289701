"""The term together with its step: whoever can declare one has offered the other to `pm.sample`."""

from pymc.step_methods import STEP_METHODS

from pymc_synlik.inference.mcmc.step import PseudoMarginal
from pymc_synlik.model.distribution import SyntheticLikelihood

__all__ = ["SyntheticLikelihood"]

STEP_METHODS.append(PseudoMarginal)
