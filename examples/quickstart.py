"""Fit a simulator, find that it cannot match a second data set, and repair that fit."""

import sys
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_synlik as sl


def simulate(rng, theta, size):
    return rng.normal(theta, 1, size)


def summary(y):
    return {"mean": y.mean(), "variance": y.var(ddof=1)}


def fit(title, observed, **options):
    with pm.Model():
        theta = pm.Normal("theta", 0, 5)
        sl.SyntheticLikelihood("y", simulate, theta, summary=summary, observed=observed, **options)
        idata = sl.diagnose(pm.sample(500, random_seed=1, quiet=True), random_seed=1)
    print(f"\n== {title} ==\n\n{sl.report(idata)}")
    return idata


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    noise = np.random.default_rng(0).standard_normal(100)

    idata = fit("Data that suit the model", 1 + noise)
    sl.plot_pseudo_true(idata).savefig(folder / "quickstart_posterior.png")

    wide = 1 + np.sqrt(3) * noise
    idata = fit("Data of variance 3", wide)
    sl.plot_summaries(idata).savefig(folder / "quickstart_summaries.png")
    print(f"\nIn theory θ* = {wide.mean():.3f} and ε* = {wide.var(ddof=1) - 1:.3f}.")

    idata = fit("The same data, with a robust term", wide, robust="variance")
    idata.to_netcdf(folder / "quickstart.nc")
    print(f"\nSaved two figures and the last result in {folder.resolve()}.")
