"""The binding function b(θ) on a box, estimated with common random numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from pymc_synlik.numerics.spread import plain_sd, reciprocal, successes
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.simulation.budget import Budget, OutOfBudget

N_HALVES = 24
_REMEMBERED_NUMBERS = 3 * 10**7


@dataclass(frozen=True)
class Box:
    """A compact set: a box, less what `allows` rules out. Some coordinates may be integers.

    Attributes
    ----------
    support : ndarray of shape (2, p), optional
        Wider limits, where a side of the box is only a cut through an unbounded prior.
    """

    low: np.ndarray
    high: np.ndarray
    discrete: np.ndarray
    allows: Callable[[np.ndarray], np.ndarray] = lambda points: np.ones(len(points), bool)
    support: np.ndarray | None = None

    @property
    def width(self) -> np.ndarray:
        return self.high - self.low

    def snap(self, theta: np.ndarray) -> np.ndarray:
        return np.clip(np.where(self.discrete, np.rint(theta), theta), self.low, self.high)

    def sides_at(self, theta: np.ndarray) -> np.ndarray:
        """Which of the (2, p) lower and upper limits `theta` rests on."""
        return np.abs(theta - [self.low, self.high]) <= 1e-6 * self.width

    def cuts_at(self, theta: np.ndarray) -> np.ndarray:
        """Those of `sides_at` beyond which the support goes on."""
        limits = np.array([self.low, self.high])
        return self.sides_at(theta) & (limits != (limits if self.support is None else self.support))

    def widened(self, sides: np.ndarray, factor: float) -> "Box":
        """With the given sides moved out by `factor` times the width, whatever the support."""
        shift = sides * factor * np.maximum(self.width, self.discrete)
        low, high = self.low - shift[0], self.high + shift[1]
        if self.support is None:
            return replace(self, low=low, high=high)
        support = np.array([np.minimum(self.support[0], low), np.maximum(self.support[1], high)])
        return replace(self, low=low, high=high, support=support)

    def beyond(self, cuts: np.ndarray) -> "Box":
        """With the given cuts moved out by twice the width, or to the end of the support."""
        wide = self.widened(cuts, 2)
        low, high = np.clip([wide.low, wide.high], *self.support)  # type: ignore[misc]
        return replace(self, low=low, high=high)


@cache
def _half_masks(n: int) -> np.ndarray:
    return np.random.default_rng(n).permuted(np.tile(np.arange(n) % 2 == 0, (N_HALVES, 1)), axis=1)


@dataclass(frozen=True, eq=False)
class Local:
    """The simulations at one point. A row that is not finite has failed.

    `data` holds the whole data sets, where a distance needs them. `known_cov` is the covariance of
    the observed summary, where the simulations do not show it.
    """

    theta: np.ndarray
    rows: np.ndarray
    data: np.ndarray | None = None
    known_cov: np.ndarray | None = None

    @cached_property
    def good(self) -> np.ndarray:
        return successes(self.rows)

    @property
    def ok(self) -> bool:
        return len(self.good) > max(0, min(4, len(self.rows) // 8))

    @cached_property
    def mean(self) -> np.ndarray:
        return self.good.mean(axis=0)

    @cached_property
    def sd(self) -> np.ndarray:
        return plain_sd(self.good) if self.known_cov is None else np.sqrt(self.known_cov.diagonal())

    @cached_property
    def cov(self) -> np.ndarray:
        if self.known_cov is not None:
            return self.known_cov
        centred = self.good - self.mean
        return centred.T @ centred / max(len(centred) - 1, 1)

    @cached_property
    def whitener(self) -> np.ndarray:
        """Maps a change in the summaries to noise sds, leaving out directions without noise."""
        weights = reciprocal(self.sd)
        if self.known_cov is not None:
            return Whitening.from_cov(self.mean, self.known_cov).matrix.T
        if len(self.good) < 5 * len(weights):  # Too few to estimate the correlations.
            return np.diag(weights)
        return Whitening.of(self.good).matrix.T

    def half(self, r: int) -> "Local":
        """The r-th random half of the simulations, the same half at every point.

        An estimate from a half differs from the whole's as that differs from the truth, so the
        halves give the Monte Carlo error of anything, paired differences included.
        """
        mask = _half_masks(len(self.rows))[r]
        half = replace(
            self, rows=self.rows[mask], data=None if self.data is None else self.data[mask]
        )
        return half if half.ok else self

    @cached_property
    def half_means(self) -> np.ndarray:
        """The mean of each half, as rows."""
        if len(self.good) < len(self.rows) or len(self.rows) < 2:
            return np.array([self.half(r).mean for r in range(N_HALVES)])
        masks = _half_masks(len(self.rows))
        return masks @ self.rows / masks.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Stencil:
    """A point, with a pair of neighbours for each of p directions: at first, the coordinates.

    Where the set ends or simulations fail, the point stands in for its neighbour.

    Attributes
    ----------
    spans : ndarray
        For each coordinate, a distance that moves the summaries by about one noise sd.
    corner : callable
        The point that is high in both of two directions.
    """

    centre: Local
    lows: list[Local]
    highs: list[Local]
    spans: np.ndarray
    corner: Callable[[int, int], Local]

    @cached_property
    def _inverse(self) -> np.ndarray:
        unit = reciprocal(self.spans)
        moves = [high.theta - low.theta for low, high in zip(self.lows, self.highs, strict=True)]
        return np.linalg.pinv((np.array(moves) * unit).T) * unit

    def slope(self, quantity: Callable[[Local], np.ndarray]) -> np.ndarray:
        """The derivative of `quantity` by central differences, coordinates along a last axis."""
        pairs = zip(self.lows, self.highs, strict=True)
        return np.stack([quantity(high) - quantity(low) for low, high in pairs], -1) @ self._inverse

    @cached_property
    def jacobian(self) -> np.ndarray:
        return self.slope(lambda local: local.mean)

    def too_coarse(self, discrete: np.ndarray) -> np.ndarray:
        """The integers whose least step moves b by over a noise sd, so that none closes a gap."""
        return discrete & (np.linalg.norm(self.centre.whitener @ self.jacobian, axis=0) > 1)

    def half(self, r: int) -> "Stencil":
        lows, highs = ([local.half(r) for local in side] for side in (self.lows, self.highs))
        return Stencil(
            self.centre.half(r), lows, highs, self.spans, lambda i, j: self.corner(i, j).half(r)
        )

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Jacobian's singular values in noise sds, their errors, and directions as rows."""
        free = self.spans > 0
        jacobians = np.array([self.jacobian, *self.slope(lambda local: local.half_means)])
        slopes = self.centre.whitener @ (jacobians * self.spans)[..., free]
        _, values, rows = np.linalg.svd(slopes[0])
        shifts = slopes[1:] - slopes[0]
        errors = np.sqrt(((shifts @ rows.T) ** 2).sum(axis=1).mean(axis=0))
        directions = np.zeros((len(rows), len(free)))
        directions[:, free] = rows * self.spans[free]
        return np.pad(values, (0, len(rows) - len(values))), errors, directions


@dataclass
class BindingFunction:
    """b(θ) on a box: simulates on demand, and caches the moments at the points that it has tried.

    Attributes
    ----------
    simulate : callable
        ``simulate(theta, n)`` gives n rows, from the same random numbers at every θ.
    exact : bool
        Whether it gives b(θ) itself, as one row.
    describe : callable, optional
        If it gives whole data sets, turns them into statistics that show how far a step goes.
    budget : Budget
        The one that `simulate` spends, by which a search plans its work.
    known_cov : ndarray, optional
        As in `Local`.
    """

    simulate: Callable[[np.ndarray, int], np.ndarray]
    box: Box
    exact: bool = False
    describe: Callable[[np.ndarray], np.ndarray] | None = None
    budget: Budget = field(default_factory=Budget)
    known_cov: np.ndarray | None = None
    _memory: dict[tuple[bytes, int], Local] = field(default_factory=dict)
    _held: int = 0

    def __post_init__(self) -> None:
        self.steps = self._limit((1e-6 if self.exact else 0.01) * self.box.width)

    def on(self, box: Box) -> "BindingFunction":
        """A copy for another box, which can move its sides and steps without touching these."""
        other = replace(self, box=box, _memory=dict(self._memory))
        other.steps = self.steps.copy()
        return other

    def at(self, theta: np.ndarray, n: int) -> Local:
        key = (theta.tobytes(), n := 1 if self.exact else n)
        if key in self._memory:
            return self._memory[key]
        if not self.box.allows(theta[None])[0]:
            return Local(theta, np.full((n, 1), np.nan))
        rows = self.simulate(theta, n)
        if self.describe is None:
            local = Local(theta, rows, known_cov=self.known_cov)
        else:
            local = Local(theta, self.describe(rows), rows)
        if self._held + rows.size > _REMEMBERED_NUMBERS:
            self._memory, self._held = {}, 0
        self._memory[key], self._held = local, self._held + rows.size
        return local

    def finest(self) -> list[Local]:
        """Of the points remembered, those with the most simulations."""
        good = [local for local in self._memory.values() if local.ok]
        most = max((len(local.rows) for local in good), default=0)
        return [local for local in good if len(local.rows) == most]

    @property
    def stencil_cost(self) -> int:
        """The most estimates that a point and its stencil take, when every step must be resized."""
        return 1 + 14 * len(self.steps)

    def stencil(self, centre: Local, free: np.ndarray | None = None) -> Stencil:
        """Neighbours along the `free` coordinates, about one noise sd apart in the summaries.

        A step that large is small against the curvature of b, and still sees through the jumps
        of a discrete simulator.
        """
        n, lows, highs = len(centre.rows), [], []
        for j in range(len(centre.theta)):
            low = high = centre
            for _ in range(5 if free is None or free[j] else 0):
                low, high = self._neighbours(centre, np.eye(len(self.steps))[j] * self.steps)
                if self.exact or n < 8 or not self._resize(j, centre, low, high):
                    break
            lows.append(low)
            highs.append(high)

        def corner(i: int, j: int) -> Local:
            return self.at(self.box.snap(highs[i].theta + highs[j].theta - centre.theta), n)

        spans = np.array([b.theta - a.theta for a, b in zip(lows, highs, strict=True)]).diagonal()
        stencil = Stencil(centre, lows, highs, spans, corner)
        can_turn = n >= 100 and self.describe is None and not self.box.discrete.any()
        return self._turned(self._turned(stencil)) if can_turn and spans.any() else stencil

    def sharpened(self, stencil: Stencil) -> Stencil:
        """The stencil again with more simulations, while noise blurs any of its directions."""
        while 1 < (n := len(stencil.centre.rows)) <= 1000 and self.describe is None:
            if not stencil.spans.any() or (stencil.axes[0] >= 8 * stencil.axes[1]).all():
                break
            if 5 * n * (6 * len(self.steps) + 1) > self.budget.left:
                break
            try:
                stencil = self.stencil(self.at(stencil.centre.theta, 5 * n))
            except OutOfBudget:
                break
        return stencil

    def _turned(self, stencil: Stencil) -> Stencil:
        """Where noise hides a weak direction, as along a ridge, step along it, and further."""
        values, errors, directions = stencil.axes
        if (values >= 6 * errors).all() or len(values) == 1:
            return stencil
        most = 0.1 / np.abs(directions * reciprocal(self.box.width)).max(axis=1)
        lengths = np.minimum(0.7 * reciprocal(np.maximum(values - errors, 1e-9)), most)
        try:
            pairs = [
                self._neighbours(stencil.centre, move) for move in directions * lengths[:, None]
            ]
        except OutOfBudget:
            return stencil
        if any(low is high for low, high in pairs):
            return stencil
        lows, highs = map(list, zip(*pairs, strict=True))
        return replace(stencil, lows=lows, highs=highs)

    def _neighbours(self, centre: Local, move: np.ndarray) -> tuple[Local, Local]:
        n = len(centre.rows)
        low, high = (self.at(self.box.snap(centre.theta + sign * move), n) for sign in (-1, 1))
        return low if low.ok else centre, high if high.ok else centre

    def _resize(self, j: int, centre: Local, low: Local, high: Local) -> bool:
        """Change step j if it moves the summaries far too much or too little."""
        weights = reciprocal(np.maximum(centre.sd, (low.sd + high.sd) / 2))
        paired = successes(high.rows - low.rows)
        noise = np.linalg.norm(plain_sd(paired) * weights) / np.sqrt(max(len(paired), 1))
        moved = np.linalg.norm([high.mean - low.mean, high.sd - low.sd] * weights)
        ratio = max(0.8, 6 * noise) / max(np.sqrt(max(moved**2 - noise**2, 0)), 1e-12)
        if low is high:
            ratio = 0.1  # Both neighbours failed.
        old = self.steps[j]
        if not 0.4 < ratio < 2:
            self.steps[j] *= np.clip(ratio, 1e-3, 10)
            self.steps = self._limit(self.steps)
        return bool(self.steps[j] != old)

    def _limit(self, steps: np.ndarray) -> np.ndarray:
        steps = np.minimum(steps, 0.05 * self.box.width)
        return np.where(self.box.discrete, np.maximum(np.rint(steps), 1), steps)
