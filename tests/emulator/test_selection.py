import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_synlik.emulator.selection import CONSTANT, QUADRATIC, Regression

N, SIZE = 2000, 60
BLOCKS = np.append(CONSTANT, np.full(SIZE, QUADRATIC))
EVERY = np.ones(SIZE + 1, bool)


def features(rng):
    return np.vstack([np.ones(N), rng.standard_normal((SIZE, N))])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(-8, 8))
def test_large_effects_get_their_least_squares_fit_in_any_units(seed, log_unit):
    rng = np.random.default_rng(seed)
    x, unit = features(rng), 10**log_unit
    y = unit * (rng.choice([-1, 1], SIZE + 1) @ x + rng.normal(0, 0.1, N))
    found = Regression(x, BLOCKS).fit(y[None], EVERY).coefficients[0]
    assert found == pytest.approx(np.linalg.lstsq(x.T, y)[0], rel=1e-8)


@pytest.mark.parametrize(
    ("truth", "most"),
    [(np.eye(SIZE + 1)[5], 0.15), (np.full(SIZE + 1, 1.2 / np.sqrt(N)), 0.9)],
    ids=["one large", "many small"],
)
def test_it_errs_less_than_least_squares(truth, most):
    rng = np.random.default_rng(0)
    x = features(rng)
    found = Regression(x, BLOCKS).fit(truth @ x + rng.standard_normal((50, N)), EVERY).coefficients
    assert ((found - truth) ** 2).sum(axis=1).mean() < most * (SIZE + 1) / N


def test_weights_find_an_effect_that_noisy_rows_hide():
    rng = np.random.default_rng(0)
    x, sd = features(rng), rng.choice([0.01, 10], (1, N))
    y = 0.05 * x[7] + rng.normal(0, sd)
    fit = Regression(x, BLOCKS).improve(np.zeros((1, SIZE + 1)), y, sd**-2, EVERY)
    assert fit.coefficients[0, 7] == pytest.approx(0.05, abs=4 * 0.01 / np.sqrt(N / 2))
