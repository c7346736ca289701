"""What the two samplers share: options, the budget's division, and the way to a result."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_synlik.distances.choices import BetweenSummaries
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.methods.abc import particles
from pymc_synlik.methods.abc.adjust import Adjustment, check_adjustable, search_cost
from pymc_synlik.methods.abc.findings import (
    ToleranceCheck,
    degenerate,
    failures,
    like_the_prior,
    refuse_quiet_simulations,
)
from pymc_synlik.methods.abc.metric import Metric
from pymc_synlik.methods.abc.particles import Accepted
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior, check_drawable
from pymc_synlik.methods.partial import or_partial
from pymc_synlik.methods.run import CLOSING_COST, Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import one_of
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.numerics.weights import kish_ess
from pymc_synlik.results.finding import Finding, Severity, as_settings, stored_findings, warn
from pymc_synlik.results.groups import (
    as_tree,
    observed_group,
    particles_group,
    posterior_group,
    settings_of,
    stamp,
)
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.mistakes import CHECK_COST
from pymc_synlik.simulation.seeds import new_seed


@dataclass(frozen=True)
class Options:
    """A run's options, apart from the model and the distance."""

    budget: int
    draws: int | None
    quantile: float | None
    tolerance: float | None
    adjust: str | None
    adjust_scale: str
    adjust_variance: bool

    def __post_init__(self) -> None:
        one_of("adjust", self.adjust, (None, "linear", "nonlinear", "robust"))
        one_of("adjust_scale", self.adjust_scale, ("unconstrained", "raw"))
        one_of("adjust_variance", self.adjust_variance, (False, True))
        value = self.tolerance
        if not (value is None or (isinstance(value, int | float | np.number) and value >= 0)):
            raise ValueError(f"tolerance is {value!r}. Expected a number of at least 0.")


class Sampler(ABC):
    """One run of ABC.

    A checkpoint may have been run with smaller budgets first. The sampler then goes through each of
    `run.record.budgets` in turn, and so asks again for exactly the simulations that are stored.

    Attributes
    ----------
    block : int
        The most simulations held in memory before the nearest are picked out.
    """

    method: str

    def __init__(
        self, run: Run, distance: BetweenSummaries | SampleDistance, options: Options
    ) -> None:
        self.run, self.problem, self.options = run, run.problem, options
        self.metric = Metric(self.problem, distance)
        check_drawable(self.problem.prior)
        if options.adjust is not None:
            check_adjustable(self.problem, self.metric, options.draws)
        self.block = most_rows(self.problem, 2**21, 2**16)
        self._in_hand: Arrays = {}

    @abstractmethod
    def sample(self) -> Accepted:
        """Run to the end."""

    @abstractmethod
    def so_far(self) -> Accepted | None:
        """The best that the finished simulations give, without simulating."""

    def more_groups(self) -> dict[str, xr.Dataset]:
        return {}

    def allowance(self, budget: int) -> int:
        """What `budget` leaves for sampling, once checks and an adjustment have theirs."""
        return budget - CHECK_COST - CLOSING_COST - search_cost(self.options.adjust, budget)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must share with this run."""
        options = {name: x for name, x in asdict(self.options).items() if name != "budget"}
        return options | {"distance": self.metric.identity(), "method": self.method}

    def result(self, progressbar: bool) -> xr.DataTree:
        with one_blas_thread():
            self.source = WeightedPrior(self.problem.prior, self.run.stream("source"))
            tree = or_partial(lambda: self._whole(progressbar), self._partial)
        if not (stored := settings_of(tree.children["abc"]))["partial"]:
            for finding in stored_findings(stored):
                warn(finding)
        return tree

    def simulate(self, rows: Arrays, rng: np.random.Generator, proposal: str) -> Arrays:
        """`rows` with a simulation each."""
        self._in_hand = rows = rows | {"key": rng.random(particles.size(rows))}
        summaries = self.run.simulate(
            rows["point"].take(self.problem.positions, axis=1),
            new_seed(rng),
            proposal,
            points=rows["point"],
            log_weight=rows.get("log_weight"),
        )
        self._in_hand = {}
        return rows | {"summary": summaries}

    def unfinished(self) -> Arrays:
        """The rows that a call of `simulate` had finished when it was cut short."""
        if not (self._in_hand and self.run.unfinished):
            return {}
        summary = np.concatenate(self.run.unfinished)
        return particles.take(self._in_hand, slice(len(summary))) | {"summary": summary}

    def measured(self, rows: Arrays) -> Arrays:
        return rows | {"distance": self.metric(rows["summary"])}

    def slim(self, rows: Arrays) -> Arrays:
        """`rows` without their whole data sets, which are of no use once measured."""
        return {k: v for k, v in rows.items() if not (self.metric.is_raw and k == "summary")}

    def too_small(self, needed: int, purpose: str) -> ValueError:
        budget = self.options.budget
        return ValueError(
            f"budget is {budget:,}, but {purpose} takes at least "
            f"{needed + budget - self.allowance(budget):,} simulations, pilots and checks "
            "included. Raise budget, or ask for fewer draws."
        )

    def _whole(self, progressbar: bool) -> xr.DataTree:
        run, options = self.run, self.options
        with run.working("Simulating", progressbar):
            accepted, adjustment = self.sample(), None
            rows = accepted.rows
            if options.adjust is not None:
                cost = min(
                    search_cost(options.adjust, options.budget), run.budget.left - CLOSING_COST
                )
                adjustment = Adjustment(
                    run,
                    self.metric,
                    rows,
                    kind=options.adjust,
                    scale=options.adjust_scale,
                    variance=options.adjust_variance,
                    cost=int(cost) if cost >= search_cost("linear", 1) else 0,
                )
            run.close(rows["point"][:, self.problem.positions])
        refuse_quiet_simulations(self.metric, rows, softmax(rows["log_weight"]))
        return self._tree(accepted, adjustment, partial=False)

    def _partial(self) -> xr.DataTree | None:
        name = self.metric.name
        if (accepted := self.so_far()) is None or not particles.size(accepted.rows):
            return None
        note = f"The run was cut short after {self.run.n_simulations:,} simulations."
        if self.metric.name != name:
            note += f" The noise was not yet known, so the distance is 'mad' and not {name!r}."
        if self.options.adjust is not None:
            note += " The draws are not adjusted."
        accepted.findings.insert(0, Finding(Severity.WARNING, note))
        return self._tree(accepted, None, partial=True)

    def _remedy(self) -> str:
        """For a tolerance that is too wide, what the user has not yet tried."""
        options = ["raise budget", "keep fewer draws"]
        if self.method == "abc":
            options.append("use sl.sample_abc_smc")
        if self.options.adjust is None and not self.metric.is_raw:
            options.append("pass adjust='linear'")
        if not self.metric.is_raw and len(self.problem.names) > self.problem.parameters.size:
            options.append("use fewer statistics")
        return f"{', '.join(options[:-1]).capitalize()} or {options[-1]}."

    def _tree(
        self, accepted: Accepted, adjustment: Adjustment | None, partial: bool
    ) -> xr.DataTree:
        problem, run, rows = self.problem, self.run, accepted.rows
        weights, rng = softmax(rows["log_weight"]), run.stream("resample")
        draws = rows["point"][particles.resample(weights, rng)]
        groups = {
            "posterior": posterior_group(problem, draws),
            "observed_data": observed_group(problem),
            "particles": particles_group(problem, rows["point"]),
        }
        findings = accepted.findings + failures(run.n_failed, run.n_simulations)
        final, points = weights, rows["point"]
        if adjustment is None:
            findings += like_the_prior(problem, draws, self.source, rng)
        else:
            final, points = adjustment.weights, adjustment.points
            groups["unadjusted_posterior"] = groups["posterior"]
            groups["posterior"] = posterior_group(problem, points[particles.resample(final, rng)])
            groups["adjusted_particles"] = particles_group(problem, points)
            groups["abc_adjustment"] = adjustment.group
            findings += adjustment.findings
        findings += degenerate(final)
        group = _abc_group(self.metric, accepted, weights).assign(
            n_simulations=run.n_simulations, n_failed=run.n_failed, kish_ess=kish_ess(final)
        )
        if (check := ToleranceCheck.of(self.metric, rows, points, final)) is not None:
            group = group.assign(check.variables())
            findings += check.findings(self._remedy())
        settings = asdict(self.options) | accepted.settings | as_settings(findings)
        settings |= {"adjust": None if partial else self.options.adjust, "partial": partial}
        settings |= {"distance": self.metric.name, "distance_options": self.metric.options()}
        groups["abc"] = stamp(group, method=self.method, **settings)
        return as_tree(groups | self.more_groups())


def most_rows(problem: Problem, numbers: int, most: int) -> int:
    """How many simulations, up to `most`, make about this many numbers."""
    width = len(problem.column_names) + problem.prior.layout.size
    return max(16, min(numbers // width, most))


def _abc_group(metric: Metric, accepted: Accepted, weights: np.ndarray) -> xr.Dataset:
    """The tolerance, the distance's weights, and each particle's weight, distance and summary."""
    rows, problem = accepted.rows, metric.problem
    group = xr.Dataset(
        {
            "tolerance": accepted.tolerance,
            "acceptance_rate": accepted.acceptance_rate,
            "weight": ("particle", weights),
            "distance": ("particle", rows["distance"]),
            **accepted.details,
        },
        {"particle": range(len(weights))},
    )
    if not metric.is_raw:
        group = group.assign_coords(statistic=problem.names)
        group["observed"] = ("statistic", problem.observed)
        group["summaries"] = (("particle", "statistic"), rows["summary"])
    if (root := metric.root) is not None:
        group["root"] = (("statistic",) if root.ndim == 1 else ("root_row", "statistic"), root)
    return group
