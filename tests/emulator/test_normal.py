import numpy as np
from scipy import stats

from pymc_synlik.emulator.normal import Emulator


def test_it_learns_a_mean_a_spread_and_a_correlation_that_move():
    def law(a):
        sd, rho = np.exp(0.3 * a), 0.4 * a
        return stats.multivariate_normal([a**2, -a], [[sd**2, rho * sd], [rho * sd, 1 + rho**2]])

    rng = np.random.default_rng(0)
    a, (u, v) = rng.uniform(-1.5, 1.5, 20_000), rng.standard_normal((2, 20_000))
    rows = np.column_stack([a**2 + np.exp(0.3 * a) * u, -a + 0.4 * a * u + v])
    emulator, points, observed = Emulator(a[:, None], rows, 4), np.linspace(-1, 1, 9), [1.0, 0.5]
    exact = np.array([law(x).logpdf(observed) for x in points])
    assert np.ptp(emulator.loglik(points[:, None], np.array(observed)) - exact) < 0.1
