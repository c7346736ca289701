"""Can the model match the data, and which statistics can it not?"""

from contextlib import suppress

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.residual_test import (
    LEVEL,
    LinearFit,
    Verdict,
    assess,
    broken_identities,
    two_sided_tail,
)
from pymc_synlik.distances.summaries import independent_columns, plain_sd, reciprocal
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.search.binding_function import OutOfBudget, Stencil
from pymc_synlik.search.descent import Point, descend
from pymc_synlik.search.identification import Identification
from pymc_synlik.search.minimise import Minimum
from pymc_synlik.search.objectives import MeanDistance, Objective, Synthetic

_REFIT_SIMS = 200


class Mismatch:
    """Tests at the best fit, then drops suspects one at a time, refitting after each.

    The fit is the Mahalanobis one, unless the summary's mean leaves θ loose. It may then have
    drifted to where the noise is wrong, and the synthetic likelihood's fit takes its place.

    Attributes
    ----------
    fit : ndarray
        Where all the statistics were tested.
    stencil, pool
        The slopes of b and the successful simulations at the latest fit.
    """

    first: Verdict
    z: np.ndarray
    adjusted_p: np.ndarray

    def __init__(self, inputs: DiagnosisInputs, by_mean: Minimum, by_law: Minimum | None) -> None:
        self.inputs, self.observed = inputs, inputs.problem.observed
        self.binding, self.pool = inputs.matcher.binding, inputs.matcher.noise
        other = by_law.point if by_law and by_law.point.stencil else None
        # An emulator's false slopes can hide that the mean is loose, and a second pool is dear.
        if other and (
            inputs.is_emulated or by_mean.identification == Identification.ONLY_BY_THE_LAW
        ):
            self._begin(other, follows_law=True)
        else:
            self._begin(by_mean.point, follows_law=False)
            if other and self.first.p_value < LEVEL and self._is_worth_a_pool(other):
                before = vars(self).copy()
                self._begin(other, follows_law=True)
                if self.first.p_value < LEVEL:
                    vars(self).update(before)
        verdict, self.p_value = self.first, self.first.p_value
        if self.flagged.any():  # An identity that held in every simulation fails in the data.
            self.p_value = self.adjusted_p[self.flagged] = 1 / (1 + len(self.pool))
        rivals = {}  # For each statistic that was blamed, those that could as well have been.
        while verdict.p_value < LEVEL and verdict.adjusted_p.min() < LEVEL:
            suspects = self._kept[verdict.suspects]
            self.flagged[suspects[0]], rivals[suspects[0]] = True, suspects
            rest = np.flatnonzero(~self.flagged)
            if not len(rest):
                break
            if self._is_worth_a_pool(point := self._refit(self.point, rest)):
                self._settle(point)
            verdict = self._assess()
        # A gross misfit can drag the fit to where sound statistics look wrong. So those that were
        # blamed before the last one get another hearing, at the final fit.
        for j in list(rivals)[:-1]:
            if (with_it := self._readmit(j)) is not None:
                verdict = with_it
                del rivals[j]
        for suspects in rivals.values():
            self.rival[suspects] = True
        self.rival &= ~self.flagged
        self.rest_p_value = verdict.p_value

    def _readmit(self, j: int) -> Verdict | None:
        """Clear statistic j if the test passes with it, and give that verdict."""
        z, adjusted_p = self.z.copy(), self.adjusted_p.copy()
        self.flagged[j] = False
        if (verdict := self._assess()).p_value >= LEVEL:
            return verdict
        self.flagged[j], self.z, self.adjusted_p = True, z, adjusted_p
        return None

    def _begin(self, start: Point, follows_law: bool) -> None:
        d, self._follows_law = len(self.observed), follows_law
        self.flagged, self.rival = np.zeros(d, bool), np.zeros(d, bool)
        self.z, self.adjusted_p = np.zeros(d), np.ones(d)
        self._settle(self._refit(start, np.arange(d)) if self._open_the_prior(start) else start)
        self.first, self.fit = self._assess(), start.theta

    def _open_the_prior(self, start: Point) -> bool:
        """Open the sides where the fit rests on a limit that only the prior sets, if any."""
        binding, box, region = self.binding, self.binding.box, self.inputs.region
        sides = region.chosen & box.sides_at(start.theta)
        for side, j in zip(*np.nonzero(sides), strict=True):
            probe = start.theta + (2 * side - 1) * binding.steps * (np.arange(len(box.low)) == j)
            with suppress(OutOfBudget):
                sides[side, j] = binding.at(probe, 16).ok
        binding.box = box.widened(sides, 20)
        return bool(sides.any())

    def _refit(self, start: Point, among: np.ndarray) -> Point:
        inputs, binding = self.inputs, self.binding
        if self._follows_law:
            kept = among[independent_columns(successes(self.pool)[:, among])]
            objective: Objective = Synthetic(self.observed, kept)
        else:
            objective = MeanDistance(inputs.noise_distance(self.pool, among))
        n = max(_REFIT_SIMS, objective.least_sims)
        with suppress(OutOfBudget), binding.holding_back(inputs.pool_size):
            point = descend(binding, objective, binding.at(start.theta, n), most_steps=8)
            if point.stencil is not None:
                return point
        return start

    def _is_worth_a_pool(self, point: Point) -> bool:
        is_near = (np.abs(point.theta - self.point.theta) <= self.stencil.spans / 2).all()
        return not is_near and self.inputs.can_afford_pool

    def _settle(self, point: Point) -> None:
        binding = self.binding
        self.point = point
        self.pool = successes(self.inputs.pool(point.theta))
        if len(self.pool) < 20:
            raise ValueError(
                f"Only {len(self.pool)} of {self.inputs.pool_size} simulations succeeded at the best "
                "fit, too few for a test. Raise n_replicates and budget."
            )
        if point.stencil is None:
            raise ValueError("The budget ran out before the search found a fit. Raise budget.")
        with binding.holding_back(binding.allowance / 2):
            self.stencil: Stencil = binding.sharpened(point.stencil)

    def _assess(self) -> Verdict:
        among = np.flatnonzero(~self.flagged)
        half = self.pool[: len(self.pool) // 2, among]
        self._kept = kept = among[independent_columns(half)]
        self.flagged[among] |= broken_identities(
            self.pool[:, among], self.observed[among], np.searchsorted(among, kept)
        )
        box, theta, stencil = self.binding.box, self.point.theta, self.stencil
        jacobian = clear_jacobian(stencil) * ~stencil.too_coarse(box.discrete)
        fit = LinearFit(self.pool, jacobian, box.low - theta, box.high - theta, 2 * stencil.spans)
        verdict = assess(fit, self.observed, kept) if len(kept) else None
        if not isinstance(verdict, Verdict):
            return Verdict(np.nan, 0.0, 0, np.zeros(0), np.ones(1), np.zeros(0, int))
        self.z[kept], self.adjusted_p[kept] = verdict.z, verdict.adjusted_p
        return verdict

    def variables(self) -> xr.Dataset:
        mean, sd = self.pool.mean(axis=0), plain_sd(self.pool)
        columns = {
            "flagged": self.flagged,
            "rival": self.rival,
            "observed": self.observed,
            "fitted": mean,
            "z_score": (self.observed - mean) * reciprocal(sd),
            "conditional_z": self.z,
            "tail_probability": two_sided_tail(self.pool, self.observed),
            "adjusted_p_value": self.adjusted_p,
        }
        scalars = {
            "p_value": self.p_value,
            "rest_p_value": self.rest_p_value,
            "degrees_of_freedom": self.first.degrees_of_freedom,
            "n_replicates": len(self.pool) - len(self.pool) // 2,
        }
        variables = {name: ("statistic", x) for name, x in columns.items()}
        return xr.Dataset(variables | scalars, {"statistic": self.inputs.problem.names})


def clear_jacobian(stencil: Stencil) -> np.ndarray:
    """The Jacobian, less the directions in which it is only Monte Carlo error."""
    if not (stencil.spans.any() and stencil.centre.sd.any()):
        return stencil.jacobian
    values, errors, directions = stencil.axes
    unit = reciprocal(stencil.spans)
    real = directions[values > 3.5 * errors + 1e-9] * unit
    return (stencil.jacobian * stencil.spans) @ real.T @ real * unit
