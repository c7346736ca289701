"""Laws that are not normal, each with a posterior that quadrature gives."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, softmax

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
GRID = np.linspace(-8, 8, 8001)


def model(draw, observed, sd=2):
    simulate = sl.batched(lambda rng, a, size: draw(rng, a[:, None], size))
    with pm.Model() as built:
        sl.SyntheticLikelihood("y", simulate, pm.Normal("a", 0, sd), observed=observed)
    return built


def assert_exact(idata, loglik, sd=2):
    weights = softmax(loglik + stats.norm.logpdf(GRID, 0, sd))
    mean = weights @ GRID
    sd = np.sqrt(weights @ (GRID - mean) ** 2)
    assert abs(float(idata.posterior["a"].mean()) - mean) < 0.25 * sd
    assert float(idata.posterior["a"].std()) == pytest.approx(sd, rel=0.2)


def report(idata, **options):
    return " ".join(str(sl.report(sl.diagnose(idata, **QUIET, **options))).split())


# How to draw, the data, and the log likelihood of each statistic.
LAWS = {
    "an outlier that heavy tails explain": (
        lambda rng, a, size: a + rng.standard_t(3, size),
        [0.1, -0.5, 0.8, 8, 0.3],
        lambda y, a: stats.t.logpdf(y, 3, a),
    ),
    "sharp edges": (
        lambda rng, a, size: a + rng.uniform(-1, 1, size),
        [0.1, -0.5, 0.8],
        lambda y, a: stats.uniform.logpdf(y, a - 1, 2),
    ),
    "noise with two modes": (
        lambda rng, a, size: rng.normal(a + rng.choice([-1, 1], size, p=[0.3, 0.7]), 0.1),
        [0.5],
        lambda y, a: np.logaddexp(
            np.log(0.3) + stats.norm.logpdf(y, a - 1, 0.1),
            np.log(0.7) + stats.norm.logpdf(y, a + 1, 0.1),
        ),
    ),
    "a scale": (
        lambda rng, a, size: rng.exponential(np.exp(a), size),
        [0.2, 1.5, 0.05, 3],
        lambda y, a: stats.expon.logpdf(y, 0, np.exp(a)),
    ),
    "a skewness that θ sets": (
        lambda rng, a, size: stats.pearson3.rvs(np.tanh(a), size=size, random_state=rng),
        [2.6, -0.6, -0.5, -0.7],
        lambda y, a: stats.pearson3.logpdf(y, np.tanh(a)),
    ),
    "counts beyond 32 bits": (
        lambda rng, a, size: rng.poisson(1e10 + 1e5 * a, size),
        [10**10, 10**10 + 50_000],
        lambda y, a: stats.norm.logpdf(y, 1e10 + 1e5 * a, 1e5),
    ),
    "yes or no": (
        lambda rng, a, size: rng.random(size) < expit(a),
        [1, 1, 0, 1, 1, 1],
        lambda y, a: stats.bernoulli.logpmf(y, expit(a)),
    ),
    "counts as floats, all 0": (
        lambda rng, a, size: rng.poisson(np.exp(a), size).astype(np.float32),
        [0.0] * 4,
        lambda y, a: stats.poisson.logpmf(y, np.exp(a)),
    ),
    "extra zeros": (
        lambda rng, a, size: rng.poisson(np.exp(a), size) * (rng.random(size) < 0.6),
        [0, 9, 12, 0],
        lambda y, a: np.log(0.4 * (y == 0) + 0.6 * stats.poisson.pmf(y, np.exp(a)) + 1e-300),
    ),
    "censored at 0": (
        lambda rng, a, size: np.maximum(rng.normal(a, 1, size), 0),
        [0, 0, 0.7, 0],
        lambda y, a: np.where(y == 0, stats.norm.logcdf(-a), stats.norm.logpdf(y, a)),
    ),
    "a statistic that is constant near the posterior": (
        lambda rng, a, size: np.hstack([rng.normal(a, 0.1), a > 3]),
        [0.5, 0],
        lambda y, a: stats.norm.logpdf(y[0], a, 0.1),
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", LAWS)
def test_the_posterior_is_the_true_one(name):
    draw, observed, loglik = LAWS[name]
    idata = sl.sample_emulated(6000, model=model(draw, observed), **QUIET)
    assert idata.emulator["verdict"] == "passed"
    assert_exact(idata, loglik(np.array(observed), GRID[:, None]).sum(axis=1))


def test_the_normal_density_gives_the_ideal_synthetic_likelihood():
    draw, observed = LAWS["a scale"][:2]
    idata = sl.sample_emulated(10_000, density="normal", model=model(draw, observed), **QUIET)
    scale = np.exp(GRID[:, None])
    assert_exact(idata, stats.norm.logpdf(observed, scale, scale).sum(axis=1))


def test_a_response_that_saturates():
    built = model(lambda rng, a, size: rng.normal(expit(a), 0.02), [0.9], sd=10)
    idata = sl.sample_emulated(3000, model=built, **QUIET)
    assert_exact(idata, stats.norm.logpdf(0.9, expit(GRID), 0.02), sd=10)


def test_the_report_lets_a_learnt_law_be():
    built = model(*LAWS["extra zeros"][:2])
    text = report(sl.sample_emulated(4000, model=built, **QUIET), model=built)
    assert "need not be normal" in text
    assert "aims at the θ* that makes the data likeliest" in text
    assert "PROBLEM" not in text


def test_data_beyond_the_learnt_law_get_the_normal_one():
    def draw(rng, a, size):
        return np.hstack([rng.normal(a, 0.1), rng.exponential(1, a.shape)])

    built = model(draw, [0.5, -1.5])
    with pytest.warns(UserWarning, match="beyond what the learnt law reaches"):
        idata = sl.sample_emulated(5000, model=built, **QUIET)
    assert json.loads(idata.emulator.attrs["settings"])["out_of_reach"] == ["y"]
    assert_exact(idata, stats.norm.logpdf(0.5, GRID, 0.1))
    text = report(idata, model=built)
    assert "θ* under the synthetic distance" in text
    assert "cannot match the data" in text


def test_data_that_contradict_a_constant_fail():
    built = model(lambda rng, a, size: np.hstack([rng.normal(a, 0.1), 0 * a]), [0.5, 1])
    with pytest.warns(UserWarning, match=r"no simulation has the observed value of 'y\[1\]'"):
        assert sl.sample_emulated(1000, model=built, **QUIET).emulator["verdict"] == "failed"


@pytest.mark.filterwarnings("ignore:The budget is too small")
def test_outbreaks_that_die_out_need_no_condition():
    def fit(**options):
        built = sl.examples.sir.model(sl.examples.boarding_school, **options)
        return sl.sample_emulated(10_000, model=built, **QUIET).posterior

    conditioned, plain = fit(), fit(given=None)
    for name in ("beta", "gamma"):  # Each fit has an error of about a quarter of an sd.
        assert abs(plain[name].mean() - conditioned[name].mean()) < conditioned[name].std()
        assert 2 / 3 < plain[name].std() / conditioned[name].std() < 3 / 2
