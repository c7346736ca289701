import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import pymc_synlik as sl


@pytest.mark.parametrize("seed", range(10))
def test_scalars_match_scipy(seed):
    rng = np.random.default_rng(seed)
    x, y = (1e7 + rng.normal(size=rng.integers(1, 60)).round(1) for _ in range(2))
    assert sl.Energy()(x, y) == pytest.approx(stats.energy_distance(x, y))


@pytest.mark.parametrize("q", [2, 5])
def test_rows_match_the_direct_sum(q):
    rng = np.random.default_rng(q)
    x, y = 1e7 + rng.normal(size=(40, q)), 1e7 + rng.exponential(size=(1100, q))
    expected = 2 * cdist(x, y).mean() - cdist(x, x).mean() - cdist(y, y).mean()
    assert sl.Energy()(x, y) ** 2 == pytest.approx(expected, rel=1e-12)
