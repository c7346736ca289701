"""The seed variable: standard-normal numbers whose bits seed the simulations.

Only a 32-bit fold of each number's bits counts, its *key*. To any stock sampler the variable is
an ordinary normal one on which the likelihood depends erratically. Our own step moves the keys
and redraws the rest at every step, so that the variable never trips PyMC's convergence checks.
"""

import numpy as np
from numba import njit


@njit(cache=True)
def keys_of(seed: np.ndarray) -> np.ndarray:
    """The key of each number: the high half of its bits XOR the low half."""
    bits = seed.view(np.int64)
    return ((bits >> 32) ^ bits) & 0xFFFFFFFF


@njit(cache=True)
def with_keys(normal: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Standard-normal draws, moved by under one part in a million so that they have `keys`."""
    high = normal.view(np.int64) >> 32
    return ((high << 32) | ((high ^ keys) & 0xFFFFFFFF)).view(np.float64)


def key_tuple(seed: np.ndarray) -> tuple[int, ...]:
    return tuple(keys_of(seed.flatten()).tolist())
