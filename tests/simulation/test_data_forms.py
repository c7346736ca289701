"""Data of any form: each has a posterior in closed form, which every method must find."""

from collections import Counter, namedtuple
from concurrent.futures import ProcessPoolExecutor
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

import pymc_synlik as sl
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.labels import aligner

QUIET = {"random_seed": 1, "progressbar": False}
Z = np.random.default_rng(0).standard_normal(25)
Y = 3 + (Z - Z.mean())  # 25 draws of N(θ, 1) with mean 3, so θ ~ N(3, 0.2²).
EVENTS = np.linspace(0.1, 99, 400)  # 400 events of a Poisson process over 100, so θ ≈ N(4, 0.2²).
COLUMNS = pd.Index(["noise", "cases"])


class Sample:
    def __init__(self, values):
        self.values = values


def events(rng, rate, size):
    return rng.uniform(0, 100, rng.poisson(100 * rate))


def padded(times):
    return np.append(times, np.full(900 - len(times), np.nan))


def frame(rng, theta, size):
    return pd.DataFrame(rng.normal([0, theta], 1, size), columns=COLUMNS)


def counts(rng, theta, size):
    """Of 400 trials with the chance θ / 8, so that 200 hits give θ ≈ N(4, 0.2²)."""
    hits = rng.binomial(400, theta / 8)
    return pd.Series([hits, 400 - hits], ["hit", "miss"]).iloc[:: 1 if hits > 200 else -1]


# The simulator, the observed data, the term's options, and the posterior's mean. Its sd is 0.2.
CASES = {
    "ragged array": (events, EVENTS, {"summary": len}, 4),
    "list": (lambda *x: events(*x).tolist(), EVENTS.tolist(), {"summary": list.__len__}, 4),
    "padded": (
        lambda *x: padded(events(*x)),
        padded(EVENTS),
        {"summary": lambda y: np.isfinite(y).sum(), "gaps": "simulated"},
        4,
    ),
    "object": (
        lambda rng, theta, size: Sample(rng.normal(theta, 1, size or 25)),
        Sample(Y),
        {"summary": lambda y: y.values.mean()},
        3,
    ),
    "columns in another order": (
        frame,
        pd.DataFrame({"cases": Y, "noise": Z}),
        {"summary": lambda y: y.to_numpy()[:, 0].mean()},
        3,
    ),
    "counter": (
        lambda rng, theta, size: Counter(
            {"miss": 400 - (k := rng.binomial(400, theta / 8)), "hit": k}
        ),
        Counter(hit=200, miss=200),
        {"summary": lambda y: next(iter(y.values())) + y["absent"]},
        4,
    ),
    "dict of statistics": (
        lambda rng, theta, size: {"b": rng.normal(), "a": rng.normal(theta, 0.2)},
        {"a": 3, "b": 0},
        {},
        3,
    ),
    "gaps in a dict": (
        lambda rng, theta, size: {"y": rng.normal(theta, 1, 100)},
        {"y": np.append(Y, np.full(75, np.nan))},
        {"summary": lambda data: data["y"][data["y"] == data["y"]].mean()},
        3,
    ),
}


def build(simulator, observed, **options):
    with pm.Model() as model:
        theta = pm.Uniform("theta", 1, 7)
        sl.SyntheticLikelihood("y", simulator, theta, observed=observed, **options)
    return model


def case(name, **more):
    simulator, observed, options, _ = CASES[name]
    return build(simulator, observed, **options | more)


def simulated(model, theta=3.0, n=30):
    return Problem(model).replicate(np.array([theta]), n, seed=1)


@pytest.mark.parametrize("method", ["mcmc", "emulator", "abc"])
@pytest.mark.parametrize("name", CASES)
def test_each_method_finds_the_posterior(name, method, sample, assert_law):
    with case(name, n_sims=30):
        if method == "mcmc":
            idata = sample(600, tune=100, chains=1)
        elif method == "emulator":
            idata = sl.sample_emulated(2000, 600, **QUIET)
        else:
            idata = sl.sample_abc(400, 8000, adjust="linear", **QUIET)
    assert_law(idata.posterior["theta"], CASES[name][-1], 0.2, least_ess=100, bias=0.08)


def test_a_process_executor_changes_nothing():
    with ProcessPoolExecutor(2) as executor:
        for name in CASES:
            model, theta = case(name), np.array([3.0])
            shared = Problem(model, executor).replicate(theta, 30, seed=1)
            np.testing.assert_array_equal(shared, simulated(model))


@pytest.mark.parametrize("name", ["list", "object", "columns in another order", "counter"])
def test_a_result_is_diagnosed_predicted_and_saved(name, tmp_path):
    with case(name):
        idata = sl.diagnose(sl.sample_emulated(2000, 200, **QUIET), **QUIET)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, **QUIET)
        objects = sl.predict(idata, 3, **QUIET)
    assert [type(y) for y in objects] == [type(CASES[name][1])] * 3
    idata.to_netcdf(tmp_path / "fit.nc")
    idata = xr.load_datatree(tmp_path / "fit.nc")
    draws, observed = idata.posterior_predictive["y"], idata.observed_data["y"]
    assert draws.dims == ("chain", "draw", "statistic")
    assert abs(draws.mean() - observed.item()) < 4 * draws.std() / np.sqrt(200)
    assert all(x.severity.name != "PROBLEM" for x in sl.report(idata).findings)


def test_objects_can_be_calibrated():
    result = sl.calibrate(sl.sample_abc, 30, draws=30, budget=900, model=case("object"), **QUIET)
    assert result.calibration["passed"]


def test_a_table_can_be_resampled_for_the_sandwich():
    with case("columns in another order"):
        idata = sl.sandwich(sl.sample_emulated(2000, **QUIET), n_sims=300, **QUIET)
    assert idata.posterior["theta"].std() == pytest.approx(Y.std() / 5, rel=0.2)


def seen_by_summary(simulator, observed, **options):
    seen = []
    summary = lambda y: seen.append(y) or float(np.sum(np.asarray(y)))  # noqa: E731
    simulated(build(simulator, observed, summary=summary, **options), n=2)
    return seen


@pytest.mark.parametrize("observed", [list, pd.Series, pd.DataFrame, xr.DataArray])
@pytest.mark.parametrize("form", [np.asarray, pd.Series, pd.DataFrame, xr.DataArray])
def test_the_summary_sees_only_the_form_that_the_simulator_returns(form, observed):
    seen = seen_by_summary(lambda rng, theta, size: form(rng.normal(theta, 1, size)), observed(Y))
    assert {type(y) for y in seen} == {type(form(Y))}
    np.testing.assert_array_equal(np.ravel(seen[0]), Y)


def test_a_summary_for_frames_gets_an_observed_array_as_one():
    model = build(frame, np.column_stack([Z, Y]), summary=lambda y: y["cases"].mean())
    assert Problem(model).observed == pytest.approx([3])


@pytest.mark.parametrize("summary", [None, lambda y: y[:, 0], sl.summaries.moments().column(0)])
def test_columns_are_matched_for_a_summary_of_arrays(summary):
    rows = simulated(build(frame, pd.DataFrame({"cases": Y, "noise": Z}), summary=summary), n=100)
    assert rows[:, 0].mean() == pytest.approx(3, abs=0.4)
    with pytest.raises(ValueError, match=r"lacks \['deaths'\] and has \['noise'\] extra"):
        simulated(build(frame, pd.DataFrame({"cases": Y, "deaths": Z}), summary=summary))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.permutations("abc"), st.permutations([10, 20, 30]), st.booleans())
def test_any_order_of_labels_is_undone(sites, years, is_turned):
    coords = {"site": list("abc"), "year": [10, 20, 30]}
    cube = xr.DataArray(np.arange(9).reshape(3, 3), coords)
    shuffled = cube.sel(site=list(sites), year=years)
    observed = {"cube": cube, "table": cube.to_pandas()}
    found = aligner(observed)(
        {"table": shuffled.to_pandas(), "cube": shuffled.T if is_turned else shuffled}
    )
    assert list(found) == list(observed)
    assert all(found[key].equals(observed[key]) for key in observed)


def test_rows_that_sorting_has_shuffled_stay_as_they_are():
    observed, data = (pd.DataFrame({"t": x}).sort_values("t") for x in ([3, 1, 2], [2, 3, 1]))
    assert aligner(observed)(data)["t"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("summary", "names"),
    [
        (None, ["hit", "miss"]),
        (lambda y: y.sort_values(ascending=False), ["hit", "miss"]),
        (lambda y: {"n": y.sort_values(ascending=False)}, ["n[hit]", "n[miss]"]),
        (lambda y: {"n": dict(y.sort_values(ascending=False))}, ["n[hit]", "n[miss]"]),
    ],
)
def test_statistics_are_named_and_matched_by_their_labels(summary, names):
    model = build(counts, pd.Series({"hit": 300, "miss": 100}), summary=summary)
    assert Problem(model).names == names
    assert simulated(model, theta=2).mean(axis=0) == pytest.approx([100, 300], abs=7)


@pytest.mark.parametrize("summary", [None, lambda y: y, lambda y: {"n": y}])
def test_a_missing_label_is_named(summary):
    with pytest.raises(ValueError, match=r"lacks \['void'\].*reindex"):
        simulated(build(counts, pd.Series({"hit": 3, "miss": 1, "void": 2}), summary=summary))


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series])
def test_one_wrong_shape_is_refused_unless_it_is_meant(form):
    def simulate(rng, theta, size):
        return form(rng.normal(theta, 1, 100))

    with pytest.raises(ValueError, match=r"returned shape \(100,\).*ragged=True"):
        simulated(build(simulate, form(Y), summary=np.mean))
    rows = simulated(build(simulate, form(Y), summary=np.mean, ragged=True), n=400)
    assert rows.std() == pytest.approx(0.1, rel=0.15)


RAGGED = {
    "plain": events,
    "numba": njit(events),
    "batched": sl.batched(lambda rng, rate, size: [events(rng, x, None) for x in rate]),
}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("simulator", RAGGED)
@pytest.mark.parametrize(
    "summary",
    [njit(lambda y: y.mean()), sl.batched(lambda y: y.mean(axis=1)), sl.summaries.moments("mean")],
)
def test_ragged_arrays_go_with_every_form(simulator, summary, ragged):
    model = build(
        RAGGED[simulator], EVENTS[:3], summary=summary, ragged=ragged, given=lambda y: len(y) > 0
    )
    rows = simulated(model, theta=0.03, n=2000)
    assert np.isnan(rows).mean() == pytest.approx(np.exp(-3), abs=0.02)
    assert np.nanmean(rows) == pytest.approx(50, abs=2)


def test_a_batch_of_dicts_may_be_a_dict_of_batches():
    simulate = sl.batched(
        lambda rng, theta, size: {"a": rng.normal(theta, 0.2), "b": rng.random(size)}
    )
    rows = simulated(build(simulate, {"b": 0.5, "a": 3}), n=400)
    assert rows.mean(axis=0) == pytest.approx([0.5, 3], abs=0.06)


def test_a_simulator_may_reuse_the_object_that_it_returns():
    result = {"a": np.zeros(2)}
    rows = simulated(build(lambda rng, *_: (rng.random(out=result["a"]), result)[1], {"a": [1, 2]}))
    assert len(np.unique(rows)) == 60


def test_an_error_names_the_simulation_that_raised_it():
    Pair = namedtuple("Pair", "theta noise")
    model = build(
        lambda rng, theta, size: Pair(theta, rng.random()),
        Pair(1, 0.5),
        summary=lambda y: 1 / int(y.theta - 5),
    )
    with pytest.raises(sl.SimulatorError, match="theta=5") as caught:
        Problem(model).simulate(np.array([[2.0], [3.0], [5.0], [7.0]]), seed=1)
    with pytest.raises(ZeroDivisionError):
        caught.value.replay()


def test_a_ragged_array_has_predictive_draws_only_if_declared():
    with pytest.raises(ValueError, match=r"ragged=True.*sl\.predict"):
        pm.draw(case("ragged array")["y"], 5, random_seed=1)
    assert pm.draw(
        case("ragged array", ragged=True)["y"], 400, random_seed=1
    ).mean() == pytest.approx(400, abs=35)


@pytest.mark.parametrize("summary", [np.nanmean, sl.summaries.moments("mean")])
@pytest.mark.parametrize("form", [np.asarray, pd.Series])
def test_gaps_on_both_sides_need_a_choice(summary, form):
    def run(**options):
        return simulated(
            build(
                lambda *x: form(padded(events(*x))),
                form(padded(EVENTS[:4])),
                summary=summary,
                **options,
            ),
            n=300,
        )

    with pytest.raises(ValueError, match=r"gaps='simulated'.*gaps='observed'"):
        run()
    sd = 100 / np.sqrt(12)
    assert run(gaps="simulated").std() == pytest.approx(sd / np.sqrt(300), rel=0.15)
    assert run(gaps="observed").std() == pytest.approx(sd / np.sqrt(4), rel=0.15)


def test_a_simulation_that_is_all_nan_has_failed():
    rows = simulated(case("padded"), theta=0.01, n=1000)
    assert np.isnan(rows).mean() == pytest.approx(np.exp(-1), abs=0.06)


def test_a_table_gets_the_gaps_of_each_column():
    observed = pd.DataFrame({"site": "a", "cases": np.where(np.arange(25) < 4, Y, np.nan)})
    model = build(
        lambda rng, theta, size: frame(rng, theta, size),
        observed,
        summary=lambda y: y["cases"].count(),
    )
    assert set(simulated(model).ravel()) == {4}


@pytest.mark.parametrize("new", [np.ma.masked_greater(np.append(Y, 1e6), 1e5), [*Y, np.nan]])
def test_gaps_in_pm_data_are_gaps(new):
    with pm.Model() as model:
        data = pm.Data("data", np.zeros(26))
        simulate = sl.examples.normal.simulator
        y = sl.SyntheticLikelihood(
            "y", simulate, pm.Normal("theta"), summary=np.nanmean, observed=data
        )
        observed = pm.observe(model, {"y": new})
        pm.set_data({"data": new})
    assert Problem(model).observed == Problem(observed).observed == pytest.approx([3])
    assert np.isnan(pm.draw(y)).tolist() == [False] * 25 + [True]


def test_integers_in_pm_data_cannot_have_gaps():
    with pm.Model():
        data = pm.Data("data", np.arange(3))
        sl.SyntheticLikelihood("y", events, pm.Normal("theta"), summary=np.nanmean, observed=data)
        with pytest.raises(ValueError, match="holds integers"):
            pm.set_data({"data": np.ma.masked_equal([1, -99, 3], -99)})
    assert data.get_value().tolist() == [0, 1, 2]


def test_two_methods_agree_on_tuberculosis_in_san_francisco():
    clusters = sl.examples.san_francisco
    assert (clusters.sum(), len(clusters)) == (473, 326)
    with sl.examples.tuberculosis.model(clusters):
        emulated = sl.diagnose(sl.sample_emulated(5000, **QUIET), **QUIET)
        abc = sl.sample_abc(400, 20_000, adjust="linear", **QUIET)
    first, second = emulated.posterior["net_rate"], abc.posterior["net_rate"]
    assert abs(first.mean() - second.mean()) < 0.25 * second.std()
    assert first.std() / second.std() == pytest.approx(1, abs=0.2)
    assert 0.38 < first.mean() < 1.08  # The interval of Tanaka et al. (2006).
    assert all(x.severity.name != "PROBLEM" for x in sl.report(emulated).findings)


def first_simulation(simulate, observed, **options):
    with pm.Model(coords={"k": ["a", "b"]}):
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=observed, **options)
        return Problem().simulate(np.zeros((1, 1)), 0)[0].tolist()


Frozen = make_dataclass("Frozen", ["values"], frozen=True)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda y: [{"x": x} for x in y], lambda y: [row["x"] for row in y]),
        (Frozen, lambda y: y.values),
        (Sample, lambda y: y.values),
    ],
)
def test_gaps_in_records_and_objects_are_copied(wrap, unwrap):
    found = first_simulation(
        lambda rng, theta, size: wrap(rng.normal(size=4)),
        wrap(np.array([1, np.nan, 2, np.nan])),
        summary=lambda y: np.isnan(unwrap(y)),
    )
    assert found == [0, 1, 0, 1]


def test_gaps_follow_years_that_have_no_name():
    found = first_simulation(
        lambda rng, theta, size: pd.Series(rng.normal([3, 2, 1], 0), [2003, 2002, 2001]),
        pd.Series([0, 0, np.nan], [2001, 2002, 2003]),
        summary=lambda y: y.sum(),
    )
    assert found == [3]


@pytest.mark.parametrize(
    ("kind", "observed", "dims"),
    [
        (namedtuple("BA", "b a"), pd.Series({"a": 0.0, "b": 0.0}), None),
        (namedtuple("BA", "b a"), namedtuple("AB", "a b")(0.0, 0.0), None),
        (lambda **values: pd.Series(values), np.zeros(2), "k"),
    ],
)
def test_fields_and_coordinates_are_labels(kind, observed, dims):
    def simulate(rng, theta, size):
        return kind(b=rng.normal(5, 0), a=1.0)

    assert first_simulation(simulate, observed, dims=dims) == [1, 5]


def test_labelled_weights_are_matched_to_the_statistics():
    observed = pd.Series({"p": 1.0, "q": 2.0, "r": 4.0})
    weights = pd.DataFrame(np.diag([1, 100, 25]), list("rpq"), list("rpq"))
    with pm.Model():
        simulate = sl.batched(lambda rng, a, size: rng.normal(a[:, None], 0.1, size))
        sl.SyntheticLikelihood("y", simulate, pm.Uniform("a", -10, 10), observed=observed)
        fit = sl.minimum_distance(distance=weights, **QUIET)
    assert fit.estimate["a"].item() == pytest.approx(154 / 126, abs=0.02)


def test_an_intervention_that_is_random_is_refused():
    model = pm.do(sl.examples.normal.model(), {"theta": pm.Normal.dist(7, 2)})
    with pytest.raises(ValueError, match="one and the same draw"):
        Problem(model)
