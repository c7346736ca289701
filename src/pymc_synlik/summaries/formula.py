"""A summary that is one Numba kernel with its options."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numba import njit

from pymc_synlik.summaries.base import Summary
from pymc_synlik.summaries.inputs import as_vector, as_vectors

# Sums may be reordered, which lets loops use SIMD. NaN and infinity keep their meaning.
kernel = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


class Formula(Summary):
    """Statistics given by ``function(data, *options)``, a kernel that maps (k, n) to (k, d)."""

    def __init__(self, statistics: list[str], function: Callable, *options: Any) -> None:
        super().__init__(statistics)
        self.function, self.options = function, options

    def batch(self, data: np.ndarray) -> np.ndarray:
        return self.function(as_vectors(data), *self.options)

    def _compile(self) -> Callable:
        function, options = self.function, self.options
        return njit(lambda y: function(as_vector(y).reshape(1, len(y)), *options)[0])

    # Numba pickles a kernel by value, and the copy compiles afresh. Its name finds the disk cache.
    def __getstate__(self) -> dict[str, Any]:
        name = f"{self.function.__module__}:{self.function.__name__}"
        return super().__getstate__() | {"function": name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=resolve_name(state["function"]))
