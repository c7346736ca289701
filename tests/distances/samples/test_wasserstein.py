import numpy as np
import pytest
from scipy import stats

import pymc_synlik as sl


@pytest.mark.parametrize("seed", range(10))
def test_scalars_match_scipy_and_the_matching_by_rank(seed):
    rng = np.random.default_rng(seed)
    x, y = (np.sort(rng.normal(size=rng.integers(1, 60)).round(1)) for _ in range(2))
    assert sl.Wasserstein()(x, y[::-1]) == pytest.approx(stats.wasserstein_distance(x, y))
    gaps = np.abs(np.repeat(x, len(y)) - np.repeat(y, len(x)))
    for p in (2, 3.5):
        assert sl.Wasserstein(p)(x[::-1], y) == pytest.approx(np.mean(gaps**p) ** (1 / p))


def test_the_sliced_distance_of_a_shift():
    x, shift = np.random.default_rng(0).normal(size=(30, 3)), np.array([1, -2, 2])
    assert sl.Wasserstein(2)(x, x + shift) == pytest.approx(3 / np.sqrt(3))


def test_slicing_sees_dependence_and_stays_below_the_exact_distance():
    z = np.linspace(-1, 1, 15)
    x, y = np.c_[z, z], np.c_[z, -z]
    assert 0.2 < sl.Wasserstein()(x, y) < stats.wasserstein_distance_nd(x, y)


@pytest.mark.parametrize("options", [{"p": 0.5}, {"p": np.inf}, {"n_directions": 0}])
def test_bad_options_are_explained(options):
    with pytest.raises(ValueError, match="Expected"):
        sl.Wasserstein(**options)
