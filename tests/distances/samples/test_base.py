"""What every distance between samples must do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import pymc_synlik as sl


def laplace(a, b):
    return np.exp(-cdist(a, b))


ANY_COLUMNS = [sl.MMD(), sl.MMD("equality"), sl.MMD(laplace), sl.Energy(), sl.Wasserstein()]
CASES = [(d, shape) for d in ANY_COLUMNS for shape in [(), (2,)]] + [(sl.MMD(np.eye(5)), ())]
each = pytest.mark.parametrize(("distance", "columns"), CASES)


@each
def test_a_batch_skips_gaps_and_marks_failures(distance, columns):
    rng = np.random.default_rng(0)
    x, batch = rng.integers(5, size=(20, *columns)), 1.0 * rng.integers(5, size=(6, 9, *columns))
    expected = [distance(x, y) for y in (batch[0], batch[1, 1:], batch[2, :-1], batch[3, 3:])]
    batch[1].flat[0] = batch[2, -1] = batch[3, :3] = batch[4] = np.nan
    batch[5, 0] = np.inf
    before = batch.copy()
    bound = pickle.loads(pickle.dumps(distance.to(np.insert(x * 1.0, 3, np.nan, axis=0))))
    assert_allclose(bound(batch), [*expected, np.nan, np.nan])
    assert_array_equal(batch, before)
    assert bound(batch[:0]).shape == (0,)
    assert np.isnan(bound(batch[:, :0])).all()


@each
def test_only_the_empirical_law_matters(distance, columns):
    rng = np.random.default_rng(1)
    x, y = rng.integers(5, size=(2, 30, *columns))
    pooled = rng.permutation(np.repeat(y, 40, axis=0))
    assert distance(x, pooled) == pytest.approx(distance(x, y))
    assert 0 <= distance(y, pooled) < 1e-7 < distance(x, y)


@each
def test_a_distance_is_a_value(distance, columns):
    assert {distance} == {pickle.loads(pickle.dumps(distance))}
    with pytest.raises(AttributeError):
        distance.name = "other"


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([], [1], "no row"),
        ([1, np.inf], [1], "infinite"),
        (np.ones((2, 2, 2)), [1], r"Expected \(n,\) or \(n, q\)"),
        (np.ones((3, 2)), [1, 2], "2 column"),
    ],
)
def test_bad_samples_are_explained(x, y, message):
    with pytest.raises(ValueError, match=message):
        sl.Energy()(x, y)
