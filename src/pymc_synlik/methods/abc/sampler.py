"""What the two samplers share: options, the budget's division, and the way to a result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_synlik.methods.abc import particles
from pymc_synlik.methods.abc.adjust import Adjustment, check_adjustable, search_cost
from pymc_synlik.methods.abc.findings import degenerate, failures, like_the_prior
from pymc_synlik.methods.abc.groups import abc_group
from pymc_synlik.methods.abc.metric import Metric
from pymc_synlik.methods.abc.particles import Accepted
from pymc_synlik.methods.abc.table import most_rows
from pymc_synlik.methods.abc.tolerance import ToleranceCheck, refuse_quiet_simulations
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior, check_drawable
from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.methods.fingerprint import PROBE_COST
from pymc_synlik.methods.partial import or_partial, warn
from pymc_synlik.methods.run import Ledger
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.mixture import kish_ess
from pymc_synlik.numerics.options import one_of
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.results.groups import (
    as_tree,
    observed_group,
    particles_group,
    posterior_group,
    settings_of,
    stamp,
)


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

    Attributes
    ----------
    allowance : int
        The simulations that are left for sampling, once checks and an adjustment have theirs.
    block : int
        The most simulations held in memory before the nearest are picked out.
    """

    method: str

    def __init__(self, problem: Problem, distance: Any, options: Options) -> None:
        self.problem, self.options, self.metric = problem, options, Metric(problem, distance)
        check_drawable(problem.prior)
        if options.adjust is not None:
            check_adjustable(problem, self.metric, options.draws)
        self.search_cost = search_cost(options.adjust, options.budget)
        self.allowance = problem.spendable(options.budget) - PROBE_COST - self.search_cost
        self.block = most_rows(problem, 2**21, 2**16)
        self._in_hand: Arrays = {}

    @abstractmethod
    def sample(self) -> Accepted:
        """Run from `ledger.restored` to the end."""

    @abstractmethod
    def so_far(self) -> Accepted | None:
        """The best that the finished simulations give, without simulating."""

    def more_groups(self) -> dict[str, xr.Dataset]:
        return {}

    def run(
        self,
        is_seeded: bool,
        checkpoint: str | os.PathLike | None,
        progressbar: bool,
        more: Mapping[str, Any],
    ) -> xr.DataTree:
        """The result. `more` holds any other settings that a checkpoint must share."""
        settings = asdict(self.options) | {"distance": self.metric.identity(), **more}
        with one_blas_thread():
            self.ledger = Ledger(
                self.problem, settings | {"method": self.method}, is_seeded, checkpoint
            )
            self.source = WeightedPrior(self.problem.prior, self.ledger.rng("source"))
            tree = or_partial(lambda: self._whole(progressbar), self._partial)
        if not (stored := settings_of(tree.children["abc"]))["partial"]:
            for finding in stored["findings"]:
                warn(finding)
        return tree

    def simulate(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        """`rows` with a simulation each."""
        self._in_hand = rows = rows | {"key": rng.random(particles.size(rows))}
        thetas = rows["point"].take(self.problem.positions, axis=1)
        rows = rows | {"summary": self.ledger.simulate(thetas, int(rng.integers(2**62)))}
        self._in_hand = {}
        return rows

    def unfinished(self) -> Arrays:
        """The rows that a call of `simulate` had finished when it was cut short."""
        if not (self._in_hand and self.ledger.unfinished):
            return {}
        summary = np.concatenate(self.ledger.unfinished)
        return particles.take(self._in_hand, slice(len(summary))) | {"summary": summary}

    def measured(self, rows: Arrays) -> Arrays:
        return rows | {"distance": self.metric(rows["summary"])}

    def slim(self, rows: Arrays) -> Arrays:
        """`rows` without their whole data sets, which are of no use once measured."""
        return {k: v for k, v in rows.items() if not (self.metric.is_raw and k == "summary")}

    def too_small(self, needed: int, purpose: str) -> ValueError:
        spare = self.options.budget - self.allowance
        return ValueError(
            f"budget is {self.options.budget:,}, but {purpose} takes at least {needed + spare:,} "
            "simulations, pilots and checks included. Raise budget, or ask for fewer draws."
        )

    def _whole(self, progressbar: bool) -> xr.DataTree:
        with self.ledger.working("Simulating", self.options.budget, progressbar):
            accepted, adjustment, options = self.sample(), None, self.options
            if options.adjust is not None:
                problem = self.ledger.as_problem("search")
                how = (options.adjust, options.adjust_scale, options.adjust_variance)
                adjustment = Adjustment(problem, self.metric, accepted.rows, *how, self.search_cost)
        refuse_quiet_simulations(self.metric, accepted.rows, softmax(accepted.rows["log_weight"]))
        return self._tree(accepted, adjustment, partial=False)

    def _partial(self) -> xr.DataTree | None:
        name = self.metric.name
        if (accepted := self.so_far()) is None or not particles.size(accepted.rows):
            return None
        note = f"The run was cut short after {self.ledger.n_simulations:,} simulations."
        if self.metric.name != name:
            note += f" The noise was not yet known, so the distance is 'mad' and not {name!r}."
        note += " The draws are not adjusted." * (self.options.adjust is not None)
        accepted.findings.insert(0, note)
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
        problem, ledger, rows = self.problem, self.ledger, accepted.rows
        weights, rng = softmax(rows["log_weight"]), ledger.rng("resample")
        draws = rows["point"][particles.resample(weights, rng)]
        groups = {
            "posterior": posterior_group(problem, draws),
            "observed_data": observed_group(problem),
        }
        groups["particles"] = particles_group(problem, rows["point"])
        findings = accepted.findings + failures(ledger.n_failed, ledger.n_simulations)
        final, points = weights, rows["point"]
        if adjustment is None:
            findings += like_the_prior(problem, draws, self.source, rng)
        else:
            final, points = adjustment.weights, adjustment.points
            groups["unadjusted_posterior"] = groups["posterior"]
            draws = points[particles.resample(final, rng)]
            groups["posterior"] = posterior_group(problem, draws)
            groups["adjusted_particles"] = particles_group(problem, adjustment.points)
            groups["abc_adjustment"] = adjustment.group
            findings += adjustment.findings
        check = ToleranceCheck.of(self.metric, rows, points, final)
        problems = [] if check is None else check.problems(self._remedy())
        problems += [] if adjustment is None else adjustment.problems
        findings += degenerate(final) + problems
        counts = {"n_simulations": ledger.n_simulations, "n_failed": ledger.n_failed}
        group = abc_group(self.metric, accepted, weights).assign(
            counts | {"kish_ess": kish_ess(final)} | ({} if check is None else check.variables())
        )
        settings = asdict(self.options) | accepted.settings
        settings |= {"adjust": None if partial else self.options.adjust, "partial": partial}
        settings |= {"distance": self.metric.name, "distance_options": self.metric.options()}
        groups["abc"] = stamp(
            group, method=self.method, findings=findings, problems=problems, **settings
        )
        return as_tree(groups | self.more_groups())
