"""What the checks of one diagnosis share: the model, the posterior and the simulations."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from pymc_synlik.distances.summaries import Quadratic, central_sd, independent_columns, reciprocal
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.methods.emulation.surrogate import Surrogate
from pymc_synlik.methods.matching.matcher import Matcher
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.covariance import Normal, fit_normal
from pymc_synlik.results.groups import draws_of


class DiagnosisInputs:
    """A fitted model under diagnosis. Points are in the region's searched coordinates.

    Attributes
    ----------
    draws : ndarray of shape (n, p)
        The posterior's draws, or the one estimate.
    pool_size : int
        The simulations in a pool: half for moments, half as replicates.
    """

    def __init__(
        self,
        idata: xr.DataTree,
        problem: Problem,
        bounds: Mapping[str, Any] | None,
        allowance: int,
        n_replicates: int,
    ) -> None:
        self.idata, self.problem = idata, problem
        layout = problem.parameters
        if isinstance(idata, xr.DataTree) and "estimate" in idata.children:
            thetas = layout.pack({name: idata["estimate"][name].values for name in layout.names})[
                None
            ]
        else:
            thetas = draws_of(idata, layout).reshape(-1, layout.size)
        self.region = Region(problem, bounds, cover=thetas)
        self.support = self.region.support
        self.draws = thetas[:, self.region.searched]
        self.labels = [layout.labels[i] for i in self.region.searched]
        self.pool_size = 2 * n_replicates
        self._hints = np.vstack(
            [self.region.expand(self.centre), thetas[:: max(len(thetas) // 6, 1)]]
        )
        self._allowance, self.other_simulations = allowance, 0
        self.searched, self._real_allowance = problem, np.inf
        self._surrogate: Surrogate | None = None

    def search_on_emulator(self, allowance: int) -> None:
        """Search the result's emulator, where it was fitted, and simulate only the pools."""
        thetas, summaries = (self.idata["emulator"][x].values for x in ("points", "summaries"))
        self.searched = copy(self.problem)
        self._surrogate = surrogate = Surrogate(self.problem, thetas, summaries, rough=False)
        vars(self.searched)["replicate"] = surrogate.replicate
        self._real_allowance, self._allowance = self._allowance, allowance
        low, high = np.quantile(
            thetas[:, self.region.searched], [0.002, 0.998], axis=0, method="nearest"
        )
        self.region.restrict(low, high)

    @property
    def is_emulated(self) -> bool:
        return self._surrogate is not None

    def is_known_at(self, points: np.ndarray) -> np.ndarray:
        """Whether the search's simulations are real there, or from where the emulator learnt."""
        if self._surrogate is None:
            return np.ones(len(points), bool)
        return self._surrogate.covers(self.region.expand(points))

    @property
    def can_afford_pool(self) -> bool:
        left = min(
            self.matcher.binding.allowance, self._real_allowance - self.problem.n_simulations
        )
        return left >= self.pool_size

    def pool(self, point: np.ndarray) -> np.ndarray:
        """Real simulations at a point, with random numbers of their own, failures included."""
        self.matcher.binding.allowance -= self.pool_size
        return self.problem.replicate(
            self.region.expand(point), self.pool_size, self.problem.new_seed()
        )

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
        left = self._allowance - self.searched.n_simulations
        return Matcher(
            self.searched,
            self.region,
            allowance=left,
            hints=self._hints,
            thorough=False,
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

    def noise_distance(self, noise: np.ndarray, among: np.ndarray | None = None) -> Quadratic:
        """The distance under the covariance of `noise`, on the statistics that have one."""
        rows, observed = successes(noise), self.problem.observed
        among = np.arange(len(observed)) if among is None else among
        kept = among[independent_columns(rows[:, among])]
        root = np.zeros((max(len(kept), 1), len(observed)))
        if len(kept) and isinstance(normal := fit_normal(rows[:, kept].copy()), Normal):
            root[:, kept] = normal.whitener
        return Quadratic("mahalanobis", observed, root)
