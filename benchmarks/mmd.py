"""Time `sl.mmd2` beside scikit-learn on one thread, and measure its memory at 50,000 points."""

import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

import pymc_synlik as sl
from pymc_synlik.distances.samples.mmd import median_bandwidth


def samples(n: int, q: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, q)), rng.normal(0.2, 1.1, size=(n, q))


def milliseconds(call: Callable) -> float:
    """The best of four runs, of which the first may compile."""
    return 1000 * min(timeit.repeat(call, number=1, repeat=4))


def sklearn_mmd2(x: np.ndarray, y: np.ndarray, bandwidth: float) -> float:
    kernel = partial(rbf_kernel, gamma=0.5 / bandwidth**2)
    return kernel(x).mean() + kernel(y).mean() - 2 * kernel(x, y).mean()


def speed(q: int) -> None:
    x, y = samples(5000, q)
    h = median_bandwidth(x)
    ours, theirs = partial(sl.mmd2, x, y, bandwidth=h), partial(sklearn_mmd2, x, y, h)
    fixed, peer = milliseconds(ours), milliseconds(theirs)
    print(
        f"  {q:2} columns: sl.mmd2 {fixed:6.1f} ms, scikit-learn {peer:6.1f} ms, "
        f"ratio {peer / fixed:6.1f}, difference {abs(ours() - theirs()):.0e}; "
        f"choosing the bandwidth adds {milliseconds(partial(median_bandwidth, x)):.1f} ms"
    )


def memory(q: int) -> None:
    x, y = samples(50_000, q)
    tracemalloc.start()  # It sees the arrays of NumPy and of Numba alike.
    sl.mmd2(x, y)
    print(f"  {q:2} columns: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


def workloads() -> None:
    x, y = (sample[:, 0] for sample in samples(1_000_000, 1))
    for distance in (sl.MMD(), sl.Energy(), sl.Wasserstein()):
        many = milliseconds(partial(distance.to(x[:100]), y.reshape(10_000, 100)))
        pooled = milliseconds(partial(distance.to(x[:1000]), y[None, :100_000]))
        print(f"  {distance.name:12} {many:6.1f} ms; {pooled:5.1f} ms")


if __name__ == "__main__":
    with threadpool_limits(1):
        print("Gaussian MMD² between two samples of 5,000 points (target: a ratio of 2 or more)")
        for q in (1, 2, 5, 20, 50):
            speed(q)
        print("Peak extra memory at 50,000 points, bandwidth included (target: under 300 MB)")
        for q in (1, 5):
            memory(q)
        print("10,000 samples of 100 scalars against 100; one sample of 100,000 against 1,000")
        workloads()
