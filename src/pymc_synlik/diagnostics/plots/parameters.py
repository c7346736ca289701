"""Plots with a panel for each parameter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.plots.panels import (
    MOST_PANELS,
    Panels,
    as_text,
    check_panel_count,
    chosen,
)
from pymc_synlik.diagnostics.report import require
from pymc_synlik.results.wording import distances_of, elements, own_variables

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_ROOM = 12

type Names = str | Sequence[str] | None


def _draws(idata: xr.DataTree, group: str, source: str = "a sampler") -> dict[str, np.ndarray]:
    require(idata, group, source)
    found = elements(own_variables(idata, group).transpose("chain", "draw", ...), leading=2)
    return {label: draws.ravel() for label, draws in found.items()}


def plot_pseudo_true(
    idata: xr.DataTree, parameters: Names = None, backend: str | None = None
) -> "PlotCollection":
    """The posterior of each parameter, with θ* marked for each distance."""
    group = require(idata, "pseudo_true")
    stars, distances = elements(group, leading=1), distances_of(group)
    draws = _draws(idata, "posterior")
    labels = chosen([label for label in stars if label in draws], parameters, "parameters")
    if parameters is None:  # The parameters come first, and deterministics fill the room left.
        labels = labels[: max(_ROOM, idata["diagnosis"].sizes["parameter"] + 1)]
    panels = Panels(labels, backend, distances)
    panels.histogram([draws[label] for label in labels])
    # Marks of different heights stay apart where the distances agree.
    peaks = np.array([[0.4 / (draws[label].std() or 1)] for label in labels])
    for i, name in enumerate(distances):
        x, top = np.array([[stars[label][i]] for label in labels]), peaks * (0.9 - 0.15 * i)
        panels.line(x, top * [0, 1], name)
        panels.points(x, top, name)
    return panels.finish(legend="θ* under")


def plot_profile(
    idata: xr.DataTree, parameters: Names = None, backend: str | None = None
) -> "PlotCollection":
    """The distance to the data along each parameter, with twice its Monte Carlo error.

    From `distance_profile` the other parameters are minimised over; from `diagnose` they are held
    at the best fit.
    """
    group = require(idata, "profile", "sl.diagnose or sl.distance_profile")
    labels = chosen(group["parameter"].values, parameters, "parameters")
    group = group.sel(parameter=labels)
    panels = Panels(labels, backend, group["distance"].values.tolist())
    for name in group["distance"].values:
        curve, error = (group[x].sel(distance=name).values for x in ("objective", "error"))
        curve = np.where(np.isfinite(curve), curve, np.nan)
        panels.band(group["value"], (curve - 2 * error).clip(0), curve + 2 * error, name)
        panels.line(group["value"], curve, name)
    if "binding_slices" in idata:
        return panels.finish("a slice: others held at the fit", "distance")
    return panels.finish("others minimised over", "distance")


def plot_sensitivity(
    idata: xr.DataTree, parameters: Names = None, backend: str | None = None
) -> "PlotCollection":
    """How many noise sds each statistic moves when a parameter moves by one posterior sd."""
    group, sd = require(idata, "summary_quality"), require(idata, "diagnosis")["sd"]
    labels, names = (
        chosen(group["parameter"].values, parameters, "parameters"),
        group["statistic"].values,
    )
    moves = (group["sensitivity"] * sd.where(np.isfinite(sd))).sel(parameter=labels).values.T
    kinds, is_wide = ["informative", "redundant", "weak"], len(names) > 12
    height = 2.6 + (0.07 * max(map(len, names)) if len(names) > 4 else 0)
    panels = Panels(labels, backend, kinds, 1 if is_wide else 3, height, max(3.3, 0.2 * len(names)))
    stems = np.stack([0 * moves, moves, np.nan * moves], axis=-1).reshape(len(labels), -1)
    panels.line(np.arange(len(names)).repeat(3), stems, width=1)
    panels.line([-0.5, len(names) - 0.5], 0, width=0.5)
    for kind in kinds:
        if (has := group["kind"].values == kind).any():
            panels.points(np.flatnonzero(has), moves[:, has], kind)
    panels.ticks(names.tolist())
    return panels.finish(y="noise sds")


def plot_adjustment(
    idata: xr.DataTree, parameters: Names = None, backend: str | None = None
) -> "PlotCollection":
    """The posterior before and after regression adjustment, or the sandwich."""
    before = _draws(idata, "unadjusted_posterior", "sl.sample_abc with adjust=, or sl.sandwich")
    after = _draws(idata, "posterior")
    labels = chosen(list(after), parameters, "parameters")
    panels = Panels(labels, backend, ["before", "after"])
    for name, draws in (("before", before), ("after", after)):
        panels.histogram([draws[label] for label in labels], name)
    return panels.finish()


def plot_calibration(
    idata: xr.DataTree, parameters: Names = None, backend: str | None = None
) -> "PlotCollection":
    """The ranks' distribution less the uniform one, as `arviz_plots.plot_ecdf_pit` draws it.

    A hump above or below means posteriors that are off centre. High and then low means too narrow.
    """
    from arviz_base import rc_context, rcParams
    from arviz_plots import plot_ecdf_pit

    ranks = _draws(idata, "prior_sbc", "sl.calibrate")
    labels = chosen(list(ranks), parameters, "parameters")
    check_panel_count(len(labels))
    backend = backend or rcParams["plot.backend"]
    columns = {as_text(x, backend): (("chain", "draw"), ranks[x][None]) for x in labels}
    with rc_context({"plot.max_subplots": MOST_PANELS}):
        return plot_ecdf_pit(
            xr.DataTree.from_dict({"prior_sbc": xr.Dataset(columns)}), backend=backend
        )


def plot_acceptance(idata: xr.DataTree, backend: str | None = None) -> "PlotCollection":
    """ABC's acceptance rate against its tolerance, beside a 95% band for data from the model."""
    group = require(idata, "abc_checks", "sl.diagnose on an ABC result")
    tolerance, band = group["tolerance"], group["acceptance_band"]
    panels = Panels(["Acceptance curve"], backend, ["observed data", "data from the model"])
    panels.band(tolerance, band.sel(band="low"), band.sel(band="high"), "data from the model")
    panels.line(tolerance, band.sel(band="median"), "data from the model")
    panels.line(tolerance, group["acceptance_rate"], "observed data")
    return panels.finish("tolerance", "acceptance rate")
