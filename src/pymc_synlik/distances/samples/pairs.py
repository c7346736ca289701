"""Kernel means by a direct sum over pairs of rows, in blocks so that memory stays small."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numba import njit

from pymc_synlik.distances.samples.means import KernelMeans
from pymc_synlik.distances.samples.rows import distinct_rows

Weighted = tuple[np.ndarray, np.ndarray]  # Rows, and the share of the sample that each makes up.

_BLOCK = 512
_WORTH_MERGING = 500  # With fewer rows, finding the repeats costs more than it can save.
_WIDE = 12  # From this many columns on, a matrix product is the faster way to the distances.
_LARGEST_NORM = 200  # Of ‖x‖² / 2h². The product's rounding grows with it, to about 1e-13 here.


class _PairMeans(KernelMeans):
    def __init__(self, observed: np.ndarray) -> None:
        self.weighted = self._weigh(observed)
        super().__init__(observed)

    @abstractmethod
    def _mean(self, x: Weighted, y: Weighted) -> float:
        """Σᵢⱼ vᵢ wⱼ K(xᵢ, yⱼ)."""

    def means(self, samples: np.ndarray) -> np.ndarray:
        weighted = map(self._weigh, samples)
        return np.array([(self._mean(y, y), self._mean(self.weighted, y)) for y in weighted]).T

    def _within_observed(self) -> np.ndarray:
        return np.array([self._mean(self.weighted, self.weighted)])

    def _weigh(self, rows: np.ndarray) -> Weighted:
        n = len(rows)
        return distinct_rows(rows) if n >= _WORTH_MERGING else (rows, np.full(n, 1 / n))


class RadialMeans(_PairMeans):
    """The Gaussian kernel or, with no bandwidth, the energy distance's kernel −‖x − y‖."""

    def __init__(self, observed: np.ndarray, bandwidth: float | None) -> None:
        self.rate = 0.0 if bandwidth is None else 0.5 / bandwidth**2
        super().__init__(observed)

    def _mean(self, x: Weighted, y: Weighted) -> float:
        if self.rate and x[0].shape[1] >= _WIDE:
            with np.errstate(over="ignore"):
                a, b = ((rows - x[0][0]) * math.sqrt(self.rate) for rows, _ in (x, y))
                norms = np.vecdot(a, a), np.vecdot(b, b)
            if max(norms[0].max(), norms[1].max()) < _LARGEST_NORM:
                return _gaussian_mean_by_products(a, x[1], b, y[1], norms, x is y)
        return _radial_mean(*x, *y, self.rate, x is y)

    def diagonal(self, samples: np.ndarray) -> np.ndarray:
        return np.full(len(samples), float(self.rate > 0))


class CallableMeans(_PairMeans):
    """The user's kernel, which maps rows of shapes (a, q) and (b, q) to an (a, b) matrix."""

    def __init__(self, observed: np.ndarray, kernel: Callable) -> None:
        self.kernel = kernel
        super().__init__(observed)

    def _mean(self, x: Weighted, y: Weighted) -> float:
        return sum(v @ self._gram(a, b) @ w for a, v in _blocks(x) for b, w in _blocks(y))

    def diagonal(self, samples: np.ndarray) -> np.ndarray:
        blocks = (_blocks(self._weigh(rows)) for rows in samples)
        return np.array([sum(self._gram(a, a).diagonal() @ w for a, w in y) for y in blocks])

    def _gram(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        gram = np.asarray(self.kernel(a.copy(), b.copy()), dtype=float)
        if gram.shape != (len(a), len(b)):
            raise ValueError(
                f"The kernel returned shape {gram.shape} for rows of shapes {a.shape} and "
                f"{b.shape}. Expected {len(a), len(b)}, one value for each pair, as from "
                "lambda a, b: np.exp(-scipy.spatial.distance.cdist(a, b))."
            )
        return gram


def _blocks(sample: Weighted) -> list[Weighted]:
    rows, shares = sample
    return [(rows[i : i + _BLOCK], shares[i : i + _BLOCK]) for i in range(0, len(rows), _BLOCK)]


@njit(cache=True, fastmath={"contract"}, forceinline=True)
def decay(t: float) -> float:
    """exp(−t) for t ≥ 0, to an absolute error below 1e-15.

    A call to `math.exp` would keep a loop from using SIMD. This takes e = exp(−t / 256) − 1 from
    its Taylor series, and squares 1 + e eight times.
    """
    s = (t if t < 40.0 else 40.0) * (-1 / 256)
    e = 1 / 24 + s * (1 / 120 + s * (1 / 720 + s * (1 / 5040)))
    e = s * (1 + s * (1 / 2 + s * (1 / 6 + s * e)))
    for _ in range(8):
        e *= e + 2
    return 1 + e


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _radial_mean(
    x: np.ndarray, v: np.ndarray, y: np.ndarray, w: np.ndarray, rate: float, same: bool
) -> float:
    """Σᵢⱼ vᵢ wⱼ K(xᵢ, yⱼ). If the samples are the `same`, half of the blocks suffice."""
    total = 0.0
    for start in range(0, len(y), _BLOCK):
        stop = min(start + _BLOCK, len(y))
        columns, shares = y[start:stop].T.copy(), w[start:stop]
        squares, block = np.empty(stop - start), 0.0
        for i in range(stop if same else len(x)):
            _squared_distances(x[i], columns, squares)
            mean = 0.0
            if rate > 0:
                for j in range(len(squares)):
                    mean += shares[j] * decay(rate * squares[j])
            else:
                for j in range(len(squares)):
                    mean -= shares[j] * math.sqrt(squares[j])
            block += v[i] * mean * (2 if same and i < start else 1)
        total += block
    return total


@njit(cache=True, fastmath={"contract"}, forceinline=True)
def _squared_distances(row: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    rest = len(row) % 4
    for c in range(rest):
        a = row[c]
        for j in range(len(out)):
            out[j] += (columns[c, j] - a) ** 2
    for c in range(rest, len(row), 4):  # Four columns a pass: the stores are the bottleneck.
        a0, a1, a2, a3 = row[c], row[c + 1], row[c + 2], row[c + 3]
        for j in range(len(out)):
            near = (columns[c, j] - a0) ** 2 + (columns[c + 1, j] - a1) ** 2
            out[j] += near + (columns[c + 2, j] - a2) ** 2 + (columns[c + 3, j] - a3) ** 2


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _gaussian_mean_by_products(
    x: np.ndarray, v: np.ndarray, y: np.ndarray, w: np.ndarray, norms: tuple, same: bool
) -> float:
    """Σᵢⱼ vᵢ wⱼ exp(−‖xᵢ − yⱼ‖²), through ‖x‖² + ‖y‖² − 2x·y. `norms` holds the squares."""
    total = 0.0
    for start in range(0, len(y), _BLOCK):
        stop = start + _BLOCK
        shares, y_norms = w[start:stop], norms[1][start:stop]
        for first in range(0, stop if same else len(x), _BLOCK):
            products, block = x[first : first + _BLOCK] @ y[start:stop].T, 0.0
            for i in range(len(products)):
                mean, x_norm = 0.0, norms[0][first + i]
                for j in range(len(shares)):
                    mean += shares[j] * decay(x_norm + y_norms[j] - 2 * products[i, j])
                block += v[first + i] * mean
            total += block * (2 if same and first < start else 1)
    return total
