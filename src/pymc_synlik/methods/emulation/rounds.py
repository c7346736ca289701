"""The rounds of an emulated run: where to simulate next, and what has been learnt so far."""

from collections.abc import Callable

import numpy as np

from pymc_synlik.methods.emulation.surrogate import Surrogate
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.tempering import anneal
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.simulation.table import ACCEPTED, Simulations

# Simulations go where the likelihood raised to this power puts them: 1.6 times wider than the
# posterior, so that the emulator is never asked to extrapolate.
_POWER = 0.4
_PARTICLES = 2000
# The chances that a whole number in a design steps down, stays or steps up.
_NEIGHBOURS = (0.1, 0.8, 0.1)
# A round that moves or shrinks the cloud by less than this has found the posterior.
SETTLED = 0.3
_MOST_ROUGH_FITS = 8
# Of a larger table, a rough fit and a fine one use this many rows, unless the budget was larger.
_MOST_ROUGH_ROWS, _MOST_FINE_ROWS = 10_000, 50_000


def least_rows(problem: Problem) -> int:
    """The fewest simulations for one fit: 10 (p + d + 4), for the term that needs most."""
    draws = problem.prior.draw(50, np.random.default_rng(0))[:, problem.positions]
    pairs = zip(problem.feeds(draws), problem.engines, strict=True)
    return 10 * max(int(feeds.sum()) + len(engine.names) + 4 for feeds, engine in pairs)


def rows_to_learn_from(problem: Problem, table: Simulations) -> Simulations:
    """The rows that are independent simulations at known points, with this model's columns."""
    thetas = table.columns("parameters", problem.parameters.labels)
    arrays = {"parameters": thetas, "statistics": table.columns("statistics", problem.names)}
    labels = {"parameters": problem.parameters.labels, "statistics": problem.names}
    table = Simulations.from_parts(table.arrays | arrays, table.labels | labels, table.streams)
    is_fair = table.where(lambda stream: stream.proposal != ACCEPTED and not stream.is_replicate)
    is_fair &= np.isfinite(thetas).all(axis=1)
    return table if is_fair.all() else table.take(is_fair)


class Rounds:
    """Keeps a cloud of unconstrained points of the prior, from which each round's design comes.

    Attributes
    ----------
    thetas, summaries : ndarray
        Every row so far, in the order of the table.
    held_out : ndarray of bool
        Those that no fit may use yet.
    near : ndarray of int
        Those that lay in the region of the last fit. It is empty before the first.
    """

    surrogate: Surrogate

    def __init__(self, problem: Problem, rng: np.random.Generator, most_rows: int = 0) -> None:
        self.problem, self.rng, self.least = problem, rng, least_rows(problem)
        self.thetas = np.empty((0, problem.parameters.size))
        self.summaries = np.empty((0, len(problem.names)))
        self.held_out, self.near = np.empty(0, bool), np.empty(0, int)
        self._most_rows = most_rows
        self.restart()

    def restart(self) -> None:
        """Spread the cloud over the prior, weighted by any ordinary likelihoods."""
        prior = self.problem.prior
        cloud = prior.unconstrain(prior.draw(_PARTICLES, self.rng))
        self._cloud = prior.free_layout.jittered(cloud[np.isfinite(cloud).all(axis=1)], self.rng)
        self._loglik: Callable[[np.ndarray], np.ndarray] | None = None
        if prior.others:
            self._cloud = self._anneal(self._cloud, _flat)
        self._loglik = _flat

    def add(self, thetas: np.ndarray, summaries: np.ndarray, share_held_out: float = 0) -> None:
        is_held = self.rng.random(len(thetas)) < share_held_out
        self.held_out = np.append(self.held_out, is_held)
        if len(self.thetas):  # A table that comes first is not copied.
            thetas = np.concatenate([self.thetas, thetas])
            summaries = np.concatenate([self.summaries, summaries])
        self.thetas, self.summaries = thetas, summaries

    def design(self, n: int) -> np.ndarray:
        """n points θ of the cloud, at which to simulate next."""
        points, prior = self._drawn(n, self._loglik), self.problem.prior
        if (is_whole := prior.free_layout.discrete).any():
            # A cloud can shrink to one whole number, which says nothing of its neighbours.
            moved = points + is_whole * self.rng.choice([-1, 0, 1], points.shape, p=_NEIGHBOURS)
            is_possible = np.isfinite(prior.log_density(prior.constrain(moved)[0]))
            points = np.where(is_possible[:, None], moved, points)
        return self._thetas(points)

    def close_in(self) -> None:
        """Find the posterior with the rows at hand alone, by rough fits on ever nearer ones."""
        for _ in range(_MOST_ROUGH_FITS):
            if self.refit(rough=True) < SETTLED:
                break

    @property
    def cloud_thetas(self) -> np.ndarray:
        return self._thetas(self._cloud)

    @property
    def rows_in_cloud(self) -> int:
        return len(self._within(self.cloud_thetas, rough=False, is_from_table=False))

    def refit(self, rough: bool, design: np.ndarray | None = None) -> float:
        """Learn from the rows that lie within `design`, or else the cloud, and move the cloud.

        Returns how far that moved or shrank it, in units of its new size.
        """
        before = self.cloud_thetas
        near = self._within(
            before if design is None else design, rough, is_from_table=design is None
        )
        used = near[~self.held_out[near]]
        surrogate = Surrogate(self.problem, self.thetas[used], self.summaries[used], rough)

        def loglik(points: np.ndarray) -> np.ndarray:
            return _POWER * surrogate.loglik(points)

        self._cloud, self._loglik = self._anneal(self._cloud, loglik), loglik
        self.surrogate, self.near = surrogate, near
        old = Whitening.of(self.cloud_thetas)(before)
        if not old.any():
            return 0.0
        stretches = np.linalg.eigvalsh(np.atleast_2d(np.cov(old.T))).clip(1e-300)
        return float(max(np.abs(old.mean(axis=0)).max(), np.abs(np.log(stretches)).max() / 2))

    def posterior(self, n: int) -> np.ndarray:
        """n points of the prior's layout, drawn from the emulated posterior."""
        return self.problem.prior.constrain(self._drawn(n, self.surrogate.loglik))[0]

    def share_uncovered(self, thetas: np.ndarray) -> float:
        """The share of `thetas` that lie beyond the rows of the last fit."""
        known = self.thetas[self.near]
        is_inside = ((known.min(axis=0) <= thetas) & (thetas <= known.max(axis=0))).all(axis=1)
        return float(np.mean(~(is_inside & self.surrogate.covers(thetas, share=1))))

    def _within(self, region: np.ndarray, rough: bool, is_from_table: bool) -> np.ndarray:
        """The rows in the ellipsoid of `region`, and the next nearest if a fit needs more."""
        whitening = Whitening.of(region)
        reach, radii = np.quantile(whitening.radius(region), 0.995), whitening.radius(self.thetas)
        if is_from_table:
            needed = min((3 if rough else 10) * self.least, len(radii))
            reach = max(reach, np.partition(radii, needed - 1)[needed - 1])
        near = np.flatnonzero(radii <= reach * (1 + 1e-9))
        most = max(_MOST_ROUGH_ROWS if rough else _MOST_FINE_ROWS, self._most_rows)
        return near if len(near) <= most else np.sort(self.rng.choice(near, most, replace=False))

    def _drawn(self, n: int, loglik: Callable | None) -> np.ndarray:
        shape = (max(n, _PARTICLES), self._cloud.shape[1])
        start = np.resize(self.rng.permutation(self._cloud), shape)
        return self.rng.permutation(self._anneal(start, loglik))[:n]

    def _thetas(self, cloud: np.ndarray) -> np.ndarray:
        return self.problem.prior.constrain(cloud)[0][:, self.problem.positions]

    def _anneal(self, cloud: np.ndarray, loglik: Callable | None) -> np.ndarray:
        """From the cloud's own law to the one with `loglik`. None is the bare prior."""
        prior, current = self.problem.prior, self._loglik

        def ends(unconstrained: np.ndarray) -> np.ndarray:
            points, log_jacobian = prior.constrain(unconstrained)
            bare = prior.log_density(points) + log_jacobian
            with np.errstate(all="ignore"):
                weighted, thetas = (
                    bare + prior.log_weight(points),
                    points[:, self.problem.positions],
                )
                laws = {x: bare if x is None else weighted + x(thetas) for x in {current, loglik}}
            pair = np.array([laws[current], laws[loglik]])
            return np.where(np.isnan(pair), -np.inf, pair)

        return anneal(cloud, ends, self.rng)


def _flat(thetas: np.ndarray) -> np.ndarray:
    return np.zeros(len(thetas))
