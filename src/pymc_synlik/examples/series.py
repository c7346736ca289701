"""Models of time series."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import njit
from numpy.random import Generator

from pymc_synlik import summaries
from pymc_synlik.examples.example import Example
from pymc_synlik.simulation.forms import batched


@batched
def _ma2(rng: Generator, theta1: np.ndarray, theta2: np.ndarray, size: tuple) -> np.ndarray:
    e = rng.standard_normal((size[0], size[1] + 2))
    return e[:, 2:] + theta1[:, None] * e[:, 1:-1] + theta2[:, None] * e[:, :-2]


@njit(cache=True)
def _ma2_compiled(rng: Generator, theta1: float, theta2: float, size: tuple) -> np.ndarray:
    y = np.empty(size)
    older, old = rng.standard_normal(), rng.standard_normal()
    for t in range(len(y)):
        new = rng.standard_normal()
        y[t] = new + theta1 * old + theta2 * older
        older, old = old, new
    return y


def _ma2_prior() -> list:
    theta1, theta2 = pm.Uniform("theta1", -2, 2), pm.Uniform("theta2", -1, 1)
    pm.Potential("invertible", pt.switch(abs(theta1) < 1 + theta2, 0, -np.inf))
    return [theta1, theta2]


ma2 = Example(
    _ma2, _ma2_compiled, None, _ma2_prior, {"theta1": 0.6, "theta2": 0.2}, size=50, n_sims=500
)
"""yₜ = eₜ + θ₁eₜ₋₁ + θ₂eₜ₋₂, uniform on the invertible triangle. The statistics are the series."""


@batched
def _ricker(
    rng: Generator, log_r: np.ndarray, sigma: np.ndarray, phi: np.ndarray, size: tuple
) -> np.ndarray:
    population = np.exp(log_r + sigma * rng.standard_normal(size[::-1]))  # So far, its growth.
    previous = np.ones(size[0])
    for current in population:
        current *= previous * np.exp(-previous)
        previous = current
    return rng.poisson(phi[:, None] * population.T)


@njit(cache=True)
def _ricker_compiled(
    rng: Generator, log_r: float, sigma: float, phi: float, size: tuple
) -> np.ndarray:
    log_n, n, y = 0.0, 1.0, np.empty(size, np.int64)
    for t, shock in enumerate(rng.standard_normal(size)):
        log_n += log_r - n + sigma * shock
        n = np.exp(log_n)
        y[t] = rng.poisson(phi * n)
    return y


ricker = Example(
    _ricker,
    _ricker_compiled,
    summaries.moments("mean")
    + summaries.frequencies([0], keep_all=True)
    + summaries.autocovariances(range(6))
    + summaries.autoregression(1, degree=2, power=0.3, intercept=False),
    lambda: [pm.Uniform("log_r", 3, 5), pm.Uniform("sigma", 0, 0.8), pm.Uniform("phi", 4, 20)],
    truth={"log_r": 3.8, "sigma": 0.3, "phi": 10.0},
    size=100,
)
"""Nₜ = r Nₜ₋₁ exp(−Nₜ₋₁ + σeₜ) from N₀ = 1, seen as Poisson(φNₜ) counts (Wood 2010)."""
