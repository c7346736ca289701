"""How often the misspecification test rejects at the 5% level, over 200 data sets.

python studies/size_and_power.py
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm

import pymc_synlik as sl

DATA_SETS = 200


def verdict(model, seed):
    options = {"model": model, "random_seed": seed, "progressbar": False}
    test = sl.diagnose(sl.minimum_distance(**options), **options).misspecification
    flagged = test["statistic"].values[test["flagged"].values].tolist()
    return {
        "rejects": float(test["p_value"]) < 0.05,
        "names the variance alone": flagged == ["variance"],
    }


def near_normal(seed):
    """A correct model: N(θ, 1), with the mean and variance of 100 points."""
    return verdict(sl.examples.normal.model(sl.examples.normal.data(seed)), seed)


def skewed(seed):
    """A correct model: θ times a lognormal, with the mean, variance and skewness of 20 points."""
    simulate = sl.batched(lambda rng, theta, size: theta[:, None] * rng.lognormal(0, 1, size))
    data = 2 * np.random.default_rng(seed).lognormal(0, 1, 20)
    with pm.Model() as model:
        summary = sl.summaries.moments("mean", "variance", "skewness")
        sl.SyntheticLikelihood(
            "y", simulate, pm.Uniform("theta", 0.1, 10), summary=summary, observed=data
        )
    return verdict(model, seed)


def wrong_variance(seed):
    """A wrong model: N(θ, 1) for 100 points of variance 2."""
    data = np.random.default_rng(seed).normal(1, np.sqrt(2), 100)
    return verdict(sl.examples.normal.model(data), seed)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for study in (near_normal, skewed, wrong_variance):
            shares = pd.DataFrame(pool.map(study, range(DATA_SETS))).mean()
            print(study.__doc__, shares.to_dict(), flush=True)
