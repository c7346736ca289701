import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pymc_synlik import summaries as ss

MOMENTS = ss.moments("kurtosis", "skewness", "sd", "variance", "mean")


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e7, 1), (0, 1e9), (0, 1e-9)])
def test_moments_match_scipy(shift, scale):
    y = shift + scale * np.random.default_rng(0).exponential(size=1001)
    z = y - shift
    expected = [stats.kurtosis(z), stats.skew(z), z.std(ddof=1), z.var(ddof=1), y.mean()]
    assert_allclose(MOMENTS.batch(np.insert(y, [0, 7], np.nan)[None])[0], expected, rtol=1e-8)


def test_moments_that_do_not_exist():
    assert_array_equal(MOMENTS.batch(np.full((1, 999), 0.1)), [[np.nan, np.nan, 0, 0, 0.1]])
    assert np.isnan(ss.moments()([3])["variance"])
    assert ss.moments(ddof=0)([3])["variance"] == 0
    assert not np.isfinite(MOMENTS.batch(np.array([[1, np.inf, 2]]))).any()


@pytest.mark.parametrize("seed", range(10))
def test_quantiles_match_numpy(seed):
    rng = np.random.default_rng(seed)
    data, levels = rng.normal(size=(5, rng.integers(2, 70))).round(1), [0, *rng.random(4), 1]
    data[:, 1:][rng.random(data[:, 1:].shape) < 0.3] = np.nan
    expected = np.nanquantile(data, levels, axis=1).T
    assert_allclose(ss.quantiles(levels).batch(data), expected, atol=1e-14)


def test_quantiles_ignore_infinite_tails():
    assert ss.quantiles([0.5])([-np.inf, 1, np.inf]) == {"quantile_0.5": 1}


def test_octile_statistics():
    y = np.random.default_rng(0).lognormal(size=100)
    e = np.quantile(y, np.arange(9) / 8)
    iqr = e[6] - e[2]
    robust = [e[4], iqr, (e[6] + e[2] - 2 * e[4]) / iqr, (e[7] - e[5] + e[3] - e[1]) / iqr]
    assert_allclose((ss.octiles() + ss.robust_moments()).batch(y[None])[0], [*e[1:8], *robust])
    assert np.isnan(ss.robust_moments()([1, 1, 1, 1, 5])["robust_kurtosis"])
