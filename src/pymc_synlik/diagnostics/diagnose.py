"""One call that says whether the model can match the data, and what is estimated if not."""

from collections.abc import Mapping
from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.diagnostics import abc, soundness
from pymc_synlik.diagnostics.inputs import DiagnosisInputs, Emulation
from pymc_synlik.diagnostics.misspecification import find_mismatch
from pymc_synlik.diagnostics.mixing import mixing_record
from pymc_synlik.diagnostics.prior_conflict import prior_conflict
from pymc_synlik.diagnostics.summary_quality import summary_quality
from pymc_synlik.diagnostics.targets import Targets, find_targets, slice_groups, target_groups
from pymc_synlik.distances.choices import mahalanobis_where_defined, parse_target
from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.unbiased import Unbiased
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import whole_number
from pymc_synlik.results.groups import (
    Method,
    check_same_data,
    labelled,
    method_of,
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
    random_seed: RandomGenerator = None,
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
        and in proportion beyond. After `sample_emulated`, by default and with 0, it reuses that
        run's simulations and makes none. If the emulator failed its check, the default is a
        quarter of that run's budget, and at least 2,500.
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
    problem, method = abc.read_for_diagnosis(idata, model, executor), method_of(idata)
    _refuse_unsuitable(idata, problem)
    p, d = problem.parameters.size, len(problem.names)
    ample = int(100_000 * max(1, (2 * p + 1) / 11) * max(1, d / 60))
    if n_replicates is not None:
        n_replicates = whole_number("n_replicates", n_replicates, max(100, 3 * d))
    if method == Method.EMULATOR and (budget is None or budget < ample):
        emulation = Emulation.of(problem, idata["emulator"])
        budget = _budget_after_emulator(idata, problem, emulation, budget, n_replicates)
        most_replicates = budget // 5 if budget else len(emulation.residuals) // 2
    else:
        least = max(LEAST_BUDGET, 100 * d, 400 * p)
        budget = whole_number("budget", ample if budget is None else budget, least)
        emulation, most_replicates = None, budget // 10
    if n_replicates is not None and n_replicates > most_replicates:
        cost = 10 if emulation is None else 5
        raise ValueError(
            f"n_replicates is {n_replicates}, which needs budget={cost * n_replicates}."
        )
    run = Run(problem, budget, random_seed)
    inputs = DiagnosisInputs.of(
        idata,
        run,
        bounds,
        n_replicates=n_replicates or min(max(1000, 10 * d), most_replicates),
        emulation=emulation,
        emulated_budget=ample,
        reuses_table=budget == 0,
    )
    with run.working("Diagnosing", progressbar):
        groups = _groups(inputs)
    groups["diagnosis"] = _record(inputs, budget)
    for name in GROUPS:
        if name in groups:
            idata[name] = xr.DataTree(stamp(groups[name]))
        elif name in idata.children:
            del idata[name]
    return idata


def _refuse_unsuitable(idata: xr.DataTree, problem: Problem) -> None:
    check_same_data(idata, problem)
    if not problem.has_simulators and method_of(idata) != Method.EMULATOR:
        raise ValueError(
            "A term has no simulator, so only a result of sl.sample_emulated can be diagnosed. "
            "Call it on the same table, with a budget of 0."
        )
    if method_of(idata) == Method.MINIMUM_DISTANCE and settings_of(idata["fit"]).get("partial"):
        raise ValueError("This search was cut short and has no standard errors. Run it again.")
    p, d = problem.parameters.size, len(problem.names)
    if d > MAX_STATISTICS or p > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {d} statistics and {p} parameters that feed simulators. sl.diagnose "
            f"takes at most {MAX_STATISTICS} and {MAX_PARAMETERS}. Use a shorter summary."
        )


def _budget_after_emulator(
    idata: xr.DataTree,
    problem: Problem,
    emulation: Emulation,
    budget: int | None,
    n_replicates: int | None,
) -> int:
    """0, to reuse its rows, unless the user or a failed check asks for new simulations."""
    group = idata["emulator"]
    least = max(LEAST_BUDGET, 100 * len(problem.names))
    if budget is not None:
        return whole_number("budget", budget, 0 if budget == 0 else least)
    has_enough = len(emulation.residuals) >= 2 * (n_replicates or 0)
    if (group["passed"] and has_enough) or not problem.has_simulators:
        return 0
    return max(settings_of(group)["budget"] // 4, least, 2500)


def _groups(inputs: DiagnosisInputs) -> dict[str, xr.Dataset]:
    method, budget = method_of(inputs.idata), inputs.run.budget
    with budget.holding_back(budget.total // 3 if method == Method.ABC else 0):
        groups, targets, fit = _on_the_model(inputs)
    if method == Method.ABC:
        targets = targets | abc.whole_sample_target(inputs)
        groups |= abc.abc_groups(inputs, targets, fit)
    elif method == Method.SAMPLER:
        groups |= soundness.noise_group(inputs)
    shown_first = [x for x in ("euclidean", "scaled", "mahalanobis", "synthetic") if x in targets]
    found, by_distance = target_groups(inputs, {x: targets[x] for x in [*shown_first, *targets]})
    groups["misspecification"] = xr.merge([by_distance, groups["misspecification"]])
    return groups | found | _gamma_prior(inputs.run)


def _on_the_model(inputs: DiagnosisInputs) -> tuple[dict[str, xr.Dataset], Targets, np.ndarray]:
    """The checks that every method gets, each θ*, and where all statistics were tested."""
    matcher, problem = inputs.matcher, inputs.problem
    budget, groups = matcher.budget, soundness.normality_groups(inputs)
    # With a covariance that θ does not move, the synthetic distance is the Mahalanobis one.
    distances = ["scaled", "euclidean"] + (["synthetic"] if inputs.known_noise is None else [])
    efficient = MeanDistance(mahalanobis_where_defined(problem.observed, matcher.noise))
    objectives: dict[str, Objective] = {"mahalanobis": efficient}
    objectives |= {x: matcher.objective(parse_target(x)) for x in distances}
    if method_of(inputs.idata) == Method.ABC:
        objectives |= abc.own_objective(inputs)
    targets = find_targets(inputs, objectives, 0.75 * (budget.left - inputs.pool_size))
    if "mahalanobis" not in targets:
        raise ValueError(
            "The simulations failed wherever the search looked. Pass bounds or more budget."
        )
    minima = {name: minimum for name, (_, minimum) in targets.items()}
    with budget.holding_back(0.2 * (budget.left - inputs.pool_size)):
        mismatch = find_mismatch(inputs, minima["mahalanobis"], minima.get("synthetic"))
    groups |= soundness.failure_group(inputs, int(min(2000, budget.left / 3)))
    groups |= slice_groups(inputs, targets, mismatch.first_theta, budget.left)
    groups |= {
        "misspecification": mismatch.variables,
        "matched_fit": parameter_group(problem, inputs.region.expand(mismatch.fit.point.theta)),
        "prior_conflict": prior_conflict(inputs, mismatch),
        "summary_quality": summary_quality(inputs, mismatch.fit.stencil, mismatch.fit.pool),
    }
    return groups, targets, mismatch.first_theta


def _gamma_prior(run: Run) -> dict[str, xr.Dataset]:
    names = [f"{term.name}_gamma" for term in run.problem.terms if term.robust]
    draws = run.problem.prior.draw_auxiliary(2000, run.rng) if names else {}
    if not (gammas := {name: draws[name] for name in names if name in draws}):
        return {}
    return {"gamma_prior": labelled(run.problem, gammas, {"draw": range(2000)})}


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
    method, distance = method_of(idata), "synthetic"
    if method == Method.ABC:
        distance = settings_of(idata["abc"])["distance"]
    elif method == Method.MINIMUM_DISTANCE:
        distance = settings_of(idata["fit"])["distance"]
        errors = problem.parameters.pack({k: x.values for k, x in idata["standard_error"].items()})
        group["sd"] = ("parameter", errors[inputs.region.searched])
    elif "sample_stats" in idata.children:
        names = [x for x in problem.prior.layout.names if x in idata["posterior"]]
        group = group.assign(mixing_record(idata, names))
    return stamp(
        group.assign(n_simulations=inputs.run.n_simulations),
        method=method,
        distance=distance,
        budget=budget,
        emulated=inputs.emulation is not None,
        variables=problem.parameters.names,
        robust=[term.name for term in problem.terms if term.robust],
        conditioned=any(term.recipe.given is not None for term in problem.terms),
        gaussian=all(isinstance(term.estimator, Gaussian | Unbiased) for term in problem.terms),
        bounds=np.array([inputs.matcher.box.low, inputs.matcher.box.high]).clip(
            *inputs.region.support
        ),
    )
