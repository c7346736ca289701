"""The interface of an estimator."""

from abc import ABC, abstractmethod

import numpy as np

from pymc_synlik.core.unavailable import Unavailable


class Estimator(ABC):
    """Estimates the density of the observed summary from simulated summaries.

    To write your own, implement `log_density`. It must be a pure function that leaves its
    arguments as they are. Failed simulations are dealt with before it is called.
    """

    @abstractmethod
    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        """The log density at `observed`, of shape (d,), from the finite (m, d) `simulated`."""
