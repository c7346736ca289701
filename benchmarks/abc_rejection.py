"""Time rejection ABC on MA(2) against the bare simulator and against ELFI 0.8.8, on one core.

All three run the same batched simulator and summary.
"""

import tracemalloc

import elfi
import numpy as np
from elfi.examples.ma2 import CustomPrior1, CustomPrior2
from timing import on_one_core, timed

import pymc_synlik as sl

BUDGET, DRAWS, LENGTH, BATCH = 5 * 10**6, 1000, 100, 2500
simulator = sl.examples.ma2.simulator
OBSERVED = sl.examples.ma2.data(size=LENGTH)


def autocovariances(y):
    return np.column_stack([np.mean(y[:, lag:] * y[:, :-lag], axis=1) for lag in (1, 2)])


def bare(budget):
    """No prior, distance or selection, with the generator and the batch size that ours uses."""
    rng = np.random.Generator(np.random.SFC64(0))
    theta1, theta2 = rng.uniform(-1, 1, (2, BATCH))
    for _ in range(budget // BATCH):
        autocovariances(simulator(rng, theta1, theta2, (BATCH, LENGTH)))


def ours(budget):
    with sl.examples.ma2.model(OBSERVED, summary=sl.batched(autocovariances)):
        posterior = sl.sample_abc(DRAWS, budget, random_seed=0, progressbar=False).posterior
    return [float(posterior[name].mean()) for name in ("theta1", "theta2")]


def theirs(budget):
    """ELFI's own priors draw inside the triangle. It hands the simulator a `RandomState`."""

    def simulate(theta1, theta2, batch_size=1, random_state=None):
        return simulator(random_state, theta1, theta2, (batch_size, LENGTH))

    model = elfi.ElfiModel()
    theta1 = elfi.Prior(CustomPrior1, 2, model=model, name="theta1")
    theta2 = elfi.Prior(CustomPrior2, theta1, 1, name="theta2")
    y = elfi.Simulator(simulate, theta1, theta2, observed=OBSERVED[None], name="y")
    summary = elfi.Summary(autocovariances, y, name="summary")
    sampler = elfi.Rejection(
        elfi.Distance("euclidean", summary, name="d"), batch_size=BATCH, seed=0
    )
    return sampler.sample(DRAWS, n_sim=budget, bar=False).sample_means_array.tolist()


def main():
    # Freeing a large array stops glibc from handing each batch's memory back to the system,
    # which would otherwise slow whichever runs first.
    np.empty(4_000_000)
    runs = {"bare": bare, "pymc-synlik": ours, "ELFI": theirs}
    for run in runs.values():
        run(50_000)  # Imports and compiles.
    rounds = [{name: timed(run, BUDGET) for name, run in runs.items()} for _ in range(2)]
    least = {name: min(results[name][0] for results in rounds) for name in runs}
    print(f"{BUDGET:,} simulations\n{'':<14}{'CPU s':>8}{'/ bare':>8}  posterior means")
    for name, seconds in least.items():
        means = np.round(rounds[0][name][1] or [], 3)
        print(f"{name:<14}{seconds:>8.2f}{seconds / least['bare']:>8.2f}  {means}")
    tracemalloc.start()
    ours(10**7)
    print(f"Peak extra memory of ten million: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


if __name__ == "__main__":
    on_one_core(main)
