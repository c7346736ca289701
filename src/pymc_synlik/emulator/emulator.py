"""The law of a summary given θ, learnt from single simulations at scattered points.

    p(s | θ) = P(success | θ) × p(fine statistics | θ) × P(coarse statistics | the others, θ).

A statistic whose values lie on a lattice, as integers do, gets a probability and not a density.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.special import log_ndtr

from pymc_synlik.emulator.basis import Basis, Expansion
from pymc_synlik.emulator.cells import Cells, untied
from pymc_synlik.emulator.counts import Counts
from pymc_synlik.emulator.flow import Flow
from pymc_synlik.emulator.probit import fit_event
from pymc_synlik.emulator.support import Cluster, Redundancy
from pymc_synlik.emulator.tilt import Tilt, fit_tilt


class Law(Enum):
    """How far an emulator may depart from the normal law."""

    NORMAL = auto()  # Not at all, so that it gives the ideal synthetic likelihood.
    SMOOTHED = auto()  # It keeps to the data's cluster, and spreads coarse counts over their cells.
    ROUGH = auto()  # It only has to point the way, but across a wide prior.
    FLEXIBLE = auto()  # As far as the simulations support.


@dataclass(frozen=True)
class Emulator:
    """Its methods take a row of θ for each point, and one summary or one for each point.

    Attributes
    ----------
    cluster : Cluster
        A simulation outside it counts as failed.
    fine, coarse : ndarray of int
        The statistics that `flow` and `counts` describe. The rest are in `redundancy`.
    cells : Cells
        Those of the fine statistics.
    tilt : Tilt, optional
        If there is one, the density is the flow's at its centre, times its ratio. That is
        normalised only as far as the fit is right.
    """

    cluster: Cluster
    redundancy: Redundancy
    success: Expansion | None
    fine: np.ndarray
    coarse: np.ndarray
    cells: Cells
    flow: Flow
    counts: Counts | None
    tilt: Tilt | None

    @classmethod
    def fit(
        cls, thetas: np.ndarray, summaries: np.ndarray, observed: np.ndarray, law: Law, size: int
    ) -> "Emulator":
        """From rows in random order, of which any that is not finite has failed.

        `size` is that of the basis. `observed` only says which cluster and bounds to keep to.
        """
        cluster = Cluster() if law == Law.NORMAL else Cluster.around(observed, thetas, summaries)
        is_good, success = cluster.holds(summaries), None
        if not is_good.all():
            success = fit_event(thetas, is_good, Basis.over(thetas, size))
            thetas, summaries = thetas[is_good], summaries[is_good]
        redundancy, basis = Redundancy.of(summaries), Basis.over(thetas, size)
        kept = redundancy.kept
        x = np.ascontiguousarray(summaries[:, kept].T)
        cells = Cells.of(x, observed[kept])
        is_coarse = cells.is_coarse & (law in (Law.ROUGH, Law.FLEXIBLE))
        fine_cells, fine, flow, counts = cells.take(~is_coarse), x[~is_coarse], Flow([]), None
        if law != Law.NORMAL:
            fine = untied(fine)
        if len(fine):
            fit = {Law.ROUGH: Flow.rough, Law.FLEXIBLE: Flow.flexible}.get(law, Flow.normal)
            flow = fit(thetas, fine, basis)
        if is_coarse.any():
            residuals = flow.log_density(thetas, x[~is_coarse])[1]
            counts = Counts.fit(thetas, x[is_coarse], residuals, cells.take(is_coarse), basis)
        may_tilt = law == Law.FLEXIBLE and counts is None
        tilt = fit_tilt(thetas, fine, basis, flow) if may_tilt else None
        parts = kept[~is_coarse], kept[is_coarse], fine_cells, flow, counts, tilt
        return cls(cluster, redundancy, success, *parts)

    @property
    def is_normal(self) -> bool:
        departures = self.counts, self.tilt, self.cluster.thresholds
        return self.flow.is_normal and not any(departures)

    def log_success(self, thetas: np.ndarray) -> np.ndarray:
        return np.zeros(len(thetas)) if self.success is None else log_ndtr(self.success(thetas)[0])

    def log_density(self, thetas: np.ndarray, summaries: np.ndarray) -> np.ndarray:
        """Normalised, with the chance of failure. It takes the summaries to be in the cluster."""
        x, steps = np.atleast_2d(summaries).T, self.cells.step
        at = thetas if self.tilt is None else self.tilt.centre[None]
        total, residuals = self.flow.log_density(at, x[self.fine])
        if self.tilt is not None:
            total = total + self.tilt.log_ratio(thetas, x[self.fine])
        if self.counts is not None:
            total = total + self.counts.log_probability(thetas, x[self.coarse], residuals)
        return total + np.log(steps[steps > 0]).sum() + self.log_success(thetas)

    def whiten(
        self, thetas: np.ndarray, summaries: np.ndarray, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """A row of residuals for each point, which are standard normal if the emulator is right.

        A mixture or a count leaves a choice. That is made at random, or else typically.
        """
        x = np.atleast_2d(summaries).T
        residuals = self.flow.log_density(thetas, x[self.fine])[1]
        white = self.flow.whiten(thetas, residuals, rng)
        white = np.broadcast_to(white, (len(white), len(thetas)))
        if self.counts is not None:
            white = np.vstack([white, self.counts.whiten(thetas, x[self.coarse], residuals, rng)])
        return white.T

    def colour(self, thetas: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`, for a normal law."""
        out = np.empty((len(thetas), self.redundancy.size))
        out[:, self.fine] = self.flow.colour(thetas, white.T).T
        return self.redundancy.completed(out)

    def draw(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A successful summary at each point."""
        residuals = self.flow.draw_residuals(thetas, len(self.fine), rng)
        out = np.empty((len(thetas), self.redundancy.size))
        out[:, self.fine] = self.cells.rounded(self.flow.colour(thetas, residuals)).T
        if self.counts is not None:
            out[:, self.coarse] = self.counts.draw(thetas, residuals, rng).T
        return self.redundancy.completed(out)
