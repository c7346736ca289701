import numpy as np
import pytest

from pymc_synlik.numerics.clusters import emptiest_angles, separate_modes, unwrapped


@pytest.mark.parametrize(
    "law", ["normal", "uniform", "exponential", "standard_cauchy", "lognormal"]
)
def test_one_mode_is_never_cut(law):
    rng = np.random.default_rng(0)
    for n in (60, 300, 3000) * 10:
        assert not separate_modes(getattr(rng, law)(size=(n, 3))).any()


def test_modes_of_any_weight_and_units_are_parted():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 1000, p=[0.6, 0.3, 0.1])
    centres = np.array([[0, 0], [12, 0], [12, 12]])
    labels = separate_modes((centres[truth] + rng.standard_normal((1000, 2))) * [1e-9, 1e9])
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == 3


def test_angles_are_cut_open_where_there_are_none():
    angles = np.random.default_rng(0).vonmises([np.pi, 0.3], 100, (2000, 2))
    assert unwrapped(angles, emptiest_angles(angles)).std(axis=0) == pytest.approx(0.1, rel=0.06)
