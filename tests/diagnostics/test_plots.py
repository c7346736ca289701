import warnings

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_plots import PlotCollection

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
NAMES = ["<b>x</b>", "[red]", "$a_b", "a/b", "$x^$"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Reloaded results of a model whose statistics have awkward names."""

    def build(**options):
        summary = sl.batched(lambda y: dict(zip(NAMES, y.T, strict=True)))
        with pm.Model() as model:
            theta = pm.Normal("theta", 0, 2)
            sl.SyntheticLikelihood(
                "y",
                sl.examples.normal.simulator,
                theta,
                observed=[9, 0, 0.5, 0, -0.5],
                summary=summary,
                **options,
            )
        return model

    with warnings.catch_warnings(action="ignore"):
        with build(robust="variance"):
            robust = sl.diagnose(
                pm.sample(100, tune=50, chains=2, cores=1, **QUIET), budget=10_000, **QUIET
            )
        with build():
            abc = sl.diagnose(
                sl.sample_abc(100, 10_000, adjust="linear", **QUIET), budget=10_000, **QUIET
            )
            ranks = sl.calibrate(sl.sample_abc, 10, draws=50, budget=3000, **QUIET)
    folder, trees = (
        tmp_path_factory.mktemp("results"),
        {"robust": robust, "abc": abc, "ranks": ranks},
    )
    for name, tree in trees.items():
        tree.to_netcdf(folder / name)
    return {name: xr.load_datatree(folder / name, engine="h5netcdf") for name in trees}


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
@pytest.mark.parametrize(
    ("plot", "source", "panels"),
    [
        (sl.plot_pseudo_true, "robust", 1),
        (sl.plot_summaries, "robust", 5),
        (sl.plot_profile, "robust", 1),
        (sl.plot_binding, "robust", 5),
        (sl.plot_sensitivity, "robust", 1),
        (sl.plot_normality, "robust", 5),
        (sl.plot_robust, "robust", 5),
        (sl.plot_acceptance, "abc", 1),
        (sl.plot_adjustment, "abc", 1),
        (sl.plot_calibration, "ranks", 1),
    ],
)
def test_every_plot_on_every_backend(results, plot, source, panels, backend):
    collection = plot(results[source], backend=backend)
    assert isinstance(collection, PlotCollection)
    plots = collection.viz["plot"]
    assert (len(plots) if isinstance(plots, xr.DataTree) else plots.size) == panels
    if backend == "matplotlib":
        collection.viz["figure"].item().canvas.draw()  # Where a name taken for a formula raises.
        plt.close("all")


def test_the_observed_value_is_drawn_where_it_lies(results):
    axes = sl.plot_summaries(results["robust"], "<b>x</b>").viz["plot"].values.item()
    assert axes.get_title() == "<b>x</b> (not matched)"
    np.testing.assert_array_equal(axes.lines[-1].get_xdata(), [9, 9])
    plt.close("all")


def test_names_stay_text(results):
    report = sl.report(results["robust"])
    assert all(name in str(report) for name in NAMES)
    assert "&lt;b&gt;x&lt;/b&gt;" in report._repr_html_()
    assert "<b>x" not in report._repr_html_()
    figure = sl.plot_summaries(results["robust"], backend="plotly").viz["figure"].item()
    assert "&lt;b&gt;x&lt;/b&gt; (not matched)" in [x.text for x in figure.layout.annotations]


def test_a_missing_group_or_name_is_explained(results):
    with pytest.raises(ValueError, match="on an ABC result"):
        sl.plot_acceptance(results["robust"])
    with pytest.raises(ValueError, match="Expected some of"):
        sl.plot_summaries(results["robust"], "nope")
