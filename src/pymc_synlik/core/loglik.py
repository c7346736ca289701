"""The log synthetic likelihood, failed simulations included."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.core.estimators.base import Estimator
from pymc_synlik.core.estimators.gaussian import Gaussian
from pymc_synlik.core.unavailable import Unavailable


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


def successes(simulated: np.ndarray) -> np.ndarray:
    """The rows of `simulated` whose statistics are all finite."""
    finite = np.isfinite(simulated)
    return simulated if finite.all() else simulated[finite.all(axis=1)]


def estimate(
    observed: np.ndarray, simulated: np.ndarray, estimator: Estimator
) -> float | Unavailable:
    """`synthetic_loglik` on float arrays whose shapes are known to be right."""
    good = successes(simulated)
    if good is simulated:
        return estimator.log_density(observed, simulated)
    value = estimator.log_density(observed, good) if len(good) else None
    if value is None or isinstance(value, Unavailable):
        failed = f"{len(simulated) - len(good)} of {len(simulated)} simulations failed"
        if value is None:
            return Unavailable(f"{failed}: they gave no finite summary.")
        return Unavailable(f"{failed}. Of the rest, {value.cause}", value.statistics)
    return value + math.log(len(good) / len(simulated))
