import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_synlik as sl
from pymc_synlik.methods.emulation.surrogate import FINE_SIZE

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_near(draws, mean, sd):
    assert abs(float(draws.mean()) - mean) < 0.2 * sd
    assert float(draws.std()) == pytest.approx(sd, rel=0.15)


def on_grid(grid, density):
    mean = np.average(grid, weights=density)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=density))


def test_ten_parameters_under_vague_priors():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((12, 10)) * np.geomspace(0.1, 10, 10)
    observed = design @ rng.normal(0, 20, 10) + rng.standard_normal(12)
    simulate = sl.batched(lambda rng, theta, size: theta @ design.T + rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood(
            "y", simulate, pm.Normal("theta", 0, 1000, shape=10), observed=observed
        )
        draws = sl.sample_emulated(20_000, **QUIET).posterior["theta"]
    cov = np.linalg.inv(design.T @ design + np.eye(10) / 1000**2)
    for j, mean in enumerate(cov @ design.T @ observed):
        assert_near(draws[..., j], mean, np.sqrt(cov[j, j]))


def test_a_moving_variance_failures_and_an_ordinary_term():
    calls = []

    def simulate(rng, sigma, size):
        calls.append(sigma)
        return np.nan if rng.random() < sigma / 5 else rng.normal(0, sigma, size)

    with pm.Model():
        sigma = pm.Uniform("sigma", 0.3, 4)
        sl.SyntheticLikelihood("y", simulate, sigma, observed=[1.0, -2.0, 2.0, 0.5])
        pm.Normal("z", sigma, 1, observed=2.5)
        idata = sl.sample_emulated(10_000, **QUIET)
        assert len(calls) == idata.emulator["n_simulations"] <= 10_000
        calls.clear()
        sl.diagnose(idata, **QUIET)
        assert len(calls) == idata.diagnosis["n_simulations"] == 0
        sl.diagnose(idata, budget=2500, **QUIET)
    assert 0 < len(calls) == idata.diagnosis["n_simulations"] <= 2500
    assert "passed its check" in str(sl.report(idata))
    grid = np.linspace(0.3, 4, 1000)
    density = stats.norm.pdf([[1], [-2], [2], [0.5]], 0, grid).prod(axis=0) * (1 - grid / 5)
    assert_near(idata.posterior["sigma"], *on_grid(grid, density * stats.norm.pdf(2.5, grid)))


def test_a_hierarchy_of_terms():
    means = np.array([-1.0, 0.5, 2.0])
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 10), 1, shape=3)
        for g, mean in enumerate(means):
            sl.SyntheticLikelihood(f"y{g}", sl.examples.normal.simulator, theta[g], observed=[mean])
        posterior = sl.sample_emulated(5000, **QUIET).posterior
    assert_near(posterior["mu"], 0.75 / 1.51, 1.51**-0.5)


def test_two_modes(noisy):
    draws = sl.sample_emulated(
        5000, model=noisy(lambda t: [t**2], [4], [(-5, 5)]), **QUIET
    ).posterior["t0"]
    assert float((draws > 0).mean()) == pytest.approx(0.5, abs=0.12)
    assert_near(abs(draws), 2, 0.025)


def test_sixteen_modes(noisy):
    model = noisy(lambda *t: [x**2 for x in t], [4] * 4, [(-4, 4)] * 4)
    posterior = sl.sample_emulated(4000, model=model, **QUIET).posterior
    which = sum(2**i * (posterior[f"t{i}"].values[0] > 0) for i in range(4))
    assert np.bincount(which, minlength=16) / 4000 == pytest.approx(np.full(16, 1 / 16), abs=0.03)


def test_a_problem_built_to_defeat_it_fails_loudly(noisy):
    model = noisy(lambda t: [t + 0.5 * np.sin(600 * t)], [0.3], [(-3, 3)])
    with pytest.warns(UserWarning, match="failed its check"):
        idata = sl.sample_emulated(20_000, model=model, **QUIET)
    assert not idata.emulator["passed"]
    assert idata.emulator["verdict"] == "failed"


def test_what_the_check_finds_is_repaired(noisy):
    model = noisy(lambda t: [t + 0.5 * np.sin(55 * t)], [0.3], [(-3, 3)])
    idata = sl.sample_emulated(20_000, model=model, **QUIET)
    assert idata.emulator["verdict"] == "passed"
    assert json.loads(idata.emulator.attrs["settings"])["size"] > FINE_SIZE
    grid = np.linspace(-3, 3, 20_000)
    exact = stats.norm.pdf(0.3, grid + 0.5 * np.sin(55 * grid), 0.1)
    assert_near(idata.posterior["t0"], *on_grid(grid, exact))


def test_a_small_budget_is_called_small(with_moments):
    """Data 14 sds out of reach turn a correlation's error of 1 / √500 into half an sd of θ."""
    model = sl.examples.normal.model(with_moments(1, 3))
    with pytest.warns(UserWarning, match="budget is too small"):
        idata = sl.sample_emulated(500, density="normal", model=model, **QUIET)
    assert idata.emulator["verdict"] == "too few simulations to tell"
    assert not idata.emulator["passed"]
    with pytest.raises(ValueError, match="at least 500"):
        sl.sample_emulated(499, model=model, **QUIET)


def test_500_simulations_serve_200_statistics():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((200, 2))
    observed = design @ [1, -1] + rng.standard_normal(200)
    simulate = sl.batched(lambda rng, theta, size: theta @ design.T + rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta", 0, 3, shape=2), observed=observed)
        with pytest.warns(UserWarning, match="budget is too small"):
            draws = sl.sample_emulated(500, **QUIET).posterior["theta"][0].values
    cov = np.linalg.inv(design.T @ design + np.eye(2) / 9)
    sd = np.sqrt(cov.diagonal())
    # A slope's error of 1 / √400 in each of 200 statistics moves a mean by about 0.4 sd.
    assert (abs(draws.mean(axis=0) - cov @ design.T @ observed) < 1.2 * sd).all()
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.2)


def test_interrupted_resumed_and_shared_out(tmp_path):
    calls, stop = [], []

    def simulate(rng, mu, size):
        calls.append(mu)
        if len(calls) in stop:
            raise KeyboardInterrupt
        return rng.normal(mu, 1, size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("mu"), observed=[1.0])
        whole = sl.sample_emulated(2000, 100, **QUIET)
        with ThreadPoolExecutor(2) as executor:
            xr.testing.assert_equal(
                sl.sample_emulated(2000, 100, executor=executor, **QUIET), whole
            )
        stop.append(len(calls) + 1200)
        with pytest.warns(UserWarning, match="partial"):
            part = sl.sample_emulated(2000, 100, checkpoint=tmp_path / "c", **QUIET)
        assert '"partial": true' in part.emulator.attrs["settings"]
        xr.testing.assert_equal(
            sl.sample_emulated(2000, 100, checkpoint=tmp_path / "c", **QUIET), whole
        )
    assert len(calls) - stop[0] < 1100


def test_refuses_what_it_would_ignore():
    model = sl.examples.normal.model(estimator=sl.Semiparametric())
    with pytest.raises(ValueError, match="would ignore Semiparametric"):
        sl.sample_emulated(5000, density="normal", model=model)
    with pytest.raises(ValueError, match="density is 'gaussian'"):
        sl.sample_emulated(5000, density="gaussian", model=model)


@pytest.mark.parametrize("robust", ["mean", "variance"])
def test_a_robust_term(robust):
    """The second statistic is 8 sds out, and its γ has a posterior of one dimension."""
    with pm.Model():
        simulate = sl.batched(lambda rng, a, size: rng.normal(np.column_stack([a, 0 * a]), 0.1))
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[0.5, 0.8], robust=robust)
        idata = sl.diagnose(sl.sample_emulated(5000, **QUIET), **QUIET)
    grid = np.linspace(0, 15, 2000)
    likelihood = {
        "mean": stats.norm.pdf(8, grid),
        "variance": stats.norm.pdf(8, 0, np.hypot(1, grid)),
    }
    exact = on_grid(grid, likelihood[robust] * np.exp(-2 * grid))
    assert_near(idata.posterior["y_gamma"][..., 1], *exact)
    assert float(idata.posterior["a"].mean()) == pytest.approx(0.493, abs=0.025)
    assert "adjustment was needed for 'y[1]'" in " ".join(str(sl.report(idata)).split())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_posterior_on_one_whole_number(toy, seed):
    with pm.Model():
        toy(1.0 * pm.Poisson("a", 20), 21, sd=0.05)
        idata = sl.sample_emulated(3000, random_seed=seed, progressbar=False)
    assert (idata.posterior["a"] == 21).all()
