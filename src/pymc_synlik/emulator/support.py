"""Where simulated summaries lie: in separate clusters, or on a plane."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from pymc_synlik.emulator.cells import untied
from pymc_synlik.numerics.clusters import LEAST_DEPTH, deepest_valley
from pymc_synlik.numerics.spread import plain_sd, reciprocal, robust_sd
from pymc_synlik.numerics.whitening import Whitening

_MOST_CUTS, _MOST_ROWS, _LEAST_ROWS = 4, 2000, 50
_ROUNDING = 1e-5  # A statistic that others fix to this share of its sd is implied by them.


@dataclass(frozen=True)
class Cluster:
    """The summaries s with ``normals @ s > thresholds``. By default, all that are finite.

    If simulations fall in clusters, as outbreaks that die out or take off do, the likelihood is
    the chance of the data's cluster times the density within it.
    """

    normals: list[np.ndarray] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)

    @classmethod
    def around(cls, observed: np.ndarray, thetas: np.ndarray, summaries: np.ndarray) -> "Cluster":
        """Cut at deep valleys, unless θ decides the side, as the regression of the mean can see."""
        cluster, thetas, summaries = cls(), thetas[:_MOST_ROWS], summaries[:_MOST_ROWS]
        for _ in range(_MOST_CUTS):
            rows = summaries[is_inside := cluster.holds(summaries)]
            if (
                len(rows) < 2 * _LEAST_ROWS
                or (cut := _deepest_cut(observed, untied(rows.T, width=2).T)) is None
            ):
                break
            is_kept = rows @ cut[0] > cut[1]
            if is_kept.sum() < _LEAST_ROWS or not _are_mingled(thetas[is_inside], is_kept):
                break
            cluster = cls([*cluster.normals, cut[0]], [*cluster.thresholds, cut[1]])
        return cluster

    def holds(self, summaries: np.ndarray) -> np.ndarray:
        is_inside = np.isfinite(summaries).all(axis=1)
        for normal, threshold in zip(self.normals, self.thresholds, strict=True):
            is_inside[is_inside] = summaries[is_inside] @ normal > threshold
        return is_inside


def _deepest_cut(observed: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Across a statistic or the longest axis, in a valley where the data do not lie."""
    unit = reciprocal(plain_sd(rows))
    z = (rows - rows.mean(axis=0)) * unit
    normals = np.vstack([np.eye(len(unit)), np.linalg.eigh(z.T @ z)[1][:, -1] * unit])
    cut, depth = None, LEAST_DEPTH
    for normal, line, height in zip(normals, normals @ rows.T, normals @ observed, strict=True):
        valley = deepest_valley(line)
        if valley.depth > depth and not valley.low < height < valley.high:
            side = 1 if height > valley.cut else -1
            cut, depth = (side * normal, side * valley.cut), valley.depth
    return cut


def _are_mingled(thetas: np.ndarray, labels: np.ndarray) -> bool:
    """Whether neighbours' labels differ at least a third as often as they would by chance."""
    white, share = Whitening.of(thetas)(thetas), labels.mean()
    pairs = labels[KDTree(white).query(white, k=2)[1]]
    return bool(np.mean(pairs[:, 0] != pairs[:, 1]) > 2 * share * (1 - share) / 3)


@dataclass(frozen=True)
class Redundancy:
    """The statistics that are constant, or that others fix: ``s[implied] = a + s[kept] @ b``."""

    kept: np.ndarray
    implied: np.ndarray
    centre: np.ndarray
    sd: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, summaries: np.ndarray) -> "Redundancy":
        """Far rows count no more than near ones, or one would make all statistics seem alike."""
        (n, d), sample = summaries.shape, summaries[:_MOST_ROWS]
        centre, sd = np.median(sample, axis=0), robust_sd(sample)
        sd = np.where(sd > 0, sd, plain_sd(summaries))
        z = np.column_stack([np.ones(n), (summaries - centre) * reciprocal(sd)])
        z /= np.abs(z).max(axis=1, keepdims=True)
        is_kept = sd > 0
        if n > 2 * is_kept.sum():  # Among fewer rows, statistics can seem to fix each other.
            left = np.linalg.qr(z[:, np.append(True, is_kept)], mode="r").diagonal()[1:]
            is_kept[is_kept] = np.abs(left) > _ROUNDING * np.linalg.norm(
                z[:, 1:][:, is_kept], axis=0
            )
        kept, implied = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        slopes = np.zeros((len(kept) + 1, d - len(kept)))
        if sd[implied].any():
            slopes = (
                np.linalg.lstsq(z[:, np.append(True, is_kept)], z[:, implied + 1])[0] * sd[implied]
            )
        centre[implied] += slopes[0]
        return cls(kept, implied, centre, sd, slopes[1:] / sd[kept, None])

    @property
    def size(self) -> int:
        return len(self.centre)

    def completed(self, summaries: np.ndarray) -> np.ndarray:
        """A copy in which the implied statistics follow from the kept ones."""
        out, gaps = summaries.copy(), summaries[:, self.kept] - self.centre[self.kept]
        out[:, self.implied] = self.centre[self.implied] + gaps @ self.slopes
        return out

    def contradicted_by(self, observed: np.ndarray) -> np.ndarray:
        """The statistics whose observed values no simulation could have had."""
        gaps = np.abs(self.completed(observed[None])[0] - observed)
        return np.flatnonzero(gaps > 1e-3 * self.sd + 1e-6 * np.abs(observed) * (self.sd == 0))
