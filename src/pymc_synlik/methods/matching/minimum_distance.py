"""Simulated moments, indirect inference and minimum MMD."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator
from scipy.special import chdtrc, fdtrc, ndtri

from pymc_synlik.distances.choices import (
    DistanceChoice,
    DistanceOption,
    mahalanobis_where_defined,
    parse_distance,
)
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.samples.mmd import MMD, median_bandwidth
from pymc_synlik.distances.summaries import Quadratic
from pymc_synlik.methods.matching.estimates import estimate_values, stacked, standard_errors
from pymc_synlik.methods.matching.matcher import Matcher, observed_sample, read_model
from pymc_synlik.methods.matching.observed_cov import (
    CovarianceOption,
    KnownNoise,
    RepeatedIfFixed,
    read_covariance,
    with_simulation_share,
)
from pymc_synlik.methods.matching.pseudo_true import LEAST_BUDGET, or_best_so_far, search_groups
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.region import Region
from pymc_synlik.numerics.options import between, optional_budget, whole_number
from pymc_synlik.numerics.spread import independent_columns, reciprocal, successes
from pymc_synlik.results.groups import as_tree, observed_group, settings_of, stamp
from pymc_synlik.search.binding_function import Box, Stencil
from pymc_synlik.search.descent import descend
from pymc_synlik.search.minimise import Minimum
from pymc_synlik.search.objectives import MeanDistance, Objective, WholeSample
from pymc_synlik.simulation.budget import OutOfBudget

_RESAMPLES = 200


class _Options(NamedTuple):
    n_sims: int
    n_noise: int
    ci_prob: float
    covariance: str  # Where it comes from, as the result says.
    simulation_ratio: float | None


class _Gap(NamedTuple):
    """The law of the gap between the observed summary and the mean of the simulated ones.

    Attributes
    ----------
    rows : ndarray
        Summaries whose covariance, times `inflation`, is the gap's.
    share : str
        How the simulations' own share of it is known.
    """

    rows: np.ndarray
    inflation: float
    share: str


def minimum_distance(
    bounds: Mapping[str, tuple] | None = None,
    distance: DistanceOption = "mahalanobis",
    n_sims: int | None = None,
    *,
    observed_cov: CovarianceOption = None,
    simulation_ratio: float | None = None,
    block_length: int | None = None,
    weight_sims: int | None = None,
    ci_prob: float = 0.95,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Estimate θ by minimising gᵀWg, with g = s − the mean of B = `n_sims` simulated summaries.

    With moments as the summary this is the method of simulated moments, and with an auxiliary
    model's coefficients it is indirect inference. The covariance of the estimate is
    (1 + 1/B) (JᵀWJ)⁻¹ JᵀWΣWJ (JᵀWJ)⁻¹ (Gouriéroux, Monfort and Renault 1993), with the Jacobian
    J and the summaries' covariance Σ simulated at the estimate. It assumes that the model can
    match the summaries. The prior only sets the default bounds.

    Parameters
    ----------
    bounds : dict of name to (low, high), optional
        As in `pseudo_true`.
    distance : str, array_like, callable or a distance between samples
        The default is the efficient two-step estimator, W = Σ⁻¹ at a first fit. ``"euclidean"``
        is W = I and ``"scaled"`` is a diagonal W. For `MMD` and the like, standard errors come
        from a bootstrap of the observed rows.
    n_sims : int, optional
        B. By default 200, or 32 for whole samples.
    observed_cov : array_like or "bootstrap", optional
        V, the covariance of the observed statistics, which then stands for Σ in the weights, the
        errors and the test. Σ/B is added to it. The simulator may be deterministic, and may give
        more data than were observed. Labels are matched, and a vector holds variances.
        ``"bootstrap"`` resamples the observed rows.
    simulation_ratio : float, optional
        With fixed draws Σ/B cannot be measured. If the simulated sample is k times the size of the
        data, pass k, and V/k is added in its place.
    block_length : int, optional
        Of the bootstrap, as in `sandwich`.
    weight_sims : int, optional
        The size of the separate batch that W comes from: 20 d, and at least 1,000.
    ci_prob : float
        The level of the intervals.
    budget : int, optional
        A cap on all simulations, which may lower `n_sims` and `weight_sims`.

    Returns
    -------
    xarray.DataTree
        The groups of `pseudo_true`, and ``interval``. With more statistics than parameters,
        ``fit`` also holds the over-identification test's ``j_statistic`` and ``p_value``.
        A parameter that is not identified has an infinite standard error.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     fit = sl.minimum_distance(random_seed=1, progressbar=False)
    >>> round(float(fit.standard_error["theta"]), 2)
    0.1
    """
    choice = parse_distance(distance)
    _check_covariance_options(choice, observed_cov, simulation_ratio, block_length)
    problem = read_model(model, choice, executor, has_own_covariance=observed_cov is not None)
    run = Run(problem, optional_budget(budget, LEAST_BUDGET), random_seed)
    if observed_cov is None:
        matcher, source = Matcher(problem, Region(problem, bounds), run, run.rng), "simulated"
    else:
        known = KnownNoise(read_covariance(observed_cov, problem, block_length, run.rng))
        matcher = Matcher(
            problem, Region(problem, bounds), RepeatedIfFixed(run), run.rng, known_noise=known
        )
        source = "bootstrap" if isinstance(observed_cov, str) else "given"
    n_sims = _usual_sims(problem) if n_sims is None else whole_number("n_sims", n_sims)
    between("ci_prob", ci_prob, 0, 1)
    options = _Options(n_sims, matcher.noise_sims, ci_prob, source, simulation_ratio)
    fit = partial(_fit, run, matcher, choice, options)
    if weight_sims is not None:
        matcher.noise_sims = run.budget.each_of(
            4, whole_number("weight_sims", weight_sims, 2), least=2
        )
    with run.working("Searching", progressbar):
        return or_best_so_far(matcher, choice, fit)


def _check_covariance_options(
    distance: DistanceChoice, cov: CovarianceOption, ratio: float | None, block_length: int | None
) -> None:
    if cov is not None and isinstance(distance, SampleDistance):
        raise ValueError("observed_cov concerns statistics, which this distance ignores.")
    if ratio is not None:
        between("simulation_ratio", ratio, 0, np.inf)
        if cov is None:
            raise ValueError("simulation_ratio scales observed_cov, so pass that too.")
    if block_length is not None and not isinstance(cov, str):
        raise ValueError("block_length is for observed_cov='bootstrap'. Leave it out.")


def _usual_sims(problem: Problem) -> int:
    return 32 if problem.is_raw else 200


def _fit(
    run: Run,
    matcher: Matcher,
    distance: DistanceChoice,
    options: _Options,
    objective: Objective,
) -> xr.DataTree:
    problem, region, binding = matcher.problem, matcher.region, matcher.binding
    n_sims, ci_prob = options.n_sims, options.ci_prob
    with run.budget.holding_back(0.4 * run.budget.left):  # For the standard errors and the test.
        minimum = matcher.search.minimise(objective, n_sims)
        if len(minimum.point.local.rows) > n_sims:  # The search needs more than a small B.
            with suppress(OutOfBudget):
                point = descend(binding, objective, binding.at(minimum.theta, n_sims))
                minimum = replace(minimum, point=point) if point.value < np.inf else minimum
    gap = _gap_at(matcher, minimum, options)
    n_slopes = run.budget.each_of(binding.stencil_cost, max(n_sims, _usual_sims(problem)), least=4)
    stencil, test = binding.sharpened(binding.stencil(binding.at(minimum.theta, n_slopes))), {}
    if isinstance(distance, SampleDistance):
        shifts = _bootstrap_refits(distance, matcher, stencil)
    else:
        assert isinstance(objective, MeanDistance)
        shifts = _refits(objective, stencil, gap.rows, matcher.box)
        test = _overidentification(matcher, objective, minimum, stencil, gap)
    theta = region.expand(minimum.theta)
    cov = gap.inflation * np.atleast_2d(np.cov((shifts @ region.basis).T))
    errors = standard_errors(problem, theta, cov, _flat_directions(minimum, matcher))
    groups = search_groups(run, matcher, minimum, objective.name, errors)
    groups["fit"] = _with_covariances(groups["fit"].assign(test), matcher, options, gap, cov)
    values, z = estimate_values(problem, theta), ndtri((1 + ci_prob) / 2)
    ends = [{k: x + sign * z * errors[k] for k, x in values.items()} for sign in (-1, 1)]
    groups["interval"] = stacked(problem, ends, {"bound": ["low", "high"]})
    groups["interval"].attrs["ci_prob"] = ci_prob
    return as_tree(groups | {"observed_data": observed_group(problem)})


def _gap_at(matcher: Matcher, minimum: Minimum, options: _Options) -> _Gap:
    n_sims = len(minimum.point.local.good)
    if matcher.problem.is_raw:
        return _Gap(np.empty(0), 1 + 1 / n_sims, "measured")
    if matcher.known_noise is None:
        rows = successes(matcher.fresh(minimum.theta, options.n_noise))
        return _Gap(rows, 1 + 1 / n_sims, "measured")
    simulated = matcher.fresh(minimum.theta, max(n_sims, _usual_sims(matcher.problem)))
    cov, share = with_simulation_share(
        matcher.known_noise.cov, options.simulation_ratio, simulated, n_sims
    )
    return _Gap(
        KnownNoise(cov).around(matcher.observed[None], options.n_noise, matcher.rng), 1, share
    )


def _with_covariances(
    fit: xr.Dataset, matcher: Matcher, options: _Options, gap: _Gap, cov: np.ndarray
) -> xr.Dataset:
    labels = matcher.problem.parameters.labels
    fit = fit.assign(estimate_cov=(("parameter", "parameter_bis"), cov))
    fit = fit.assign_coords(parameter=labels, parameter_bis=labels)
    if matcher.known_noise is not None:
        dims = ("statistic", "statistic_bis")
        fit["observed_cov"] = (dims, matcher.known_noise.cov)
        fit["gap_cov"] = (dims, np.atleast_2d(np.cov(gap.rows.T)))
        fit = fit.assign_coords(statistic_bis=matcher.problem.names)
    return stamp(
        fit,
        **settings_of(fit),
        covariance="bootstrap" if matcher.problem.is_raw else options.covariance,
        simulation_share=gap.share,
        simulation_ratio=options.simulation_ratio,
    )


def _refits(objective: MeanDistance, stencil: Stencil, noise: np.ndarray, box: Box) -> np.ndarray:
    """How far the estimate would move if each simulated summary had been the observed one.

    For a weight matrix the move is (JᵀWJ)⁻¹JᵀW times the summary's deviation, and so the moves'
    covariance is the sandwich.
    """
    distance, jacobian, gaps = objective.distance, stencil.jacobian, noise - noise.mean(axis=0)
    if isinstance(distance, Quadratic):
        slope = distance.weigh(jacobian.T).T
        unit = reciprocal(np.linalg.norm(slope, axis=0))  # Statistics come in any units.
        return np.linalg.lstsq(slope * unit, distance.weigh(gaps).T)[0].T * unit
    models = (objective.linear(distance.observed - gap, jacobian) for gap in gaps[: 2 * _RESAMPLES])
    return np.array([model.solve(-box.width, box.width) for model in models])


def _bootstrap_refits(distance: SampleDistance, matcher: Matcher, stencil: Stencil) -> np.ndarray:
    """Newton steps from the estimate, for resamples of the observed rows."""
    sample, rng = observed_sample(matcher.problem), matcher.rng
    pooled = [
        x.data.reshape(-1, *sample.shape[1:])
        for x in (*stencil.lows, *stencil.highs)
        if x.data is not None
    ]
    fixed = distance  # Resamples take the observed sample's place, so its bandwidth must stay.
    if (
        isinstance(distance, MMD)
        and distance.bandwidth is None
        and str(distance.kernel) == "gaussian"
    ):
        fixed = replace(distance, bandwidth=median_bandwidth(sample))
    hessian = WholeSample(distance.name, fixed.to(sample), sample.shape[1:]).derivatives(stencil)[1]
    resamples = sample[rng.integers(len(sample), size=(_RESAMPLES, len(sample)))]
    squares = np.array([fixed.to(simulated)(resamples) ** 2 for simulated in pooled])
    lows, highs = np.split(squares, 2)
    scaled = hessian * np.outer(stencil.spans, stencil.spans)
    return -np.linalg.lstsq(scaled, highs - lows)[0].T * stencil.spans


def _overidentification(
    matcher: Matcher, objective: Objective, minimum: Minimum, stencil: Stencil, gap: _Gap
) -> dict[str, float]:
    """Hansen's (1982) test: the least squared Mahalanobis distance near the estimate, for any W.

    It comes from a real descent. Projecting the gap off the Jacobian would forgive what no θ can
    reach, where b folds back or the set ends. The F law allows for Σ being simulated.
    """
    kept, m = independent_columns(gap.rows), len(gap.rows)
    if not len(kept):
        return {}
    efficient = MeanDistance(mahalanobis_where_defined(matcher.observed, gap.rows))
    # An estimate that is efficient already differs only by the error of its own weights.
    most_steps = 1 if objective.name == efficient.name else 30
    best = descend(
        matcher.binding, efficient, minimum.point.local, most_steps=most_steps, stencil=stencil
    )
    statistic = best.value**2 / gap.inflation
    is_held = minimum.on_boundary | stencil.too_coarse(matcher.box.discrete)
    df = len(kept) - max(minimum.rank - int(is_held.sum()), 0)
    # With no statistic to spare the gap should vanish. One that is left is a fold in b.
    if (df := max(df, int(statistic > 1))) < 1:
        return {}
    if matcher.known_noise is None:
        p_value = fdtrc(df, m - df, statistic * (m - df) / (df * (m - 1)))
    else:
        p_value = chdtrc(df, statistic)
    return {"j_statistic": statistic, "degrees_of_freedom": df, "p_value": float(p_value)}


def _flat_directions(minimum: Minimum, matcher: Matcher) -> list[np.ndarray]:
    """The flat directions of θ, without the coordinates that take part only through noise."""
    moves = np.abs(minimum.flat_directions) / np.maximum(matcher.binding.steps, 1e-300)
    takes_part = moves > 0.2 * moves.max(axis=1, keepdims=True, initial=0)
    return list((minimum.flat_directions * takes_part) @ matcher.region.basis)
