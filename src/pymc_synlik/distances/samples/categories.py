"""Kernel means on a finite set, from counts: pᵀKq for the frequencies p and q."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.means import KernelMeans
from pymc_synlik.distances.samples.rows import as_floats, label_rows


class EqualityMeans(KernelMeans):
    """The kernel that is 1 for equal rows and 0 otherwise."""

    def __init__(self, observed: np.ndarray) -> None:
        self.ordered = np.sort(observed[:, 0])
        super().__init__(observed)

    def means(self, samples: np.ndarray) -> np.ndarray:
        (k, m, q), n = samples.shape, len(self.observed)
        if q == 1:
            return _matches(self.ordered, np.sort(samples[:, :, 0]))
        labels = label_rows(np.concatenate([self.observed, samples.reshape(-1, q)])).astype(float)
        return _matches(np.sort(labels[:n]), np.sort(labels[n:].reshape(k, m)))


class SimilarityMeans(KernelMeans):
    """The kernel K[i, j] between the i-th and the j-th of some categories."""

    def __init__(self, observed: np.ndarray, matrix: np.ndarray, categories: np.ndarray) -> None:
        if observed.shape[1] != 1:
            raise ValueError(
                f"The observed sample has {observed.shape[1]} columns, and a similarity matrix "
                "expects one. Code each combination as a single category."
            )
        order = np.argsort(categories)
        self.matrix, self.categories = matrix[np.ix_(order, order)], categories[order]
        self.similarity = self.matrix @ self._frequencies(observed[None])[0]
        super().__init__(observed)

    def means(self, samples: np.ndarray) -> np.ndarray:
        q = self._frequencies(samples)
        return np.array([np.vecdot(q @ self.matrix, q), q @ self.similarity])

    def diagonal(self, samples: np.ndarray) -> np.ndarray:
        return self._frequencies(samples) @ self.matrix.diagonal()

    def _frequencies(self, samples: np.ndarray) -> np.ndarray:
        values, k, size = samples[:, :, 0], len(samples), len(self.categories)
        index = np.searchsorted(self.categories[:-1], values)
        unknown = self.categories[index] != values
        if unknown.any():
            raise ValueError(
                f"A sample holds the value {values[unknown][0]:g}, and the similarity matrix "
                f"covers only {self.categories.tolist()}. Pass the value that each of its rows "
                "stands for as categories=."
            )
        index += size * np.arange(k)[:, None]
        return np.bincount(index.ravel(), minlength=k * size).reshape(k, size) / values.shape[1]


def as_similarity(kernel: ArrayLike, categories: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Check a similarity matrix and its categories, which are 0, 1, … by default."""
    matrix = as_floats(kernel, "a similarity matrix")
    square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 0
    if not square or not np.isfinite(matrix).all():
        raise ValueError(
            f"kernel is {kernel!r}. Expected 'gaussian', 'equality', a function, or a finite "
            "square matrix of similarities between categories."
        )
    rounding = 1e-10 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > rounding:
        raise ValueError("The similarity matrix K is not symmetric. Use (K + K.T) / 2.")
    # Only differences of frequencies meet K, and they sum to zero.
    centred = matrix - matrix.mean(axis=0) - matrix.mean(axis=1)[:, None] + matrix.mean()
    if (least := np.linalg.eigvalsh(centred)[0]) < -rounding:
        raise ValueError(
            f"The centred similarity matrix has the eigenvalue {least:.3g}, so MMD² could be "
            "negative. Expected a positive semidefinite matrix; raise its diagonal."
        )
    values = as_floats(range(len(matrix)) if categories is None else categories, "categories")
    if values.shape != (len(matrix),) or len(np.unique(values)) != len(matrix):
        raise ValueError(
            f"categories is {categories!r}. Expected {len(matrix)} distinct values, one for each "
            "row of the similarity matrix."
        )
    return matrix, values


@njit(cache=True)
def _matches(x: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The shares of equal pairs within each sorted sample, and between it and the sorted `x`."""
    out, m = np.empty((2, len(samples))), samples.shape[1]
    for row in range(len(samples)):
        y = samples[row]
        within = between = start = 0
        for stop in range(1, m + 1):
            if stop == m or y[stop] != y[start]:
                count = np.searchsorted(x, y[start], "right") - np.searchsorted(x, y[start])
                within += (stop - start) ** 2
                between += (stop - start) * count
                start = stop
        out[0, row], out[1, row] = within / m**2, between / (m * len(x))
    return out
