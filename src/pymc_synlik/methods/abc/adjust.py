"""Regression adjustment on a model: its scales, its target, and where it centres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_synlik.methods.abc.metric import Metric, best_row
from pymc_synlik.methods.matching.matcher import Matcher
from pymc_synlik.methods.run import Run
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics import regression
from pymc_synlik.numerics.clusters import emptiest_angles, separate_modes, unwrapped
from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.weights import kish_ess
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.results.finding import MOST_SHIFT, Finding, Severity
from pymc_synlik.results.wording import roughly
from pymc_synlik.search.objectives import MeanDistance
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.errors import DeclarationError

SCALES = ("unconstrained", "raw")
# A search for θ* needs this many simulations for each parameter, and as many again.
_LEAST_SEARCH = 250
# What simulating again at the best rows takes, if there is no search.
_LEAST_COST = 48


def search_cost(kind: str | None, budget: int) -> int:
    """The simulations set aside for θ* and b(θ*). Only the robust draws depend on them."""
    if kind is None or not budget:
        return 0
    share, least = (5, 500) if kind == "robust" else (10, _LEAST_COST)
    return int(np.clip(budget // share, least, 200_000 // share))


def least_draws(n_regressors: int) -> int:
    return 2 * n_regressors + 4


def check_adjustable(problem: Problem, metric: Metric, draws: int | None) -> None:
    if metric.is_raw:
        raise ValueError(
            f"adjust regresses on the summaries, which the distance {metric.name!r} does not "
            "use. Drop adjust, or use a distance between summaries."
        )
    if problem.prior.layout.discrete.all():
        raise ValueError("adjust moves continuous variables, and the model has none. Drop adjust.")
    if draws is not None and draws < (least := least_draws(len(problem.observed))):
        raise ValueError(
            f"adjust regresses on {len(problem.observed)} statistics, which takes at least "
            f"{least} accepted draws, and there are {draws}. Keep more, or use fewer statistics."
        )


@dataclass(frozen=True)
class Fit:
    """A regression on one scale, of the continuous coordinates of the accepted points.

    Discrete variables stay as they are, and enter as regressors so that the rest suit them. Each
    mode has a regression of its own, since their slopes differ. Angles are cut open where there
    are no draws.
    """

    problem: Problem
    rows: Arrays
    kind: str
    scale: str

    def forward(self, points: np.ndarray) -> np.ndarray:
        values = points.copy() if self.scale == "raw" else self.problem.prior.unconstrain(points)
        values[:, self._angles] = unwrapped(values[:, self._angles], self._cuts)
        return values

    def backward(self, values: np.ndarray) -> np.ndarray:
        values[:, self._angles] = unwrapped(values[:, self._angles], np.array(-np.pi))
        return values if self.scale == "raw" else self.problem.prior.constrain(values)[0]

    @cached_property
    def layout(self) -> Layout:
        return self.problem.prior.layout if self.scale == "raw" else self.problem.prior.free_layout

    @cached_property
    def _angles(self) -> np.ndarray:
        return self.problem.prior.angles(self.layout)

    @cached_property
    def _cuts(self) -> np.ndarray:
        prior = self.problem.prior
        return emptiest_angles(self.rows["point"][:, prior.angles(prior.layout)])

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Regressors, responses and weights. A point on the very edge has no finite response."""
        values, rows, discrete = self.forward(self.rows["point"]), self.rows, self.layout.discrete
        weights = regression.kernel_weights(rows["distance"]) * softmax(rows["log_weight"])
        weights = weights * np.isfinite(values).all(axis=1)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        return np.hstack([rows["summary"], values[:, discrete]]), values[:, ~discrete], weights

    @cached_property
    def modes(self) -> np.ndarray:
        """The mode of each accepted point."""
        return separate_modes(self.sample[1])

    @cached_property
    def means(self) -> dict[int, regression.Regression]:
        """The regression in each mode. One with too few draws for it is left as it is."""
        x, y, weights = self.sample
        fit = regression.nonlinear if self.kind == "nonlinear" else regression.linear
        found = {}
        for mode in np.unique(self.modes).tolist():
            part = (self.modes == mode) & (weights > 0)
            if not self.modes.any() or part.sum() >= least_draws(x.shape[1]):
                found[mode] = fit(x[part], y[part], weights[part])
        return found

    def mode_of(self, point: np.ndarray) -> int:
        """That of the nearest accepted point."""
        y, here = self.sample[1], self.forward(point[None])[0, ~self.layout.discrete]
        gaps = (y - np.nan_to_num(here, posinf=0, neginf=0)) * reciprocal(y.std(axis=0))
        return int(self.modes[(gaps**2).sum(axis=1).argmin()])

    def move(
        self,
        points: np.ndarray,
        modes: np.ndarray,
        summaries: np.ndarray,
        target: np.ndarray,
        variance: bool = False,
    ) -> np.ndarray:
        """`points`, had they given `target` in place of their `summaries`."""
        values, discrete = self.forward(points), self.layout.discrete
        given, y = values[:, discrete], values[:, ~discrete]
        x, targets = (np.hstack([s, given]) for s in np.broadcast_arrays(summaries, target))
        inside = np.isfinite(y)
        moved = np.where(inside, y, 0)
        for mode, mean in self.means.items():
            if (part := modes == mode).any():
                weights = self.sample[2][part] if variance else None
                moved[part] = regression.adjusted(
                    mean, x[part], moved[part], targets[part], weights
                )
        values[:, ~discrete] = np.where(inside, moved, y)
        return np.where(inside.all(axis=1, keepdims=True), self.backward(values), points)


class Adjustment:
    """Accepted rows, adjusted. Making one spends up to `cost` simulations on θ* and b(θ*).

    Attributes
    ----------
    points, weights : ndarray
    findings : list of Finding
    group : xarray.Dataset
    """

    def __init__(
        self,
        run: Run,
        metric: Metric,
        rows: Arrays,
        *,
        kind: str,
        scale: str,
        variance: bool,
        cost: int,
    ) -> None:
        self.problem = problem = run.problem
        self.findings: list[Finding] = []
        check_adjustable(problem, metric, len(rows["point"]))
        self._fits = {name: Fit(problem, rows, kind, name) for name in SCALES}
        self._fit = fit = self._fits[scale]
        theta, binding = self._search(run, metric, rows, cost)
        target = binding if kind == "robust" else problem.observed
        self.points = fit.move(rows["point"], fit.modes, rows["summary"], target, variance)
        self.weights = self._weigh(softmax(rows["log_weight"]))
        self._judge(target)
        self.group = self._describe(theta, binding, target)

    def _note(self, text: str, next_step: str, severity: Severity = Severity.WARNING) -> None:
        self.findings.append(Finding(severity, text, next_step))

    def _search(
        self, run: Run, metric: Metric, rows: Arrays, cost: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """θ* and b(θ*) under the run's distance."""
        problem, thetas = self.problem, rows["point"][:, self.problem.positions]
        rng, is_robust = run.stream("search"), self._fit.kind == "robust"
        assert metric.distance is not None
        if cost >= _LEAST_SEARCH * (thetas.shape[1] + 1):
            hints, spent = thetas[np.argsort(rows["distance"], kind="stable")[:8]], run.budget.spent
            try:
                with run.budget.at_most(cost - _LEAST_COST):
                    region = Region(problem, cover=thetas)
                    matcher = Matcher(problem, region, run, rng, hints=hints)
                    best = matcher.search.minimise(MeanDistance(metric.distance), 10_000)
                if is_robust and not best.unique:
                    self._note(
                        "θ* is not unique: the mean summary comes as near the data at other "
                        "points. The robust adjustment may then mislead.",
                        "Use unadjusted_posterior.",
                    )
                return region.expand(best.theta), best.point.local.mean
            except DeclarationError:
                raise
            except ValueError:  # A set that a search cannot cover, or too few simulations for it.
                cost -= run.budget.spent - spent
        if is_robust:
            self._note(
                "The search for θ* could not run within its fifth of the budget, so the robust "
                "adjustment centres on the best accepted draw, which may be off.",
                "Raise budget.",
            )
        theta, noise = best_row(run, rng, thetas, rows["summary"], cost, metric.distance)
        return theta, noise.mean(axis=0) if len(noise) else problem.observed

    def _is_allowed(self, points: np.ndarray) -> np.ndarray:
        prior = self.problem.prior
        return prior.log_density(points) + prior.log_weight(points) > -np.inf

    def _weigh(self, weights: np.ndarray) -> np.ndarray:
        """Drop draws that a transform could not keep in the support, if any others are left."""
        allowed = self._is_allowed(self.points)
        if allowed.all():
            return weights
        share = weights[~allowed].sum()
        drops = self._fit.scale == "unconstrained" and share < 1 - 1e-9
        if share > 0.05 or not drops:
            fate = "they were dropped" if drops else "they are in the posterior"
            self._note(
                f"The adjustment moved {share:.1%} of the draws out of the prior's support, "
                f"and {fate}.",
                "A smaller tolerance would move them less.",
                # A line does not describe a posterior that a limit cuts so deeply.
                Severity.PROBLEM if drops and share > 0.1 else Severity.WARNING,
            )
        return weights * allowed / weights[allowed].sum() if drops else weights

    def _judge(self, target: np.ndarray) -> None:
        fit, d = self._fit, len(target)
        x, _, weights = fit.sample
        if fit.kind != "robust" and regression.extrapolation(x[:, :d], weights, target) > 1:
            self._note(
                "The adjustment extrapolates: the observed summary lies outside the accepted "
                "ones, so the draws may centre far from θ*.",
                "Use adjust='robust'.",
            )
        # The slopes' error moves the draws by `lever` times the Monte Carlo error of their mean.
        lever, ess = Whitening.of(x[:, :d], weights).radius(target), kish_ess(weights)
        if lever > 3 and 2 * (error := lever / np.sqrt(ess)) > MOST_SHIFT:
            self._note(
                f"The error of the adjustment's slopes could move the means by "
                f"{roughly(2 * error)} sds.",
                "Keep more draws, or use fewer statistics.",
                Severity.PROBLEM,
            )
        if ess < 5 * x.shape[1]:
            self._note(
                f"The adjustment fits {x.shape[1]} slopes to {ess:.0f} effective draws, so the "
                "posterior is too narrow.",
                "Keep more draws, or use fewer statistics.",
            )
        free = ~self.problem.prior.layout.discrete
        before, after = (np.std(z[:, free], axis=0) for z in (fit.rows["point"], self.points))
        if (collapsed := after < 1e-3 * before).any():
            labels = ", ".join(np.array(self.problem.prior.layout.labels)[free][collapsed][:8])
            self._note(
                f"The adjustment collapses {labels} to nearly a point. Unless the data fix it "
                "that well, the draws were pushed against a bound.",
                "Compare unadjusted_posterior.",
            )

    def _describe(self, theta: np.ndarray, binding: np.ndarray, target: np.ndarray) -> xr.Dataset:
        """β̂, θ*, and θ̃* = θ* + m̂(target) − m̂(b(θ*)) on both scales."""
        problem, fit = self.problem, self._fit
        # Variables that feed no simulator are taken from the nearest accepted point.
        point = fit.rows["point"][[np.argmin(fit.rows["distance"])]]
        point[:, problem.positions] = theta
        moved = np.vstack(
            [
                x.move(point, np.array([x.mode_of(point[0])]), binding[None], target)
                for x in self._fits.values()
            ]
        )
        labels = np.array(fit.layout.labels)[~fit.layout.discrete].tolist()
        mean = fit.means.get(fit.mode_of(point[0]))
        beta = np.zeros((len(target), len(labels))) if mean is None else mean.beta[: len(target)]
        raw = point.copy()
        raw[:, problem.positions] = moved[1, problem.positions]
        return xr.Dataset(
            {
                "beta": (("statistic", "response"), beta),
                "target": ("statistic", target),
                "binding": ("statistic", binding),
                "pseudo_true": ("parameter", theta),
                "adjusted_pseudo_true": (("scale", "parameter"), moved[:, problem.positions]),
                "leaves_support": not self._is_allowed(raw)[0],
                "weight": ("particle", self.weights),
            },
            {
                "statistic": problem.names,
                "response": labels,
                "parameter": problem.parameters.labels,
                "scale": list(SCALES),
                "particle": range(len(self.weights)),
            },
        )
