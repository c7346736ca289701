"""θ* under each distance, the synthetic likelihood's modes, and slices through the fit."""

from contextlib import suppress

import numpy as np
import xarray as xr

from pymc_synlik.core.covariance import Normal
from pymc_synlik.core.search.descent import value_error
from pymc_synlik.core.search.minimise import Minimum, NoMinimum
from pymc_synlik.core.search.objectives import Objective, Synthetic
from pymc_synlik.core.search.surface import OutOfBudget
from pymc_synlik.diagnostics.case import Case
from pymc_synlik.inference.matching.profile import profile_group
from pymc_synlik.inference.results import parameter_group

_N_SIMS = 2000
# A mode of the log likelihood this far below the best one still holds visible mass.
_MODE_DEPTH = 4.0
_SLICE_POINTS = 21

type Targets = dict[str, tuple[Objective, Minimum]]


def find_targets(case: Case, objectives: list[Objective], most: float) -> Targets:
    """Each objective's minimum, within `most` simulations for them all."""
    search, surface, targets = case.matcher.search, case.matcher.surface, {}
    floor = surface.allowance - most
    for i, objective in enumerate(objectives):
        # The synthetic likelihood needs a covariance at every point, so it gets a double share.
        shares = [1 + isinstance(x, Synthetic) for x in objectives[i:]]
        share = (surface.allowance - floor) * shares[0] / sum(shares)
        depth = _MODE_DEPTH if isinstance(objective, Synthetic) else 0
        with suppress(NoMinimum):
            targets[objective.name] = objective, search.minimise(objective, _N_SIMS, share, depth)
    return targets


def target_groups(case: Case, targets: Targets) -> tuple[dict[str, xr.Dataset], xr.Dataset]:
    """The groups of θ*, and the variables along ``distance`` for the misspecification group."""
    problem, region, along = case.problem, case.region, {"distance": list(targets)}
    minima = [minimum for _, minimum in targets.values()]
    errors = np.array([case.matcher.error(*target) for target in targets.values()])
    groups = {
        "pseudo_true": parameter_group(
            problem, region.expand(np.array([m.theta for m in minima])), along
        ),
        "pseudo_true_error": parameter_group(problem, errors, along, as_floats=True),
    }
    if "synthetic" in targets and len(modes := _modes(case, targets["synthetic"][1])) > 1:
        groups["modes"] = parameter_group(problem, modes, {"mode": range(len(modes))})
    columns = {
        "epsilon_star": [_epsilon(*target) for target in targets.values()],
        "epsilon_error": [
            np.nan if name == "synthetic" else m.value_error for name, (_, m) in targets.items()
        ],
        "unique": [m.unique for m in minima],
        "on_boundary": [bool(m.on_boundary.any()) for m in minima],
        "rank": [m.rank for m in minima],
        "identification": [str(m.identification) for m in minima],
    }
    return groups, xr.Dataset({name: ("distance", x) for name, x in columns.items()}, along)


def _epsilon(objective: Objective, minimum: Minimum) -> float:
    """For the synthetic likelihood, the Mahalanobis distance under the covariance at θ*."""
    if isinstance(objective, Synthetic):
        if isinstance(normal := objective.normal(minimum.point.local), Normal):
            return float(np.linalg.norm(normal.whiten(objective.observed)))
        return np.nan
    return minimum.point.value


def _modes(case: Case, minimum: Minimum) -> np.ndarray:
    """The likelihood's separate modes that the prior leaves visible."""
    prior, thetas = (
        case.problem.prior,
        case.region.expand(np.array([p.theta for p in minimum.near])),
    )
    heights = -np.array([point.value for point in minimum.near])
    if len(thetas) > 1 and prior.layout.size == thetas.shape[1]:
        heights += prior.log_density(thetas) + prior.log_weight(thetas)
    visible = thetas[heights > heights.max() - _MODE_DEPTH - 3 * minimum.value_error]
    return np.unique(visible, axis=0) if not len(minimum.flat_directions) else visible[:1]


def slice_groups(
    case: Case, targets: Targets, fit: np.ndarray, most: float
) -> dict[str, xr.Dataset]:
    """The binding function and the distances along each parameter, the others held at the fit."""
    surface, (p, d) = case.matcher.surface, (len(case.labels), len(case.problem.names))
    n = int(min(100, most / (p * _SLICE_POINTS)))
    if n < 8:
        return {}
    shown = {x: targets[x][0] for x in ("euclidean", "scaled", "mahalanobis") if x in targets}
    marks = np.vstack([case.draws, *[p.theta for _, m in targets.values() for p in m.near]])
    margin = np.maximum(np.ptp(marks, axis=0), 6 * surface.steps)
    ends = case.region.box.snap(np.array([marks.min(axis=0) - margin, marks.max(axis=0) + margin]))
    grids = surface.box.snap(np.linspace(ends[0], ends[1], _SLICE_POINTS)).T
    moments = np.full((2, p, _SLICE_POINTS, d), np.nan)
    curves = np.full((len(shown), p, _SLICE_POINTS, 2), np.nan)
    with suppress(OutOfBudget):
        for j, i in np.ndindex(p, _SLICE_POINTS):
            if (local := surface.at(np.where(np.arange(p) == j, grids[j, i], fit), n)).ok:
                moments[:, j, i] = local.mean, local.sd
                curves[:, j, i] = [
                    (x(local), value_error(x, local) if p < 8 else 0) for x in shown.values()
                ]
    dims = ("parameter", "step", "statistic")
    binding = xr.Dataset(
        {"value": (dims[:2], grids), "mean": (dims, moments[0]), "sd": (dims, moments[1])},
        {"parameter": case.labels, "statistic": case.problem.names},
    )
    return {
        "binding_slices": binding,
        "profile": profile_group(list(shown), case.labels, grids, curves),
    }
