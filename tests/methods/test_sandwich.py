import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl
from pymc_synlik.numerics.bootstrap import block_length

QUIET = {"random_seed": 1, "progressbar": False}


def test_a_stuck_chain_is_replaced_and_widened(sample, with_moments, tmp_path):
    with sl.examples.normal.model(with_moments(1, 3)):
        idata = sample(500)
        adjusted = sl.sandwich(idata, **QUIET)
    assert '"used_draws": false' in adjusted.sandwich.attrs["settings"]
    assert float(adjusted.posterior["theta"].mean()) == pytest.approx(1, abs=0.07)
    assert float(adjusted.posterior["theta"].std()) == pytest.approx(np.sqrt(0.03), rel=0.12)
    xr.testing.assert_equal(adjusted.unadjusted_posterior["theta"], idata.posterior["theta"])
    adjusted.to_netcdf(tmp_path / "adjusted.nc")


def test_simulated_scores_undo_a_diagonal_working_covariance(sample):
    # Four copies of one measurement, taken as independent, would halve the sd.
    @sl.batched
    def simulate(rng, theta, size):
        return theta[:, None] + rng.standard_normal((size[0], 1)) + 0.01 * rng.standard_normal(size)

    with pm.Model():
        theta = pm.Uniform("theta", -100, 100)
        sl.SyntheticLikelihood("y", simulate, theta, observed=np.ones(4), estimator=sl.Gaussian(1))
        idata = sample()
        adjusted = sl.sandwich(idata, "simulated", **QUIET)
        with pytest.raises(ValueError, match="cannot be resampled"):
            sl.sandwich(idata, **QUIET)
    assert float(idata.posterior["theta"].std()) == pytest.approx(0.5, rel=0.1)
    assert float(adjusted.posterior["theta"].std()) == pytest.approx(1, rel=0.1)


def test_blocks_are_chosen_for_a_series(sample):
    noise = np.random.default_rng(0).standard_normal(4001)
    series = noise[1:] + noise[:-1]  # Its mean has variance 4/n, where its values suggest 2/n.
    assert block_length(noise) == 1
    example = sl.examples.normal
    with pm.Model():
        theta = pm.Normal("theta")
        sl.IdealSyntheticLikelihood(
            "y",
            theta,
            1 / 4000,
            observed=series,
            summary=np.mean,
            simulator=example.simulator,
            params=[theta],
        )
        adjusted = sl.sandwich(sample(nuts_sampler="pymc"), **QUIET)
    assert float(adjusted.posterior["theta"].std()) == pytest.approx(np.sqrt(4 / 4000), rel=0.2)


def test_a_bootstrap_that_would_ignore_covariates_is_refused(sample):
    x = np.random.default_rng(0).standard_normal(200)
    simulate = sl.batched(lambda rng, slope, size: slope[:, None] * x + rng.standard_normal(size))
    with pm.Model():
        summary, y = sl.summaries.regression(x), 5 * x + np.random.default_rng(1).normal(size=200)
        sl.SyntheticLikelihood("y", simulate, pm.Normal("slope", 0, 9), summary=summary, observed=y)
        with pytest.raises(ValueError, match="a bootstrap would mislead"):
            sl.sandwich(sample(200), **QUIET)


def test_parameters_in_any_units(sample):
    units = np.array([1e-8, 1e9, 1])
    simulate = sl.batched(lambda rng, theta, size: theta / units + rng.standard_normal(size))
    with pm.Model():
        theta = pm.Normal("theta", 0, 100 * units)
        sl.SyntheticLikelihood("y", simulate, theta, observed=np.zeros(3))
        adjusted = sl.sandwich(sample(), "simulated", **QUIET)
    np.testing.assert_allclose(adjusted.posterior["theta"].std(["chain", "draw"]), units, rtol=0.1)


def test_refuses_what_it_cannot_adjust(sample):
    with sl.examples.normal.model(robust="mean"), pytest.raises(ValueError, match="robust term y"):
        sl.sandwich(sample(10, tune=10))


def test_a_correct_model_with_a_ridge_is_left_nearly_as_it_was(sample, toy):
    with pm.Model():
        toy(pm.Normal("a") + pm.Normal("b"), 1)
        draws = sl.sandwich(sample(), "simulated", **QUIET).posterior
    assert float(draws["a"].std()) == pytest.approx(np.sqrt(1.01 / 2.01), rel=0.1)
    assert float((draws["a"] + draws["b"]).std()) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("mean", "observed", "cause"),
    [
        (lambda: pm.HalfNormal("a"), 0, "boundary"),
        (lambda: pm.Normal("a") ** 2, 1, "several modes"),
        (lambda: pm.Normal("a") ** 2, -0.2, "a fold"),
        (lambda: pm.Uniform("a", 0, 1), 1.2, "boundary"),
    ],
)
def test_refuses_a_posterior_that_is_not_one_normal_mode(sample, toy, mean, observed, cause):
    with pm.Model():
        toy(mean(), observed)
        with pytest.raises(ValueError, match=cause):
            sl.sandwich(sample(), "simulated", **QUIET)


def test_sorted_rows_need_a_block_length():
    with sl.examples.normal.model(np.sort(sl.examples.normal.data())):
        idata = sl.sample_emulated(2000, **QUIET)
        with pytest.raises(ValueError, match=r"sorted.*block_length=1"):
            sl.sandwich(idata, **QUIET)
        sd = sl.sandwich(idata, block_length=1, **QUIET).posterior["theta"].std()
    assert float(sd) == pytest.approx(sl.examples.normal.data().std() / 10, rel=0.1)
