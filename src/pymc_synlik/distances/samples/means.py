"""The three means of a kernel from which MMD and the energy distance are made."""

from abc import ABC, abstractmethod

import numpy as np


class KernelMeans(ABC):
    """Mean kernel values within and between an observed sample and others, diagonals included.

    The constructor of a subclass ends by calling this one.
    """

    def __init__(self, observed: np.ndarray) -> None:
        self.observed = observed
        self.within_observed = self._within_observed()

    @abstractmethod
    def means(self, samples: np.ndarray) -> np.ndarray:
        """For (k, n′, q) samples, a (2, k) array: the means within each, and with the observed."""

    def diagonal(self, samples: np.ndarray) -> np.ndarray:
        """The mean of K(y, y) in each sample."""
        return np.ones(len(samples))

    def squared(self, samples: np.ndarray) -> np.ndarray:
        """MMD², which rounding could otherwise leave just below zero."""
        within, between = self.means(samples)
        return np.maximum(self.within_observed + within - 2 * between, 0)

    def distance(self, samples: np.ndarray) -> np.ndarray:
        return np.sqrt(self.squared(samples))

    def unbiased(self, samples: np.ndarray) -> np.ndarray:
        """MMD² without the diagonals. It needs two rows in each sample."""
        if min(len(self.observed), samples.shape[1]) < 2:
            return np.full(len(samples), np.nan)
        within, between = self.means(samples)
        observed = self._off_diagonal(self.within_observed, self.observed[None])
        return observed + self._off_diagonal(within, samples) - 2 * between

    def _within_observed(self) -> np.ndarray:
        return self.means(self.observed[None])[0]

    def _off_diagonal(self, within: np.ndarray, samples: np.ndarray) -> np.ndarray:
        n = samples.shape[1]
        return (n * within - self.diagonal(samples)) / (n - 1)
