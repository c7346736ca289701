from functools import partial

import numpy as np
import pytest
import xarray as xr

import pymc_synlik as sl
from pymc_synlik.diagnostics.reference_table import abc_checks, stored_distance
from pymc_synlik.distances.choices import Reference, parse_distance
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def normal(with_moments):
    return lambda variance=1: sl.examples.normal.model(with_moments(1, variance))


@pytest.fixture
def rejection():
    return partial(sl.sample_abc, **QUIET)


@pytest.mark.parametrize("sampler", [sl.sample_abc, sl.sample_abc_smc])
@pytest.mark.parametrize("variance", [1, 3])
def test_flags_only_the_wrong_variance(sampler, normal, variance):
    with normal(variance):
        idata, run = sampler(250, 25_000, **QUIET), Run(Problem(), 20_000, 2)
    checks = abc_checks(idata, run, np.array([1.0]))
    is_wrong = variance == 3
    assert (checks["acceptance_p_value"] < 0.05) == is_wrong
    assert (checks["gap_p_value"] < 0.05) == (checks["gap"] > checks["gap_cutoff"]) == is_wrong
    rate, (low, _, high) = checks["acceptance_rate"], checks["acceptance_band"]
    assert (((rate < low) | (rate > high)).mean() > 0.5) == is_wrong
    assert len(rate) == 50
    np.testing.assert_allclose(rate[[0, -1]], [0.0001, 0.1], atol=1e-4)
    assert checks["n_simulations"] == run.n_simulations
    assert run.n_simulations <= (220 if "abc_table" in idata else 20_000)


@pytest.mark.parametrize("distance", ["scaled", "mahalanobis", np.array([[2.0, 1], [1, 3]])])
def test_stored_weights_give_the_stored_distances(rejection, normal, distance):
    with normal():
        idata = rejection(20, 2000, distance)
        problem = Problem()
    stored = stored_distance(idata, problem).bind(Reference(problem.observed, problem.names))
    np.testing.assert_allclose(stored(idata.abc["summaries"].values), idata.abc["distance"])


@pytest.mark.parametrize("distance", ["manhattan", sl.Wasserstein(2), sl.MMD(bandwidth=2.0), max])
def test_other_distances_come_back_from_a_file(rejection, normal, distance, tmp_path):
    is_code = distance is max
    with normal():
        option = (lambda gap: abs(gap).max()) if is_code else distance
        rejection(10, 300, option).to_netcdf(tmp_path / "abc.nc")
        idata, problem = xr.load_datatree(tmp_path / "abc.nc"), Problem()
    assert stored_distance(idata, problem) == (None if is_code else parse_distance(distance))
    assert abc_checks(idata, Run(problem, 2000, 2), np.array([1.0]))["acceptance_p_value"] > 0.05
