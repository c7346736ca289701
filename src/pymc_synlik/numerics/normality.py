"""How far simulated statistics are from a normal law, and in what way."""

from typing import NamedTuple

import numpy as np
from scipy.stats import kurtosis, skew

from pymc_synlik.numerics.covariance import Normal

# Split in two at the best place, a normal law gives halves 2.7 sds apart, and a uniform one 3.5.
_SEPARATION = 5.0


class Shape(NamedTuple):
    """For each statistic: its shape's measures, and a word for it."""

    skewness: np.ndarray
    excess_kurtosis: np.ndarray
    minority: np.ndarray  # The share of simulations in the smaller of two clusters, or 0.
    kind: np.ndarray

    @property
    def is_severe(self) -> np.ndarray:
        """Far enough from normal to distort a Gaussian synthetic likelihood."""
        return (
            (self.kind == "mixture") | (np.abs(self.skewness) > 2.2) | (self.excess_kurtosis > 12)
        )


def shape_of(simulated: np.ndarray) -> Shape:
    is_constant = np.ptp(simulated, axis=0) == 0
    z = (simulated - simulated.mean(axis=0)) / np.where(is_constant, np.inf, simulated.std(axis=0))
    skewness, excess = np.zeros((2, len(is_constant)))
    varying = z[:, ~is_constant]
    skewness[~is_constant], excess[~is_constant] = skew(varying), kurtosis(varying)
    is_coarse = (np.diff(np.sort(z, axis=0), axis=0) > 0).sum(axis=0) < 5
    smooth = _dithered(z)
    minority = np.where(is_coarse, 0, _minority(np.sort(smooth - smooth.mean(axis=0), axis=0)))
    kinds = {
        "constant": is_constant,
        "few values": is_coarse,
        "mixture": minority > 0,
        "skewed": np.abs(skewness) > 1,
        "heavy-tailed": excess > 3,
    }
    return Shape(skewness, excess, minority, np.select(list(kinds.values()), list(kinds), "normal"))


def joint_kind(simulated: np.ndarray, normal: Normal) -> str:
    """A word for the joint law, from its principal axes and Mardia's (1970) kurtosis."""
    white, d = normal.whiten(simulated), simulated.shape[1]
    z = (simulated - normal.mean) / normal.sd
    axes = np.linalg.eigh(z.T @ z)[1]
    if (shape_of(_dithered(z) @ axes).kind == "mixture").any():
        return "mixture"
    over_normal = ((white**2).sum(axis=1) ** 2).mean() / (d * (d + 2))
    return "heavy-tailed" if over_normal > 2 else "normal"


def _dithered(rows: np.ndarray) -> np.ndarray:
    """Each column spread over the steps between its values, so that counts make no clusters."""
    steps = [np.median(np.diff(x)) if len(x := np.unique(column)) > 1 else 0 for column in rows.T]
    return rows + np.random.default_rng(0).uniform(-1, 1, rows.shape) * steps


def _minority(ordered: np.ndarray) -> np.ndarray:
    """Split each sorted, centred column where two means fit best. Do the parts lie apart?"""
    n, columns = len(ordered), np.arange(ordered.shape[1])
    counts = np.arange(1, n)[:, None]
    sums, squares = np.cumsum(ordered, axis=0)[:-1], np.cumsum(ordered**2, axis=0)
    best = (sums**2 / (counts * (n - counts))).argmax(axis=0)
    k, total = best + 1, sums[best, columns]
    low_mean, high_mean = total / k, -total / (n - k)
    low_variance = squares[best, columns] / k - low_mean**2
    high_variance = (squares[-1] - squares[best, columns]) / (n - k) - high_mean**2
    apart = (high_mean - low_mean) ** 2 > _SEPARATION**2 * (low_variance + high_variance) / 2
    share = np.minimum(k, n - k) / n
    return np.where(apart & (share >= 0.01), share, 0)
