"""The functions of θ from which an emulator's regressions choose.

Polynomials follow a smooth response with few terms. Hinges and steps along each coordinate follow
a kink, a plateau or a threshold. They are Hardy's (1971) multiquadric √(1 + t²) and its
derivative, on knots that double in number from one level to the next.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from pymc_synlik.emulator.selection import CONSTANT, LINEAR
from pymc_synlik.numerics.spread import plain_sd, reciprocal
from pymc_synlik.numerics.whitening import symmetric_power

_MOST_DEGREE = 5
# The block of the coarsest hinges and steps. Each finer level has the next one.
FIRST_LEVEL = LINEAR + _MOST_DEGREE
_LEAST_ROWS_PER_KNOT = 10
_MOST_CONDITION = 3.0  # Coordinates whose correlation matrix is worse than this are whitened.
_PIECE = 600  # The functions at this many points fit in a processor's cache.


@dataclass(frozen=True)
class Basis:
    """Monomials in whitened θ, then hinges, then steps.

    Attributes
    ----------
    factors : ndarray of int
        A row for each monomial, of the whitened coordinates that it multiplies. They count from
        1, and 0 stands for no factor.
    slopes, offsets : ndarray
        A row for each hinge and step, whose argument is ``slopes @ (θ − centre) − offsets``.
    blocks : ndarray of int
        For each function, a label that those of one degree or level share.
    """

    centre: np.ndarray
    whitener: np.ndarray
    factors: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    n_hinges: int
    blocks: np.ndarray

    @classmethod
    def over(cls, thetas: np.ndarray, size: int) -> "Basis":
        """For these points, with up to `size` monomials and as many hinges and steps."""
        (n, p), centre = thetas.shape, thetas.mean(axis=0)
        unit = reciprocal(plain_sd(thetas))
        z = (thetas - centre) * unit
        correlation = z.T @ z / n + 1e-12 * np.eye(p)
        # A statistic that follows one parameter takes fewest terms if coordinates are not mixed.
        is_mixed = np.linalg.cond(correlation) > _MOST_CONDITION
        whitener = symmetric_power(correlation, -0.5 if is_mixed else 0) * unit
        factors = _monomials(p, min(size, n // 4))
        degrees = (factors > 0).sum(axis=1)
        longest_axis = np.linalg.eigh(correlation)[1][:, -1:].T
        directions = np.vstack([np.eye(p), longest_axis]) if p > 1 else np.eye(1)
        lines, knots, widths, levels = _knots(directions @ z.T, size // 2)
        slopes, offsets = directions[lines] * unit / widths[:, None], knots / widths
        blocks = np.where(degrees == 0, CONSTANT, LINEAR + degrees - 1)
        return cls(
            centre,
            whitener,
            factors,
            np.vstack([slopes, slopes]),
            np.tile(offsets, 2),
            len(offsets),
            np.concatenate([blocks, np.tile(FIRST_LEVEL + levels, 2)]),
        )

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        """A row for each function, and a column for each row of `thetas`."""
        return np.hstack([self.at(piece) for piece in _pieces(thetas)])

    def at(self, thetas: np.ndarray) -> np.ndarray:
        gaps = (thetas - self.centre).T
        padded = np.concatenate([np.ones((1, len(thetas))), self.whitener @ gaps])
        monomials = padded[self.factors[:, 0]]
        for column in self.factors.T[1:]:
            monomials *= padded[column]
        t = self.slopes @ gaps - self.offsets[:, None]
        roots = np.sqrt(1 + t * t)
        steps = t[self.n_hinges :] / roots[self.n_hinges :]
        return np.concatenate([monomials, roots[: self.n_hinges], steps])

    def without_steps(self) -> "Basis":
        return self.take(np.arange(len(self.blocks)) < len(self.factors) + self.n_hinges)

    def take(self, is_kept: np.ndarray) -> "Basis":
        factors, is_ridge = self.factors[is_kept[: len(self.factors)]], is_kept[len(self.factors) :]
        return replace(
            self,
            factors=factors[:, : (factors > 0).sum(axis=1).max(initial=1)],
            slopes=self.slopes[is_ridge],
            offsets=self.offsets[is_ridge],
            n_hinges=int(is_ridge[: self.n_hinges].sum()),
            blocks=self.blocks[is_kept],
        )


@dataclass(frozen=True)
class Expansion:
    """Functions of θ, each a combination of a basis."""

    basis: Basis
    coefficients: np.ndarray

    @classmethod
    def of(cls, basis: Basis, coefficients: np.ndarray) -> "Expansion":
        """With a row of `coefficients` for each function. Unused terms are never evaluated."""
        is_used = coefficients.any(axis=0)
        return cls(basis.take(is_used), coefficients[:, is_used])

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        return np.hstack([self.coefficients @ self.basis.at(x) for x in _pieces(thetas)])


def _pieces(thetas: np.ndarray) -> list[np.ndarray]:
    return [thetas[i : i + _PIECE] for i in range(0, max(len(thetas), 1), _PIECE)]


def _monomials(p: int, most: int) -> np.ndarray:
    """All up to the greatest degree at which there are at most `most`, and at least the linear."""
    degree = max(k for k in range(1, _MOST_DEGREE + 1) if k == 1 or comb(p + k, p) <= most)
    return np.array(
        [
            [*factors, *[0] * (degree - k)]
            for k in range(degree + 1)
            for factors in combinations_with_replacement(range(1, p + 1), k)
        ]
    )


def _knots(lines: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    """For each of up to `most` knots: its row of `lines`, its place, its width and its level.

    They lie at quantiles, spaced as Chebyshev points so that the tails get their share.
    """
    n_lines, n = lines.shape
    n_levels = int(np.log2(max(min(most / n_lines, n / _LEAST_ROWS_PER_KNOT), 1) + 1))
    shares = (1 - np.cos(np.linspace(0, np.pi, 2**n_levels + 1))) / 2
    quantiles = np.sort(lines, axis=1)[:, np.rint(shares * (n - 1)).astype(int)]
    found = []
    for level in range(n_levels):
        marks = quantiles[:, :: 2 ** (n_levels - level - 1)]
        widths = (marks[:, 2::2] - marks[:, :-2:2]) / 5
        line, place = np.nonzero(widths > 1e-9)
        levels = np.full(len(line), level)
        found.append((line, marks[:, 1::2][line, place], widths[line, place], levels))
    return tuple(map(np.concatenate, zip(*found, strict=True)))
