"""The region that a cloud of points fills, as a union of ellipsoids (Feroz and Hobson 2008)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from pymc_synlik.numerics.clusters import partition
from pymc_synlik.numerics.spread import plain_sd, reciprocal
from pymc_synlik.numerics.whitening import Whitening

# An ellipsoid is cut in two if that shrinks the log volume by this much.
_LEAST_SAVING = 0.3
_SHARE_INSIDE = 0.998
_MOST_POINTS = 1500


class Outside(NamedTuple):
    """Which points lie outside. For each: the nearest ellipsoid, and its radius over that reach."""

    rows: np.ndarray
    centre: np.ndarray
    reach: np.ndarray
    radius: np.ndarray


@dataclass(frozen=True)
class Domain:
    """Each ellipsoid holds the points whose radius under its whitening is within its reach."""

    whitenings: list[Whitening]
    reaches: np.ndarray
    unit: np.ndarray  # One over each coordinate's sd.

    @classmethod
    def of(cls, points: np.ndarray) -> "Domain":
        """The points must be in random order."""
        points = points[:_MOST_POINTS]
        is_whole = (points == np.rint(points)).all(axis=0) & (np.ptp(points, axis=0) > 0)
        # Neighbouring whole numbers have no gap between them.
        spread = points + is_whole * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)
        labels = partition(spread, _LEAST_SAVING)
        clusters = [spread[labels == label] for label in np.unique(labels)]
        whitenings = [Whitening.of(cluster) for cluster in clusters]
        radii = [w.radius(cluster) for w, cluster in zip(whitenings, clusters, strict=True)]
        reaches = np.array([np.quantile(x, _SHARE_INSIDE) for x in radii])
        return cls(whitenings, np.maximum(reaches, 1e-9), reciprocal(plain_sd(spread)))

    @property
    def size(self) -> int:
        return len(self.reaches)

    def radius(self, points: np.ndarray) -> np.ndarray:
        """Each point's radius as a share of the reach, in the ellipsoid where that is least."""
        return self._radii(points).min(axis=0)

    def outside(self, points: np.ndarray) -> Outside:
        radii = self._radii(points)
        outside = np.flatnonzero(radii.min(axis=0) > 1)
        centres = np.array([whitening.centre for whitening in self.whitenings])
        # The least radius would be a wide ellipsoid's, even with a narrow one in the way.
        lengths = cdist(centres * self.unit, points[outside] * self.unit)
        nearest = (lengths * (1 - 1 / radii[:, outside])).argmin(axis=0)
        return Outside(outside, centres[nearest], self.reaches[nearest], radii[nearest, outside])

    def _radii(self, points: np.ndarray) -> np.ndarray:
        return np.array([x.radius(points) for x in self.whitenings]) / self.reaches[:, None]
