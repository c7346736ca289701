import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from scipy import stats

import pymc_synlik as sl
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import Noise, split_runs


def plain(rng, mu, size):
    return rng.normal(mu, 1, size)


def mean_and_max(y):
    return np.array([y.mean(), y.max()])


SIMULATORS = {
    "plain": plain,
    "numba": njit(plain),
    "batched": sl.batched(lambda rng, mu, size: rng.normal(mu[:, None], 1, size)),
}
SUMMARIES = {
    "vector": mean_and_max,
    "dict": lambda y: {"mean": y.mean(), "max": [y.max()]},
    "list": lambda y: [y.mean(), y.max()],
    "numba": njit(mean_and_max),
    "numba tuple": njit(lambda y: (y.mean(), y.max())),
    "batched": sl.batched(lambda y: np.column_stack([y.mean(axis=1), y.max(axis=1)])),
    "ready": sl.summaries.moments("mean") + sl.summaries.quantiles([1]),
}


def engine(simulator, summary=None, data=None, **options):
    recipe = Recipe("y", simulator, ("mu",), summary, **options)
    return Engine(recipe, np.zeros(5) if data is None else data)


@pytest.mark.parametrize("summary", SUMMARIES)
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_any_simulator_combines_with_any_summary(simulator, summary):
    mu, runs = np.arange(40.0), [(7, 40)]
    data = engine(SIMULATORS[simulator]).simulate([mu], runs)
    rows = engine(SIMULATORS[simulator], SUMMARIES[summary]).simulate([mu], runs)
    np.testing.assert_allclose(rows, np.column_stack([data.mean(axis=1), data.max(axis=1)]))
    assert stats.kstest((data - mu[:, None]).ravel(), "norm").pvalue > 0.001


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**61), st.integers(1, 30), st.integers(1, 30))
def test_a_simulation_depends_on_its_own_seed_alone(seed, n, most):
    whole = engine(plain).simulate([np.ones(1)], [(seed, n)])
    cut = engine(SIMULATORS["numba"], batch_size=most).simulate(
        [np.ones(1)], split_runs([(seed, n)], 7)
    )
    np.testing.assert_array_equal(whole, cut)


def test_consecutive_seeds_give_independent_streams():
    noise = Noise()
    draws = np.array([noise.start(seed).random(3) for seed in range(20_000)])
    assert all(stats.kstest(column, "uniform").pvalue > 0.001 for column in draws.T)
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(6)
    assert abs(correlations).max() < 4.5 / np.sqrt(20_000)


def test_the_state_is_laid_out_as_assumed():
    noise = Noise()
    rng = noise.start(1)
    rng.integers(10, dtype=np.uint32)
    state = rng.bit_generator.state
    assert state["state"]["state"].tolist() == noise.state[:4].tolist()
    assert state["has_uint32"] == 1
    assert noise.start(1).bit_generator.state["has_uint32"] == 0
    assert len({noise.start(seed).spawn(1)[0].random() for seed in (1, 2, 1)}) == 2


def test_a_condition_turns_simulations_into_failures():
    simulating = engine(plain, np.mean, given=lambda y: y[0] >= 0)
    rows = simulating.simulate([np.zeros(1)], [(0, 4000)])
    assert simulating.n_failed == np.isnan(rows).sum() == pytest.approx(2000, abs=130)
    assert np.nanmean(rows) == pytest.approx(np.sqrt(2 / np.pi) / 5, abs=0.04)


def test_a_ready_summary_does_not_skip_a_simulations_own_nan():
    def broken(rng, mu, size):
        return np.append(rng.normal(size=4), np.nan)

    assert np.isnan(engine(broken, SUMMARIES["ready"]).simulate([np.ones(1)], [(0, 3)])).all()


def test_a_simulator_may_reuse_its_output():
    buffer = np.empty(5)
    rows = engine(lambda rng, mu, size: rng.standard_normal(out=buffer)).simulate(
        [np.ones(1)], [(0, 9)]
    )
    assert len(np.unique(rows)) == 45
