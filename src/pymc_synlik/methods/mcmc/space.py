"""One kernel's coordinates as a space for the emulator's rounds, with all else held still."""

from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np

from pymc_synlik.methods.emulation.space import Located, Observed
from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.target import Target
from pymc_synlik.numerics.mixture import Mixture
from pymc_synlik.simulation.errors import SimulatorError
from pymc_synlik.simulation.seeds import new_seed

_MOST_TRIES = 20
# Where a simulator raises, a call is split until it has this few rows, which count as failed.
_FEWEST_ROWS = 2


class KernelSpace:
    """θ is the kernel's coordinates. A cloud also has those of its terms' γ, which cost nothing.

    A point is θ, and then the target's outputs for each γ.

    Attributes
    ----------
    coords : ndarray of int
        The positions in x of a cloud's columns.
    start : Mixture
        The starting law, wherever the prior is positive.
    uses_start_as_prior : bool
        For a first warm-up beside other variables. Their initial values are arbitrary, and the
        prior given those could hold θ far from the data.
    """

    has_weights = uses_start_as_prior = False
    start: Mixture

    def __init__(self, target: Target, kernel: Kernel, x: np.ndarray) -> None:
        self._target, self._kernel, self._x = target, kernel, x.copy()
        sites = [target.sites[i] for i in kernel.terms]
        self.coords = np.append(kernel.coords, target.gamma_positions(sites))
        self.is_whole = target.layout.discrete[self.coords]
        ends = pairwise([0, *accumulate(len(site.engine.names) for site in sites)])
        self.observed = [
            Observed(x.term.name, x.engine.names, x.engine.observed, slice(*part), x.term.robust)
            for x, part in zip(sites, ends, strict=True)
        ]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        cloud = np.empty((0, len(self.coords)))
        for _ in range(_MOST_TRIES):
            cloud = np.vstack([cloud, self.allowed(self.start.draw(n, rng))])
            if len(cloud) >= n / 2:
                break
        return cloud[:n]

    def allowed(self, cloud: np.ndarray) -> np.ndarray:
        """The rows at which the prior is positive."""
        return cloud[np.isfinite(self._outputs(cloud)[:, 0])]

    def locate(self, cloud: np.ndarray) -> Located:
        outputs = self._outputs(cloud)
        log_prior = np.where(np.isfinite(outputs[:, 0]), outputs[:, 0], -np.inf)
        log_start = np.where(log_prior > -np.inf, self.start.logpdf(cloud), -np.inf)
        return Located(
            self._points(cloud, outputs),
            log_start,
            log_start if self.uses_start_as_prior else log_prior,
        )

    def points(self, cloud: np.ndarray) -> np.ndarray:
        is_robust = any(data.robust for data in self.observed)
        return self._points(cloud, self._outputs(cloud)) if is_robust else self.thetas(cloud)

    def thetas(self, points: np.ndarray) -> np.ndarray:
        p = len(self._kernel.coords)
        return np.where(self.is_whole[:p], np.rint(points[:, :p]), points[:, :p])

    def gammas(self, points: np.ndarray) -> list[np.ndarray]:
        sizes = [len(data.names) for data in self.observed if data.robust]
        return np.hsplit(points, list(accumulate([len(self._kernel.coords), *sizes])))[1:-1]

    def feeds(self, thetas: np.ndarray) -> np.ndarray:
        return self._kernel.feeds

    def has_same_simulations(self, x: np.ndarray) -> bool:
        """Whether the terms' arguments stay as they are if the other coordinates are those of x."""
        pair = np.array([self._x, x])
        pair[:, self.coords] = x[self.coords]
        return self._target.changed(*self._target.outputs_at(pair)).isdisjoint(self._kernel.terms)

    def simulate(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One summary at each θ.

        A design under a vague prior has absurd points, where NumPy's samplers raise. Those count
        as failed. Nothing here enters the posterior, and in the chain errors do stop it.
        """
        outputs = self._outputs(thetas)
        return np.hstack([self._simulate(term, outputs, rng) for term in self._kernel.terms])

    def _simulate(self, term: int, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        site, n = self._target.sites[term], len(outputs)
        with suppress(SimulatorError):
            params = site.parameters_at(outputs)
            return site.engine.simulate(params, [(new_seed(rng), n)], site.term.executor)
        if n <= _FEWEST_ROWS:
            return np.full((n, len(site.engine.names)), np.nan)
        return np.vstack([self._simulate(term, x, rng) for x in np.array_split(outputs, 2)])

    def _points(self, cloud: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        sites = [self._target.sites[i] for i in self._kernel.terms]
        gammas = [site.gamma_at(outputs) for site in sites if site.term.robust]
        return np.hstack([self.thetas(cloud), *gammas])

    def _outputs(self, cloud: np.ndarray) -> np.ndarray:
        """For rows of all the coordinates, or of the first few."""
        xs = np.tile(self._x, (len(cloud), 1))
        xs[:, self.coords[: cloud.shape[1]]] = cloud
        return self._target.outputs_at(xs)
