import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_synlik as sl
from pymc_synlik.results.groups import settings_of


def test_matches_the_exact_posterior(sequential, normal, agrees):
    idata = sequential(2000, 60_000, model=normal())
    agrees(idata, "theta", 0.9996, 0.1, slack=0.02)
    assert settings_of(idata.abc)["stopped"] == "budget"
    assert idata.abc["kish_ess"] > 1200
    np.testing.assert_allclose(1 / idata.abc["root"], [0.1, (2 / 99) ** 0.5], rtol=0.15)


def test_keeps_two_narrow_modes_at_equal_weight(sequential, model, observe):
    theta = pm.Normal("theta", 0, 3, shape=3)
    observe(pt.stack([theta[0] ** 2, theta[1], theta[2]]), [4, 1, 1], sd=0.05)
    idata = sequential(1000, 60_000)
    first = idata.posterior["theta"].values[0, :, 0]
    assert np.mean(first > 0) == pytest.approx(0.5, abs=2 / float(idata.abc["kish_ess"]) ** 0.5)
    assert np.abs(first).std() == pytest.approx(0.05 / 4, rel=0.2)


def test_the_scale_follows_the_fit(sequential, model):
    simulate = sl.batched(lambda rng, t, size: np.exp(t + 0.05 * rng.standard_normal(size)))
    sl.SyntheticLikelihood("y", simulate, pm.Normal("t", 0, 5, shape=2), observed=np.exp([-4, 4]))
    idata = sequential(500, 40_000)
    np.testing.assert_allclose(1 / idata.abc["root"], 0.05 * np.exp([-4, 4]), rtol=0.35)
    np.testing.assert_allclose(idata.posterior["t"].std("draw")[0], 0.05, rtol=0.17)


@pytest.mark.parametrize("distance", ["scaled", "euclidean"])
def test_stops_when_the_tolerance_stalls(sequential, normal, distance):
    with pytest.warns(UserWarning, match="stalled"):
        idata = sequential(1000, 500_000, distance, model=normal(3))
    epsilon_star = 2 * float(idata.abc["root"][1])
    assert settings_of(idata.abc)["stopped"] == "stalled"
    assert float(idata.abc["tolerance"]) == pytest.approx(epsilon_star, rel=0.1)
    assert idata.abc["n_simulations"] < 50_000
    assert idata.posterior.sizes["draw"] == 1000
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=0.08)


def test_many_statistics_are_no_stall(sequential, model, observe):
    observe(pm.Normal("theta") * np.ones(40), np.random.default_rng(0).normal(size=40))
    assert settings_of(sequential(200, 40_000).abc)["stopped"] == "budget"


def test_stops_at_a_tolerance(sequential, normal):
    idata = sequential(200, 100_000, tolerance=1, model=normal())
    assert settings_of(idata.abc)["stopped"] == "tolerance"
    assert idata.abc["generation_tolerance"][-2] > 1 >= idata.abc["tolerance"]
