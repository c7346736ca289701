"""The rounds of an emulated run: where to simulate next, and what has been learnt so far."""

from collections.abc import Callable

import numpy as np

from pymc_synlik.distances.summaries import reciprocal
from pymc_synlik.methods.emulation.surrogate import Surrogate
from pymc_synlik.methods.run import Ledger
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.tempering import anneal

# Simulations go where the likelihood raised to this power puts them: 1.6 times wider than the
# posterior, so that the emulator is never asked to extrapolate.
_POWER = 0.4
_PARTICLES = 2000


class Rounds:
    """Keeps a cloud of unconstrained points of the prior, from which each round's design comes.

    Attributes
    ----------
    near : (thetas, summaries), or () before the first fit
        The simulations that the surrogate was fitted on.
    """

    surrogate: Surrogate

    def __init__(self, problem: Problem, ledger: Ledger) -> None:
        self.problem, self.ledger, self._rng = problem, ledger, ledger.rng("rounds")
        self._simulated: list[tuple[np.ndarray, np.ndarray]] = []
        self.near: tuple = ()
        prior = problem.prior
        cloud = prior.unconstrain(prior.draw(_PARTICLES, self._rng))
        cloud = cloud[np.isfinite(cloud).all(axis=1)]
        # An integer is the rounding of a coordinate, so that one kind of move serves for all.
        self._cloud = cloud + prior.free_layout.discrete * self._rng.uniform(-0.5, 0.5, cloud.shape)
        self._loglik: Callable[[np.ndarray], np.ndarray] | None = None
        if prior.others:
            self._cloud = self._anneal(self._cloud, lambda thetas: np.zeros(len(thetas)))
        self._loglik = lambda thetas: np.zeros(len(thetas))

    @property
    def spent(self) -> int:
        return sum(len(thetas) for thetas, _ in self._simulated)

    def simulate(self, n: int, repeats: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Simulations at n points of the cloud."""
        thetas = self._thetas(self._drawn(n, self._loglik)).repeat(repeats, axis=0)
        self._simulated.append(
            (thetas, self.ledger.simulate(thetas, int(self._rng.integers(2**62))))
        )
        return self._simulated[-1]

    def advance(self, n: int, rough: bool) -> float:
        """One round. Returns how far it moved or shrank the cloud, in units of its new size."""
        self.simulate(n)
        before = self._thetas(self._cloud)
        self.refit(rough)
        after = self._thetas(self._cloud)
        whiten = _whitening(after)
        old = whiten(before)
        stretches = np.linalg.eigvalsh(np.atleast_2d(np.cov(old.T)))
        return float(max(np.abs(old.mean(axis=0)).max(), np.abs(np.log(stretches)).max() / 2))

    def refit(self, rough: bool) -> None:
        """Learn from every simulation that lies within the cloud, and move the cloud."""
        thetas, summaries = map(np.concatenate, zip(*self._simulated, strict=True))
        whiten = _whitening(latest := self._simulated[-1][0])
        reach = np.quantile(np.linalg.norm(whiten(latest), axis=1), 0.995)
        is_near = np.linalg.norm(whiten(thetas), axis=1) <= reach * (1 + 1e-9)
        surrogate = Surrogate(self.problem, thetas[is_near], summaries[is_near], rough)

        def loglik(points: np.ndarray) -> np.ndarray:
            return _POWER * surrogate.loglik(points)

        self._cloud, self._loglik = self._anneal(self._cloud, loglik), loglik
        self.surrogate, self.near = surrogate, (thetas[is_near], summaries[is_near])

    def posterior(self, n: int) -> np.ndarray:
        """n points of the prior's layout, drawn from the emulated posterior."""
        return self.problem.prior.constrain(self._drawn(n, self.surrogate.loglik))[0]

    def _drawn(self, n: int, loglik: Callable | None) -> np.ndarray:
        start = np.resize(
            self._rng.permutation(self._cloud), (max(n, _PARTICLES), self._cloud.shape[1])
        )
        return self._rng.permutation(self._anneal(start, loglik))[:n]

    def _thetas(self, cloud: np.ndarray) -> np.ndarray:
        return self.problem.prior.constrain(cloud)[0][:, self.problem.positions]

    def _anneal(self, cloud: np.ndarray, loglik: Callable | None) -> np.ndarray:
        """From the cloud's own law to the one with `loglik`. None is the bare prior."""
        prior, current = self.problem.prior, self._loglik

        def ends(unconstrained: np.ndarray) -> np.ndarray:
            points, log_jacobian = prior.constrain(unconstrained)
            base, thetas = (
                prior.log_density(points) + log_jacobian,
                points[:, self.problem.positions],
            )
            with np.errstate(all="ignore"):
                weighted = base + prior.log_weight(points)
                goal = weighted + loglik(thetas) if loglik else base
                start = (
                    goal if current is loglik else weighted + current(thetas) if current else base
                )
            return np.where(np.isnan([start, goal]), -np.inf, [start, goal])

        return anneal(cloud, ends, self._rng)


def _whitening(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    centre, unit = sample.mean(axis=0), reciprocal(sample.std(axis=0))
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov((sample * unit).T)))
    keep = (values > 1e-12) | (values == values.max())
    matrix = unit[:, None] * vectors[:, keep] * reciprocal(np.sqrt(values[keep]))
    return lambda x: (x - centre) @ matrix
