"""The one use of NumPy's private parts. It is apart from PyMC's so that workers need no PyMC."""

import ctypes

import numpy as np


def state_words(generator: np.random.SFC64) -> np.ndarray:
    """A writable view of the state: three words, the counter, and a buffered 32-bit half."""
    words = (ctypes.c_uint64 * 5).from_address(generator.ctypes.state_address)
    return np.frombuffer(words, np.uint64)
