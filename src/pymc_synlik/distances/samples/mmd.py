"""The maximum mean discrepancy."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.base import Bound, Measure, SampleDistance, observed_rows
from pymc_synlik.distances.samples.categories import EqualityMeans, SimilarityMeans, as_similarity
from pymc_synlik.distances.samples.means import KernelMeans
from pymc_synlik.distances.samples.pairs import CallableMeans, RadialMeans
from pymc_synlik.distances.samples.quadrature import QuadratureMeans
from pymc_synlik.distances.samples.rows import as_rows, label_rows

Kernel = str | Callable | ArrayLike

_MEDIAN_ROWS = 2000


@dataclass(frozen=True)
class MMD(SampleDistance):
    """The maximum mean discrepancy: the square root of `mmd2`, diagonals included.

    Parameters
    ----------
    kernel, bandwidth, categories
        As in `mmd2`.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> round(sl.MMD("equality")([0, 0], [1, 1]), 4)
    1.4142
    """

    name: ClassVar[str] = "mmd"

    kernel: Kernel = "gaussian"
    bandwidth: float | None = None
    categories: ArrayLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str) and not callable(self.kernel):
            matrix, categories = as_similarity(self.kernel, self.categories)
            # Tuples keep the object hashable, comparable, and safe from changes to the arrays.
            object.__setattr__(self, "kernel", tuple(map(tuple, matrix.tolist())))
            object.__setattr__(self, "categories", tuple(categories.tolist()))
        elif isinstance(self.kernel, str) and self.kernel not in ("gaussian", "equality"):
            raise ValueError(
                f"kernel is {self.kernel!r}. Expected 'gaussian', 'equality', a function or a "
                "similarity matrix."
            )
        elif self.categories is not None:
            raise ValueError("categories applies only to a similarity matrix. Leave it out.")
        if self.bandwidth is None:
            return
        if self.kernel != "gaussian":
            raise ValueError("bandwidth applies only to the Gaussian kernel. Leave it out.")
        if not isinstance(self.bandwidth, Real) or not 0 < self.bandwidth < np.inf:
            raise ValueError(
                f"bandwidth is {self.bandwidth!r}. Expected a positive number, or None for the "
                "median heuristic."
            )

    def measure(self, observed: np.ndarray) -> Measure:
        return self._means(observed).distance

    def _means(self, observed: np.ndarray) -> KernelMeans:
        if callable(self.kernel):
            return CallableMeans(observed, self.kernel)
        if self.kernel == "equality":
            return EqualityMeans(observed)
        if self.kernel != "gaussian":
            return SimilarityMeans(observed, np.array(self.kernel), np.array(self.categories))
        bandwidth = float(self.bandwidth or median_bandwidth(observed))
        return (QuadratureMeans if observed.shape[1] == 1 else RadialMeans)(observed, bandwidth)


def mmd2(
    x: ArrayLike,
    y: ArrayLike,
    kernel: Kernel = "gaussian",
    bandwidth: float | None = None,
    unbiased: bool = False,
    *,
    categories: ArrayLike | None = None,
) -> float:
    """The squared maximum mean discrepancy, mean K(x, x′) + mean K(y, y′) − 2 mean K(x, y).

    Parameters
    ----------
    x, y : array_like of shape (n,) or (n, q)
        The observed sample and another, of any sizes. Rows that hold NaN are skipped.
    kernel : {"gaussian", "equality"}, callable or array_like
        The Gaussian kernel is exp(−‖x − x′‖² / 2h²). The equality kernel gives Σ(pⱼ − qⱼ)² for
        the frequencies p and q, and a similarity matrix K gives (p − q)ᵀK(p − q). A function
        maps rows of shapes (a, q) and (b, q) to an (a, b) matrix, and must be positive definite.
    bandwidth : float, optional
        The Gaussian kernel's h. By default the median distance between unequal rows of `x`.
    unbiased : bool
        Leave the diagonals out of the two means within a sample. The result may be negative.
    categories : array_like, optional
        The value that each row of a similarity matrix stands for. By default 0, 1, ….

    Returns
    -------
    float
        NaN if `y` holds an infinite value, or has too few rows.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.mmd2([0, 0, 1, 1], [0, 1, 1, 1], kernel="equality")
    0.125
    >>> round(sl.mmd2([0.0], [1.0], bandwidth=1), 4)  # 2 − 2 exp(−1/2)
    0.7869
    """
    observed = observed_rows(x)
    means = MMD(kernel, bandwidth, categories)._means(observed)
    bound = Bound(means.unbiased if unbiased else means.squared, observed.shape[1])
    return float(bound(as_rows(y, "y")[None])[0])


def median_bandwidth(observed: ArrayLike) -> float:
    """The median distance between unequal rows of a sample, or 1 if all its rows are equal.

    Above 2,000 rows it uses 2,000 at evenly spaced ranks, the least and the greatest among them.
    """
    from scipy.spatial.distance import pdist

    rows = observed_rows(observed)
    if len(rows) > _MEDIAN_ROWS:
        ranks = np.linspace(0, len(rows) - 1, _MEDIAN_ROWS).round().astype(int)
        rows = rows[np.argsort(label_rows(rows))[ranks]]
    distances = pdist(rows)
    distances = distances[distances > 0]
    return float(np.median(distances, overwrite_input=True)) if distances.size else 1.0
