import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

from pymc_synlik.numerics import regression

REFERENCE = json.loads((Path(__file__).parents[1] / "data/abc_regression.json").read_text())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("case", REFERENCE["adjusted"], ids=lambda case: case["transform"])
def test_linear_adjustment_matches_r(case):
    inputs, rejection = REFERENCE["inputs"], REFERENCE["rejection"]
    x, y = (np.array(inputs[name])[rejection["accepted_index0"]] for name in ("sumstat", "param"))
    target, high = np.array(inputs["target"]), np.array(inputs["logit_bounds"])[:, 1]
    forward, backward = {
        "none": (np.array, np.array),
        "log": (np.log, np.exp),
        "logit": (lambda v: logit(v / high), lambda v: expit(v) * high),
    }[case["transform"]]
    weights = regression.kernel_weights(np.linalg.norm((x - target) / rejection["mad"], axis=1))
    np.testing.assert_allclose(weights, rejection["weights"], atol=1e-9)
    fit = regression.linear(x, forward(y), weights)
    moved = backward(regression.adjusted(fit, x, forward(y), target))
    np.testing.assert_allclose(moved, case["r_abc"], atol=1e-9)


@pytest.mark.parametrize("method", [regression.linear, regression.nonlinear])
def test_units_twins_and_constants_change_nothing(method, rng):
    x, weights = rng.normal(size=(300, 1)), rng.random(300)
    y = 2 * x + rng.normal(size=(300, 1))
    padded = np.hstack([1e9 * x, 3 - x, np.full_like(x, 0.1)])
    moved = regression.adjusted(method(padded, y, weights), padded, y, np.array([[0, 3, 0.1]]))
    plain = regression.adjusted(regression.linear(x, y, weights), x, y, np.zeros(1))
    assert np.std(moved - plain) < (1e-12 if method is regression.linear else 0.15)


def test_nonlinear_follows_a_curve(rng):
    x = rng.uniform(-2, 2, (2000, 1))
    y = x**2 + 0.1 * rng.normal(size=x.shape)
    moved = regression.adjusted(regression.nonlinear(x, y, np.ones(2000)), x, y, np.ones((1, 1)))
    assert moved.mean() == pytest.approx(1, abs=0.03)
    assert moved.std() == pytest.approx(0.1, rel=0.1)


def test_variance_correction_gives_the_spread_at_the_target(rng):
    x, weights = rng.uniform(-1, 1, (5000, 1)), np.ones(5000)
    y = x + np.exp(x) * rng.normal(size=x.shape)
    moved = regression.adjusted(regression.linear(x, y, weights), x, y, np.array([-0.5]), weights)
    assert moved.std() == pytest.approx(np.exp(-0.5), rel=0.07)


@pytest.mark.parametrize("distances", [[0, 0, 0], [2, 2, 2], [0, *[1] * 20]])
def test_tied_distances_weigh_the_same(distances):
    assert (regression.kernel_weights(np.array(distances, float)) == 1).all()


def test_extrapolation_sees_across_a_correlation(rng):
    x = rng.normal(size=(500, 1)) + 0.01 * rng.normal(size=(500, 2))
    inside, outside = np.array([0.5, 0.5]), np.array([0.5, -0.5])
    assert regression.extrapolation(x, np.ones(500), inside) < 1
    assert regression.extrapolation(x, np.ones(500), outside) > 1
