"""Models of independent draws."""

import numpy as np
import pymc as pm
from numba import njit
from numpy.random import Generator

from pymc_synlik import summaries
from pymc_synlik.examples.example import Example
from pymc_synlik.simulation.forms import batched


@batched
def _normal(rng: Generator, theta: np.ndarray, size: tuple) -> np.ndarray:
    return theta[:, None] + rng.standard_normal(size)


@njit(cache=True)
def _normal_compiled(rng: Generator, theta: float, size: tuple) -> np.ndarray:
    return theta + rng.standard_normal(size)


normal = Example(
    _normal,
    _normal_compiled,
    summaries.moments("mean", "variance"),
    lambda: [pm.Normal("theta", 0, 5)],
    truth={"theta": 1.0},
    size=100,
)
"""N(θ, 1), summarised by the sample mean and variance."""


def g_and_k_quantile(
    z: np.ndarray, a: np.ndarray, b: np.ndarray, g: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """The g-and-k quantile at the standard-normal quantile z, with c = 0.8."""
    return a + b * (1 + 0.8 * np.tanh(g / 2 * z)) * np.exp(k * np.log(1 + z * z)) * z


@batched
def _g_and_k(
    rng: Generator, a: np.ndarray, b: np.ndarray, g: np.ndarray, k: np.ndarray, size: tuple
) -> np.ndarray:
    return g_and_k_quantile(rng.standard_normal(size), *(x[:, None] for x in (a, b, g, k)))


@njit(cache=True, fastmath=True)
def _g_and_k_compiled(
    rng: Generator, a: float, b: float, g: float, k: float, size: tuple
) -> np.ndarray:
    y = rng.standard_normal(size)
    for i, z in enumerate(y):
        skew = 1.8 - 1.6 / (1 + np.exp(g * z))  # 1 + 0.8 tanh(gz/2), with a cheaper function.
        y[i] = a + b * skew * np.exp(k * np.log(1 + z * z)) * z
    return y


g_and_k = Example(
    _g_and_k,
    _g_and_k_compiled,
    summaries.octiles(),
    lambda: [pm.Uniform(name, 0, 10) for name in "abgk"],
    truth={"a": 3.0, "b": 1.0, "g": 2.0, "k": 0.5},
    size=500,
)
"""The g-and-k law, which has a quantile function but no density, summarised by its octiles."""


@batched
def _mixture(rng: Generator, a: np.ndarray, size: tuple) -> np.ndarray:
    sign = 2 * rng.integers(2, size=size) - 1
    return a[:, None] * sign + np.sqrt(1 - a[:, None] ** 2) * rng.standard_normal(size)


@njit(cache=True)
def _mixture_compiled(rng: Generator, a: float, size: tuple) -> np.ndarray:
    sign = np.sign(rng.random(size) - 0.5)
    return a * sign + np.sqrt(1 - a * a) * rng.standard_normal(size)


mixture = Example(
    _mixture,
    _mixture_compiled,
    summaries.moments("mean", "variance"),
    lambda: [pm.Uniform("a", 0, 1)],
    truth={"a": 0.9},
    size=500,
)
"""Y = aS + e, with S = ±1 and e ~ N(0, 1 − a²). Its mean and variance do not depend on a."""
