"""Find the posterior and learn a proposal for it, with no help from the user."""

from collections.abc import Callable, Mapping

import numpy as np

from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.modes import LogDensity, Mode, climb, find_modes, modes_over_integers
from pymc_synlik.methods.mcmc.target import Keys, Target
from pymc_synlik.numerics.mixture import Mixture, grow
from pymc_synlik.numerics.quadratic import n_coefficients
from pymc_synlik.numerics.weights import kish_ess, tempered_weights
from pymc_synlik.simulation.errors import SimulatorError

# Draws from the prior that may be tried for one with a finite posterior, and how many of them
# may be simulated.
MOST_STARTS, _MOST_SIMULATED = 20_000, 400
_MOST_COMPONENTS, _MOST_ROUNDS = 5, 10


def first_finite(
    target: Target, points: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[int, Keys]]:
    """The first of `points` with a finite posterior, and its noise. Else an error says why."""
    error: Exception | None = None
    simulated, unavailable = 0, target.n_unavailable
    for x in points:
        if np.isfinite(target.outputs(x.copy())[0]):
            keys = target.random_keys(rng)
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


class Learner:
    """Fits one kernel's proposal: a search for the modes, then rounds of importance sampling.

    Each round is weighted on its own, so pooled rounds average over the noise and over the
    variables that other kernels and steps move.
    """

    _fitted: Mixture
    _laplace: Mixture
    _pool: list[tuple[np.ndarray, np.ndarray]]

    def __init__(self, target: Target, kernel: Kernel, rng: np.random.Generator) -> None:
        self.target, self.kernel, self.rng = target, kernel, rng
        self.p = len(kernel.coords)
        self.round_size = 40 + 20 * self.p
        # In many dimensions the fitted curvature is worth far more than a round of points.
        self._trust = 1 + self.p**2 / 2

    def search(self, x: np.ndarray, starts: np.ndarray, keys: Mapping[int, Keys]) -> np.ndarray:
        """Search from dispersed `starts`. Returns x moved to a mode, picked by its mass."""
        density, coords = self._density(x, keys), self.kernel.coords
        spread = np.subtract(*np.percentile(starts[:, coords], [75, 25], axis=0)) / 1.35
        scale = np.maximum(np.where(spread > 0, spread, 1), self.target.layout.discrete[coords])
        tried, heights = [x[coords]], [density(x[coords])]
        wanted = min(20 + 10 * self.p, 100)
        for start in starts[: 10 * wanted, coords]:
            if (height := density(start)) > -np.inf:
                tried.append(start)
                heights.append(height)
            if len(tried) > wanted:
                break
        modes = find_modes(density, np.array(tried), np.array(heights), scale, self.rng)
        values = _common_values(starts[:, coords], self.target.layout.discrete[coords])
        return self._restart(x, modes_over_integers(density, modes, values, scale, self.rng))

    def follow(self, x: np.ndarray, keys: Mapping[int, Keys]) -> np.ndarray:
        """Climb again from each mode, which moves as other variables leave their starts."""
        density = self._density(x, keys)
        here = x[self.kernel.coords]
        if len(self._modes) > 1:
            modes = [climb(density, mode.mean, mode.cov, self.rng) for mode in self._modes]
        else:
            modes = [climb(density, here, self._modes[0].cov, self.rng)]
        return self._restart(x, [m for m in modes if m and m.height > -np.inf] or self._modes)

    def learn(self, x: np.ndarray, keys: Mapping[int, Keys]) -> np.ndarray:
        """One round of importance sampling, with new noise."""
        density = self._density(x, self.target.random_keys(self.rng))
        proposal = self._fitted.defended(0.3, 1.6)
        points = proposal.draw(self.round_size, self.rng)
        log_weights = np.array([density(z) for z in points]) - proposal.logpdf(points)
        if np.isfinite(log_weights).any():
            weights = tempered_weights(log_weights, 0.15 * np.isfinite(log_weights).sum())
            ess = kish_ess(np.exp(log_weights - log_weights.max()))
            if ess < 0.9 * kish_ess(weights):  # Still on its way, so earlier rounds count for less.
                self._pool = [(x, w / 2) for x, w in self._pool]
                self._ess /= 2
            self._pool.append((points, weights * kish_ess(weights)))
            self._ess += ess
            self._refit(1)
        return x

    def finish(self, x: np.ndarray, keys: Mapping[int, Keys]) -> np.ndarray:
        """More rounds until the pool can carry the fit, then let the mixture grow."""
        wanted = min(60 + 20 * n_coefficients(self.p), 3 * self.round_size)
        for done in range(_MOST_ROUNDS):
            is_futile = done > 1 and self._ess / done * _MOST_ROUNDS < self._trust / 4
            if self._ess >= wanted or is_futile:
                break
            self.learn(x, keys)
        if self._pool:
            self._refit(_MOST_COMPONENTS)
        return x

    def reconsider(self, x: np.ndarray, keys: Mapping[int, Keys]) -> np.ndarray:
        """Start again from where the chain now is, if the proposal is seldom accepted."""
        if max(self.kernel.tallies[True, new].rate for new in (False, True)) > 0.25:
            return x
        return self.finish(self.follow(x, keys), keys)

    def _refit(self, most_components: int) -> None:
        points, weights = map(np.concatenate, zip(*self._pool, strict=True))
        self._fitted = grow(self._laplace, points, weights, self._trust, most_components)
        self.kernel.propose_from(self._fitted)

    def _restart(self, x: np.ndarray, modes: list[Mode]) -> np.ndarray:
        log_mass = np.array([mode.log_mass for mode in modes])
        mass = np.exp(log_mass - log_mass.max())
        means, covs = np.array([m.mean for m in modes]), np.array([m.cov for m in modes])
        self._modes, self._ess = modes, 0.0
        self._pool = []
        self._fitted = self._laplace = Mixture.of(mass + 0.1, means, covs, 10 + 4 * self.p)
        self.kernel.propose_from(self._fitted)
        moved = x.copy()
        moved[self.kernel.coords] = means[self.rng.choice(len(modes), p=mass / mass.sum())]
        return moved

    def _density(self, x: np.ndarray, keys: Mapping[int, Keys]) -> LogDensity:
        target, kernel, x = self.target, self.kernel, x.copy()

        def density(z: np.ndarray) -> float:
            x[kernel.coords] = z
            try:
                return target.log_density(x, kernel.terms, keys)
            except SimulatorError:
                # A search under a vague prior visits absurd points, where NumPy's samplers
                # raise. Nothing here enters the posterior, and in the chain errors do stop it.
                return -np.inf

        return density


def _common_values(draws: np.ndarray, discrete: np.ndarray) -> list[tuple[int, float]]:
    """Each integer coordinate with each value that 1% of `draws` have, the commonest first."""
    counted = [
        (count, int(j), float(value))
        for j in np.flatnonzero(discrete)
        for value, count in zip(*np.unique(np.rint(draws[:, j]), return_counts=True), strict=True)
        if count >= len(draws) / 100
    ]
    return [(j, value) for _, j, value in sorted(counted, reverse=True)]


def schedule(tune: int, moves_with_others: bool) -> dict[int, list[Callable]]:
    """What each learner does before which tuning step. Step 0 follows the search."""
    if not moves_with_others:
        halfway = {tune // 2: [Learner.reconsider]} if tune >= 2 else {}
        return {0: [Learner.finish], **halfway}
    plan: dict[int, list[Callable]] = {}
    for share, action in [
        (0.05, Learner.follow),
        (0.2, Learner.follow),
        *[(share, Learner.learn) for share in (0.25, 0.33, 0.41, 0.49, 0.57)],
        (0.65, Learner.finish),
    ]:
        plan.setdefault(int(share * tune), []).append(action)
    return plan
