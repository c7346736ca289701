"""Kernel estimates of the marginals, joined by a Gaussian copula."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.correlation import (
    check_regularisation,
    moments_to_regularise,
    rank_correlation,
    regularise,
)
from pymc_synlik.numerics.covariance import Moments, factorise
from pymc_synlik.numerics.unavailable import Unavailable

# Below this, a tail probability is computed again on the log scale.
_NEAR_UNDERFLOW = 1e-280


@dataclass(frozen=True)
class Semiparametric(Estimator):
    """A density for statistics that are skewed, heavy-tailed or multimodal (An et al. 2020).

    Statistic j has a Gaussian-kernel density fⱼ with distribution function Fⱼ and bandwidth
    0.9 min(sd, IQR / 1.34) m^(−1/5), or the sd alone where the IQR is 0. With
    ηⱼ = Φ⁻¹(Fⱼ(sⱼ)) and R the Gaussian rank correlation, the density is::

        N(η; 0, R) · Π fⱼ(sⱼ) / φ(ηⱼ)

    Tails are computed on the log scale, so the result is finite far outside the simulations.

    Parameters
    ----------
    shrinkage : float, default 0
    glasso : float, optional
        Regularise R, as in `Gaussian`.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> simulated = [0.1, 0.2, 0.4, 0.9, 2.5]
    >>> [round(sl.synthetic_loglik(s, simulated, sl.Semiparametric()), 1) for s in (0.3, 50)]
    [-0.4, -9717.1]
    """

    shrinkage: float = 0
    _: KW_ONLY
    glasso: float | None = None

    def __post_init__(self) -> None:
        check_regularisation(self.shrinkage, self.glasso)

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        sample = moments_to_regularise(simulated, self.shrinkage, self.glasso)
        if isinstance(sample, Unavailable):
            return sample
        correlation = rank_correlation(simulated)
        if isinstance(correlation, Unavailable):
            return correlation
        d = len(observed)
        correlation = regularise(correlation, self.shrinkage, self.glasso)
        copula = factorise(Moments(np.zeros(d), np.ones(d), correlation))
        if isinstance(copula, Unavailable):
            return copula
        with np.errstate(all="ignore"):  # Squares overflow only where the log density does.
            log_marginals, eta = _marginals(observed, np.sort(simulated.T), sample.sd)
            log_phi = -0.5 * (d * math.log(2 * math.pi) + eta @ eta)
            value = float(copula.logpdf(eta) + (log_marginals - log_phi))
        return value if math.isfinite(value) else -math.inf


def _marginals(
    observed: np.ndarray, ordered: np.ndarray, sd: np.ndarray
) -> tuple[float, np.ndarray]:
    """Σ log fⱼ(sⱼ) and η, from the sorted simulations of one statistic in each row."""
    m = ordered.shape[1]
    iqr = _quantile(ordered, 0.75) - _quantile(ordered, 0.25)
    bandwidth = 0.9 * np.where(iqr > 0, np.minimum(sd, iqr / 1.34), sd) * m**-0.2
    # Work in the nearer tail: a probability close to 1 has lost its digits.
    side = np.where(observed > ordered[:, m // 2], -1.0, 1.0)
    gaps = (observed[:, None] - ordered) * (side / bandwidth)[:, None]
    exponents = -0.5 * gaps * gaps
    largest = exponents.max(axis=1)
    kernels = np.exp(exponents - largest[:, None]).sum(axis=1)
    log_density = largest + np.log(kernels / (m * math.sqrt(2 * math.pi))) - np.log(bandwidth)
    return log_density.sum(), side * _probit_of_mean(gaps)


def _probit_of_mean(gaps: np.ndarray) -> np.ndarray:
    """Φ⁻¹ of the mean of Φ over each row."""
    m = gaps.shape[1]
    tail = ndtr(gaps).sum(axis=1) / m
    probit, far = ndtri(tail), tail < _NEAR_UNDERFLOW
    if far.any():
        probit[far] = ndtri_exp(logsumexp(log_ndtr(gaps[far]), axis=1) - math.log(m))
    return probit


def _quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    """`np.quantile` of rows that are already sorted, at a fraction of its cost."""
    share, index = math.modf(level * (ordered.shape[1] - 1))
    below, above = ordered[:, int(index)], ordered[:, int(index) + 1]
    return below + share * (above - below)
