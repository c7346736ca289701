"""Test whether an observed summary is further from the model than its simulations are.

Every law here is simulated, none assumed. Each replicate is refitted, through a linear model of
the binding function, as the observed summary was.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.search.objectives import LeastSquares

LEVEL = 0.05
_TAIL_POINTS = 20


@dataclass(frozen=True)
class LinearFit:
    """The model near a fitted θ: b moves by ``jacobian @ step``, for steps between the limits.

    Attributes
    ----------
    pool : ndarray of shape (N, d)
        Summaries simulated at θ. One half gives the moments and the other the replicates.
    slack : ndarray
        How far θ may lie from the observed summary's own fit, through Monte Carlo error.
    """

    pool: np.ndarray
    jacobian: np.ndarray
    low: np.ndarray
    high: np.ndarray
    slack: np.ndarray


class Verdict(NamedTuple):
    """The test on some of the statistics.

    `z` is each one's residual given the refit and the other statistics, and `adjusted_p` the
    chance that the greatest of them is that large (Westfall and Young 1993). Dropping a statistic
    lowers `statistic` by its z². Where a statistic's rank among the replicates says more than its
    z, as on the short side of a skewed one, `adjusted_p` is from that.
    """

    p_value: float
    statistic: float
    degrees_of_freedom: int
    z: np.ndarray
    adjusted_p: np.ndarray
    suspects: np.ndarray  # Those most to blame, the worst first.


def tail(replicates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The Monte Carlo p-value of each value: the share as large or larger, itself included."""
    ordered = np.sort(replicates)
    return (1 + len(ordered) - np.searchsorted(ordered, values - 1e-9)) / (1 + len(ordered))


def two_sided_tail(pool: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """For each statistic, twice the share of `pool` on the nearer side of the observed value."""
    counts = np.minimum((pool <= observed).sum(axis=0), (pool >= observed).sum(axis=0))
    return np.minimum(2 * (1 + counts) / (1 + len(pool)), 1)


def assess(fit: LinearFit, observed: np.ndarray, kept: np.ndarray) -> Verdict | Unavailable:
    """Test the statistics `kept` by their total residual, their greatest one and their rarest."""
    half = len(fit.pool) // 2
    normal = fit_normal(np.ascontiguousarray(fit.pool[:half, kept]))
    if isinstance(normal, Unavailable):
        return normal
    gaps = normal.whiten(np.vstack([observed[kept], fit.pool[half:, kept]]))
    slope = normal.whitener @ fit.jacobian[kept]
    left, values, _ = np.linalg.svd(slope * fit.slack, full_matrices=False)
    reachable = left[:, values > 1e-4 * values[0] + 1e-9]
    df = len(kept) - reachable.shape[1]
    own = _residuals(
        gaps[:1], slope, fit.low.clip(-fit.slack), fit.high.clip(max=fit.slack), fit.slack
    )
    # With nothing to spare, a linear refit would match every replicate, even where b folds back
    # or ends and the real one cannot. Not refitting errs on the safe side.
    rest = _residuals(gaps[1:], slope, fit.low, fit.high, fit.slack) if df else gaps[1:]
    residuals, directions = np.vstack([own, rest]), normal.whitener
    free = directions - reachable @ (reachable.T @ directions) if df else directions
    lengths = np.linalg.norm(free, axis=0)
    # A statistic that the parameters can match whatever its value has no residual of its own.
    is_testable = lengths > 0.15 * np.linalg.norm(directions, axis=0) / np.sqrt(len(kept))
    z = residuals @ (free * is_testable / np.maximum(lengths, 1e-300))
    total, greatest = (residuals**2).sum(axis=1), np.abs(z).max(axis=1)
    alone = np.linalg.solve(normal.inverse_factor, residuals.T).T  # In each statistic's own sds.
    rarities = rarity(alone) * is_testable
    rarest = rarities.max(axis=1)
    # The least of the three p-values, itself calibrated. Ties go to the larger total.
    least = np.min([tail(x, x) for x in (total, greatest, rarest)], axis=0)
    least += 1e-4 * tail(total, total)
    p_value = float(np.mean(least <= least[0] + 1e-12))
    by_z, by_rank = tail(greatest[1:], np.abs(z[0])), tail(rarest[1:], rarities[0])
    # Given the others is the sharper view, so the ranks speak only where it sees nothing.
    if by_z.min() < LEVEL or by_z.min() <= by_rank.min():
        adjusted_p, blame = by_z, z[0] ** 2
    else:
        adjusted_p, blame = by_rank, rarities[0]
    suspects = np.argsort(-blame, kind="stable")[: max((blame > 0.9 * blame.max()).sum(), 1)]
    return Verdict(p_value, float(total[0]), df, z[0], adjusted_p, suspects)


def rarity(rows: np.ndarray) -> np.ndarray:
    """For each entry, −log of the share of its column that lies as far out on its side.

    A z-score cannot see the short side of a skewed law. Ranks can, but they stop at the last one,
    so past the runner-up the tail is continued as an exponential one, fitted to the next few.
    """
    sides, n = [], len(rows)
    for values in (rows, -rows):
        ordered = np.sort(values, axis=0)
        shares = np.column_stack([tail(x, x) for x in values.T])
        runner_up, scale = ordered[-2], np.ptp(ordered[-min(_TAIL_POINTS + 2, n) : -1], axis=0)
        beyond = (values - runner_up).clip(0) * reciprocal(scale / np.log(_TAIL_POINTS + 1))
        sides.append(beyond - np.log(shares))
    return np.maximum(*sides)


def _residuals(
    gaps: np.ndarray, slope: np.ndarray, low: np.ndarray, high: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    """What remains of each whitened gap after the best step within the limits."""
    steps = np.linalg.lstsq(slope * unit, gaps.T, rcond=1e-4)[0].T * unit
    for i in np.flatnonzero(((steps < low) | (steps > high)).any(axis=1)):
        steps[i] = LeastSquares(-gaps[i], slope).solve(low, high)
    return gaps - steps @ slope.T


def broken_identities(pool: np.ndarray, observed: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Which statistics follow from those `kept` in every simulation, but not in the data."""
    rows = np.vstack([observed, pool]) - pool.mean(axis=0)
    design = rows[:, kept] / rows[1:, kept].std(axis=0)
    residuals = np.abs(rows - design @ np.linalg.lstsq(design[1:], rows[1:])[0])
    rounding = 1e-6 * pool.std(axis=0) * (1 + np.abs(design[0]).sum()) + 1e-9 * np.abs(observed)
    return residuals[0] > 10 * residuals[1:].max(axis=0) + rounding
