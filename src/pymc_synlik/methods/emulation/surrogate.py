"""An emulator for each of a model's terms, on the parameters that feed it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_synlik.emulator.normal import Emulator
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.normality import shape_of
from pymc_synlik.numerics.spread import robust_sd, successes
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.simulation.budget import Budget

FINAL_DEGREE = 4
# A share of the reach. Beyond it the simulations are too sparse to pin a polynomial down.
_WELL_WITHIN = 0.85


@dataclass(frozen=True)
class Part:
    """One term's emulator, with maps from θ and from all the statistics to its own."""

    emulator: Emulator
    inputs: Callable[[np.ndarray], np.ndarray]
    outputs: Callable[[np.ndarray], np.ndarray]
    reach: float  # The emulator is trusted this far from the centre of its points.

    def radius(self, thetas: np.ndarray) -> np.ndarray:
        return self.emulator.basis.whitening.radius(self.inputs(thetas))

    def loglik(self, thetas: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Beyond its points a polynomial says nothing, so there the likelihood only falls away."""
        centre, x, s = (
            self.emulator.basis.whitening.centre,
            self.inputs(thetas),
            self.outputs(observed),
        )
        radius = self.radius(thetas)
        ray = (x - centre) / np.maximum(radius / self.reach, 1)[:, None]
        values = self.emulator.loglik(centre + ray, s)
        if (out := radius > self.reach).any():
            inside = self.emulator.loglik(centre + 0.999 * ray[out], s)
            slope = (inside - values[out]) / (0.001 * self.reach)
            values[out] -= (radius[out] - self.reach) * np.maximum(slope, 2 * radius[out])
        return values


class Surrogate:
    """The ideal synthetic likelihood, as learnt from single simulations at `thetas`.

    A `rough` one only has to point the way. It is quadratic, and it tames skewed and heavy-tailed
    parameters and statistics first, as a wide prior needs.
    """

    def __init__(
        self, problem: Problem, thetas: np.ndarray, summaries: np.ndarray, rough: bool
    ) -> None:
        self.problem = problem
        self.parts: list[Part] = []
        for engine, feeds, part in zip(
            problem.engines, problem.feeds(thetas), problem.slices, strict=True
        ):
            good = successes(summaries[:, part])
            if len(good) < 10 + 2 * (feeds.sum() + good.shape[1]):
                raise ValueError(
                    f"{engine.name}: only {len(good)} of {len(thetas)} simulations succeeded, too "
                    "few to learn from. Raise the budget, or narrow the prior to where they do."
                )
            if not rough and isinstance(
                normal := fit_normal(np.ascontiguousarray(good)), Unavailable
            ):
                raise ValueError(f"{engine.name}: {normal.explain(engine.names)}")
            # A term with no free parameter is a constant, which any one coordinate can carry.
            columns = np.flatnonzero(feeds) if feeds.any() else np.arange(1)
            inputs = _picker(columns, thetas[:, columns] if rough else None)
            outputs = _picker(part, good if rough else None)
            emulator = Emulator(inputs(thetas), outputs(summaries), 2 if rough else FINAL_DEGREE)
            radii = emulator.basis.whitening.radius(inputs(thetas))
            self.parts.append(Part(emulator, inputs, outputs, float(np.quantile(radii, 0.998))))

    def loglik(self, thetas: np.ndarray) -> np.ndarray:
        observed = self.problem.observed
        total = sum((part.loglik(thetas, observed) for part in self.parts), np.zeros(len(thetas)))
        return np.where(np.isnan(total), -np.inf, total)

    def covers(self, thetas: np.ndarray, share: float = _WELL_WITHIN) -> np.ndarray:
        """Whether each point lies within this `share` of the reach of those that it learnt from."""
        return np.all([part.radius(thetas) <= share * part.reach for part in self.parts], axis=0)

    def colour(self, thetas: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The summary at each point that has these standardised residuals."""
        pairs = zip(self.parts, self.problem.slices, strict=True)
        return np.hstack([x.emulator.colour(x.inputs(thetas), white[:, part]) for x, part in pairs])

    def whiten(self, thetas: np.ndarray, summaries: np.ndarray) -> np.ndarray:
        """The inverse of `colour`."""
        return np.hstack(
            [x.emulator.whiten(x.inputs(thetas), x.outputs(summaries))[0] for x in self.parts]
        )


class EmulatedRun:
    """Stands in for a run: draws summaries from a surrogate's normal law.

    They fail beyond its reach, where a polynomial would invent minima of its own.
    """

    def __init__(self, surrogate: Surrogate, budget: Budget) -> None:
        self.surrogate, self.budget = surrogate, budget

    def simulate(self, thetas: np.ndarray, seed: int) -> np.ndarray:
        self.budget.spend(len(thetas))
        shape = (len(thetas), len(self.surrogate.problem.names))
        rows = self.surrogate.colour(thetas, np.random.default_rng(seed).standard_normal(shape))
        return np.where(self.surrogate.covers(thetas, share=1)[:, None], rows, np.nan)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        return self.simulate(np.tile(theta, (n, 1)), seed)


def _picker(
    columns: np.ndarray | slice, sample: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Picks the columns, and takes an inverse sinh of those that are wild in `sample`."""
    if sample is None:
        return lambda x: x[..., columns]
    shape, centre, scale = shape_of(sample), np.median(sample, axis=0), robust_sd(sample)
    is_wild = (np.abs(shape.skewness) > 1.5) | (shape.excess_kurtosis > 4)
    scale = np.where(scale > 0, scale, 1)
    return lambda x: np.where(
        is_wild, np.arcsinh((x[..., columns] - centre) / scale), x[..., columns]
    )
