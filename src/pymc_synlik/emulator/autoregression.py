"""A normal law whose means, sds and correlations are functions of θ, as two layers of a flow.

The first layer standardises each statistic alone. The second takes each given the earlier ones
(Pourahmadi 1999), so every covariance that they give is positive definite. Both have the form

    eⱼ = (xⱼ − meanⱼ(θ) − Σₖ loadingⱼₖ(θ) xₖ) / sdⱼ(θ),    k < j.
"""

from dataclasses import dataclass

import numpy as np

from pymc_synlik.emulator.basis import FIRST_LEVEL, Basis, Expansion
from pymc_synlik.emulator.location_scale import fit_location_scale, sd_from
from pymc_synlik.emulator.selection import EARLIER, LINEAR, QUADRATIC, Regression

_MOST_MOVING_LOADINGS = 130


@dataclass(frozen=True)
class Autoregression:
    """The map above. Its arrays have a row for each statistic and a column for each point.

    Attributes
    ----------
    functions : Expansion
        The d means, the d log variances, and then the part of each loading that moves with θ.
    loadings : ndarray of shape (d, d)
        Their constant part.
    targets, sources : ndarray of int
        The j and k of each loading that moves.
    """

    functions: Expansion
    loadings: np.ndarray
    targets: np.ndarray
    sources: np.ndarray

    def forward(self, thetas: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and the log Jacobian of each."""
        mean, log_variance, moving = self._at(thetas)
        if self.loadings.any():
            mean = mean + self.loadings @ x
        if len(self.targets):
            mean = mean + np.eye(len(x))[:, self.targets] @ (moving * x[self.sources])
        log_precision = -log_variance.clip(-200, 200) / 2
        return (x - mean) * np.exp(log_precision), log_precision

    def inverse(self, thetas: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        mean, log_variance, moving = self._at(thetas)
        x = mean + sd_from(log_variance) * residuals
        for j in np.union1d(np.flatnonzero(self.loadings.any(axis=1)), self.targets):
            own = self.targets == j
            x[j] += self.loadings[j] @ x + (moving[own] * x[self.sources[own]]).sum(axis=0)
        return x

    def factor(self, thetas: np.ndarray) -> np.ndarray:
        """For each point, the lower-triangular matrix by which `inverse` multiplies residuals."""
        _, log_variance, moving = self._at(thetas)
        loadings = np.tile(self.loadings, (len(thetas), 1, 1))
        loadings[:, self.targets, self.sources] += moving.T
        factor = sd_from(log_variance).T[:, None] * np.eye(len(self.loadings))
        for j in range(1, len(self.loadings)):
            factor[:, j, :j] = (loadings[:, j, None, :j] @ factor[:, :j, :j])[:, 0]
        return factor

    def _at(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, d = self.functions(thetas), len(self.loadings)
        return values[:d], values[d : 2 * d], values[2 * d :]


def fit_margins(
    basis: Basis, regression: Regression, x: np.ndarray, is_robust: bool
) -> tuple[Autoregression, np.ndarray]:
    """The first layer, and each statistic's effective number of coefficients."""
    centre = np.median(x[:, :1000], axis=1)
    unit = np.abs(x - centre[:, None]).mean(axis=1)
    every = np.ones(len(basis.blocks), bool)
    standard = (x - centre[:, None]) / unit[:, None]
    fit = fit_location_scale(regression, standard, every, for_variance(basis.blocks), is_robust)
    mean, log_variance = fit.mean * unit[:, None], fit.log_variance
    mean[:, 0] += centre
    log_variance[:, 0] += 2 * np.log(unit)
    functions, none = Expansion.of(basis, np.vstack([mean, log_variance])), np.empty(0, int)
    return Autoregression(functions, np.zeros((len(x), len(x))), none, none), fit.dof


def fit_dependence(
    basis: Basis, features: np.ndarray, z: np.ndarray, dof: np.ndarray
) -> Autoregression:
    """The second layer, from standardised statistics `z` on which `dof` have been spent.

    With k coefficients fitted to n rows, a new row's variance is (n + k) / (n − k) times that of
    the fitted residuals (Akaike 1970). The sds allow for that.
    """
    (d, n), size = z.shape, len(features)
    movers = _movers(basis.blocks, int(min(_MOST_MOVING_LOADINGS, n / 5) // max(d - 1, 1)))
    products = (z[:-1, None] * features[movers]).reshape(-1, n)
    product_blocks = basis.blocks.max() + np.where(basis.blocks[movers] == LINEAR, 1, 2)
    blocks = np.concatenate([basis.blocks, np.full(d, EARLIER), np.tile(product_blocks, d - 1)])
    source_of = np.concatenate([np.full(size, -1), range(d), np.arange(d - 1).repeat(len(movers))])
    fit = fit_location_scale(
        Regression(np.concatenate([features, z, products]), blocks),
        z,
        for_mean=source_of < np.arange(d)[:, None],
        for_variance=(source_of < 0) & for_variance(blocks),
        is_robust=False,
    )
    spent = np.minimum(dof + fit.dof - 3, n / 2)  # The two layers share their constants.
    fit.log_variance[:, 0] += np.log((n + spent) / (n - spent))
    mean, loadings, of_products = np.split(fit.mean, [size, size + d], axis=1)
    of_products = of_products.reshape(d, d - 1, len(movers))
    targets, sources = np.nonzero(of_products.any(axis=2))
    moving = np.zeros((len(targets), size))
    moving[:, movers] = of_products[targets, sources]
    functions = Expansion.of(basis, np.vstack([mean, fit.log_variance[:, :size], moving]))
    return Autoregression(functions, loadings, targets, sources)


def for_variance(blocks: np.ndarray) -> np.ndarray:
    """A log variance does without high powers, which would chase single large residuals."""
    return (blocks <= QUADRATIC) | (blocks >= FIRST_LEVEL)


def _movers(blocks: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` features with which a loading may move: whole blocks, the simplest first."""
    chosen = np.empty(0, int)
    for block in (LINEAR, FIRST_LEVEL, QUADRATIC, FIRST_LEVEL + 1):
        if len(more := np.append(chosen, np.flatnonzero(blocks == block))) > most:
            break
        chosen = more
    return chosen
