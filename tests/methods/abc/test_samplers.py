"""What both samplers promise."""

from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pymc_synlik as sl
from pymc_synlik.results.groups import settings_of


def test_hierarchical_prior_with_dims_and_deterministics(sampler, observe, agrees, tmp_path):
    with pm.Model(coords={"site": ["a", "b"]}):
        mu = pm.Normal("mu")
        effect = pm.Normal("effect", mu, dims="site")
        pm.Deterministic("twice", 2 * effect, dims="site")
        observe(effect, [1, 2])
        idata = sampler(1000, 100_000)
    agrees(idata, "mu", 0.75, 0.5**0.5)
    assert set(idata.posterior) == {"mu", "effect", "twice", "y_seed"}
    assert idata.posterior["twice"].sizes == {"chain": 1, "draw": 1000, "site": 2}
    np.testing.assert_array_equal(idata.posterior["twice"], 2 * idata.posterior["effect"])
    assert idata.observed_data["y"].values.tolist() == [1, 2]
    assert "effect[b]" in az.summary(idata, kind="stats").index
    idata.to_netcdf(tmp_path / "abc.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "abc.nc"), idata)


def test_transformed_prior_and_tied_distances(sampler, model, agrees):
    simulate = sl.batched(lambda rng, p, size: rng.binomial(10, p[:, None], size))
    sl.SyntheticLikelihood("y", simulate, pm.Beta("p", 2, 5), observed=[7])
    idata = sampler(1000, 60_000)
    assert idata.abc["tolerance"] == 0
    agrees(idata, "p", stats.beta(9, 8).mean(), stats.beta(9, 8).std(), slack=0)


def test_discrete_variable_used_as_an_index(sampler, model, observe):
    chances, centres = np.array([0.6, 0.3, 0.1]), np.array([-1.0, 1, 2])
    k = pm.Categorical("k", chances)
    observe(pm.Normal("x", pt.as_tensor(centres)[k]), 1.5)
    draws = sampler(2000, 60_000).posterior["k"].values.ravel()
    exact = chances * stats.norm.pdf(1.5, centres, 2**0.5)
    np.testing.assert_allclose(np.bincount(draws) / 2000, exact / exact.sum(), atol=0.055)


@pytest.mark.parametrize("sd", [1, 0.002])
def test_ordinary_likelihood_is_a_weight(sampler, model, observe, agrees, sd):
    theta = pm.Normal("theta")
    pm.Normal("z", theta, sd, observed=-1)
    observe(theta, 2)
    precision = 2 + sd**-2
    idata = sampler(1000, 40_000)
    agrees(idata, "theta", (2 - sd**-2) / precision, precision**-0.5)
    assert idata.abc["kish_ess"] > 100
    assert set(idata.observed_data) == {"y", "z"}


def test_nothing_is_simulated_where_the_weight_is_zero(sampler, model, observe, agrees):
    theta = pm.Normal("theta")
    pm.Potential("positive", pt.switch(theta > 0, 0, -np.inf))
    seen = observe(theta, 0)
    idata = sampler(1000, 40_000)
    agrees(idata, "theta", np.pi**-0.5, (0.5 - 1 / np.pi) ** 0.5)
    assert np.concatenate(seen).min() > 0
    assert len(np.concatenate(seen)) == idata.abc["n_simulations"] > 39_900


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("adjust", [None, "linear", "robust"])
@pytest.mark.parametrize("budget", [900, 6000])
def test_budget_is_a_hard_cap(sampler, model, observe, adjust, budget):
    seen = observe(pm.Normal("theta"), 0.5)
    idata = sampler(50, budget, adjust=adjust)
    assert len(np.concatenate(seen)) == idata.abc["n_simulations"] <= budget


def test_failures_are_never_accepted(sampler, model, agrees):
    @sl.batched
    def simulate(rng, theta, size):  # Succeeds with a chance that is a normal likelihood of 1.
        works = rng.random(size) < np.exp(-((theta[:, None] - 1) ** 2) / 2)
        return np.where(works, rng.normal(theta[:, None], 1, size), np.nan)

    sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[0.0])
    with pytest.warns(UserWarning, match="of the simulations failed"):
        idata = sampler(1000, 50_000)
    agrees(idata, "theta", 1 / 3, 3**-0.5)


@pytest.mark.parametrize("distance", ["scaled", "mahalanobis"])
def test_units_do_not_matter(sampler, normal, distance):
    def posterior(unit):
        summary = sl.batched(lambda y: np.column_stack([y.mean(1), unit * y.var(1)]))
        return sampler(100, 5000, distance, model=normal(summary=summary)).posterior["theta"]

    np.testing.assert_allclose(posterior(1e9), posterior(1))


@pytest.mark.parametrize("distance", [sl.Wasserstein(), "manhattan", lambda gap: abs(gap[0])])
def test_other_distances(sampler, normal, agrees, distance):
    agrees(sampler(150, 20_000, distance, model=normal()), "theta", 1, 0.1, slack=0.1)


def test_two_terms(sampler, model, observe, agrees):
    theta = pm.Normal("theta")
    observe(theta, 1, name="a"), observe(theta, 2, name="b")
    idata = sampler(500, 80_000)
    agrees(idata, "theta", 1, 3**-0.5)
    assert idata.abc["statistic"].values.tolist() == ["a:a[0]", "b:b[0]"]


@pytest.mark.parametrize("form", ["batched", "plain"])
def test_only_the_seed_changes_the_result(sampler, normal, with_moments, form):
    with normal(batch_size=100) if form == "batched" else pm.Model():
        if form == "plain":
            simulate = lambda rng, theta, size: rng.normal(theta, 1, size)  # noqa: E731
            sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[1.0])
        with ThreadPoolExecutor(2) as executor:
            first, again = sampler(50, 3000), sampler(50, 3000, executor=executor, progressbar=True)
        other = sampler(50, 3000, random_seed=2)
    xr.testing.assert_identical(first, again)
    assert not first.posterior.equals(other.posterior)
    assert settings_of(first.abc)["partial"] is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 100}, "budget is 100, but .* takes at least"),
        ({"draws": 2.5}, "draws is 2.5"),
        ({"adjust": "ridge"}, "adjust is 'ridge'"),
        ({"distance": "synthetic"}, "distance is 'synthetic'"),
        ({"distance": sl.Energy(), "adjust": "linear"}, "Drop adjust"),
        ({"draws": 10**10, "budget": 10**11}, "The limit is"),
    ],
)
def test_nonsense_is_refused_before_simulating(sampler, model, observe, options, message):
    seen = observe(pm.Normal("theta"), 0)
    with pytest.raises(ValueError, match=message):
        sampler(**{"draws": 100} | options)
    assert not seen


def test_a_flat_prior_is_refused(sampler, model, observe):
    observe(pm.Flat("theta"), 0)
    with pytest.raises(ValueError, match="proper prior"):
        sampler()


@pytest.mark.parametrize("distance", ["scaled", "euclidean"])
def test_a_simulator_that_always_fails(sampler, model, distance):
    simulate = sl.batched(lambda rng, theta, size: rng.random(size) * np.nan)
    sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=[0.0])
    with pytest.raises(ValueError, match="where the simulator works"):
        sampler(20, 1000, distance)
