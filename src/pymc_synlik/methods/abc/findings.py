"""What a user should be told about a sample: above all, how much of it is the tolerance's doing."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

import numpy as np
import xarray as xr
from scipy.special import softmax
from scipy.stats import ks_2samp

from pymc_synlik.methods.abc.metric import Metric
from pymc_synlik.methods.abc.particles import resample, take
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics import regression
from pymc_synlik.numerics.clusters import emptiest_angles, separate_modes, unwrapped
from pymc_synlik.numerics.quadratic import n_coefficients, quadratic_features
from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.tolerance import LEAST_DRAWS, Effect, follows_size, tolerance_effects
from pymc_synlik.numerics.weights import kish_ess, weighted_sd
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.results.finding import MOST_SHIFT, MOST_WIDENING, Finding, Severity
from pymc_synlik.results.wording import roughly
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.statistics import element_labels

_COMBINATION = "a combination of the parameters"
_MOST_DRAWS = 10_000
# A longer deterministic is a fitted curve or the like, and is not judged.
_MOST_ELEMENTS = 50
# A mode with a smaller share of the weight is not judged on its own.
_LEAST_SHARE = 0.1
# With this many statistics, no affordable simulation comes near the data in all of them.
_MANY_STATISTICS = 10


def failures(n_failed: int, n_simulations: int) -> list[Finding]:
    if not n_failed or n_failed < 0.01 * n_simulations:
        return []
    text = (
        f"{n_failed / n_simulations:.0%} of the simulations failed or missed the condition. None "
        "was accepted, so the posterior is lower where they are common."
    )
    return [Finding(Severity.WARNING, text)]


def degenerate(weights: np.ndarray) -> list[Finding]:
    if (ess := kish_ess(weights)) >= 0.2 * len(weights):
        return []
    text = (
        f"The weights are uneven: the {len(weights):,} draws are worth {ess:.0f} independent ones, "
        "whatever az.summary says of them. Raise draws and budget."
    )
    return [Finding(Severity.WARNING, text)]


def like_the_prior(
    problem: Problem, draws: np.ndarray, source: WeightedPrior, rng: np.random.Generator
) -> list[Finding]:
    """Whether every parameter has about the spread and the distribution function of its prior."""
    if len(draws) < 50 or not len(problem.positions):
        return []
    rows = source.draw(1000 if problem.prior.draws_in_batches else 200, rng)[0]
    prior = rows["point"][resample(softmax(rows["log_weight"]), rng)]
    noise = np.sqrt(1 / len(draws) + 1 / len(prior))
    for after, before in zip(*(x.T[problem.positions] for x in (draws, prior)), strict=True):
        if after.std() < 0.8 * before.std():
            return []
        if ks_2samp(after, before, method="asymp").statistic > 0.05 + 1.6 * noise:
            return []
    text = (
        "Rejection has barely narrowed the prior. Either the summary adds little to the rest of "
        "the model, or statistics that the model cannot match rule the distance."
    )
    return [Finding(Severity.WARNING, text)]


class Views:
    """The functions of a point that are judged, as the columns of a matrix.

    They are the free variables, with angles cut open; the deterministics; and the combinations that
    the data pin down, which along a ridge are far narrower than any variable. Those are the means
    of the statistics that move most, as quadratics fitted to the `accepted` points.
    """

    def __init__(
        self, prior: Prior, accepted: np.ndarray, gaps: np.ndarray | None, weights: np.ndarray
    ) -> None:
        self._prior, self._angles = prior, prior.angles(prior.layout)
        self._cuts = emptiest_angles(accepted[:, self._angles])
        self._derived = {
            name: element_labels(name, x.shape[1:])
            for name, x in prior.values(accepted[:1]).items()
            if name not in prior.layout.names and x.size <= _MOST_ELEMENTS
        }
        line = self._on_a_line(accepted)
        self._whitening, self._slopes = Whitening.of(line, weights), None
        p = self._whitening.matrix.shape[1]
        if gaps is not None and p > 1 and n_coefficients(p) < kish_ess(weights) / 20:
            features = quadratic_features(self._whitening(line))
            z = gaps * reciprocal(weighted_sd(gaps, weights))
            slopes = regression.linear(features, z, weights).beta
            explained = weighted_sd(features @ slopes, weights) ** 2
            self._slopes = slopes[:, np.argsort(-explained)[:p][np.sort(-explained)[:p] < -0.1]]
        named = [*prior.layout.labels, *chain(*self._derived.values())]
        self.labels = named + [_COMBINATION] * (self(accepted[:1]).shape[1] - len(named))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        line, values = self._on_a_line(points), self._prior.values(points)
        white = self._whitening(line)
        columns = [line, *(values[name].reshape(len(points), -1) for name in self._derived)]
        if white.shape[1] > 1:
            columns.append(white[:, :1])  # The narrowest principal axis.
        if self._slopes is not None:
            columns.append(quadratic_features(white) @ self._slopes)
        matrix = np.hstack(columns)
        return np.where(np.isfinite(matrix).all(axis=0), matrix, 0)

    def _on_a_line(self, points: np.ndarray) -> np.ndarray:
        line = points.copy()
        line[:, self._angles] = unwrapped(points[:, self._angles], self._cuts)
        return line


@dataclass(frozen=True)
class ToleranceCheck:
    """The tolerance's effects on each free variable, and on the functions of them in `Views`."""

    labels: list[str]
    n_free: int
    widening: Effect
    shift: Effect

    @classmethod
    def of(
        cls, metric: Metric, rows: Arrays, points: np.ndarray, weights: np.ndarray
    ) -> "ToleranceCheck | None":
        """For the accepted `rows`, or for the `points` that they became. None if they are few."""
        prior, usable = metric.problem.prior, np.flatnonzero(weights > 0)
        usable = usable[:: math.ceil(len(usable) / _MOST_DRAWS)]
        is_adjusted = points is not rows["point"]
        rows, points, weights = take(rows, usable), points[usable], weights[usable]
        if kish_ess(weights) < LEAST_DRAWS:
            return None
        gaps = None if metric.is_raw else rows["summary"] - metric.problem.observed
        views = Views(prior, rows["point"], gaps, weights)
        values, before = views(points), views(rows["point"])
        modes = separate_modes(values[:, np.flatnonzero(~prior.layout.discrete)])
        effects = []
        for part in _large_parts(modes, weights):
            judge = partial(
                tolerance_effects,
                gaps=None if gaps is None else gaps[part],
                distances=rows["distance"][part],
                weights=weights[part],
            )
            widening, shift = judge(values[part])
            if is_adjusted:
                # A line can move draws off a curved ridge, where the summary no longer shows it.
                sds = [weighted_sd(x[part], weights[part]) for x in (values, before)]
                carried = (x * sds[0] * reciprocal(sds[1]) for x in judge(before[part])[0])
                widening = widening.or_worse(Effect(*carried))
            effects.append((widening, shift))
        widening, shift = (reduce(Effect.or_worse, x) for x in zip(*effects, strict=True))
        return cls(views.labels, prior.layout.size, widening, shift)

    def variables(self) -> dict[str, xr.DataArray]:
        along = {"coordinate": self.labels[: self.n_free]}
        return {
            "widening": xr.DataArray(self.widening.estimate[: self.n_free], along),
            "shift": xr.DataArray(self.shift.estimate[: self.n_free], along),
        }

    def _worst(self, effect: Effect, most: float) -> int | None:
        """The column that is furthest past `most`: a free variable, if any is."""
        for least in (effect.least[: self.n_free], effect.least):
            if least.max() > most:
                return int(least.argmax())
        return None

    def findings(self, remedy: str) -> list[Finding]:
        if (j := self._worst(self.widening, MOST_WIDENING)) is not None:
            text = (
                f"The tolerance, not the data, sets the width: the sd of {self.labels[j]} is "
                f"{roughly(self.widening.estimate[j])} times what the data warrant."
            )
        elif (j := self._worst(self.shift, MOST_SHIFT)) is not None:
            text = (
                f"The tolerance has moved the mean of {self.labels[j]} by about "
                f"{roughly(self.shift.estimate[j])} sds from where the data put it."
            )
        else:
            return []
        return [Finding(Severity.PROBLEM, text, remedy)]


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


def _large_parts(modes: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Masks of all the draws, and of each mode that is large enough to be judged on its own."""
    parts = [np.ones(len(modes), bool)]
    for mode in np.unique(modes) if modes.any() else ():
        inside = weights[modes == mode]
        if inside.sum() > _LEAST_SHARE * weights.sum() and kish_ess(inside) >= LEAST_DRAWS:
            parts.append(modes == mode)
    return parts
