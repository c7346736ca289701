"""Plots with a panel for each statistic."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pymc_synlik.diagnostics.plots.panels import MOST_PANELS, Panels, chosen
from pymc_synlik.diagnostics.plots.parameters import Names
from pymc_synlik.diagnostics.report import require
from pymc_synlik.results.groups import settings_of

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def _statistics(idata: xr.DataTree, wanted: Names, most: int = MOST_PANELS) -> list[str]:
    """Those asked for. If all would be too many, those that the model matches worst."""
    test = require(idata, "misspecification")
    names = chosen(test["statistic"].values, wanted, "statistics")
    worst = np.lexsort((-np.abs(test["z_score"].values), ~test["flagged"].values))[:most]
    return names if wanted is not None else [names[j] for j in np.sort(worst)]


def plot_summaries(
    idata: xr.DataTree, statistics: Names = None, backend: str | None = None
) -> "PlotCollection":
    """Each statistic as simulated at the posterior's centre, against its observed value."""
    names = _statistics(idata, statistics)
    group, flagged = (
        require(idata, "simulated_summaries").sel(statistic=names),
        idata["misspecification"]["flagged"],
    )
    titles = [f"{name} (not matched)" if flagged.loc[name] else name for name in names]
    panels = Panels(titles, backend, ["simulated", "observed"], height=2.1)
    panels.histogram(group["simulated"].values.T, "simulated")
    panels.rule(group["observed"], "observed", width=2)
    return panels.finish()


def plot_normality(
    idata: xr.DataTree, statistics: Names = None, backend: str | None = None
) -> "PlotCollection":
    """Normal quantile plots of the simulated statistics. A step in one is a mixture."""
    names = _statistics(idata, statistics)
    rows = require(idata, "simulated_summaries")["simulated"].sel(statistic=names).values
    levels = (np.arange(200) + 0.5) / 200
    normal, kinds = ndtri(levels), idata["normality"]["kind"]
    panels = Panels([f"{name} ({kinds.loc[name].item()})" for name in names], backend, height=2.3)
    panels.line(normal, (rows.mean(axis=0) + np.outer(normal, rows.std(axis=0))).T, width=1)
    panels.points(normal, np.quantile(rows, levels, axis=0).T, color="C0", size=8)
    return panels.finish("normal quantile")


def plot_binding(
    idata: xr.DataTree,
    statistics: Names = None,
    parameters: Names = None,
    backend: str | None = None,
) -> "PlotCollection":
    """b(θ) with two noise sds along each parameter, the others held at the best fit.

    A statistic is matched where its observed value crosses the band. After `sample_emulated` the
    curves are the emulator's, and stop where its simulations do.
    """
    group = require(idata, "binding_slices")
    labels = chosen(group["parameter"].values, parameters, "parameters")
    names = _statistics(idata, statistics, max(24 // len(labels), 1))
    group = group.sel(parameter=labels, statistic=names).transpose("statistic", "parameter", "step")
    mean, sd = (group[x].values.reshape(-1, group.sizes["step"]) for x in ("mean", "sd"))
    x, titles = (
        np.tile(group["value"].values, (len(names), 1)),
        np.repeat(names, len(labels)).tolist(),
    )
    source = "emulated" if settings_of(idata["diagnosis"])["emulated"] else "simulated"
    panels = Panels(
        titles, backend, [source, "observed"], len(labels) if 2 < len(labels) <= 6 else 4, 2.3
    )
    panels.band(x, mean - 2 * sd, mean + 2 * sd, source)
    panels.line(x, mean, source)
    panels.rule(
        idata["misspecification"]["observed"].sel(statistic=titles), "observed", vertical=False
    )
    return panels.finish(labels * len(names))


def plot_robust(
    idata: xr.DataTree, statistics: Names = None, backend: str | None = None
) -> "PlotCollection":
    """The prior and posterior of a robust term's γ. They part for a statistic that needed it."""
    priors, pairs = require(idata, "gamma_prior", "sl.diagnose on a model with robust="), {}
    for name, prior in priors.data_vars.items():
        term = f"{str(name).removesuffix('_gamma')}:" if len(priors) > 1 else ""
        for j, label in enumerate(prior[prior.dims[-1]].values):
            pairs[f"{term}{label}"] = (
                prior.values[:, j],
                idata["posterior"][str(name)].values[..., j].ravel(),
            )
    names = chosen(list(pairs), statistics, "statistics")
    panels = Panels(names, backend, ["prior", "posterior"], height=2.1)
    for i, series in enumerate(("prior", "posterior")):
        panels.histogram([pairs[name][i] for name in names], series)
    return panels.finish("γ")
