"""The global search: a design over the set, descents from its best points, then ties.

It is a topographical multistart (Törn and Viitanen 1994): a descent starts from each design point
that is lower than its neighbours. Each descent is a Gauss–Newton trust-region method (Nocedal and
Wright 2006, chapters 4 and 10) on common random numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc, rankdata

from pymc_synlik.numerics.spread import robust_sd
from pymc_synlik.search.binding_function import BindingFunction, Local, Stencil
from pymc_synlik.search.descent import Point, descend, location_error, value_error
from pymc_synlik.search.identification import (
    Identification,
    laws_differ,
    null_directions,
    same_mean,
)
from pymc_synlik.search.objectives import Objective
from pymc_synlik.search.ties import ERRORS, Judge
from pymc_synlik.simulation.budget import OutOfBudget

_MOST_WIDENINGS = 40  # Each triples the width.


@dataclass(frozen=True)
class Effort:
    """The sizes of a search. Each ``n_`` is a count of simulations per estimate."""

    design_points: int
    n_design: int
    starts: int
    n_descent: int


@dataclass(frozen=True)
class Minimum:
    """The lexicographically least minimiser found, and what is known about it.

    Attributes
    ----------
    error, value_error
        Monte Carlo errors of the minimiser and of the minimum.
    others : ndarray of shape (k, p)
        Other points that tie with it.
    flat_directions : ndarray of shape (k, p)
        Unit vectors along which the objective or b does not change.
    rank : int
        The rank of the Jacobian of b, beyond its Monte Carlo error.
    near : list of Point
        The separate local minima that are as low, or nearly.
    """

    point: Point
    error: np.ndarray
    value_error: float
    others: np.ndarray
    flat_directions: np.ndarray
    on_boundary: np.ndarray
    rank: int
    identification: Identification
    n_starts: int
    near: list[Point]
    unique: bool

    @property
    def theta(self) -> np.ndarray:
        return self.point.theta


class Search:
    """Minimises any number of objectives over one binding, sharing their simulations.

    `hints` are points worth trying besides a Sobol design, such as draws of the prior. A noisy
    objective ranks those badly, so it also descends from each of `guesses`.
    """

    def __init__(
        self,
        binding: BindingFunction,
        effort: Effort,
        hints: np.ndarray,
        guesses: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.binding, self.effort, self._hints, self._rng = binding, effort, hints, rng
        self._guesses = binding.box.snap(guesses)
        self._found: list[np.ndarray] = []

    @cached_property
    def design(self) -> list[Local]:
        """The design points at which simulations succeeded."""
        box, effort = self.binding.box, self.effort
        unit = qmc.Sobol(len(box.low), rng=self._rng).random_base2(
            effort.design_points.bit_length() + 2
        )
        half = box.discrete / 2
        points = box.snap(np.vstack([self._hints, box.low - half + unit * (box.width + 2 * half)]))
        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        points = points[box.allows(points)][: effort.design_points]
        tried = [self.binding.at(theta, effort.n_design) for theta in points]
        if not any(local.ok for local in tried):
            raise ValueError(
                f"The simulations failed at all {len(tried)} allowed points tried between "
                f"{box.low} and {box.high}. Pass bounds within which the simulator succeeds."
            )
        return [local for local in tried if local.ok]

    @cached_property
    def spread(self) -> np.ndarray:
        """Summaries from all over the set."""
        return np.concatenate([local.good for local in self.design])

    def basins(self, objective: Objective, starts: int | None = None) -> list[Point]:
        """The distinct local minima, roughly placed, best first."""
        binding, n = self.binding, self.effort.n_descent
        if objective.is_noisy:  # As many more as leave each start a few steps.
            n = int(np.clip(binding.budget.left / (40 * len(binding.steps) + 20), n, 8 * n))
        n = max(n, objective.least_sims)
        points: list[Point] = []
        thetas = self._starts(objective, starts or self.effort.starts)
        try:
            for i, theta in enumerate(thetas):
                is_last = i + 1 == len(thetas)
                with binding.budget.holding_back(0 if is_last else binding.budget.left / 2):
                    point = descend(binding, objective, binding.at(theta, n), known=points)
                    points.append(self._past_cuts(objective, point))
        except OutOfBudget:
            pass
        # Minima that are parted in error merge once refined, but those merged in error are lost.
        found = self._judge(objective, 0 if objective.least_ridge else 1).distinct(points)
        self._found = [point.theta for point in found[:2]] + self._found
        return found or [Point(Local(thetas[0], np.full((1, 1), np.nan)), np.inf)]

    def minimise(
        self, objective: Objective, n: int, most: float = np.inf, depth: float = 0
    ) -> Minimum:
        """The global minimum with n simulations per estimate, spending at most `most` in all.

        Local minima up to `depth` above it are refined too.
        """
        binding, judge = self.binding, self._judge(objective)
        with binding.budget.at_most(most):
            with binding.budget.holding_back(0.6 * binding.budget.left):
                rough = self.basins(objective)
            rivals = [p for p in rough[1:] if not judge.worse(p.local, rough[0].local, depth)]
            rivals = [rough[0], *judge.least_first(rivals)][: 32 if binding.exact else 4]
            fine = self._refined(objective, rivals, n)
            if not fine:
                raise NoMinimum(
                    f"The distance '{objective.name}' was not finite at any point tried."
                )
            near = [p for p in fine if not judge.worse(p.local, fine[0].local, depth)]
            return self._describe(objective, near, len(rough))

    def _refined(self, objective: Objective, rivals: list[Point], n: int) -> list[Point]:
        binding, points = self.binding, []
        if binding.budget.is_finite:  # About two stencils for each rival, and a few points.
            n = min(n, int(binding.budget.left / (len(rivals) * (4 * len(binding.steps) + 6))))
        n = max(n, len(rivals[0].local.rows))
        for_ridges = n * math.comb(len(rivals), 2)
        try:
            for i, rival in enumerate(rivals):
                share = (binding.budget.left - for_ridges) / (len(rivals) - i)
                with binding.budget.at_most(share):
                    point = descend(binding, objective, binding.at(rival.theta, n))
                    point = self._past_cuts(objective, point)
                points.append(replace(point, stencil=point.stencil or rival.stencil))
        except OutOfBudget:
            points = rivals
        return self._judge(objective, 1 if objective.least_ridge else ERRORS).distinct(points)

    def _past_cuts(self, objective: Objective, point: Point) -> Point:
        """Move the cuts that stop a descent, while the objective falls by more than its error."""
        binding = self.binding
        for _ in range(_MOST_WIDENINGS):
            if not (cuts := (box := binding.box).cuts_at(point.theta)).any():
                break
            binding.box = box.beyond(cuts)
            further = descend(binding, objective, point.local)
            if not self._judge(objective, 1).worse(point.local, further.local):
                binding.box = box
                break
            point = further
        return point

    def _starts(self, objective: Objective, count: int) -> list[np.ndarray]:
        """Minima of earlier objectives, then design points lower than all their neighbours."""
        thetas = np.array([local.theta for local in self.design])
        values = np.array([objective.rough(local) for local in self.design])
        ranks = rankdata(thetas, "ordinal", axis=0)  # Free of units and of skew.
        gaps = cdist(ranks, ranks, "chebyshev") / len(ranks)
        nearest = np.argsort(gaps, axis=1)[:, : 2 * thetas.shape[1] + 1]
        is_pit = values <= values[nearest].min(axis=1)
        picked: list[int] = []
        for i in np.lexsort((values, ~is_pit)):
            # Noise makes pits side by side, and hides others, so starts are also kept apart.
            is_new = (gaps[i, picked] > (0 if self.binding.exact else 0.8 / count)).all()
            if is_new and (is_pit[i] or len(picked) < max(2, count // 2) or objective.is_noisy):
                picked.append(i)
        if not objective.is_noisy:
            return [*self._found[:1], *thetas[picked]][:count]
        if count > 2:  # A noisy objective's rough values can slight a whole side of the set.
            picked[count - 1 :] = [int(gaps[:, picked[: count - 1]].min(axis=1).argmax())]
        return [*self._guesses, *thetas[picked[:count]]]

    def _judge(self, objective: Objective, errors: float = ERRORS) -> Judge:
        values = np.array([objective.rough(local) for local in self.design])
        finite = np.abs(values[np.isfinite(values)])
        rounding = 1e-9 * np.quantile(finite, 0.1) if len(finite) else 0
        return Judge(self.binding, objective, rounding, errors)

    def _describe(self, objective: Objective, near: list[Point], starts: int) -> Minimum:
        binding, box, judge = self.binding, self.binding.box, self._judge(objective)
        tied = judge.least_first([p for p in near if not judge.worse(p.local, near[0].local)])
        null = self._null(tied[0].stencil)
        least, met = judge.slide(tied[0], singular=len(null) > 0)
        theta = least.theta
        measured = tied[0]  # A slide's points have slopes along some coordinates only.
        others = [p for p in [*tied, *met] if (p.theta != theta).any()]
        n_free = int((box.width > 0).sum())
        rank = n_free - len(null)
        if met and not len(null):
            null = (met[-1].theta - met[0].theta if len(met) > 1 else met[0].theta - theta)[None]
        edge = np.minimum(theta - box.low, box.high - theta) <= 1e-7 * box.width
        nudged = theta + np.vstack([np.diag(binding.steps), -np.diag(binding.steps)]) / 10
        blocked = ~box.allows(box.snap(nudged)).reshape(2, -1).all(axis=0)
        identification = self._identify(least, others, measured.stencil, rank < n_free)
        is_blind = identification == Identification.ONLY_BY_THE_LAW and not objective.is_noisy
        return Minimum(
            Point(least.local, least.value, measured.stencil),
            location_error(binding, objective, measured),
            value_error(objective, least.local),
            np.unique(np.array([p.theta for p in others]).reshape(-1, len(theta)), axis=0),
            null / np.linalg.norm(null, axis=1, keepdims=True),
            (edge | blocked) & (box.width > 0),
            rank,
            identification,
            starts,
            near,
            not (others or is_blind),
        )

    def _null(self, stencil: Stencil | None) -> np.ndarray:
        width = self.binding.box.width
        if stencil is None or self.binding.describe is not None:
            return np.empty((0, len(width)))
        spread = robust_sd(self.spread)
        null = null_directions(stencil, width, spread)
        return (
            null_directions(self.binding.sharpened(stencil), width, spread) if len(null) else null
        )

    def _identify(
        self, least: Point, others: Sequence[Point], stencil: Stencil | None, singular: bool
    ) -> Identification:
        rounding = 1e-5 * robust_sd(self.spread)
        alike = [p.local for p in others if same_mean(p.local, least.local, rounding)]
        if not alike and not singular:
            return Identification.IDENTIFIED
        pairs = [(other, least.local) for other in alike]
        if not alike and stencil is not None:
            sides = zip(stencil.lows, stencil.highs, strict=True)
            pairs = [(low, high) for low, high in sides if same_mean(low, high, rounding)]
        if any(laws_differ(*pair) for pair in pairs):
            return Identification.ONLY_BY_THE_LAW
        return Identification.NOT_IDENTIFIED


class NoMinimum(ValueError):
    """The objective was infinite wherever the search looked."""
