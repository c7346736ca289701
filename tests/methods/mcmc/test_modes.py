import numpy as np
from scipy import stats

from pymc_synlik.methods.mcmc.modes import find_modes


def test_it_finds_two_modes_with_their_covariances():
    means, covs = [[-4, 0], [4, 1]], [np.diag([0.1, 0.4]), np.array([[0.3, 0.2], [0.2, 0.3]])]
    laws = list(map(stats.multivariate_normal, means, covs))

    def density(x):
        return float(np.logaddexp(*(law.logpdf(x) for law in laws)))

    rng = np.random.default_rng(0)
    starts = rng.normal(0, 4, (40, 2))
    modes = find_modes(density, starts, np.array(list(map(density, starts))), np.full(2, 4.0), rng)
    modes.sort(key=lambda mode: mode.mean[0])
    np.testing.assert_allclose([mode.mean for mode in modes], means, atol=1e-3)
    np.testing.assert_allclose([mode.cov for mode in modes], covs, atol=1e-3)
