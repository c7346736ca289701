"""The probability that a latent normal variable falls in a cell, given that it falls in a range.

That is a truncated, ordered probit regression, whose mean and log variance are both regressions
(McCullagh 1980). With two cells and no truncation it is the probability of an event.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from pymc_synlik.emulator.autoregression import for_variance
from pymc_synlik.emulator.basis import Basis, Expansion
from pymc_synlik.emulator.location_scale import sd_from
from pymc_synlik.emulator.selection import LINEAR, QUADRATIC, Regression

_MOST_STEPS, _HALVINGS, _LEAST_GAIN = 15, 3, 1.0
_FAR = 1e4  # In sds. It stands for infinity, so that no product is undefined.
_MOST_LOG_VARIANCE = 12


class Interval(NamedTuple):
    """Its ends in sds from a normal law's mean, and its log probability."""

    a: np.ndarray
    b: np.ndarray
    log_probability: np.ndarray

    @classmethod
    def of(cls, ends: np.ndarray, mean: np.ndarray, log_variance: np.ndarray) -> "Interval":
        """`ends` has the lower and the upper one along its first axis."""
        a, b = (ends - mean) / latent_sd(log_variance)
        a, b = a.clip(-_FAR, _FAR - 1), b.clip(1 - _FAR, _FAR)
        # By symmetry it is taken in the lower tail, which keeps its precision.
        upper = log_ndtr(np.minimum(b, -a))
        if np.isinf(ends).any(axis=0).all():
            return cls(a, b, upper)
        lower = log_ndtr(np.minimum(a, -b))
        return cls(a, b, upper + np.log(1 - np.exp((lower - upper).clip(-50, -1e-15))))

    def moments(self) -> np.ndarray:
        """Of a standard normal variable within it: E z, E z² − 1, and Var z − 1."""
        at_a, at_b = (
            np.exp((-x * x / 2 - self.log_probability).clip(-50, 50)) / np.sqrt(2 * np.pi)
            for x in (self.a, self.b)
        )
        first, second = at_a - at_b, self.a * at_a - self.b * at_b
        return np.array([first, second, second - first**2])


def latent_sd(log_variance: np.ndarray) -> np.ndarray:
    return sd_from(log_variance.clip(-_MOST_LOG_VARIANCE, _MOST_LOG_VARIANCE))


def fit_event(thetas: np.ndarray, happened: np.ndarray, basis: Basis) -> Expansion:
    """The function of θ whose normal distribution function is the event's probability."""
    basis = basis.without_steps()
    every = np.ones(len(basis.blocks), bool)
    coefficients = fit_probit_event(Regression(basis(thetas), basis.blocks), happened, every)
    return Expansion.of(basis, coefficients[None])


def fit_probit_event(
    regression: Regression, happened: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """The coefficients of the latent mean, of which the event is the chance to be positive.

    Simple features are fitted to the end before others may enter. A Newton step that is far from
    its end takes any that would hold the points with no events at a small, level probability.
    """
    coefficients = np.zeros((2, len(allowed)))
    coefficients[0, 0] = ndtri((happened.sum() + 0.5) / (len(happened) + 1))
    cells = np.where(happened, [[0.0], [np.inf]], [[-np.inf], [0.0]])
    for last_block in (LINEAR, QUADRATIC, np.inf):
        is_open = allowed & (regression.blocks <= last_block)
        coefficients[:, is_open] = fit_probit(
            regression.on(is_open), cells, None, coefficients[:, is_open], [is_open[is_open]]
        )
    return coefficients[0]


def fit_probit_cells(
    regression: Regression, cells: np.ndarray, limits: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """The coefficients of the mean and the log variance, for finite `cells` within `limits`."""
    start, middles = np.zeros((2, len(allowed))), cells.mean(axis=0)
    start[0] = regression.fit(middles[None], allowed).coefficients[0]
    variance = (middles - start[0] @ regression.features).var()
    start[1, 0] = np.log(variance + np.mean((cells[1] - cells[0]) ** 2) / 4)
    masks = [allowed, allowed & for_variance(regression.blocks)]
    return fit_probit(
        regression, cells, limits if np.isfinite(limits).any() else None, start, masks
    )


def fit_probit(
    regression: Regression,
    cells: np.ndarray,
    limits: np.ndarray | None,
    start: np.ndarray,
    allowed: list[np.ndarray],
) -> np.ndarray:
    """Newton steps on the mean and then the log variance, each choosing its features anew.

    `allowed` has a mask of features for each that is to be fitted. A step is halved until it
    raises the likelihood, with a reward for each coefficient that it saves.
    """

    def intervals(coefficients: np.ndarray) -> tuple[list[Interval], float]:
        law = coefficients @ regression.features
        found = [Interval.of(ends, *law) for ends in (cells, limits) if ends is not None]
        return found, found[0].log_probability.sum() - sum(x[2].sum() for x in found[1:])

    coefficients, dofs = start, np.count_nonzero(start, axis=1).astype(float)
    now, height = intervals(coefficients)
    for _ in range(_MOST_STEPS):
        before = height
        for part, mask in enumerate(allowed):
            scores, weights = _derivatives(now, part, coefficients[1] @ regression.features)
            fit = regression.improve(
                coefficients[None, part], scores / weights, weights, mask, least_variance=1.0
            )
            trial, dof = coefficients.copy(), fit.dof[0]
            trial[part] = fit.coefficients[0]
            for _ in range(_HALVINGS):
                found, trial_height = intervals(trial)
                if trial_height - height > 2 * min(dof - dofs[part], 0):
                    coefficients, dofs[part], now, height = trial, dof, found, trial_height
                    break
                trial, dof = (trial + coefficients) / 2, dofs[part]
        if abs(height - before) < _LEAST_GAIN:
            break
    return coefficients


def _derivatives(
    intervals: list[Interval], part: int, log_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score and information: for the mean as part 0, and the log variance as part 1."""
    own = intervals[0].moments()
    first, second, spread = own - sum(limits.moments() for limits in intervals[1:])
    information = (-spread).clip(1e-9, 1)[None]
    if part == 0:
        sd = latent_sd(log_variance)
        return first / sd, information / sd**2
    return second / 2, information * (1 + (2 * own[0] - first) ** 2) / 4
