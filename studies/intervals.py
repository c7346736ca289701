"""How often 95% intervals cover, for minimum distance and for the sandwich.

python studies/intervals.py
"""

import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm

import pymc_synlik as sl


def covered(example, data, seed, **options):
    with example.model(data, **options):
        interval = sl.minimum_distance(random_seed=seed, progressbar=False).interval
    return {k: bool(interval[k][0] < x < interval[k][1]) for k, x in example.truth.items()}


def normal(seed):
    """Minimum distance on 100 points of N(θ, 1), with the mean and variance."""
    return covered(sl.examples.normal, sl.examples.normal.data(seed), seed)


def ma2(seed):
    """Minimum distance on 200 points of MA(2), with the autocovariances at lags 0 to 3."""
    summary = sl.summaries.autocovariances(range(4))
    return covered(sl.examples.ma2, sl.examples.ma2.data(seed, 200), seed, summary=summary)


def sir(seed):
    """Indirect inference on an outbreak, with a quadratic in time for log(I + 1)."""
    summary = sl.summaries.trend(2).of(np.log1p)
    return covered(sl.examples.sir, sl.examples.sir.data(seed), seed, summary=summary)


def sandwich(seed):
    """N(θ, 1) fitted to 100 points of variance 3, before and after the bootstrap sandwich."""
    data = np.random.default_rng(seed).normal(1, np.sqrt(3), 100)
    with sl.examples.normal.model(data), warnings.catch_warnings(action="ignore"):
        options = {"chains": 2, "cores": 1, "compute_convergence_checks": False}
        idata = pm.sample(500, random_seed=seed, quiet=True, **options)
        adjusted = sl.sandwich(idata, random_seed=seed, progressbar=False)
    ends = {"before": idata.posterior["theta"], "after": adjusted.posterior["theta"]}
    return {k: bool(x.quantile(0.025) < 1 < x.quantile(0.975)) for k, x in ends.items()}


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for study, n in ((normal, 300), (ma2, 300), (sir, 300), (sandwich, 200)):
            shares = pd.DataFrame(pool.map(study, range(n))).mean()
            print(study.__doc__, f"Of {n}:", shares.round(3).to_dict(), flush=True)
