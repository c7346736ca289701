"""Sequential ABC: each generation proposes where the nearest simulations so far lie."""

import os
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.distances.choices import (
    BetweenSummaries,
    DistanceOption,
    parse_distance,
)
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.methods.abc.metric import best_row
from pymc_synlik.methods.abc.particles import Accepted, join, nearest, size, take, unprefixed
from pymc_synlik.methods.abc.sampler import Options, Sampler
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.methods.matching.matcher import read_model
from pymc_synlik.methods.run import Run
from pymc_synlik.model.prior import Prior
from pymc_synlik.numerics.mixture import Mixture, on_clusters
from pymc_synlik.numerics.options import between, fits_in_memory, whole_number
from pymc_synlik.numerics.weights import kish_ess, tempered_weights
from pymc_synlik.results.finding import Finding, Severity
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.table import PRIOR

_MOST_ROUNDS, _MOST_FITTED = 200, 2000
_DEGREES_OF_FREEDOM = 12

# The distance takes new weights after these generations, while all rows fit in this many blocks.
_ADAPT_AFTER, _ADAPT_BLOCKS = (0, 2, 5, 9), 4


def sample_abc_smc(
    draws: int = 1000,
    budget: int = 100_000,
    distance: DistanceOption = "scaled",
    adjust: str | None = None,
    *,
    quantile: float = 0.5,
    tolerance: float | None = None,
    adjust_scale: str = "unconstrained",
    adjust_variance: bool = False,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Sequential ABC, which reaches a far smaller tolerance than rejection on the same budget.

    The population is the nearest `draws` of all simulations so far. Each generation proposes
    from a mixture fitted to it, and a particle weighs its prior density over the sum of all the
    proposals, so no generation's simulations are wasted. The run stops at `budget`, at
    `tolerance`, or when the tolerance stalls at the least distance ε* that the model can reach.

    Parameters
    ----------
    draws : int
        The size of the population.
    budget : int
        A cap on all simulations, pilots and the search for θ* included.
    distance, adjust, adjust_scale, adjust_variance, checkpoint
        As in `sample_abc`. The weights of a distance are estimated again as the fit improves.
    quantile : float
        Each generation is sized to bring the tolerance down to this quantile of the distances.
    tolerance : float, optional
        Stop once the tolerance is this small.

    Returns
    -------
    xarray.DataTree
        As from `sample_abc`. The setting ``stopped`` of the group ``abc`` says why it stopped.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     idata = sl.sample_abc_smc(500, 20_000, random_seed=1, progressbar=False)
    >>> round(float(idata.posterior["theta"].std()), 1)
    0.1
    """
    draws, budget = whole_number("draws", draws, 10), whole_number("budget", budget)
    quantile = between("quantile", quantile, 0, 1)
    options = Options(budget, draws, quantile, tolerance, adjust, adjust_scale, adjust_variance)
    choice = parse_distance(distance)
    run = Run(read_model(model, choice, executor), budget, random_seed)
    sampler = Sequential(run, choice, options)
    run.keep_table(sampler.settings(), checkpoint, most_rows=0, whole_points=True)
    return sampler.result(progressbar)


@dataclass(frozen=True)
class Population:
    """The simulations that may yet be accepted. It is replaced whole, and so never torn.

    Besides the usual columns, its rows have ``free``, the point on the unconstrained scale,
    ``log_prior``, the prior's density there, and ``log_other``, the ordinary terms' weight.
    An integer k stands for the interval k ± ½, so that one kind of proposal serves all variables.

    Attributes
    ----------
    from_prior : float
        How many points the prior has proposed.
    proposals : dict of arrays
        The components of all later proposals, each weighted by how many points it proposed.
    history : dict of arrays
        For each generation: ``tolerance``, ``n_simulations`` and ``acceptance_rate``.
    adapting : bool
        Whether the distance may still change. Until then no row can be dropped.
    """

    rows: Arrays = field(default_factory=dict)
    from_prior: float = 0.0
    proposals: Arrays = field(default_factory=dict)
    history: Arrays = field(default_factory=dict)
    adapting: bool = False

    @property
    def generation(self) -> int:
        return len(self.history.get("tolerance", ()))

    def extended(self, rows: Arrays, proposal: Mixture | None, proposed: float) -> "Population":
        """With the rows that came of `proposed` points from `proposal`, or from the prior."""
        grown = replace(self, rows=join([self.rows, rows]))
        if proposal is None:
            return replace(grown, from_prior=self.from_prior + proposed)
        components = asdict(proposal) | {"weights": proposed * proposal.weights}
        return replace(grown, proposals=join([self.proposals, components]))

    def weighed(self, rows: Arrays, source: WeightedPrior) -> Arrays:
        """`rows` with the weights π(θ) w(θ) / Σₜ nₜ qₜ(θ), over every proposal qₜ so far.

        The rows are then one importance sample, whichever generation each is from.
        """
        log_intensity = np.log(self.from_prior) + source.log_chance(rows["log_other"])
        finite = np.isfinite(rows["log_prior"])  # Else the draw is on the very edge of the prior.
        if self.proposals:
            later = Mixture(**self.proposals).logpdf(rows["free"][finite])
            log_intensity[finite] = np.logaddexp(
                log_intensity[finite], later - rows["log_prior"][finite]
            )
        return rows | {"log_weight": rows["log_other"] - log_intensity}

    @classmethod
    def of(cls, arrays: Arrays) -> "Population":
        """From the state in a checkpoint of format 1."""
        rows, proposals, history = (unprefixed(arrays, g) for g in ("rows", "proposals", "history"))
        from_prior, adapting = arrays["numbers"].tolist()
        return cls(rows, from_prior, proposals, history, bool(adapting))


def fit_proposal(x: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    """A Student-t mixture that follows a weighted population, with components for each mode."""
    chosen = rng.permutation(len(x))[:_MOST_FITTED]
    chosen = chosen[np.isfinite(x[chosen]).all(axis=1)]
    weights = tempered_weights(log_weights[chosen], len(chosen) / 5)
    fitted = on_clusters(x[chosen], weights * kish_ess(weights), _DEGREES_OF_FREEDOM, rng)
    # Equal shares in part, so that a mode that chance has thinned is proposed more, not less.
    shares = 0.8 * fitted.weights + 0.2 / len(fitted.weights)
    return replace(fitted, weights=shares).defended(share=0.1, stretch=2.0)


def from_prior(source: WeightedPrior, n: int, rng: np.random.Generator) -> tuple[Arrays, float]:
    """n rows to simulate at, and how many points the prior proposed for them."""
    prior, (rows, proposed) = source.prior, source.draw(n, rng)
    free = prior.free_layout.jittered(prior.unconstrain(rows["point"]), rng)
    located = _located(prior, free, rows["point"], prior.constrain(free)[1])
    return located | {"log_weight": rows["log_weight"]}, proposed


def from_proposal(
    source: WeightedPrior, proposal: Mixture, n: int, rng: np.random.Generator
) -> tuple[Arrays, float]:
    """The same from `proposal`. Points of weight zero count as proposed, and are left out."""
    parts, found, tried = [], 0, 0
    for _ in range(_MOST_ROUNDS):
        wanted = min(int((n - found) * (tried + 1) / (found + 1)) + 1, 4 * n)
        free = proposal.draw(wanted, rng)
        points, log_jacobian = source.prior.constrain(free)
        if len(kept := source.possible_integers(points)):
            rows = _located(source.prior, free[kept], points[kept], log_jacobian[kept])
            parts.append(take(rows, np.isfinite(rows["log_prior"] + rows["log_other"])))
        found, tried = sum(map(size, parts)), tried + wanted
        if found >= n:
            return take(join(parts), slice(n)), tried * n / found
    raise ValueError(
        f"Only {found:,} of {tried:,} proposed points were in the prior's support. Give each "
        "constrained variable its transform, or use sl.sample_abc, which needs no proposal."
    )


def _located(
    prior: Prior, free: np.ndarray, points: np.ndarray, log_jacobian: np.ndarray
) -> Arrays:
    with np.errstate(invalid="ignore"):
        log_prior = prior.log_density(points) + log_jacobian
    return {
        "point": points,
        "free": free,
        "log_prior": log_prior,
        "log_other": prior.log_weight(points),
    }


class Sequential(Sampler):
    """Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012) for ABC."""

    method = "abc_smc"

    def __init__(
        self, run: Run, distance: BetweenSummaries | SampleDistance, options: Options
    ) -> None:
        super().__init__(run, distance, options)
        assert options.draws is not None
        assert options.quantile is not None
        self.draws, self._quantile = options.draws, options.quantile
        self._budget = options.budget
        if self.draws + self._noise_cost > self.allowance(options.budget):
            raise self.too_small(self.draws + self._noise_cost, "one population")
        held = 4 * self.draws * (len(self.problem.observed) + self.problem.prior.layout.size)
        fits_in_memory("The population", held, "Ask for fewer draws.")
        self._population = Population(adapting=self.metric.adapts)
        self._proposal: Mixture | None = None
        self._proposed_per_row = 1.0

    @property
    def _left(self) -> int:
        return self.allowance(self._budget) - self.run.budget.spent

    @property
    def _noise_cost(self) -> int:
        return self.metric.noise_cost(self._budget // 3)

    def sample(self) -> Accepted:
        if "numbers" in (state := self.run.record.state):
            self._population = Population.of(state)
            self.metric.restore(unprefixed(state, "metric"))
        for budget in self.run.record.budgets:
            self._budget = budget
            while (stopped := self._reason_to_stop()) is None:
                self._generate()
            if stopped != "budget":
                break
        accepted = self._accepted(str(stopped))
        if size(accepted.rows) < self.draws:
            raise ValueError(
                f"Only {size(accepted.rows):,} simulations gave a finite distance, and draws is "
                f"{self.draws:,}. Narrow the prior to where the simulator works, or raise budget."
            )
        if stopped == "stalled":
            text = (
                f"The tolerance stalled at {accepted.tolerance:.3g}, about as near as the model "
                "comes to the data, so the run stopped early."
            )
            accepted.findings.append(Finding(Severity.WARNING, text))
        return accepted

    def so_far(self) -> Accepted | None:
        if rows := self.unfinished():
            self._add(rows)
        if not (rows := self._population.rows):
            return None
        if not self.metric.is_ready:
            self.metric.improvise(rows)
        if not self.metric.is_ready:
            return None
        if self.metric.adapts:
            self._population = replace(self._population, rows=self.measured(rows))
        return self._accepted("interrupted")

    def _nearest(self) -> Arrays:
        population = self._population
        return population.weighed(nearest(population.rows, self.draws), self.source)

    def _generate(self) -> None:
        population = self._population
        rng, n = self.run.stream("generation", population.generation), self._next_size()
        self._proposal = None
        if population.rows and size(current := self._nearest()) == self.draws:
            self._proposal = fit_proposal(current["free"], current["log_weight"], rng)
            rows, proposed = from_proposal(self.source, self._proposal, n, rng)
            proposal = f"generation {population.generation}"
        else:
            rows, proposed = from_prior(self.source, n, rng)
            proposal = PRIOR
        self._proposed_per_row = proposed / n
        self._add(self.simulate(rows, rng, proposal))
        if population.adapting:
            self._adapt()
        self._close_generation(n)

    def _next_size(self) -> int:
        """Enough simulations that `quantile` of the population survives them."""
        history, most = self._population.history, max(self.block, self.draws)
        left = self._left if self.metric.is_ready else self._left - self._noise_cost
        if not history:
            return max(self.draws, min(int(self.draws / self._quantile), left // 3, most))
        wanted = self.draws * (1 / self._quantile - 1)
        n = int(np.clip(wanted / max(history["acceptance_rate"][-1], 1e-9), 10, most))
        return left if left < min(1.3 * n, most) else min(n, left)

    def _add(self, rows: Arrays) -> None:
        distance = np.full(size(rows), np.nan)
        rows = self.slim(
            self.measured(rows) if self.metric.is_ready else rows | {"distance": distance}
        )
        rows.pop("log_weight", None)  # That is the table's. The population weighs its own.
        rows["born"] = np.full(size(rows), self._population.generation)
        proposed = self._proposed_per_row * size(rows)
        self._population = self._population.extended(rows, self._proposal, proposed)

    def _adapt(self) -> None:
        """Fit the distance again. Every row so far is then measured anew, as if it always held."""
        population, metric = self._population, self.metric
        rows, generation = population.rows, population.generation
        is_last = (
            not metric.needs_noise
            or generation >= _ADAPT_AFTER[-1]
            or size(rows) > _ADAPT_BLOCKS * self.block
            or self._left < 0.6 * self._budget
        )
        is_due = (is_last or generation in _ADAPT_AFTER) and self._left >= self._noise_cost
        if is_due or not metric.is_ready:
            metric.fit(rows, self.run, self.run.stream(f"noise {generation}"), self._noise_cost)
            rows = self.measured(rows)
        self._population = replace(population, rows=rows, adapting=not is_last)

    def _close_generation(self, n: int) -> None:
        population = self._population
        kept = nearest(population.rows, self.draws)
        record = {
            "tolerance": kept["distance"].max() if size(kept) == self.draws else np.inf,
            "n_simulations": n,
            "acceptance_rate": (kept["born"] == population.generation).sum() / n,
        }
        history = join([population.history, {k: np.array([v]) for k, v in record.items()}])
        rows = population.rows if population.adapting else kept
        self._population = replace(population, rows=rows, history=history)

    def _reason_to_stop(self) -> str | None:
        if not (history := self._population.history):
            return None
        if history["tolerance"][-1] <= (self.options.tolerance or 0):
            return "tolerance"
        if self._left <= 0:
            return "budget"
        return "stalled" if self._has_stalled() else None

    def _has_stalled(self) -> bool:
        """Whether the tolerance has come down to an ε* that noise does not explain.

        Below ε* only lucky noise is accepted, which favours points where noise is large.
        """
        history, metric = self._population.history, self.metric
        if self._population.generation < 2 or np.isinf(history["tolerance"][-2]):
            return False
        (before, tolerance), rate = history["tolerance"][-2:], history["acceptance_rate"][-1]
        replaced = rate * history["n_simulations"][-1] / self.draws
        fall = (1 - tolerance / before) / max(2 * replaced, 1e-9)  # For each half replaced.
        rows = nearest(self._population.rows, self.draws)
        if rate < 0.02 and (rows["distance"].min() == tolerance or (metric.is_raw and fall < 0.01)):
            return True
        cost = int(np.clip(history["n_simulations"][-1] // 20, 100, 500))
        if metric.is_raw or rate > 0.35 or fall > 0.1 or self._left < 10 * cost:
            return False
        problem, rng = self.problem, self.run.stream(f"stall {self._population.generation}")
        thetas = rows["point"][:, problem.positions]
        noise = best_row(self.run, rng, thetas, rows["summary"], cost, metric.distance)[1]
        if len(noise) < 20:
            return False
        binding = noise.mean(axis=0)
        by_noise = 1.25 * metric(noise - binding + problem.observed).max()
        return bool(metric(binding[None])[0] >= max(tolerance, by_noise))

    def _accepted(self, stopped: str) -> Accepted:
        rows, history = self._nearest(), self._population.history
        details = {f"generation_{name}": ("generation", x) for name, x in history.items()}
        tolerance = float(rows["distance"].max(initial=-np.inf))
        rate = size(rows) / self.run.n_simulations
        return Accepted(rows, tolerance, rate, [], details, {"stopped": stopped})
