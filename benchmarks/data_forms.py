"""Our time over that of a bare loop over simulator and summary, for data that are no array."""

import timeit
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm

import pymc_synlik as sl
from pymc_synlik.model.problem import Problem


def frame(rng, theta, size):
    return pd.DataFrame({"cases": rng.poisson(theta, 100), "deaths": rng.poisson(1, 100)})


def events(rng, theta, size):
    times = [0.0]
    while times[-1] < 20:
        times.append(times[-1] + rng.exponential(1 / theta))
    return times


FORMS = {
    "DataFrame": (frame, lambda y: {"cases": y["cases"].mean(), "deaths": y["deaths"].sum()}),
    "dict of DataFrames": (
        lambda *x: {"north": frame(*x), "south": frame(*x)},
        lambda y: {key: table["cases"].mean() for key, table in y.items()},
    ),
    "labelled statistics": (frame, lambda y: {"mean": y.mean(), "sd": y.std()}),
    "event list": (events, lambda y: {"count": len(y), "gap": np.diff(y).std()}),
    "ragged array": (
        lambda rng, theta, size: rng.exponential(1, rng.poisson(100 * theta)),
        lambda y: {"count": len(y), "mean": y.mean(), "sd": y.std()},
    ),
    "Counter": (
        lambda rng, theta, size: Counter(rng.poisson(theta, 300).tolist()),
        lambda y: {"zeros": y[0], "kinds": len(y)},
    ),
    "object": (
        lambda rng, theta, size: SimpleNamespace(values=rng.normal(theta, 1, 500)),
        lambda y: {"mean": y.values.mean(), "sd": y.values.std()},
    ),
}


def row(simulate, summary, n=200):
    rng, theta = np.random.default_rng(0), np.array([3.0])
    with pm.Model():
        observed = simulate(rng, 3.0, None)
        rate = pm.Uniform("rate", 1, 5)
        sl.SyntheticLikelihood("y", simulate, rate, summary=summary, observed=observed)
        problem = Problem()
    calls = (
        lambda: [summary(simulate(rng, theta[0], None)) for _ in range(n)],
        lambda: problem.replicate(theta, n, seed=1),
    )
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(15)]
    bare, ours = np.min(times, axis=0)
    return f"{1e6 * bare / n:>10.0f}{ours / bare:>8.2f}"


if __name__ == "__main__":
    print(f"{'':<22}{'bare (µs)':>10}{'ratio':>8}")
    for name, form in FORMS.items():
        print(f"{name:<22}{row(*form)}", flush=True)
