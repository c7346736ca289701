"""The likelihood ratio of an exponential family whose natural parameter is linear in θ.

Logistic and Poisson regressions, Ising models and random graphs are such families in their usual
statistics. There a covariance that moves with θ and a skewed shape cancel in the likelihood, so to
learn each apart only adds noise. The score is W (s − b(θ)), and with J = ∂b/∂θ the constant W is
Jᵀ Σ⁻¹. The log ratio is the score's integral along a line (Wedderburn 1974).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from pymc_synlik.emulator.basis import Basis, Expansion
from pymc_synlik.emulator.flow import Flow
from pymc_synlik.emulator.held_out import LEAST_GAIN
from pymc_synlik.emulator.selection import Regression

# The two-point Gauss–Legendre rule on the unit interval, which is exact for a cubic b.
_NODES = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2
_MOST_HELD_OUT, _GROUP_SIZE = 1600, 16
_NEAR = 0.2  # In log probability for each simulation.


@dataclass(frozen=True)
class Tilt:
    """Statistics come as an array with a row for each, and a column for each row of `thetas`.

    Attributes
    ----------
    natural : ndarray of shape (p, d)
        W.
    mean : Expansion
        W b(θ).
    """

    centre: np.ndarray
    natural: np.ndarray
    mean: Expansion

    @classmethod
    def fit(cls, thetas: np.ndarray, x: np.ndarray, basis: Basis) -> "Tilt":
        regression = Regression(basis(thetas), basis.blocks)
        coefficients = regression.fit(x, np.ones(len(basis.blocks), bool)).coefficients
        residuals, mean = x - coefficients @ regression.features, Expansion.of(basis, coefficients)
        sample, sd, steps = thetas[:1000], residuals.std(axis=1), 1e-4 * thetas.std(axis=0)
        moved = np.array([mean(sample + step).mean(axis=1) for step in np.diag(steps)])
        jacobian = (moved - mean(sample).mean(axis=1)) / np.where(steps > 0, steps, 1)[:, None]
        natural = jacobian / sd @ np.linalg.pinv(np.corrcoef(residuals), hermitian=True) / sd
        return cls(basis.centre, natural, Expansion(mean.basis, natural @ mean.coefficients))

    def log_ratio(self, thetas: np.ndarray, x: np.ndarray) -> np.ndarray:
        """log p(x | θ) − log p(x | centre)."""
        gaps = thetas - self.centre
        along = sum(self.mean(self.centre + node * gaps) for node in _NODES) / len(_NODES)
        return (gaps.T * (self.natural @ x - along)).sum(axis=0)

    def gain_over(self, flow: Flow, thetas: np.ndarray, x: np.ndarray) -> float:
        """In the log probability of telling which θ of a group gave each simulation."""
        n_groups = len(thetas) // _GROUP_SIZE
        groups = np.arange(n_groups * _GROUP_SIZE).reshape(n_groups, 1, _GROUP_SIZE)
        tried, given = (rows.ravel() for rows in np.broadcast_arrays(groups, groups.mT))
        pairs = thetas[tried], x[:, given]
        logs = np.reshape(
            [self.log_ratio(*pairs), flow.log_density(*pairs)[0]], (2, -1, _GROUP_SIZE, _GROUP_SIZE)
        )
        own, other = np.trace(log_softmax(logs, axis=3), axis1=2, axis2=3).sum(axis=1)
        return float(own - other)


def fit_tilt(thetas: np.ndarray, x: np.ndarray, basis: Basis, flow: Flow) -> Tilt | None:
    """A tilt, if on held-out simulations it tells θ apart better than a flow does.

    That takes a second flow, so it must first come near `flow`, which has seen them all.
    """
    n = min(len(thetas) // 4, _MOST_HELD_OUT)
    if n < _GROUP_SIZE or not flow.correlations_move:
        return None
    test, train, first = (thetas[:n], x[:, :n]), (thetas[n:], x[:, n:]), slice(min(n, 200))
    tilt = Tilt.fit(*train, basis)
    if not tilt.gain_over(flow, thetas[first], x[:, first]) > -_NEAR * first.stop:
        return None
    is_better = tilt.gain_over(Flow.flexible(*train, basis), *test) > LEAST_GAIN
    return Tilt.fit(thetas, x, basis) if is_better else None
