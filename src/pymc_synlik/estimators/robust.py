"""The normal density with an adjusted mean or variance (Frazier and Drovandi 2021)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import lapack

from pymc_synlik.numerics.covariance import Moments, Normal, factorise
from pymc_synlik.numerics.unavailable import Unavailable

type Kind = Literal["mean", "variance"]


@dataclass(frozen=True, eq=False)
class AdjustedNormal:
    """The log density as a function of γ, for one set of simulations.

    Called with γ of shape (d,), it returns ``constant`` + log N(z; γ, C) for the kind "mean",
    and ``constant`` + log N(z; 0, C + diag(γ²)) for the kind "variance".

    Attributes
    ----------
    kind : {"mean", "variance"}
    residual : ndarray of shape (d,)
        z = (s − mean) / sd, with each statistic's simulated mean and sd.
    covariance : ndarray of shape (d, d)
        C, the estimator's covariance over sd sdᵀ. Its diagonal is 1 unless there is whitening.
    constant : float
        −Σ log sd, plus the log Jacobian of any transform.
    normal : Normal
        N(z, C), factorised.
    """

    kind: Kind
    residual: np.ndarray
    covariance: np.ndarray
    constant: float
    normal: Normal

    def __call__(self, gamma: np.ndarray) -> float:
        gamma = np.asarray(gamma, dtype=float)
        if gamma.shape != self.residual.shape:
            raise ValueError(
                f"gamma has shape {gamma.shape}. Expected {self.residual.shape}, "
                "one value for each statistic."
            )
        if self.kind == "mean":
            return self.constant + self.normal.logpdf(gamma)  # N(z; γ, C) = N(γ; z, C)
        return self.constant + self._inflated(gamma)

    def _inflated(self, gamma: np.ndarray) -> float:
        d = len(gamma)
        inflated = self.covariance.copy(order="F")
        inflated.flat[:: d + 1] += np.minimum(abs(gamma), 1e150) ** 2
        factor, info = lapack.dpotrf(inflated, lower=1, clean=0, overwrite_a=1)
        white, _ = lapack.dtrtrs(factor, self.residual, lower=1)
        value = -0.5 * (d * math.log(2 * math.pi) + white @ white) - np.log(factor.diagonal()).sum()
        return -math.inf if info or math.isnan(value) else float(value)


def adjust(
    observed: np.ndarray, moments: Moments, sd: np.ndarray, kind: Kind
) -> AdjustedNormal | Unavailable:
    """The robust form of the normal law with these `moments`, where γ is in units of `sd`."""
    if kind not in ("mean", "variance"):
        raise ValueError(f"The robust form is {kind!r}. Expected 'mean' or 'variance'.")
    normal = factorise(moments)
    if isinstance(normal, Unavailable):
        return normal
    scaled = Moments((observed - moments.mean) / sd, moments.sd / sd, moments.correlation)
    normal = Normal(scaled.mean, scaled.sd, normal.inverse_factor)
    return AdjustedNormal(kind, scaled.mean, scaled.covariance, -float(np.log(sd).sum()), normal)
