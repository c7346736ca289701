"""Time each estimator against ELFI 0.8.8's on the same arrays, on one core."""

import time
import timeit
from functools import partial

import numpy as np
from elfi.methods.bsl import pdf_methods as elfi
from timing import on_one_core

import pymc_synlik as sl

SIZES = [(5, 100), (50, 500), (200, 1000)]  # Statistics and simulations.


def ma2(rng, m, d):
    """MA(2) series of unit variance, on which a lasso penalty means the same in both packages."""
    noise = rng.normal(size=(m, d + 2))
    return (noise[:, 2:] + 0.6 * noise[:, 1:-1] + 0.2 * noise[:, :-2]) / np.sqrt(1.4)


def pairs(observed, simulated, pilot):
    """For each estimator: its name, our call and ELFI's."""
    whitened = sl.Gaussian(0.7, whitening=True).fit(pilot)
    # ELFI's penalty is the weight that the sample covariance keeps.
    warton = partial(elfi.standard_likelihood, "warton", 0.3)
    for name, ours, theirs in [
        ("plain", sl.Gaussian(), elfi.standard_likelihood()),
        ("shrinkage", sl.Gaussian(0.7), warton()),
        ("whitened shrinkage", whitened, warton(np.asarray(whitened.whitening))),
        ("graphical lasso", sl.Gaussian(glasso=0.1), elfi.standard_likelihood("glasso", 0.1)),
        ("unbiased", sl.Unbiased(), elfi.unbiased_likelihood()),
        ("semiparametric", sl.Semiparametric(), elfi.semiparametric_likelihood()),
    ]:
        call = partial(sl.synthetic_loglik, observed, simulated, ours)
        yield name, call, partial(theirs, simulated, observed)
    gamma = np.full(len(observed), 0.3)
    for kind in ("mean", "variance"):
        yield (
            f"robust {kind}",
            lambda kind=kind: sl.Gaussian().adjusted(observed, simulated, kind)(gamma),
            partial(elfi.robust_likelihood(kind), simulated, observed, gamma),
        )


def seconds(*calls):
    """The least CPU time of each call, over rounds that alternate between them."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    for call in calls:
        call()  # Compiles.
    counts = [max(1, int(0.02 / max(timer.timeit(1), 1e-6))) for timer in timers]
    rounds = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(7)]
    return np.min(rounds, axis=0)


def main():
    rng = np.random.default_rng(0)
    print(f"{'estimator':<20}{'d':>5}{'m':>6}{'ours (µs)':>12}{'ELFI (µs)':>12}{'ratio':>8}")
    for d, m in SIZES:
        for name, *calls in pairs(ma2(rng, 1, d)[0], ma2(rng, m, d), ma2(rng, 20 * d, d)):
            ours, theirs = 1e6 * seconds(*calls)
            print(f"{name:<20}{d:>5}{m:>6}{ours:>12.0f}{theirs:>12.0f}{theirs / ours:>8.1f}")


if __name__ == "__main__":
    on_one_core(main)
