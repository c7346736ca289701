import numpy as np
import pytest

from pymc_synlik.distances.summaries import Quadratic
from pymc_synlik.search.binding_function import BindingFunction, Box
from pymc_synlik.search.minimise import Effort, Search
from pymc_synlik.search.objectives import MeanDistance


def test_it_finds_all_four_minima_of_himmelblaus_function():
    def simulate(theta, n):
        x, y = theta
        return np.array([[x**2 + y, x + y**2]])

    binding = BindingFunction(
        simulate, Box(np.full(2, -5.0), np.full(2, 5.0), np.zeros(2, bool)), exact=True
    )
    none, rng = np.empty((0, 2)), np.random.default_rng(0)
    objective = MeanDistance(Quadratic("euclidean", np.array([11.0, 7]), np.ones(2)))
    found = Search(binding, Effort(512, 1, 24, 1), none, none, rng).minimise(objective, 1)
    assert found.theta == pytest.approx([-3.779310, -3.283186], abs=1e-5)
    others = [[-2.805118, 3.131312], [3, 2], [3.584428, -1.848126]]
    np.testing.assert_allclose(found.others, others, atol=1e-5)
