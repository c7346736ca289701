"""The decision on rank, over many random cases whose rank is known by construction."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pymc_synlik as sl
from pymc_synlik.numerics.covariance import Normal, fit_normal, sample_moments


def two_points(rng):
    return rng.normal(size=(2, 2))


def no_more_simulations_than_statistics(rng):
    d = rng.integers(2, 30)
    return rng.normal(size=(rng.integers(2, d + 1), d))


def repeated_simulations(rng):
    d = rng.integers(2, 10)
    return rng.normal(size=(d, d))[rng.integers(d, size=200)]


def constant(rng):
    x = rng.normal(size=(rng.integers(5, 500), 3))
    x[:, rng.integers(3)] = rng.normal()
    return x


def constant_up_to_rounding(rng):
    return np.column_stack([rng.normal(size=50), rng.dirichlet(np.ones(5), 50).sum(axis=1)])


def frequencies(rng, m=None):
    k, n = rng.integers(2, 12), rng.integers(1, 200 if m is None else 12)
    return rng.multinomial(n, rng.dirichlet(np.full(k, 3)), m or rng.integers(15, 2000)) / n


def total_of_unlike_parts(rng):
    k = rng.integers(2, 8)
    parts = rng.normal(size=(rng.integers(12, 300), k)) * 10.0 ** rng.uniform(-9, 9, k)
    return np.column_stack([parts, parts.sum(axis=1)])


def total_with_large_means(rng):
    parts = rng.normal(size=(rng.integers(6, 300), 3)) + 10.0 ** rng.uniform(3, 13, 3)
    return np.column_stack([parts, parts @ rng.normal(size=3)])


def low_rank(rng):
    d = rng.integers(2, 60)
    return rng.normal(size=(rng.integers(d + 1, 400), d - 1)) @ rng.normal(size=(d - 1, d))


def unlike_scales(rng):
    return rng.normal(size=(30, 4)) @ (np.eye(4) + 0.5) * [1e-9, 1e9, 1e-150, 1e150]


def large_means(rng):
    return rng.normal(size=(30, 4)) + 1e7 * rng.choice([-1, 1], 4)


def nearly_collinear(rng):
    common, own = rng.normal(size=(2, rng.integers(30, 2000), 5))
    return np.column_stack([common, common + np.sqrt(2e-10) * own])


def nearly_collinear_with_large_means(rng):
    return nearly_collinear(rng) + 1e7


def cases(make, count=300):
    """Random cases in random units and order."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        x = make(rng)
        yield rng.permutation(x * 10.0 ** rng.uniform(-6, 6, x.shape[1]), axis=1)


@pytest.mark.parametrize(
    "make",
    [
        two_points,
        no_more_simulations_than_statistics,
        repeated_simulations,
        constant,
        constant_up_to_rounding,
        frequencies,
        total_of_unlike_parts,
        total_with_large_means,
        low_rank,
    ],
)
def test_always_unavailable(make):
    for x in cases(make):
        assert isinstance(sl.synthetic_loglik(x[0], x), sl.Unavailable)


@pytest.mark.parametrize(("m", "count"), [(512, 300), (10_000, 60), (200_000, 8)])
def test_rounding_in_long_sums_does_not_hide_collinearity(m, count):
    for x in cases(lambda rng: frequencies(rng, m), count):
        assert isinstance(fit_normal(x), sl.Unavailable)


@pytest.mark.parametrize(
    "make", [unlike_scales, large_means, nearly_collinear, nearly_collinear_with_large_means]
)
def test_always_available(make):
    for x in cases(make):
        assert np.isfinite(sl.synthetic_loglik(x[0], x))


@pytest.mark.parametrize("m", [6, 1500])
def test_moments_and_density_match_numpy_and_scipy(m):
    rng = np.random.default_rng(1)
    x = rng.normal(3, 2, (m, 4)) @ (np.eye(4) + 0.3)
    cov, normal = np.cov(x.T), fit_normal(x)
    assert isinstance(normal, Normal)
    np.testing.assert_allclose(sample_moments(x).covariance, cov)
    np.testing.assert_allclose(normal.whitener.T @ normal.whitener, np.linalg.inv(cov))
    np.testing.assert_allclose(np.cov(normal.whiten(x).T), np.eye(4), atol=1e-10)
    assert normal.half_log_det == pytest.approx(np.linalg.slogdet(cov)[1] / 2)
    assert normal.logpdf(x[0]) == pytest.approx(multivariate_normal(x.mean(0), cov).logpdf(x[0]))


def test_the_statistics_at_fault_are_named():
    x = np.random.default_rng(2).normal(size=(40, 4))
    x[:, 3] = x[:, 0] - x[:, 2]
    assert fit_normal(x).statistics == (0, 2, 3)
    x[:, 1] = 40
    assert "the statistic 'b' was 40 in all 40" in fit_normal(x).explain("abcd")
