"""A distance in an ABC run: its weights as they are learnt, and how a result records it."""

import dataclasses
from typing import Any

import numpy as np

from pymc_synlik.distances.choices import (
    NAMED,
    READY_SAMPLE_DISTANCES,
    BetweenSummaries,
    Reference,
    first_fit,
)
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.summaries import Distance, Quadratic
from pymc_synlik.methods.fingerprint import code_hash, digest
from pymc_synlik.methods.matching.matcher import observed_sample
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics import regression
from pymc_synlik.numerics.spread import reciprocal, robust_sd, successes
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.seeds import new_seed

# A first fit tries this many points in each of its two rounds.
_CANDIDATES = 4


class Metric:
    """A user's `distance`, bound to a model.

    Attributes
    ----------
    name : str
    distance : Distance or None
        None for whole samples, and until `fit` or `restore` if its weights come from simulations.
    adapts, needs_noise : bool
        Whether they do, and whether they come from a first fit.
    """

    def __init__(self, problem: Problem, choice: BetweenSummaries | SampleDistance) -> None:
        self.problem, self.choice, self.name = problem, choice, choice.name
        self.is_raw, self.adapts, self.needs_noise = problem.is_raw, False, False
        self.distance: Distance | None = None
        if isinstance(choice, SampleDistance):
            sample = observed_sample(problem)
            self._measure, self._shape = choice.to(sample), sample.shape
        elif choice.weights_from is None:
            self.distance = choice.bind(Reference(problem.observed, problem.names))
        else:
            self.adapts, self.needs_noise = True, choice.needs_first_fit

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
        if isinstance(self.choice, SampleDistance) or not self.needs_noise:
            return 0
        least = 8 * len(self.problem.observed) if self.choice.weights_from == "covariance" else 0
        return int(max(np.clip(budget // 50, 48, 1000), least + 48))

    def fit(self, rows: Arrays, run: Run, rng: np.random.Generator, cost: int) -> None:
        """Set the weights, from rows that were simulated and `cost` more simulations."""
        assert isinstance(self.choice, BetweenSummaries)
        ok = np.isfinite(rows["summary"]).all(axis=1)
        if not ok.any():
            raise ValueError(
                f"The first {len(ok):,} simulations all failed: they gave no finite summary. "
                "Narrow the prior to where the simulator works, or raise budget."
            )
        thetas, summaries = rows["point"][ok][:, self.problem.positions], rows["summary"][ok]
        noise = best_row(run, rng, thetas, summaries, cost)[1] if self.needs_noise else summaries
        self._bind(self.choice, noise, summaries)

    def improvise(self, rows: Arrays) -> None:
        """Become the distance ``"mad"``, which needs no more simulations, if any succeeded."""
        if len(good := successes(rows["summary"])):
            self.name = "mad"
            self._bind(NAMED["mad"], good, good)

    def restore(self, state: Arrays) -> None:
        """Take the weights from the state in a checkpoint of format 1."""
        if state:
            self.distance = Quadratic(self.name, self.problem.observed, state["root"])

    def identity(self) -> list:
        """Tells this distance from any other, in any process."""
        if isinstance(self.choice, SampleDistance):
            probe, code = (
                observed_sample(self.problem).reshape(1, -1),
                code_hash(self.choice.measure),
            )
        elif self.choice.function is not None:
            probe, code = self.problem.observed[None], code_hash(self.choice.function)
        else:
            return [self.name, None if self.adapts else digest(self.root)]
        return [self.name, code, digest(self(1.1 * probe + 0.1)), digest(self.options())]

    def options(self) -> dict[str, Any] | None:
        """The arguments that rebuild a ready distance between samples, if they can be stored."""
        if type(self.choice) not in READY_SAMPLE_DISTANCES.values():
            return None
        fields = dataclasses.fields(self.choice)  # type: ignore[arg-type]
        values = {field.name: getattr(self.choice, field.name) for field in fields}
        if any(map(callable, values.values())):
            return None
        return {name: np.asarray(value).tolist() for name, value in values.items()}

    def _bind(self, choice: BetweenSummaries, noise: np.ndarray, spread: np.ndarray) -> None:
        observed, names = self.problem.observed, self.problem.names
        self.distance = choice.bind(Reference(observed, names, lambda: noise, lambda: spread))


def best_row(
    run: Run,
    rng: np.random.Generator,
    thetas: np.ndarray,
    summaries: np.ndarray,
    cost: int,
    distance: Distance | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A `first_fit` among `thetas`, and successful simulations there, for `cost` of them in all.

    A row may be near by luck, above all where noise is large, so the nearest few are simulated
    again and judged by their means. With a cost of 0, their neighbours in the table stand in.
    """
    n, tried = int(np.clip(cost // (8 * _CANDIDATES), 3, 32)), dict[int, np.ndarray]()

    def again(i: int) -> np.ndarray:
        if not cost:
            return _from_neighbours(thetas, summaries, i)
        return successes(run.replicate(thetas[i], n, new_seed(rng)))

    def best_index(measure: Distance) -> int:
        order = np.argsort(measure(summaries), kind="stable")[: 2 * _CANDIDATES].tolist()
        tried.update((i, again(i)) for i in [i for i in order if i not in tried][:_CANDIDATES])
        misfits = {i: measure(x.mean(axis=0)) if len(x) > 1 else np.inf for i, x in tried.items()}
        return min(tried, key=lambda i: float(misfits[i]))

    def best_under(scaled: Distance, is_final: bool) -> tuple[np.ndarray, np.ndarray]:
        best = best_index(distance or scaled)
        return thetas[best], tried[best]

    theta, noise = first_fit(run.problem.observed, summaries, best_under)
    if cost:
        rest = run.replicate(theta, cost - n * len(tried), new_seed(rng))
        noise = np.concatenate([noise, successes(rest)])
    return theta, noise


def _from_neighbours(thetas: np.ndarray, summaries: np.ndarray, i: int) -> np.ndarray:
    """The summaries of the rows nearest to row i in θ, moved to its θ along a fitted line."""
    p, d = thetas.shape[1], summaries.shape[1]
    gaps = (thetas - thetas[i]) * reciprocal(robust_sd(thetas))
    near = np.argsort((gaps**2).sum(axis=1))[: max(100, 20 * p, 8 * d)]
    line = regression.linear(thetas[near], summaries[near], np.ones(len(near)))
    return summaries[near] - line(thetas[near]) + line(thetas[[i]])
