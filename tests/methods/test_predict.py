from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture
def model(with_moments):
    """100 draws of N(θ + dose × effect, 1) with mean 1 at dose 0, so θ ~ N(1, 0.1²)."""
    with pm.Model() as model:
        mean = pm.Normal("theta", 0, 10) + 2 * pm.Data("dose", 0.0)
        simulate, summary = sl.examples.normal.simulator, sl.summaries.moments("mean")
        sl.SyntheticLikelihood("y", simulate, mean, summary=summary, observed=with_moments(1, 1))
    return model


@pytest.fixture
def fit(model):
    return sl.minimum_distance(model=model, **QUIET)


@pytest.mark.parametrize("method", ["mcmc", "emulator", "abc", "minimum distance"])
def test_a_forecast_has_the_posterior_predictive_law(model, fit, method, sample):
    with model:
        idata = {
            "mcmc": lambda: sample(500),
            "emulator": lambda: sl.sample_emulated(3000, **QUIET),
            "abc": lambda: sl.sample_abc(1000, 200_000, adjust="linear", **QUIET),
            "minimum distance": lambda: fit,
        }[method]()
        y = sl.predict(idata, 1000, size=400, **QUIET)
    assert y.shape == (1000, 400)
    assert y.mean() == pytest.approx(1, abs=0.03)
    assert y.mean(axis=1).std() == pytest.approx(np.sqrt(1 / 100 + 1 / 400), rel=0.12)


def test_it_follows_set_data_and_do(model, fit):
    fixed = sl.predict(fit, 200, model=pm.do(model, {"theta": 7.0}), **QUIET)
    assert fixed.mean() == pytest.approx(7, abs=0.03)
    with model:
        pm.set_data({"dose": 3.0})
        assert sl.predict(fit, 200, **QUIET).mean() == pytest.approx(7, abs=0.05)


def test_an_executor_changes_nothing(model, fit):
    with model, ProcessPoolExecutor(2) as executor:
        shared = sl.predict(fit, 70, executor=executor, **QUIET)
        np.testing.assert_array_equal(shared, sl.predict(fit, 70, **QUIET))


def other_model(*simulators, **options):
    with pm.Model() as model:
        theta = pm.Normal("theta")
        for name, simulator in zip("yz", simulators, strict=False):
            sl.SyntheticLikelihood(
                name, simulator, theta, summary=np.nanmean, observed=[1, np.nan], **options
            )
    return model


def test_several_terms_give_a_dict_with_no_gaps(fit):
    model = other_model(
        lambda rng, theta, size: rng.normal(theta, 1, size),
        lambda rng, theta, size: pd.Series(rng.normal(theta, 1, size)),
    )
    found = sl.predict(fit, 5, size={"z": 3}, model=model, **QUIET)
    assert np.isfinite(found["y"]).tolist() == [[True, True]] * 5
    assert [(type(z), z.count()) for z in found["z"]] == [(pd.Series, 3)] * 5


def test_a_simulator_that_ignores_size_is_refused(fit):
    with pytest.raises(ValueError, match="every data set has the observed length"):
        sl.predict(fit, 5, size=9, model=other_model(lambda rng, *_: rng.random(2)), **QUIET)


def test_failures_are_tried_again(fit):
    def simulate(rng, theta, size):
        return rng.random(size) if rng.random() < 0.3 and theta < 1 else np.nan

    with pytest.warns(UserWarning, match="data sets are NaN"):
        y = sl.predict(fit, 200, model=other_model(simulate), **QUIET)
    assert np.isnan(y).mean() == pytest.approx(0.5, abs=0.15)
