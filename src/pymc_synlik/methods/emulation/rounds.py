"""The rounds of an emulated run: where to simulate next, and what has been learnt so far."""

from collections.abc import Callable
from itertools import compress
from typing import Literal

import numpy as np

from pymc_synlik.emulator.domain import Domain
from pymc_synlik.emulator.emulator import Law
from pymc_synlik.methods.emulation.space import Observed, Space
from pymc_synlik.methods.emulation.surrogate import FINE_SIZE, ROUGH_SIZE, Surrogate
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.tempering import anneal
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.simulation.table import ACCEPTED, Simulations

type Density = Literal["auto", "normal"]
type LogLikelihood = Callable[[np.ndarray], np.ndarray]

# Simulations go where the likelihood raised to this power puts them: 1.6 times wider than the
# posterior, so that the emulator is never asked to extrapolate.
_POWER = 0.4
# A rough fit is tempered until it falls by no more than this, for each parameter, across the old
# cloud. So a round shrinks the cloud about tenfold at most, and a poor first fit cannot trap it.
_MOST_DROP = 20.0
_LEAST_PARTICLES, _MOST_PARTICLES = 1000, 4000
_PARTICLES_PER_COORDINATE = 100
_FEW_MODES = 5  # Among more, resampling would lose some, so the cloud gets the most particles.
# The chances that a whole number in a design steps down, stays or steps up.
_NEIGHBOURS = (0.1, 0.8, 0.1)
# A round that moves or shrinks the cloud by less than this has found the posterior.
SETTLED = 0.3
_MOST_ROUGH_FITS, _ROWS_PER_MODE = 12, 30
# A rough fit uses up to this many rows. So does a fine one, unless the budget was larger.
_MOST_ROUGH_ROWS, _MOST_FINE_ROWS = 3000, 50_000
# Data with a smaller tail probability lie beyond what a learnt law reaches.
LEAST_TAIL = 0.001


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
    """Keeps a cloud in a space, from which each round's design comes.

    Attributes
    ----------
    least : int
        The fewest rows for a rough fit: 5 (p + 6) + d, for the term that needs most.
    thetas, summaries : ndarray
        Every row so far, in the order of the table.
    held_out : ndarray of bool
        Those that no fit may use yet.
    near : ndarray of int
        Those that lay in the region of the last fit. It is empty before the first.
    size : int
        That of the basis in a fine fit.
    out_of_reach : list of str
        The terms that have the normal law because their data lie beyond the learnt one.
    """

    surrogate: Surrogate

    def __init__(
        self,
        space: Space,
        rng: np.random.Generator,
        density: Density = "auto",
        most_rows: int = 0,
        least_particles: int = _LEAST_PARTICLES,
    ) -> None:
        self.space, self.rng = space, rng
        self._n_particles = max(
            least_particles, min(_PARTICLES_PER_COORDINATE * len(space.is_whole), _MOST_PARTICLES)
        )
        self.restart()
        pairs = zip(space.feeds(self.cloud_thetas), space.observed, strict=True)
        self.least = max(5 * (int(feeds.sum()) + 6) + len(data.names) for feeds, data in pairs)
        self.thetas = np.empty((0, self.cloud_thetas.shape[1]))
        self.summaries = np.empty((0, space.observed[-1].columns.stop))
        self.held_out, self.near = np.empty(0, bool), np.empty(0, int)
        self.size, self._density, self._most_rows = FINE_SIZE, density, most_rows
        self.out_of_reach: list[str] = []

    def restart(self) -> None:
        """Spread the cloud over the space's starting law."""
        self.cloud = self.space.draw(self._n_particles, self.rng)
        self._loglik: LogLikelihood | None = None
        if self.space.has_weights:
            self.cloud, self._loglik = self._anneal(_flat), _flat
        self.cloud_thetas = self._thetas(self.cloud)

    @property
    def n_successes(self) -> int:
        """Of the term that has fewest, among the rows that a fit may use."""
        return min(int(self._are_usable(data.columns).sum()) for data in self.space.observed)

    def add(self, thetas: np.ndarray, summaries: np.ndarray, share_held_out: float = 0) -> None:
        is_held = self.rng.random(len(thetas)) < share_held_out
        self.held_out = np.append(self.held_out, is_held)
        if len(self.thetas):  # A table that comes first is not copied.
            thetas = np.concatenate([self.thetas, thetas])
            summaries = np.concatenate([self.summaries, summaries])
        self.thetas, self.summaries = thetas, summaries

    def design(self, n: int) -> np.ndarray:
        """n points θ of the cloud, at which to simulate next."""
        if n <= len(self.cloud) / 2:
            return self._with_neighbours(self.rng.permutation(self.cloud)[:n])
        return self._with_neighbours(self._anneal(self._loglik, max(n, len(self.cloud)))[:n])

    def close_in(self) -> None:
        """Find the posterior with the rows at hand alone, by rough fits on ever nearer ones."""
        for _ in range(_MOST_ROUGH_FITS):
            if self.refit(rough=True) < SETTLED:
                break

    @property
    def rows_in_cloud(self) -> int:
        return int((Domain.of(self.cloud_thetas).radius(self.thetas) <= 1).sum())

    def refit(self, rough: bool) -> float:
        """Learn from the rows that lie within the cloud, and move the cloud.

        Returns how far that moved or shrank it, in units of its new size.
        """
        before, terms = self.cloud_thetas, self.space.observed
        if rough:
            near = self._near_cloud(2 * self.least, max(_MOST_ROUGH_ROWS, 3 * self.least))
        else:
            near = self._near_cloud(4 * self.least, max(_MOST_FINE_ROWS, self._most_rows))
        used = near[~self.held_out[near]]
        laws = [self._law(data, rough) for data in terms]
        surrogate, loglik, cloud = self._fitted(used, laws, ROUGH_SIZE if rough else self.size)
        thetas = self._thetas(cloud)
        is_beyond = [
            law == Law.FLEXIBLE and part.tail_probability(thetas) < LEAST_TAIL
            for law, part in zip(laws, surrogate.parts, strict=True)
        ]
        if any(is_beyond):
            laws = [Law.SMOOTHED if x else law for x, law in zip(is_beyond, laws, strict=True)]
            surrogate, loglik, cloud = self._fitted(used, laws, self.size)
            thetas = self._thetas(cloud)
        self.out_of_reach = [data.term for data in compress(terms, is_beyond)]
        self.surrogate, self.near, self._loglik = surrogate, near, loglik
        self.cloud, self.cloud_thetas = cloud, thetas
        return _change(before, thetas)

    def posterior(self, n: int, renewals: float = 2.0) -> np.ndarray:
        """n points of the space, drawn from the emulated posterior."""
        return self.space.points(self.posterior_cloud(n, renewals)[:n])

    def posterior_cloud(self, least: int = 0, renewals: float = 2.0) -> np.ndarray:
        return self._anneal(self.surrogate.loglik, max(least, len(self.cloud)), renewals)

    def rough_posterior(self) -> np.ndarray:
        """Enough draws to check with, of which some are copies."""
        return self.posterior(_LEAST_PARTICLES, renewals=0)

    def share_unexplored(self) -> float:
        """The greatest share of the cloud that lies beyond all the rows in one coordinate."""
        cloud, low, high = self.cloud_thetas, self.thetas.min(axis=0), self.thetas.max(axis=0)
        return float(((cloud < low) | (cloud > high)).mean(axis=0).max())

    def share_uncovered(self, thetas: np.ndarray) -> float:
        """The share of `thetas` that lie beyond the rows of the last fit."""
        known = self.thetas[self.near]
        is_inside = ((known.min(axis=0) <= thetas) & (thetas <= known.max(axis=0))).all(axis=1)
        return float(np.mean(~(is_inside & self.surrogate.covers(thetas, share=1))))

    def _law(self, data: Observed, rough: bool) -> Law:
        if data.robust:  # γ adjusts a normal law.
            return Law.NORMAL if self._density == "normal" and not rough else Law.SMOOTHED
        if rough:
            return Law.ROUGH
        return Law.NORMAL if self._density == "normal" else Law.FLEXIBLE

    def _fitted(
        self, rows: np.ndarray, laws: list[Law], size: int
    ) -> tuple[Surrogate, LogLikelihood, np.ndarray]:
        """The fit, its tempered likelihood, and a cloud from that, with enough for each mode."""
        surrogate = Surrogate(self.space, self.thetas[rows], self.summaries[rows], laws, size)
        power = _POWER
        if size == ROUGH_SIZE:
            heights = surrogate.loglik(self.space.points(self.cloud), explores=True)
            heights = heights[np.isfinite(heights)]
            drop = heights.max() - np.median(heights) if len(heights) else 0
            power = _POWER / max(1, _POWER * drop / (_MOST_DROP * self.thetas.shape[1]))

        def loglik(points: np.ndarray) -> np.ndarray:
            return power * surrogate.loglik(points, explores=True)

        cloud = self._anneal(loglik)
        is_few = len(cloud) < _MOST_PARTICLES
        if is_few and size == ROUGH_SIZE and Domain.of(self._thetas(cloud)).size > _FEW_MODES:
            self.cloud = self._anneal(self._loglik, _MOST_PARTICLES, renewals=3)
            cloud = self._anneal(loglik)
        return surrogate, loglik, cloud

    def _near_cloud(self, needed: int, most: int) -> np.ndarray:
        """Up to `most` of the rows in the cloud's domain, and the next nearest if more are needed.

        Each term's simulations must have succeeded in enough of them.
        """
        domain = Domain.of(self._with_neighbours(self.cloud))
        radii, reach = domain.radius(self.thetas), 1.0
        needed = max(needed, _ROWS_PER_MODE * domain.size)
        for data in self.space.observed:
            good = np.sort(radii[self._are_usable(data.columns)])
            reach = max(reach, good[needed - 1] if len(good) > needed else np.inf)
        near = np.flatnonzero(radii <= reach)
        return near if len(near) <= most else np.sort(self.rng.choice(near, most, replace=False))

    def _are_usable(self, columns: slice) -> np.ndarray:
        return np.isfinite(self.summaries[:, columns]).all(axis=1) & ~self.held_out

    def _with_neighbours(self, cloud: np.ndarray) -> np.ndarray:
        """As θ. A cloud can shrink to one whole number, which says nothing of its neighbours."""
        if (is_whole := self.space.is_whole).any():
            moved = cloud + is_whole * self.rng.choice([-1, 0, 1], cloud.shape, p=_NEIGHBOURS)
            is_possible = np.isfinite(self.space.locate(moved).log_prior)
            cloud = np.where(is_possible[:, None], moved, cloud)
        return self._thetas(cloud)

    def _thetas(self, cloud: np.ndarray) -> np.ndarray:
        return self.space.thetas(self.space.points(cloud))

    def _anneal(self, goal: LogLikelihood | None, n: int = 0, renewals: float = 1.0) -> np.ndarray:
        """From the cloud's law to the one with the likelihood `goal`. None is the starting law."""
        start = self._loglik

        def ends(cloud: np.ndarray, is_at_goal: bool) -> np.ndarray:
            points, log_start, log_prior = self.space.locate(cloud)
            pair = (goal if is_at_goal else start, goal)
            with np.errstate(all="ignore"):
                laws = {x: log_start if x is None else log_prior + x(points) for x in set(pair)}
            logs = np.array([laws[x] for x in pair])
            return np.where(np.isnan(logs), -np.inf, logs)

        return anneal(self.cloud, ends, self.rng, n, renewals)


def _flat(points: np.ndarray) -> np.ndarray:
    return np.zeros(len(points))


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """The greatest shift in new sds, or log of a stretch, from one cloud to the next."""
    old = Whitening.of(after)(before)
    if not old.any():
        return 0.0
    stretches = np.linalg.eigvalsh(np.atleast_2d(np.cov(old.T))).clip(1e-300)
    return float(max(np.abs(old.mean(axis=0)).max(), np.abs(np.log(stretches)).max() / 2))
