"""Mistakes and failures of real simulators, through each method, on 50 points of N(μ, 1)."""

import pickle
import threading
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numba import njit
from scipy import stats

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
DATA = np.random.default_rng(0).integers(0, 3, 50).astype(float)
MEAN, SD = DATA.mean() * 50 / 50.25, 50.25**-0.5
MCMC = {"chains": 2, "cores": 1, "compute_convergence_checks": False}
SAMPLERS = {
    "mcmc": lambda: pm.sample(400, tune=50, **MCMC, **QUIET),
    "abc": lambda: sl.sample_abc(300, 15_000, **QUIET),
    "abc_smc": lambda: sl.sample_abc_smc(300, 10_000, **QUIET),
    "emulated": lambda: sl.sample_emulated(4000, 500, **QUIET),
}
METHODS = SAMPLERS | {
    "minimum_distance": lambda: sl.minimum_distance(**QUIET),
    "metropolis": lambda: pm.sample(50, tune=0, step=pm.Metropolis(), backend="c", **MCMC, **QUIET),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def simulate(rng, mu, size):
    return rng.normal(mu, 1, size)


batched = sl.examples.normal.simulator
mean = sl.summaries.moments("mean")


def toy(simulator=batched, observed=DATA, summary=mean, initval=None, **options):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2, initval=initval)
        sl.SyntheticLikelihood("y", simulator, mu, observed=observed, summary=summary, **options)
    return model


def assert_posterior(idata, mean=MEAN, sd=SD):
    draws = idata.posterior["mu"].values
    assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(200))
    assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(400))


@njit
def short_compiled(rng, mu, size):
    return rng.normal(mu, 1, 5)


@every_method
@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda rng, mu, size: rng.normal(mu, 1, 100), r"shape \(100,\).*\(50,\)"),
        (short_compiled, r"shape \(5,\).*\(50,\)"),
        (lambda rng, mu, size: None, r"returned None.*\(50,\)"),
        (sl.batched(simulate), r"marked sl.batched.*size=\(2, 50\)"),
        (sl.batched(lambda rng, mu, size: rng.normal(mu[0], 1, 50)), r"\(50,\).*\(2, 50\)"),
        (lambda rng, mu, size: np.random.normal(mu, 1, size), "two different.*rng"),  # noqa: NPY002
        (lambda rng, mu, size: np.random.default_rng(0).normal(mu, 1, size), "never drew from rng"),
        (lambda rng, mu, size: np.full(size, mu), "never drew from rng"),
    ],
)
def test_a_broken_simulator_is_an_early_error(method, simulator, message):
    with toy(simulator), pytest.raises((ValueError, sl.SimulatorError), match=message):
        method()


@pytest.mark.parametrize(
    "simulator",
    [
        lambda mu, size: mu,
        lambda rng, mu: mu,
        lambda mu, rng, size: mu,
        lambda rng, a, b, size=None: a,
    ],
)
def test_a_wrong_signature_is_refused_at_once(simulator):
    with pytest.raises(TypeError, match=r"called as simulator\(rng, mu, size\)"):
        toy(simulator)


@every_sampler
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"summary": lambda y: {"top": y[y > 1.5]}}, "'top' had length"),
        (
            {"summary": lambda y: {"a": 1} if y.min() < 0 else {"b": y.mean()}},
            r"has \['a'\] extra",
        ),
        ({"summary": sl.batched(lambda y: (y - y.mean()).max(axis=1))}, "depend on the others"),
    ],
)
def test_a_broken_summary_is_an_early_error(sampler, options, message):
    with toy(**options), pytest.raises(ValueError, match=message):
        sampler()


def test_a_batched_simulator_must_use_every_row():
    model = toy(sl.batched(lambda rng, mu, size: rng.normal(mu[0], 1, size)))
    with model, pytest.raises(ValueError, match="only the first row"):
        SAMPLERS["abc"]()


def test_a_summary_that_is_not_finite_on_the_observed_data():
    with pytest.raises(ValueError, match="'log_min' is not finite on the observed"):
        toy(summary=lambda y: {"mean": y.mean(), "log_min": np.log(y.min())})


@pytest.mark.parametrize(
    "observed",
    [
        DATA.tolist(),
        pd.Series(DATA, index=range(100, 150)),
        pd.Series(DATA).astype("Int64"),
        pd.DataFrame({"y": DATA}),
        xr.DataArray(DATA),
        DATA.astype(np.int8),
        DATA.astype(np.float32),
        DATA[:, None],
        np.ma.array(DATA),
    ],
    ids=lambda x: f"{type(x).__name__}{np.shape(x)}",
)
def test_data_in_any_form_give_the_same_draws(observed):
    summary = sl.batched(lambda y: np.sort(y)[:, 10:40].mean(axis=1))
    for sampler in (SAMPLERS["abc"], lambda: pm.sample(20, tune=0, **MCMC, **QUIET)):
        with toy(summary=summary):
            clean = sampler().posterior["mu"]
        with toy(observed=observed, summary=summary) as model:
            xr.testing.assert_equal(sampler().posterior["mu"], clean)
    draw = pm.draw(model["y"], mode="FAST_COMPILE")
    assert (draw.shape, draw.dtype.kind) == (np.shape(observed), np.asarray(observed).dtype.kind)


@every_sampler
@pytest.mark.parametrize("masked", [False, True])
def test_gaps_go_into_every_simulation(sampler, masked):
    gaps = np.arange(50) >= 10
    observed = np.ma.array(DATA, mask=gaps) if masked else np.where(gaps, np.nan, DATA)
    with toy(observed=observed, summary=sl.batched(lambda y: np.nanmean(y, axis=1))) as model:
        assert_posterior(sampler(), DATA[:10].sum() / 10.25, 10.25**-0.5)
    assert [rv.name for rv in model.free_RVs] == ["mu", "y_seed"]
    predicted = pm.draw(model["y"], 2, random_seed=1, mode="FAST_COMPILE")
    assert (np.isnan(predicted) == gaps).all()
    with pytest.raises(ValueError, match="skips NaN"):
        toy(observed=observed, summary=np.mean)


@every_sampler
@pytest.mark.parametrize(
    "form", [lambda fn: fn, njit, sl.batched], ids=["plain", "numba", "batched"]
)
def test_writing_to_arguments_does_no_harm(sampler, form):
    def vandal(rng, mu, offsets, size):
        offsets += mu
        mu *= 0
        return offsets + rng.standard_normal(size)

    @sl.batched
    def summary(y):
        y += 100
        return y.mean(axis=1)

    observed, zeros = DATA.copy(), np.zeros(50)
    with pm.Model():
        data, offsets = pm.Data("data", observed), pm.Data("offsets", zeros)
        mu = pm.Normal("mu", 0, 2, shape=1)
        sl.SyntheticLikelihood("y", form(vandal), mu, offsets, observed=data, summary=summary)
        assert_posterior(sampler())
    assert (observed == DATA).all()
    assert (data.get_value() == DATA).all()
    assert not np.any([zeros, offsets.get_value()])


SINGULAR = {
    "constant": (
        {"summary": lambda y: {"mean": y.mean(), "length": len(y)}},
        "'length' was 50.*Remove",
    ),
    "twin": (
        {"summary": mean + mean.prefixed("twin_")},
        "'mean', 'twin_mean' are collinear.*Remove",
    ),
    "frequencies": (
        {"summary": mean + sl.summaries.bin_frequencies([-9, 0.5, 9], keep_all=True)},
        "sum to one|constant",
    ),
}


@pytest.mark.parametrize(("options", "message"), SINGULAR.values(), ids=SINGULAR)
def test_a_singular_covariance_stops_only_what_inverts_it(options, message):
    with toy(**options):
        for method in ("mcmc", "minimum_distance"):
            with pytest.raises(ValueError, match=message):
                METHODS[method]()
        fit = sl.minimum_distance(distance="euclidean", **QUIET)
        emulated = sl.diagnose(METHODS["emulated"](), **QUIET)
        abc = sl.diagnose(SAMPLERS["abc"](), budget=10_000, **QUIET)
    assert float(fit.estimate["mu"]) == pytest.approx(MEAN, abs=0.1)
    assert float(abc.posterior["mu"].mean()) == pytest.approx(MEAN, abs=0.1)
    assert float(emulated.posterior["mu"].mean()) == pytest.approx(MEAN, abs=0.1)
    assert not abc.misspecification["flagged"].any()
    assert not emulated.misspecification["flagged"].any()


def test_too_few_simulations_need_shrinkage():
    with (
        toy(summary=None, n_sims=50),
        pytest.raises(ValueError, match=r"50 statistics\. Raise n_sims"),
    ):
        SAMPLERS["mcmc"]()
    with toy(summary=None, n_sims=50, estimator=sl.Gaussian(shrinkage=1)):
        assert_posterior(SAMPLERS["mcmc"]())


@every_method
def test_units_change_nothing(method):
    def run(unit):
        summary = sl.batched(lambda y: {"mean": y.mean(axis=1), "sd": unit * y.std(axis=1)})
        with toy(observed=DATA / DATA.std(), summary=summary):
            result = method()
        return result["posterior" if "posterior" in result else "estimate"]["mu"].values

    clean, scaled = run(1), run(1e9)
    assert (scaled.mean(), scaled.std()) == pytest.approx((clean.mean(), clean.std()), abs=0.03)


@every_sampler
@pytest.mark.parametrize("chance", [lambda mu: 0.95, lambda mu: stats.norm.cdf(mu, 1.1, 0.15)])
def test_failures_weigh_on_the_posterior(sampler, chance):
    @sl.batched
    def flaky(rng, mu, size):
        return np.where((rng.random(size[0]) < chance(mu))[:, None], batched(rng, mu, size), np.nan)

    grid = np.linspace(0, 2, 1000)
    weights = stats.norm.pdf(grid, MEAN, SD) * chance(grid)
    centre = np.average(grid, weights=weights)
    if sampler is SAMPLERS["abc"]:  # Few of its draws succeed, which would widen the tolerance.
        sampler = partial(sl.sample_abc, 300, 300_000, **QUIET)
    with toy(flaky):
        assert_posterior(
            sampler(), centre, np.sqrt(np.average((grid - centre) ** 2, weights=weights))
        )


def rarely_raises(rng, mu, size):
    if rng.random() < 0.01:
        raise ZeroDivisionError("unlucky")
    return rng.normal(mu, 1, size)


@every_sampler
@pytest.mark.parametrize("simulator", [rarely_raises, njit(rarely_raises)], ids=["plain", "numba"])
def test_an_exception_names_its_call_or_counts_as_a_failure(sampler, simulator):
    with (
        toy(simulator),
        pytest.raises(sl.SimulatorError, match=r"at mu=.*ZeroDivisionError.*replay") as caught,
    ):
        sampler()
    error = pickle.loads(pickle.dumps(caught.value))
    assert f"mu={error.params['mu']}" in str(error)
    with pytest.raises(ZeroDivisionError, match="unlucky"):
        error.replay()
    with toy(simulator, catch=ZeroDivisionError, n_sims=30):
        assert_posterior(sampler())


def test_an_exception_in_a_parallel_chain_can_be_replayed():
    def late(rng, mu, size):
        if rng.random() < 1e-3 and abs(mu - MEAN) < 0.2:
            raise KeyError("late")
        return rng.normal(mu, 1, size)

    with toy(late), pytest.raises(Exception, match="late") as caught:
        pm.sample(**MCMC | {"cores": 2}, **QUIET)
    with pytest.raises(KeyError):
        caught.value.__cause__.replay()


@every_sampler
def test_initval_changes_nothing(sampler):
    with toy(initval=-7):
        assert_posterior(sampler())


def test_a_simulator_that_cannot_be_pickled():
    lock = threading.Lock()

    def locked(rng, mu, size):
        with lock:
            return rng.normal(mu, 1, size)

    with toy(locked, n_sims=10):
        with pytest.raises(ValueError, match=r"cannot be pickled.*cores=1"):
            pm.sample(10, **MCMC | {"cores": 2}, mp_ctx="spawn", **QUIET)
        assert_posterior(SAMPLERS["mcmc"]())


def test_requests_that_are_too_large_are_refused_at_once():
    with (
        toy(observed=np.zeros(3000), summary=None),
        pytest.raises(ValueError, match="at most 2,000"),
    ):
        SAMPLERS["mcmc"]()
    with toy(), pytest.raises(ValueError, match="The limit is"):
        sl.binding({"mu": 0}, 10**10)


def test_a_million_points_need_little_memory():
    with toy(observed=np.zeros(10**6)):
        tracemalloc.start()
        result = sl.binding({"mu": 1}, 40, jacobian=False, **QUIET)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert float(result.binding["mean"][0]) == pytest.approx(1, abs=1e-3)
    assert peak < 150e6  # All 40 data sets together take 320 MB.


def test_a_long_chain_holds_no_more_memory():
    step = sl.PseudoMarginal(model=(model := toy(n_sims=10)))
    step.setup_chain(np.random.default_rng(0), 0, 10**5)
    step.stop_tuning()
    point, held = step.step(model.initial_point())[0], []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(2000):
            point = step.step(point)[0]
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 50_000
