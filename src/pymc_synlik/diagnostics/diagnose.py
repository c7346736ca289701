"""One call that says whether the model can match the data, and what is estimated if not."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik.diagnostics import abc, soundness
from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.misspecification import Mismatch
from pymc_synlik.diagnostics.mixing import mixing_record
from pymc_synlik.diagnostics.prior_conflict import prior_conflict
from pymc_synlik.diagnostics.summary_quality import summary_quality
from pymc_synlik.diagnostics.targets import find_targets, slice_groups, target_groups
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import whole_number
from pymc_synlik.results.groups import (
    check_same_data,
    labelled,
    parameter_group,
    settings_of,
    stamp,
)
from pymc_synlik.search.objectives import MeanDistance, Objective

MAX_STATISTICS, MAX_PARAMETERS = 500, 100
LEAST_BUDGET = 2000
GROUPS = (
    "abc_checks",
    "binding_slices",
    "diagnosis",
    "failures",
    "gamma_prior",
    "likelihood_noise",
    "matched_fit",
    "misspecification",
    "mode_shares",
    "modes",
    "normality",
    "prior_conflict",
    "profile",
    "pseudo_true",
    "pseudo_true_error",
    "simulated_summaries",
    "summary_quality",
)


def diagnose(
    idata: xr.DataTree,
    *,
    budget: int | None = None,
    n_replicates: int | None = None,
    bounds: Mapping[str, tuple] | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Simulate what `report` and the plots need, add it to `idata` as groups, and return `idata`.

    It searches for the best fit by itself, so a chain that is stuck does no harm. It finds θ* under
    each distance, tests whether the model can match the data, names the statistics that it cannot,
    and checks the summaries' worth, their normality, `n_sims` and the failure rate.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any sampler on the model, or of `minimum_distance`.
    budget : int, optional
        A cap on all simulations. By default 100,000 for up to 5 parameters and 60 statistics,
        and in proportion beyond. After `sample_emulated`, a quarter of that run's budget, and at
        least 2,500.
    n_replicates : int, optional
        Simulated data sets that calibrate the test: 10 d and at least 1,000, if `budget` allows.
    bounds : dict of name to (low, high), optional
        As in `pseudo_true`.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model(3 * sl.examples.normal.data()):
    ...     fit = sl.minimum_distance(random_seed=1, progressbar=False)
    ...     fit = sl.diagnose(fit, random_seed=1, progressbar=False)
    >>> fit.misspecification["flagged"].to_series().to_dict()
    {'mean': False, 'variance': True}
    """
    problem = abc.read_for_diagnosis(idata, model, random_seed, executor)
    check_same_data(idata, problem)
    groups_held = getattr(idata, "children", ())
    if "fit" in groups_held and settings_of(idata["fit"]).get("partial"):
        raise ValueError("This search was cut short and has no standard errors. Run it again.")
    p, d = problem.parameters.size, len(problem.names)
    if d > MAX_STATISTICS or p > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {d} statistics and {p} parameters that feed simulators. sl.diagnose "
            f"takes at most {MAX_STATISTICS} and {MAX_PARAMETERS}. Use a shorter summary."
        )
    ample = int(100_000 * max(1, (2 * p + 1) / 11) * max(1, d / 60))
    least = max(LEAST_BUDGET, 100 * d, 400 * p * ("emulator" not in groups_held))
    if budget is None and "emulator" in groups_held:
        budget = max(settings_of(idata["emulator"])["budget"] // 4, least, 2500)
    budget = whole_number("budget", ample if budget is None else budget, least)
    emulates = "emulator" in groups_held and budget < ample
    cost = 5 if emulates else 10  # Of the budget, for each replicate.
    if n_replicates is None:
        n_replicates = min(max(1000, 10 * d), budget // cost)
    elif whole_number("n_replicates", n_replicates, max(100, 3 * d)) > budget // cost:
        raise ValueError(
            f"n_replicates is {n_replicates}, which needs budget={cost * n_replicates}."
        )
    for_abc = budget // 3 if "abc" in groups_held else 0
    inputs = DiagnosisInputs(
        idata, problem, bounds, problem.spendable(budget) - for_abc, int(n_replicates)
    )
    if emulates:
        inputs.search_on_emulator(ample)
    with problem.working("Diagnosing", budget, progressbar):
        groups = _groups(inputs, for_abc)
    groups["diagnosis"] = _record(inputs, budget)
    for name in GROUPS:
        if name in groups:
            idata[name] = xr.DataTree(stamp(groups[name]))
        elif name in idata.children:
            del idata[name]
    return idata


def _groups(inputs: DiagnosisInputs, for_abc: int) -> dict[str, xr.Dataset]:
    matcher = inputs.matcher
    binding, groups = matcher.binding, soundness.normality_groups(inputs)
    objectives: dict[str, Objective] = {
        "mahalanobis": MeanDistance(inputs.noise_distance(matcher.noise))
    }
    objectives |= {name: matcher.objective(name) for name in ("scaled", "euclidean", "synthetic")}
    objectives |= abc.own_objective(inputs)
    targets = find_targets(inputs, objectives, 0.75 * (binding.allowance - inputs.pool_size))
    if "mahalanobis" not in targets:
        raise ValueError(
            "The simulations failed wherever the search looked. Pass bounds or more budget."
        )
    minima = {name: minimum for name, (_, minimum) in targets.items()}
    with binding.holding_back(0.2 * (binding.allowance - inputs.pool_size)):
        mismatch = Mismatch(inputs, minima["mahalanobis"], minima.get("synthetic"))
    groups |= soundness.failure_group(inputs, int(min(2000, binding.allowance / 3)))
    groups |= slice_groups(inputs, targets, mismatch.fit, binding.allowance)
    if "abc" in inputs.idata.children:
        groups |= abc.abc_groups(inputs, targets, mismatch.fit, for_abc)
    elif not {"estimate", "emulator"} & set(inputs.idata.children):
        groups |= soundness.noise_group(inputs)
    order = {name: i for i, name in enumerate(("euclidean", "scaled", "mahalanobis", "synthetic"))}
    found, by_distance = target_groups(
        inputs, dict(sorted(targets.items(), key=lambda x: order.get(x[0], 4)))
    )
    groups |= found | _gamma_prior(inputs.problem)
    groups["prior_conflict"] = prior_conflict(inputs, mismatch)
    groups["matched_fit"] = parameter_group(
        inputs.problem, inputs.region.expand(mismatch.point.theta)
    )
    groups["misspecification"] = xr.merge([by_distance, mismatch.variables()])
    groups["summary_quality"] = summary_quality(inputs, mismatch.stencil, mismatch.pool)
    return groups


def _gamma_prior(problem: Problem) -> dict[str, xr.Dataset]:
    extras = [rv.owner.op.split(rv.owner.inputs)[0] for rv in problem.rvs]
    gammas = [x["gamma"] for x in extras if x.get("gamma") in problem.model.free_RVs]
    if not gammas:
        return {}
    draws = pm.draw(gammas, 2000, random_seed=problem.new_seed(), mode="FAST_COMPILE")
    values = {gamma.name: x for gamma, x in zip(gammas, draws, strict=True)}
    return {"gamma_prior": labelled(problem, values, {"draw": range(2000)})}


def _record(inputs: DiagnosisInputs, budget: int) -> xr.Dataset:
    """What kind of result this is, where it lies and how well it mixed."""
    idata, problem = inputs.idata, inputs.problem
    columns = {
        "centre": inputs.centre,
        "mean": inputs.draws.mean(axis=0),
        "sd": inputs.draws.std(axis=0),
    }
    group = xr.Dataset(
        {k: ("parameter", x) for k, x in columns.items()}, {"parameter": inputs.labels}
    )
    method, distance = "synthetic likelihood", "synthetic"
    if "abc" in idata.children:
        method, distance = "abc", settings_of(idata["abc"])["distance"]
    elif "estimate" in idata.children:
        method, distance = "minimum distance", settings_of(idata["fit"])["distance"]
        errors = problem.parameters.pack({k: x.values for k, x in idata["standard_error"].items()})
        group["sd"] = ("parameter", errors[inputs.region.searched])
    elif "sample_stats" in idata.children:
        names = [x for x in problem.prior.layout.names if x in idata["posterior"]]
        group = group.assign(mixing_record(idata, names))
    return stamp(
        group.assign(n_simulations=problem.n_simulations + inputs.other_simulations),
        method=method,
        distance=distance,
        budget=budget,
        emulated=inputs.is_emulated,
        variables=problem.parameters.names,
        robust=[term.name for term in problem.terms if term.robust],
        conditioned=any(term.recipe.given is not None for term in problem.terms),
        gaussian=all(
            type(term.estimator).__name__ in ("Gaussian", "Unbiased") for term in problem.terms
        ),
        bounds=np.array([inputs.matcher.box.low, inputs.matcher.box.high]).clip(*inputs.support),
    )
