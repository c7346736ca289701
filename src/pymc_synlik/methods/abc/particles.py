"""Simulated points as a dict of arrays with one row each, and the choice of the nearest.

The columns are ``point``, ``summary`` and ``log_weight``, then ``distance``, and a random ``key``
that breaks ties.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_synlik.numerics.weights import systematic_resampling
from pymc_synlik.results.finding import Finding
from pymc_synlik.simulation.archive import Arrays


def size(rows: Arrays) -> int:
    return len(rows["point"]) if rows else 0


def take(rows: Arrays, index: np.ndarray | slice) -> Arrays:
    return {name: column[index] for name, column in rows.items()}


def join(parts: Sequence[Arrays]) -> Arrays:
    parts = [part for part in parts if part]
    if len(parts) < 2:
        return parts[0] if parts else {}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def within(rows: Arrays, tolerance: float) -> Arrays:
    """The rows no farther than `tolerance`. A failed simulation is never among them."""
    distance = rows["distance"]
    return take(rows, np.flatnonzero(distance <= min(tolerance, np.finfo(float).max)))


def nearest(rows: Arrays, count: int) -> Arrays:
    """The nearest `count` rows that did not fail, in their order. Ties are broken at random."""
    distance = rows["distance"]
    cut = np.partition(distance, count - 1)[count - 1] if count <= len(distance) else np.inf
    rows = within(rows, np.inf if np.isnan(cut) else cut)
    if size(rows) <= count:
        return rows
    return take(rows, np.sort(np.lexsort((rows["key"], rows["distance"]))[:count]))


def resample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions of as many equally weighted rows, by systematic resampling, in random order."""
    n = len(weights)
    if (weights == weights[0]).all():
        return np.arange(n)
    return rng.permutation(systematic_resampling(weights, rng))


def unprefixed(arrays: Arrays, group: str) -> Arrays:
    """One group of the state in a checkpoint of format 1."""
    return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{group}.")}


@dataclass
class Accepted:
    """What a sampler ends with. `details` are variables, and `settings` attributes, of ``abc``."""

    rows: Arrays
    tolerance: float
    acceptance_rate: float
    findings: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
