"""Rejection ABC: simulate from the prior, and keep the nearest."""

import math
import os
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.distances.choices import BetweenSummaries, DistanceOption, parse_distance
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.methods.abc.particles import (
    Accepted,
    join,
    nearest,
    size,
    unprefixed,
    within,
)
from pymc_synlik.methods.abc.reference import (
    ReferenceTable,
    reference_rows,
    reference_table,
    stored_rows,
)
from pymc_synlik.methods.abc.sampler import Options, Sampler
from pymc_synlik.methods.matching.matcher import read_model
from pymc_synlik.methods.run import Run
from pymc_synlik.numerics.options import between, fits_in_memory, whole_number
from pymc_synlik.results.groups import stamp
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.table import PRIOR, TableSource, concatenate
from pymc_synlik.simulation.table_formats import table_group

_USUAL_BUDGET = 100_000


def sample_abc(
    draws: int | None = None,
    budget: int | None = None,
    distance: DistanceOption = "scaled",
    adjust: str | None = None,
    *,
    quantile: float | None = None,
    tolerance: float | None = None,
    adjust_scale: str = "unconstrained",
    adjust_variance: bool = False,
    keep_table: bool = False,
    table: TableSource | None = None,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Rejection ABC: draw from the prior, simulate, and keep what comes nearest the data.

    Under misspecification the draws concentrate on the pseudo-true value θ* of the distance, and
    their intervals are not confidence intervals (Frazier, Robert and Rousseau 2020). Ordinary
    likelihoods and potentials enter as weights. After Ctrl-C the result is partial; an exception
    carries the partial result as its attribute `partial`.

    Parameters
    ----------
    draws : int, optional
        How many to keep. Pass this, `quantile` or `tolerance`; by default the nearest 1% is kept.
    budget : int, optional
        A cap on all new simulations, pilots and the search for θ* included: by default 100,000.
        A `table` gains rows only if this is passed, and with 0 nothing at all is simulated.
    distance : str, array_like, callable or a distance between samples
        ``"scaled"``, ``"mahalanobis"``, ``"euclidean"``, ``"manhattan"``, ``"mad"``, a weight
        matrix, ``fn(simulated, observed)``, or `MMD` and the like.
    adjust : {None, "linear", "nonlinear", "robust"}
        Replace each θ by θ + m̂(s) − m̂(S), for a local regression m̂ of θ on the summary S.
        ``"robust"`` is linear with b(θ*) in place of s, which keeps the draws on θ*.
    quantile : float, optional
        The share of the reference table to keep.
    tolerance : float, optional
        Keep all that come this near.
    adjust_scale : {"unconstrained", "raw"}
        Where to regress. On the raw scale draws can leave the support.
    adjust_variance : bool
        Also correct for a spread that changes with S.
    keep_table : bool
        Keep every simulation in the result, for use as `table`.
    table : Simulations, or what `Simulations.load` takes, optional
        Earlier simulations from the prior, or from a known proposal. The observed data, the
        distance and the tolerance may differ; the model may not.
    checkpoint : path-like, optional
        A file in which the run is saved as it goes, and from which the same call resumes. So does
        one with a larger budget, another `catch` or another executor.

    Returns
    -------
    xarray.DataTree
        ``posterior`` holds equally weighted draws. ``abc`` holds the tolerance, the counts and
        the weights, distances and summaries of ``particles``.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     idata = sl.sample_abc(200, 20_000, adjust="linear", random_seed=1, progressbar=False)
    >>> round(float(idata.posterior["theta"].std()), 1)
    0.1
    """
    if sum(x is not None for x in (draws, quantile, tolerance)) > 1:
        raise ValueError(
            f"draws is {draws}, quantile is {quantile} and tolerance is {tolerance}. Each decides "
            "how many draws are kept, so pass only one."
        )
    if draws is None and tolerance is None:
        quantile = between("quantile", 0.01 if quantile is None else quantile, 0, 1)
    draws = None if draws is None else whole_number("draws", draws)
    choice = parse_distance(distance)
    problem, adds_rows = read_model(model, choice, executor), table is None or budget is not None
    if budget is None:
        budget = _USUAL_BUDGET if problem.has_simulators or table is None else 0
    budget = whole_number("budget", budget, least=1 if table is None else 0)
    options = Options(budget, draws, quantile, tolerance, adjust, adjust_scale, adjust_variance)
    run = Run(problem, budget, random_seed)
    given = None if table is None else reference_table(run, table)
    sampler = Rejection(
        run, choice, options, given, keep_table=bool(keep_table), adds_rows=adds_rows
    )
    run.keep_table(
        sampler.settings(),
        checkpoint,
        most_rows=sampler.rows_to_store,
        whole_points=True,
        given=given and given.rows,
    )
    return sampler.result(progressbar)


@dataclass(frozen=True)
class Progress:
    """A run after `done` rows. It is replaced whole, so an interruption never finds it torn.

    Attributes
    ----------
    kept : tuple of rows
        Every row that may yet be accepted. None is farther than `cut`.
    least : float
        The least distance so far.
    """

    done: int = 0
    kept: tuple[Arrays, ...] = ()
    cut: float = np.inf
    least: float = np.inf

    @classmethod
    def of(cls, state: Arrays) -> "Progress":
        """From the state in a checkpoint of format 1."""
        done, cut, least = state["numbers"].tolist()
        return cls(int(done), (unprefixed(state, "kept"),), cut, least)


class Rejection(Sampler):
    """Streams blocks of the reference table, so that memory follows the draws kept."""

    method = "abc"

    def __init__(
        self,
        run: Run,
        distance: BetweenSummaries | SampleDistance,
        options: Options,
        given: ReferenceTable | None,
        *,
        keep_table: bool,
        adds_rows: bool,
    ) -> None:
        super().__init__(run, distance, options)
        self.given, self._keeps_all, self._adds_rows = given, keep_table, adds_rows
        self._n_given = 0 if given is None else len(given.rows)
        self._verifying_cost = run.budget.spent
        total, count = self._plan([options.budget])
        if given is None and max(count, 1) > total:
            needed = self.metric.noise_cost(options.budget) + max(count, 1)
            raise self.too_small(needed, "this run")
        if count > total:
            raise ValueError(f"draws is {count:,}, but the table has {total:,} rows.")
        self.rows_to_store = np.inf if keep_table else stored_rows(self.problem)
        held = max(total if keep_table else 0, count)
        width = len(self.problem.column_names) + self.problem.prior.layout.size
        fits_in_memory("The rows to keep", held * width, "Keep fewer, or drop keep_table.")
        self.total, self.count = total, count
        self._progress = Progress(cut=self._loosest)
        self._loose: Arrays = {}  # Rows that are simulated, and not yet part of the progress.

    def _plan(self, budgets: list[int]) -> tuple[int, int]:
        """The rows of the table once the last of `budgets` is spent, and how many are kept."""
        left = self.allowance(budgets[-1]) - self._verifying_cost - self._noise_cost(budgets[0])
        total = self._n_given + (max(left, 0) if self._adds_rows else 0)
        return total, self.options.draws or math.ceil(
            round((self.options.quantile or 0) * total, 6)
        )

    def _noise_cost(self, budget: int) -> int:
        """With a table and too small a budget for it, the noise is read from the table."""
        cost = self.metric.noise_cost(budget if self._adds_rows else 0)
        is_affordable = cost <= self.allowance(budget) - self._verifying_cost
        return cost if is_affordable or self.given is None else 0

    @property
    def _loosest(self) -> float:
        return np.inf if self.options.tolerance is None else float(self.options.tolerance)

    def sample(self) -> Accepted:
        run, metric, budgets = self.run, self.metric, self.run.record.budgets
        self.total, self.count = self._plan(budgets)
        if "numbers" in run.record.state:
            self._progress = Progress.of(run.record.state)
            metric.restore(unprefixed(run.record.state, "metric"))
        for stage in range(len(budgets)):
            total = self._plan(budgets[: stage + 1])[0]
            while self._progress.done < total:
                self._loose = rows = self._next_block(total)
                if not metric.is_ready:
                    metric.fit(rows, run, run.stream("noise"), self._noise_cost(budgets[0]))
                self._progress, self._loose = self._absorb(rows), {}
        accepted = self._accepted(self.count)
        self._check(size(accepted.rows))
        return accepted

    def so_far(self) -> Accepted | None:
        if rows := self._loose or self.unfinished():
            if not self.metric.is_ready:
                self.metric.improvise(rows)
            if self.metric.is_ready:
                self._progress = self._absorb(rows)
        if not self._progress.done:
            return None
        share = math.ceil(self.count * self._progress.done / self.total)
        return self._accepted(max(share, min(self.count, 20)))

    def more_groups(self) -> dict[str, xr.Dataset]:
        new = self.run.table
        is_reference = new.where(lambda stream: stream.proposal == PRIOR)
        parts = [] if self.given is None else [self.given.rows]
        parts.append(new.take(is_reference))
        if not self._keeps_all:
            parts = [part.take(slice(int(self.rows_to_store))) for part in parts]
        table = concatenate(parts)
        table = table.take(slice(int(min(self.rows_to_store, len(table)))))
        if not len(table):
            return {}
        groups = {
            "abc_table": stamp(
                table_group(table, "abc_table"), whole=len(table) >= self._progress.done
            )
        }
        pilots = [] if self.given is None else [self.given.pilots]
        if self._keeps_all and len(others := concatenate([*pilots, new.take(~is_reference)])):
            groups["abc_pilots"] = table_group(others, "abc_pilots")
        return groups

    def _next_block(self, total: int) -> Arrays:
        """More rows. The first are also the pilot, from which a distance takes its weights."""
        done, metric = self._progress.done, self.metric
        rng = self.run.stream("block", done)
        if self.given is not None and done < self._n_given:
            n = self._n_given if metric.name == "mad" else min(self.block, self._n_given - done)
            return reference_rows(self.problem, self.given.rows.take(slice(done, done + n))) | {
                "key": rng.random(n)
            }
        n = min(self.block, total - done)
        if not metric.is_ready and metric.needs_noise:
            n = min(n, max(total // 5, 100))
        return self.simulate(self.source.draw(n, rng)[0], rng, PRIOR)

    def _absorb(self, rows: Arrays) -> Progress:
        progress, rows = self._progress, self.slim(self.measured(rows))
        kept, cut = (*progress.kept, within(rows, progress.cut)), progress.cut
        if self.count and sum(map(size, kept)) > 1.5 * self.count:
            kept = (nearest(join(kept), self.count),)
            cut = float(kept[0]["distance"].max())
        least = float(np.fmin.reduce(rows["distance"], initial=progress.least))
        return replace(progress, done=progress.done + size(rows), kept=kept, cut=cut, least=least)

    def _accepted(self, count: int) -> Accepted:
        rows, tolerance = join(self._progress.kept), self._loosest
        if count:
            rows = nearest(rows, count)
            tolerance = float(rows["distance"].max(initial=-np.inf))
        accepted = Accepted(rows, tolerance, size(rows) / self._progress.done)
        if self.given is not None:
            accepted.settings["table_verified"] = self.given.is_verified
            accepted.findings += self.given.uncovered(self.problem.prior, rows)
        return accepted

    def _check(self, n_accepted: int) -> None:
        if n_accepted >= max(self.count, 1):
            return
        if self.count or self._progress.least == np.inf:
            raise ValueError(
                f"Only {n_accepted:,} of {self.total:,} simulations gave a finite distance, and "
                f"{max(self.count, 1):,} are to be kept. Narrow the prior to where the simulator "
                "works, or raise budget."
            )
        raise ValueError(
            f"The tolerance {self.options.tolerance:g} accepted none of {self.total:,} "
            f"simulations: the least distance was {self._progress.least:.4g}. The model may be "
            "unable to come nearer. Raise tolerance, or pass draws or quantile in its place."
        )
