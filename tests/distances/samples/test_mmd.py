from collections import defaultdict

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import pymc_synlik as sl
from pymc_synlik.distances.samples.mmd import median_bandwidth
from pymc_synlik.distances.samples.pairs import decay


def direct(x, y, kernel, unbiased=False):
    def within(z):
        return kernel(z, z)[~np.eye(len(z), dtype=bool)].mean() if unbiased else kernel(z, z).mean()

    x, y = (np.reshape(z, (len(z), -1)) for z in (x, y))
    return within(x) + within(y) - 2 * kernel(x, y).mean()


def gaussian(h):
    return lambda a, b: np.exp(-cdist(a, b, "sqeuclidean") / (2 * h**2))


def household_law(beta, gamma=0.5, size=8):
    """The exact law of a chain-binomial epidemic's final size, from one index case."""
    k, states = np.arange(size + 1), defaultdict(float, {(size - 1, 1): 1.0})
    for s in range(size - 1, -1, -1):
        for i in range(size - s, 0, -1):
            infections = stats.binom.pmf(k[: s + 1], s, 1 - (1 - beta / size) ** i)
            moves = np.outer(infections, stats.binom.pmf(k[: i + 1], i, gamma))
            leaving = states.pop((s, i), 0) / (1 - moves[0, 0])
            for (new, recovered), chance in list(np.ndenumerate(moves))[1:]:
                states[s - new, i + new - recovered] += leaving * chance
    return np.array([states[size - final, 0] for final in k[1:]])


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("q", [1, 2, 9])
@pytest.mark.parametrize("h", [1e-3, 0.7, 50])
def test_the_gaussian_kernel_matches_the_direct_sum(q, h, unbiased):
    rng = np.random.default_rng(q)
    x, y = rng.standard_cauchy((90, q)), rng.normal(size=(700, q)).round(2)
    expected = direct(x, y, gaussian(h), unbiased)
    assert sl.mmd2(x, y, bandwidth=h, unbiased=unbiased) == pytest.approx(expected, abs=1e-13)
    assert sl.mmd2(x, y, gaussian(h), unbiased=unbiased) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("outlier", [0, 1e9])
def test_wide_rows_match_the_direct_sum(outlier):
    x, y = 1e7 + np.random.default_rng(0).normal(size=(2, 600, 20))
    y[:3] += outlier
    assert sl.mmd2(x, y, bandwidth=4) == pytest.approx(direct(x, y, gaussian(4)), abs=1e-13)


def test_the_quadrature_keeps_its_error_bound_on_single_pairs():
    gaps = np.linspace(-15, 15, 4001)
    squared = sl.MMD(bandwidth=1).to([0])(gaps[:, None]) ** 2
    assert np.abs(squared + 2 * np.expm1(-(gaps**2) / 2)).max() < 1e-14
    assert max(abs(decay(t) - np.exp(-t)) for t in np.linspace(0, 60, 4001)) < 1e-15


@pytest.mark.parametrize("q", [1, 2])
def test_large_means_and_outliers(q):
    x, y = 1e7 + np.random.default_rng(0).normal(size=(2, 50, q))
    x[0], y[:4] = -1e12, [[1e18], [1e18], [-1e30], [1e308]]
    assert sl.mmd2(x, y, bandwidth=1) == pytest.approx(direct(x, y, gaussian(1)), abs=1e-13)


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_kernels_on_a_finite_set(seed, unbiased):
    rng = np.random.default_rng(seed)
    x, y, root = rng.integers(4, size=30), rng.integers(1, 4, size=50), rng.normal(size=(4, 4))
    matrix, codes = root @ root.T, rng.normal(size=4)
    expected = direct(x, y, lambda a, b: matrix[a, b.T], unbiased)
    assert sl.mmd2(x, y, matrix, unbiased=unbiased) == pytest.approx(expected)
    coded = sl.mmd2(codes[x], codes[y], matrix, unbiased=unbiased, categories=codes)
    assert coded == pytest.approx(expected)
    equal = direct(x, y, lambda a, b: a == b.T, unbiased)
    for a, b in [(x, y), (np.c_[x // 2, x % 2], np.c_[y // 2, y % 2])]:
        assert sl.mmd2(a, b, "equality", unbiased=unbiased) == pytest.approx(equal)


def test_any_kernel_is_a_quadratic_form_in_the_frequencies():
    x, y = np.random.default_rng(0).integers(5, size=(2, 40))
    shares = sl.summaries.frequencies(range(5), keep_all=True).batch(np.array([x, y]))
    g, values = shares[0] - shares[1], np.arange(5)[:, None]
    assert sl.mmd2(x, y, "equality") == pytest.approx(g @ g)
    assert sl.mmd2(x, y, bandwidth=2) == pytest.approx(g @ gaussian(2)(values, values) @ g)


def test_household_final_sizes():
    p, q = household_law(1.25), household_law(0.75)
    x, y = (np.repeat(np.arange(8), (1e5 * law).round().astype(int)) for law in (p, q))
    assert sl.mmd2(x, y, "equality") == pytest.approx(0.114, abs=5e-4)
    pairs = np.random.default_rng(0).choice(8, (400, 2, 300), p=p)
    noise = [sl.mmd2(a, b, "equality") for a, b in pairs]
    assert np.mean(noise) == pytest.approx(2 * (1 - p @ p) / 300, abs=4 * stats.sem(noise))
    assert round(np.mean(noise), 3) == 0.005


def test_the_default_bandwidth_comes_from_the_observed_sample():
    x, y = np.random.default_rng(0).normal(size=(2, 60, 2))
    assert sl.mmd2(x, 3 * y) == pytest.approx(direct(x, 3 * y, gaussian(np.median(pdist(x)))))


def test_the_median_heuristic_survives_ties_and_size():
    assert median_bandwidth([0] * 99 + [3]) == median_bandwidth([0] * 99_999 + [3]) == 3
    assert median_bandwidth([5, 5]) == median_bandwidth([5]) == 1
    x = np.random.default_rng(0).normal(size=100_000)
    assert median_bandwidth(x) == median_bandwidth(x[::-1])
    assert median_bandwidth(x) == pytest.approx(np.sqrt(2) * stats.norm.ppf(0.75), rel=0.01)


def test_the_unbiased_form_needs_two_rows():
    assert np.isnan(sl.mmd2([1, 2], [1], unbiased=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "Expected 'gaussian'"),
        ({"kernel": [1, 2]}, "square matrix"),
        ({"kernel": [[1, 0], [1, 1]]}, "not symmetric"),
        ({"kernel": 1 - np.eye(3)}, "positive semidefinite"),
        ({"kernel": np.eye(2)}, "holds the value 2"),
        ({"kernel": np.eye(2), "categories": [1, 1]}, "2 distinct"),
        ({"kernel": lambda a, b: 1.0}, "one value for each pair"),
        ({"kernel": "equality", "bandwidth": 1}, "only to the Gaussian"),
        ({"bandwidth": 0}, "positive number"),
        ({"categories": [1, 2]}, "only to a similarity"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        sl.mmd2([0, 1], [1, 2], **options)
