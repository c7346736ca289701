"""Judge ties against Monte Carlo error, and find the lexicographically least minimiser."""

from dataclasses import dataclass, replace
from functools import cmp_to_key

import numpy as np

from pymc_synlik.search.binding_function import BindingFunction, Local, Stencil
from pymc_synlik.search.descent import Point, best_step, descend, value_error
from pymc_synlik.search.objectives import Objective
from pymc_synlik.simulation.budget import OutOfBudget

# A minimum counts as flat if it extends over this share of the set's width.
FLAT_SHARE = 0.02
_LONGEST = 0.25
# A difference of up to this many Monte Carlo errors is a tie.
ERRORS = 3.5


@dataclass
class Judge:
    """Compares points. `rounding` is a difference in the objective too small to mean anything."""

    binding: BindingFunction
    objective: Objective
    rounding: float
    errors: float = ERRORS

    @property
    def _strict(self) -> "Judge":
        """For moving the answer. That goes to the very edge of what ties, so little may tie."""
        return replace(self, errors=min(self.errors, 0.25))

    def worse(self, local: Local, than: Local, by: float = 0) -> bool:
        """Whether the objective is higher at `local`, by more than `by` and its own error."""
        objective = self.objective
        excess = (
            objective(local) - objective(than) - by - self.rounding - 1e-8 * abs(objective(than))
        )
        if excess <= 0 or excess == np.inf:
            return excess > 0
        # Common random numbers can make the paired error vanish, but a descent stops short of
        # the minimum by a fraction of the plain one.
        return excess > self.errors * value_error(objective, local, than) + 0.1 * value_error(
            objective, than
        )

    def distinct(self, points: list[Point]) -> list[Point]:
        """The best point of each basin, best first. Two basins have a ridge between them."""
        kept: list[Point] = []
        for point in sorted(points, key=lambda point: point.value):
            if point.value < np.inf and all(self._parted(point, better) for better in kept):
                kept.append(point)
        return kept

    def least_first(self, points: list[Point]) -> list[Point]:
        """Lexicographic order, in which coordinates closer than the search resolves are equal."""
        box = self.binding.box
        slack = np.where(box.discrete, 0.5, np.maximum(self.binding.steps / 2, 1e-5 * box.width))

        def compare(a: Point, b: Point) -> int:
            gap = a.theta - b.theta
            return int(next(iter(np.sign(gap[np.abs(gap) > slack])), 0))

        return sorted(points, key=cmp_to_key(compare))

    def slide(self, best: Point, singular: bool) -> tuple[Point, list[Point]]:
        """Follow a flat minimum to its least point, and give the other tied points met.

        `singular` says whether the Jacobian of b lacks full rank there.
        """
        box, least, met = self.binding.box, best, []
        is_curved = self.objective.is_strictly_convex or self.objective.is_noisy
        if best.stencil is None or (is_curved and not singular):
            return best, []
        shares = self._strides(best.stencil, singular)
        if self.objective.is_noisy and np.max(shares) < _LONGEST:  # The spread tells what b cannot.
            return best, []
        strides = np.maximum(shares * box.width, box.discrete)
        try:
            for j in np.flatnonzero(box.width > 0).tolist():
                nearby = [least.theta[j] + sign * strides[j] for sign in (-1, 1)]
                tries = (
                    self._pinned(least, j, x, best)
                    for x in nearby
                    if box.low[j] <= x <= box.high[j]
                )
                if (tied := next(filter(None, tries), None)) is not None:
                    met += [least, tied]
                    if not self._strict.worse(tied.local, best.local):
                        least = min(least, tied, key=lambda point: point.theta[j])
                    least = self._least_along(least, j, best)
        except OutOfBudget:
            pass
        return least, [point for point in met if point is not least]

    def _strides(self, stencil: Stencil, singular: bool) -> np.ndarray | float:
        """Shares of the width, well beyond the stretch that noise makes any minimum tie over."""
        if self.binding.exact or (singular and self.objective.is_strictly_convex):
            return FLAT_SHARE
        root = self.objective.information_root(stencil) * self.binding.box.width
        ridge = np.diag(1e-6 + 1e-12 * (root**2).sum(axis=0))
        sd = np.sqrt(np.abs(np.linalg.inv(root.T @ root + ridge).diagonal()))
        return np.clip(20 * sd / np.sqrt(len(stencil.centre.rows)), FLAT_SHARE, _LONGEST)

    def _least_along(self, tied: Point, j: int, best: Point) -> Point:
        """Bisect for the least value of coordinate j that still ties."""
        box = self.binding.box
        untied, x = box.low[j], box.low[j]
        for _ in range(24 if self.binding.exact else 9):
            if (found := self._strict._pinned(tied, j, x, best, screen=False)) is None:
                untied = x
            else:
                tied = found
            if tied.theta[j] - untied <= box.discrete[j]:
                break
            x = (untied + tied.theta[j]) / 2
        return tied

    def _pinned(
        self, start: Point, j: int, x: float, best: Point, screen: bool = True
    ) -> Point | None:
        """The minimum over later coordinates with coordinate j at x, if it ties with `best`."""
        binding, objective, box = self.binding, self.objective, self.binding.box
        later = np.arange(len(start.theta)) > j
        theta = box.snap(np.where(np.arange(len(later)) == j, x, start.theta))
        if screen:  # The local model rules out most directions for no simulations.
            stencil = best.stencil if start is best else binding.stencil(start.local)
            if stencil is None:
                return None
            model = objective.model(stencil, start.local)
            limits = (np.where(later, limit, theta) for limit in (box.low, box.high))
            guess = best_step(binding, model, start.theta, *limits)
            margin = 2 * ERRORS * value_error(objective, best.local) + 100 * self.rounding
            if (
                model.value(guess - start.theta)
                > best.value * (1 + 1e-6 * np.sign(best.value)) + margin
            ):
                return None
        local = binding.at(theta, len(best.local.rows))
        found = (
            descend(binding, objective, local, later)
            if later.any()
            else Point(local, objective(local))
        )
        return None if self.worse(found.local, best.local) else found

    def _parted(self, point: Point, better: Point) -> bool:
        box, gap = self.binding.box, better.theta - point.theta
        if (np.abs(gap) <= np.where(box.discrete, 0, self.binding.steps)).all():
            return False
        try:  # An irrational share of the way, so that periodic minima cannot coincide with it.
            between = self.binding.at(box.snap(point.theta + 0.382 * gap), len(point.local.rows))
        except OutOfBudget:
            return True
        return self.worse(between, point.local, self.objective.least_ridge)
