"""Whitening, weights, tempering and NumPy's state, each against a known value."""

import numpy as np
import pytest
from scipy import stats

from pymc_synlik.numerics.clusters import partition
from pymc_synlik.numerics.mixture import Mixture, on_clusters
from pymc_synlik.numerics.numpy_internals import state_words
from pymc_synlik.numerics.tempering import anneal
from pymc_synlik.numerics.weights import kish_ess, systematic_resampling, tempered_weights
from pymc_synlik.numerics.whitening import Whitening


@pytest.mark.parametrize("seed", range(10))
def test_whitening_gives_the_identity_in_any_units_and_drops_what_repeats(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 3))
    rows = np.column_stack([x, x[:, 0] - x[:, 1], np.ones(200)]) * 10.0 ** rng.integers(-9, 9, 5)
    weights = rng.exponential(size=200)
    white = Whitening.of(rows, weights)(rows)
    np.testing.assert_allclose(np.cov(white.T, aweights=weights, ddof=0), np.eye(3), atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_systematic_resampling_gives_each_row_its_share_to_within_one(seed):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=50) ** 3 * (rng.random(50) < 0.8)
    counts = np.bincount(systematic_resampling(weights, rng), minlength=50)
    assert np.abs(counts - 50 * weights / weights.sum()).max() < 1


def test_tempering_stops_at_the_effective_size():
    logs = 10 * np.random.default_rng(0).standard_normal(10_000)
    # Lognormal weights of log sd σ keep the share exp(−σ²), and a step doubles σ².
    assert 5000 <= kish_ess(tempered_weights(logs, 5000)) < 10_000 * 0.5**0.5
    assert kish_ess(tempered_weights(logs / 100, 5000)) == pytest.approx(9900, rel=0.002)


def test_annealing_reaches_two_narrow_modes_at_their_weights():
    def ends(x, is_at_goal):
        modes = [np.log(w) + stats.norm.logpdf(x[:, 0], m, 0.1) for w, m in ((0.3, -3), (0.7, 3))]
        return np.array([stats.norm.logpdf(x[:, 0], 0, 5), np.logaddexp(*modes)])

    rng = np.random.default_rng(0)
    draws = anneal(rng.normal(0, 5, (4000, 1)), ends, rng)[:, 0]
    assert np.mean(draws > 0) == pytest.approx(0.7, abs=0.05)
    assert np.abs(draws).std() == pytest.approx(0.1, rel=0.08)


def test_a_nudge_keeps_the_mixture_s_law():
    rng = np.random.default_rng(0)
    mixture = Mixture.of(np.array([0.3, 0.7]), [[-1.0], [2.0]], np.array([[[1.0]], [[0.2]]]), df=5)
    start = moved = mixture.draw(20_000, rng)
    for _ in range(10):
        moved = mixture.nudge(moved, 0.8, rng)
    assert stats.ks_2samp(moved[:, 0], mixture.draw(20_000, rng)[:, 0]).pvalue > 0.001
    assert np.corrcoef(moved[:, 0], start[:, 0])[0, 1] < 0.9


def test_a_partition_parts_modes_and_leaves_a_normal_law_whole():
    rng = np.random.default_rng(0)
    points, is_moved = rng.standard_normal((1000, 3)), rng.random(1000) < 0.2
    assert not partition(points).any()
    assert abs(np.corrcoef(partition(points + 20 * is_moved[:, None]), is_moved)[0, 1]) > 0.98


def test_a_mixture_on_clusters_has_the_density_of_its_points():
    rng = np.random.default_rng(0)
    x = rng.choice([-5, 5], 2000)[:, None] + 0.5 * rng.standard_normal((2000, 1))
    exact = np.log(0.5) + stats.norm.logpdf(abs(x[:, 0]), 5, 0.5)
    assert abs(np.mean(on_clusters(x, np.ones(2000), 50, rng).logpdf(x) - exact)) < 0.05


def test_the_state_of_sfc64_lies_where_it_is_written():
    generator = np.random.SFC64(0)
    state_words(generator)[:] = [1, 2, 3, 4, 0]
    assert generator.state["state"]["state"].tolist() == [1, 2, 3, 4], "NumPy moved SFC64's state"
    assert not generator.state["has_uint32"]
