"""Increasing maps that make skewed or heavy-tailed statistics normal, as a layer of a flow.

Each is w(x) = a + b x + Σₖ cₖ asinh((x − knotₖ) / widthₖ), with b and every cₖ at least 0. The
likelihood that w(x) is standard normal is concave in those (Hothorn, Möst and Bühlmann 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pymc_synlik.emulator.held_out import LEAST_GAIN, split

_KNOT_SHARES = np.array([0.002, 0.02, 0.15, 0.5, 0.85, 0.98, 0.998])
_LEAST_ROWS = 60


class Warp(NamedTuple):
    """The map of one statistic. By default it is the identity."""

    offset: float = 0.0
    slope: float = 1.0
    sizes: np.ndarray = np.empty(0)
    knots: np.ndarray = np.empty(0)
    widths: np.ndarray = np.empty(0)

    @classmethod
    def logarithm(cls, centre: float, width: float) -> "Warp":
        """asinh((x − centre) / width), which is a logarithm beyond a few widths."""
        return cls(0.0, 0.0, np.ones(1), np.array([centre]), np.array([width]))


@dataclass(frozen=True)
class Warps:
    """A warp for each row of an array. `sizes` has a row for each, and a column for each knot."""

    offsets: np.ndarray
    slopes: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray
    knots: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, warps: Sequence[Warp]) -> "Warps":
        offsets, slopes, sizes, knots, widths = zip(*warps, strict=True)
        rows = np.arange(len(warps)).repeat([len(x) for x in knots])
        return cls(
            np.array(offsets)[:, None],
            np.array(slopes)[:, None],
            (np.arange(len(warps))[:, None] == rows) * np.concatenate(sizes),
            rows,
            np.concatenate(knots)[:, None],
            np.concatenate(widths)[:, None],
        )

    def forward(self, thetas: np.ndarray | None, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped values, and the log Jacobian of each. θ plays no part."""
        t = (x[self.rows] - self.knots) / self.widths
        warped = self.offsets + self.slopes * x + self.sizes @ np.arcsinh(t)
        return warped, np.log(self.slopes + self.sizes @ (1 / (self.widths * np.sqrt(1 + t * t))))

    def inverse(self, thetas: np.ndarray | None, warped: np.ndarray) -> np.ndarray:
        """By interpolation, on a grid that is fine near each knot and reaches far beyond it."""
        x, stretched = warped.copy(), np.sinh(np.sinh(np.linspace(-4.5, 4.5, 4001)))
        for j in np.unique(self.rows):
            own = self.rows == j
            grid = np.sort((self.knots[own] + self.widths[own] * stretched).ravel())
            t = (grid - self.knots[own]) / self.widths[own]
            heights = self.offsets[j] + self.slopes[j] * grid + self.sizes[j, own] @ np.arcsinh(t)
            x[j] = np.interp(warped[j], heights, grid)
        return x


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
    knots, widths = _knots(z)
    t = (z - knots[:, None]) / widths[:, None]
    values = np.vstack([z, np.arcsinh(t)])
    slopes = np.vstack([np.ones(len(z)), 1 / (widths[:, None] * np.sqrt(1 + t * t))])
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
    sizes = sizes * units
    is_used = sizes[1:] > 0
    return Warp(-sizes @ centres, sizes[0], sizes[1:][is_used], knots[is_used], widths[is_used])


def _knots(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Narrow ones at quantiles, for a short side or a peak, and wide ones for long tails."""
    ordered = np.sort(z)
    knots = ordered[np.rint(_KNOT_SHARES * (len(z) - 1)).astype(int)]
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    widths, bulk = np.minimum(gaps[:-1], gaps[1:]) / 2, knots[4] - knots[2]
    knots = np.append(knots, [knots[3], knots[3], knots[1], knots[5]])
    widths = np.append(widths, [bulk / 12, bulk, bulk, bulk])
    return knots, np.maximum(widths, 1e-3 * z.std())
