"""The seed variable: standard-normal numbers whose bits seed the simulations.

Only a fold of each number's bits counts: the high half XOR the low half. One float64, or two
float32, give a block of simulations its 32-bit *key*. To any stock sampler the variable is an
ordinary normal one on which the likelihood depends erratically. Our own step moves the keys and
redraws the rest at every step, so that the variable never trips PyMC's convergence checks.
"""

import numpy as np
import pymc as pm
import pytensor
from numba import njit
from pytensor.tensor import TensorVariable


def declare_seed(term: str, n_blocks: int) -> TensorVariable:
    """The variable ``{term}_seed``. It has the dtype floatX, to which stock samplers round."""
    size = n_blocks if pytensor.config.floatX == "float64" else 2 * n_blocks
    return pm.Normal(f"{term}_seed", shape=size if size > 1 else ())


@njit(cache=True)
def keys_of(seed: np.ndarray) -> np.ndarray:
    """The key of each float64."""
    bits = seed.view(np.int64)
    return ((bits >> 32) ^ bits) & 0xFFFFFFFF


@njit(cache=True)
def with_keys(normal: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Standard-normal draws, moved by under one part in a million so that they have `keys`."""
    high = normal.view(np.int64) >> 32
    return ((high << 32) | ((high ^ keys) & 0xFFFFFFFF)).view(np.float64)


def key_tuple(seed: np.ndarray) -> tuple[int, ...]:
    """The keys in a value of the seed variable."""
    if seed.dtype == np.float64:
        return tuple(keys_of(seed.flatten()).tolist())
    bits = seed.flatten().view(np.uint32)
    return tuple(((bits >> 16) ^ bits).astype(np.uint16).view(np.uint32).tolist())


def draw_seed(keys: tuple[int, ...], like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A new value of the seed variable that has these keys."""
    normal = rng.standard_normal(like.size)
    if like.dtype == np.float64:
        return with_keys(normal, np.array(keys)).reshape(like.shape)
    high = normal.astype(np.float32).view(np.uint32) >> 16
    return ((high << 16) | (high ^ np.array(keys, np.uint32).view(np.uint16))).view(np.float32)
