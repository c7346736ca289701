import numpy as np
from scipy.stats import multivariate_normal

import pymc_synlik as sl


def test_it_averages_to_the_true_density():
    rng, repeats = np.random.default_rng(0), 40_000
    law = multivariate_normal(np.arange(8), np.eye(8) + 0.5)
    observed = law.mean + 0.5 * (-1) ** np.arange(8)
    batches = law.rvs((repeats, 12), random_state=rng)
    ratios = np.exp([sl.Unbiased().log_density(observed, x) for x in batches]) / law.pdf(observed)
    error = ratios.std() / np.sqrt(repeats)
    assert error < 0.02
    assert abs(ratios.mean() - 1) < 4 * error


def test_it_needs_more_than_d_plus_three_simulations():
    simulated = np.random.default_rng(1).normal(size=(6, 2))
    assert np.isfinite(sl.synthetic_loglik(simulated.mean(0), simulated, sl.Unbiased()))
    assert "d + 3" in sl.synthetic_loglik([0, 0], simulated[:5], sl.Unbiased()).reason
