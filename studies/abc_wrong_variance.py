"""Example 1 of Frazier, Robert and Rousseau (2020): N(θ, 1) fitted to data of another variance.

The prior is N(0, 25), the summary is the mean and variance of 100 points, and 1% of 25,000
simulations is kept. The data have mean 1, which is the pseudo-true value at every variance.

    python studies/abc_wrong_variance.py
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymc_synlik as sl

FIGURE = Path(__file__).parents[1] / "docs/figures/abc_wrong_variance.png"
VARIANCES, DATA_SETS = (0.5, 1, 2, 3, 4, 5), 60
RUNS = [
    ("euclidean", "linear"),
    ("euclidean", "nonlinear"),
    ("euclidean", "robust"),
    ("scaled", "robust"),
]


def posteriors(model, table, seed):
    """Each method's draws. The budget goes to the noise and the search for θ* alone."""
    for distance, adjust in RUNS:
        idata = sl.sample_abc(
            250,
            5000,
            distance,
            adjust,
            table=table,
            model=model,
            random_seed=seed,
            progressbar=False,
        )
        if adjust == "robust":
            yield f"rejection, {distance}", idata.unadjusted_posterior["theta"]
        yield f"{adjust}, {distance}", idata.posterior["theta"]


def study(variances=VARIANCES, data_sets=DATA_SETS):
    """One row for each data set, variance and method. Each data set has a table of its own."""
    rows, example = [], sl.examples.normal
    for seed in range(data_sets):
        options = {"keep_table": True, "random_seed": seed, "progressbar": False}
        table = sl.sample_abc(250, 25_026, "euclidean", model=example.model(), **options)
        noise = np.random.default_rng([1, seed]).standard_normal(100)
        for variance in variances:
            model = example.model(1 + variance**0.5 * noise)
            for method, draws in posteriors(model, table, seed):
                low, high = np.quantile(draws, [0.025, 0.975])
                rows.append((method, variance, float(draws.mean()), high - low, low < 1 < high))
    return pd.DataFrame(rows, columns=["method", "variance", "mean", "width", "covers"])


def plot(results):
    figure = plt.figure(figsize=(11, 7), layout="constrained")
    top, bottom = figure.subfigures(2)
    methods = sorted(set(results["method"]), key=lambda name: (name[:3] != "rej", name))
    width, coverage = bottom.subplots(1, 2)
    for i, (method, ax) in enumerate(zip(methods, top.subplots(1, 6, sharey=True), strict=True)):
        own, style = results[results["method"] == method], {"color": f"C{i}"}
        ax.plot(own["variance"], own["mean"], ".", alpha=0.35, **style)
        ax.axhline(1, color="black", linewidth=0.8)
        ax.set(xlabel="data variance", ylabel="posterior mean" * (i == 0), xticks=[1, 3, 5])
        ax.set_title(method, fontsize=10)
        means = own.groupby("variance")[["width", "covers"]].mean()
        style |= {"marker": "o", "linestyle": "--" if "scaled" in method else "-", "label": method}
        width.plot(means["width"], **style)
        coverage.plot(means["covers"], **style)
    width.set(xlabel="data variance", ylabel="width of the 95% interval", ylim=0)
    coverage.set(xlabel="data variance", ylabel="coverage of θ* = 1", ylim=(0, 1.03))
    coverage.axhline(0.95, color="black", linewidth=0.8)
    width.legend(fontsize=9)
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        results = study()
    columns = {"mean": ["mean", "std"], "width": "mean", "covers": "mean"}
    print(results.groupby(["method", "variance"]).agg(columns).round(2).to_string())
    plot(results)
