"""A proposal that follows an emulator's posterior, and yet has a known density.

Draws of a wide mixture are screened: each is kept with a chance that the emulator sets, before
anything is simulated. That is delayed acceptance (Christen and Fox 2005) for independent proposals.
"""

from collections.abc import Callable

import numpy as np

from pymc_synlik.numerics.mixture import Mixture

# No draw has less chance to be kept, in case the emulator is wrong.
_LEAST_CHANCE = 0.05
# This share of the mixture's draws have less than a full chance.
_SCREENED_SHARE = 0.85
_PILOT = 1000


class Screened:
    """The law in proportion to `log_goal`, as far as the `mixture` reaches."""

    def __init__(
        self,
        mixture: Mixture,
        log_goal: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._mixture, self._log_goal = mixture, log_goal
        pilot = mixture.draw(_PILOT, rng)
        log_ratios = log_goal(pilot) - mixture.logpdf(pilot)
        finite = log_ratios[np.isfinite(log_ratios)]
        self._level = np.quantile(finite, _SCREENED_SHARE) if len(finite) else 0.0
        self._mean_chance = np.exp(self._log_chances(log_ratios)).mean()

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        log_mixture = self._mixture.logpdf(x)
        return log_mixture + self._log_chances(self._log_goal(x) - log_mixture)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        kept = np.empty((0, self._mixture.means.shape[1]))
        while len(kept) < n:
            x = self._mixture.draw(int(1.2 * n / self._mean_chance) + 1, rng)
            log_chances = self.logpdf(x) - self._mixture.logpdf(x)
            kept = np.vstack([kept, x[np.log(rng.random(len(x))) < log_chances]])
        return kept[:n]

    def _log_chances(self, log_ratios: np.ndarray) -> np.ndarray:
        return np.fmin(np.fmax(log_ratios - self._level, np.log(_LEAST_CHANCE)), 0)
