"""Residuals whose shape moves with θ, as when a parameter sets a skewness or a share of outliers.

Each has the density φ(x) exp(Σₖ aₖ(θ) hₖ(x) − A), which is Neyman's (1937) smooth family. The hₖ
are bounded, and orthonormal under φ. The normaliser A comes from quadrature.
"""

from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_synlik.emulator.basis import FIRST_LEVEL, Basis, Expansion
from pymc_synlik.emulator.selection import QUADRATIC, Regression

_DEGREE, _MOST_STEPS, _MOST_FEATURES = 6, 12, 10
# The gain in log likelihood that a residual's moving shape must bring: for each simulation, and for
# each coefficient.
_LEAST_GAIN, _PRICE = 0.002, 1.0
_NOISE = 1.7  # Each hₖ has variance 1, but such long tails that chance effects would often pass.
_NODES = np.linspace(-5.25, 5.25, 36)
_MASSES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_SPACING = _NODES[1] - _NODES[0]


def _powers(x: np.ndarray) -> np.ndarray:
    """Those of a number that follows x up to about 2, and levels off at 2.5."""
    return np.stack(list(accumulate([np.tanh(x / 2.5)] * _DEGREE, mul)), axis=-2)


_MEANS = _powers(_NODES) @ _MASSES
_WHITENER = np.linalg.inv(np.linalg.cholesky(np.cov(_powers(_NODES), aweights=_MASSES, ddof=0)))


def shape_functions(x: np.ndarray) -> np.ndarray:
    """The hₖ, along a new last axis but one."""
    return _WHITENER @ (_powers(x) - _MEANS[:, None])


_AT_NODES = shape_functions(_NODES)


def _on_nodes(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The law's mass at each node, and A."""
    masses = _MASSES[:, None] * np.exp(np.minimum(_AT_NODES.T @ a, 200))
    total = masses.sum(axis=-2)
    return masses / total[..., None, :], np.log(total)


@dataclass(frozen=True)
class MovingShapes:
    """Arrays of residuals have a row for each statistic, and a column for each row of `thetas`.

    Attributes
    ----------
    rows : ndarray of int
        The residuals that have a shape of their own. The others are standard normal.
    functions : Expansion
        The aₖ of each in turn.
    """

    rows: np.ndarray
    functions: Expansion

    def log_ratio(self, thetas: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The log of the density over the standard normal one."""
        a = self._at(thetas)
        return ((a * shape_functions(x[self.rows])).sum(axis=1) - _on_nodes(a)[1]).sum(axis=0)

    def whiten(self, thetas: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Normal scores. Within a node's cell, the law is taken to be proportional to φ."""
        masses, own = _on_nodes(self._at(thetas))[0], x[self.rows]
        low, high = (ndtr(_NODES[:, None] + side * _SPACING / 2) for side in (-1, 1))
        quantiles = (masses * ((ndtr(own)[:, None] - low) / (high - low)).clip(0, 1)).sum(axis=1)
        out = x.copy()
        out[self.rows] = np.where(
            abs(own) < _NODES[-1], ndtri(quantiles.clip(1e-12, 1 - 1e-12)), own
        )
        return out

    def draw(self, thetas: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        below = _on_nodes(self._at(thetas))[0].cumsum(axis=1)[:, :-1]
        nodes = _NODES[(below < rng.random((len(self.rows), 1, len(thetas)))).sum(axis=1)]
        x = rng.standard_normal((d, len(thetas)))
        x[self.rows] = nodes + _SPACING * rng.uniform(-0.5, 0.5, nodes.shape)
        return x

    def _at(self, thetas: np.ndarray) -> np.ndarray:
        return self.functions(thetas).reshape(len(self.rows), _DEGREE, -1)


def fit_moving_shapes(basis: Basis, regression: Regression, x: np.ndarray) -> MovingShapes | None:
    """For the residuals whose hₖ move with θ by enough to matter, if there are any."""
    is_coarse = (basis.blocks <= QUADRATIC) | np.isin(basis.blocks, FIRST_LEVEL + np.arange(2))
    regression, h, n = regression.on(is_coarse), shape_functions(x), x.shape[1]
    every = np.ones(is_coarse.sum(), bool)
    first = regression.fit(h[:, 2:].reshape(-1, n), every, _NOISE).coefficients
    rows, coefficients = [], []
    for j, own in enumerate(first.reshape(len(x), _DEGREE - 2, -1)):
        sizes = np.abs(own).max(axis=0)
        is_used = sizes > np.sort(np.append(sizes, np.zeros(_MOST_FEATURES)))[-_MOST_FEATURES]
        is_used[0] = True
        if is_used.sum() > 1:
            found, gain = _most_likely(regression.features[is_used], h[j])
            if gain > _LEAST_GAIN * n + _PRICE * found.size:
                rows.append(j)
                coefficients.append(np.zeros((_DEGREE, len(basis.blocks))))
                coefficients[-1][:, np.flatnonzero(is_coarse)[is_used]] = found
    return (
        MovingShapes(np.array(rows), Expansion.of(basis, np.vstack(coefficients))) if rows else None
    )


def _most_likely(raw_features: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients of the aₖ by Newton's method, and their gain in log likelihood."""
    upper = np.linalg.qr(raw_features.T, mode="r")
    features = np.linalg.solve(upper.T, raw_features)  # They are orthonormal.
    products, pairs = ((x[:, None] * x).reshape(len(x) ** 2, -1) for x in (_AT_NODES, features))
    found = np.zeros((_DEGREE, len(features)))
    masses, height = _on_nodes(found @ features)[0], 0.0
    for _ in range(_MOST_STEPS):
        means = _AT_NODES @ masses
        covs = products @ masses - (means[:, None] * means).reshape(_DEGREE**2, -1)
        blocks = (covs @ pairs.T).reshape(_DEGREE, _DEGREE, len(features), len(features))
        hessian = blocks.transpose(0, 2, 1, 3).reshape(found.size, found.size)
        gradient = ((h - means) @ features.T).ravel()
        step = np.linalg.solve(hessian + 1e-3 * np.eye(len(hessian)), gradient).reshape(found.shape)
        for share in 0.5 ** np.arange(8):
            a = (found + share * step) @ features
            masses, log_total = _on_nodes(a)
            if (gain := (a * h).sum() - log_total.sum() - height) > 0:
                found, height = found + share * step, height + gain
                break
        if not gain > 1:
            break
    return np.linalg.solve(upper, found.T).T, height
