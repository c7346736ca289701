"""The log synthetic likelihood, failed simulations included."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.numerics.spread import successes
from pymc_synlik.numerics.unavailable import Unavailable


def synthetic_loglik(
    observed: ArrayLike, simulated: ArrayLike, estimator: Estimator | None = None
) -> float | Unavailable:
    """Estimate the log density of the observed summary from simulated summaries.

    A simulation whose summary is not finite has failed. The density is estimated from the
    others and multiplied by the share that succeeded, since the observed data did succeed.

    Parameters
    ----------
    observed : array_like of shape (d,)
    simulated : array_like of shape (m, d)
    estimator : Estimator, optional
        By default `Gaussian()`, the plain plug-in.

    Returns
    -------
    float or Unavailable
        `Unavailable`, with its `reason`, if the covariance is not positive definite.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> round(sl.synthetic_loglik([0.0], [[-1.0], [0.0], [1.0]]), 4)
    -0.9189
    >>> sl.synthetic_loglik([0.0], [[4.0], [4.0], [4.0]]).reason[:46]
    'the statistic 0 was 4 in all 3 simulations, so'
    """
    return estimate(*as_summaries(observed, simulated), as_estimator(estimator))


def as_summaries(observed: ArrayLike, simulated: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Check an observed summary and simulated ones, and return them as (d,) and (m, d) floats."""
    s, sims = _as_floats(observed), _as_floats(simulated)
    if s.ndim != 1:
        s = np.atleast_1d(s.squeeze())
    if sims.ndim == 1 and s.shape == (1,):
        sims = sims[:, None]
    if s.ndim != 1 or not s.size or sims.shape[1:] != s.shape:
        raise ValueError(
            f"observed has shape {np.shape(observed)} and simulated has shape {sims.shape}. "
            "Expected (d,) and (m, d), with one simulation in each row."
        )
    if not np.isfinite(s).all():
        bad = np.flatnonzero(~np.isfinite(s)).tolist()
        raise ValueError(f"The observed summary is not finite at the positions {bad}.")
    return s, sims


def _as_floats(x: ArrayLike) -> np.ndarray:
    """`x` in the one layout that the kernels are compiled for, with NaN where it is masked."""
    if type(x) is np.ndarray and x.dtype == float and x.flags.carray:
        return x
    return np.array(np.ma.filled(np.ma.asarray(x, dtype=float), np.nan), order="C")


def as_estimator(estimator: Estimator | None) -> Estimator:
    """Check the `estimator` option and fill in its default."""
    if estimator is None:
        return Gaussian()
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"estimator is {estimator!r}. Expected an sl.Estimator, such as sl.Gaussian()."
        )
    return estimator


def estimate(
    observed: np.ndarray, simulated: np.ndarray, estimator: Estimator
) -> float | Unavailable:
    """`synthetic_loglik` on float arrays whose shapes are known to be right."""
    value, log_share = _on_successes(simulated, lambda good: estimator.log_density(observed, good))
    return value if isinstance(value, Unavailable) else value + log_share


def robust_estimate(
    observed: np.ndarray, simulated: np.ndarray, estimator: Estimator, kind: Kind
) -> Callable[[np.ndarray], float] | Unavailable:
    """`estimate` for a robust term, as a cheap function of its adjustment γ."""
    density, log_share = _on_successes(
        simulated, lambda good: estimator.adjusted(observed, good, kind)
    )
    return density if isinstance(density, Unavailable) else lambda gamma: density(gamma) + log_share


def _on_successes[T](
    simulated: np.ndarray, fn: Callable[[np.ndarray], T | Unavailable]
) -> tuple[T | Unavailable, float]:
    """`fn` of the simulations that succeeded, and the log of their share."""
    good = successes(simulated)
    if good is simulated:
        return fn(simulated), 0.0
    failed = f"{len(simulated) - len(good)} of {len(simulated)} simulations failed"
    if not len(good):
        return Unavailable(f"{failed}: they gave no finite summary."), -math.inf
    value = fn(good)
    if isinstance(value, Unavailable):
        value = Unavailable(f"{failed}. Of the rest, {value.cause}", value.statistics)
    return value, math.log(len(good) / len(simulated))
