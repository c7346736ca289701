"""OK means checked, alarms are real, and advice can be followed."""

import re

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def said(idata, *severities):
    findings = sl.report(idata).findings
    wanted = [x for x in findings if not severities or x.severity.name in severities]
    return " ".join(f"{x.text} {x.next_step}" for x in wanted)


def chains(**draws):
    posterior = xr.Dataset({name: (("chain", "draw"), x) for name, x in draws.items()})
    stats = xr.Dataset({"accepted": (("chain", "draw"), np.ones(list(posterior.sizes.values())))})
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})


def noise(n_chains=2):
    return np.random.default_rng(0).standard_normal((n_chains, 1000))


def test_a_variable_that_never_moves_is_a_problem(toy):
    with pm.Model():
        toy(pm.Normal("b", 0, 3) + 4 * pm.Bernoulli("a", 0.5), 3)
        idata = sl.diagnose(chains(a=np.ones((2, 1000), int), b=0.1 * noise() - 1), **QUIET)
    assert "a never moved" in said(idata, "PROBLEM")
    assert "chains mixed" not in said(idata)


def test_an_integer_that_the_data_settle_is_no_problem(sample, toy):
    with pm.Model():
        toy(pm.Poisson("a", 5), 4)
        idata = sl.diagnose(sample(200), **QUIET)
    assert "a never moved" in said(idata, "WARNING")
    assert not said(idata, "PROBLEM")


def test_a_mode_that_no_chain_visits_is_a_problem(toy):
    with pm.Model():
        toy(pm.Normal("a") ** 2, 1)
        idata = sl.diagnose(chains(a=1 + 0.05 * noise()), **QUIET)
    assert idata.mode_shares["expected"].values == pytest.approx([0.5, 0.5], abs=0.05)
    assert "but 0% of the draws" in said(idata, "PROBLEM")


def test_chains_in_different_modes_are_not_told_to_draw_for_longer(toy):
    with pm.Model():
        toy(pm.Normal("a") ** 2, 1)
        idata = sl.diagnose(chains(a=[[1], [-1]] + 0.05 * noise()), **QUIET)
    assert "cross between modes of a" in said(idata, "PROBLEM")
    assert "longer" not in said(idata)


def test_one_chain_is_not_said_to_have_mixed(toy):
    with pm.Model():
        toy(pm.Normal("a"), 1)
        idata = sl.diagnose(chains(a=1 + 0.1 * noise(1)), **QUIET)
    assert "Not checked: whether chains agree" in said(idata)
    assert "mixed" not in said(idata, "OK")


def test_a_result_far_from_a_boundary_fit_is_not_ok(toy, diagnose_at):
    with pm.Model() as model:
        toy(pm.HalfNormal("a"), -0.05)
    idata = diagnose_at(model, a=0.4)
    assert "sds away" in said(idata, "WARNING")
    assert "sds away" not in said(idata, "OK")


@pytest.mark.parametrize("seed", range(3))
def test_the_short_side_of_a_skewed_statistic_is_seen(diagnose_at, with_moments, seed):
    simulate = sl.batched(lambda rng, a, size: a[:, None] + rng.standard_t(2, size))
    with pm.Model() as model:
        data, summary = with_moments(1, 0.01, 200), sl.examples.normal.summary
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a", 0, 5), summary=summary, observed=data)
    idata = diagnose_at(model, seed, a=1)
    assert idata.misspecification["flagged"].values.tolist() == [False, True]
    assert "cannot match" in said(idata, "PROBLEM")


def test_no_integer_lies_halfway(toy):
    with pm.Model():
        toy(pm.Poisson("a", 20), 20.5)
        fit = sl.diagnose(sl.minimum_distance(**QUIET), **QUIET)
    assert fit.fit["p_value"] < 1e-3
    assert "cannot match" in said(fit, "PROBLEM")


@pytest.mark.parametrize("budget", [None, 2000])
@pytest.mark.parametrize("method", ["mcmc", "search"])
@pytest.mark.parametrize("shape", [0.01, 0.001])
def test_a_vague_gamma_prior_raises_no_alarm(toy, shape, method, budget):
    with pm.Model():
        toy(pm.Gamma("a", shape, shape), 2)
        idata = chains(a=2 + 0.1 * noise()) if method == "mcmc" else sl.minimum_distance(**QUIET)
        assert not said(sl.diagnose(idata, budget=budget, **QUIET), "PROBLEM", "WARNING")


@pytest.mark.parametrize("seed", range(4))
def test_a_small_budget_does_not_make_a_parameter_uninformed(seed):
    with sl.examples.sir.model(sl.examples.sir.data(seed)):
        idata = sl.diagnose(
            sl.minimum_distance(**QUIET), budget=2000, random_seed=seed, progressbar=False
        )
    assert "No statistic informs" not in said(idata)


def test_the_end_of_a_flat_prior_is_not_its_tail(toy):
    with pm.Model():
        toy(pm.Uniform("a", 4e-13, 3e-5), 3e-12, sd=3e-13)
        assert not said(sl.diagnose(chains(a=3e-12 + 3e-13 * noise()), **QUIET), "PROBLEM")


@pytest.mark.parametrize("exposure", [10, 1000])
def test_zero_events_are_not_in_the_tail_of_an_exponential_prior(exposure):
    simulate = sl.batched(lambda rng, rate, size: rng.poisson(exposure * rate[:, None], size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Exponential("rate", 1), observed=[0])
        idata = sl.diagnose(sl.sample_abc_smc(**QUIET), **QUIET)
    assert float(idata.posterior["rate"].mean()) == pytest.approx(1 / (1 + exposure), rel=0.15)
    assert not said(idata, "PROBLEM")


@pytest.mark.parametrize("ratio", [1, 3])
@pytest.mark.parametrize("rate", [0.03, 0.05, 0.1, 0.3])
def test_small_counts_are_no_mixture(diagnose_at, rate, ratio):
    simulate = sl.batched(lambda rng, a, size: rng.poisson(a[:, None] * [1, ratio], size))
    with pm.Model() as model:
        sl.SyntheticLikelihood("y", simulate, pm.Uniform("a", 0.01, 2), observed=[0, 1])
    assert "mixture" not in said(diagnose_at(model, sd=0.001, a=rate))


@pytest.mark.parametrize(("shift", "advice"), [(0, "a log"), (-3, "arcsinh")])
def test_only_positive_statistics_are_told_to_take_logs(diagnose_at, shift, advice):
    simulate = sl.batched(lambda rng, a, size: shift + rng.lognormal(a[:, None], 1, size))
    with pm.Model() as model:
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[shift + 1.0] * 2)
    text = said(diagnose_at(model, a=0))
    assert advice in text
    assert ("a log" in text) == (shift == 0)


@pytest.mark.parametrize("adjust", [None, "robust"])
def test_advice_never_points_to_what_was_just_used(with_moments, adjust):
    with sl.examples.normal.model(with_moments(1, 3)):
        text = said(sl.diagnose(sl.sample_abc_smc(200, 6000, adjust=adjust, **QUIET), **QUIET))
    assert "sample_abc_smc" not in text
    assert "sl.diagnose" not in text
    assert ("adjust='robust'" in text) == (adjust is None)


def test_numbers_stay_short(toy):
    with pm.Model():
        a = pm.Uniform("a", 0, 1)
        simulate = sl.batched(lambda rng, a, size: a[:, None] * [1, 0] + rng.normal(0, 0.1, size))
        sl.SyntheticLikelihood("y", simulate, a, observed=[0.5, 1e100])
        idata = sl.diagnose(chains(a=np.full((2, 100), 0.9)), **QUIET)
    assert not re.search(r"\d{16}", str(sl.report(idata)))


def test_the_binding_plot_keeps_to_what_the_emulator_learnt():
    @sl.batched
    def simulate(rng, a, b, size):
        return np.column_stack([a + b, np.tanh(a - b) / 8, 0 * a]) + rng.normal(0, 0.07, size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), pm.Normal("b"), observed=[1.0, 0, 0])
        idata = sl.diagnose(sl.sample_emulated(5000, **QUIET), **QUIET)
    slices = idata.binding_slices
    assert np.isfinite(slices["sd"]).mean() > 0.8
    assert float(abs(slices["sd"] / 0.07 - 1).max()) < 0.5
    assert "emulated" in sl.plot_binding(idata).aes["color"]["series"]
    figure = sl.plot_profile(idata).viz["figure"].item()
    assert "a slice" in figure.axes[0].get_xlabel()


def test_deterministics_and_hyperparameters_are_shown(sample, toy):
    with pm.Model():
        a = pm.Normal("a", pm.Normal("centre"))
        toy(pm.Deterministic("triple", 3 * a), 3)
        idata = sl.diagnose(sample(300), **QUIET)
    rows = {row[0]: row[1:] for row in sl.report(idata).tables[0].rows[1:]}
    assert list(rows) == ["a", "centre", "triple"]
    assert [float(cell.split()[0]) for cell in rows["triple"]] == pytest.approx([3] * 5, abs=0.04)


def test_a_bare_estimate_gives_its_coefficient_table(with_moments):
    with sl.examples.normal.model(with_moments(1, 3)):
        report = sl.report(sl.minimum_distance(**QUIET))
    (table,) = report.tables
    assert table.rows[0] == ["parameter", "estimate", "standard error", "95% interval"]
    name, estimate, error, interval = table.rows[1]
    assert (name, float(error)) == ("theta", pytest.approx(0.1, abs=0.011))
    ends = [float(x) - float(estimate) for x in interval.split(" to ")]
    assert ends == pytest.approx([-0.196, 0.196], abs=0.025)
    assert "over-identification test rejects" in report.findings[0].text


OURS = ["distance", "bound", "mode", "minimiser", "direction", "particle", "point", "statistic"]


@pytest.mark.parametrize("as_dimension", [False, True])
@pytest.mark.parametrize("name", [*OURS, "parameter", "step", "values"])
def test_any_name_works(toy, name, as_dimension, tmp_path):
    variable = "a" if as_dimension else name
    with pm.Model(coords={name: ["only"]} if as_dimension else {}):
        a = pm.Normal(variable, dims=name) if as_dimension else pm.Normal(name)
        toy(a.sum() ** 2, 1)
        fit = sl.diagnose(sl.minimum_distance(**QUIET), budget=20_000, **QUIET)
        abc = sl.diagnose(sl.sample_abc(60, 4000, adjust="linear", **QUIET), budget=30_000, **QUIET)
        at = sl.binding({variable: [2.0] if as_dimension else 2.0}, 20, **QUIET)
    assert at.points[variable].item() == 2
    assert fit.interval[variable].values.ravel() == pytest.approx([-1.1, -0.9], abs=0.03)
    assert abc.particles[variable].size == 60
    for result in (fit, abc):
        result.to_netcdf(tmp_path / "result.nc")
        assert "two modes" in said(xr.load_datatree(tmp_path / "result.nc"))
    assert sl.plot_pseudo_true(abc) is not None


def test_a_report_prints_under_any_encoding(run_python, request):
    path = str(request.path.parents[1] / "data/format_1/diagnosed.nc")
    source = f"""
        import xarray as xr, pymc_synlik as sl
        print(sl.report(xr.load_datatree({path!r})))
    """
    printed = run_python(source, PYTHONIOENCODING="cp1252")
    assert "theta* under each distance ± Monte Carlo error" in printed


def test_counts_that_are_all_zero_cut_off_a_synthetic_likelihood(sample):
    simulate = sl.batched(lambda rng, rate, size: rng.poisson(rate[:, None], size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Gamma("rate", 3, 6), observed=[0] * 6)
        idata = sl.diagnose(sample(300), **QUIET)
    assert "cut off where the model fits best" in said(idata, "PROBLEM")
