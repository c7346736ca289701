"""Seeds: every simulation has a 64-bit seed of its own.

A simulation's noise therefore does not depend on how work is divided, and two simulations with
one seed share their random numbers even if the simulations before them drew different amounts.
"""

import threading
from hashlib import blake2b

import numpy as np
from numba import njit

from pymc_synlik.numerics.numpy_internals import state_words

# A seed and a count: that many simulations, with consecutive seeds.
type SeedRange = tuple[int, int]


def derive_seed(*labels: object) -> int:
    """Hash Python ints and strings to a seed, with room left for consecutive ones."""
    return int.from_bytes(blake2b(repr(labels).encode(), digest_size=8).digest()) >> 2


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def split_runs(runs: list[SeedRange], most: int) -> list[SeedRange]:
    """The same seeds in the same order, in runs of at most `most`."""
    return [(seed + i, min(most, n - i)) for seed, n in runs for i in range(0, n, most)]


@njit(cache=True)
def _mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(cache=True)
def reseed(state: np.ndarray, seed: int) -> None:
    """Restart the `Noise` whose `state` this is."""
    z = _mix(np.uint64(seed))
    for word in range(3):
        z += np.uint64(0x9E3779B97F4A7C15)
        state[word] = _mix(z)
    state[3] = 1  # The counter.
    state[4] = 0  # No 32-bit half is left over from an earlier draw.


class _SpawnFromStream(np.random.SeedSequence):
    """Makes `rng.spawn` follow the current seed and not the generator's history."""

    source: np.random.Generator

    def spawn(self, n_children: int) -> list:
        return np.random.SeedSequence(int(self.source.integers(2**63))).spawn(n_children)


class Noise:
    """A generator with a writable view of its state.

    A new generator costs 10 µs, more than many simulations. Writing the five words of an SFC64
    state costs nanoseconds and works inside a Numba loop. A test pins the layout.
    """

    def __init__(self) -> None:
        sequence = _SpawnFromStream(0)
        bits = np.random.SFC64(sequence)
        self.rng = sequence.source = np.random.Generator(bits)
        self.state = state_words(bits)

    def start(self, seed: int) -> np.random.Generator:
        reseed(self.state, seed)
        return self.rng

    @property
    def used(self) -> bool:
        """Whether anything was drawn since the last start."""
        return bool(self.state[3] > 1)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.noise = Noise()


this_thread = _PerThread()
