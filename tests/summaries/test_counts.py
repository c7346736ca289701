import numpy as np
from numpy.testing import assert_allclose

from pymc_synlik import summaries as ss


def test_the_last_category_is_dropped_to_keep_full_rank():
    data = np.random.default_rng(0).integers(4, size=(50, 30))
    expected = np.array([np.bincount(y, minlength=4) for y in data]) / 30
    assert_allclose(ss.frequencies(range(4), keep_all=True).batch(data), expected)
    assert_allclose(ss.frequencies(range(4)).batch(data), expected[:, :3])


def test_unlisted_values_count_in_the_total_and_gaps_do_not():
    assert ss.frequencies([1, 2])([1, 2, 7, 7, np.nan]) == {"frequency_1": 0.25}


def test_bins_match_numpy_and_lose_no_value():
    y = np.append(np.random.default_rng(0).integers(-4, 9, 200) / 2, [np.inf, -np.inf])
    expected = np.histogram(y.clip(-1, 3), [-1, 0, 0.5, 3])[0] / len(y)
    assert_allclose(ss.bin_frequencies([-1, 0, 0.5, 3], keep_all=True).batch(y[None])[0], expected)
    assert_allclose(ss.bin_frequencies([-1, 0, 0.5, 3]).batch(y[None])[0], expected[:2])
