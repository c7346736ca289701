"""Bind the search to a model: its set, its simulations and the meaning of each distance."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.summaries import (
    Quadratic,
    check_distance,
    independent_columns,
    make_distance,
    plain_sd,
    reciprocal,
    robust_sd,
)
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.methods.matching.estimates import Values, standard_errors
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.search.binding_function import BindingFunction, Box
from pymc_synlik.search.minimise import Effort, Minimum, Search
from pymc_synlik.search.objectives import MeanDistance, Objective, Synthetic, WholeSample
from pymc_synlik.simulation.data import as_data_set
from pymc_synlik.simulation.errors import SimulatorError


def read_model(
    model: pm.Model | None, distance: Any, random_seed: Any, executor: Executor | None
) -> Problem:
    """The model as `distance` needs it: summaries, or whole data sets."""
    is_raw = isinstance(distance, SampleDistance)
    problem = Problem(model, random_seed, executor, raw=is_raw)
    if is_raw and (len(problem.engines) > 1 or problem.engines[0].data.ndim not in (1, 2)):
        raise ValueError(
            f"{type(distance).__name__} compares whole samples, so it needs a model with one "
            "simulator whose data have one draw in each row, of shape (n,) or (n, q)."
        )
    return problem


def observed_sample(problem: Problem) -> np.ndarray:
    return as_data_set(problem.engines[0].data).astype(float)


class Matcher:
    """A search over a model's parameters.

    Parameters
    ----------
    observed : ndarray, optional
        The summary to match, if not the observed one.
    known_binding : callable, optional
        b(θ), to use in place of simulation.
    allowance : float
        The simulations that all its work may take.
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
        observed: np.ndarray | None = None,
        known_binding: Callable[[np.ndarray], np.ndarray] | None = None,
        allowance: float = np.inf,
        hints: np.ndarray | None = None,
        thorough: bool = True,
        forgiving: bool = False,
    ) -> None:
        self.problem, self.region = problem, region
        self.observed = problem.observed if observed is None else observed
        self.is_raw, seed = problem.engines[0].pipeline.raw, problem.new_seed()

        def simulate(searched: np.ndarray, n: int) -> np.ndarray:
            theta = region.expand(searched)
            try:
                return (
                    problem.replicate(theta, n, seed)
                    if known_binding is None
                    else known_binding(theta)[None]
                )
            except SimulatorError:
                if not forgiving:
                    raise
                return np.full((n, 1), np.nan)

        describe = _describer(observed_sample(problem)) if self.is_raw else None
        self.binding = BindingFunction(
            simulate, region.box, known_binding is not None, describe, allowance
        )
        effort = self._effort(len(region.searched), thorough)
        guesses = region.draws[:0] if hints is None else hints[:, region.searched]
        tried = np.vstack([guesses, region.draws[: effort.design_points // 3]])
        self.search = Search(self.binding, effort, tried, guesses[:1], problem.rng)
        self.noise_sims = int(min(max(1000, 20 * len(self.observed)), allowance / 12))

    @property
    def box(self) -> Box:
        """The set as it now is. It starts as the region's, whose cuts a search may move."""
        return self.binding.box

    def objective(self, distance: Any) -> Objective:
        """What `distance` means for this model. May simulate, for a first fit."""
        if isinstance(distance, SampleDistance):
            sample = observed_sample(self.problem)
            return WholeSample(distance.name, distance.to(sample), sample.shape[1:])
        check_distance(distance, len(self.observed), also=["synthetic"])
        needs_noise = isinstance(distance, str) and distance in (
            "scaled",
            "mahalanobis",
            "synthetic",
        )
        if needs_noise and self.binding.exact:
            raise ValueError(
                f"The distance {distance!r} needs the summaries' covariance, which a known "
                "binding function does not give. Pass a weight matrix as the distance."
            )
        if isinstance(distance, str) and distance == "synthetic":
            kept = independent_columns(successes(self.noise))
            # Counts that are all 0 put the first fit where nothing varies.
            return Synthetic(
                self.observed, kept if len(kept) else independent_columns(self.search.spread)
            )
        names, noise, spread = self.problem.names, lambda: self.noise, self._prior_spread
        return MeanDistance(make_distance(distance, self.observed, names, noise, spread))

    def errors(self, objective: Objective, minimum: Minimum) -> Values:
        """The Monte Carlo error of each element of θ*, that of estimated weights included."""
        variance, stencil = minimum.error**2, minimum.point.stencil
        if objective.name == "mahalanobis" and stencil is not None:
            # A correlation that is off by 1/√n turns ε* sds of mismatch into ε*/√n sds of θ.
            root = objective.information_root(stencil) * stencil.spans
            sampling = np.linalg.pinv(root.T @ root).diagonal() * stencil.spans**2
            variance = variance + minimum.point.value**2 / len(self.noise) * sampling
        basis, theta = self.region.basis, self.region.expand(minimum.theta)
        return standard_errors(self.problem, theta, basis.T * variance @ basis)

    def fresh(self, searched: np.ndarray, n: int) -> np.ndarray:
        """Simulations with random numbers of their own, within the allowance."""
        n = int(min(n, self.binding.allowance))
        self.binding.allowance -= n
        return self.problem.replicate(self.region.expand(searched), n, self.problem.new_seed())

    @cached_property
    def first_fit(self) -> np.ndarray:
        """A rough fit that no choice of units affects.

        Statistics are scaled by their spread over the set, then by their noise at that fit.
        """
        binding, scale = self.binding, robust_sd(self.search.spread)
        with binding.holding_back(0.85 * binding.allowance):
            for starts in (2, None):
                distance = Quadratic("scaled", self.observed, reciprocal(scale))
                best = self.search.basins(MeanDistance(distance), starts)[0].local
                sd = plain_sd(best.good) if best.ok else scale
                scale = np.where(sd > 0, sd, scale)
        return best.theta

    @cached_property
    def noise(self) -> np.ndarray:
        """A large batch of summaries at the first fit, from which weights are estimated."""
        return self.fresh(self.first_fit, self.noise_sims)

    def _prior_spread(self) -> np.ndarray:
        draws = self.region.draws[self.region.box.allows(self.region.draws)]
        if self.binding.exact or not len(draws):
            means = [self.binding.simulate(theta, 1) for theta in draws[:2000]]
            return np.concatenate(means) if means else self.search.spread
        draws = draws[: int(min(4000, self.binding.allowance / 10))]
        self.binding.allowance -= len(draws)
        return self.problem.simulate(self.region.expand(draws), self.problem.new_seed())

    def _effort(self, p: int, thorough: bool) -> Effort:
        if self.binding.exact:
            return Effort(min(256 * p, 2048), 1, 24, 1)
        points = min((32 if thorough else 16) * (p + 1), 512)
        n_design, n_descent = (4, 16) if self.is_raw else (16, 64)
        allowance = self.binding.allowance
        if allowance < np.inf:
            n_design = int(np.clip(allowance / (20 * points), 4, n_design))
            points = int(np.clip(allowance / (10 * n_design), 4, points))
            n_descent = int(np.clip(allowance / (150 * (2 * p + 1)), 8, n_descent))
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


def as_summary(values: Any, names: list[str], what: str) -> np.ndarray:
    """A user's value for each statistic, given as a vector or by name."""
    if isinstance(values, Mapping) and set(values) == set(names):
        values = [values[name] for name in names]
    elif isinstance(values, Mapping):
        stems = list(dict.fromkeys(name.partition("[")[0] for name in names))
        if set(values) != set(stems):
            raise ValueError(f"{what} has the keys {list(values)}. Expected {stems}.")
        values = np.concatenate([np.ravel(values[stem]) for stem in stems])
    vector = np.asarray(values, float).ravel()
    if len(vector) != len(names):
        raise ValueError(f"{what} has {len(vector)} numbers. Expected one for each of {names}.")
    return vector
