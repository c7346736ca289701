"""Eight tasks of Lueckmann et al. (2021), "Benchmarking simulation-based inference", appendix T.

Each is a prior on a vector `theta` and a simulator of the statistics, with no summary of ours.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from numba import njit
from scipy.special import expit

import pymc_synlik as sl


class Task(NamedTuple):
    prior: Callable
    simulate: Callable

    def model(self, observed):
        simulator = sl.batched(lambda rng, theta, size: self.simulate(rng, theta))
        with pm.Model() as model:
            sl.SyntheticLikelihood("y", simulator, self.prior(), observed=observed)
        return model


def uniform(limit, size):
    return lambda: pm.Uniform("theta", -limit, limit, shape=size)


def gaussian_linear(rng, theta):
    return rng.normal(theta, np.sqrt(0.1))


def gaussian_mixture(rng, theta):
    return rng.normal(theta, rng.choice([1, 0.1], (len(theta), 1)))


def two_moons(rng, theta):
    a, b = theta.T
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(a)), rng.normal(0.1, 0.01, len(a))
    x = radius * np.cos(angle) + 0.25 - np.abs(a + b) / np.sqrt(2)
    return np.column_stack([x, radius * np.sin(angle) + (b - a) / np.sqrt(2)])


def slcp(rng, theta):
    """Four points of a bivariate normal law, with 1e-6 added to each variance."""
    mean_x, mean_y, root_x, root_y, link = theta.T[:, :, None]
    sd_x, sd_y = np.sqrt(root_x**4 + 1e-6), np.sqrt(root_y**4 + 1e-6)
    rho = np.tanh(link) * (root_x * root_y) ** 2 / (sd_x * sd_y)
    u, v = rng.standard_normal((2, len(theta), 4))
    x, y = mean_x + sd_x * u, mean_y + sd_y * (rho * u + np.sqrt(1 - rho**2) * v)
    return np.stack([x, y], axis=2).reshape(-1, 8)


# The stimulus is white noise, frozen by the benchmark's seed. Columns are an offset and nine lags.
STIMULUS = np.random.RandomState(42).randn(100)
LAGS = np.column_stack([np.ones(100), *(np.r_[np.zeros(k), STIMULUS[: 100 - k]] for k in range(9))])


def smooth_filter():
    difference = np.eye(9) - np.eye(9, k=-1)
    roughness = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.zeros((10, 10))
    precision[0, 0], precision[1:, 1:] = 0.5, roughness.T @ roughness
    return pm.MvNormal("theta", np.zeros(10), np.linalg.inv(precision))


def bernoulli_glm(rng, theta):
    return (rng.random((len(theta), 100)) < expit(theta @ LAGS.T)) @ LAGS


@njit(cache=True, fastmath=True)
def solve(rates, first, second, step, steps_between):
    """x' = ax − bxy and y' = −cy + dxy at ten times, by the classical Runge–Kutta method."""
    a, b, c, d = rates
    x, y = np.full(len(a), first), np.full(len(a), second)
    path = np.empty((2, 10, len(a)))
    for time in range(10):
        path[0, time], path[1, time] = x, y
        for _ in range(steps_between):
            for i in range(len(a)):
                u, v, dx, dy = x[i], y[i], 0.0, 0.0
                for weight, ahead in ((1.0, 0.5), (2.0, 0.5), (2.0, 1.0), (1.0, 0.0)):
                    du, dv = u * (a[i] - b[i] * v), v * (d[i] * u - c[i])
                    dx, dy = dx + weight * du, dy + weight * dv
                    u, v = x[i] + ahead * step * du, y[i] + ahead * step * dv
                x[i], y[i] = x[i] + step * dx / 6, y[i] + step * dy / 6
    return path


def sir(rng, theta):
    """The infected among 1,000 tested on every 17th day, from one case in a million."""
    beta, gamma = theta.T
    infected = solve(np.array([0 * beta, beta, gamma, beta]), 1 - 1e-6, 1e-6, 0.25, 68)[1]
    return rng.binomial(1000, infected.T.clip(0, 1))


def lotka_volterra(rng, theta):
    path = solve(np.ascontiguousarray(theta.T), 30.0, 1.0, 0.03, 70).reshape(20, -1).T
    return rng.lognormal(np.log(path.clip(1e-10, 1e4)), 0.1)


TASKS = {
    "gaussian_linear": Task(lambda: pm.Normal("theta", 0, 0.1**0.5, shape=10), gaussian_linear),
    "gaussian_linear_uniform": Task(uniform(1, 10), gaussian_linear),
    "gaussian_mixture": Task(uniform(10, 2), gaussian_mixture),
    "two_moons": Task(uniform(1, 2), two_moons),
    "slcp": Task(uniform(3, 5), slcp),
    "bernoulli_glm": Task(smooth_filter, bernoulli_glm),
    "sir": Task(lambda: pm.LogNormal("theta", np.log([0.4, 0.125]), [0.5, 0.2]), sir),
    "lotka_volterra": Task(
        lambda: pm.LogNormal("theta", [-0.125, -3, -0.125, -3], 0.5), lotka_volterra
    ),
}
