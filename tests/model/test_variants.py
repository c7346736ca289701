"""Robust, ideal, differentiable and piloted terms."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad
from scipy import stats

import pymc_synlik as sl


@pytest.mark.parametrize("robust", ["mean", "variance"])
def test_robust_terms_mix_and_single_out_the_variance(sample, with_moments, robust):
    idata = sample(chains=4, model=sl.examples.normal.model(with_moments(1, 3), robust=robust))
    ess = az.ess(idata, var_names=["theta", "y_gamma"]).to_dataset()
    assert min(ess["theta"], ess["y_gamma"].min()) >= 400
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=0.03)
    gamma = idata.posterior["y_gamma"].mean(["chain", "draw"])
    assert abs(gamma.sel(statistic="mean")) < 0.7
    assert gamma.sel(statistic="variance") > 3


def test_gamma_follows_a_prior_of_the_users_and_costs_no_simulation(sample, assert_law):
    with pm.Model():
        sl.SyntheticLikelihood(
            "y",
            sl.examples.normal.simulator,
            0,
            observed=[3.0],
            n_sims=1000,
            robust="mean",
            gamma_prior=pm.Normal.dist(0, 2),
        )
        idata = sample(250, tune=50)
    assert_law(idata.posterior["y_gamma"][..., 0], 3 * 4 / 5, np.sqrt(4 / 5), bias=0.01)
    assert (idata.sample_stats["n_simulations"] == 8000).all()  # Eight sweeps over the noise.


@pytest.mark.parametrize("nuts_sampler", ["pymc", "nutpie"])
def test_ideal_term_under_nuts(sample, assert_law, nuts_sampler):
    example = sl.examples.normal
    with pm.Model():
        theta = pm.Normal("theta", 0, 5)
        sl.IdealSyntheticLikelihood(
            "y",
            [theta, 1],
            np.diag([0.01, 2 / 99]),
            observed=example.data(),
            summary=example.summary,
            simulator=example.simulator,
            params=[theta],
        )
        idata = sample(nuts_sampler=nuts_sampler)
    assert_law(idata.posterior["theta"], example.data().mean() * 100 / 100.04, 100.04**-0.5)


def test_ideal_density_and_its_singular_points():
    with pm.Model() as model:
        rho = pm.Flat("rho")
        sl.IdealSyntheticLikelihood(
            "y", [0, 1], [[1e18, 1e9 * rho], [1e9 * rho, 1]], observed=[1e9, 0]
        )
    logp = model.compile_logp()
    expected = stats.multivariate_normal.logpdf([1, 0], [0, 1], [[1, 0.5], [0.5, 1]]) - np.log(1e9)
    assert logp({"rho": 0.5}) == pytest.approx(expected)
    assert [logp({"rho": rho}) for rho in (1.0, 1 - 1e-16, 2.0)] == [-np.inf] * 3
    draws = pm.draw(pm.do(model, {"rho": 0.5})["y"], 2000, random_seed=1)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.5, abs=0.07)


def test_ideal_term_refuses_a_mean_of_another_length():
    with pm.Model(), pytest.raises(ValueError, match=r"Expected \(2,\)"):
        sl.IdealSyntheticLikelihood("y", [0, 1, 2], np.eye(2), observed=[0, 0])


@pytest.mark.parametrize("shrinkage", [0, 0.4])
def test_the_density_gradient(shrinkage):
    rng = np.random.default_rng(0)
    point = [rng.normal(size=3), rng.normal(size=(12, 3)) @ rng.normal(size=(3, 3))]
    verify_grad(
        sl.ops.SyntheticLogDensity(sl.Gaussian(shrinkage)), point, rng=rng, mode="FAST_COMPILE"
    )


def differentiable_model(summary, **options):
    simulate = sl.differentiable(lambda noise, mu, sigma: mu + sigma * noise, 20)
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 2)
        observed = sl.examples.normal.data(size=20)
        sl.SyntheticLikelihood(
            "y", simulate, mu, sigma, observed=observed, summary=summary, **options
        )
    return model


def test_nuts_and_the_gradient_free_step_agree(sample, assert_law, caplog):
    def symbolic(y):
        return {"mean": y.mean(), "log_sd": pt.log(y.std())}

    def in_numpy(y):
        return {"mean": np.asarray(y).mean(axis=1), "log_sd": np.log(np.asarray(y).std(axis=1))}

    with differentiable_model(symbolic, n_sims=12):
        nuts = sample(tune=500)
        pm.compute_log_likelihood(nuts, progressbar=False)
        assert sl.binding({"mu": 1, "sigma": 1}, progressbar=False).binding["mean"][
            0
        ] == pytest.approx(1, abs=0.03)
    free = sample(10_000, model=differentiable_model(sl.batched(in_numpy), n_sims=12))
    assert "n_steps" in nuts.sample_stats
    assert "n_steps" not in free.sample_stats
    assert "a summary that does not accept tensors" in caplog.text
    for name in ("mu", "sigma"):
        assert_law(
            nuts.posterior[name],
            float(free.posterior[name].mean()),
            float(free.posterior[name].std()),
            bias=0.04,
        )


def test_the_graph_and_the_engine_draw_the_same_noise():
    model = differentiable_model(None, n_sims=60, batch_size=7)
    y = model["y"]
    extras, params = y.owner.op.split(y.owner.inputs)
    engine = sl.ops.SimulatedSummaries(y.owner.op.term)(y.owner.inputs[1], extras["seed"], *params)
    tensors = model.replace_rvs_by_values([sl.ops.summaries_of(y)[1], engine])
    np.testing.assert_allclose(*model.compile_fn(tensors)(model.initial_point()))


@pytest.mark.parametrize(
    "estimator",
    [sl.Unbiased(), sl.Semiparametric(), sl.Transformed(), sl.Gaussian(0.5, whitening=True)],
)
def test_estimators_in_a_model(sample, assert_law, with_moments, estimator):
    pilot = {"theta": 1} if estimator.needs_pilot else None
    idata = sample(
        model=sl.examples.normal.model(with_moments(1, 1), estimator=estimator, pilot=pilot)
    )
    assert_law(idata.posterior["theta"], 1, 0.1, bias=0.08)
