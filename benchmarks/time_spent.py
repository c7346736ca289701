"""Where the time of `pm.sample` goes, on the problems of sampling.py.

The start is all that comes before the first draw, in a fresh process. The rest is in microseconds
for each estimate, with the simulator, the summary and the density also timed alone.
"""

import time
import timeit

import numpy as np
import pymc as pm
from sampling import PROBLEMS
from timing import ONE_CHAIN, in_a_fresh_process

import pymc_synlik as sl


def row(name, compiled):
    problem, times, start = PROBLEMS[name], [], time.process_time()
    with problem.example.model(data := problem.data(0), compiled) as model:
        idata = pm.sample(
            3000, random_seed=1, callback=lambda **_: times.append(time.process_time()), **ONE_CHAIN
        )
    term = model["y"].owner.op.term
    engine, seeds = term.engine(data), iter(range(0, 10**9, term.n_sims))
    estimates = float(idata.sample_stats["n_simulations"].sum()) / term.n_sims
    params = [idata.posterior[x].mean("draw").values for x in problem.example.truth]

    def simulate():
        return engine.pipeline.simulator.draw(params, [(next(seeds), term.n_sims)]).stack

    rows = engine.pipeline.summaries(simulate())
    calls = (
        simulate,
        lambda: engine.pipeline.summaries(simulate()),
        lambda: sl.synthetic_loglik(engine.observed, rows),
    )
    bare, summarised, density = (np.median(timeit.repeat(x, number=100)) / 100 for x in calls)
    whole = (times[-1] - times[-3001]) / estimates
    parts = whole, bare, summarised - bare, density, whole - summarised - density
    return f"{times[0] - start:>9.1f}" + "".join(f"{1e6 * x:>11.0f}" for x in parts)


if __name__ == "__main__":
    columns = ("whole", "simulator", "summary", "density", "the rest")
    print(f"{'':<16}start (s)" + "".join(f"{x:>11}" for x in columns))
    for name in ("ma2", "g_and_k", "ricker", "sir"):
        for form in ("NumPy", "Numba"):
            print(f"{name:<9}{form:<7}{in_a_fresh_process(row, name, form == 'Numba')}", flush=True)
