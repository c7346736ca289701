"""The noise of the log synthetic likelihood, and the settings that bring it to a target.

Everything is measured on one pool of summaries, simulated at a point near the posterior's centre.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.loglik import as_estimator, as_summaries, estimate
from pymc_synlik.estimators.semiparametric import Semiparametric
from pymc_synlik.estimators.transformed import Transformed
from pymc_synlik.numerics.options import between, whole_number
from pymc_synlik.numerics.unavailable import Unavailable

type Seed = np.random.Generator | int | None


def loglik_sd(
    observed: ArrayLike,
    pool: ArrayLike,
    m: int,
    estimator: Estimator | None = None,
    rng: Seed = None,
    *,
    repeats: int = 200,
) -> float:
    """The standard deviation of the log synthetic likelihood from `m` simulations.

    The pool is shuffled and cut into disjoint batches of m. These are independent, so the variance
    among them has none of the downward bias of overlapping subsamples. Above half the pool, the
    variance is extrapolated in proportion to m² / (m − m₀)³, where m₀ is the largest number of
    simulations that gives no estimate (d, for the plain plug-in).

    Parameters
    ----------
    observed : array_like of shape (d,)
    pool : array_like of shape (M, d)
        Summaries simulated at one point. Failed ones count as they do in `synthetic_loglik`.
    m : int
    estimator : Estimator, optional
        Already fitted, if it needs a pilot.
    rng : Generator or int, optional
    repeats : int, default 200
        How many estimates are made.

    Returns
    -------
    float
        Infinite if any estimate was unavailable or zero.

    Examples
    --------
    One sd from the mean of a single normal statistic, the variance is about 1 / m:

    >>> pool = np.random.default_rng(0).normal(size=20_000)
    >>> round(loglik_sd(1.0, pool, 100, rng=1), 1)
    0.1
    """
    return _Noise(observed, pool, estimator, rng, repeats).sd(whole_number("m", m, least=2))


def choose_n_sims(
    observed: ArrayLike,
    pool: ArrayLike,
    estimator: Estimator | None = None,
    target_sd: float = 1.5,
    rng: Seed = None,
    *,
    repeats: int = 200,
) -> int:
    """The least m, to within 3%, whose `loglik_sd` is at most `target_sd`.

    The answer may exceed the pool's size. Other parameters are those of `loglik_sd`.

    Examples
    --------
    >>> pool = np.random.default_rng(0).normal(size=20_000)
    >>> 70 < choose_n_sims(1.0, pool, target_sd=0.1, rng=1) < 140
    True
    """
    between("target_sd", target_sd, 0, math.inf)
    noise = _Noise(observed, pool, estimator, rng, repeats)
    low, high = 1, noise.half
    while noise.sd(high) > target_sd:
        low, high = high, 2 * high
    return _least(lambda m: noise.sd(m) <= target_sd, low, high, precision=0.03)


def choose_shrinkage(
    observed: ArrayLike,
    pool: ArrayLike,
    m: int,
    estimator: Estimator | None = None,
    target_sd: float = 1.5,
    rng: Seed = None,
    *,
    repeats: int = 200,
) -> float:
    """The least shrinkage, in hundredths, whose `loglik_sd` at `m` is at most `target_sd`."""
    between("target_sd", target_sd, 0, math.inf)
    seed, base = _seed(rng), as_estimator(estimator)

    def sd(percent: int) -> float:
        option = with_shrinkage(base, percent / 100)
        return loglik_sd(observed, pool, m, option, seed, repeats=repeats)

    if sd(0) <= target_sd:
        return 0.0
    if (fully_shrunk := sd(100)) > target_sd:
        raise ValueError(
            f"With {m} simulations the log-likelihood's sd is {fully_shrunk:.3g} even at "
            f"shrinkage 1, above the target of {target_sd:g}. Use more simulations."
        )
    return _least(lambda percent: sd(percent) <= target_sd, 0, 100) / 100


def with_shrinkage(estimator: Estimator, shrinkage: float) -> Estimator:
    """A copy of `estimator` with this shrinkage, and with whatever it has fitted."""
    if isinstance(estimator, Transformed):
        return replace(estimator, estimator=with_shrinkage(estimator.estimator, shrinkage))
    if isinstance(estimator, Gaussian | Semiparametric):
        return replace(estimator, shrinkage=shrinkage)
    raise TypeError(f"{estimator!r} has no shrinkage. Use sl.Gaussian or sl.Semiparametric.")


class _Noise:
    """The sd as a function of m, with the same shuffles for every m so that it is smooth."""

    def __init__(
        self,
        observed: ArrayLike,
        pool: ArrayLike,
        estimator: Estimator | None,
        rng: Seed,
        repeats: int,
    ) -> None:
        self.observed, self.pool = as_summaries(observed, pool)
        self.estimator, self.seed = as_estimator(estimator), _seed(rng)
        self.repeats = whole_number("repeats", repeats, least=2)
        self.half = whole_number("The size of the pool", len(self.pool), least=4) // 2
        self._measured: dict[int, float] = {}

    def sd(self, m: int) -> float:
        if m > self.half:
            return self._extrapolate(m)
        if m not in self._measured:
            self._measured[m] = self._measure(m)
        return self._measured[m]

    def _why_infinite(self) -> str:
        value = self._estimate(slice(self.half))
        cause = value.reason if isinstance(value, Unavailable) else "some were zero or unavailable."
        return (
            f"The pool of {len(self.pool)} simulations is too small or unsuitable. Enlarge it, or "
            f"simulate nearer the observed summary. Estimates from half of it failed: {cause}"
        )

    def _estimate(self, rows: np.ndarray | slice) -> float | Unavailable:
        return estimate(self.observed, self.pool[rows], self.estimator)

    def _measure(self, m: int) -> float:
        rng, variances = np.random.default_rng(self.seed), []
        batches = min(len(self.pool) // m, self.repeats)
        for _ in range(math.ceil(self.repeats / batches)):
            values = []
            for rows in rng.permutation(len(self.pool))[: batches * m].reshape(batches, m):
                value = self._estimate(rows)
                if isinstance(value, Unavailable) or not math.isfinite(value):
                    return math.inf
                values.append(value)
            variances.append(np.var(values, ddof=1))
        return math.sqrt(np.mean(variances))

    def _extrapolate(self, m: int) -> float:
        """The law of the Mahalanobis term, which is a multiple of m / χ² on m − m₀ degrees."""
        if math.isinf(self.sd(self.half)):
            raise ValueError(self._why_infinite())
        m0 = (
            _least(lambda k: not isinstance(self._estimate(slice(k)), Unavailable), 1, self.half)
            - 1
        )
        return self.sd(self.half) * (m / self.half) * ((self.half - m0) / (m - m0)) ** 1.5


def _least(enough: Callable[[int], bool], low: int, high: int, precision: float = 0.0) -> int:
    """By bisection, the least integer above `low` that is enough, given that `high` is."""
    while high - low > max(1, precision * high):
        middle = max(low + 1, math.isqrt(low * high))  # Small numbers are the cheap ones to try.
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _seed(rng: Seed) -> int:
    return int(np.random.default_rng(rng).integers(2**63))
