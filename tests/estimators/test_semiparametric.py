import numpy as np
import pytest
from scipy.stats import norm

import pymc_synlik as sl


@pytest.mark.parametrize("gap", [-1e5, -37.0, 20.0, 37.0, 1e5])
def test_far_tails_match_the_closed_form_for_two_simulations(gap):
    # Only the nearer kernel counts, and the fully shrunk copula is independence.
    bandwidth = 0.9 * 0.5 / 1.34 * 2**-0.2
    s = (gap > 0) + gap * bandwidth
    value = sl.synthetic_loglik([s, s], [[0, 1], [1, 0]], sl.Semiparametric(1))
    assert value == pytest.approx(2 * (norm.logpdf(gap) - np.log(2 * bandwidth)), rel=1e-12)


def test_the_copula_is_smooth_where_tail_probabilities_underflow():
    simulated = np.random.default_rng(0).normal(size=(30, 2)) @ [[1, 0.7], [0, 0.7]]
    values = [sl.synthetic_loglik([s, 0], simulated, sl.Semiparametric()) for s in range(8, 40)]
    curvature = np.diff(values, 2)
    np.testing.assert_allclose(curvature, curvature[-1], rtol=0.01)


def test_a_statistic_whose_quartiles_coincide_has_a_bandwidth():
    simulated = np.array([0.0] * 9 + [1.0])
    expected = norm.pdf(0.2, simulated, 0.9 * simulated.std(ddof=1) * 10**-0.2).mean()
    assert sl.synthetic_loglik(0.2, simulated, sl.Semiparametric()) == pytest.approx(
        np.log(expected)
    )
