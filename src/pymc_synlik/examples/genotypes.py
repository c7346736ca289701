"""The spread and mutation of tuberculosis (Tanaka, Francis, Luciani and Sisson 2006).

Each case transmits at the rate α, ends at the rate δ, and mutates to a new genotype at the rate τ.
When there are 10,000 cases, 473 are sampled, and the data are the sizes of their genotypes'
clusters. An outbreak that dies out starts again.
"""

import numpy as np
import pymc as pm
from numba import njit
from numpy.random import Generator

from pymc_synlik.examples.example import Example

_CASES, _SAMPLED = 10_000, 473

san_francisco = np.repeat([30, 23, 15, 10, 8, 5, 4, 3, 2, 1], [1, 1, 1, 1, 1, 2, 4, 13, 20, 282])
"""The clusters among 473 isolates from San Francisco, as Tanaka et al. (2006) analysed them."""


@njit(cache=True)
def _clusters(
    rng: Generator, net_rate: float, death_share: float, mutation_rate: float, size: tuple
) -> np.ndarray:
    alpha = net_rate / (1 - death_share)
    delta, genotypes = alpha - net_rate, np.zeros(_CASES, np.int64)
    n_cases = n_genotypes = 1
    while n_cases < _CASES:
        case, event = int(rng.random() * n_cases), rng.random() * (alpha + delta + mutation_rate)
        if event < alpha:
            genotypes[n_cases] = genotypes[case]
            n_cases += 1
        elif event >= alpha + delta:
            genotypes[case] = n_genotypes
            n_genotypes += 1
        elif n_cases > 1:  # The last case would start a new outbreak, so it may as well stay.
            n_cases -= 1
            genotypes[case] = genotypes[n_cases]
    for i in range(_SAMPLED):  # The first steps of a Fisher–Yates shuffle.
        j = i + int(rng.random() * (_CASES - i))
        genotypes[i], genotypes[j] = genotypes[j], genotypes[i]
    sizes = np.bincount(genotypes[:_SAMPLED])
    return np.sort(sizes[sizes > 0])[::-1].copy()


def _diversity(sizes: np.ndarray) -> dict[str, float]:
    n = sizes.sum()
    return {"genotypes": len(sizes) / n, "log_homozygosity": np.log(((sizes / n) ** 2).sum())}


def _prior() -> list:
    net_rate = pm.Uniform("net_rate", 0.05, 2)
    death_share = pm.Uniform("death_share", 0, 0.9)
    pm.Deterministic("doubling_time", np.log(2) / net_rate)
    return [net_rate, death_share, pm.TruncatedNormal("mutation_rate", 0.198, 0.06735, lower=0)]


tuberculosis = Example(
    _clusters,
    _clusters,
    _diversity,
    _prior,
    truth={"net_rate": 0.69, "death_share": 0.3, "mutation_rate": 0.198},
    size=len(san_francisco),
    ragged=True,
)
"""Cluster sizes, whose number varies. `san_francisco` holds real data for it.

The parameters are the net transmission rate α − δ, δ/α and τ, with rates by the year. The
statistics are the genotypes for each isolate, and the log of the chance that two isolates
share one.
"""
