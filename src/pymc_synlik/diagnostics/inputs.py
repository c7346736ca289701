"""What the checks of one diagnosis share: the model, the posterior and the simulations."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from pymc_synlik.emulator.emulator import Law
from pymc_synlik.methods.emulation.space import ModelSpace
from pymc_synlik.methods.emulation.surrogate import FINE_SIZE, EmulatedRun, Surrogate
from pymc_synlik.methods.matching.matcher import Matcher
from pymc_synlik.methods.matching.observed_cov import KnownNoise, RepeatedIfFixed, stored_covariance
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.spread import central_sd, reciprocal, successes
from pymc_synlik.results.groups import Method, draws_of, method_of, settings_of
from pymc_synlik.simulation.budget import Budget, Simulates
from pymc_synlik.simulation.table import Simulations


class Emulation(NamedTuple):
    """A result's emulator, fitted again to its stored rows.

    Attributes
    ----------
    surrogate : Surrogate
        With normal laws, whose b(θ) and Σ(θ) the searches need.
    thetas, residuals : ndarray
        The points of those rows, and the standardised residuals of the ones that succeeded.
    of_counts : Surrogate, optional
        With the result's own laws, if they hold coarse counts.
    """

    surrogate: Surrogate
    thetas: np.ndarray
    residuals: np.ndarray
    of_counts: Surrogate | None

    @classmethod
    def of(cls, problem: Problem, group: xr.DataTree) -> "Emulation":
        table, settings = Simulations.load(group), settings_of(group)
        if "in_last_fit" in group:  # The first release stored no other rows, and no laws.
            table = table.take(group["in_last_fit"].values.astype(bool))
        laws = [Law[name] for name in settings.get("laws", ["NORMAL"] * len(problem.terms))]
        thetas = table.columns("parameters", problem.parameters.labels)
        summaries = table.columns("statistics", problem.names)
        fit = partial(
            Surrogate, ModelSpace(problem), thetas, summaries, size=settings.get("size", FINE_SIZE)
        )
        surrogate = fit([law if law == Law.NORMAL else Law.SMOOTHED for law in laws])
        residuals = successes(surrogate.whiten(thetas, summaries))
        return cls(surrogate, thetas, residuals, fit(laws) if settings.get("has_counts") else None)

    def pool(self, theta: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n stored rows with their standardised residuals moved to θ, which keeps their shape.

        Counts that were moved would be counts no more, so those are drawn.
        """
        thetas = np.tile(theta, (n, 1))
        if self.of_counts is not None:
            return self.of_counts.draw(thetas, rng)
        return self.surrogate.colour(thetas, rng.choice(self.residuals, n, replace=False))


@dataclass(frozen=True)
class DiagnosisInputs:
    """A fitted model under diagnosis. Points are in the region's searched coordinates.

    Attributes
    ----------
    draws : ndarray of shape (n, p)
        The posterior's draws, or the one estimate.
    pool_size : int
        The simulations in a pool: half for moments, half as replicates.
    searcher : Simulates
        What the searches simulate with: `run`, or the `emulation` if there is one.
    reuses_table : bool
        Whether pools are made of the emulation's stored rows, and so cost nothing.
    """

    idata: xr.DataTree
    run: Run
    region: Region
    draws: np.ndarray
    pool_size: int
    searcher: Simulates
    emulation: Emulation | None
    reuses_table: bool

    @classmethod
    def of(
        cls,
        idata: xr.DataTree,
        run: Run,
        bounds: Mapping[str, tuple] | None,
        *,
        n_replicates: int,
        emulation: Emulation | None,
        emulated_budget: int,
        reuses_table: bool,
    ) -> "DiagnosisInputs":
        layout = run.problem.parameters
        if method_of(idata) == Method.MINIMUM_DISTANCE:
            estimate = {name: idata["estimate"][name].values for name in layout.names}
            thetas = layout.pack(estimate)[None]
        else:
            thetas = draws_of(idata, layout).reshape(-1, layout.size)
        region = Region(
            run.problem,
            bounds,
            cover=thetas,
            within=None if emulation is None else emulation.thetas,
        )
        searcher: Simulates = run if stored_covariance(idata) is None else RepeatedIfFixed(run)
        if emulation is not None:
            searcher = EmulatedRun(emulation.surrogate, Budget(emulated_budget))
        draws = thetas[:, region.searched]
        return cls(idata, run, region, draws, 2 * n_replicates, searcher, emulation, reuses_table)

    @property
    def problem(self) -> Problem:
        return self.run.problem

    @cached_property
    def known_noise(self) -> KnownNoise | None:
        """The covariance that the result used, if it was not the simulator's."""
        return stored_covariance(self.idata)

    @cached_property
    def labels(self) -> list[str]:
        return [self.problem.parameters.labels[i] for i in self.region.searched]

    def is_known_at(self, points: np.ndarray) -> np.ndarray:
        """Whether the search's simulations are real there, or from where the emulator learnt."""
        if self.emulation is None:
            return np.ones(len(points), bool)
        return self.emulation.surrogate.covers(self.region.expand(points))

    @property
    def can_afford_pool(self) -> bool:
        return self.reuses_table or self.run.budget.left >= self.pool_size

    def pool(self, point: np.ndarray) -> np.ndarray:
        """Real simulations at a point, with random numbers of their own, failures included.

        They may come from an emulation's table. With a known covariance, they are normal around
        the simulations' mean.
        """
        theta = self.region.expand(point)
        if self.known_noise is not None:
            simulated = self.searcher.replicate(theta, self.pool_size, self.run.new_seed())
            return self.known_noise.around(simulated, self.pool_size, self.run.rng)
        if self.emulation is None or not self.reuses_table:
            return self.run.replicate(theta, self.pool_size, self.run.new_seed())
        return self.emulation.pool(theta, self.pool_size, self.run.rng)

    @cached_property
    def centre(self) -> np.ndarray:
        """The posterior's mean, or its most central draw if the mean lies between modes."""
        draws = self.draws[:: max(len(self.draws) // 400, 1)]
        mean = np.where(
            self.region.box.discrete, np.rint(np.median(draws, axis=0)), draws.mean(axis=0)
        )
        unit = reciprocal(draws.std(axis=0))
        gaps = cdist(np.vstack([mean, draws]) * unit, draws * unit)
        crowding = np.quantile(gaps, 0.1, axis=1)
        is_typical = crowding[0] <= np.median(crowding) and self.region.box.allows(mean[None])[0]
        return mean if is_typical else draws[crowding[1:].argmin()]

    @cached_property
    def matcher(self) -> Matcher:
        spaced = self.draws[:: max(len(self.draws) // 6, 1)]
        hints = self.region.expand(np.vstack([self.centre, spaced]))
        return Matcher(
            self.problem,
            self.region,
            self.searcher,
            self.run.rng,
            known_noise=self.known_noise,
            hints=hints,
            forgiving=True,
        )

    @cached_property
    def centre_pool(self) -> np.ndarray:
        """Summaries simulated at the posterior's centre, failures included."""
        return self.pool(self.centre)

    @cached_property
    def prior_sd(self) -> np.ndarray:
        """How far the prior's draws lie from each other, or from this result if that is further.

        A vague prior on a positive parameter has most of its draws in a spike at 0.
        """
        if not len(draws := self.region.draws):
            return self.region.box.width / 4
        return np.maximum(central_sd(draws), np.median(np.abs(draws - self.centre), axis=0))
