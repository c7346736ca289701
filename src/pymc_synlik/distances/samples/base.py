"""The interface of a distance between whole samples, and the handling of shapes and gaps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.rows import as_floats, as_rows

Measure = Callable[[np.ndarray], np.ndarray]


class SampleDistance(ABC):
    """A distance between two samples of repeated draws, each of shape (n,) or (n, q).

    To write your own, set `name` and implement `measure`.
    """

    name: ClassVar[str]

    @abstractmethod
    def measure(self, observed: np.ndarray) -> Measure:
        """A picklable map from k finite samples, (k, n′, q), to their distances from `observed`.

        `observed` is finite, of shape (n, q). The map must leave its argument as it is.
        """

    def to(self, observed: ArrayLike) -> Measure:
        """Bind the observed sample, and do once the work that depends on it alone.

        Parameters
        ----------
        observed : array_like of shape (n,) or (n, q)

        Returns
        -------
        callable
            Picklable. Maps k samples, of shape (k, n′) or (k, n′, q), to k distances. A row that
            holds NaN is a gap and is skipped. A sample with an infinite value, or with nothing
            but gaps, has failed and gets NaN.

        Examples
        --------
        >>> import pymc_synlik as sl
        >>> sl.Wasserstein().to([0, 1])([[0, 1], [2, 3]])
        array([0., 2.])
        """
        rows = observed_rows(observed)
        return Bound(self.measure(rows), rows.shape[1])

    def __call__(self, x: ArrayLike, y: ArrayLike) -> float:
        """The distance between the observed sample `x` and the sample `y`."""
        return float(self.to(x)(as_rows(y, "y")[None])[0])


def observed_rows(observed: ArrayLike) -> np.ndarray:
    """A copy of the observed sample without its gaps, of shape (n, q)."""
    rows = as_rows(observed, "the observed sample")
    rows = rows[~np.isnan(rows).any(axis=1)]
    if not len(rows) or np.isinf(rows).any():
        found = "an infinite value" if len(rows) else "no row without a gap"
        raise ValueError(
            f"The observed sample has {found}. Expected one or more finite rows, with NaN only "
            "for gaps."
        )
    return rows


@dataclass(frozen=True)
class Bound:
    """A measure of finite samples with q columns, extended to samples with gaps."""

    measure: Measure
    q: int

    def __call__(self, samples: ArrayLike) -> np.ndarray:
        batch = self._as_batch(samples)
        if batch.size and np.isfinite(batch).all():
            return self.measure(batch)
        present = ~np.isnan(batch).any(axis=2)
        failed = (np.isinf(batch).any(axis=2) & present).any(axis=1)
        sizes = np.where(failed, 0, present.sum(axis=1))
        out = np.full(len(batch), np.nan)
        for size in np.unique(sizes[sizes > 0]):
            group = sizes == size
            out[group] = self.measure(batch[present & group[:, None]].reshape(-1, size, self.q))
        return out

    def _as_batch(self, samples: ArrayLike) -> np.ndarray:
        given = as_floats(samples, "the samples")
        batch = given[:, :, None] if given.ndim == 2 else given
        if batch.shape[2:] != (self.q,):
            expected = "(k, n)" if self.q == 1 else f"(k, n, {self.q})"
            raise ValueError(
                f"The samples have shape {given.shape}, and the observed sample has {self.q} "
                f"column(s). Expected {expected}: k samples with the same columns as it."
            )
        return np.ascontiguousarray(batch)
