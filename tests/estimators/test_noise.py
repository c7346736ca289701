import numpy as np
import pytest

import pymc_synlik as sl
from pymc_synlik.estimators.noise import (
    choose_n_sims,
    choose_shrinkage,
    loglik_sd,
    with_shrinkage,
)

D = 20
OBSERVED = np.random.default_rng(0).normal(size=D)
POOL = np.random.default_rng(1).normal(size=(4000, D))


class Mean(sl.Estimator):
    """A 'log density' whose sd is exactly 1 / √m."""

    def log_density(self, observed, simulated):
        return float(simulated.mean())


def fresh_sd(m, estimator=None):
    """The sd over 400 independent sets of simulations, good to about 4%."""
    rng = np.random.default_rng(2)
    return np.std(
        [sl.synthetic_loglik(OBSERVED, rng.normal(size=(m, D)), estimator) for _ in range(400)]
    )


@pytest.mark.parametrize("m", [10, 200, 20_000])
def test_no_bias_from_a_finite_pool(m):
    pool = POOL[:400, 0] / POOL[:400, 0].std(ddof=1)
    # 1,000 degrees of freedom or more give an error of 2.2%. Overlap would cost 29% at m = 200.
    assert loglik_sd(0, pool, m, Mean(), 0, repeats=2000) == pytest.approx(m**-0.5, rel=0.09)


@pytest.mark.parametrize(("size", "target"), [(4000, 1.5), (300, 0.5)], ids=["within", "beyond"])
def test_the_chosen_number_reaches_the_target(size, target):
    m = choose_n_sims(OBSERVED, POOL[:size], None, target, 0)
    assert fresh_sd(m) == pytest.approx(target, rel=0.3)


def test_shrinkage_and_simulations_trade_off():
    needed = {x: choose_n_sims(OBSERVED, POOL, sl.Gaussian(x), 1, rng=0) for x in (0, 0.5, 1)}
    assert needed[0] > needed[0.5] > needed[1]
    shrinkage = choose_shrinkage(OBSERVED, POOL, needed[0.5], target_sd=1, rng=0)
    assert fresh_sd(needed[0.5], sl.Gaussian(shrinkage)) == pytest.approx(1, rel=0.3)
    assert choose_shrinkage(OBSERVED, POOL, 1000, target_sd=1, rng=0) == 0


def test_changing_the_shrinkage_keeps_what_was_fitted():
    before, after = (
        sl.Transformed(sl.Gaussian(x, whitening=True)).fit(POOL[:, :2]) for x in (0, 1)
    )
    assert with_shrinkage(before, 1) == after


def test_too_few_simulations_are_infinitely_noisy():
    assert loglik_sd(OBSERVED, POOL, D) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: choose_n_sims(OBSERVED, POOL[:30]), "pool of 30 simulations is too small"),
        (lambda: choose_n_sims(OBSERVED, POOL, target_sd=0), "above 0"),
        (lambda: loglik_sd(OBSERVED, POOL, 2.5), "whole number of at least 2"),
        (lambda: choose_shrinkage(OBSERVED, POOL, 5, target_sd=0.1), "even at shrinkage 1"),
    ],
)
def test_impossible_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()
