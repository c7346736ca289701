"""Move a cloud of particles from one cheap density to another, by sequential Monte Carlo.

The sampler is that of Del Moral, Doucet and Jasra (2006), with each temperature chosen by the
effective sample size.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from pymc_synlik.numerics.mixture import Mixture, grow
from pymc_synlik.numerics.weights import systematic_resampling, tempering_power

# Maps points to two log densities, of the start and of the goal, as a (2, n) array.
type Ends = Callable[[np.ndarray], np.ndarray]

_MOST_STAGES, _MOST_MOVES = 200, 30


def anneal(points: np.ndarray, ends: Ends, rng: np.random.Generator) -> np.ndarray:
    """Equally weighted draws of the goal, from `points` drawn from the start."""
    logs, power = ends(points), 0.0
    for _ in range(_MOST_STAGES):
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(logs[1] - logs[0], nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
        if not np.isfinite(gaps).any():
            raise ValueError("The posterior is zero at every point drawn from the prior.")
        step = tempering_power(gaps, 0.4 * np.isfinite(gaps).sum(), most=1 - power)
        power = 1.0 if step == 1 - power else power + step
        picks = systematic_resampling(softmax(step * gaps), rng)
        points, logs = _move(points[picks], logs[:, picks], ends, power, rng)
        if power == 1:
            break
    return points


def _move(
    points: np.ndarray, logs: np.ndarray, ends: Ends, power: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Independence and random-walk moves in turn, until the particles have left their starts."""
    (n, p), stride, travelled = points.shape, 1.0, 0.0
    cov = np.atleast_2d(np.cov(points.T))
    cov += np.diag(1e-9 * cov.diagonal() + 1e-24 * (1 + points[0] ** 2))
    single = Mixture.of(np.ones(1), points.mean(axis=0)[None], cov[None], 10 + 4 * p)
    fitted = grow(single, points[:1000], np.full(min(n, 1000), 0.4), p + 1, 3)
    proposal, walk = (
        fitted.defended(0.1, 1.6),
        np.linalg.cholesky(np.tensordot(fitted.weights, fitted.covs, 1)),
    )

    def height(pair: np.ndarray) -> np.ndarray:
        return pair[1] if power == 1 else (1 - power) * pair[0] + power * pair[1]

    for move in range(_MOST_MOVES):
        if move % 2:
            proposed, correction = (
                points + rng.standard_normal((n, p)) @ walk.T * (stride * 2.38 / p**0.5),
                0,
            )
        else:
            proposed = proposal.draw(n, rng)
            correction = proposal.logpdf(points) - proposal.logpdf(proposed)
        there = ends(proposed)
        with np.errstate(invalid="ignore"):
            accepted = np.log(rng.random(n)) < height(there) - height(logs) + correction
        points, logs = (
            np.where(accepted[:, None], proposed, points),
            np.where(accepted, there, logs),
        )
        travelled += accepted.mean() * (min(1, 3 * stride**2 / p) if move % 2 else 1)
        stride *= np.exp(accepted.mean() - 0.25) ** (2 * (move % 2))
        if travelled > (3 if power == 1 else 1.2):
            break
    return points, logs
