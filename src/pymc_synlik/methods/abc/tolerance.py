"""Whether a sample's width and place come from the data, or from the tolerance."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import xarray as xr

from pymc_synlik.methods.abc.metric import Metric
from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.model.prior import Prior
from pymc_synlik.numerics.clusters import emptiest_angles, separate_modes, unwrapped
from pymc_synlik.numerics.mixture import kish_ess
from pymc_synlik.numerics.tolerance import LEAST_DRAWS, Effect, follows_size, tolerance_effects
from pymc_synlik.numerics.wording import roughly

# An sd this many times what the data warrant, or a mean this many sds off, is a problem.
MOST_WIDENING, MOST_SHIFT = 1.25, 0.25
_COMBINATION = "a combination of the parameters"
_MOST_DRAWS = 10_000
# A mode with a smaller share of the weight is not judged on its own.
_LEAST_SHARE = 0.1
# With this many statistics, no affordable simulation comes near the data in all of them.
_MANY_STATISTICS = 10


@dataclass(frozen=True)
class ToleranceCheck:
    """The tolerance's effects on each free variable, and on their best determined combination."""

    labels: list[str]
    widening: Effect
    shift: Effect

    @classmethod
    def of(
        cls, metric: Metric, rows: Arrays, points: np.ndarray, weights: np.ndarray
    ) -> "ToleranceCheck | None":
        """For the accepted `rows`, or for the `points` that they became. None if they are few."""
        prior, usable = metric.problem.prior, np.flatnonzero(weights > 0)
        usable = usable[:: -(-len(usable) // _MOST_DRAWS)]
        values, weights = _on_a_line(prior, points[usable]), weights[usable]
        if kish_ess(weights) < LEAST_DRAWS:
            return None
        is_continuous = ~prior.layout.discrete
        modes = separate_modes(values[:, is_continuous])
        parts = [np.ones(len(modes), bool)]
        for inside in modes == np.unique(modes)[:, None] if modes.any() else ():
            is_large = weights[inside].sum() > _LEAST_SHARE * weights.sum()
            parts += [inside] if is_large and kish_ess(weights[inside]) >= LEAST_DRAWS else []
        effects = []
        for part in parts:
            views = np.column_stack([values[part], _narrowest(values[part][:, is_continuous])])
            picked = usable[part]
            gaps = None if metric.is_raw else rows["summary"][picked] - metric.problem.observed
            effects.append(tolerance_effects(views, gaps, rows["distance"][picked], weights[part]))
        widening, shift = (reduce(Effect.or_worse, x) for x in zip(*effects, strict=True))
        return cls([*prior.layout.labels, _COMBINATION], widening, shift)

    def variables(self) -> dict[str, xr.DataArray]:
        along = {"coordinate": self.labels[:-1]}
        return {
            "widening": xr.DataArray(self.widening.estimate[:-1], along),
            "shift": xr.DataArray(self.shift.estimate[:-1], along),
        }

    def problems(self, remedy: str) -> list[str]:
        if (j := _worst(self.widening, MOST_WIDENING)) is not None:
            return [
                f"The tolerance, not the data, sets the width: the sd of {self.labels[j]} is "
                f"{roughly(self.widening.estimate[j])} times what the data warrant. {remedy}"
            ]
        if (j := _worst(self.shift, MOST_SHIFT)) is not None:
            return [
                f"The tolerance has moved the mean of {self.labels[j]} by about "
                f"{roughly(self.shift.estimate[j])} sds from where the data put it. {remedy}"
            ]
        return []


def refuse_quiet_simulations(metric: Metric, rows: Arrays, weights: np.ndarray) -> None:
    """Refuse a fit to many raw values whose simulations were accepted for having little noise.

    ‖S − s‖² is about the sum of the noise in S and the noise in s. So it is least for the quietest
    simulations, whatever the size of the noise in the data.
    """
    problem = metric.problem
    pairs = zip(problem.terms, problem.slices, strict=True)
    n_raw = sum(part.stop - part.start for term, part in pairs if term.recipe.summary is None)
    if metric.is_raw or n_raw < _MANY_STATISTICS or kish_ess(weights) < LEAST_DRAWS:
        return
    gaps = rows["summary"] - problem.observed
    centre = np.average(rows["summary"], axis=0, weights=weights)
    sizes, observed_size = metric(rows["summary"] - centre + problem.observed), metric(centre[None])
    if np.average(sizes < observed_size, weights=weights) < 0.9:
        return
    thetas = rows["point"][:, problem.positions]
    if (moves := follows_size(thetas, gaps, sizes, weights)).any():
        labels = ", ".join(np.array(problem.parameters.labels)[moves][:6])
        raise ValueError(
            f"The size of the noise moves with {labels}, and a distance between {n_raw} raw values "
            "favours quiet simulations: the accepted ones are quieter than the data, so the "
            "posterior would be wrong. Give the term a summary that measures the noise, such as "
            "the sd and the autocorrelations of the squares. For independent draws, "
            "distance=sl.Wasserstein() needs none."
        )


def _worst(effect: Effect, most: float) -> int | None:
    """The column that is furthest past `most`. The last, a combination, counts only alone."""
    if effect.least[:-1].max() > most:
        return int(effect.least[:-1].argmax())
    return len(effect.least) - 1 if effect.least[-1] > most else None


def _on_a_line(prior: Prior, points: np.ndarray) -> np.ndarray:
    values, angles = points.copy(), prior.angles(prior.layout)
    values[:, angles] = unwrapped(points[:, angles], emptiest_angles(points[:, angles]))
    return values


def _narrowest(values: np.ndarray) -> np.ndarray:
    """The points along their narrowest principal axis, or zeros if there is only one."""
    varying = values[:, np.ptp(values, axis=0) > 0]
    if varying.shape[1] < 2:
        return np.zeros(len(values))
    z = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    _, spreads, axes = np.linalg.svd(z, full_matrices=False)
    return z @ axes[spreads > 1e-6 * spreads[0]][-1]
