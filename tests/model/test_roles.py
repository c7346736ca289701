"""Each variable gets its step and its role, however the model was copied."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def steps_of(model):
    return {step.name: {v.name for v in x} for step, x in assign_step_methods(model)[1].items()}


@pytest.mark.parametrize(
    ("prior", "chances"), [(lambda: pm.Bernoulli("a", 0.5), [0.5, 0.5]), (None, [0.2, 0.5, 0.3])]
)
def test_a_discrete_variable_moves_with_the_real_one_that_it_is_tied_to(
    sample, toy, prior, chances
):
    with pm.Model():
        a = prior() if prior else pm.Categorical("a", chances)
        toy(pm.Normal("b", 0, 3) + pt.as_tensor(4.0 * np.arange(len(chances)))[a], 3)
        draws = sample(2000).posterior["a"].values.ravel()
    exact = chances * stats.norm.pdf(3, 4 * np.arange(len(chances)), np.hypot(3, 0.1))
    np.testing.assert_allclose(np.bincount(draws) / len(draws), exact / exact.sum(), atol=0.06)


def test_a_frozen_model_keeps_its_step_and_roles(toy):
    with pm.Model(coords={"site": range(2)}) as model:
        top = pm.HalfNormal("top", pm.HalfNormal("spread"))
        toy(pm.Uniform("a", 0, top, dims="site").sum(), 1, robust="mean")
    frozen = freeze_dims_and_data(model)
    assert steps_of(frozen) == steps_of(model)
    assert steps_of(frozen) == {
        "pseudo_marginal": {"top_log__", "a_interval__", "y_seed", "y_gamma"},
        "nuts": {"spread_log__"},
    }
    particles = sl.sample_abc(50, 2000, model=frozen, **QUIET).particles
    assert set(particles) == {"spread", "top", "a"}


def test_a_model_unpickled_in_a_new_process_gets_our_step(run_python, tmp_path):
    with pm.Model() as model:
        simulate = lambda rng, a, size: rng.normal(a, 1, size)  # noqa: E731
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a"), observed=[0.0])
    (tmp_path / "model").write_bytes(cloudpickle.dumps(model))
    printed = run_python("""
        import pickle, pymc
        model = pickle.load(open("model", "rb"))
        print(*[step.name for step in pymc.sampling.mcmc.assign_step_methods(model)[1]])
    """)
    assert printed.split() == ["pseudo_marginal"]


def test_a_model_with_no_simulator_keeps_pymcs_steps():
    assert sl.SyntheticLikelihood
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("k", 0.5))
    assert steps_of(model) == {"binary_gibbs_metropolis": {"k"}, "nuts": {"x"}}


@pytest.mark.parametrize("method", ["mcmc", "sequential", "adjusted", "emulated"])
def test_a_dirac_delta_is_a_constant(sample, toy, method):
    fit = {
        "mcmc": lambda: sample(),
        "sequential": lambda: sl.sample_abc_smc(**QUIET),
        "adjusted": lambda: sl.sample_abc(adjust="linear", **QUIET),
        "emulated": lambda: sl.sample_emulated(3000, **QUIET),
    }
    with pm.Model():
        c = pm.DiracDelta("c", 2.0)
        toy(pm.Normal("a", c / 2) + c, 3)
        idata = sl.diagnose(fit[method](), **QUIET)
    assert (idata.posterior["c"] == 2).all()
    a = idata.posterior["a"]
    assert (float(a.mean()), float(a.std())) == pytest.approx((1, 0.1), abs=0.02)
    assert "PROBLEM" not in str(sl.report(idata))


def test_a_dirac_delta_that_moves_is_refused(toy):
    with pm.Model(), pytest.raises(ValueError, match=r"pm\.Deterministic"):
        toy(pm.DiracDelta("c", 2 * pm.Normal("a")), 1)


def test_observe_brings_its_own_summary_and_gaps():
    with pm.Model() as model:
        y = sl.SyntheticLikelihood(
            "y",
            sl.examples.normal.simulator,
            pm.Normal("a"),
            observed=[1, np.nan, 3],
            summary=np.nanmean,
        )
        pm.Deterministic("mean", sl.ops.summaries_of(y)[0])
    new = pm.observe(model, {"y": np.array([np.nan, 10, 20])})
    for held, mean, gap in ((new, 15, 0), (model, 2, 1)):
        assert sl.ops.summaries_of(held["y"])[0].eval(mode="FAST_COMPILE") == [mean]
        assert held["mean"].eval(mode="FAST_COMPILE") == [mean]
        draw = pm.draw(held["y"], mode="FAST_COMPILE")
        assert np.flatnonzero(np.isnan(draw)).tolist() == [gap]


@pytest.mark.parametrize("method", ["ours", "metropolis", "smc"])
def test_float32_gives_the_same_posterior(sample, toy, method):
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        toy(pm.Normal("a"), 1)
        if method == "smc":
            idata = pm.sample_smc(500, chains=1, cores=1, **QUIET)
        else:
            idata = sample(2000, step=pm.Metropolis() if method == "metropolis" else None)
        if method == "ours":  # The stored seeds are the ones that the step used.
            logs = pm.compute_log_likelihood(idata, progressbar=False).log_likelihood["y"]
            np.testing.assert_allclose(
                logs, idata.sample_stats["log_synthetic_likelihood"], 1e-4, 1e-4
            )
    a = idata.posterior["a"]
    assert (float(a.mean()), float(a.std())) == pytest.approx((0.99, 0.1), abs=0.02)


@pytest.mark.parametrize("method", ["abc", "emulated", "sandwich"])
def test_pymc_computes_the_log_likelihood_of_our_results(toy, method):
    with pm.Model():
        toy(pm.Normal("a"), 1)
        if method == "abc":
            idata = sl.sample_abc(500, 20_000, adjust="linear", **QUIET)
        else:
            idata = sl.sample_emulated(3000, 500, **QUIET)
        if method == "sandwich":
            idata = sl.sandwich(idata, "simulated", **QUIET)
        logs = pm.compute_log_likelihood(idata, progressbar=False).log_likelihood["y"]
    exact = stats.norm.logpdf(1, idata.posterior["a"], 0.1) + stats.norm.logpdf(0, 0, 0.1)
    assert float(abs(logs - exact).mean()) < 0.25
