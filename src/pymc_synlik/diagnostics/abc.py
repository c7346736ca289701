"""The parts of a diagnosis that concern ABC."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik import summaries
from pymc_synlik.diagnostics import reference_table
from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.targets import Targets
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.methods.matching.matcher import Matcher, read_model
from pymc_synlik.model.problem import Problem
from pymc_synlik.results.groups import settings_of, stamp
from pymc_synlik.search.objectives import MeanDistance, Objective
from pymc_synlik.simulation.data import as_data_set

# The label of the distance that ABC used, along the dimension ``distance``.
LABEL = "abc"


def read_for_diagnosis(
    idata: xr.DataTree, model: pm.Model | None, random_seed: Any, executor: Executor | None
) -> Problem:
    """The model. After a fit to a whole sample with no summary, its quantiles stand in."""
    problem = Problem(model, random_seed, executor)
    groups = [idata[name] for name in ("abc", "fit") if name in getattr(idata, "children", ())]
    was_raw = any("statistic" not in group.coords for group in groups)
    if not was_raw or problem.terms[0].recipe.summary is not None:
        return problem
    summary = summaries.moments("mean", "sd") + summaries.quantiles([0.1, 0.25, 0.5, 0.75, 0.9])
    if (data := as_data_set(problem.engines[0].data)).ndim == 2:
        first, *rest = (summary.column(j) for j in range(data.shape[1]))
        summary = sum(rest, first)
    return Problem(model, problem.rng, executor, summary=summary)


def own_objective(inputs: DiagnosisInputs) -> dict[str, Objective]:
    """The distance between summaries that ABC used, with its weights as they were."""
    stored = (
        reference_table.stored_distance(inputs.idata, inputs.problem)
        if "abc" in inputs.idata
        else None
    )
    if stored is None or isinstance(stored, SampleDistance):
        return {}
    return {LABEL: inputs.matcher.objective(stored)}


def abc_groups(
    inputs: DiagnosisInputs, targets: Targets, fit: np.ndarray, budget: int
) -> dict[str, xr.Dataset]:
    """The checks of Frazier, Robert and Rousseau. Adds θ* of a whole-sample run to `targets`."""
    problem, stored = inputs.problem, reference_table.stored_distance(inputs.idata, inputs.problem)
    if isinstance(stored, SampleDistance):
        raw = read_model(problem.model, stored, problem.rng, problem.executor)
        allowance, budget = raw.spendable(budget // 2), budget // 2
        matcher = Matcher(raw, inputs.region, allowance=allowance, thorough=False, forgiving=True)
        objective = matcher.objective(stored)
        targets[LABEL] = objective, matcher.search.minimise(objective, 64)
        inputs.other_simulations += raw.n_simulations
    if budget < reference_table.LEAST_BUDGET:
        return {}
    group = reference_table.abc_checks(inputs.idata, problem, inputs.region.expand(fit), budget)
    if LABEL in targets:
        group["noise"] = _noise(*targets[LABEL])
    return {"abc_checks": stamp(group, **settings_of(group))}


def _noise(objective: Objective, minimum: Any) -> float:
    """The sd of the distance of one simulation at θ*, the unit in which to judge a tolerance."""
    local = minimum.point.local
    if isinstance(objective, MeanDistance):
        return float(objective.distance(local.good).std())
    data = local.data.reshape(len(local.data), -1, *objective.row_shape)  # type: ignore[attr-defined]
    return float(successes(objective.distance(data)[:, None]).std())  # type: ignore[attr-defined]
