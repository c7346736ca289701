"""Any estimator, applied to statistics that have been made more nearly normal."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.loglik import as_estimator
from pymc_synlik.estimators.pilot import as_pilot, check_size, not_fitted, usable
from pymc_synlik.estimators.robust import AdjustedNormal, Kind
from pymc_synlik.estimators.sinh_arcsinh import SinhArcsinh, fit_map
from pymc_synlik.numerics.covariance import sample_moments
from pymc_synlik.numerics.unavailable import Unavailable


@dataclass(frozen=True, init=False)
class Transformed(Estimator):
    """Map each statistic towards normality, and estimate the density on that scale.

    Statistic j goes through Tⱼ(x) = sinh(δ asinh((x − a) / b) − ε) (Jones and Pewsey 2009), with
    the four numbers chosen once, to straighten the normal Q-Q plot of pilot simulations. The log
    density is that of T(s) plus Σ log Tⱼ′(sⱼ). Each map is increasing on the whole real line, so
    no simulation falls outside it, and a statistic that already looks normal is only rescaled.

    Parameters
    ----------
    estimator : Estimator, optional
        Applied to the transformed statistics; by default `Gaussian()`. If it needs a pilot, it
        is fitted on the transformed one. Its robust forms act on the transformed scale.

    Examples
    --------
    The log density of a log-normal statistic at 1 is −0.92:

    >>> import numpy as np
    >>> import pymc_synlik as sl
    >>> pilot, simulated = np.random.default_rng(0).lognormal(size=(2, 5000, 1))
    >>> round(sl.synthetic_loglik(1.0, simulated, sl.Transformed().fit(pilot)), 1)
    -0.9
    """

    estimator: Estimator
    maps: tuple[tuple[float, ...], ...] = field(repr=False)

    def __init__(
        self, estimator: Estimator | None = None, *, maps: tuple[tuple[float, ...], ...] = ()
    ) -> None:
        object.__setattr__(self, "estimator", as_estimator(estimator))
        object.__setattr__(self, "maps", maps)

    @property
    def needs_pilot(self) -> bool:  # type: ignore[override]
        return not self.maps

    @property
    def supports_robust(self) -> bool:  # type: ignore[override]
        return self.estimator.supports_robust

    def fit(self, pilot: np.ndarray) -> "Transformed":
        if not self.needs_pilot:
            return self
        pilot = as_pilot(pilot)
        usable(sample_moments(pilot))
        fitted = replace(self, maps=tuple(fit_map(values) for values in pilot.T))
        return replace(fitted, estimator=self.estimator.fit(fitted._map(pilot)))

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        log_jacobian = self._log_jacobian(observed)
        value = self.estimator.log_density(self._map(observed), self._map(simulated))
        return (
            _explain(value, simulated) if isinstance(value, Unavailable) else value + log_jacobian
        )

    def adjusted(
        self, observed: np.ndarray, simulated: np.ndarray, kind: Kind
    ) -> Callable[[np.ndarray], float] | Unavailable:
        log_jacobian = self._log_jacobian(observed)
        inner = self.estimator.adjusted(self._map(observed), self._map(simulated), kind)
        if isinstance(inner, Unavailable):
            return _explain(inner, simulated)
        if isinstance(inner, AdjustedNormal):
            return replace(inner, constant=inner.constant + log_jacobian)
        return lambda gamma: inner(gamma) + log_jacobian

    @cached_property
    def _map(self) -> SinhArcsinh:
        return SinhArcsinh(*np.array(self.maps).T.copy())

    def _log_jacobian(self, observed: np.ndarray) -> float:
        if self.needs_pilot:
            raise not_fitted(self)
        check_size("transform", len(self.maps), observed)
        return float(self._map.log_slope(observed).sum())


def _explain(result: Unavailable, simulated: np.ndarray) -> Unavailable:
    """Quote a constant statistic's value on the user's scale rather than the transformed one."""
    moments = sample_moments(simulated)
    return moments if isinstance(moments, Unavailable) else result
