"""Rejection ABC: simulate from the prior, and keep the nearest."""

import math
import os
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik.methods.abc import table as tables
from pymc_synlik.methods.abc.particles import (
    Accepted,
    join,
    nearest,
    prefixed,
    size,
    take,
    unprefixed,
    within,
)
from pymc_synlik.methods.abc.sampler import Options, Sampler
from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.methods.fingerprint import digest
from pymc_synlik.methods.matching.matcher import read_model
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import between, fits_in_memory, whole_number


def sample_abc(
    draws: int | None = None,
    budget: int = 100_000,
    distance: Any = "scaled",
    adjust: str | None = None,
    *,
    quantile: float | None = None,
    tolerance: float | None = None,
    adjust_scale: str = "unconstrained",
    adjust_variance: bool = False,
    keep_table: bool = False,
    table: xr.DataTree | None = None,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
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
    budget : int
        A cap on all simulations, pilots and the search for θ* included.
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
    table : xarray.DataTree, optional
        An earlier result with its table, to use in place of new simulations from the prior. The
        observed data, the distance and the tolerance may differ; the model may not.
    checkpoint : path-like, optional
        A file in which the run is saved as it goes, and from which the same call resumes.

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
    budget = whole_number("budget", budget)
    options = Options(budget, draws, quantile, tolerance, adjust, adjust_scale, adjust_variance)
    problem = read_model(model, distance, random_seed, executor)
    sampler = Rejection(problem, distance, options, bool(keep_table), table)
    more = {"keep_table": bool(keep_table), "table": digest(*sampler.given.values())}
    return sampler.run(random_seed is not None, checkpoint, progressbar, more)


@dataclass(frozen=True)
class Progress:
    """A run after `done` rows. It is replaced whole, so an interruption never finds it torn.

    Attributes
    ----------
    kept : tuple of rows
        Every row that may yet be accepted. None is farther than `cut`.
    table : tuple of rows
        The first rows, or all if the table is to be kept.
    least : float
        The least distance so far.
    """

    done: int = 0
    kept: tuple[Arrays, ...] = ()
    table: tuple[Arrays, ...] = ()
    cut: float = np.inf
    least: float = np.inf

    def arrays(self, metric: Arrays) -> Arrays:
        numbers = {"numbers": np.array([self.done, self.cut, self.least])}
        return numbers | prefixed(kept=join(self.kept), table=join(self.table), metric=metric)

    @classmethod
    def of(cls, arrays: Arrays) -> "Progress":
        done, cut, least = arrays["numbers"].tolist()
        kept, table = ((unprefixed(arrays, name),) for name in ("kept", "table"))
        return cls(int(done), kept, table, cut, least)


class Rejection(Sampler):
    """Streams blocks of the reference table, so that memory follows the draws kept."""

    method = "abc"

    def __init__(
        self, problem: Problem, distance: Any, options: Options, keep_table: bool, table: Any
    ) -> None:
        super().__init__(problem, distance, options)
        self._group = None if table is None else tables.find_table(table, self.metric.is_raw)
        self.given = {} if self._group is None else tables.rows_of(self._group)
        self._noise_cost = self.metric.noise_cost(options.budget)
        self.total = size(self.given) or self.allowance - self._noise_cost
        self.count = options.draws or math.ceil(round((options.quantile or 0) * self.total, 6))
        if self.given and self.count > self.total:
            raise ValueError(f"draws is {self.count:,}, but the table has {self.total:,} rows.")
        if (needed := self._noise_cost + max(self.count, 1) * (not self.given)) > self.allowance:
            raise self.too_small(needed, "this run")
        self._table_rows = 0 if self.metric.is_raw else tables.sample_size(problem)
        if keep_table:
            self._table_rows = self.total
        width = sum(engine.pipeline.width for engine in problem.engines)
        held = max(self._table_rows, self.count) * (width + problem.prior.layout.size)
        fits_in_memory("The rows to keep", held, "Keep fewer, or drop keep_table.")
        self._progress = Progress(cut=self._loosest)
        self._loose: Arrays = {}  # Rows that are simulated, and not yet part of the progress.

    @property
    def _loosest(self) -> float:
        return np.inf if self.options.tolerance is None else float(self.options.tolerance)

    def sample(self) -> Accepted:
        ledger, metric = self.ledger, self.metric
        if self._group is not None:
            tables.check_model(self._group, ledger.fingerprint)
        if ledger.restored:
            self._progress = Progress.of(ledger.restored)
            metric.restore(unprefixed(ledger.restored, "metric"))
        while self._progress.done < self.total:
            self._loose = rows = self._next_block()
            if not metric.is_ready:
                metric.fit(rows, ledger.as_problem("noise"), self._noise_cost)
            self._progress, self._loose = self._absorb(rows), {}
            ledger.commit(partial(self._progress.arrays, metric.state()))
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
        if not size(rows := join(self._progress.table)):
            return {}
        whole = size(rows) == self._progress.done
        return {
            tables.GROUP: tables.table_group(self.problem, rows, self.ledger.fingerprint, whole)
        }

    def _next_block(self) -> Arrays:
        """More rows. The first are also the pilot, from which a distance takes its weights."""
        done, metric = self._progress.done, self.metric
        rng, n = self.ledger.rng("block", done), min(self.block, self.total - done)
        if not metric.is_ready and self.given:
            n = self.total if metric.name == "mad" else n
        elif not metric.is_ready and metric.needs_noise:
            n = min(n, max(self.total // 5, 100))
        if self.given:
            return take(self.given, slice(done, done + n)) | {"key": rng.random(n)}
        return self.simulate(self.source.draw(n, rng)[0], rng)

    def _absorb(self, rows: Arrays) -> Progress:
        progress = self._progress
        if (room := self._table_rows - progress.done) > 0:
            first = {name: rows[name][:room].copy() for name in ("point", "summary", "log_weight")}
            progress = replace(progress, table=(*progress.table, first))
        rows = self.slim(self.measured(rows))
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
        return Accepted(rows, tolerance, size(rows) / self._progress.done)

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
