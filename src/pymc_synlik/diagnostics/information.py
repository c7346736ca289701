"""What each statistic says about the parameters, alone and beside the others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Information is counted in parameters' worth: 1 pins down one direction as well as all else does.
_WEAK, _ADDS = 0.01, 0.03


@dataclass(frozen=True)
class Information:
    """Fisher information of normal statistics whose means and sds move with θ.

    Parameters are in units of their prior sds, and statistics in units of their noise sds.

    Attributes
    ----------
    mean_slope, spread_slope : ndarray of shape (d, p)
        The derivatives of the means, and √2 times those of the log sds.
    usable : ndarray
        Statistics that are neither constant nor exact repeats of earlier ones.
    """

    mean_slope: np.ndarray
    spread_slope: np.ndarray
    correlation: np.ndarray
    usable: np.ndarray

    def total(self, kept: np.ndarray) -> np.ndarray:
        slope, precision = self.mean_slope[kept], self._precision(kept)
        # A spread that moves counts only for the share of variance that the others leave.
        spread = self.spread_slope[kept] / np.sqrt(precision.diagonal())[:, None]
        return slope.T @ precision @ slope + spread.T @ spread

    def added(self, kept: np.ndarray) -> np.ndarray:
        """What each of `kept` adds to the rest of them and the prior."""
        precision = self._precision(kept)
        scale = np.sqrt(precision.diagonal())[:, None]
        parts = [precision @ self.mean_slope[kept] / scale, self.spread_slope[kept] / scale]
        return sum(self._worth(part, kept) for part in parts)  # type: ignore[return-value]

    @cached_property
    def own(self) -> np.ndarray:
        """What each statistic gives alone."""
        return self._worth(self.mean_slope, self.usable) + self._worth(
            self.spread_slope, self.usable
        )

    def kinds(self) -> np.ndarray:
        """Drop repeats one at a time, so that of two twins one stays informative."""
        d = len(self.own)
        is_weak = self.own < _WEAK * min(1, 5 / d)
        kinds, kept = np.where(is_weak, "weak", "redundant").astype("U11"), self.usable
        while len(kept):
            added = self.added(kept)
            share = np.where(
                is_weak[kept] | (added > _ADDS), np.inf, added / (self.own[kept] + 1e-300)
            )
            if share.min() > 0.1:
                kinds[kept[~is_weak[kept] | (added > _ADDS)]] = "informative"
                break
            kept = np.delete(kept, _last_least(share, self.own[kept]))
        return kinds

    def worth_keeping(self, n_sims: int) -> np.ndarray:
        """Each statistic widens every plug-in posterior variance by about 1 / (m − d)."""
        kept, p = self.usable, self.mean_slope.shape[1]
        while len(kept) > 1:
            added = self.added(kept)
            if added.min() > p / max(n_sims - len(kept), 10 * p):
                break
            kept = np.delete(kept, _last_least(added, self.own[kept]))
        return np.isin(np.arange(len(self.own)), kept)

    def uninformed(self) -> np.ndarray:
        """Rows that span the directions in which the data narrow the prior by under a tenth."""
        values, vectors = np.linalg.eigh(self.total(self.usable))
        return vectors.T[values < 0.25]

    def _precision(self, kept: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.correlation[np.ix_(kept, kept)])

    def _worth(self, slopes: np.ndarray, kept: np.ndarray) -> np.ndarray:
        information = self.total(kept) + np.eye(slopes.shape[1])
        return (slopes * np.linalg.solve(information, slopes.T).T).sum(axis=1)


def _last_least(values: np.ndarray, own: np.ndarray) -> int:
    """The least value. Among near ties, the statistic that says less alone, then the later."""
    tied = np.flatnonzero(values <= values.min() + 1e-3)
    return int(tied[own[tied] <= own[tied].min() * 1.02][-1])
