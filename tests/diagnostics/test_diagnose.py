import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def flagged(idata):
    flags = idata.misspecification["flagged"].to_series()
    return flags.index[flags].tolist()


def text(idata):
    return " ".join(str(sl.report(idata)).split())


def test_a_stuck_chain_still_gives_the_pseudo_true_value(sample, with_moments, tmp_path):
    with sl.examples.normal.model(with_moments(1.3, 3)):
        idata = sl.diagnose(sample(300), **QUIET)
    star, error = idata.pseudo_true["theta"], idata.pseudo_true_error["theta"]
    assert star["distance"].values.tolist() == ["euclidean", "scaled", "mahalanobis", "synthetic"]
    assert (abs(star - 1.3) < 4 * error).all()
    assert error.sel(distance="euclidean") < 0.005
    epsilon = idata.misspecification["epsilon_star"]
    assert float(epsilon.sel(distance="euclidean")) == pytest.approx(2, abs=0.015)
    assert float(epsilon.sel(distance="scaled")) == pytest.approx(2 / np.sqrt(2 / 99), rel=0.08)
    assert flagged(idata) == ["variance"]
    assert text(idata).startswith("PROBLEM The model cannot match the data")
    assert "follows from the mismatch" in text(idata)
    assert idata.diagnosis["n_simulations"] <= 100_000

    idata.to_netcdf(tmp_path / "diagnosed.nc")
    reloaded = xr.load_datatree(tmp_path / "diagnosed.nc")
    assert str(sl.report(reloaded)) == str(sl.report(idata))
    assert sl.report(reloaded)._repr_html_() == sl.report(idata)._repr_html_()
    assert reloaded.misspecification.attrs["synlik_format"] == 1
    reloaded.diagnosis.attrs["synlik_format"] = 2
    with pytest.raises(ValueError, match="Upgrade"):
        sl.report(reloaded)


def test_a_stored_result_of_format_1_still_opens(request):
    folder = request.path.parents[1] / "data"
    report = sl.report(xr.load_datatree(folder / "format_1" / "diagnosed.nc"))
    assert "'variance' is 3 where the model gives 1" in report.findings[0].text


@pytest.mark.parametrize("skewed", [False, True])
def test_a_correct_model_is_rejected_at_the_nominal_rate(diagnose_at, skewed):
    draw = sl.batched(lambda rng, t, size: t[:, None] * rng.lognormal(0, 1, size))
    rng, p_values = np.random.default_rng(0), []
    with pm.Model() as model:
        data = pm.Data("data", np.arange(20.0))
        summary = sl.summaries.moments("mean", "variance", "skewness")
        simulator = draw if skewed else sl.examples.normal.simulator
        sl.SyntheticLikelihood(
            "y", simulator, pm.Uniform("t", 0.1, 10), observed=data, summary=summary
        )
        for seed in range(60):
            pm.set_data({"data": simulator(rng, np.array([2.0]), (1, 20))[0]})
            p_values.append(diagnose_at(model, seed, budget=6000, t=2).misspecification["p_value"])
    assert np.sum(np.array(p_values) < 0.05) <= 8  # Binomial(60, 0.05) passes 8 with chance 0.003.
    assert np.mean(p_values) == pytest.approx(0.5, abs=4 * np.sqrt(1 / 12 / 60))


def test_one_bad_statistic_gets_no_other_blamed(diagnose_at, noisy):
    observed = [0.02, -0.05, 3, 0.04, 0]
    idata = diagnose_at(noisy(lambda t: [t] * 5, observed, [(-5, 5)]), t0=0.6)
    assert flagged(idata) == ["y[2]"]
    assert float(idata.pseudo_true["t0"].sel(distance="euclidean")) == pytest.approx(
        0.602, abs=0.01
    )
    assert float(idata.matched_fit["t0"]) == pytest.approx(0, abs=0.02)


def test_two_statistics_that_disagree_share_the_blame(diagnose_at, noisy):
    idata = diagnose_at(noisy(lambda t: [t, t], [1, -1], [(-5, 5)]), t0=0)
    assert len(flagged(idata)) == 1
    assert "could as well lie with" in text(idata)


def test_no_spare_statistics_means_little_power(diagnose_at, noisy):
    model = noisy(lambda t: [t**2], [1], [(0, 5)])
    assert "little power" in text(diagnose_at(model, t0=1))
    assert flagged(diagnose_at(noisy(lambda t: [t**2], [-1], [(-5, 5)]), t0=0)) == ["y[0]"]


@pytest.mark.parametrize("prior", [lambda: pm.Normal("t", 0, 0.05), lambda: pm.Uniform("t", -1, 1)])
def test_a_conflict_with_the_prior_is_not_blamed_on_the_model(diagnose_at, with_moments, prior):
    example = sl.examples.normal
    with pm.Model() as model:
        sl.SyntheticLikelihood(
            "y", example.simulator, prior(), observed=with_moments(4, 1), summary=example.summary
        )
    idata = diagnose_at(model, t=0.8)
    assert idata.misspecification["p_value"] > 0.05
    assert "conflict is with the prior, not with the model" in text(idata)
    assert float(idata.matched_fit["t"]) == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_ma1_on_stochastic_volatility(sample, seed):
    rng, h, y = np.random.default_rng(0), -7.36, []
    for _ in range(100):
        h = -0.736 + 0.9 * h + 0.36 * rng.standard_normal()
        y.append(np.exp(h / 2) * rng.standard_normal())
    with pm.Model():
        summary = sl.summaries.autocovariances([0, 1], demean=False)
        sl.SyntheticLikelihood(
            "y",
            sl.examples.ma2.simulator,
            pm.Uniform("theta", -1, 1),
            0,
            observed=y,
            summary=summary,
        )
        idata = sl.diagnose(sample(300), random_seed=seed, progressbar=False)
    assert flagged(idata) == ["autocovariance_0"]
    assert float(idata.pseudo_true["theta"].sel(distance="euclidean")) == pytest.approx(0, abs=0.03)
    assert idata.modes["theta"].values == pytest.approx([-0.9, 0.9], abs=0.1)
    assert "posterior has two modes" in text(idata)


@pytest.mark.parametrize("seed", range(3))
def test_a_correct_model_whose_mean_says_nothing_is_not_rejected(diagnose_at, seed):
    example = sl.examples.ma2
    idata = diagnose_at(example.model(example.data(seed, 30)), **example.truth)
    assert idata.misspecification["p_value"] > 0.01


@pytest.mark.parametrize("seed", range(5))
def test_an_outlier_is_found_where_the_mean_says_nothing(diagnose_at, seed):
    example, spike = sl.examples.ma2, 9 * (np.arange(30) == 12)
    idata = diagnose_at(example.model(example.data(seed, 30) + spike), **example.truth)
    assert idata.misspecification["p_value"] < 0.01
    assert flagged(idata) == ["y[12]"]


def test_the_boarding_school(sample):
    with sl.examples.sir.model(sl.examples.boarding_school, given=None, n_sims=1000, compiled=True):
        plain = sl.diagnose(sample(), **QUIET)
    gamma = plain.posterior["gamma"]
    assert (float(gamma.mean()), float(gamma.std())) == pytest.approx((0.70, 0.12), abs=0.025)
    assert abs(plain.normality["z_score"]).max() < 1
    assert plain.normality["tail_probability"].sel(statistic="peak") < 0.01
    worst = sl.report(plain).findings[0]
    assert "mixture" in worst.text
    assert "'peak' is beyond" in worst.text
    assert "given=" in worst.next_step

    with sl.examples.sir.model(sl.examples.boarding_school, n_sims=500, compiled=True):
        given = sl.diagnose(sample(), **QUIET)
    for name, mean, sd in (("beta", 2.06, 0.11), ("gamma", 0.534, 0.020)):
        assert float(given.posterior[name].mean()) == pytest.approx(mean, abs=0.25 * sd)
        assert float(given.posterior[name].std()) == pytest.approx(sd, rel=0.15)
    assert "mixture" not in text(given)


def test_summary_quality_and_singular_covariances(diagnose_at):
    @sl.batched
    def summary(y):
        mean = y.mean(axis=1)
        spread = {
            "median": np.median(y, axis=1),
            "variance": y.var(axis=1),
            "length": 0 * mean + 100,
        }
        return {"mean": mean, "twin": 2 * mean, **spread}

    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 5) + 0 * pm.Normal("idle")
        sl.SyntheticLikelihood(
            "y",
            sl.examples.normal.simulator,
            theta,
            observed=sl.examples.normal.data(),
            summary=summary,
        )
    idata = diagnose_at(model, sd=0.8, theta=1, idle=0)
    quality = idata.summary_quality
    assert quality["kind"].values.tolist() == [
        "informative",
        "redundant",
        "redundant",
        "weak",
        "weak",
    ]
    assert quality["suggested"].values.tolist() == [True, False, False, False, False]
    assert float(quality["sensitivity"].sel(statistic="mean", parameter="theta")) == pytest.approx(
        10, rel=0.08
    )
    assert "No statistic informs idle" in text(idata)
    assert not flagged(idata)


def test_a_constant_that_the_data_break_is_flagged(diagnose_at, noisy):
    model = noisy(lambda t: [t, t, 0 * t], [0, 0, 1], [(-1, 1)], sd=np.array([0.1, 0.1, 0]))
    assert flagged(diagnose_at(model, t0=0)) == ["y[2]"]


def test_too_few_simulations_get_a_better_number(diagnose_at, noisy):
    model = noisy(lambda t: [t] * 30, 0.1 * np.resize([1, -1], 30), [(-1, 1)], n_sims=40)
    idata = diagnose_at(model, t0=0)
    noise = idata.likelihood_noise
    assert f"Use n_sims={noise['recommended_n_sims'].item():g}" in text(idata)
    assert noise["loglik_sd"] > 10
    # The variance at m simulations is near d(d + 3) / 2(m − d), which is 1.5² at m = 250.
    assert 200 < noise["recommended_n_sims"] < 450


def test_failures_are_located(diagnose_at):
    @sl.batched
    def simulate(rng, mu, size):
        fails = rng.random(size[0]) < 0.6 * (mu > 1)
        return np.where(fails[:, None], np.nan, mu[:, None] + rng.standard_normal(size))

    with pm.Model() as model:
        sl.SyntheticLikelihood("y", simulate, pm.Normal("mu", 0, 2), observed=[1.0, 1.0])
    idata = diagnose_at(model, sd=0.7, mu=1)
    rates = idata.failures["binned_rate"].sel(source="posterior").values[0]
    assert rates[[0, -1]] == pytest.approx([0, 0.6], abs=0.14)
    assert "for mu between" in text(idata)


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (sl.sample_abc, {"budget": 25_000, "distance": "euclidean"}),
        (sl.sample_abc, {"budget": 25_000, "adjust": "linear"}),
        (sl.sample_abc_smc, {"budget": 25_000}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_abc_results(with_moments, sampler, options):
    with sl.examples.normal.model(with_moments(1, 3)):
        idata = sl.diagnose(sampler(250, **options, **QUIET), **QUIET)
    assert float(idata.pseudo_true["theta"].sel(distance="abc")) == pytest.approx(1, abs=0.02)
    assert flagged(idata) == ["variance"]
    assert "acceptance rate lies below" in text(idata)
    assert "The tolerance" in text(idata)
    assert ("θ̃*" in text(idata)) == ("adjust" in options)
    assert idata.diagnosis["n_simulations"] <= 100_000


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_abc_on_whole_samples():
    with sl.examples.mixture.model(summary=None):
        idata = sl.diagnose(
            sl.sample_abc(50, 2000, sl.Wasserstein(), **QUIET), budget=30_000, **QUIET
        )
    assert float(idata.pseudo_true["a"].sel(distance="abc")) == pytest.approx(0.9, abs=0.05)
    assert "quantile_0.25" in text(idata)


def test_robust_and_ideal_terms(sample, with_moments):
    with pm.Model():
        theta, cov = pm.Normal("theta", 0, 5), np.diag([0.01, 0.02])
        summary = sl.examples.normal.summary
        sl.IdealSyntheticLikelihood(
            "y", [theta, 1], cov, observed=with_moments(1, 3), summary=summary, robust="variance"
        )
        idata = sl.diagnose(sample(300, tune=300, nuts_sampler="pymc"), **QUIET)
    assert flagged(idata) == ["variance"]
    assert "adjustment was needed for 'variance'" in text(idata)


def test_the_budget_is_a_hard_cap(diagnose_at):
    calls = []

    def simulate(rng, a, b, size):
        calls.append(a)
        return rng.normal(a, b, size)

    with pm.Model() as model:
        params, summary = (
            (pm.Normal("a"), pm.HalfNormal("b")),
            sl.summaries.moments("mean", "sd", "kurtosis"),
        )
        sl.SyntheticLikelihood(
            "y", simulate, *params, observed=np.resize([-1, 1], 100), summary=summary
        )
    idata = diagnose_at(model, budget=3000, a=0, b=1)
    assert len(calls) == idata.diagnosis["n_simulations"] <= 3000
    assert flagged(idata) == ["kurtosis"]


def test_a_result_for_other_data_is_refused(sample):
    with pm.Model():
        data, theta = pm.Data("data", np.arange(20.0)), pm.Normal("theta", 0, 9)
        sl.SyntheticLikelihood(
            "y", sl.examples.normal.simulator, theta, summary=np.mean, observed=data
        )
        chain, fit = sample(10, tune=10), sl.minimum_distance(**QUIET)
        pm.set_data({"data": np.ones(20)})
        for method, result in ((sl.diagnose, chain), (sl.diagnose, fit), (sl.sandwich, chain)):
            with pytest.raises(ValueError, match="other data for y"):
                method(result)


def test_the_wrong_input_is_named():
    with sl.examples.normal.model():
        with pytest.raises(TypeError, match="sampler's result"):
            sl.diagnose({"theta": [1]})
        with pytest.raises(ValueError, match="no variable theta"):
            sl.diagnose(xr.DataTree.from_dict({"posterior": xr.Dataset()}))
    with pytest.raises(ValueError, match=r"sl\.diagnose"):
        sl.report(xr.DataTree())
