"""Keep BLAS on one thread.

Our matrices are small, so extra threads only spin, compete with parallel chains and workers,
and make rounding depend on the number of cores.
"""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> list:
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas").lib_controllers


class one_blas_thread:
    """Like ``threadpool_limits(1)``, but cheap enough to enter at every step of a chain."""

    def __enter__(self) -> None:
        self._lowered = [(lib, n) for lib in _libraries() if (n := lib.get_num_threads()) > 1]
        for library, _ in self._lowered:
            library.set_num_threads(1)

    def __exit__(self, *_: Any) -> None:
        for library, threads in self._lowered:
            library.set_num_threads(threads)
