"""The Ricker model with a prior on log σ, whose posterior has a long left tail."""

import numpy as np
import pymc as pm
from numba import njit

import pymc_synlik as sl

LIMITS = {"log_r": (3, 5), "log_sigma": (-3, 0), "log_phi": (1.4, 3)}
_ricker = sl.examples.ricker.compiled


@sl.batched
def simulate(rng, log_r, log_sigma, log_phi, size):
    return sl.examples.ricker.simulator(rng, log_r, np.exp(log_sigma), np.exp(log_phi), size)


@njit
def compiled(rng, log_r, log_sigma, log_phi, size):
    return _ricker(rng, log_r, np.exp(log_sigma), np.exp(log_phi), size)


ricker_tail = sl.examples.Example(
    simulate,
    compiled,
    sl.examples.ricker.summary,
    lambda: [pm.Uniform(name, *limits) for name, limits in LIMITS.items()],
    truth={"log_r": 3.8, "log_sigma": -1.2, "log_phi": 2.3},
    size=100,
)
