"""The Gaussian plug-in estimator, plain or regularised."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.correlation import (
    check_regularisation,
    moments_to_regularise,
    rank_correlation,
    regularise,
)
from pymc_synlik.estimators.pilot import as_pilot, check_size, not_fitted
from pymc_synlik.estimators.robust import AdjustedNormal, Kind, adjust
from pymc_synlik.estimators.whitening import FixedMatrix, map_moments
from pymc_synlik.numerics.covariance import Moments, factorise, fit_normal
from pymc_synlik.numerics.unavailable import Unavailable


@dataclass(frozen=True)
class Gaussian(Estimator):
    """The normal density with the sample mean and covariance S (Wood 2010).

    With no options it never regularises, and is unavailable where S is singular. With
    `shrinkage` or `glasso` it needs only two simulations and no constant statistic.

    Parameters
    ----------
    shrinkage : float, default 0
        λ from 0 to 1. The covariance becomes (1 − λ) S + λ diag(S) (Warton 2008).
    glasso : float, optional
        Penalty of the graphical lasso on the off-diagonal of the inverse correlation matrix
        (An et al. 2019). An alternative to `shrinkage`.
    rank_correlation : bool, default False
        Take the correlation of the normal scores Φ⁻¹(rank / (m + 1)), which outliers barely move.
        The means and sds stay the sample's.
    whitening : array_like of shape (d, d) or True, optional
        A matrix W. The other options then act on Ws, and ``log |det W|`` is added, so it is
        still a density of s (Priddle et al. 2022). True asks for PCA whitening of the correlation
        matrix of pilot simulations, less its entries of chance size. Without another option,
        whitening changes nothing.

    Examples
    --------
    Two simulations of two statistics are too few for the plain estimator:

    >>> import pymc_synlik as sl
    >>> simulated = [[-1.0, -1.0], [1.0, 1.0]]
    >>> isinstance(sl.synthetic_loglik([0, 0], simulated), sl.Unavailable)
    True
    >>> round(sl.synthetic_loglik([0, 0], simulated, sl.Gaussian(shrinkage=1)), 4)  # −log 4π
    -2.531
    """

    shrinkage: float = 0
    _: KW_ONLY
    glasso: float | None = None
    rank_correlation: bool = False
    whitening: ArrayLike | bool | None = None

    supports_robust = True

    def __post_init__(self) -> None:
        check_regularisation(self.shrinkage, self.glasso)
        if not isinstance(self.rank_correlation, bool | np.bool_):
            raise ValueError(
                f"rank_correlation is {self.rank_correlation!r}. Expected True or False."
            )
        if isinstance(self.whitening, bool | np.bool_):
            object.__setattr__(self, "whitening", True if self.whitening else None)
        elif not isinstance(self.whitening, FixedMatrix | None):
            object.__setattr__(self, "whitening", FixedMatrix(self.whitening))

    @property
    def needs_pilot(self) -> bool:  # type: ignore[override]
        return self.whitening is True

    def fit(self, pilot: np.ndarray) -> "Gaussian":
        if not self.needs_pilot:
            return self
        return replace(self, whitening=FixedMatrix.from_pilot(as_pilot(pilot)))

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        whitening = self._whitening_for(observed)
        if self._is_plain:
            normal = fit_normal(simulated)
            return normal if isinstance(normal, Unavailable) else normal.logpdf(observed)
        found = self._moments(simulated, whitening)
        if isinstance(found, Unavailable):
            return found
        sample, working = found
        normal = factorise(working)
        if isinstance(normal, Unavailable):
            return normal
        if whitening is None:
            return normal.logpdf(observed)
        return normal.logpdf(whitening.matrix @ (observed - sample.mean)) + whitening.log_abs_det

    def adjusted(
        self, observed: np.ndarray, simulated: np.ndarray, kind: Kind
    ) -> AdjustedNormal | Unavailable:
        whitening = self._whitening_for(observed)
        found = self._moments(simulated, whitening)
        if isinstance(found, Unavailable):
            return found
        sample, working = found
        # γ belongs to the user's statistics, so the covariance is taken back to them.
        moments = working if whitening is None else map_moments(whitening.inverse, working)
        if isinstance(moments, Unavailable):
            return moments
        return adjust(observed, moments._replace(mean=sample.mean), sample.sd, kind)

    @property
    def _is_plain(self) -> bool:
        return not (self.shrinkage or self.glasso or self.rank_correlation)

    def _whitening_for(self, observed: np.ndarray) -> FixedMatrix | None:
        """The whitening, if there is one and it makes a difference."""
        if self.needs_pilot:
            raise not_fitted(self)
        if not isinstance(self.whitening, FixedMatrix):
            return None
        check_size("whitening matrix", len(self.whitening.matrix), observed)
        return None if self._is_plain else self.whitening

    def _moments(
        self, simulated: np.ndarray, whitening: FixedMatrix | None
    ) -> tuple[Moments, Moments] | Unavailable:
        """The sample's moments, and the estimator's: of W (s − mean) if there is whitening."""
        sample = moments_to_regularise(simulated, self.shrinkage, self.glasso)
        if isinstance(sample, Unavailable):
            return sample
        working = sample if whitening is None else map_moments(whitening.matrix, sample)
        if isinstance(working, Unavailable):
            return working
        correlation: np.ndarray | Unavailable = working.correlation
        if self.rank_correlation:
            if whitening is not None:
                simulated = (simulated - sample.mean) @ whitening.matrix.T
            correlation = rank_correlation(simulated)
        if isinstance(correlation, Unavailable):
            return correlation
        correlation = regularise(correlation, self.shrinkage, self.glasso)
        return sample, Moments(working.mean, working.sd, correlation)
