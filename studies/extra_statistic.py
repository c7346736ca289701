"""Does one more statistic hurt when the weight matrix comes from few simulations?

An outbreak is fitted by its final size and early growth rate, with and without the count of cases
on day 2. The table gives the root mean square error over 300 data sets.

    python studies/extra_statistic.py
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import pymc_synlik as sl

EXAMPLE, DATA_SETS = sl.examples.sir_cases, 300
WITH_DAY_2 = sl.batched(lambda cases: EXAMPLE.summary(cases) | {"day_2": cases[:, 1]})
SETTINGS = {
    "two statistics": (EXAMPLE.summary, None),
    "with day 2, W from 10": (WITH_DAY_2, 10),
    "with day 2, W from 1,000": (WITH_DAY_2, 1000),
}


def errors(seed):
    found = {}
    for label, (summary, weight_sims) in SETTINGS.items():
        with EXAMPLE.model(EXAMPLE.data(seed), compiled=True, summary=summary):
            try:
                fit = sl.minimum_distance(
                    weight_sims=weight_sims, random_seed=seed, progressbar=False
                )
            except ValueError:  # Too few of the 10 outbreaks took off to give a covariance.
                continue
        found |= {(label, k): float(fit.estimate[k]) - x for k, x in EXAMPLE.truth.items()}
    return found


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        results = pd.DataFrame(pool.map(errors, range(DATA_SETS)))
    squares = results.dropna() ** 2
    print(f"Data sets that every setting could fit: {len(squares)}")
    rmse = np.sqrt(squares.mean())
    paired = squares - squares[[("two statistics", k) for _, k in squares]].values
    print(pd.DataFrame({"rmse": rmse, "± against two": paired.sem() / (2 * rmse)}).round(3))
