import json
import tracemalloc
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl
from pymc_synlik.methods.abc.particles import nearest
from pymc_synlik.results.groups import settings_of

REFERENCE = json.loads((Path(__file__).parents[2] / "data/abc_regression.json").read_text())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", REFERENCE["adjusted"], ids=lambda case: case["transform"])
def test_accepted_rows_and_adjusted_draws_match_r(rejection, model, case):
    inputs, kind = REFERENCE["inputs"], case["transform"]
    theta = pm.Uniform("t", 0, [12, 1]) if kind == "logit" else pm.HalfNormal("t", shape=2)
    simulate = sl.batched(lambda rng, t, size: rng.normal(t[:, :1], 1, size))
    sl.SyntheticLikelihood("y", simulate, theta, observed=inputs["target"])
    table = rejection(10, 1000, keep_table=True).abc_table.dataset.isel(row=slice(400))
    table["points"][:] = table["arguments"][:] = inputs["param"]
    table["summaries"][:] = inputs["sumstat"]
    scale = "raw" if kind == "none" else "unconstrained"
    idata = rejection(None, 0, "mad", "linear", quantile=0.25, table=table, adjust_scale=scale)
    accepted = np.array(inputs["param"])[REFERENCE["rejection"]["accepted_index0"]]
    np.testing.assert_array_equal(idata.unadjusted_posterior["t"][0], accepted)
    assert float(idata.abc["tolerance"]) == pytest.approx(REFERENCE["rejection"]["epsilon"])
    np.testing.assert_allclose(idata.posterior["t"][0], case["r_abc"], atol=1e-9)


def test_streaming_keeps_the_nearest_of_the_whole_table(rejection, model, observe):
    observe(pm.Normal("theta"), 0.5)
    idata = rejection(300, 300_000, "euclidean", keep_table=True)
    distances = np.abs(idata.abc_table["summaries"].values.ravel() - 0.5)
    np.testing.assert_allclose(np.sort(idata.abc["distance"]), np.sort(distances)[:300])


def test_memory_follows_the_draws_kept(rejection, model, observe):
    simulate = sl.batched(lambda rng, theta, size: theta[:, None] + rng.random(size))
    sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[0.5])
    tracemalloc.start()
    rejection(100, 5_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # The table would take 120 MB.


def test_ties_are_broken_by_the_key():
    rows = {"point": np.arange(5), "distance": np.array([1, 1, np.nan, 1, 0]), "key": -np.arange(5)}
    assert nearest(rows, 2)["point"].tolist() == [3, 4]
    assert nearest(rows, 5)["point"].tolist() == [0, 1, 3, 4]


def test_gaps_in_a_whole_sample_are_no_failures(rejection, with_moments):
    data = np.append(with_moments(1, 1), np.nan)
    idata = rejection(50, 5000, sl.Energy(), model=sl.examples.normal.model(data))
    assert idata.abc["n_failed"] == 0
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=0.08)


def test_fixed_tolerance(rejection, model, observe):
    observe(pm.Uniform("theta", -10, 10), 0)
    idata = rejection(budget=20_000, distance="euclidean", tolerance=0.5)
    assert idata.abc["distance"].max() <= idata.abc["tolerance"] == 0.5
    assert idata.posterior.sizes["draw"] == pytest.approx(1000, abs=4 * 1000**0.5)
    with pytest.raises(ValueError, match="pass only one"):
        rejection(10, tolerance=0.5)


def test_a_tolerance_that_accepts_nothing_gives_the_least_distance(rejection, normal):
    with pytest.raises(ValueError, match=r"accepted none .* least distance was 1\.\d"):
        rejection(budget=5000, distance="euclidean", tolerance=1, model=normal(3))


def test_scaled_uses_the_noise_and_mad_the_prior(rejection, normal):
    idata = rejection(250, 25_000, model=normal(3))
    np.testing.assert_allclose(1 / idata.abc["root"], [0.1, (2 / 99) ** 0.5], rtol=0.15)
    assert float(idata.posterior["theta"].mean()) == pytest.approx(1, abs=0.08)
    with pytest.warns(UserWarning, match="barely narrowed the prior"):
        assert rejection(250, 25_000, "mad", model=normal(3)).posterior["theta"].std() > 3


def test_a_saved_table_serves_other_data(rejection, observe, agrees, tmp_path):
    with pm.Model():
        observe(pm.Normal("theta"), 0)
        rejection(100, 60_000, keep_table=True).to_netcdf(tmp_path / "table.nc")
    with pm.Model(), xr.open_datatree(tmp_path / "table.nc") as table:
        seen = observe(pm.Normal("theta"), 1)
        agrees(rejection(1000, table=table), "theta", 0.5, 0.5**0.5)
    assert len(np.concatenate(seen)) < 100


def test_a_table_from_another_model_is_refused(rejection, observe, normal):
    def run(prior_sd=1, noise_sd=1, **options):
        with pm.Model():
            observe(pm.Normal("theta", 0, prior_sd), 0, noise_sd)
            return rejection(10, **{"budget": 500} | options)

    table = run(keep_table=True)
    for options, message in [
        ({"prior_sd": 2}, "another model.*priors"),
        ({"noise_sd": 2}, "another model.*simulations"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(table=table, **options)
    summarised = rejection(10, 500, model=normal(), keep_table=True)
    with pytest.raises(ValueError, match="holds summaries"):
        rejection(10, 500, sl.Energy(), model=normal(), table=summarised)
    part = run(budget=60_000)
    assert part.abc_table.sizes["row"] == 50_000
    assert not settings_of(part.abc_table)["whole"]
    with pytest.raises(ValueError, match="no whole reference table"):
        run(table=part)
