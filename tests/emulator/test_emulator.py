import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from pymc_synlik.emulator.domain import Domain
from pymc_synlik.emulator.emulator import Emulator, Law


def fitted(draw, observed, law=Law.FLEXIBLE, n=6000):
    rng = np.random.default_rng(0)
    a = rng.uniform(-1.5, 1.5, n)
    return Emulator.fit(a[:, None], np.column_stack(draw(rng, a)), np.array(observed), law, 90)


def test_it_learns_a_mean_a_spread_and_a_correlation_that_move():
    def draw(rng, a):
        u, v = rng.standard_normal((2, len(a)))
        return a**2 + np.exp(0.3 * a) * u, -a + 0.4 * a * u + v

    def law(a):
        sd, rho = np.exp(0.3 * a), 0.4 * a
        return stats.multivariate_normal([a**2, -a], [[sd**2, rho * sd], [rho * sd, 1 + rho**2]])

    emulator, points = fitted(draw, [1, 0.5], Law.NORMAL, 20_000), np.linspace(-1, 1, 9)
    exact = [law(x).logpdf([1, 0.5]) for x in points]
    assert emulator.log_density(points[:, None], np.array([1, 0.5])) == pytest.approx(
        exact, abs=0.08
    )
    mean, factor = emulator.flow.moments(np.array([[0.5]]))
    assert mean[0] == pytest.approx(law(0.5).mean, abs=0.05)
    assert factor[0] @ factor[0].T == pytest.approx(law(0.5).cov, abs=0.07)


def test_a_normal_law_stays_normal():
    assert fitted(lambda rng, a: rng.normal([a, -a, 0 * a]), [0, 0, 0]).is_normal


def crescent(rng, a):
    angle, radius = rng.uniform(0, np.pi, len(a)), rng.normal(1, 0.1, len(a))
    return a + radius * np.cos(angle), radius * np.sin(angle)


def skewed_by_theta(rng, a):
    return rng.normal(a), stats.pearson3.rvs(0.7 * a, random_state=rng)


def counted(rng, a):
    x = rng.normal(a)
    return x, rng.poisson(np.exp(x / 2)) * (rng.random(len(a)) < 0.7)


@pytest.mark.parametrize(
    ("draw", "second"),
    [
        (crescent, np.linspace(-2, 3, 400)),
        (lambda rng, a: (rng.normal(a), rng.gamma(3, np.exp(a) / 3)), np.linspace(0, 15, 400)),
        (lambda rng, a: (rng.normal(a), rng.poisson(100 + 10 * a)), np.arange(200.0)),
        (counted, np.arange(60.0)),
        (skewed_by_theta, np.linspace(-8, 8, 400)),
    ],
    ids=["mixture", "skewed", "large count", "small count", "moving shape"],
)
def test_the_density_is_normalised_and_its_draws_follow_it(draw, second):
    emulator, first = fitted(draw, [0, 1]), np.linspace(-6, 6, 400)
    grid = np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)
    masses = np.exp(emulator.log_density(np.full((len(grid), 1), 0.3), grid))
    masses *= (first[1] - first[0]) * (second[1] - second[0])
    assert masses.sum() == pytest.approx(1, abs=0.005)
    rng, at = np.random.default_rng(1), np.full((20_000, 1), 0.3)
    draws, real = emulator.draw(at, rng), np.column_stack(draw(rng, at[:, 0]))
    sd = real.std(axis=0)
    assert (abs(draws.mean(axis=0) - masses @ grid) < 0.03 * sd).all()
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.07)
    white = emulator.whiten(at, real, rng)
    assert white.mean(axis=0) == pytest.approx(0, abs=0.08)
    assert white.std(axis=0) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("draw", [crescent, counted])
def test_the_density_is_smooth_in_theta(draw):
    """Halving a step halves the largest change in slope only if there is no jump or kink."""
    emulator = fitted(draw, [0, 1])

    def roughness(n):
        grid = np.linspace(-0.4, 0.4, n)
        logs = emulator.log_density(grid[:, None], np.array([0, 1.0]))
        return abs(np.diff(logs, 2)).max() * n

    assert roughness(4000) == pytest.approx(roughness(2000) / 2, rel=0.05)


def test_another_cluster_counts_by_its_chance():
    def draw(rng, a):
        return [np.where(rng.random(len(a)) < expit(a), rng.normal(20 + a), rng.random(len(a)))]

    points = np.linspace(-1, 1, 5)
    found = fitted(draw, [20]).log_density(points[:, None], np.array([20.0]))
    assert found == pytest.approx(np.log(expit(points)) + stats.norm.logpdf(points), abs=0.08)


def test_an_exponential_family_is_found_and_gives_the_exact_ratio():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((40, 6))
    thetas = rng.normal(0.7, 0.4, (6000, 6))
    rows = (rng.random((6000, 40)) < expit(thetas @ design.T)) @ design
    emulator = Emulator.fit(thetas, rows, rows[0], Law.FLEXIBLE, 90)
    points = rng.normal(thetas[0], 0.15, (200, 6))
    exact = points @ rows[0] - np.logaddexp(0, points @ design.T).sum(axis=1)
    assert emulator.tilt is not None
    assert np.std(emulator.log_density(points, rows[0]) - exact) < 0.1 * exact.std()


def test_one_huge_row_makes_no_statistic_redundant_or_coarse():
    emulator = fitted(lambda rng, a: 1 + rng.pareto(0.1 + (a + 1.5), (3, len(a))), [2, 2, 2])
    assert emulator.fine.tolist() == [0, 1, 2]


def test_a_domain_leaves_out_the_gap_between_modes():
    rng = np.random.default_rng(0)
    points = rng.normal(rng.choice([-5, 5], (1000, 1)), [1e-1, 1], (1000, 2))
    domain = Domain.of(points)
    assert np.mean(domain.radius(points) <= 1) > 0.99
    assert domain.radius(np.zeros((1, 2))) > 1
