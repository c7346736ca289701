"""The test by which an emulator departs from the normal law.

A richer law is fitted to some rows, and must beat the simpler one on the others. By Markov's
inequality it gains g in log likelihood by chance at most once in exp(g) (Wasserman, Ramdas and
Balakrishnan 2020).
"""

import numpy as np

LEAST_GAIN = 3.0
_MOST_ROWS = 4500


def split(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two thirds of the last axis to fit to, and a third to test on. It is in random order."""
    n = min(columns.shape[-1], _MOST_ROWS)
    return columns[..., n // 3 : n], columns[..., : n // 3]
