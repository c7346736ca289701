"""Can the model match the data, and which statistics can it not?"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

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
from pymc_synlik.distances.choices import mahalanobis_where_defined
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import independent_columns, plain_sd, reciprocal, successes
from pymc_synlik.search.binding_function import BindingFunction, Stencil
from pymc_synlik.search.descent import Point, descend
from pymc_synlik.search.identification import Identification
from pymc_synlik.search.minimise import Minimum
from pymc_synlik.search.objectives import MeanDistance, Objective, Synthetic
from pymc_synlik.simulation.budget import OutOfBudget

_REFIT_SIMS = 200


@dataclass(frozen=True)
class Fit:
    """A point at which the model is tested.

    Attributes
    ----------
    binding : BindingFunction
        A copy of the search's, in which a limit that only the prior sets may have been opened.
    stencil, pool
        The slopes of b there, and the successful simulations.
    follows_law : bool
        Whether it is the synthetic likelihood's fit, and not the Mahalanobis one.
    """

    binding: BindingFunction
    point: Point
    stencil: Stencil
    pool: np.ndarray
    follows_law: bool


class Outcome(NamedTuple):
    """A verdict on the statistics `kept`, and those whose identity with them fails in the data."""

    verdict: Verdict
    kept: np.ndarray
    broken: np.ndarray


@dataclass(frozen=True)
class Mismatch:
    """What the test found.

    Attributes
    ----------
    first_theta : ndarray
        Where all the statistics were tested.
    fit : Fit
        The fit to those that are not `flagged`.
    """

    first_theta: np.ndarray
    fit: Fit
    flagged: np.ndarray
    variables: xr.Dataset


def find_mismatch(inputs: DiagnosisInputs, by_mean: Minimum, by_law: Minimum | None) -> Mismatch:
    """Test at the best fit, then drop suspects one at a time, refitting after each."""
    observed = inputs.problem.observed
    first_theta, fit, first = _first_test(inputs, by_mean, by_law)
    tests, flagged = [first], first.broken.copy()
    rivals = {}  # For each statistic that was blamed, those that could as well have been.
    while (verdict := tests[-1].verdict).p_value < LEVEL and verdict.adjusted_p.min() < LEVEL:
        suspects = tests[-1].kept[verdict.suspects]
        flagged[suspects[0]], rivals[suspects[0]] = True, suspects
        if flagged.all():
            break
        point = _refit(inputs, fit.binding, fit.point, fit.pool, ~flagged, fit.follows_law)
        if _is_worth_a_pool(inputs, fit, point):
            fit = _fit_at(inputs, fit.binding, point, fit.follows_law)
        tests.append(_test(fit, observed, ~flagged))
        flagged |= tests[-1].broken
    # A gross misfit can drag the fit to where sound statistics look wrong. So those that were
    # blamed before the last one get another hearing, at the final fit.
    for j in list(rivals)[:-1]:
        with_it = _test(fit, observed, ~flagged | (np.arange(len(flagged)) == j))
        if with_it.verdict.p_value >= LEVEL:
            tests.append(with_it)
            flagged[j] = False
            del rivals[j]
    is_rival = np.isin(np.arange(len(flagged)), np.concatenate([[], *rivals.values()])) & ~flagged
    variables = _variables(inputs.problem, fit.pool, tests, flagged, is_rival)
    return Mismatch(first_theta, fit, flagged, variables)


def _first_test(
    inputs: DiagnosisInputs, by_mean: Minimum, by_law: Minimum | None
) -> tuple[np.ndarray, Fit, Outcome]:
    """At the Mahalanobis fit, unless the summary's mean leaves θ loose.

    That fit may then have drifted to where the noise is wrong, and the synthetic likelihood's
    takes its place. An emulator's false slopes can hide that the mean is loose.
    """
    observed = inputs.problem.observed
    everything = np.ones(len(observed), bool)

    def begin(start: Point, follows_law: bool) -> tuple[np.ndarray, Fit, Outcome]:
        binding, point = _past_the_prior(inputs, start), start
        if (binding.box.width > inputs.matcher.box.width).any():
            point = _refit(inputs, binding, start, inputs.matcher.noise, everything, follows_law)
        fit = _fit_at(inputs, binding, point, follows_law)
        return start.theta, fit, _test(fit, observed, everything)

    other = by_law.point if by_law and by_law.point.stencil else None
    is_loose = by_mean.identification == Identification.ONLY_BY_THE_LAW
    if other and (is_loose or inputs.emulation is not None):
        return begin(other, follows_law=True)
    theta, fit, test = begin(by_mean.point, follows_law=False)
    if other and test.verdict.p_value < LEVEL and _is_worth_a_pool(inputs, fit, other):
        second = begin(other, follows_law=True)
        if second[2].verdict.p_value >= LEVEL:
            return second
    return theta, fit, test


def _past_the_prior(inputs: DiagnosisInputs, start: Point) -> BindingFunction:
    """The search's binding function, opened where the fit rests on a limit of the prior's."""
    binding, box = inputs.matcher.binding, inputs.matcher.box
    sides = inputs.region.chosen & box.sides_at(start.theta)
    for side, j in zip(*np.nonzero(sides), strict=True):
        probe = start.theta.copy()
        probe[j] += binding.steps[j] if side else -binding.steps[j]
        with suppress(OutOfBudget):
            sides[side, j] = binding.at(probe, 16).ok
    return binding.on(box.widened(sides, 20))


def _refit(
    inputs: DiagnosisInputs,
    binding: BindingFunction,
    start: Point,
    noise: np.ndarray,
    is_used: np.ndarray,
    follows_law: bool,
) -> Point:
    observed, among = inputs.problem.observed, np.flatnonzero(is_used)
    objective: Objective
    if follows_law:
        objective = Synthetic(observed, among[independent_columns(successes(noise)[:, among])])
    else:
        objective = MeanDistance(mahalanobis_where_defined(observed, noise, among))
    n = max(_REFIT_SIMS, objective.least_sims)
    with suppress(OutOfBudget), binding.budget.holding_back(inputs.pool_size):
        point = descend(binding, objective, binding.at(start.theta, n), most_steps=8)
        if point.stencil is not None:
            return point
    return start


def _is_worth_a_pool(inputs: DiagnosisInputs, fit: Fit, point: Point) -> bool:
    is_near = (np.abs(point.theta - fit.point.theta) <= fit.stencil.spans / 2).all()
    return not is_near and inputs.can_afford_pool


def _fit_at(
    inputs: DiagnosisInputs, binding: BindingFunction, point: Point, follows_law: bool
) -> Fit:
    pool = successes(inputs.pool(point.theta))
    if len(pool) < 20:
        raise ValueError(
            f"Only {len(pool)} of {inputs.pool_size} simulations succeeded at the best fit, too "
            "few for a test. Raise n_replicates and budget."
        )
    if point.stencil is None:
        raise ValueError("The budget ran out before the search found a fit. Raise budget.")
    with binding.budget.at_most(binding.budget.left / 2):
        return Fit(binding, point, binding.sharpened(point.stencil), pool, follows_law)


def _test(fit: Fit, observed: np.ndarray, is_used: np.ndarray) -> Outcome:
    among, pool, stencil = np.flatnonzero(is_used), fit.pool, fit.stencil
    kept = among[independent_columns(pool[: len(pool) // 2, among])]
    broken = np.zeros(len(observed), bool)
    broken[among] = broken_identities(pool[:, among], observed[among], np.searchsorted(among, kept))
    box, theta = fit.binding.box, fit.point.theta
    jacobian = clear_jacobian(stencil) * ~stencil.too_coarse(box.discrete)
    linear = LinearFit(pool, jacobian, box.low - theta, box.high - theta, 2 * stencil.spans)
    verdict = assess(linear, observed, kept) if len(kept) else None
    if not isinstance(verdict, Verdict):
        verdict = Verdict(np.nan, 0.0, 0, np.zeros(len(kept)), np.ones(len(kept)), kept[:0])
    return Outcome(verdict, kept, broken)


def _variables(
    problem: Problem,
    pool: np.ndarray,
    tests: list[Outcome],
    flagged: np.ndarray,
    is_rival: np.ndarray,
) -> xr.Dataset:
    """Each statistic has the figures of the last test that it was in."""
    observed, first = problem.observed, tests[0]
    z, adjusted_p, p_value = np.zeros(len(observed)), np.ones(len(observed)), first.verdict.p_value
    for test in tests:
        z[test.kept], adjusted_p[test.kept] = test.verdict.z, test.verdict.adjusted_p
    if first.broken.any():  # An identity that held in every simulation fails in the data.
        p_value = adjusted_p[first.broken] = 1 / (1 + len(pool))
    mean = pool.mean(axis=0)
    columns = {
        "flagged": flagged,
        "rival": is_rival,
        "observed": observed,
        "fitted": mean,
        "z_score": (observed - mean) * reciprocal(plain_sd(pool)),
        "conditional_z": z,
        "tail_probability": two_sided_tail(pool, observed),
        "adjusted_p_value": adjusted_p,
    }
    scalars = {
        "p_value": p_value,
        "rest_p_value": tests[-1].verdict.p_value,
        "degrees_of_freedom": first.verdict.degrees_of_freedom,
        "n_replicates": len(pool) - len(pool) // 2,
    }
    variables = {name: ("statistic", x) for name, x in columns.items()}
    return xr.Dataset(variables | scalars, {"statistic": problem.names})


def clear_jacobian(stencil: Stencil) -> np.ndarray:
    """The Jacobian, less the directions in which it is only Monte Carlo error."""
    if not (stencil.spans.any() and stencil.centre.sd.any()):
        return stencil.jacobian
    values, errors, directions = stencil.axes
    unit = reciprocal(stencil.spans)
    real = directions[values > 3.5 * errors + 1e-9] * unit
    return (stencil.jacobian * stencil.spans) @ real.T @ real * unit
