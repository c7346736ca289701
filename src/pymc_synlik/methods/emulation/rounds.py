"""The rounds of an emulated run: where to simulate next, and what has been learnt so far."""

from collections.abc import Callable
from itertools import compress
from typing import Literal

import numpy as np

from pymc_synlik.emulator.domain import Domain
from pymc_synlik.emulator.emulator import Law
from pymc_synlik.methods.emulation.surrogate import FINE_SIZE, ROUGH_SIZE, Surrogate
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.term import Term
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


def least_rows(problem: Problem) -> int:
    """The fewest simulations for a rough fit: 5 (p + 6) + d, for the term that needs most."""
    draws = problem.prior.draw(50, np.random.default_rng(0))[:, problem.positions]
    pairs = zip(problem.feeds(draws), problem.engines, strict=True)
    return max(5 * (int(feeds.sum()) + 6) + len(engine.names) for feeds, engine in pairs)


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
    size : int
        That of the basis in a fine fit.
    out_of_reach : list of str
        The terms that have the normal law because their data lie beyond the learnt one.
    """

    surrogate: Surrogate

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        density: Density = "auto",
        most_rows: int = 0,
    ) -> None:
        self.problem, self.rng, self.least = problem, rng, least_rows(problem)
        self.thetas = np.empty((0, problem.parameters.size))
        self.summaries = np.empty((0, len(problem.names)))
        self.held_out, self.near = np.empty(0, bool), np.empty(0, int)
        self.size, self._density, self._most_rows = FINE_SIZE, density, most_rows
        self.out_of_reach: list[str] = []
        self.restart()

    def restart(self) -> None:
        """Spread the cloud over the prior, weighted by any ordinary likelihoods."""
        prior = self.problem.prior
        n = max(
            _LEAST_PARTICLES, min(_PARTICLES_PER_COORDINATE * prior.layout.size, _MOST_PARTICLES)
        )
        cloud = prior.unconstrain(prior.draw(n, self.rng))
        self._cloud = prior.free_layout.jittered(cloud[np.isfinite(cloud).all(axis=1)], self.rng)
        self._loglik: LogLikelihood | None = None
        if prior.others:
            self._cloud = self._anneal(_flat)
        self._loglik, self.cloud_thetas = _flat, self._thetas(self._cloud)

    def add(self, thetas: np.ndarray, summaries: np.ndarray, share_held_out: float = 0) -> None:
        is_held = self.rng.random(len(thetas)) < share_held_out
        self.held_out = np.append(self.held_out, is_held)
        if len(self.thetas):  # A table that comes first is not copied.
            thetas = np.concatenate([self.thetas, thetas])
            summaries = np.concatenate([self.summaries, summaries])
        self.thetas, self.summaries = thetas, summaries

    def design(self, n: int) -> np.ndarray:
        """n points θ of the cloud, at which to simulate next."""
        if n <= len(self._cloud) / 2:
            return self._with_neighbours(self.rng.permutation(self._cloud)[:n])
        return self._with_neighbours(self._anneal(self._loglik, max(n, len(self._cloud)))[:n])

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
        before, terms = self.cloud_thetas, self.problem.terms
        if rough:
            near = self._near_cloud(2 * self.least, max(_MOST_ROUGH_ROWS, 3 * self.least))
        else:
            near = self._near_cloud(4 * self.least, max(_MOST_FINE_ROWS, self._most_rows))
        used = near[~self.held_out[near]]
        laws = [self._law(term, rough) for term in terms]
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
        self.out_of_reach = [term.name for term in compress(terms, is_beyond)]
        self.surrogate, self.near, self._loglik = surrogate, near, loglik
        self._cloud, self.cloud_thetas = cloud, thetas
        return _change(before, thetas)

    def posterior(self, n: int, renewals: float = 2.0) -> np.ndarray:
        """n points of the prior's layout, drawn from the emulated posterior."""
        cloud = self._anneal(self.surrogate.loglik, max(n, len(self._cloud)), renewals)
        return self.problem.prior.constrain(cloud[:n])[0]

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

    def _law(self, term: Term, rough: bool) -> Law:
        if term.robust:  # γ adjusts a normal law.
            return Law.NORMAL if self._density == "normal" and not rough else Law.SMOOTHED
        if rough:
            return Law.ROUGH
        return Law.NORMAL if self._density == "normal" else Law.FLEXIBLE

    def _fitted(
        self, rows: np.ndarray, laws: list[Law], size: int
    ) -> tuple[Surrogate, LogLikelihood, np.ndarray]:
        """The fit, its tempered likelihood, and a cloud from that, with enough for each mode."""
        surrogate = Surrogate(self.problem, self.thetas[rows], self.summaries[rows], laws, size)
        power = _POWER
        if size == ROUGH_SIZE:
            heights = surrogate.loglik(self.problem.prior.constrain(self._cloud)[0], explores=True)
            heights = heights[np.isfinite(heights)]
            drop = heights.max() - np.median(heights) if len(heights) else 0
            power = _POWER / max(1, _POWER * drop / (_MOST_DROP * self.thetas.shape[1]))

        def loglik(points: np.ndarray) -> np.ndarray:
            return power * surrogate.loglik(points, explores=True)

        cloud = self._anneal(loglik)
        is_few = len(cloud) < _MOST_PARTICLES
        if is_few and size == ROUGH_SIZE and Domain.of(self._thetas(cloud)).size > _FEW_MODES:
            self._cloud = self._anneal(self._loglik, _MOST_PARTICLES, renewals=3)
            cloud = self._anneal(loglik)
        return surrogate, loglik, cloud

    def _near_cloud(self, needed: int, most: int) -> np.ndarray:
        """Up to `most` of the rows in the cloud's domain, and the next nearest if more are needed.

        Each term's simulations must have succeeded in enough of them.
        """
        domain = Domain.of(self._with_neighbours(self._cloud))
        radii, reach = domain.radius(self.thetas), 1.0
        needed = max(needed, _ROWS_PER_MODE * domain.size)
        for columns in self.problem.slices:
            is_good = np.isfinite(self.summaries[:, columns]).all(axis=1) & ~self.held_out
            good = np.sort(radii[is_good])
            reach = max(reach, good[needed - 1] if len(good) > needed else np.inf)
        near = np.flatnonzero(radii <= reach)
        return near if len(near) <= most else np.sort(self.rng.choice(near, most, replace=False))

    def _with_neighbours(self, cloud: np.ndarray) -> np.ndarray:
        """As θ. A cloud can shrink to one whole number, which says nothing of its neighbours."""
        prior = self.problem.prior
        if (is_whole := prior.free_layout.discrete).any():
            moved = cloud + is_whole * self.rng.choice([-1, 0, 1], cloud.shape, p=_NEIGHBOURS)
            is_possible = np.isfinite(prior.log_density(prior.constrain(moved)[0]))
            cloud = np.where(is_possible[:, None], moved, cloud)
        return self._thetas(cloud)

    def _thetas(self, cloud: np.ndarray) -> np.ndarray:
        return self.problem.prior.constrain(cloud)[0][:, self.problem.positions]

    def _anneal(self, goal: LogLikelihood | None, n: int = 0, renewals: float = 1.0) -> np.ndarray:
        """From the cloud's law to the one with the likelihood `goal`. None is the bare prior."""
        prior, start = self.problem.prior, self._loglik

        def ends(unconstrained: np.ndarray, is_at_goal: bool) -> np.ndarray:
            points, log_jacobian = prior.constrain(unconstrained)
            bare = prior.log_density(points) + log_jacobian
            pair = (goal if is_at_goal else start, goal)
            with np.errstate(all="ignore"):
                weighted = bare + prior.log_weight(points)
                laws = {x: bare if x is None else weighted + x(points) for x in set(pair)}
            logs = np.array([laws[x] for x in pair])
            return np.where(np.isnan(logs), -np.inf, logs)

        return anneal(self._cloud, ends, self.rng, n, renewals)


def _flat(points: np.ndarray) -> np.ndarray:
    return np.zeros(len(points))


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """The greatest shift in new sds, or log of a stretch, from one cloud to the next."""
    old = Whitening.of(after)(before)
    if not old.any():
        return 0.0
    stretches = np.linalg.eigvalsh(np.atleast_2d(np.cov(old.T))).clip(1e-300)
    return float(max(np.abs(old.mean(axis=0)).max(), np.abs(np.log(stretches)).max() / 2))
