import numpy as np
import pytest
from scipy import stats

from pymc_synlik.numerics.mixture import Mixture

MEANS = np.array([[-2.0, 0.0], [1.5, 1.0]])
COVS = np.array([[[1.0, 0.6], [0.6, 1.0]], [[0.3, -0.1], [-0.1, 2.0]]])
MIXTURE = Mixture.of(np.array([0.3, 0.7]), MEANS, COVS, 6)


def overrelaxed(rho, n=20_000):
    rng = np.random.default_rng(0)
    before = MIXTURE.draw(n, rng)
    pairs = zip(before, MIXTURE.randomness(n, rng), strict=True)
    after, ratios = zip(*(MIXTURE.overrelax(x, rho, numbers) for x, numbers in pairs), strict=True)
    return before, np.array(after), np.array(ratios)


def test_the_density_is_scipys():
    x = np.random.default_rng(0).normal(0, 3, (20, 2))
    first, second = (stats.multivariate_t(MEANS[k], COVS[k], df=6).pdf(x) for k in range(2))
    np.testing.assert_allclose(MIXTURE.logpdf(x), np.log(0.3 * first + 0.7 * second))


@pytest.mark.parametrize("rho", [-0.7, 0, 0.9])
def test_overrelaxation_keeps_the_law(rho):
    before, after, ratios = overrelaxed(rho)
    for j in range(2):
        first, second = (stats.t(6, MEANS[k, j], np.sqrt(COVS[k, j, j])) for k in range(2))
        uniform = 0.3 * first.cdf(after[:, j]) + 0.7 * second.cdf(after[:, j])
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4
    np.testing.assert_allclose(ratios, MIXTURE.logpdf(before) - MIXTURE.logpdf(after), atol=1e-10)


def test_overrelaxation_is_reversible():
    """Between any two cells, as many points go one way as the other (Bowker's test)."""
    before, after, _ = overrelaxed(-0.7)
    cells = [
        3 * np.digitize(x[:, 0], [-1, 1.5]) + np.digitize(x[:, 1], [0, 1.5])
        for x in (before, after)
    ]
    flows = np.histogram2d(*cells, bins=np.arange(10))[0]
    forth, back = flows[np.triu_indices(9, 1)], flows.T[np.triu_indices(9, 1)]
    assert stats.chi2.sf(((forth - back) ** 2 / (forth + back)).sum(), len(forth)) > 1e-4
