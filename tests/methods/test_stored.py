"""The emulator and rejection on a table, with and without a simulator."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}
DESIGN = np.array([[1.0, 0.5], [0.0, 2.0], [1.0, -1.0]])
OBSERVED = np.array([1.3, 1.1, 0.4])
WORLD = {}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def world():
    WORLD.update(calls=0, noise=0.3)


def simulate(rng, theta, size):
    WORLD["calls"] += 1
    is_near = abs(theta - [1, 0.55]).max() < 0.6
    return DESIGN @ theta + (WORLD["noise"] if is_near else 0.3) * rng.standard_normal(size)


def linear(simulator=None, prior_sd=2, observed=OBSERVED):
    with pm.Model() as model:
        sl.SyntheticLikelihood(
            "y", simulator, pm.Normal("theta", 0, prior_sd, shape=2), observed=observed
        )
    return model


def run_elsewhere(thetas, seed=0, **options):
    """As a job queue would: by name, and with the columns in another order."""
    thetas = thetas[["theta[0]", "theta[1]"]].to_numpy() if hasattr(thetas, "columns") else thetas
    y = thetas @ DESIGN.T + 0.3 * np.random.default_rng(seed).standard_normal((len(thetas), 3))
    statistics = pd.DataFrame({f"y[{j}]": y[:, j] for j in (2, 0, 1)})
    return sl.Simulations({"theta": thetas}, statistics, **options)


def assert_exact(idata, prior_sd=2, observed=OBSERVED, shift=0.2, stretch=0.12):
    cov = np.linalg.inv(DESIGN.T @ DESIGN / 0.09 + np.eye(2) / prior_sd**2)
    mean, sd = cov @ DESIGN.T @ observed / 0.09, np.sqrt(cov.diagonal())
    draws = idata.posterior["theta"].values[0]
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < shift
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=stretch)


@pytest.mark.parametrize("prior_sd", [2, 100])
def test_four_rounds_of_propose_give_the_closed_form(prior_sd):
    with linear(prior_sd=prior_sd):
        table = run_elsewhere(sl.propose(500, random_seed=1))
        for seed in range(1, 4):
            table += run_elsewhere(sl.propose(500, table, random_seed=1), seed)
        idata = sl.diagnose(sl.sample_emulated(0, table=table, **QUIET), **QUIET)
    assert not table.parameters.duplicated().mean() > 0.05
    assert_exact(idata, prior_sd)
    assert "not verified" in " ".join(str(sl.report(idata)).split())
    assert "PROBLEM" not in str(sl.report(idata))


def test_the_emulator_takes_any_design():
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 3, 50)] * 2), axis=-1).reshape(-1, 2)
    with pytest.warns(UserWarning, match="no rows in 3.% of the prior"):
        assert_exact(sl.sample_emulated(0, table=run_elsewhere(grid), model=linear(), **QUIET))


def test_a_wider_prior_is_explored_for_other_modes(noisy):
    def model(low):
        return noisy(lambda t: [abs(t)], [2], [(low, 5)])

    table = sl.sample_emulated(2000, model=model(0), **QUIET)
    draws = sl.sample_emulated(1000, table=table, model=model(-5), **QUIET).posterior["t0"]
    assert float((draws < 0).mean()) == pytest.approx(0.5, abs=0.12)
    assert (sl.propose(100, table, model=model(-5), random_seed=1)["t0"] < 0).any()


@pytest.mark.parametrize(
    "thetas",
    [
        np.random.default_rng(0).uniform(-2, 0.5, (2000, 2)),
        np.random.default_rng(0).normal([1, 0.55], 0.03, (2000, 2)),
        np.random.default_rng(0).choice([-4.0, 0, 4], (2000, 2)),
    ],
    ids=["elsewhere", "too narrow", "too coarse"],
)
def test_a_table_that_misses_the_posterior_fails_until_a_budget_mends_it(thetas):
    with pytest.warns(UserWarning, match="does not cover the posterior"):
        idata = sl.sample_emulated(0, table=run_elsewhere(thetas), model=linear(), **QUIET)
    assert not idata.emulator["passed"]
    assert_exact(sl.sample_emulated(3000, table=idata, model=linear(simulate), **QUIET))


def test_structure_that_the_emulator_misses_shows_on_held_out_rows():
    rng = np.random.default_rng(0)
    a = rng.uniform(-3, 3, 20_000)
    table = sl.Simulations(
        {"a": a}, {"y[0]": a + 0.5 * np.sin(300 * a) + rng.normal(0, 0.1, len(a))}
    )
    with pm.Model():
        sl.SyntheticLikelihood("y", None, pm.Uniform("a", -3, 3), observed=[0.3])
        with pytest.warns(UserWarning, match="failed its check"):
            sl.sample_emulated(0, table=table, **QUIET)


def test_a_result_serves_other_data_and_priors_and_budget_counts_new_rows():
    first = sl.sample_emulated(3000, model=linear(simulate), **QUIET)
    WORLD["calls"], other = 0, OBSERVED + 0.1
    with linear(simulate, 0.5, other):
        assert_exact(sl.sample_emulated(0, table=first, **QUIET), 0.5, other)
        assert WORLD["calls"] == 0
        second = sl.sample_emulated(500, table=first, **QUIET)
    assert WORLD["calls"] == second.emulator["n_simulations"] <= 500
    assert '"table_verified": true' in second.emulator.attrs["settings"]
    assert_exact(second, 0.5, other)
    table = sl.Simulations.load(second)
    assert len(table) > 3400
    assert not table.statistics.duplicated().any()


@pytest.mark.parametrize("method", ["emulator", "rejection"])
def test_a_table_is_stale_if_a_global_changed_near_the_posterior(method):
    options = {"keep_table": True, "adjust": "linear"} if method == "rejection" else {}
    fit = sl.sample_abc if method == "rejection" else sl.sample_emulated
    with linear(simulate):
        table = fit(budget=20_000 if options else 3000, **options, **QUIET)
        WORLD["noise"] = 3
        with pytest.raises(ValueError, match="another model, which differs in: simulations"):
            fit(budget=1000, table=table, **QUIET)


def test_a_term_with_no_simulator_says_what_it_needs():
    with linear():
        for method in (pm.sample, sl.minimum_distance, sl.sample_abc):
            with pytest.raises(ValueError, match="y has no simulator"):
                method()
        with pytest.raises(ValueError, match=r"lack 'theta\[0\]'"):
            sl.sample_emulated(0, table=sl.Simulations({"t": [1]}, {"y": [[1, 2, 3]]}))


@pytest.mark.parametrize("proposal", ["prior", "known"])
def test_rejection_on_a_users_table(proposal):
    law = stats.norm(0, 2) if proposal == "prior" else stats.norm(1.5, 0.8)
    thetas = law.rvs((100_000, 2), random_state=1)
    said = "prior" if proposal == "prior" else law.logpdf(thetas).sum(axis=1)
    with linear():
        idata = sl.sample_abc(
            1500, adjust="linear", table=run_elsewhere(thetas, proposal=said), **QUIET
        )
    assert idata.abc["n_simulations"] == 0
    assert_exact(idata)


@pytest.mark.parametrize(
    ("proposal", "message"), [(None, 'proposal="prior"'), ("prior", "do not follow this model")]
)
def test_rejection_asks_where_the_rows_came_from(proposal, message):
    table = run_elsewhere(np.random.default_rng(0).uniform(0, 2, (1000, 2)), proposal=proposal)
    with linear(), pytest.raises(ValueError, match=message):
        sl.sample_abc(table=table)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rejection_adds_rows_only_for_a_budget():
    with linear(simulate):
        first = sl.sample_abc(50, 5000, keep_table=True, **QUIET)
        same = sl.sample_abc(50, table=first, keep_table=True, **QUIET)
        WORLD["calls"] = 0
        more = sl.sample_abc(50, 3000, table=first, keep_table=True, **QUIET)
    n = first.abc_table.sizes["row"]
    assert same.abc_table.sizes["row"] == n
    assert WORLD["calls"] == more.abc["n_simulations"] <= 3000
    assert more.abc_table.sizes["row"] > n + 2800
    assert not sl.Simulations.load(more.abc_table).parameters.duplicated().any()


def test_other_arguments_are_seen_with_no_simulation():
    def model(factor):
        with pm.Model() as built:
            theta = factor * pm.Normal("theta", shape=2)
            sl.SyntheticLikelihood("y", simulate, theta, observed=OBSERVED)
        return built

    table = sl.sample_emulated(2000, model=model(1.5), **QUIET)
    with pytest.raises(ValueError, match="the simulator's argument"):
        sl.sample_emulated(0, table=table, model=model(2), **QUIET)


def test_new_rows_expose_a_users_table_from_another_simulator():
    table = run_elsewhere(np.random.default_rng(0).normal([1, 0.5], 0.5, (2000, 2)))
    shifted = sl.Simulations(table.parameters, table.statistics + 0.3)
    with pytest.warns(UserWarning, match="disagree with the table"):
        sl.sample_emulated(200, table=shifted, model=linear(simulate), **QUIET)


def test_a_proposal_that_ends_within_the_posterior_is_a_problem():
    rng = np.random.default_rng(0)
    wide = run_elsewhere(
        np.sort(rng.normal(0, 2, (50_000, 1)), axis=0) * [1, 0]
        + rng.normal(0, [0, 2], (50_000, 2)),
        proposal="prior",
    )
    zoomed = run_elsewhere(rng.uniform([1, -2], [3, 2], (20_000, 2)), 1, proposal=np.zeros(20_000))
    with linear(), pytest.warns(UserWarning, match=r"does not cover the posterior of theta\[0\]"):
        sl.sample_abc(300, table=wide + zoomed, adjust="linear", **QUIET)


@pytest.mark.parametrize("seed", range(4))
def test_a_steep_response_is_right_or_fails_its_check(seed):
    warnings.simplefilter("ignore", UserWarning)
    rng, table = np.random.default_rng(seed), None
    with pm.Model():
        sl.SyntheticLikelihood("y", None, pm.Normal("a", 0, 3), observed=[np.e, np.e])
        for _ in range(6):
            points = sl.propose(300, table, random_seed=seed)
            rows = sl.Simulations(
                points, {"y": np.exp(points.to_numpy()) + rng.normal(0, 0.1, (300, 2))}
            )
            table = rows if table is None else table + rows
        idata = sl.sample_emulated(0, table=table, **QUIET)
    a = idata.posterior["a"]
    is_right = (float(a.mean()), float(a.std())) == pytest.approx((0.999, 0.026), abs=0.006)
    assert is_right or not idata.emulator["passed"]
