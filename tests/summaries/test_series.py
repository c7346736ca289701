import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_synlik import summaries as ss


@pytest.mark.parametrize("shift", [0, 1e7])
@pytest.mark.parametrize("gaps", [[], [0, 17, 18]])
def test_autocovariances_match_numpy(shift, gaps):
    y = shift + np.random.default_rng(0).normal(size=200)
    y[gaps] = np.nan
    z = np.nan_to_num(y - shift - np.nanmean(y - shift))
    c = np.correlate(z, z, "full")[199:203] / (200 - len(gaps))
    assert_allclose(ss.autocovariances(range(4)).batch(y[None])[0], c, atol=1e-9)
    assert_allclose(ss.autocorrelations(3).batch(y[None])[0], c[1:] / c[0], atol=1e-9)


def test_without_demeaning():
    assert ss.autocovariances(1, demean=False)([1, 2, 5]) == {"autocovariance_1": 4}


@pytest.mark.parametrize("y", [[1], [1, np.nan, 2], [0.1] * 50])
def test_no_pair_or_no_spread_gives_nan(y):
    assert np.isnan(ss.autocorrelations(1)(y)["autocorrelation_1"])


def test_points_keep_their_positions_across_gaps():
    assert ss.points([2, -3])([4, np.nan, 6]) == {"point_2": 6, "point_-3": 4}
