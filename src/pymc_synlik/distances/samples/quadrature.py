"""Means of the Gaussian kernel in one dimension, at the cost of a sort.

In units of the bandwidth, exp(−(x − y)² / 2) = √(2/π) ∫ exp(−(t − x)²) exp(−(t − y)²) dt. So a
mean over pairs is the integral of a product of two smoothed samples. The trapezoid rule with step
δ = 3/8 has a relative error of at most 2 exp(−π² / 2δ²) = 1.2e-15 on each pair, and cutting each
bump off at 16δ adds an absolute error below exp(−36). Apart from rounding, MMD² is thus within
1e-14. Only the nodes near some point are kept, so outliers and small bandwidths cost nothing more.
"""

import math

import numpy as np
from numba import njit

from pymc_synlik.distances.samples.means import KernelMeans
from pymc_synlik.distances.samples.pairs import decay

_STEP = 0.375
_OFFSETS = np.arange(-15.0, 17.0)  # The nodes that a point reaches, from the one just below it.
_WEIGHT = _STEP * math.sqrt(2 / math.pi)


class QuadratureMeans(KernelMeans):
    """The Gaussian kernel on samples of scalars."""

    def __init__(self, observed: np.ndarray, bandwidth: float) -> None:
        ordered = np.sort(observed[:, 0])
        self.grid = (float(ordered[len(ordered) // 2]), _STEP * bandwidth, _OFFSETS)
        self.smoothed = _smooth(ordered, *self.grid).copy()
        super().__init__(observed)

    def means(self, samples: np.ndarray) -> np.ndarray:
        return _means(self.smoothed, np.sort(samples[:, :, 0]), *self.grid)


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _smooth(ordered: np.ndarray, origin: float, step: float, offsets: np.ndarray) -> np.ndarray:
    """Two rows: the indices of the nodes t near the sample, and the mean of exp(−(t − y)²)."""
    n, width = len(ordered), len(offsets)
    positions = np.empty(n)
    for i in range(n):
        positions[i] = min(max((ordered[i] - origin) / step, -1e300), 1e300)
    size = width
    for i in range(1, n):
        size += int(min(np.floor(positions[i]) - np.floor(positions[i - 1]), width))
    out, end, previous, tied = np.zeros((2, size)), 0, -np.inf, 0
    for i in range(n):
        tied += 1
        if i + 1 < n and positions[i + 1] == positions[i]:
            continue
        node = np.floor(positions[i])
        new = int(min(node - previous, width))
        for j in range(new):
            out[0, end + j] = node + offsets[width - new + j]
        end += new
        heights, share, fraction = out[1, end - width : end], tied / n, positions[i] - node
        for j in range(width):
            heights[j] += share * decay((_STEP * (offsets[j] - fraction)) ** 2)
        previous, tied = node, 0
    return out


@njit(cache=True)
def _integral(f: np.ndarray, g: np.ndarray) -> float:
    """The weighted sum of the product of two smoothed samples over the nodes that they share."""
    i, total = 0, 0.0
    for j in range(g.shape[1]):
        if i < f.shape[1] and f[0, i] < g[0, j]:
            i += np.searchsorted(f[0, i:], g[0, j])
        if i < f.shape[1] and f[0, i] == g[0, j]:
            total += f[1, i] * g[1, j]
            i += 1
    return _WEIGHT * total


@njit(cache=True)
def _means(
    observed: np.ndarray, ordered: np.ndarray, origin: float, step: float, offsets: np.ndarray
) -> np.ndarray:
    out = np.empty((2, len(ordered)))
    for row in range(len(ordered)):
        smoothed = _smooth(ordered[row], origin, step, offsets)
        out[0, row], out[1, row] = _integral(smoothed, smoothed), _integral(observed, smoothed)
    return out
