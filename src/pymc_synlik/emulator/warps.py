"""Increasing maps that make skewed or heavy-tailed statistics normal, as a layer of a flow.

Each is w(x) = a + b x + Σₖ cₖ gₖ((x − knotₖ) / widthₖ), with b and every cₖ at least 0. Each gₖ(t)
is asinh(t), or the step t / √(1 + t²). The likelihood that w(x) is standard normal is concave in
the coefficients (Hothorn, Möst and Bühlmann 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pymc_synlik.emulator.held_out import LEAST_GAIN, split

_KNOT_SHARES = np.array([0.002, 0.02, 0.15, 0.5, 0.85, 0.98, 0.998])
_LEAST_ROWS = 60
_LEAST_SLOPE = 1e-3  # In sds. Steps alone would not cover the whole line.


class Warp(NamedTuple):
    """The map of one statistic. By default it is the identity."""

    offset: float = 0.0
    slope: float = 1.0
    sizes: np.ndarray = np.empty(0)
    knots: np.ndarray = np.empty(0)
    widths: np.ndarray = np.empty(0)
    is_step: np.ndarray = np.empty(0, bool)

    @classmethod
    def logarithm(cls, centre: float, width: float) -> "Warp":
        """asinh((x − centre) / width), which is a logarithm beyond a few widths."""
        return cls(0.0, 0.0, np.ones(1), np.array([centre]), np.array([width]), np.zeros(1, bool))


@dataclass(frozen=True)
class Warps:
    """A warp for each row of an array. `sizes` has a row for each, and a column for each knot."""

    offsets: np.ndarray
    slopes: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray
    knots: np.ndarray
    widths: np.ndarray
    is_step: np.ndarray

    @classmethod
    def of(cls, warps: Sequence[Warp]) -> "Warps":
        offsets, slopes, sizes, knots, widths, is_step = zip(*warps, strict=True)
        rows = np.arange(len(warps)).repeat([len(x) for x in knots])
        return cls(
            np.array(offsets)[:, None],
            np.array(slopes)[:, None],
            (np.arange(len(warps))[:, None] == rows) * np.concatenate(sizes),
            rows,
            np.concatenate(knots)[:, None],
            np.concatenate(widths)[:, None],
            np.concatenate(is_step)[:, None],
        )

    def forward(self, thetas: np.ndarray | None, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped values, and the log Jacobian of each. θ plays no part."""
        values, slopes = _terms(x[self.rows], self.knots, self.widths, self.is_step)
        warped = self.offsets + self.slopes * x + self.sizes @ values
        return warped, np.log(self.slopes + self.sizes @ slopes)

    def inverse(self, thetas: np.ndarray | None, warped: np.ndarray) -> np.ndarray:
        """By interpolation, on a grid that is fine near each knot and reaches far beyond it."""
        x, stretched = warped.copy(), np.sinh(np.sinh(np.linspace(-4.5, 4.5, 1001)))
        for j in np.unique(self.rows):
            own = self.rows == j
            grid = np.sort((self.knots[own] + self.widths[own] * stretched).ravel())
            values = _terms(grid, self.knots[own], self.widths[own], self.is_step[own])[0]
            heights = self.offsets[j] + self.slopes[j] * grid + self.sizes[j, own] @ values
            x[j] = np.interp(warped[j], heights, grid)
        return x


def _terms(
    x: np.ndarray, knots: np.ndarray, widths: np.ndarray, is_step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each gₖ at x, and its derivative."""
    t = (x - knots) / widths
    inverse = 1 / np.sqrt(1 + t * t)
    slopes = np.where(is_step, inverse * inverse, 1) * inverse / widths
    return np.where(is_step, t * inverse, np.arcsinh(t)), slopes


def fit_warps(z: np.ndarray) -> Warps:
    """For each row of standardised residuals, a warp if held-out ones support it."""
    return Warps.of([_fit(row) if _is_supported(row) else Warp() for row in z])


def _is_supported(z: np.ndarray) -> bool:
    """Jarque and Bera's (1980) statistic spares most normal rows the fit."""
    gaps = z - z.mean()
    squares = gaps * gaps / gaps.var()
    skewness, kurtosis = squares @ gaps / (len(z) * gaps.std()), squares @ squares / len(z)
    if len(z) < _LEAST_ROWS or len(z) * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24) < 10:
        return False
    train, test = split(z)
    warped, log_jacobian = Warps.of([_fit(train)]).forward(None, test[None])
    normal = -(((test - train.mean()) / train.std()) ** 2) / 2 - np.log(train.std())
    return bool((log_jacobian - warped**2 / 2 - normal).sum() > LEAST_GAIN)


def _fit(z: np.ndarray) -> Warp:
    """The most likely warp, by Newton's method with non-negative least squares for each step."""
    knots, widths, is_step = _knots(z)
    values, slopes = _terms(z, knots[:, None], widths[:, None], is_step[:, None])
    values, slopes = np.vstack([z, values]), np.vstack([np.ones(len(z)), slopes])
    centres, units = values.mean(axis=1), 1 / values.std(axis=1)
    values, slopes = (values - centres[:, None]) * units[:, None], slopes * units[:, None]
    gram = values @ values.T

    def loss(sizes: np.ndarray) -> float:
        return sizes @ gram @ sizes / 2 - np.log(sizes @ slopes).sum()

    sizes = np.full(len(gram), 1 / len(gram))
    least = loss(sizes)
    for _ in range(30):
        ratios = slopes / (sizes @ slopes)
        root = np.linalg.cholesky(gram + ratios @ ratios.T + 1e-9 * len(z) * np.eye(len(gram)))
        step = nnls(root.T, np.linalg.solve(root, 2 * ratios.sum(axis=1)))[0] - sizes
        while (found := loss(sizes + step)) > least + 1e-6:
            step /= 2
        sizes, gain, least = sizes + step, least - found, found
        if gain < 0.1:
            break
    sizes[0] = max(sizes[0], _LEAST_SLOPE)
    sizes = sizes * units
    is_used = sizes[1:] > 0
    terms = (x[is_used] for x in (sizes[1:], knots, widths, is_step))
    return Warp(-sizes @ centres, sizes[0], *terms)


def _knots(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Narrow ones at quantiles for a short side or a peak, and wide ones for long tails.

    Steps across the bulk set it apart from outliers.
    """
    ordered = np.sort(z)
    knots = ordered[np.rint(_KNOT_SHARES * (len(z) - 1)).astype(int)]
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    widths, bulk = np.minimum(gaps[:-1], gaps[1:]) / 2, knots[4] - knots[2]
    step_knots, step_widths = knots[[2, 3, 4, 3]], bulk * np.array([0.5, 0.5, 0.5, 1])
    knots = np.concatenate([knots, knots[[3, 3, 1, 5]], step_knots])
    widths = np.concatenate([widths, [bulk / 12, bulk, bulk, bulk], step_widths])
    is_step = np.arange(len(knots)) >= len(knots) - len(step_knots)
    return knots, np.maximum(widths, 1e-3 * min(z.std(), bulk or np.inf)), is_step
