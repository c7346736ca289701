"""Coverage of `minimum_distance(observed_cov="bootstrap")` on a heavy-tailed panel.

Each of 1,000 people has 6 years of μ + σₐ a + σₑ e, with a and e Student-t(6). The simulated panel
is five times larger, with fixed draws. With estimagic installed, the first fits are
compared with its own, on the same moments with no share added.
"""

import importlib.util
import sys

import numpy as np
import pymc as pm

import pymc_synlik as sl

PEOPLE, YEARS, RATIO = 1000, 6, 5
TRUTH = {"mu": 1.0, "sigma_a": 0.6, "sigma_e": 0.4}


def panel(shocks, mu, sigma_a, sigma_e):
    return mu + sigma_a * shocks[:, :1] + sigma_e * shocks[:, 1:]


def moments(y):
    changes = np.abs(np.diff(y))
    levels = np.abs(y - y.mean())
    return np.array([y.mean(), levels.mean(), changes.mean(), np.abs(y[:, 0] - y[:, -1]).mean()])


def fit(rng, **options):
    observed = panel(rng.standard_t(6, (PEOPLE, YEARS + 1)), *TRUTH.values())
    fixed = rng.standard_t(6, (RATIO * PEOPLE, YEARS + 1))

    def simulate(rng, mu, sigma_a, sigma_e, size):
        return panel(fixed, mu, sigma_a, sigma_e)

    with pm.Model():
        theta = [pm.Uniform(name, 0.05, 2) for name in TRUTH]
        sl.SyntheticLikelihood("y", simulate, *theta, summary=moments, observed=observed)
        result = sl.minimum_distance(
            observed_cov="bootstrap", random_seed=rng, progressbar=False, **options
        )
    return result, lambda theta: moments(panel(fixed, *theta))


def against_estimagic(rng):
    import estimagic

    ours, simulate = fit(rng)
    observed, cov = ours.fit["observed"].values, ours.fit["observed_cov"].values
    theirs = estimagic.estimate_msm(
        simulate, observed, cov, np.full(3, 0.5), "scipy_ls_lm", weights="optimal"
    )
    gap = simulate(theirs.params) - observed
    estimate, error = (
        ours[x].dataset.to_dataarray().values for x in ("estimate", "standard_error")
    )
    return (
        np.abs((estimate - theirs.params) / error).max(),
        np.abs(error / theirs.se() - 1).max(),
        abs(float(ours.fit["j_statistic"]) - gap @ np.linalg.solve(cov, gap)),
    )


if __name__ == "__main__":
    rng, n = np.random.default_rng(), int(sys.argv[1]) if sys.argv[1:] else 200
    if importlib.util.find_spec("estimagic"):
        worst = np.max([against_estimagic(rng) for _ in range(5)], axis=0)
        print(
            "Beside estimagic, at worst: estimates {:.2g} se, errors {:.2g}, J {:.2g}".format(
                *worst
            )
        )
    fits = [fit(rng, simulation_ratio=RATIO)[0] for _ in range(n)]
    for name, truth in TRUTH.items():
        low, high = np.array([x.interval[name] for x in fits]).T
        print(f"{name}: 95% intervals cover {np.mean((low < truth) & (truth < high)):.1%}")
    print(f"The J-test rejects {np.mean([x.fit['p_value'] < 0.05 for x in fits]):.1%}")
