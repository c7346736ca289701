"""Which coordinates feed which term."""

from collections.abc import Callable, Sequence

import numpy as np

_BASES = 4


def feeds(
    arguments: Callable[[np.ndarray], Sequence[np.ndarray]], points: np.ndarray
) -> np.ndarray:
    """A (terms, coordinates) mask, found by moving one coordinate at a time across `points`.

    The graph cannot tell, since ``theta[g]`` depends on the whole of ``theta`` there. `arguments`
    maps rows of points to an array for each term, of everything that its simulator is given.
    """
    bases = points[:_BASES]
    before = arguments(bases)
    found = np.zeros((len(before), points.shape[1]), bool)
    for j, (low, high) in enumerate(zip(points.min(axis=0), points.max(axis=0), strict=True)):
        moved = bases.copy()
        moved[:, j] = np.where(high - bases[:, j] < bases[:, j] - low, low, high)
        for term, (old, new) in enumerate(zip(before, arguments(moved), strict=True)):
            found[term, j] = not np.array_equal(old, new, equal_nan=True)
    return found
