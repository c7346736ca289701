"""The parts of a diagnosis that concern ABC."""

from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik import summaries
from pymc_synlik.diagnostics import reference_table
from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.targets import Targets
from pymc_synlik.distances.choices import BetweenSummaries
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.methods.matching.matcher import Matcher, read_model
from pymc_synlik.methods.matching.observed_cov import stored_covariance
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import successes
from pymc_synlik.search.minimise import Minimum
from pymc_synlik.search.objectives import MeanDistance, Objective, WholeSample

# The label of the distance that ABC used, along the dimension ``distance``.
LABEL = "abc"


def read_for_diagnosis(
    idata: xr.DataTree, model: pm.Model | None, executor: Executor | None
) -> Problem:
    """The model. After a fit to a whole sample with no summary, its quantiles stand in."""
    problem = Problem(model, executor, has_own_covariance=stored_covariance(idata) is not None)
    groups = [idata[name] for name in ("abc", "fit") if name in getattr(idata, "children", ())]
    was_raw = any("statistic" not in group.coords for group in groups)
    if not was_raw or problem.terms[0].recipe.summary is not None:
        return problem
    summary = summaries.moments("mean", "sd") + summaries.quantiles([0.1, 0.25, 0.5, 0.75, 0.9])
    if (data := problem.engines[0].pipeline.data).ndim == 2:
        first, *rest = (summary.column(j) for j in range(data.shape[1]))
        summary = sum(rest, first)
    return Problem(model, executor, summary=summary)


def own_objective(inputs: DiagnosisInputs) -> dict[str, Objective]:
    """The distance between summaries that ABC used, with its weights as they were."""
    stored = reference_table.stored_distance(inputs.idata, inputs.problem)
    return {LABEL: inputs.matcher.objective(stored)} if isinstance(stored, BetweenSummaries) else {}


def whole_sample_target(inputs: DiagnosisInputs) -> Targets:
    """θ* under the distance between whole samples that ABC used, if it used one."""
    problem, run = inputs.problem, inputs.run
    stored = reference_table.stored_distance(inputs.idata, problem)
    if not isinstance(stored, SampleDistance):
        return {}
    with run.on(read_model(problem.model, stored, problem.executor), run.budget.left / 2) as raw:
        matcher = Matcher(raw.problem, inputs.region, raw, raw.rng, forgiving=True)
        objective = matcher.objective(stored)
        return {LABEL: (objective, matcher.search.minimise(objective, 64))}


def abc_groups(inputs: DiagnosisInputs, targets: Targets, fit: np.ndarray) -> dict[str, xr.Dataset]:
    """The checks of Frazier, Robert and Rousseau, if what is left of the budget allows."""
    if inputs.run.budget.left < reference_table.LEAST_BUDGET:
        return {}
    group = reference_table.abc_checks(inputs.idata, inputs.run, inputs.region.expand(fit))
    if LABEL in targets:
        group["noise"] = _noise(*targets[LABEL])
    return {"abc_checks": group}


def _noise(objective: Objective, minimum: Minimum) -> float:
    """The sd of the distance of one simulation at θ*, the unit in which to judge a tolerance."""
    local = minimum.point.local
    if isinstance(objective, MeanDistance):
        return float(objective.distance(local.good).std())
    assert isinstance(objective, WholeSample)
    assert local.data is not None
    data = local.data.reshape(len(local.data), -1, *objective.row_shape)
    return float(successes(objective.distance(data)[:, None]).std())
