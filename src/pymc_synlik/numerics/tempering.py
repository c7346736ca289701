"""Move a cloud of particles from one cheap density to another, by sequential Monte Carlo.

The sampler is that of Del Moral, Doucet and Jasra (2006), with each temperature chosen by the
effective sample size.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from pymc_synlik.numerics.mixture import on_partition
from pymc_synlik.numerics.weights import systematic_resampling, tempering_power

# Maps points to the log densities of the start and of the goal, as a (2, n) array. If it is told
# that only the goal counts, the first row may be anything.
type Ends = Callable[[np.ndarray, bool], np.ndarray]

_MOST_STAGES, _MOST_MOVES, _MOST_FITTED = 200, 30, 1500


def anneal(
    points: np.ndarray, ends: Ends, rng: np.random.Generator, n: int = 0, renewals: float = 1.0
) -> np.ndarray:
    """Equally weighted draws of the goal in random order, from `points` drawn from the start.

    There are n of them, or as many as `points`. At the goal each is renewed about so many times.
    """
    logs, power = ends(points, False), 0.0
    for _ in range(_MOST_STAGES):
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(logs[1] - logs[0], nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
        if not np.isfinite(gaps).any():
            raise ValueError("The posterior is zero at every point drawn from the prior.")
        step = tempering_power(gaps, 0.3 * np.isfinite(gaps).sum(), most=1 - power)
        power = 1.0 if step == 1 - power else power + step
        picks = systematic_resampling(softmax(step * gaps), rng)
        picks = np.resize(rng.permutation(picks), n if n and power == 1 else len(picks))
        wanted = renewals if power == 1 else 1.0
        points, logs = _move(points[picks], logs[:, picks], ends, power, wanted, rng)
        if power == 1:
            break
    return points


def _move(
    points: np.ndarray,
    logs: np.ndarray,
    ends: Ends,
    power: float,
    renewals: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis moves, by draws from a mixture fitted to the points and by local steps in turn.

    The local steps are left out while the draws are often accepted.
    """
    (n, p), stride, renewed, is_local = points.shape, 0.7, 0.0, False
    proposal = on_partition(points[:_MOST_FITTED], df=10 + 4 * p).defended(0.1, 1.6)
    log_proposal = proposal.logpdf(points)

    def height(pair: np.ndarray) -> np.ndarray:
        return pair[1] if power == 1 else (1 - power) * pair[0] + power * pair[1]

    for _ in range(_MOST_MOVES):
        rho = np.sqrt(1 - stride**2) if is_local else 0.0
        proposed = proposal.nudge(points, rho, rng) if is_local else proposal.draw(n, rng)
        there, log_proposal_there = ends(proposed, power == 1), proposal.logpdf(proposed)
        with np.errstate(invalid="ignore"):
            log_ratio = height(there) - height(logs) + log_proposal - log_proposal_there
        moved = np.flatnonzero(np.log(rng.random(n)) < log_ratio)
        points[moved], logs[:, moved] = proposed[moved], there[:, moved]
        log_proposal[moved], rate = log_proposal_there[moved], len(moved) / n
        if (renewed := renewed + rate * (1 - rho**2)) > renewals:
            break
        if is_local:
            stride = min(stride * np.exp(2 * (rate - 0.3)), 0.95)
        is_local = not is_local and rate < 0.4
    return points, logs
