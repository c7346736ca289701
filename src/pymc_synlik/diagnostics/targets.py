"""θ* under each distance, the synthetic likelihood's modes, and slices through the fit."""

from contextlib import suppress
from itertools import compress

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.special import softmax

from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.methods.matching.estimates import estimate_values, stacked
from pymc_synlik.methods.matching.profile import profile_group
from pymc_synlik.numerics.covariance import Normal
from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.results.groups import parameter_group
from pymc_synlik.search.descent import Point, value_error
from pymc_synlik.search.minimise import Minimum, NoMinimum
from pymc_synlik.search.objectives import Objective, Synthetic
from pymc_synlik.simulation.budget import OutOfBudget

_N_SIMS = 2000
# A mode of the log likelihood this far below the best one still holds visible mass.
_MODE_DEPTH = 4.0
_SLICE_POINTS = 21

type Targets = dict[str, tuple[Objective, Minimum]]


def find_targets(inputs: DiagnosisInputs, objectives: dict[str, Objective], most: float) -> Targets:
    """Each objective's minimum, within `most` simulations for them all."""
    search, budget, targets = inputs.matcher.search, inputs.matcher.budget, {}
    floor = budget.left - most
    for i, (label, objective) in enumerate(objectives.items()):
        # The synthetic likelihood needs a covariance at every point, so it gets a double share.
        shares = [2 if isinstance(x, Synthetic) else 1 for x in list(objectives.values())[i:]]
        share = (budget.left - floor) * shares[0] / sum(shares)
        depth = _MODE_DEPTH if isinstance(objective, Synthetic) else 0
        with suppress(NoMinimum):
            targets[label] = objective, search.minimise(objective, _N_SIMS, share, depth)
    return targets


def target_groups(
    inputs: DiagnosisInputs, targets: Targets
) -> tuple[dict[str, xr.Dataset], xr.Dataset]:
    """The groups of θ*, and the variables along ``distance`` for the misspecification group."""
    problem, region, along = inputs.problem, inputs.region, {"distance": list(targets)}
    minima = [minimum for _, minimum in targets.values()]
    values = [estimate_values(problem, region.expand(m.theta)) for m in minima]
    errors = [inputs.matcher.errors(*target) for target in targets.values()]
    groups = {
        "pseudo_true": stacked(problem, values, along),
        "pseudo_true_error": stacked(problem, errors, along),
    }
    if "synthetic" in targets and len(modes := _modes(inputs, targets["synthetic"][1])) > 1:
        thetas = region.expand(np.array([mode.theta for mode in modes]))
        groups["modes"] = parameter_group(problem, thetas, {"mode": range(len(modes))})
        groups["mode_shares"] = _mode_shares(inputs, targets["synthetic"][0], modes)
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


def _modes(inputs: DiagnosisInputs, minimum: Minimum) -> list[Point]:
    """The likelihood's separate modes that the prior leaves visible, in lexicographic order."""
    heights = _log_prior(inputs, minimum.near) - [point.value for point in minimum.near]
    is_visible = heights > heights.max() - _MODE_DEPTH - 3 * minimum.value_error
    visible = {tuple(x.theta): x for x in compress(minimum.near, is_visible)}
    modes = [visible[theta] for theta in sorted(visible)]
    # The box cuts an angle's circle open at ±π, and a mode that straddles the cut seems to be two.
    is_angle = np.isin(
        inputs.problem.positions, inputs.problem.prior.angles(inputs.problem.prior.layout)
    )
    is_angle, box = is_angle[inputs.region.searched], inputs.matcher.box
    modes = [x for x in modes if not (box.sides_at(x.theta) & is_angle).any()] or modes[:1]
    if not len(minimum.flat_directions):
        return modes
    # Points along a ridge are one mode, unless a whole step of an integer lies between them.
    stencil = minimum.point.stencil
    is_step = box.discrete if stencil is None else stencil.too_coarse(box.discrete)
    return list({tuple(mode.theta[is_step]): mode for mode in modes}.values())


def _log_prior(inputs: DiagnosisInputs, points: list[Point]) -> np.ndarray:
    """With the ordinary likelihoods. It is 0 if other variables would have to be integrated out."""
    prior, thetas = inputs.problem.prior, inputs.region.expand(np.array([x.theta for x in points]))
    if len(points) == 1 or prior.layout.size > thetas.shape[1]:
        return np.zeros(len(points))
    return prior.log_density(thetas) + prior.log_weight(thetas)


def _mode_shares(inputs: DiagnosisInputs, objective: Objective, modes: list[Point]) -> xr.Dataset:
    """Each mode's mass by Laplace's method, and the share of this result that is nearest to it."""
    log_mass = _log_prior(inputs, modes) - [mode.value for mode in modes]
    log_mass += 0 if inputs.problem.prior.layout.size == inputs.problem.parameters.size else np.nan
    for i, mode in enumerate(modes):
        if mode.stencil is None:
            log_mass[i] = np.nan
            continue
        root = (objective.information_root(mode.stencil) * inputs.prior_sd)[
            :, ~inputs.region.box.discrete
        ]
        log_mass[i] -= np.linalg.slogdet(root.T @ root + np.eye(root.shape[1]))[1] / 2
    unit = reciprocal(inputs.matcher.binding.steps)
    nearest = cdist(inputs.draws * unit, [mode.theta * unit for mode in modes]).argmin(axis=1)
    drawn = np.bincount(nearest, minlength=len(modes)) / len(nearest)
    return xr.Dataset({"expected": ("mode", softmax(log_mass)), "drawn": ("mode", drawn)})


def slice_groups(
    inputs: DiagnosisInputs, targets: Targets, fit: np.ndarray, most: float
) -> dict[str, xr.Dataset]:
    """The binding function and the distances along each parameter, the others held at the fit."""
    binding, (p, d) = inputs.matcher.binding, (len(inputs.labels), len(inputs.problem.names))
    n = int(min(100, most / (p * _SLICE_POINTS)))
    if n < 8:
        return {}
    shown = {x: targets[x][0] for x in ("euclidean", "scaled", "mahalanobis") if x in targets}
    marks = np.vstack([inputs.draws, *[p.theta for _, m in targets.values() for p in m.near]])
    margin = np.maximum(np.ptp(marks, axis=0), 6 * binding.steps)
    ends = np.clip([marks.min(axis=0) - margin, marks.max(axis=0) + margin], *inputs.region.support)
    ends = _known_stretch(inputs, fit, binding.box.snap(ends))
    grids = binding.box.snap(np.linspace(ends[0], ends[1], _SLICE_POINTS)).T
    moments = np.full((2, p, _SLICE_POINTS, d), np.nan)
    curves = np.full((len(shown), p, _SLICE_POINTS, 2), np.nan)
    with suppress(OutOfBudget):
        for j, i in np.ndindex(p, _SLICE_POINTS):
            theta = np.where(np.arange(p) == j, grids[j, i], fit)
            if inputs.is_known_at(theta[None])[0] and (local := binding.at(theta, n)).ok:
                moments[:, j, i] = local.mean, local.sd
                curves[:, j, i] = [
                    (x(local), value_error(x, local) if p < 8 else 0) for x in shown.values()
                ]
    dims = ("parameter", "step", "statistic")
    slices = xr.Dataset(
        {"value": (dims[:2], grids), "mean": (dims, moments[0]), "sd": (dims, moments[1])},
        {"parameter": inputs.labels, "statistic": inputs.problem.names},
    )
    return {
        "binding_slices": slices,
        "profile": profile_group(list(shown), inputs.labels, grids, curves),
    }


def _known_stretch(inputs: DiagnosisInputs, fit: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`ends`, drawn in so that no slice through `fit` leaves the region that an emulator learnt."""
    ends = ends.copy()
    for j in range(len(fit)):
        line = np.tile(fit, (500, 1))
        line[:, j] = np.linspace(ends[0, j], ends[1, j], len(line))
        if len(known := line[inputs.is_known_at(line), j]):
            ends[:, j] = known[0], known[-1]
    return ends
