"""Find the posterior and learn a proposal for it, by the rounds of `sample_emulated`."""

import time
from collections.abc import Sequence

import numpy as np

from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.unbiased import Unbiased
from pymc_synlik.methods.emulation.rounds import SETTLED, Density, Rounds
from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.screened import Screened
from pymc_synlik.methods.mcmc.space import KernelSpace
from pymc_synlik.methods.mcmc.target import Keys, Target
from pymc_synlik.numerics.mixture import Mixture, grow, on_partition, refit
from pymc_synlik.simulation.errors import SimulatorError

# Draws from the prior that may be tried for one with a finite posterior, and how many of them
# may be simulated.
MOST_STARTS, _MOST_SIMULATED = 20_000, 400
_MOST_FITTED_STARTS, _MOST_SHRINKINGS = 1000, 12
# The budget, in simulations, for a kernel's coordinates and its terms' statistics.
_ROWS_PER_COORDINATE, _ROWS_PER_STATISTIC, _MOST_ROWS = 2000, 400, 30_000
_USUAL_SUCCESSES = 0.3  # If a smaller share of the simulations succeed, the budget grows to match.
_MOST_ROUGH_ROUNDS, _FINE_SHARES = 40, (0.5, 0.25, 0.25)
_PARTICLES, _DRAWS, _MOST_DRAWS_TRIED = 500, 1500, 20
_TEMPERING = 0.7  # For p coordinates, pools raise the likelihood to the power 1 − 0.7 / √(p + 1).
_MOST_COMPONENTS, _WIDE_SHARE = 4, 0.1
_LEAST_ACCEPTANCE, _GOOD_ACCEPTANCE = 0.25, 0.65


def first_finite(
    target: Target,
    points: np.ndarray,
    rng: np.random.Generator,
    noise: dict[int, Keys] | None = None,
) -> tuple[np.ndarray, dict[int, Keys]]:
    """The first of `points` with a finite posterior, and its noise. Else an error says why.

    Each point gets new noise, unless `noise` is given.
    """
    error: Exception | None = None
    simulated, unavailable = 0, target.n_unavailable
    for x in points:
        if np.isfinite(target.outputs(x.copy())[0]):
            keys = noise or target.random_keys(rng)
            try:
                if target.log_density(x.copy(), keys, keys) > -np.inf:
                    return x.copy(), keys
            except SimulatorError as raised:
                error = error or raised
            if (simulated := simulated + 1) == _MOST_SIMULATED:
                break
    if error is not None:
        raise error
    if target.n_unavailable > unavailable:
        raise ValueError(
            f"{target.last_unavailable} (The estimate was not finite at any of {simulated} "
            "points drawn from the prior.)"
        )
    raise ValueError(
        f"The posterior was zero at all of {simulated or len(points)} points drawn from the prior. "
        "Check the model's potentials and likelihoods, or pass initvals where it is not."
    )


class WarmUp:
    """Fits one kernel's proposal to the posterior of an emulator, which its rounds learn.

    Nothing here can bias the chain, which accepts or weighs by real estimates alone.

    Attributes
    ----------
    seconds : float
        What one simulation of each of the kernel's terms has taken.
    """

    def __init__(self, target: Target, kernel: Kernel, rng: np.random.Generator) -> None:
        self._target, self._kernel, self._rng = target, kernel, rng
        sites = [target.sites[i] for i in kernel.terms]
        p, d = len(kernel.coords), max(len(site.engine.names) for site in sites)
        self._budget = min(_ROWS_PER_COORDINATE * (p + 1) + _ROWS_PER_STATISTIC * d, _MOST_ROWS)
        is_normal = all(isinstance(site.term.estimator, Gaussian | Unbiased) for site in sites)
        self._density: Density = "normal" if is_normal else "auto"
        # Near a point where an estimate is finite, this many simulations have enough successes.
        self._patience = 20 * max(site.term.n_sims for site in sites)
        self.seconds = 0.0

    def start(self, x: np.ndarray, starts: np.ndarray) -> None:
        """Simulate over dispersed `starts`, drawn in towards x until enough simulations succeed."""
        self._space = space = KernelSpace(self._target, self._kernel, x)
        space.uses_start_as_prior = self._target.has_context
        centre, starts = x[space.coords], starts[:_MOST_FITTED_STARTS, space.coords]
        for shrinkage in 4.0 ** np.arange(_MOST_SHRINKINGS):
            near = centre + (starts - centre) / shrinkage
            near = near + space.is_whole * self._rng.uniform(-0.5, 0.5, near.shape)
            if len(near := space.allowed(near)) < len(starts) / 20:
                continue
            space.start = on_partition(near, df=30)
            self._rounds = rounds = Rounds(space, self._rng, self._density, 0, _PARTICLES)
            self._simulate(size := max(2 * rounds.least, self._budget // _MOST_ROUGH_ROUNDS))
            while rounds.n_successes < rounds.least and len(rounds.thetas) < size + self._patience:
                self._simulate(size)
            if rounds.n_successes >= rounds.least:
                scarcity = _USUAL_SUCCESSES * len(rounds.thetas) / rounds.n_successes
                self._budget = int(self._budget * max(scarcity, 1))
                return
        raise ValueError(
            f"{space.observed[0].term}: too few simulations succeed, even near a point where the "
            "estimate is finite. Narrow the prior to where they do."
        )

    def close_in(self, x: np.ndarray, kernels: Sequence[Kernel]) -> np.ndarray:
        """Rough rounds and then fine ones. Returns rows of x moved to emulated draws, and x."""
        rounds, size = self._rounds, max(self._rounds.least, self._budget // _MOST_ROUGH_ROUNDS)
        for _ in range(_MOST_ROUGH_ROUNDS):
            if rounds.refit(rough=True) <= SETTLED or len(rounds.thetas) > self._budget / 2:
                break
            self._simulate(size)
        for share in _FINE_SHARES:
            self._simulate(int(share * self._budget))
            if rounds.refit(rough=False) <= 2 * SETTLED:
                break
        return self._propose(x, kernels)

    def follow(self, x: np.ndarray, kernels: Sequence[Kernel]) -> np.ndarray:
        """Close in again, if other variables have moved the posterior from the proposal."""
        if self._kernel.acceptance > _GOOD_ACCEPTANCE:
            return x[None]
        earlier, is_stale = self._rounds, not self._space.has_same_simulations(x)
        self._space = KernelSpace(self._target, self._kernel, x)
        gaps = x[self._space.coords] - earlier.cloud.mean(axis=0)
        cloud = np.vstack([earlier.cloud, earlier.cloud + gaps])
        self._space.start = on_partition(self._rng.permutation(cloud), df=30)
        self._rounds = Rounds(self._space, self._rng, self._density, 0, _PARTICLES)
        if is_stale:
            self._simulate(2 * earlier.least)
        else:
            self._rounds.add(earlier.thetas, earlier.summaries)
            if self._rounds.refit(rough=False) <= 2 * SETTLED:
                return self._propose(x, kernels)
        return self.close_in(x, kernels)

    def screened_proposal(self) -> Screened:
        """For a kernel that has all the coordinates. Its likelihood is tempered, less so for many.

        Estimates are noisiest in the tails, which therefore need more than their share.
        """
        space, surrogate, rng = self._space, self._rounds.surrogate, self._rng
        power = 1 - _TEMPERING / np.sqrt(len(space.coords) + 1)

        def log_goal(cloud: np.ndarray) -> np.ndarray:
            points, _, log_prior = space.locate(cloud)
            with np.errstate(all="ignore"):
                return log_prior + power * surrogate.loglik(points, explores=True)

        wide = self._wide.defended(0.3, 1.3)
        return Screened(self._kernel.fitted.joined(wide, 0.5), log_goal, rng)

    def _simulate(self, n: int) -> None:
        thetas, start = self._rounds.design(n), time.monotonic()
        self._rounds.add(thetas, self._space.simulate(thetas, self._rng))
        self.seconds = (time.monotonic() - start) / n

    def _propose(self, x: np.ndarray, kernels: Sequence[Kernel]) -> np.ndarray:
        """Set the proposal of this kernel and of each γ's. The wider design guards the tails."""
        posterior, coords = self._rounds.posterior_cloud(_DRAWS), self._space.coords.tolist()
        for kernel in kernels:
            if len(kernel.coords) and set(kernel.coords) <= set(coords):
                columns = [coords.index(j) for j in kernel.coords]
                fitted, wide = (
                    _fitted(draws[:, columns]) for draws in (posterior, self._rounds.cloud)
                )
                kernel.propose_from(fitted.joined(wide, _WIDE_SHARE))
                if kernel is self._kernel:
                    self._wide = wide
        moved = np.tile(x, (_MOST_DRAWS_TRIED + 1, 1))
        moved[:-1, coords] = posterior[:_MOST_DRAWS_TRIED]
        return moved


def _fitted(draws: np.ndarray) -> Mixture:
    draws, p = draws[:_DRAWS], draws.shape[1]
    start = on_partition(draws, df=10 + 4 * p)
    return grow(start, draws, np.full(len(draws), 0.7), p + 1, _MOST_COMPONENTS)


def refit_to_chain(kernel: Kernel, visited: np.ndarray) -> None:
    """If the emulator's proposal is seldom accepted, move half of it to where the chain has been.

    That is adaptive Metropolis with a mixture (Giordani and Kohn 2010).
    """
    if kernel.acceptance < _LEAST_ACCEPTANCE:
        points, p = np.unique(visited[:, kernel.coords], axis=0), len(kernel.coords)
        own = refit(kernel.fitted, points, np.full(len(points), 0.5), trust=1 + p**2 / 2)
        kernel.propose_from(kernel.fitted.joined(own, 0.5))
