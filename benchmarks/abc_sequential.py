"""Time sequential ABC against pyABC and `pm.Simulator` with `pm.sample_smc`, on one core.

The model is N(μ, σ²) on 100 points, summarised by the mean and sd. Those are sufficient, so the
exact posterior is the target. The error is the Wasserstein distance from its marginals, in its
sds, averaged over the two parameters and the seeds. Each peer runs first. Ours then takes the
least budget on a ladder whose error is no greater. Each gets one simulator and summary, in the
form that it takes; ours is also timed one data set at a time.
"""

import logging
import tempfile
from functools import partial

import numpy as np
import pyabc
import pymc as pm
from scipy import stats
from timing import on_one_core, timed

import pymc_synlik as sl

DRAWS, SEEDS, N = 1000, range(3), 100
OBSERVED = np.random.default_rng(0).normal(1, 2, N)
LADDER = [int(4000 * 1.25**step) for step in range(20)]


def simulate(rng, mu, sigma, size):
    y = mu + sigma * rng.standard_normal(size)
    simulate.count += y.size // N
    return y


def summary(y):
    return np.stack([y.mean(axis=-1), y.std(axis=-1)], axis=-1)


def priors():
    return pm.Normal("mu", 0, 5), pm.Uniform("sigma", 0, 10)


def error(draws, weights=None):
    mu, sigma = np.linspace(-1, 3, 801), np.linspace(1, 4, 801)
    squares = OBSERVED.var() + (mu[:, None] - OBSERVED.mean()) ** 2
    log_density = -N * np.log(sigma) - N * squares / (2 * sigma**2) - mu[:, None] ** 2 / 50
    density, errors = np.exp(log_density - log_density.max()), []
    for x, grid, mass in zip(draws, (mu, sigma), (density.sum(1), density.sum(0)), strict=True):
        sd = np.sqrt(np.cov(grid, aweights=mass, ddof=0))
        errors.append(stats.wasserstein_distance(np.ravel(x), grid, weights, mass) / sd)
    return np.mean(errors)


def ours(budget, batched, seed):
    forms = simulate, summary
    if batched:
        rows = sl.batched(lambda rng, mu, sd, size: simulate(rng, mu[:, None], sd[:, None], size))
        forms = rows, sl.batched(summary)
    with pm.Model():
        sl.SyntheticLikelihood("y", forms[0], *priors(), summary=forms[1], observed=OBSERVED)
        posterior = sl.sample_abc_smc(DRAWS, budget, random_seed=seed, progressbar=False).posterior
    return [posterior["mu"], posterior["sigma"]], None


def with_pyabc(seed, draws=DRAWS, budget=25_000):
    """Its default median tolerances and normal kernel. The statistics' noise is alike in size."""
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002  pyABC draws from the global generator.
    sampler = pyabc.ABCSMC(
        lambda p: {"s": summary(simulate(rng, p["mu"], p["sigma"], N))},
        pyabc.Distribution(mu=pyabc.RV("norm", 0, 5), sigma=pyabc.RV("uniform", 0, 10)),
        pyabc.PNormDistance(p=2),
        population_size=draws,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        sampler.new(f"sqlite:///{folder}/run.db", {"s": summary(OBSERVED)})
        table, weights = sampler.run(max_total_nr_simulations=budget).get_distribution()
    return [table["mu"], table["sigma"]], weights


def with_pymc(seed, draws=DRAWS):
    """A kernel a third as wide as the summaries' noise, which widens the posterior by 5%."""
    with pm.Model():
        options = {"sum_stat": summary, "epsilon": np.array([0.2, 0.14]) / 3, "observed": OBSERVED}
        pm.Simulator("y", simulate, *priors(), **options)
        posterior = pm.sample_smc(
            draws,
            chains=1,
            cores=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        ).posterior
    return [posterior["mu"], posterior["sigma"]], None


def measure(run):
    """The mean error, count of simulations and CPU seconds."""
    rows = []
    for seed in SEEDS:
        simulate.count = 0
        seconds, result = timed(run, seed)
        rows.append([error(*result), simulate.count, seconds])
    return np.mean(rows, axis=0)


def show(name, row, peer):
    print(f"{name:<26}{row[0]:>7.3f}{row[1]:>13,.0f}{row[2]:>8.2f}{peer[2] / row[2]:>10.1f}")


def main():
    simulate.count = 0
    ours(4000, True, 0), ours(4000, False, 0), with_pymc(0, 50), with_pyabc(0, 50, 200)  # Compile.
    print(f"{'':<26}{'error':>7}{'simulations':>13}{'CPU s':>8}{'speed-up':>10}")
    for name, run in (("pyABC", with_pyabc), ("pm.sample_smc", with_pymc)):
        show(name, peer := measure(run), peer)
        for budget in [*(n for n in LADDER if n < peer[1]), int(peer[1])]:
            if (row := measure(partial(ours, budget, True)))[0] <= peer[0]:
                break
        show("  ours, batched", row, peer)
        show("  ours, one at a time", measure(partial(ours, budget, False)), peer)


if __name__ == "__main__":
    logging.getLogger("ABC").setLevel(logging.ERROR)
    on_one_core(main)
