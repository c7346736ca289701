"""What every estimator promises, whatever its options."""

import dataclasses
import pickle

import numpy as np
import pytest

import pymc_synlik as sl

ESTIMATORS = [
    sl.Gaussian(),
    sl.Gaussian(0.3),
    sl.Gaussian(1),
    sl.Gaussian(glasso=0.1),
    sl.Gaussian(rank_correlation=True),
    sl.Gaussian(0.3, rank_correlation=True),
    sl.Gaussian(whitening=True),
    sl.Gaussian(0.7, whitening=True),
    sl.Gaussian(glasso=0.1, rank_correlation=True, whitening=True),
    sl.Unbiased(),
    sl.Semiparametric(),
    sl.Semiparametric(0.3),
    sl.Semiparametric(glasso=0.1),
    sl.Transformed(),
    sl.Transformed(sl.Unbiased()),
    sl.Transformed(sl.Semiparametric()),
    sl.Transformed(sl.Gaussian(0.7, whitening=True)),
]
pytestmark = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)

# The observed summary, 60 simulations and a pilot: correlated, one skewed and one with ties.
ROWS = np.random.default_rng(0).normal(size=(161, 4)) @ (np.eye(4) + 0.3)
ROWS[:, 1], ROWS[:, 2] = np.exp(ROWS[:, 1] / 2), np.round(2 * ROWS[:, 2])
OBSERVED, SIMULATED, PILOT = ROWS[0], ROWS[1:61], ROWS[61:]


def loglik(estimator, rows):
    return sl.synthetic_loglik(rows[0], rows[1:61], estimator.fit(rows[61:]))


def options(estimator):
    return getattr(estimator, "estimator", estimator)


def regularises(estimator):
    return any(getattr(options(estimator), name, None) for name in ("shrinkage", "glasso"))


@pytest.mark.parametrize("units", [[1e9, 1, 1, 1], [1e-9, -1e9, 1e-3, 1e100]])
def test_units_shift_the_log_density_by_the_jacobian(estimator, units):
    expected = loglik(estimator, ROWS) - np.log(np.abs(units)).sum()
    assert loglik(estimator, ROWS * units) == pytest.approx(expected, abs=1e-7)


def test_the_origin_does_not_matter(estimator):
    assert loglik(estimator, ROWS + 1e7) == pytest.approx(loglik(estimator, ROWS), abs=1e-6)


def test_order_does_not_matter(estimator):
    rows = ROWS[:, [2, 0, 3, 1]]
    rows[1:61] = rows[60:0:-1]
    assert loglik(estimator, rows) == pytest.approx(loglik(estimator, ROWS), abs=1e-7)


def test_a_constant_statistic_is_unavailable(estimator):
    simulated = SIMULATED.copy()
    simulated[:, 2] = 40
    result = sl.synthetic_loglik(OBSERVED, simulated, estimator.fit(PILOT))
    assert "the statistic 2 was 40" in result.reason


@pytest.mark.parametrize("m", [0, 1, 3, 4])
def test_few_simulations_need_regularisation(estimator, m):
    result = sl.synthetic_loglik(OBSERVED, SIMULATED[:m], estimator.fit(PILOT))
    if m > 1 and regularises(estimator):
        assert np.isfinite(result)
    else:
        assert isinstance(result, sl.Unavailable)


def test_duplicates_need_regularisation(estimator):
    rows = ROWS[:, [0, 1, 2, 3, 1]]
    if getattr(options(estimator), "whitening", None):
        with pytest.raises(ValueError, match=r"pilot: the statistics 1, 4 are collinear"):
            loglik(estimator, rows)
    elif regularises(estimator):
        assert np.isfinite(loglik(estimator, rows))
    else:
        assert loglik(estimator, rows).statistics == (1, 4)


@pytest.mark.parametrize("far", [-1e6, 1e6, 1e200])
def test_far_tails_give_a_number(estimator, far):
    value = sl.synthetic_loglik(OBSERVED + far, SIMULATED, estimator.fit(PILOT))
    assert value < loglik(estimator, ROWS)


def test_one_statistic_has_a_density_that_integrates_to_one(estimator):
    fitted, angles = estimator.fit(PILOT[:, 1:2]), np.linspace(-6, 6, 1201)
    density = np.exp([sl.synthetic_loglik(s, SIMULATED[:, 1], fitted) for s in np.sinh(angles)])
    assert np.trapezoid(density * np.cosh(angles), angles) == pytest.approx(1, abs=2e-3)


def test_purity(estimator):
    rows = ROWS.copy()
    first = loglik(estimator, rows)
    assert type(first) is float
    assert loglik(estimator, rows) == first
    np.testing.assert_array_equal(rows, ROWS)


def test_an_estimator_is_a_value(estimator):
    for original in (estimator, estimator.fit(PILOT)):
        copy = pickle.loads(pickle.dumps(original))
        assert copy == original
        assert hash(copy) == hash(original)
        assert loglik(copy, ROWS) == loglik(original, ROWS)
        with pytest.raises(dataclasses.FrozenInstanceError):
            original.shrinkage = 0.5


def test_the_pilot_protocol(estimator):
    fitted = estimator.fit(PILOT)
    assert not fitted.needs_pilot
    assert fitted.fit(SIMULATED) is fitted
    assert (fitted != estimator) == estimator.needs_pilot
    if estimator.needs_pilot:
        with pytest.raises(ValueError, match=r"pilot= to the term.*\.fit\(pilot\)"):
            estimator.log_density(OBSERVED, SIMULATED)
        with pytest.raises(ValueError, match="for 4 statistics, but the summary has 1"):
            sl.synthetic_loglik(0, SIMULATED[:, 0], fitted)
        for bad in (PILOT[:, 0], PILOT[:1], PILOT * np.nan, PILOT * 0):
            with pytest.raises(ValueError, match="pilot"):
                estimator.fit(bad)


@pytest.mark.parametrize("kind", ["mean", "variance"])
def test_the_robust_form_at_zero_is_the_estimator(estimator, kind):
    fitted = estimator.fit(PILOT)
    if estimator.supports_robust:
        at_zero = fitted.adjusted(OBSERVED, SIMULATED, kind)(np.zeros(4))
        assert at_zero == pytest.approx(loglik(estimator, ROWS))
        assert isinstance(fitted.adjusted(OBSERVED, SIMULATED * 0, kind), sl.Unavailable)
    else:
        with pytest.raises(NotImplementedError, match="no robust form"):
            fitted.adjusted(OBSERVED, SIMULATED, kind)
