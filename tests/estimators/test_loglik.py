import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pymc_synlik as sl

SIMULATED = np.random.default_rng(0).normal(size=(40, 3))
OBSERVED = np.array([0.5, -1.0, 0.2])


def test_failures_multiply_the_density_by_the_share_that_succeeded():
    rng = np.random.default_rng(1)
    for _ in range(50):
        failed, x = rng.permutation(40) < rng.integers(1, 30), SIMULATED.copy()
        x[failed, rng.integers(3)] = rng.choice([np.nan, np.inf, -np.inf])
        good = x[~failed]
        density = multivariate_normal(good.mean(0), np.cov(good.T)).pdf(OBSERVED)
        assert sl.synthetic_loglik(OBSERVED, x) == pytest.approx(np.log(density * len(good) / 40))


@pytest.mark.parametrize("failed", [37, 39, 40])
def test_too_many_failures_are_reported(failed):
    x = SIMULATED.copy()
    x[:failed] = np.nan
    assert f"{failed} of 40 simulations failed" in sl.synthetic_loglik(OBSERVED, x).reason


def test_masked_values_are_failures():
    masked = np.ma.masked_greater(SIMULATED, 1.5)
    expected = sl.synthetic_loglik(OBSERVED, masked.filled(np.nan))
    assert sl.synthetic_loglik(OBSERVED, masked) == expected


def test_the_layout_of_the_input_does_not_matter():
    counts = np.round(10 * SIMULATED)
    expected = sl.synthetic_loglik(OBSERVED, counts)
    read_only = np.broadcast_to(counts, counts.shape)
    for x in (
        counts.tolist(),
        counts.astype(int),
        counts.astype(">f8"),
        counts.T.copy().T,
        read_only,
    ):
        assert sl.synthetic_loglik(OBSERVED[None], x) == expected


def test_an_overflow_in_the_tail_is_zero_density():
    assert sl.synthetic_loglik([1e308, -1e308, 0], SIMULATED / 10) == -np.inf


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((OBSERVED, SIMULATED.T), ValueError, "one simulation in each row"),
        (([], np.empty((5, 0))), ValueError, "one simulation in each row"),
        (([0, np.nan, 0], SIMULATED), ValueError, r"positions \[1\]"),
        ((OBSERVED, SIMULATED, "unbiased"), TypeError, "Expected an sl.Estimator"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sl.synthetic_loglik(*arguments)
