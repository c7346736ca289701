"""What `distance` means in an ABC run, and how a result records it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.samples.energy import Energy
from pymc_synlik.distances.samples.mmd import MMD
from pymc_synlik.distances.samples.wasserstein import Wasserstein
from pymc_synlik.distances.summaries import (
    Distance,
    Quadratic,
    check_distance,
    make_distance,
    plain_sd,
    reciprocal,
    robust_sd,
)
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.methods.fingerprint import code_hash, digest
from pymc_synlik.methods.matching.matcher import observed_sample
from pymc_synlik.model.problem import Problem

READY_SAMPLE_DISTANCES = {kind.name: kind for kind in (MMD, Energy, Wasserstein)}
# A first fit tries this many points in each of this many rounds.
_CANDIDATES, _ROUNDS = 4, 2


class Metric:
    """A user's `distance`, bound to a model.

    Attributes
    ----------
    name : str
    distance : Distance or None
        None for whole samples, and until `fit` or `restore` if it depends on simulations.
    """

    def __init__(self, problem: Problem, option: Any) -> None:
        self.problem, self.option = problem, option
        self.is_raw = isinstance(option, SampleDistance)
        self.needs_noise = isinstance(option, str) and option in ("scaled", "mahalanobis")
        self.adapts = self.needs_noise or (isinstance(option, str) and option == "mad")
        self.distance: Distance | None = None
        if self.is_raw:
            sample = observed_sample(problem)
            self._measure, self._shape = option.to(sample), sample.shape
        else:
            check_distance(option, len(problem.observed))
        if not (self.is_raw or self.adapts):
            self._make(option, np.empty(0), np.empty(0))
        self.name = option if self.adapts else (self.distance or option).name

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        """The distance of each row, which is NaN or infinite where the simulation failed."""
        with np.errstate(all="ignore"):
            if self.distance is None:
                return self._measure(summaries.reshape(-1, *self._shape))
            return self.distance(summaries)

    @property
    def is_ready(self) -> bool:
        return self.is_raw or self.distance is not None

    @property
    def root(self) -> np.ndarray | None:
        """A, or its diagonal, if the distance is ‖A(S − s)‖."""
        return self.distance.root if isinstance(self.distance, Quadratic) else None

    def noise_cost(self, budget: int) -> int:
        """The simulations that one `fit` takes."""
        if not self.needs_noise:
            return 0
        least = 8 * len(self.problem.observed) if self.option == "mahalanobis" else 0
        return int(max(np.clip(budget // 50, 48, 1000), least + 48))

    def fit(self, rows: Arrays, problem: Problem, cost: int) -> None:
        """Set the weights, from rows that were simulated and `cost` more simulations."""
        ok = np.isfinite(rows["summary"]).all(axis=1)
        if not ok.any():
            raise ValueError(
                f"The first {len(ok):,} simulations all failed: they gave no finite summary. "
                "Narrow the prior to where the simulator works, or raise budget."
            )
        thetas, summaries = rows["point"][ok][:, problem.positions], rows["summary"][ok]
        noise = first_fit(problem, thetas, summaries, cost)[1] if self.needs_noise else summaries
        self._make(self.option, noise, summaries)

    def improvise(self, rows: Arrays) -> None:
        """Become the distance ``"mad"``, which needs no more simulations, if any succeeded."""
        if len(good := successes(rows["summary"])):
            self.name = "mad"
            self._make("mad", good, good)

    def state(self) -> Arrays:
        return {"root": self.root} if self.adapts and self.root is not None else {}

    def restore(self, state: Arrays) -> None:
        if state:
            self.distance = Quadratic(self.name, self.problem.observed, state["root"])

    def identity(self) -> list:
        """Tells this distance from any other, in any process."""
        if not callable(self.option):
            return [self.name, None if self.adapts else digest(self.root)]
        if self.is_raw:
            probe = observed_sample(self.problem).reshape(1, -1)
            code = code_hash(self.option.measure)
        else:
            probe, code = self.problem.observed[None], code_hash(self.option)
        return [self.name, code, digest(self(1.1 * probe + 0.1)), digest(self.options())]

    def options(self) -> dict[str, Any] | None:
        """The arguments that rebuild a ready distance between samples, if they can be stored."""
        if type(self.option) not in READY_SAMPLE_DISTANCES.values():
            return None
        values = {f.name: getattr(self.option, f.name) for f in dataclasses.fields(self.option)}
        if any(map(callable, values.values())):
            return None
        return {name: np.asarray(value).tolist() for name, value in values.items()}

    def _make(self, option: Any, noise: np.ndarray, spread: np.ndarray) -> None:
        observed, names = self.problem.observed, self.problem.names
        self.distance = make_distance(option, observed, names, lambda: noise, lambda: spread)


def first_fit(
    problem: Problem,
    thetas: np.ndarray,
    summaries: np.ndarray,
    cost: int,
    distance: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The best of `thetas`, and successful simulations there, for `cost` simulations in all.

    A row may be near by luck, above all where noise is large, so the nearest few are simulated
    again and judged by their means. Without `distance`, each statistic is measured in its spread
    over the rows at first, and then in its noise at the best point so far. Units never matter.
    """
    n = int(np.clip(cost // (4 * _CANDIDATES * _ROUNDS), 3, 32))
    scale, tried = robust_sd(summaries), dict[int, np.ndarray]()

    def measure(rows: np.ndarray) -> np.ndarray:
        return (distance or Quadratic("scaled", problem.observed, reciprocal(scale)))(rows)

    def misfit(i: int) -> float:
        return float(measure(tried[i].mean(axis=0))) if len(tried[i]) > 1 else np.inf

    for _ in range(_ROUNDS):
        order = np.argsort(measure(summaries), kind="stable")[: _CANDIDATES * _ROUNDS].tolist()
        for i in [i for i in order if i not in tried][:_CANDIDATES]:
            tried[i] = successes(problem.replicate(thetas[i], n, problem.new_seed()))
        best = min(tried, key=misfit)
        scale = np.where((sd := plain_sd(tried[best])) > 0, sd, scale)
    rest = problem.replicate(thetas[best], cost - n * len(tried), problem.new_seed())
    return thetas[best], np.concatenate([tried[best], successes(rest)])
