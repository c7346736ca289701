"""Which statistics take few values, and the interval that each value stands for."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from pymc_synlik.numerics.spread import robust_sd

# A count with an sd under this many steps is too coarse for a density.
_COARSE = 4.0
# A least or greatest value that this share of the simulations has is a bound where they pile up.
_PILED_UP = 0.01
# Between its bounds, a statistic that is no count has cells of this many sds.
_FINE_CELL = 1e-4
_SAMPLE = 2000


@dataclass(frozen=True)
class Cells:
    """Each array is a column with an entry for each statistic.

    Attributes
    ----------
    step : ndarray
        The spacing of its values, such as 1 for a count or 1 / n for a share, or else 0.
    low, high : ndarray
        A bound at which its values pile up, or infinity.
    origin, side : ndarray
        A count that piles up is measured from there, upwards if `side` is 1 and downwards if it is
        −1. Any other statistic has a `side` of 0.
    """

    step: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    side: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, observed: np.ndarray) -> "Cells":
        """From a row of simulations for each statistic. No bound shuts out the `observed` value."""
        least, most = x.min(axis=1), x.max(axis=1)
        at_least, at_most = ((x == end[:, None]).sum(axis=1) for end in (least, most))
        enough = max(_PILED_UP * x.shape[1], 3)
        at_least *= (at_least >= enough) & (observed >= least)
        at_most *= (at_most >= enough) & (observed <= most)
        step = np.array([_step(row) for row in x])
        side = np.where(at_most > at_least, -1, np.sign(at_least)) * (step > 0)
        low, high = np.where(at_least, least, -np.inf), np.where(at_most, most, np.inf)
        columns = (
            step,
            np.minimum(x.std(axis=1), 2 * robust_sd(x.T)),
            low,
            high,
            np.where(side < 0, most, least),
            side,
        )
        return cls(*(column[:, None] for column in columns))

    @property
    def is_coarse(self) -> np.ndarray:
        is_bounded = np.isfinite(self.low) | np.isfinite(self.high)
        return (is_bounded | (self.sd < _COARSE * self.step))[:, 0]

    @property
    def is_binary(self) -> np.ndarray:
        return (self.high - self.low < 1.5 * self.step)[:, 0]

    def take(self, rows: np.ndarray) -> "Cells":
        return Cells(*(getattr(self, field.name)[rows] for field in fields(self)))

    def rounded(self, x: np.ndarray) -> np.ndarray:
        step = np.where(self.step > 0, self.step, 1)
        nearest = self.origin + step * np.rint((x - self.origin) / step)
        return np.where(self.step > 0, nearest, x).clip(self.low, self.high)

    def edges(self, x: np.ndarray) -> np.ndarray:
        """The lower and the upper end of each value's cell, on the latent scale."""
        return np.array([self.latent(x - self._width / 2), self.latent(x + self._width / 2)])

    @cached_property
    def limits(self) -> np.ndarray:
        """The ends of the latent range that lies between the bounds."""
        return self.latent(np.array([self.low + self.step / 2, self.high - self.step / 2]))

    @property
    def log_notional_width(self) -> np.ndarray:
        """That of a cell, for a statistic that is no count."""
        return np.where(self.step > 0, 0, np.log(self._width))

    @property
    def _width(self) -> np.ndarray:
        return np.where(self.step > 0, self.step, _FINE_CELL * self.sd)

    def latent(self, x: np.ndarray) -> np.ndarray:
        """A count's square root, whose variance hardly moves with its mean (Bartlett 1936)."""
        gaps = (x - self.origin) / np.where(self.side == 0, self.sd, self.step)
        return np.where(self.side == 0, gaps, np.sign(gaps) * np.sqrt(np.abs(gaps)))

    def from_latent(self, latent: np.ndarray) -> np.ndarray:
        gaps = np.where(self.side == 0, latent * self.sd, latent * np.abs(latent) * self.step)
        return self.rounded(self.origin + gaps)


def untied(x: np.ndarray, width: float = 1.0) -> np.ndarray:
    """Each row with its repeated values spread over `width` times the gap to the next value.

    No density can then pile up on a count, or on a function of one.
    """
    out, rng = x.copy(), np.random.default_rng(0)
    for row in out:
        if len(np.unique(row[:_SAMPLE])) < 0.9 * len(row[:_SAMPLE]):
            values, which, counts = np.unique(row, return_inverse=True, return_counts=True)
            gaps = np.diff(values, prepend=-np.inf, append=np.inf)
            gaps = (
                np.minimum(gaps[:-1], gaps[1:]) * (counts > 1) if len(values) > 1 else np.zeros(1)
            )
            row += width * gaps[which] * rng.uniform(-0.5, 0.5, len(row))
    return out


def _step(row: np.ndarray) -> float:
    """The spacing of the lattice on which all the values lie, or 0 if there is none."""
    if np.abs(row).max() < 2**52 and (row == np.rint(row)).all():
        return float(np.gcd.reduce((row - row[0]).astype(np.int64)))
    gaps = np.diff(ordered := np.sort(row[:_SAMPLE]))
    sizes = np.maximum(np.abs(ordered[1:]), np.median(np.abs(ordered)))
    distinct = gaps[gaps > 1e-6 * sizes]  # Closer values differ by rounding.
    if not 0 < len(distinct) < len(gaps) / 2:
        return 0.0
    step = distinct.sum() / np.rint(distinct / distinct.min()).sum()
    multiples = (row - row[0]) / step
    return float(step) if np.abs(multiples - np.rint(multiples)).max() < 0.01 else 0.0
