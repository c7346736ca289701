import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_synlik as sl


@pytest.mark.parametrize("variance", [False, True])
@pytest.mark.parametrize("adjust", ["linear", "nonlinear", "robust"])
def test_each_adjustment_gives_the_exact_posterior(rejection, normal, agrees, adjust, variance):
    idata = rejection(2000, 25_000, adjust=adjust, adjust_variance=variance, model=normal())
    assert idata.unadjusted_posterior["theta"].std() > 0.3
    agrees(idata, "theta", 0.9996, 0.1, slack=0.06)
    assert float(idata.abc_adjustment["beta"][0, 0]) == pytest.approx(1, abs=0.04)


def test_adjusting_a_sequential_run(sequential, normal, agrees):
    agrees(sequential(1000, 6000, adjust="linear", model=normal()), "theta", 0.9996, 0.1)


@pytest.fixture
def tilted(model, observe):
    """b(θ) = (θ, θ) and s = (4, −2), so θ* = 1. The first statistic is much the noisier.

    The regression therefore relies on the second, and moves θ* to about −2, outside the support.
    """
    theta = pm.Uniform("theta", 0, 3)
    observe(pt.stack([theta, theta]), [4, -2], sd=np.array([0.1, 0.01]))


def test_linear_leaves_theta_star_and_says_so(rejection, tilted):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        idata = rejection(500, 30_000, "euclidean", "linear")
    assert any("extrapolates" in str(w.message) for w in caught)
    found = idata.abc_adjustment
    assert float(found["pseudo_true"][0]) == pytest.approx(1, abs=0.03)
    assert float(found["adjusted_pseudo_true"].sel(scale="raw")[0]) == pytest.approx(-1.94, abs=0.4)
    assert found["leaves_support"]
    assert 0 < found["adjusted_pseudo_true"].sel(scale="unconstrained") < 0.5
    assert idata.posterior["theta"].min() > 0


def test_the_raw_scale_reports_draws_outside_the_support(rejection, tilted):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        idata = rejection(500, 30_000, "euclidean", "linear", adjust_scale="raw")
    assert any("100.0% of the draws out of the prior's support" in str(w.message) for w in caught)
    assert idata.posterior["theta"].max() < 0


def test_robust_stays_on_theta_star(rejection, tilted):
    idata = rejection(500, 30_000, "euclidean", "robust", adjust_scale="raw")
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=0.02)
    assert not idata.abc_adjustment["leaves_support"]


def test_robust_finds_theta_star_when_rejection_is_diffuse(rejection, normal):
    idata = rejection(250, 25_000, "mad", "robust", model=normal(3))
    assert idata.unadjusted_posterior["theta"].std() > 3
    assert float(idata.abc_adjustment["pseudo_true"][0]) == pytest.approx(1, abs=0.03)
    # The variance's slope has an error of 0.14, and the draws are moved 0.4 along it.
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=4 * 0.14 * 0.4)


def test_robust_says_when_theta_star_is_not_unique(rejection, model, observe):
    observe(pm.Uniform("theta", -2, 2) ** 2, 1, sd=0.1)
    with pytest.warns(UserWarning, match="not unique"):
        rejection(100, 20_000, adjust="robust")


def test_collapse_is_reported(rejection, model, observe):
    theta = pm.Normal("theta")
    observe(pt.stack([theta, 0]), [0, 0], sd=np.array([0, 1]))
    with pytest.warns(UserWarning, match="collapses theta"):
        rejection(100, 3000, "euclidean", "linear")


def test_collinear_statistics_and_a_discrete_variable(rejection, model):
    k, x = pm.Bernoulli("k", 0.5), pm.Normal("x")
    simulate = sl.batched(lambda rng, mean, size: rng.normal(mean[:, None], 1, size))
    summary = sl.batched(lambda y: np.hstack([y, 1 - y, np.ones_like(y)]))
    sl.SyntheticLikelihood("y", simulate, x + k, summary=summary, observed=[1.5])
    idata = rejection(4000, 40_000, adjust="linear")
    assert idata.posterior["k"].equals(idata.unadjusted_posterior["k"])
    for value in (0, 1):
        draws = idata.posterior["x"].where(idata.posterior["k"] == value)
        assert float(draws.mean()) == pytest.approx((1.5 - value) / 2, abs=0.075)


def test_draws_keep_to_a_simplex_and_a_potential(rejection, model, observe):
    p = pm.Dirichlet("p", np.ones(3))
    pm.Potential("first_is_less", pt.switch(p[0] < p[1], 0, -np.inf))
    observe(p, [0.3, 0.4, 0.3], sd=0.04)
    draws = rejection(500, 10_000, adjust="linear").posterior["p"].values[0]
    np.testing.assert_allclose(draws.sum(axis=1), 1)
    assert (draws[:, 0] < draws[:, 1]).all()


@pytest.mark.parametrize("scale", ["unconstrained", "raw"])
def test_an_angle_is_adjusted_on_the_circle(rejection, model, observe, scale):
    a = pm.VonMises("a", 0, 0.1)
    observe(pt.stack([pt.cos(a), pt.sin(a)]), [np.cos(3.12), np.sin(3.12)], sd=0.058)
    draws = rejection(2000, 30_000, adjust="linear", adjust_scale=scale).posterior["a"].values
    assert np.abs(draws).max() <= np.pi
    assert (draws % (2 * np.pi)).mean() == pytest.approx(3.12, abs=0.01)
    assert (draws % (2 * np.pi)).std() == pytest.approx(0.058, rel=0.08)


@pytest.mark.parametrize("adjust", ["linear", "nonlinear"])
def test_each_mode_is_adjusted_on_its_own(rejection, model, toy, adjust):
    toy(pm.Normal("a") ** 2, 1)
    draws = rejection(2000, 20_000, adjust=adjust, adjust_variance=True).posterior["a"].values
    for mode in (draws[draws > 0], -draws[draws < 0]):
        assert (mode.mean(), mode.std()) == pytest.approx((0.994, 0.05), abs=0.007)
