from functools import cache
from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def covers(fit, truth, errors=3.5):
    return all(
        abs(fit.estimate[name] - truth[name]) < errors * fit.standard_error[name]
        for name in fit.estimate
    )


@pytest.mark.parametrize(
    ("distance", "variance"), [("mahalanobis", 0.8), ("scaled", 0.8), ("euclidean", 1.25)]
)
@pytest.mark.parametrize("n_sims", [1, 200])
def test_sandwich_matches_its_closed_form(noisy, distance, variance, n_sims):
    model = noisy(lambda t: [t, t], [0.5, 0.5], [(-20, 20)], sd=np.array([1.0, 2.0]))
    fit = sl.minimum_distance(None, distance, n_sims, model=model, **QUIET)
    expected = np.sqrt((1 + 1 / n_sims) * variance)
    assert float(fit.standard_error["t0"]) == pytest.approx(expected, rel=0.08)
    low, high = fit.interval["t0"].values
    assert high - low == pytest.approx(2 * 1.96 * float(fit.standard_error["t0"]), rel=1e-3)


def test_manhattan_errors_are_those_of_a_median(noisy):
    model = noisy(lambda t: [t, t, t], [0.1, 0, -0.2], [(-20, 20)], sd=1)
    fit = sl.minimum_distance(distance="manhattan", model=model, **QUIET)
    # The median of three standard normals has variance 1 − √3/π.
    assert float(fit.standard_error["t0"]) == pytest.approx(np.sqrt(1 - 3**0.5 / np.pi), rel=0.13)


def test_overidentification(noisy):
    model = noisy(lambda t: [t, t], [0.2, -0.2], [(-2, 2)])
    fit = sl.minimum_distance(n_sims=5000, model=model, **QUIET).fit
    assert float(fit["j_statistic"]) == pytest.approx(8, rel=0.15)
    assert float(fit["p_value"]) == pytest.approx(stats.chi2.sf(fit["j_statistic"], 1), rel=0.1)
    exact = sl.minimum_distance(model=noisy(lambda t: [t], [0.2], [(-2, 2)]), **QUIET)
    assert "p_value" not in exact.fit


def test_singular_covariance_is_an_error_only_where_it_is_inverted():
    summary = sl.summaries.frequencies(range(1, 9), keep_all=True)
    with sl.examples.households.model(summary=summary, compiled=True):
        with pytest.raises(ValueError, match=r"'frequency_1'.*collinear.*distance='scaled'"):
            sl.minimum_distance(**QUIET)
        assert covers(sl.minimum_distance(distance="euclidean", **QUIET), {"beta": 1.25})


@pytest.mark.parametrize(
    ("example", "summary"),
    [
        (sl.examples.sir, sl.summaries.trend(2).of(np.log1p)),
        (sl.examples.sir, lambda y: np.polyfit(np.arange(len(y)), np.log1p(y), 2)),
        (sl.examples.sir_cases, sl.examples.sir_cases.summary),
    ],
)
def test_indirect_inference_recovers_an_epidemic(example, summary):
    fit = sl.minimum_distance(model=example.model(summary=summary), **QUIET)
    assert covers(fit, example.truth)
    assert fit.standard_error["beta"] < 0.6
    assert fit.fit["identification"] == "identified"


@pytest.mark.parametrize(
    "distance", [sl.MMD(), sl.MMD(bandwidth=0.5), sl.Energy(), sl.Wasserstein()]
)
def test_whole_samples_identify_the_mixture(distance):
    fit = sl.minimum_distance(distance=distance, model=sl.examples.mixture.model(), **QUIET)
    assert covers(fit, {"a": 0.9})
    assert fit.standard_error["a"] < 0.05


def test_mean_and_variance_do_not_identify_the_mixture():
    fit = sl.minimum_distance(model=sl.examples.mixture.model(), **QUIET)
    assert fit.fit["identification"] != "identified"
    assert fit.fit["rank"] == 0
    assert fit.standard_error["a"] == np.inf


def test_energy_errors_match_their_closed_form():
    # The Cramér estimator of a normal location has variance π/3n.
    example = sl.examples.normal
    fit = sl.minimum_distance(
        distance=sl.Energy(), model=example.model(example.data(size=400)), **QUIET
    )
    expected = np.sqrt((1 + 1 / 32) * np.pi / 3 / 400)
    assert float(fit.standard_error["theta"]) == pytest.approx(expected, rel=0.2)


def household_law(beta, gamma=0.5, n=8):
    @cache
    def final(s, i):
        if s == 0 or i == 0:
            return np.eye(n)[n - s - 1]
        law, risk = np.zeros(n), 1 - (1 - beta / n) ** i
        for new, recovered in product(range(s + 1), range(i + 1)):
            if new or recovered:
                chance = stats.binom.pmf(new, s, risk) * stats.binom.pmf(recovered, i, gamma)
                law = law + chance * final(s - new, i + new - recovered)
        return law / law.sum()

    return final(n - 1, 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_household_frequencies_follow_the_exact_law(compiled):
    summary = sl.summaries.frequencies(range(1, 9), keep_all=True)
    model = sl.examples.households.model(summary=summary, compiled=compiled)
    b = sl.binding({"beta": 1.25}, 500, model=model, **QUIET).binding
    slope = (household_law(1.26) - household_law(1.24)) / 0.02
    assert (abs(b["mean"] - household_law(1.25)) < 4 * b["mean_error"]).all()
    assert (abs(b["jacobian"][:, 0] - slope) < 4.5 * b["jacobian_error"] + 0.002).all()
    assert b["jacobian_error"].max() < 0.05


def test_household_laws_by_equality_mmd():
    example, law = sl.examples.households, household_law(1.25)
    assert ((law - household_law(0.75)) ** 2).sum() == pytest.approx(0.114, abs=5e-4)
    large = [example.data(i, 200_000, beta=beta) for i, beta in enumerate((1.25, 0.75))]
    assert sl.mmd2(*large, kernel="equality") == pytest.approx(0.114, abs=0.004)
    same = [sl.mmd2(example.data(i), example.data(i + 1), "equality") for i in range(0, 600, 2)]
    assert 2 * (1 - law @ law) / 300 == pytest.approx(0.005, abs=5e-4)
    assert np.mean(same) == pytest.approx(2 * (1 - law @ law) / 300, rel=0.2)


def test_binding_of_the_normal_model():
    with sl.examples.normal.model():
        b = sl.binding([{"theta": -30}, {"theta": 2}], **QUIET).binding
    assert (abs(b["mean"] - [[-30, 1], [2, 1]]) < 4 * b["mean_error"]).all()
    assert (abs(b["cov"] - np.diag([0.01, 2 / 99])) < 5 * b["cov_error"]).all()
    assert b["jacobian"].values[..., 0] == pytest.approx(np.array([[1, 0], [1, 0]]), abs=1e-6)
    assert b["mean"][0, 1] == pytest.approx(b["mean"][1, 1])  # Common random numbers.


def test_binding_refuses_an_incomplete_point():
    with sl.examples.ma2.model(), pytest.raises(ValueError, match="theta1, theta2"):
        sl.binding({"theta1": 0.1})


def test_profile_minimises_over_the_other_parameter(noisy):
    model = noisy(lambda a, b: [a + b, b], [1, 0], [(-2, 2), (-5, 5)], sd=0.01)
    profile = sl.distance_profile("t0", "euclidean", model=model, **QUIET).profile.dataset.squeeze()
    assert profile["objective"].values == pytest.approx(
        abs(profile["value"].values - 1) / 2**0.5, abs=0.01
    )


def test_a_large_bandwidth_flattens_the_profile():
    with sl.examples.mixture.model():
        profile = sl.distance_profile("a", bandwidths=[0.5, 50], **QUIET).profile.dataset.squeeze()
    objective = profile["objective"].values
    assert profile["value"][objective[0].argmin()] == pytest.approx(0.9, abs=0.05)
    assert np.ptp(objective[1]) < 0.02 * np.ptp(objective[0])


def test_several_terms_are_stacked():
    with pm.Model():
        mu = pm.Normal("mu", 0, 5)
        for name, data in (("a", [1.0]), ("b", [2.0, 3.0])):
            sl.SyntheticLikelihood(name, sl.examples.normal.simulator, mu, observed=data)
        fit = sl.minimum_distance(n_sims=2000, **QUIET)
    assert fit.fit["statistic"].values.tolist() == ["a:a[0]", "b:b[0]", "b:b[1]"]
    assert float(fit.estimate["mu"]) == pytest.approx(2, abs=0.1)
