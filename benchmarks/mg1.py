"""An M/G/1 queue, seen through the times between departures. The step was not tuned on it."""

import numpy as np
import pymc as pm
from numba import njit

import pymc_synlik as sl

LIMITS = {"least": (0, 10), "spread": (0, 10), "rate": (0.01, 0.5)}


@sl.batched
def simulate(rng, least, spread, rate, size):
    arrivals = rng.standard_exponential(size).cumsum(axis=1) / rate[:, None]
    services = least[:, None] + spread[:, None] * rng.random(size)
    work = services.cumsum(axis=1)
    departures = work + np.maximum.accumulate(arrivals - work + services, axis=1)
    return np.diff(departures, prepend=0)


@njit
def compiled(rng, least, spread, rate, size):
    gaps, arrival, departure = np.empty(size), 0.0, 0.0
    for i in range(len(gaps)):
        arrival += rng.standard_exponential() / rate
        gaps[i] = max(arrival - departure, 0) + least + spread * rng.random()
        departure += gaps[i]
    return gaps


mg1 = sl.examples.Example(
    simulate,
    compiled,
    sl.summaries.quantiles(np.arange(1, 10) / 10).of(np.log),
    lambda: [pm.Uniform(name, *limits) for name, limits in LIMITS.items()],
    truth={"least": 1.0, "spread": 4.0, "rate": 0.2},
    size=200,
)
