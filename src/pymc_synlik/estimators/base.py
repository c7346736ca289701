"""The interface of an estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pymc_synlik.estimators.robust import Kind
from pymc_synlik.numerics.unavailable import Unavailable


class Estimator(ABC):
    """Estimates the density of the observed summary from simulated summaries.

    To write your own, implement `log_density`. It must be a pure function that leaves its
    arguments as they are. Failed simulations are dealt with before it is called.

    Attributes
    ----------
    needs_pilot : bool
        Whether it must go through `fit` before it is used.
    supports_robust : bool
        Whether it implements `adjusted`.
    """

    needs_pilot: bool = False
    supports_robust: bool = False

    @abstractmethod
    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        """The log density at `observed`, of shape (d,), from the finite (m, d) `simulated`."""

    def fit(self, pilot: np.ndarray) -> "Estimator":
        """A copy fitted on the finite (M, d) summaries `pilot`, or itself if it needs no pilot."""
        return self

    def adjusted(
        self, observed: np.ndarray, simulated: np.ndarray, kind: Kind
    ) -> Callable[[np.ndarray], float] | Unavailable:
        """The robust log density, as a cheap function of γ (Frazier and Drovandi 2021).

        With sd each statistic's simulated sd, the `kind` "mean" moves the mean to mean + sd∘γ,
        and "variance" widens the covariance to Σ + diag((sd∘γ)²).
        """
        raise NotImplementedError(
            f"{self!r} has no robust form. Use sl.Gaussian(...) with robust=, or leave robust out."
        )
