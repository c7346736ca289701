"""Time `sl.minimum_distance` beside estimagic's method of simulated moments, on one core.

Both get the same batched simulator, summary, bounds and simulations per estimate, on 20 data
sets, and give standard errors. estimagic uses common random numbers and SciPy's least squares,
from the middle of the bounds or with its multistart. It is handed the summaries' covariance at the
truth for free, whereas ours estimates it. The error is the root mean square gap from the truth, in
asymptotic standard errors, so it is about 1 at best.
"""

from functools import partial

import estimagic
import numpy as np
import optimagic
from timing import QUIET, on_one_core, timed

import pymc_synlik as sl

DATA_SETS, N_SIMS = 20, 200
PROBLEMS = {
    "ma2": (sl.examples.ma2, sl.summaries.autocovariances(range(4)), 200, [(-2, 2), (-1, 1)]),
    "g_and_k": (sl.examples.g_and_k, sl.summaries.octiles(), 500, [(0, 10)] * 4),
    "ricker": (sl.examples.ricker, sl.examples.ricker.summary, 100, [(3, 5), (0, 0.8), (4, 20)]),
}


def ours(name, data, cov, seed):
    example, summary, _, _ = PROBLEMS[name]
    with example.model(data, summary=summary):
        fit = sl.minimum_distance(n_sims=N_SIMS, random_seed=seed, progressbar=False)
    return [float(fit.estimate[x]) for x in example.truth], int(fit.fit["n_simulations"])


def theirs(name, data, cov, seed, multistart):
    (example, summary, size, limits), calls = PROBLEMS[name], []

    def moments(theta):
        calls.append(theta)
        rng = np.random.Generator(np.random.SFC64(seed))
        simulated = example.simulator(rng, *np.outer(theta, np.ones(N_SIMS)), (N_SIMS, size))
        return summary.batch(simulated).mean(axis=0)

    # It searches the unit cube. Counts are piecewise constant in θ, so they need long differences.
    low, high = np.transpose(limits).astype(float)
    steps = {"min_steps": 0.02} if data.dtype.kind == "i" else None
    result = estimagic.estimate_msm(
        lambda unit: moments(low + (high - low) * unit),
        summary.batch(data[None])[0],
        cov,
        np.full(len(low), 0.5),
        {"algorithm": "scipy_ls_trf", "multistart": multistart, "numdiff_options": steps},
        bounds=optimagic.Bounds(0 * low, 0 * low + 1),
        weights="optimal",
        jacobian_numdiff_options=steps,
    )
    result.se()
    return low + (high - low) * result.params, N_SIMS * len(calls)


def compare(name):
    example, summary, size, _ = PROBLEMS[name]
    with example.model(example.data(size=size), summary=summary):
        at_truth = sl.binding(example.truth, 20_000, **QUIET).binding
    cov, jacobian = at_truth["cov"].values, at_truth["jacobian"].values
    unit = np.sqrt(np.linalg.inv(jacobian.T @ np.linalg.solve(cov, jacobian)).diagonal())
    runs = {
        "pymc-synlik": ours,
        "estimagic, one start": partial(theirs, multistart=False),
        "estimagic, multistart": partial(theirs, multistart=True),
    }
    times = []
    for label, run in runs.items():
        run(name, example.data(size=size), cov, 0)  # Imports and compiles.
        rows = [timed(run, name, example.data(i, size), cov, 1000 + i) for i in range(DATA_SETS)]
        seconds, simulations = np.mean([(s, n) for s, (_, n) in rows], axis=0)
        gaps = (np.array([x for _, (x, _) in rows]) - list(example.truth.values())) / unit
        times.append(seconds)
        print(
            f"{name:<9}{label:<23}{np.sqrt((gaps**2).mean()):>7.2f}{simulations:>13,.0f}"
            f"{seconds:>8.3f}{seconds / times[0]:>8.1f}",
            flush=True,
        )


if __name__ == "__main__":
    print(f"{'':<32}{'error':>7}{'simulations':>13}{'CPU s':>8}{'/ ours':>8}")
    for name in PROBLEMS:
        on_one_core(compare, name)
