"""Draws in batches, for priors whose variables depend on one another."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_synlik.model.prior import Prior


def random_scale():
    tau = pm.Uniform("tau", 1, 2)
    pm.Normal("x", 0, tau, shape=3)
    return lambda v: v["x"] / v["tau"][:, None]


def two_random_indices():
    k = pm.Categorical("k", [0.5, 0.5])
    j = pm.Categorical("j", pt.as_tensor([[0.9, 0.1], [0.2, 0.8]])[k])
    pm.Normal("x", pt.as_tensor([10.0, 20.0])[j])
    return lambda v: v["x"] - 10 * (1 + v["j"])


def vector_of_means():
    mu = pm.Normal("mu", 0, 10, shape=2)
    pm.MvNormal("x", mu, np.eye(2), shape=(3, 2))
    return lambda v: v["x"] - v["mu"][:, None]


@pytest.mark.parametrize("declare", [random_scale, two_random_indices, vector_of_means])
def test_each_draw_follows_its_own_parents(declare):
    with pm.Model() as model:
        standardise = declare()
    prior = Prior(model)
    z = standardise(prior.values(prior.draw(4000, np.random.default_rng(0))))
    assert prior.draws_in_batches
    np.testing.assert_allclose(z.std(axis=0), 1, atol=4 / 8000**0.5)
