"""An emulator for each of a model's terms, on the parameters that feed it."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from pymc_synlik.emulator.adjusted import adjusted_log_density
from pymc_synlik.emulator.domain import Domain
from pymc_synlik.emulator.emulator import Emulator, Law
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.methods.emulation.space import Space
from pymc_synlik.numerics.normality import shape_of
from pymc_synlik.numerics.spread import robust_sd, successes
from pymc_synlik.simulation.budget import Budget

# The size of the basis in a rough fit and in a fine one.
ROUGH_SIZE, FINE_SIZE = 30, 90
# A share of the reach. Beyond it the simulations are too sparse to pin a regression down.
_WELL_WITHIN = 0.85


@dataclass(frozen=True)
class Part:
    """One term's emulator, with a map from θ to its inputs and its place among the statistics."""

    emulator: Emulator
    domain: Domain
    inputs: Callable[[np.ndarray], np.ndarray]
    columns: slice
    observed: np.ndarray
    robust: Kind | None

    def loglik(self, thetas: np.ndarray, gamma: np.ndarray | None, explores: bool) -> np.ndarray:
        """Beyond its domain a regression says nothing, so there the likelihood only falls away.

        It keeps any downward slope that it has at the edge, under a steep tail. One that
        `explores` has a tail a whole sd wide, so that a design can move beyond the domain.
        """
        x, n = self.inputs(thetas), len(thetas)
        rows, centre, reach, radius = self.domain.outside(x)
        rays = (x[rows] - centre) / radius[:, None]
        x[rows] = centre + rays
        x = np.concatenate([x, centre + 0.99 * rays])
        if gamma is None or self.robust is None:
            values = self.emulator.log_density(x, self.observed)
        else:
            gamma = np.broadcast_to(gamma, (n, len(self.observed)))[np.append(range(n), rows)]
            values = adjusted_log_density(self.emulator, x, self.observed, gamma, self.robust)
        slope = np.maximum(values[n:] - values[rows], 0) / 0.01
        tail = ((radius - 1) * reach) ** 2 / 2 if explores else (radius**2 - 1) * reach**2
        values[rows] -= (radius - 1) * slope + tail
        return values[:n]

    def whiten(
        self, thetas: np.ndarray, summaries: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Residuals for rows of all the statistics, which are NaN where a simulation failed."""
        is_good = self.emulator.cluster.holds(own := summaries[:, self.columns])
        white = np.full((len(own), len(self.emulator.redundancy.kept)), np.nan)
        if is_good.any():
            white[is_good] = self.emulator.whiten(self.inputs(thetas[is_good]), own[is_good], rng)
        return white

    def tail_probability(self, thetas: np.ndarray) -> float:
        """How far out the data lie under the emulator, at the best of these points.

        It is the less of the tails of all residuals together and of the largest one.
        """
        squares = self.emulator.whiten(self.inputs(thetas), self.observed) ** 2
        if not (d := squares.shape[1]):
            return 1.0
        together = stats.chi2.sf(np.nanmin(squares.sum(axis=1)), d)
        return float(min(together, d * stats.chi2.sf(np.nanmin(squares.max(axis=1)), 1)))


class Surrogate:
    """A model's likelihood, learnt from single simulations at `thetas`, with a law for each term.

    A rough law tames skewed and heavy-tailed parameters first, as a wide prior needs.
    """

    def __init__(
        self,
        space: Space,
        thetas: np.ndarray,
        summaries: np.ndarray,
        laws: Sequence[Law],
        size: int = FINE_SIZE,
    ) -> None:
        self.space, self.laws, self.size = space, list(laws), size
        self.parts: list[Part] = []
        order = np.random.default_rng(0).permutation(len(thetas))
        thetas, summaries = thetas[order], summaries[order]
        for data, feeds, law in zip(space.observed, space.feeds(thetas), laws, strict=True):
            part = data.columns
            if (n_good := len(successes(summaries[:, part]))) < 10 + 2 * feeds.sum():
                raise ValueError(
                    f"{data.term}: only {n_good} of {len(thetas)} simulations succeeded, too "
                    "few to learn from. Raise the budget, or narrow the prior to where they do."
                )
            # A term with no free parameter is a constant, which any one coordinate can carry.
            columns = np.flatnonzero(feeds) if feeds.any() else np.arange(1)
            inputs = _picker(columns, thetas[:, columns] if size == ROUGH_SIZE else None)
            x, observed = inputs(thetas), data.values
            emulator = Emulator.fit(x, summaries[:, part], observed, law, size)
            domain = Domain.of(x[emulator.cluster.holds(summaries[:, part])])
            self.parts.append(Part(emulator, domain, inputs, part, observed, data.robust))

    def refitted(self, thetas: np.ndarray, summaries: np.ndarray) -> "Surrogate":
        """With the same laws and domains, but learnt from these rows, which are in random order."""
        other = copy(self)
        other.parts = [
            replace(
                part,
                emulator=Emulator.fit(
                    part.inputs(thetas), summaries[:, part.columns], part.observed, law, self.size
                ),
            )
            for part, law in zip(self.parts, self.laws, strict=True)
        ]
        return other

    def loglik(self, points: np.ndarray, explores: bool = False) -> np.ndarray:
        """At points of the space, which hold θ and any γ."""
        thetas, gammas = self.space.thetas(points), iter(self.space.gammas(points))
        total = sum(
            x.loglik(thetas, next(gammas) if x.robust else None, explores) for x in self.parts
        )
        return np.where(np.isnan(total), -np.inf, total)

    def covers(self, thetas: np.ndarray, share: float = _WELL_WITHIN) -> np.ndarray:
        """Whether each point lies within this `share` of the reach of those that it learnt from."""
        return np.all([x.domain.radius(x.inputs(thetas)) <= share for x in self.parts], axis=0)

    @property
    def n_residuals(self) -> list[int]:
        return [len(part.emulator.redundancy.kept) for part in self.parts]

    @property
    def residual_names(self) -> list[str]:
        """The statistic behind each column of `whiten`."""
        return [
            data.names[j]
            for data, part in zip(self.space.observed, self.parts, strict=True)
            for j in (*part.emulator.fine, *part.emulator.coarse)
        ]

    def whiten(
        self, thetas: np.ndarray, summaries: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        return np.hstack([part.whiten(thetas, summaries, rng) for part in self.parts])

    def colour(self, thetas: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`, for normal laws."""
        pairs = zip(self.parts, np.hsplit(white, np.cumsum(self.n_residuals)[:-1]), strict=True)
        return np.hstack([part.emulator.colour(part.inputs(thetas), own) for part, own in pairs])

    def draw(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([part.emulator.draw(part.inputs(thetas), rng) for part in self.parts])


class EmulatedRun:
    """Stands in for a run: draws summaries from a surrogate's normal law.

    They fail beyond its reach, where a regression would invent minima of its own.
    """

    def __init__(self, surrogate: Surrogate, budget: Budget) -> None:
        self.surrogate, self.budget = surrogate, budget

    def simulate(self, thetas: np.ndarray, seed: int) -> np.ndarray:
        self.budget.spend(len(thetas))
        shape = (len(thetas), sum(self.surrogate.n_residuals))
        rows = self.surrogate.colour(thetas, np.random.default_rng(seed).standard_normal(shape))
        return np.where(self.surrogate.covers(thetas, share=1)[:, None], rows, np.nan)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        return self.simulate(np.tile(theta, (n, 1)), seed)


def _picker(columns: np.ndarray, sample: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
    """Copies the columns, and takes an inverse sinh of those that are wild in `sample`."""
    if sample is not None:
        shape, centre, scale = shape_of(sample), np.median(sample, axis=0), robust_sd(sample)
        is_wild = (np.abs(shape.skewness) > 1.5) | (shape.excess_kurtosis > 4)
    if sample is None or not is_wild.any():
        return lambda x: x[:, columns]
    scale = np.where(scale > 0, scale, 1)
    return lambda x: np.where(is_wild, np.arcsinh((x[:, columns] - centre) / scale), x[:, columns])
