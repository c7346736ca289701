import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_synlik as sl
from pymc_synlik.model.seed import keys_of, with_keys


def simulate(rng, mu, size):
    return rng.normal(mu, 1, size)


def test_the_density_is_pure_in_parameters_and_seed():
    calls = []

    def counted(rng, mu, size):
        calls.append(mu)
        return simulate(rng, mu, size)

    with pm.Model() as model:
        y = sl.SyntheticLikelihood("y", counted, pm.Normal("mu"), observed=[0.5], n_sims=2000)
    logp = model.compile_logp([y])
    values = [float(logp({"mu": 0.0, "y_seed": seed})) for seed in (0.0, 1.0, 2.0, 0.5, 0.0, 1.0)]
    assert len(set(values)) == 4
    assert values[:2] == values[4:]
    assert values == pytest.approx([stats.norm.logpdf(0.5)] * 6, abs=0.08)
    before = len(calls)
    for seed in (0.0, 1.0, 0.0, 1.0):  # The current and the proposed point are remembered.
        logp({"mu": 0.0, "y_seed": seed})
    assert len(calls) == before
    assert cloudpickle.loads(cloudpickle.dumps(logp))({"mu": 0.0, "y_seed": 1.0}) == values[1]


def test_terms_and_blocks_have_noise_of_their_own():
    with pm.Model() as model:
        terms = [sl.SyntheticLikelihood(name, simulate, 0, observed=np.zeros(30)) for name in "ab"]
    tensors = model.replace_rvs_by_values([sl.ops.summaries_of(y)[1] for y in terms])
    a, b = model.compile_fn(tensors)(model.initial_point())
    assert model["a_seed"].type.shape[0] > 1
    assert len(np.unique([a, b])) == 2 * 300 * 30


def test_redrawing_a_seed_keeps_its_keys_and_its_law():
    rng = np.random.default_rng(0)
    keys = rng.integers(2**32, size=5000)
    seed = with_keys(rng.standard_normal(5000), keys)
    assert (keys_of(seed) == keys).all()
    assert stats.kstest(seed, "norm").pvalue > 0.001


def test_shapes_are_inferred_without_simulating():
    def never(rng, mu, size):
        raise AssertionError

    with pm.Model():
        y = sl.SyntheticLikelihood("y", never, 0, observed=pm.Data("data", np.zeros(3)), n_sims=7)
    assert sl.ops.summaries_of(y)[1].shape.eval().tolist() == [7, 3]
    assert y.shape.eval().tolist() == [3]


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_the_density_op(mode):
    s, sims = pt.dvector(), pt.dmatrix()
    density = pytensor.function([s, sims], sl.ops.SyntheticLogDensity()(s, sims), mode=mode)
    rows = np.random.default_rng(0).normal(size=(20, 3))
    expected = stats.multivariate_normal.logpdf(np.ones(3), rows.mean(axis=0), np.cov(rows.T))
    assert density(np.ones(3), rows) == pytest.approx(expected)
    assert density(np.ones(3), rows[:3]) == -np.inf


def test_predictive_draws_dims_and_new_data(sample):
    with pm.Model(coords={"day": range(4)}) as model:
        data = pm.Data("data", np.array([9, 11, 10, 12]), dims="day")
        rate = pm.Gamma("rate", mu=10, sigma=3)
        draw = sl.batched(lambda rng, rate, size: rng.poisson(rate[:, None], size))
        sl.SyntheticLikelihood(
            "y", draw, rate, observed=data, summary=np.mean, dims="day", n_sims=30
        )
        prior = pm.sample_prior_predictive(2000, random_seed=1).prior_predictive["y"]
        idata = sample(200)
        pm.sample_posterior_predictive(
            idata, extend_inferencedata=True, random_seed=1, progressbar=False
        )
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.stats.compute_log_prior(idata, progressbar=False)
        pm.set_data({"data": np.full(50, 20)}, coords={"day": range(50)})
        again = sample(200)
        longer = pm.sample_posterior_predictive(again, random_seed=1, progressbar=False)
    assert prior.dims == ("chain", "draw", "day")
    assert prior.dtype == idata.posterior_predictive["y"].dtype == np.int64
    assert float(prior.var()) == pytest.approx(10 + 9, rel=0.1)
    assert idata.observed_data["y"].values.tolist() == [9, 11, 10, 12]
    assert idata.log_likelihood["y"].shape == (2, 200)
    assert float(again.posterior["rate"].mean()) == pytest.approx(1011.1 / 51.11, abs=0.2)
    assert longer.posterior_predictive["y"].sizes["day"] == 50
    assert "rate -> y" in pm.model_to_graphviz(model).source
    assert "y ~ SyntheticLikelihood(rate)" in model.str_repr()


def test_do_and_observe(sample, assert_law):
    draw = sl.batched(lambda rng, a, b, size: (a + b)[:, None] + rng.standard_normal(size))
    with pm.Model() as model:
        sl.SyntheticLikelihood("y", draw, pm.Normal("a"), pm.Normal("b"), observed=[4.0])
    idata = sample(model=pm.do(model, {"b": 2.0}))
    assert "synlik_acceptance" in idata.sample_stats
    assert_law(idata.posterior["a"], 1, np.sqrt(0.5), bias=0.02)
    assert_law(sample(model=pm.do(model, {"y": [0.0]})).posterior["a"], 0, 1)
    assert_law(
        sample(model=pm.observe(model, {"b": 4.0})).posterior["a"], 0, np.sqrt(0.5), bias=0.02
    )


def test_every_kind_of_parameter_arrives_as_declared(sample):
    seen = []

    def draw(rng, scale, vector, matrix, count, constant, table, size):
        seen.append(
            [(np.shape(x), x.dtype.name) for x in (scale, vector, matrix, count, constant, table)]
        )
        assert np.isscalar(scale)
        assert scale > 0
        return rng.normal(vector.sum() + count, scale, size)

    with pm.Model("inner"):
        scale, a = pm.HalfNormal("scale"), pm.Normal("a")
        matrix = pm.Deterministic("matrix", a * pt.ones((2, 3)))
        params = (scale, [a, 1], matrix, pm.Poisson("count", 3), 1, pm.Data("table", np.ones(4)))
        sl.SyntheticLikelihood("y", draw, *params, observed=2.0, n_sims=5)
        assert "inner::y_seed" in sample(20, tune=20, chains=1).posterior
    expected = [
        ((), "float64"),
        ((2,), "float64"),
        ((2, 3), "float64"),
        ((), "int64"),
        ((), "int64"),
        ((4,), "float64"),
    ]
    assert all(call == expected for call in seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_sims": 1}, "at least 2"),
        ({"n_sims": 10.5}, "whole number"),
        ({"n_sims": 10**12}, "The limit is"),
        ({"estimator": "gaussian"}, "sl.Estimator"),
        ({"robust": "both"}, "Expected one of"),
        ({"robust": "mean", "estimator": sl.Unbiased()}, "no robust form"),
        ({"gamma_prior": 1}, "unregistered distribution"),
        ({"summary": "mean"}, "function of one data set"),
        ({"catch": "ValueError"}, "exception types"),
        ({"timeout": -1}, "above 0"),
        ({"executor": 4}, "concurrent.futures.Executor"),
        ({"given": lambda y: y[0] > 5}, "did happen"),
        ({"observed": []}, "no numbers"),
        ({"observed": ["a"]}, "array of numbers"),
        ({"observed": [[1], [1, 2]]}, "rectangular"),
        ({"estimator": sl.Gaussian(0.5, whitening=True)}, r"pilot=\{'mu': ...\}"),
        ({"pilot": {"mu": 0}}, "no use for a pilot"),
    ],
)
def test_bad_options_leave_the_model_as_it_was(options, message):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        with pytest.raises((TypeError, ValueError), match=message):
            sl.SyntheticLikelihood("y", simulate, mu, **{"observed": [1.0, 2.0]} | options)
    assert list(model.named_vars) == ["mu"]
