import numpy as np
import pytest
from scipy import stats

import pymc_synlik as sl


@pytest.mark.parametrize(
    "law",
    [stats.lognorm(0.5), stats.lognorm(1.5), stats.chi2(3), stats.t(2), stats.gumbel_l()],
    ids=lambda law: law.dist.name,
)
def test_it_removes_most_of_the_divergence_from_the_true_density(law):
    pilot, simulated = law.rvs((2, 2000, 1), random_state=np.random.default_rng(0))
    points = law.ppf((np.arange(200) + 0.5) / 200)

    def divergence(estimator):
        return np.mean(
            law.logpdf(points) - [sl.synthetic_loglik(s, simulated, estimator) for s in points]
        )

    assert abs(divergence(sl.Transformed().fit(pilot))) < min(0.03, divergence(None) / 4)


def test_normal_binary_and_rare_statistics_are_only_rescaled():
    rng = np.random.default_rng(1)
    normal = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    pilot = np.column_stack([normal, rng.random(1000) < 0.3, np.arange(1000) == 7])
    simulated = rng.normal(size=(30, 3))
    value = sl.synthetic_loglik([1, 2, 3], simulated, sl.Transformed().fit(pilot))
    assert value == pytest.approx(sl.synthetic_loglik([1, 2, 3], simulated))


@pytest.mark.parametrize("scale", [-1e100, -1.0, 1e100])
def test_simulations_outside_the_pilots_range_are_usable(scale):
    pilot = np.random.default_rng(2).lognormal(size=(500, 2))
    simulated = scale * pilot[:50]
    assert np.isfinite(sl.synthetic_loglik(simulated[0], simulated, sl.Transformed().fit(pilot)))


def test_it_wraps_only_estimators():
    with pytest.raises(TypeError, match=r"Expected an sl\.Estimator"):
        sl.Transformed("gaussian")
