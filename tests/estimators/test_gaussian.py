import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.stats import multivariate_normal, norm, rankdata

import pymc_synlik as sl
from pymc_synlik.estimators.correlation import normal_scores
from pymc_synlik.estimators.lasso import graphical_lasso

RNG = np.random.default_rng(0)
SIMULATED = RNG.normal(size=(50, 4)) @ (np.eye(4) + 0.4) * [1, 10, 0.1, 3]
OBSERVED, GAMMA, W = SIMULATED[0] * 1.5, RNG.normal(size=4), RNG.normal(size=(4, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"shrinkage": x}, "from 0 .* to 1") for x in (-0.1, 1.1, np.nan, "0.5", None, True)],
        *[({"glasso": x}, "penalty above 0") for x in (0, -1, np.inf, True)],
        ({"shrinkage": 0.5, "glasso": 0.1}, "only one"),
        ({"rank_correlation": "no"}, "True or False"),
        ({"whitening": "pca"}, "invertible"),
        ({"whitening": np.ones((2, 3))}, r"shape \(2, 3\)"),
        ({"whitening": [[1, 2], [2, 4]]}, "singular"),
        ({"whitening": [[np.nan]]}, "not finite"),
    ],
)
def test_nonsensical_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sl.Gaussian(**options)


def test_a_whitening_matrix_is_held_by_value():
    matrix = W.copy()
    estimator = sl.Gaussian(0.5, whitening=matrix)
    matrix[0, 0] += 1
    assert estimator == sl.Gaussian(0.5, whitening=W.tolist())
    assert estimator != sl.Gaussian(0.5, whitening=matrix)


def test_fitted_whitening_decorrelates_the_pilot():
    matrix = np.asarray(sl.Gaussian(1, whitening=True).fit(SIMULATED).whitening)
    np.testing.assert_allclose(np.cov(matrix @ SIMULATED.T), np.eye(4), atol=1e-12)


def test_chance_correlations_do_not_mix_independent_statistics():
    pilot = np.random.default_rng(2).normal(size=(2000, 30))
    pilot[:, 7] += pilot[:, 20]
    matrix = np.asarray(sl.Gaussian(1, whitening=True).fit(pilot).whitening)
    assert (np.abs(matrix) > 1e-6).sum() <= 28 + 4 + 6  # Allows for a chance entry or two.


def test_whitening_with_shrinkage_tames_two_hundred_statistics():
    noise = np.random.default_rng(3).normal(size=(7001, 202))
    series = noise[:, 2:] + 0.6 * noise[:, 1:-1] + 0.2 * noise[:, :-2]
    estimator = sl.Gaussian(1, whitening=True).fit(series[2001:])
    exact = multivariate_normal(cov=toeplitz([1.4, 0.72, 0.2] + [0] * 197)).logpdf(series[0])
    # The noise has variance 2d / m = 0.2. Shrinkage alone would be 32 too low on average.
    assert sl.synthetic_loglik(series[0], series[1:2001], estimator) == pytest.approx(exact, abs=2)


def test_a_whitened_statistic_that_is_constant_is_unavailable():
    estimator = sl.Gaussian(0.5, whitening=[[1, 1], [1, -1]])
    assert "whitened" in sl.synthetic_loglik([0, 0], SIMULATED[:, [0, 0]], estimator).reason


def test_ties_share_their_average_rank():
    tied = np.round(SIMULATED)
    np.testing.assert_allclose(normal_scores(tied), norm.ppf(rankdata(tied, axis=0) / 51))


@pytest.mark.parametrize("penalty", [0.003, 0.03, 0.3, 2.0])
def test_the_lasso_is_optimal_on_singular_matrices(penalty):
    rng = np.random.default_rng(1)
    for d in rng.integers(3, 20, size=10):
        x = rng.normal(size=(rng.integers(2, d + 1), d)) @ rng.normal(size=(d, d))
        x[:, 0] = x[:, 1]
        sample = np.ascontiguousarray(np.corrcoef(x.T))
        fitted = graphical_lasso(sample, penalty)
        precision = np.linalg.inv(fitted)
        size = np.abs(precision).sum() - np.trace(precision)
        # Feasible, and with no duality gap.
        assert np.linalg.eigvalsh(fitted)[0] > 0
        assert np.abs(fitted - sample).max() < penalty + 1e-6
        assert (sample * precision).sum() + penalty * size == pytest.approx(d, abs=1e-2)


@pytest.mark.parametrize("kind", ["mean", "variance"])
@pytest.mark.parametrize("matrix", [None, W], ids=["as they are", "whitened"])
def test_robust_forms_adjust_the_users_statistics(matrix, kind):
    adjusted = sl.Gaussian(0.6, whitening=matrix).adjusted(OBSERVED, SIMULATED, kind)
    matrix = np.eye(4) if matrix is None else matrix
    white, back = np.cov(matrix @ SIMULATED.T), np.linalg.inv(matrix)
    cov = back @ (0.4 * white + 0.6 * np.diag(white.diagonal())) @ back.T
    mean, sd = SIMULATED.mean(0), SIMULATED.std(0, ddof=1)
    shift, spread = (GAMMA, 0 * GAMMA) if kind == "mean" else (0 * GAMMA, GAMMA)

    law = multivariate_normal(mean + sd * shift, cov + np.diag((sd * spread) ** 2))
    parts = multivariate_normal(shift, adjusted.covariance + np.diag(spread**2))
    assert adjusted(GAMMA) == pytest.approx(law.logpdf(OBSERVED))
    assert adjusted(GAMMA) == pytest.approx(adjusted.constant + parts.logpdf(adjusted.residual))
    np.testing.assert_allclose(adjusted.residual, (OBSERVED - mean) / sd)


def test_robust_forms_check_their_arguments():
    with pytest.raises(ValueError, match="'mean' or 'variance'"):
        sl.Gaussian().adjusted(OBSERVED, SIMULATED, "scale")
    with pytest.raises(ValueError, match="one value for each statistic"):
        sl.Gaussian().adjusted(OBSERVED, SIMULATED, "mean")(np.zeros(5))
