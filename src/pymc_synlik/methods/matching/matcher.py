"""Bind the search to a model: its set, its simulations and the meaning of each distance."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cached_property

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pymc_synlik.distances.choices import (
    BetweenSummaries,
    DistanceChoice,
    Reference,
    SyntheticDistance,
    first_fit,
)
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.summaries import Distance
from pymc_synlik.methods.matching.estimates import Values, standard_errors
from pymc_synlik.methods.matching.observed_cov import KnownNoise
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.spread import (
    independent_columns,
    successes,
)
from pymc_synlik.search.binding_function import BindingFunction, Box
from pymc_synlik.search.minimise import Effort, Minimum, Search
from pymc_synlik.search.objectives import MeanDistance, Objective, Synthetic, WholeSample
from pymc_synlik.simulation.budget import Simulates
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.seeds import new_seed


def read_model(
    model: pm.Model | None,
    distance: DistanceChoice,
    executor: Executor | None,
    has_own_covariance: bool = False,
) -> Problem:
    """The model as `distance` needs it: summaries, or whole data sets."""
    raw = isinstance(distance, SampleDistance)
    problem = Problem(model, executor, raw=raw, has_own_covariance=has_own_covariance)
    if raw and (len(problem.engines) > 1 or observed_sample(problem).ndim not in (1, 2)):
        raise ValueError(
            f"{type(distance).__name__} compares whole samples, so it needs a model with one "
            "simulator whose data have one draw in each row, of shape (n,) or (n, q)."
        )
    if isinstance(distance, BetweenSummaries) and distance.weights_from is None:
        distance.bind(
            Reference(problem.observed, problem.names)
        )  # Refuses weights that do not fit.
    return problem


def observed_sample(problem: Problem) -> np.ndarray:
    return problem.engines[0].pipeline.sample.astype(float)


class Matcher:
    """A search over a model's parameters.

    Parameters
    ----------
    simulator : Simulates
        A run or an emulator. The search plans its work by what is left of its budget.
    observed : ndarray, optional
        The summary to match, if not the observed one.
    known_binding : callable, optional
        b(θ), to use in place of simulation.
    known_noise : KnownNoise, optional
        The noise of the observed summary, to use in place of the simulations' own.
    hints : ndarray, optional
        Points θ that are worth trying, the likeliest first.
    thorough : bool
        Whether to try twice as many points and descents.
    forgiving : bool
        Whether a point at which the simulator raises merely counts as failed.
    """

    def __init__(
        self,
        problem: Problem,
        region: Region,
        simulator: Simulates,
        rng: np.random.Generator,
        *,
        observed: np.ndarray | None = None,
        known_binding: Callable[[np.ndarray], np.ndarray] | None = None,
        known_noise: KnownNoise | None = None,
        hints: np.ndarray | None = None,
        thorough: bool = False,
        forgiving: bool = False,
    ) -> None:
        self.problem, self.region, self.simulator, self.rng = problem, region, simulator, rng
        self.observed = problem.observed if observed is None else observed
        self.budget, self.known_noise, seed = simulator.budget, known_noise, new_seed(rng)

        def simulate(searched: np.ndarray, n: int) -> np.ndarray:
            theta = region.expand(searched)
            if known_binding is not None:
                return known_binding(theta)[None]
            try:
                return simulator.replicate(theta, n, seed)
            except SimulatorError:
                if not forgiving:
                    raise
                return np.full((n, 1), np.nan)

        self.binding = BindingFunction(
            simulate,
            region.box,
            exact=known_binding is not None,
            describe=_describer(observed_sample(problem)) if problem.is_raw else None,
            budget=self.budget,
            known_cov=None if known_noise is None else known_noise.cov,
        )
        effort = self._effort(len(region.searched), thorough)
        guesses = region.draws[:0] if hints is None else hints[:, region.searched]
        tried = np.vstack([guesses, region.draws[: effort.design_points // 3]])
        self.search = Search(self.binding, effort, tried, guesses[:1], rng)
        self.noise_sims = self.budget.each_of(12, max(1000, 20 * len(self.observed)), least=2)

    @property
    def box(self) -> Box:
        """The set as it now is. It starts as the region's, whose cuts a search may move."""
        return self.binding.box

    def objective(self, distance: DistanceChoice) -> Objective:
        """What there is to minimise under `distance`. May simulate, for a first fit."""
        if isinstance(distance, SampleDistance):
            sample = observed_sample(self.problem)
            return WholeSample(distance.name, distance.to(sample), sample.shape[1:])
        if self.binding.exact and (
            isinstance(distance, SyntheticDistance) or distance.needs_first_fit
        ):
            raise ValueError(
                f"The distance {distance.name!r} needs the summaries' covariance, which a known "
                "binding function does not give. Pass a weight matrix as the distance."
            )
        if isinstance(distance, SyntheticDistance):
            if not len(kept := independent_columns(successes(self.noise))):
                # Counts that are all 0 put the first fit where nothing varies.
                kept = independent_columns(self.search.spread)
            return Synthetic(self.observed, kept)
        reference = Reference(
            self.observed, self.problem.names, lambda: self.noise, self._prior_spread
        )
        return MeanDistance(distance.bind(reference))

    def errors(self, objective: Objective, minimum: Minimum) -> Values:
        """The Monte Carlo error of each element of θ*, that of estimated weights included."""
        variance, stencil = minimum.error**2, minimum.point.stencil
        if objective.name == "mahalanobis" and stencil is not None and self.known_noise is None:
            # A correlation that is off by 1/√n turns ε* sds of mismatch into ε*/√n sds of θ.
            root = objective.information_root(stencil) * stencil.spans
            sampling = np.linalg.pinv(root.T @ root).diagonal() * stencil.spans**2
            variance = variance + minimum.point.value**2 / len(self.noise) * sampling
        basis, theta = self.region.basis, self.region.expand(minimum.theta)
        return standard_errors(self.problem, theta, basis.T * variance @ basis)

    def fresh(self, searched: np.ndarray, n: int) -> np.ndarray:
        """Up to n simulations with random numbers of their own."""
        n = self.budget.each_of(1, n, least=2)
        return self.simulator.replicate(self.region.expand(searched), n, new_seed(self.rng))

    @cached_property
    def noise(self) -> np.ndarray:
        """A large batch of summaries at a first fit, from which weights are estimated."""
        if self.known_noise is not None:
            return self.known_noise.around(self.observed[None], self.noise_sims, self.rng)

        def best_under(distance: Distance, is_final: bool) -> tuple[np.ndarray, np.ndarray]:
            best = self.search.basins(MeanDistance(distance), None if is_final else 2)[0].local
            return best.theta, best.good if best.ok else self.search.spread[:0]

        spread = self.search.spread
        with self.budget.holding_back(0.85 * self.budget.left):
            theta, _ = first_fit(self.observed, spread, best_under)
        return self.fresh(theta, self.noise_sims)

    def _prior_spread(self) -> np.ndarray:
        draws = self.region.draws[self.region.box.allows(self.region.draws)]
        if self.binding.exact or not len(draws):
            means = [self.binding.simulate(theta, 1) for theta in draws[:2000]]
            return np.concatenate(means) if means else self.search.spread
        draws = draws[: self.budget.each_of(10, 4000, least=2)]
        return self.simulator.simulate(self.region.expand(draws), new_seed(self.rng))

    def _effort(self, p: int, thorough: bool) -> Effort:
        if self.binding.exact:
            return Effort(min(256 * p, 2048), 1, 24, 1)
        points = min((32 if thorough else 16) * (p + 1), 512)
        n_design, n_descent = (4, 16) if self.problem.is_raw else (16, 64)
        n_design = self.budget.each_of(20 * points, n_design, least=4)
        points = self.budget.each_of(10 * n_design, points, least=4)
        n_descent = self.budget.each_of(150 * (2 * p + 1), n_descent, least=8)
        return Effort(points, n_design, 8 if thorough else 4, n_descent)


def _describer(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Each column's mean, and its shares below the observed quartiles, for each data set."""
    table = sample.reshape(len(sample), -1)
    cuts, present = np.nanquantile(table, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0), ~np.isnan(table)

    def describe(flat: np.ndarray) -> np.ndarray:
        data = flat.reshape(len(flat), *table.shape)
        shares = [(data <= cut).mean(axis=1, where=present) for cut in cuts]
        return np.hstack([data.mean(axis=1, where=present), *shares])

    return describe


def as_summary(
    values: ArrayLike | Mapping[str, ArrayLike], names: list[str], what: str
) -> np.ndarray:
    """A user's value for each statistic, given as a vector or by name."""
    if isinstance(values, Mapping):
        stems = list(dict.fromkeys(name.partition("[")[0] for name in names))
        if set(values) not in (set(names), set(stems)):
            raise ValueError(f"{what} has the keys {list(values)}. Expected {stems}.")
        keys = names if set(values) == set(names) else stems
        values = np.concatenate([np.ravel(values[key]) for key in keys])
    vector = np.asarray(values, float).ravel()
    if len(vector) != len(names):
        raise ValueError(f"{what} has {len(vector)} numbers. Expected one for each of {names}.")
    return vector
