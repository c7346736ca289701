import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats

import pymc_synlik as sl
from pymc_synlik.examples.draws import g_and_k_quantile

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(params=["known", "simulated"])
def solve(request, noisy):
    """θ* for b, and a tolerance: rounding if b is known, else 20 Monte Carlo errors."""

    def run(b, observed, limits, **options):
        known = request.param == "known"
        fit = sl.pseudo_true(
            binding=b if known else None, model=noisy(b, observed, limits), **QUIET, **options
        )
        theta = [float(fit.estimate[f"t{i}"]) for i in range(len(limits))]
        return pytest.approx(theta, abs=1e-4 if known else 0.02), fit

    return run


def test_two_roots_give_the_lesser(solve):
    theta, fit = solve(lambda t: [t**2], [1], [(-2, 2)])
    assert theta == [-1]
    assert not fit.fit["unique"]
    assert fit.other_minimisers["t0"].values == pytest.approx([1], abs=0.01)
    assert fit.fit["identification"] == "not identified"
    assert fit.fit["rank"] == 1


def test_a_line_of_minimisers_gives_its_lexicographically_least(solve):
    theta, fit = solve(lambda a, b: [a + b], [1], [(0, 1), (0, 1)])
    assert theta == [0, 1]
    assert not fit.fit["unique"]
    assert fit.fit["on_boundary"]
    assert fit.fit["rank"] == 1
    direction = fit.flat_directions
    assert float(direction["t0"][0] / direction["t1"][0]) == pytest.approx(-1, abs=0.01)


def test_a_circle_of_minimisers_gives_its_leftmost_point(solve):
    _, fit = solve(lambda a, b: [a**2 + b**2], [1], [(-2, 2), (-2, 2)])
    assert float(fit.estimate["t0"]) == pytest.approx(-1, abs=0.02)
    assert not fit.fit["unique"]


def test_a_close_second_minimum_is_no_tie(solve):
    theta, fit = solve(lambda t: [t**2, 0.02 * t], [1, 0.5], [(-2, 2)])
    assert theta == [1.0024]  # The root of 4t(t² − 1) + 0.04(0.02t − 0.5).
    assert fit.fit["unique"]


def test_periodic_minima(solve):
    theta, fit = solve(lambda t: [np.sin(t)], [2], [(-10, 10)])
    assert theta == [-3 * np.pi / 2]
    assert not fit.fit["unique"]


@pytest.mark.parametrize(
    ("distance", "expected", "epsilon", "unique"),
    [
        ("euclidean", 0, np.sqrt(2), True),
        (np.diag([4, 1]), 0.6, np.sqrt(3.2), True),
        ([4, 1], 0.6, np.sqrt(3.2), True),
        ("manhattan", -1, 2, False),
        (lambda b, s: np.abs(b - s).max(), 0, 1, True),
        (np.linalg.norm, 0, np.sqrt(2), True),
    ],
)
def test_the_answer_depends_on_the_distance(solve, distance, expected, epsilon, unique):
    theta, fit = solve(lambda t: [t, t], [1, -1], [(-2, 2)], distance=distance)
    assert theta == [expected]
    assert float(fit.fit["distance"]) == pytest.approx(epsilon, abs=0.01)
    assert bool(fit.fit["unique"]) == unique
    assert not fit.fit["on_boundary"]


def test_bounds_replace_the_prior_and_are_recorded(solve):
    theta, fit = solve(lambda t: [t], [5], [(0, 1)], bounds={"t0": (-1, 3)})
    assert theta == [3]
    assert fit.fit["on_boundary"]
    assert fit.bounds["t0"].values.tolist() == [-1, 3]


@pytest.mark.parametrize("known", [True, False])
def test_g_and_k_against_a_normal_mixture(known):
    levels, sd = np.arange(1, 8) / 8, np.sqrt(2)

    def cdf(x, level):
        return 0.9 * stats.norm.cdf(x, 1, sd) + 0.1 * stats.norm.cdf(x, 7, sd) - level

    octiles = [optimize.brentq(cdf, -10, 20, (level,)) for level in levels]
    z = stats.norm.ppf(levels)
    fit = sl.pseudo_true(
        observed=octiles,
        binding=(lambda *theta: g_and_k_quantile(z, *theta)) if known else None,
        n_sims=500,
        model=sl.examples.g_and_k.model(sl.examples.g_and_k.data(size=2000)),
        **QUIET,
    )
    theta = [float(fit.estimate[name]) for name in "abgk"]
    assert theta == pytest.approx([1.175, 1.509, 0.410, 0.231], abs=6e-4 if known else 0.015)
    assert float(fit.fit["distance"]) == pytest.approx(0.058, abs=6e-4 if known else 0.006)
    assert fit.fit["unique"]


def test_synthetic_distance_lets_the_covariance_move():
    # s ~ N(0, σ²) observed at 2: the density is greatest at σ = 2, and the mean never moves.
    with pm.Model():
        sigma = pm.Uniform("sigma", 0.5, 6)
        simulate = sl.batched(lambda rng, s, size: s[:, None] * rng.standard_normal(size))
        sl.SyntheticLikelihood("y", simulate, sigma, observed=[2.0])
        synthetic, by_mean = (sl.pseudo_true(distance=d, **QUIET) for d in ("synthetic", "scaled"))
    assert float(synthetic.estimate["sigma"]) == pytest.approx(2, abs=0.08)
    assert by_mean.fit["identification"] == "means coincide but laws differ"
    assert not by_mean.fit["unique"]


@pytest.mark.parametrize("distance", ["scaled", "mahalanobis", "synthetic"])
def test_units_do_not_matter(noisy, distance):
    units = np.array([1e9, 1e-6])
    model = noisy(
        lambda t: [units[0] * t, units[1] * t], units * [0.3, -0.1], [(-2, 2)], 0.1 * units
    )
    fit = sl.pseudo_true(distance=distance, model=model, **QUIET)
    assert float(fit.estimate["t0"]) == pytest.approx(0.1, abs=0.02)


def test_monte_carlo_error_is_honest(noisy):
    model = noisy(lambda t: [t, t], [0.2, -0.2], [(-2, 2)])
    fits = [
        sl.pseudo_true(n_sims=400, model=model, random_seed=i, progressbar=False) for i in range(20)
    ]
    errors = [float(fit.standard_error["t0"]) for fit in fits]
    assert np.mean(errors) == pytest.approx(0.1 / np.sqrt(800), rel=0.15)
    assert np.abs([float(fit.estimate["t0"]) for fit in fits]).max() < 4 * 0.1 / np.sqrt(800)


def test_potentials_limit_the_set():
    # Without the triangle, the non-invertible twin of an MA(2) model matches its correlations.
    example = sl.examples.ma2
    with example.model(summary=sl.summaries.autocorrelations(2)):
        b = lambda a, b: np.array([a + a * b, b]) / (1 + a**2 + b**2)  # noqa: E731
        fit = sl.pseudo_true(observed=b(0.6, 0.2), binding=b, **QUIET)
    assert [float(fit.estimate[name]) for name in example.truth] == pytest.approx([0.6, 0.2])
    assert fit.fit["unique"]


def test_integer_simplex_and_hierarchical_parameters():
    def simulate(rng, n, shares, size):
        return rng.multinomial(n, shares / shares.sum())

    with pm.Model(coords={"kind": list("abc")}):
        n = pm.Poisson("n", pm.Gamma("rate", 4, 0.1))
        shares = pm.Dirichlet("shares", np.ones(3), dims="kind")
        sl.SyntheticLikelihood("y", simulate, n, shares, observed=[10, 15, 25])
        fit = sl.pseudo_true(n_sims=2000, **QUIET)
    assert set(fit.estimate) == {"n", "shares"}
    assert fit.estimate["n"] == 50
    assert fit.estimate["shares"].sel(kind="c") == pytest.approx(0.5, abs=0.01)


def test_budget_is_a_hard_cap_and_the_result_saves(tmp_path):
    calls = []

    def simulate(rng, mu, size):
        calls.append(mu)
        return rng.normal(mu, 1, size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Normal("mu", 0, 100), observed=[3.0, 5.0])
        fit = sl.pseudo_true(distance="scaled", budget=5000, **QUIET)
    assert len(calls) == fit.fit["n_simulations"] <= 5000
    assert abs(fit.estimate["mu"] - 4) < 4 * fit.standard_error["mu"] < 0.5
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "fit.nc"), fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"nope": (0, 1)}}, "feeds a simulator: t0"),
        ({"bounds": {"t0": (1, 0)}}, "in that order"),
        ({"distance": "euclid"}, "Expected one of"),
        ({"distance": np.eye(3)}, r"shape \(2, 2\)"),
        ({"distance": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"observed": [1]}, "one for each"),
        ({"distance": "scaled", "binding": lambda t: [t, t]}, "weight matrix"),
        ({"budget": 10}, "at least 2000"),
    ],
)
def test_bad_options(noisy, options, message):
    with pytest.raises(ValueError, match=message):
        sl.pseudo_true(model=noisy(lambda t: [t, t], [1, -1], [(-2, 2)]), **QUIET, **options)
