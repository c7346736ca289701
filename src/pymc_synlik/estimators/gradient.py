"""The gradient of the Gaussian plug-in density in the simulated summaries."""

import numpy as np

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.correlation import regularise
from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.numerics.covariance import Moments, factorise, sample_moments
from pymc_synlik.numerics.unavailable import Unavailable


def has_gradient(estimator: Estimator) -> bool:
    """True for the plug-in estimator, plain or with shrinkage."""
    return type(estimator) is Gaussian and estimator == Gaussian(estimator.shrinkage)


def log_density_gradient(
    observed: np.ndarray, simulated: np.ndarray, shrinkage: float
) -> np.ndarray:
    """The derivative of the log density in each simulated statistic, of shape (m, d).

    With a = Σ⁻¹(s − mean), Jacobi's formula D det Σ[H] = det Σ · tr(Σ⁻¹H) gives the derivative
    G = (aaᵀ − Σ⁻¹) / 2 in Σ. So simulation i has a / m + 2G(xᵢ − mean) / (m − 1). The derivative
    in s is −a, which is minus the sum of the rows. Failed simulations have 0, and so does
    everything where the density is unavailable.
    """
    good, gradient = np.isfinite(simulated).all(axis=1), np.zeros(simulated.shape)
    rows = simulated if good.all() else simulated[good]
    if isinstance(moments := sample_moments(rows), Unavailable):
        return gradient
    correlation = regularise(moments.correlation, shrinkage, None)
    if isinstance(normal := factorise(Moments(moments.mean, moments.sd, correlation)), Unavailable):
        return gradient
    precision = normal.whitener.T @ normal.whitener
    a, m = precision @ (observed - normal.mean), len(rows)
    twice_g = np.outer(a, a) - precision
    twice_g = (1 - shrinkage) * twice_g + shrinkage * np.diag(twice_g.diagonal())
    gradient[good] = a / m + (rows - normal.mean) @ (twice_g / (m - 1))
    return gradient
