import numpy as np

from pymc_synlik.distances.summaries import Quadratic
from pymc_synlik.search.objectives import LeastSquares, MeanDistance


def test_bounded_steps_meet_the_conditions_for_a_minimum():
    rng = np.random.default_rng(0)
    for _ in range(600):
        slope = rng.standard_normal((12, 10)) @ rng.standard_normal((10, 10))
        residual = 10 * rng.standard_normal(12)
        step = LeastSquares(residual, slope).solve(-np.ones(10), np.ones(10))
        gradient = slope.T @ (residual + slope @ step)
        assert np.abs(np.clip(step - gradient, -1, 1) - step).max() < 1e-3


def test_convexity_follows_the_weights_and_not_the_name():
    for name in ("weighted", "abc", "scaled"):
        assert MeanDistance(Quadratic(name, np.zeros(2), np.array([1.0, 2]))).is_strictly_convex
        assert not MeanDistance(Quadratic(name, np.zeros(2), np.array([1.0, 0]))).is_strictly_convex
