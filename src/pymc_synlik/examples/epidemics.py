"""Chain-binomial epidemics, each from one index case.

Each day, new infections ~ Binomial(S, 1 − (1 − β/N)^I) and recoveries ~ Binomial(I, γ).
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pymc as pm
from numba import njit
from numpy.random import Generator

from pymc_synlik import summaries
from pymc_synlik.examples.example import Example
from pymc_synlik.simulation.forms import batched

_SCHOOL, _HOUSEHOLD = 763, 8
_QUADRATIC = summaries.trend(2)

boarding_school = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])
"""Boys in bed with influenza on each day, of 763 (British Medical Journal, 1978)."""


def _days(
    rng: Generator, beta: np.ndarray, gamma: np.ndarray, n: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The susceptible and the infected on days 1, 2, … of many outbreaks."""
    susceptible, infected = np.full(beta.shape, n - 1), np.ones(beta.shape, np.int64)
    while True:
        new = rng.binomial(susceptible, 1 - (1 - beta / n) ** infected)
        susceptible, infected = susceptible - new, infected + new - rng.binomial(infected, gamma)
        yield susceptible, infected


@njit(cache=True)
def _next_day(
    rng: Generator, beta: float, gamma: float, n: int, susceptible: int, infected: int
) -> tuple[int, int]:
    new = rng.binomial(susceptible, 1 - (1 - beta / n) ** infected)
    return susceptible - new, infected + new - rng.binomial(infected, gamma)


def _school_prior() -> list:
    return [pm.Uniform("beta", 0.5, 5), pm.Uniform("gamma", 0.1, 1)]


@batched
def _prevalence(rng: Generator, beta: np.ndarray, gamma: np.ndarray, size: tuple) -> np.ndarray:
    return np.stack([i for _, i in islice(_days(rng, beta, gamma, _SCHOOL), size[1])], axis=1)


@njit(cache=True)
def _prevalence_compiled(rng: Generator, beta: float, gamma: float, size: tuple) -> np.ndarray:
    curve, susceptible, infected = np.empty(size, np.int64), _SCHOOL - 1, 1
    for day in range(len(curve)):
        susceptible, infected = _next_day(rng, beta, gamma, _SCHOOL, susceptible, infected)
        curve[day] = infected
    return curve


@batched
def _curve_shape(infected: np.ndarray) -> dict[str, np.ndarray]:
    logs = np.log1p(infected)
    level, slope, bend = _QUADRATIC.batch(logs).T  # Its time starts at 0, and days start at 1.
    quadratic = {"intercept": level - slope + bend, "slope": slope - 2 * bend, "curvature": bend}
    return quadratic | {"peak": logs.max(axis=1), "last": logs[:, -1]}


sir = Example(
    _prevalence,
    _prevalence_compiled,
    _curve_shape,
    _school_prior,
    truth={"beta": 2.0, "gamma": 0.5},
    size=14,
    given=batched(lambda infected: infected.max(axis=1) > 20),
)
"""The infected among 763 on days 1, 2, …, given that their peak passes 20.

The statistics are of log(I + 1): the coefficients of a quadratic in time, its peak and its last
value. For the auxiliary fit alone, pass ``summary=summaries.trend(2).of(np.log1p)``.
"""


@batched
def _cases(rng: Generator, beta: np.ndarray, gamma: np.ndarray, size: tuple) -> np.ndarray:
    days = islice(_days(rng, beta, gamma, _SCHOOL), size[1])
    return _SCHOOL - np.stack([s for s, _ in days], axis=1)


@njit(cache=True)
def _cases_compiled(rng: Generator, beta: float, gamma: float, size: tuple) -> np.ndarray:
    cases, susceptible, infected = np.empty(size, np.int64), _SCHOOL - 1, 1
    for day in range(len(cases)):
        susceptible, infected = _next_day(rng, beta, gamma, _SCHOOL, susceptible, infected)
        cases[day] = _SCHOOL - susceptible
    return cases


@batched
def _size_and_growth(cases: np.ndarray) -> dict[str, np.ndarray]:
    return {"final_size": cases[:, -1], "growth_rate": np.log(cases[:, 5]) / 6}


sir_cases = Example(
    _cases,
    _cases_compiled,
    _size_and_growth,
    _school_prior,
    truth={"beta": 1.2, "gamma": 0.5},
    size=60,
    given=batched(lambda cases: cases[:, -1] > 40),
)
"""The same outbreak as cumulative cases, given that they pass 40.

The statistics are the final size and the growth rate over the first six days.
"""


@batched
def _households(rng: Generator, beta: np.ndarray, gamma: np.ndarray, size: tuple) -> np.ndarray:
    days = _days(rng, np.broadcast_to(beta[:, None], size), gamma[:, None], _HOUSEHOLD)
    return next(_HOUSEHOLD - s for s, i in days if not (s * i).any())


@njit(cache=True)
def _households_compiled(rng: Generator, beta: float, gamma: float, size: tuple) -> np.ndarray:
    final_sizes = np.empty(size, np.int64)
    for home in range(len(final_sizes)):
        susceptible, infected = _HOUSEHOLD - 1, 1
        while susceptible and infected:
            susceptible, infected = _next_day(rng, beta, gamma, _HOUSEHOLD, susceptible, infected)
        final_sizes[home] = _HOUSEHOLD - susceptible
    return final_sizes


households = Example(
    _households,
    _households_compiled,
    summaries.frequencies(range(1, _HOUSEHOLD + 1)),
    lambda: [pm.Uniform("beta", 0.1, 4), 0.5],
    truth={"beta": 1.25, "gamma": 0.5},
    size=300,
)
"""How many were ever infected in each household of 8. The prior fixes γ at 0.5."""
