"""The moments are linear in θ, so the answer is generalised least squares."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
X = np.array([[1, 0], [1, 1], [1, 2], [1, 4.0]])
V = 0.01 * (np.diag([1, 2, 3, 4.0]) + 0.5)
NAMES, MOMENTS = list("abcd"), np.array([1.1, 1.4, 2.2, 2.9])
COV = np.linalg.inv(X.T @ np.linalg.solve(V, X))
ESTIMATE = COV @ X.T @ np.linalg.solve(V, MOMENTS)
J = (gap := MOMENTS - X @ ESTIMATE) @ np.linalg.solve(V, gap)


def linear(noise_cov=None, moments=MOMENTS):
    def simulate(rng, theta, size):
        return X @ theta if noise_cov is None else rng.multivariate_normal(X @ theta, noise_cov)

    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 3, shape=2)
        sl.SyntheticLikelihood("y", simulate, theta, observed=pd.Series(moments, NAMES))
    return model


@pytest.mark.parametrize(("ratio", "factor", "words"), [(None, 1, "no share"), (4, 1.25, "1.25")])
def test_a_deterministic_simulator_gives_least_squares(ratio, factor, words):
    fit = sl.minimum_distance(observed_cov=V, simulation_ratio=ratio, model=linear(), **QUIET)
    np.testing.assert_allclose(fit.estimate["theta"], ESTIMATE, rtol=1e-6)
    np.testing.assert_allclose(fit.standard_error["theta"] ** 2, factor * COV.diagonal(), rtol=1e-6)
    assert fit.fit["j_statistic"] == pytest.approx(J / factor)
    assert fit.fit["p_value"] == pytest.approx(stats.chi2.sf(J / factor, 2))
    assert fit.fit["n_simulations"] < 500
    assert words in " ".join(x.text for x in sl.report(fit).findings)


def test_other_weights_get_the_sandwich():
    fit = sl.minimum_distance(distance="euclidean", observed_cov=V, model=linear(), **QUIET)
    solve = np.linalg.pinv(X)
    np.testing.assert_allclose(fit.estimate["theta"], solve @ MOMENTS, rtol=1e-6)
    np.testing.assert_allclose(fit.fit["estimate_cov"], solve @ V @ solve.T, rtol=1e-6)
    assert fit.fit["j_statistic"] == pytest.approx(J)


def test_the_share_of_a_noisy_simulator_is_measured():
    fit = sl.minimum_distance(n_sims=4, observed_cov=V, model=linear(2 * V), **QUIET)
    np.testing.assert_allclose(fit.standard_error["theta"] ** 2, 1.5 * COV.diagonal(), rtol=0.12)


def test_labels_are_matched():
    shuffled = pd.DataFrame(V, NAMES, NAMES).loc[list("dbac"), list("cadb")]
    fit = sl.minimum_distance(observed_cov=shuffled, model=linear(), **QUIET)
    np.testing.assert_array_equal(fit.fit["observed_cov"], V)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed_cov": V[:3, :3]}, r"Expected \(4, 4\)"),
        ({"observed_cov": np.triu(V)}, "symmetric"),
        ({"observed_cov": -V}, "positive variance"),
        ({"observed_cov": pd.DataFrame(V, columns=list("abce"))}, "has the labels"),
        ({"observed_cov": "bootstrap"}, "cannot be resampled"),
        ({"observed_cov": "jackknife"}, "a matrix or 'bootstrap'"),
        ({"simulation_ratio": 5}, "pass that too"),
        ({"observed_cov": V, "simulation_ratio": 0}, "above 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sl.minimum_distance(model=linear(), **options, **QUIET)


@pytest.mark.parametrize("noise_cov", [None, V / 25])
def test_the_diagnosis_uses_the_same_covariance(noise_cov, tmp_path):
    with linear(noise_cov):
        sl.minimum_distance(observed_cov=V, **QUIET).to_netcdf(tmp_path / "fit.nc")
        fit = sl.diagnose(xr.load_datatree(tmp_path / "fit.nc"), budget=20_000, **QUIET)
    assert fit.misspecification["p_value"] == pytest.approx(stats.chi2.sf(J, 2), abs=0.15)
    assert all(x.severity.name != "PROBLEM" for x in sl.report(fit).findings)
    with linear(noise_cov, MOMENTS + np.array([0, 1, 0, 0])):
        fit = sl.diagnose(sl.minimum_distance(observed_cov=V, **QUIET), budget=20_000, **QUIET)
    assert fit.misspecification["flagged"].values.tolist() == [False, True, False, False]


@pytest.mark.parametrize("form", [np.asarray, lambda y: pd.DataFrame({"wage": y})])
def test_the_bootstrap_sees_the_noise_of_the_data(form):
    y, fixed = (np.random.default_rng(seed).standard_t(5, n) for seed, n in ((0, 400), (1, 2000)))
    with pm.Model():
        sl.SyntheticLikelihood(
            "y",
            lambda rng, theta, size: form(theta + fixed),
            pm.Normal("theta"),
            summary=lambda data: np.asarray(data).mean(),
            observed=form(3 * y),
        )
        fit = sl.minimum_distance(observed_cov="bootstrap", simulation_ratio=5, **QUIET)
    assert fit.estimate["theta"] == pytest.approx(3 * y.mean() - fixed.mean())
    assert fit.standard_error["theta"] == pytest.approx(3 * y.std() * np.sqrt(1.2 / 400), rel=0.06)


def test_a_bootstrap_that_loses_the_covariates_is_refused():
    x, noise = np.random.default_rng(0).standard_normal((2, 200))
    with pm.Model():
        simulate = lambda rng, slope, size: rng.normal(slope * x)  # noqa: E731
        sl.SyntheticLikelihood(
            "y", simulate, pm.Normal("b"), summary=lambda y: y @ x, observed=x + noise
        )
        with pytest.raises(ValueError, match="would mislead"):
            sl.minimum_distance(observed_cov="bootstrap", **QUIET)
