"""Every sampler targets the prior times the expected plug-in density."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import linalg, stats
from scipy.special import expit

import pymc_synlik as sl
from pymc_synlik.methods.mcmc import warmup
from pymc_synlik.methods.mcmc.screened import Screened

GRID = np.linspace(-12, 12, 2401)


def moments(log_density, grid=GRID):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def expected_plug_in(s, m):
    """E N(s; mean, S²) for m draws of N(θ, 1): given S², it is N(s; θ, S² + 1/m)."""
    variances = stats.chi2.ppf((np.arange(2000) + 0.5) / 2000, m - 1) / (m - 1)
    return stats.norm.pdf(s, GRID[:, None], np.sqrt(variances + 1 / m)).mean(axis=1)


def toy():
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 3)
        sl.SyntheticLikelihood(
            "y", lambda rng, t, size: rng.normal(t, 1, size), theta, observed=[2.0], n_sims=3
        )
    return model


TOY_DENSITY = stats.norm.pdf(GRID, 0, 3) * expected_plug_in(2.0, 3)


@pytest.mark.parametrize("step", [None, pm.Metropolis, pm.Slice, pm.DEMetropolisZ])
def test_small_m_matches_quadrature(sample, assert_law, step):
    mean, sd = moments(np.log(TOY_DENSITY))
    assert sd > 1.1 * np.sqrt(0.9)  # So the ideal posterior would fail this test.
    with toy():
        idata = sample(
            12_000 if step in (pm.Metropolis, pm.DEMetropolisZ) else 3000, step=step and step()
        )
    assert_law(idata.posterior["theta"], mean, sd, least_ess=1000)


def test_smc_matches_quadrature_and_the_evidence():
    idata = pm.sample_smc(3000, chains=2, cores=1, model=toy(), random_seed=1, progressbar=False)
    mean, sd = moments(np.log(TOY_DENSITY))
    draws = idata.posterior["theta"].values
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=4 * sd / np.sqrt(2000))
    evidence = np.array(idata.sample_stats["log_marginal_likelihood"].values.tolist(), float)
    assert np.nanmean(evidence) == pytest.approx(np.log(np.trapezoid(TOY_DENSITY, GRID)), abs=0.08)


def test_ten_parameters_under_vague_priors(sample, assert_law):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((12, 10)) * np.geomspace(0.1, 10, 10)
    observed = design @ rng.normal(0, 20, 10) + rng.standard_normal(12)
    simulate = sl.batched(lambda rng, theta, size: theta @ design.T + rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood(
            "y", simulate, pm.Normal("theta", 0, 1000, shape=10), observed=observed
        )
        draws = sample().posterior["theta"].values
    cov = np.linalg.inv(design.T @ design + np.eye(10) / 1000**2)
    for j, mean in enumerate(cov @ design.T @ observed):
        assert_law(draws[..., j], mean, np.sqrt(cov[j, j]), least_ess=400, bias=0.03)


def test_thirty_parameters(sample, assert_law):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((32, 30))
    observed = design @ rng.standard_normal(30) + rng.standard_normal(32)
    simulate = sl.batched(lambda rng, theta, size: theta @ design.T + rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta", shape=30), observed=observed)
        draws = sample(2000, chains=1).posterior["theta"].values
    cov = np.linalg.inv(design.T @ design + np.eye(30))
    for j, mean in enumerate(cov @ design.T @ observed):
        assert_law(draws[..., j], mean, np.sqrt(cov[j, j]), least_ess=100, bias=0.03)


def test_hierarchy_with_an_ordinary_likelihood(sample, assert_law):
    means, direct = np.array([48.0, 50.5, 53.0]), 49.0
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 100)
        theta = pm.Normal("theta", mu, 2, shape=3)
        pm.Normal("z", mu, 1, observed=direct)
        for g, mean in enumerate(means):
            sl.SyntheticLikelihood(f"y{g}", sl.examples.normal.simulator, theta[g], observed=[mean])
        idata = sample(tune=500)
    assert "n_steps" in idata.sample_stats  # NUTS has the hyperparameter.
    precision = np.block(
        [[1e-4 + 3 / 4 + 1, -np.ones((1, 3)) / 4], [-np.ones((3, 1)) / 4, 1.25 * np.eye(3)]]
    )
    cov = np.linalg.inv(precision)
    exact = cov @ [direct, *means]
    draws = np.dstack([idata.posterior["mu"], idata.posterior["theta"]])
    for j in range(4):
        assert_law(draws[..., j], exact[j], np.sqrt(cov[j, j]), least_ess=400, bias=0.01)
    # A move simulates one group, and NUTS simulates nothing.
    moves = idata.sample_stats["n_simulations"].values / 100
    assert moves.max() <= 6
    assert model["y0"].owner.op.term.engine(np.array([48.0])).n_simulations < 100 * 2 * 4000


def test_ma2_matches_the_exact_posterior(sample):
    y, axis = sl.examples.ma2.data(), np.linspace(-0.99, 0.99, 67)
    a, b = (x.ravel() for x in np.meshgrid(2 * axis, axis))
    a, b = a[abs(a) < 1 + b], b[abs(a) < 1 + b]
    covs = [
        linalg.toeplitz(np.r_[1 + s**2 + t**2, s + s * t, t, np.zeros(47)])
        for s, t in zip(a, b, strict=True)
    ]
    log_density = np.array(
        [-np.linalg.slogdet(c)[1] / 2 - y @ np.linalg.solve(c, y) / 2 for c in covs]
    )
    posterior = sample(4000, model=sl.examples.ma2.model()).posterior
    for name, grid in (("theta1", a), ("theta2", b)):
        mean, sd = moments(log_density, grid)
        assert abs(posterior[name].mean() - mean) < 0.15 * sd
        assert abs(posterior[name].std() / sd - 1) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_two_distant_modes_are_visited_in_proportion(sample, seed):
    simulate = sl.batched(lambda rng, t, size: t[:, None] ** 2 + 0.2 * rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta", 1, 4), observed=[25.0])
        idata = sample(500, chains=4, random_seed=seed)
    upper = 1 / (1 + np.exp((4**2 - 6**2) / 32))
    share = float((idata.posterior["theta"] > 0).mean())
    assert abs(share - upper) < 0.07
    assert az.rhat(idata)["theta"] < 1.02


def test_unavailable_at_the_centre_beside_nuts(sample, assert_law):
    def simulate(rng, theta, size):
        return np.where(theta[:, None] > 3, theta[:, None] + 0.1 * rng.standard_normal(size), 0)

    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 3), 3)
        sl.SyntheticLikelihood("y", sl.batched(simulate), theta, observed=[5.0])
        idata = sample(tune=300)
    assert_law(idata.posterior["theta"], 5, 0.1, bias=0.04)


def test_an_integer_correlated_with_a_real(sample, assert_law):
    def simulate(rng, n, p, size):
        assert n.dtype == np.int64
        return (n * p)[:, None] + 5 * rng.standard_normal(size)

    with pm.Model():
        n, p = pm.DiscreteUniform("n", 100, 1000), pm.Beta("p", 20, 20)
        sl.SyntheticLikelihood("y", sl.batched(simulate), n, p, observed=[200.0])
        idata = sample(4000)
    ns, ps = np.meshgrid(np.arange(100, 1001), np.linspace(0.001, 0.999, 2000))
    log_density = stats.beta.logpdf(ps, 20, 20) + stats.norm.logpdf(200, ns * ps, 5)
    assert_law(idata.posterior["n"], *moments(log_density, ns))
    assert_law(idata.posterior["p"], *moments(log_density, ps))


def test_a_binary_switch_beside_our_step(sample):
    simulate = sl.batched(lambda rng, k, t, size: (k + t)[:, None] + rng.standard_normal(size))
    with pm.Model():
        sl.SyntheticLikelihood(
            "y", simulate, pm.Bernoulli("k", 0.5), pm.Normal("t"), observed=[2.0]
        )
        draws = sample(2000).posterior["k"]
    assert float(draws.mean()) == pytest.approx(1 / (1 + np.exp(-0.75)), abs=0.04)


def test_vague_priors_under_which_the_simulator_raises(sample, assert_law):
    simulate = sl.batched(lambda rng, x, size: rng.poisson(np.exp(x)[:, None], size))
    with pm.Model():
        x = pm.Normal("x", 0, 100)
        sl.SyntheticLikelihood(
            "y", simulate, x, observed=[400] * 25, summary=sl.summaries.moments("mean")
        )
        assert_law(sample().posterior["x"], np.log(400), 0.01, bias=0.02)


def test_a_flat_prior(sample, assert_law):
    with pm.Model():
        sl.SyntheticLikelihood("y", sl.examples.normal.simulator, pm.Flat("x"), observed=[1e4])
        assert_law(sample().posterior["x"], 1e4, 1, bias=0.02)


def test_a_long_tail_where_the_statistic_saturates(sample, assert_law):
    simulate = sl.batched(lambda rng, a, size: rng.normal(expit(a)[:, None], 0.02, size))
    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a", 0, 10), observed=[0.94])
        draws = sample(4000).posterior["a"]
    grid = np.linspace(0, 60, 3000)
    variances = stats.chi2.ppf((np.arange(500) + 0.5) / 500, 99) / 99 + 1 / 100
    expected = stats.norm.pdf(0.94, expit(grid)[:, None], 0.02 * np.sqrt(variances)).mean(axis=1)
    assert_law(draws, *moments(np.log(expected) + stats.norm.logpdf(grid, 0, 10), grid))


def test_a_condition_that_few_simulations_meet(sample, assert_law):
    @sl.batched
    def simulate(rng, theta, size):
        return np.where(rng.random(size) < 0.02, rng.normal(theta[:, None], 1, size), np.nan)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[1.0], n_sims=5000)
        assert_law(sample(500).posterior["theta"], 0.5, np.sqrt(0.5), bias=0.02)


def test_pools_are_exact_however_wrong_the_emulator(sample, assert_law, monkeypatch):
    def misplaced(mixture, log_goal, rng):
        return Screened(mixture, lambda x: log_goal(x - 1), rng)

    monkeypatch.setattr(warmup, "Screened", misplaced)
    with toy():
        idata = sample(6000)
    assert (idata.sample_stats["n_simulations"] == 0).mean() > 0.9  # So they came from pools.
    assert_law(idata.posterior["theta"], *moments(np.log(TOY_DENSITY)))
