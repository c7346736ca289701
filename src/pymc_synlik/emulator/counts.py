"""The law of a coarse statistic, given θ and the statistics before it: a hurdle model.

One probit regression says whether it is at its lower bound, another whether it is then at its upper
bound, and an ordered one where it lies between them (Cragg 1971). So zeros may have a law of their
own, as in a count with extra zeros.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import log_ndtr, ndtr, ndtri

from pymc_synlik.emulator.basis import Basis, Expansion
from pymc_synlik.emulator.cells import Cells
from pymc_synlik.emulator.probit import Interval, fit_probit_cells, fit_probit_event, latent_sd
from pymc_synlik.emulator.selection import EARLIER, Regression

# The latent mean of an event that never happens, or with the other sign of one that always does.
_NEVER = -40.0
_LEAST_TAIL = 1e-12


@dataclass(frozen=True)
class Counts:
    """Arrays have a row for each statistic, and a column for each point.

    Each statistic has four regressions: the latent means of being at either bound, and the mean and
    log variance between them.

    Attributes
    ----------
    functions : Expansion
        The part of each that θ moves.
    loadings : ndarray
        Their coefficients on the fine statistics' residuals, and then on the coarse statistics.
    """

    cells: Cells
    functions: Expansion
    loadings: np.ndarray

    @classmethod
    def fit(
        cls, thetas: np.ndarray, x: np.ndarray, residuals: np.ndarray, cells: Cells, basis: Basis
    ) -> "Counts":
        basis = basis.without_steps()
        d, size = len(x), len(basis.blocks)
        blocks = np.append(basis.blocks, np.full(len(residuals) + d, EARLIER))
        whole = Regression(np.concatenate([basis(thetas), residuals, cells.latent(x)]), blocks)
        edges, coefficients = cells.edges(x), np.zeros((4, d, len(blocks)))
        for j, at_bounds in enumerate(zip(x <= cells.low, x >= cells.high, strict=True)):
            allowed, is_left = (
                np.arange(len(blocks)) < len(blocks) - d + j,
                np.ones(x.shape[1], bool),
            )
            for end, is_there in enumerate(at_bounds):
                if not is_there.any() or (end == 1 and cells.is_binary[j]):
                    coefficients[end, j, 0] = -_NEVER if is_there.any() else _NEVER
                else:
                    regression = whole.among(is_left)
                    coefficients[end, j] = fit_probit_event(regression, is_there[is_left], allowed)
                is_left &= ~is_there
            if is_left.sum() > 1:
                coefficients[2:, j] = fit_probit_cells(
                    whole.among(is_left), edges[:, j, is_left], cells.limits[:, j], allowed
                )
        of_basis, loadings = np.hsplit(coefficients.reshape(4 * d, -1), [size])
        return cls(cells, Expansion.of(basis, of_basis), loadings)

    def log_probability(
        self, thetas: np.ndarray, x: np.ndarray, residuals: np.ndarray
    ) -> np.ndarray:
        """In all. A value between its bounds that is no count has a density."""
        cells, (lowest, highest, *law) = self.cells, self._regressions(thetas, x, residuals)
        is_lowest, is_highest = x <= cells.low, x >= cells.high
        total = log_ndtr(np.where(is_lowest, lowest, -lowest))
        total += ~is_lowest * log_ndtr(np.where(is_highest, highest, -highest))
        between = Interval.of(cells.edges(x), *law).log_probability - cells.log_notional_width
        between -= Interval.of(cells.limits, *law).log_probability
        return (total + np.where(is_lowest | is_highest, 0, between)).sum(axis=0)

    def whiten(
        self,
        thetas: np.ndarray,
        x: np.ndarray,
        residuals: np.ndarray,
        rng: np.random.Generator | None,
    ) -> np.ndarray:
        """Normal scores, drawn within each cell (Dunn and Smyth 1996) or else at its middle."""
        cells, (lowest, highest, *law) = self.cells, self._regressions(thetas, x, residuals)
        share = 0.5 if rng is None else rng.random(lowest.shape)
        at_low, between = ndtr(lowest), ndtr(-lowest) * ndtr(-highest)
        floor, whole = np.broadcast_to(cells.limits[0], x.shape), Interval.of(cells.limits, *law)
        below, through = (
            np.exp(np.minimum(Interval.of(np.array([floor, edge]), *law)[2] - whole[2], 0))
            for edge in cells.edges(x)
        )
        quantile = np.select(
            [x <= cells.low, x >= cells.high],
            [share * at_low, 1 - share * (1 - at_low - between)],
            at_low + between * (below + share * (through - below)),
        )
        return ndtri(quantile.clip(_LEAST_TAIL, 1 - _LEAST_TAIL))

    def draw(
        self, thetas: np.ndarray, residuals: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        cells, x = self.cells, np.tile(self.cells.origin, len(thetas))
        for j in range(len(x)):
            lowest, highest, mean, log_variance = self._regressions(thetas, x, residuals)[:, j]
            a, b, _ = Interval.of(cells.limits[:, j], mean, log_variance)
            z = stats.truncnorm.rvs(a, np.maximum(b, a + 1e-6), random_state=rng)
            between = cells.from_latent(mean + latent_sd(log_variance) * z)[j]
            is_at = [rng.normal(lowest) > 0, rng.normal(highest) > 0]
            x[j] = np.select(is_at, [cells.low[j], cells.high[j]], between)
        return x

    def _regressions(self, thetas: np.ndarray, x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        k = len(residuals)
        values = self.functions(thetas) + self.loadings[:, :k] @ residuals
        values += self.loadings[:, k:] @ self.cells.latent(x)
        return values.reshape(4, len(x), -1)
