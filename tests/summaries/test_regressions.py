import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pymc_synlik import summaries as ss


def fit(y, *columns):
    """NumPy's coefficients and residual sd on the complete cases."""
    cases = np.column_stack(np.broadcast_arrays(y, *columns))
    cases = cases[~np.isnan(cases).any(axis=1)]
    coefficients, (rss,), *_ = np.linalg.lstsq(cases[:, 1:], cases[:, 0])
    return [*coefficients, np.sqrt(rss / (len(cases) - len(columns)))]


@pytest.fixture(params=range(3))
def data(request):
    rng = np.random.default_rng(request.param)
    data = rng.gamma(3, size=(6, 60))
    data[1:3, 4] = np.nan
    data[3:5][rng.random((2, 60)) < 0.2] = np.nan
    return data


def test_trend(data):
    t = np.arange(60)
    expected = [fit(y, 1, t, t**2, t**3) for y in data]
    assert_allclose(ss.trend(3, residual_sd=True).batch(data), expected, rtol=1e-7)


def test_autoregression(data):
    expected = [fit(y[3:], 1, y[2:-1], y[2:-1] ** 2, y[:-3], y[:-3] ** 2) for y in data]
    assert_allclose(ss.autoregression([1, 3], degree=2, residual_sd=True).batch(data), expected)


def test_the_ricker_autoregression(data):
    expected = [fit(y[1:] ** 0.3, y[:-1] ** 0.3, y[:-1] ** 0.6)[:2] for y in data]
    summary = ss.autoregression(1, degree=2, power=0.3, intercept=False)
    assert_allclose(summary.batch(data), expected)


def test_regression_with_named_and_missing_covariates(data):
    x = pd.DataFrame(np.random.default_rng(9).normal(size=(60, 2)), columns=["age", "dose"])
    x.loc[7, "age"] = np.nan
    summary = ss.regression(x, residual_sd=True)
    assert summary.statistics[1:3] == ("regression_age", "regression_dose")
    assert_allclose(summary.batch(data), [fit(y, 1, x.age, x.dose) for y in data])


def test_slopes_survive_a_large_mean(data):
    for summary in (ss.trend(2), ss.autoregression(2)):
        assert_allclose(summary.batch(data + 1e7)[:, 1:], summary.batch(data)[:, 1:], atol=1e-8)


@pytest.mark.parametrize("y", [[1, 2], [0] * 20, [0.1] * 100_000, [1, 2, np.inf, 4, 3]])
def test_an_autoregression_that_does_not_exist_is_nan(y):
    assert np.isnan(list(ss.autoregression()(y).values())).all()
