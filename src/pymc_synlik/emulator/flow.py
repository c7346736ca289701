"""A density for statistics that take many values: a few invertible layers, then a simple law.

In order: logarithms of positive statistics, each statistic's centre and scale, a warp of its shape,
and its dependence on the earlier ones. With the second and the fourth alone it is the normal law.
What is left is normal, or a mixture, or has a shape that moves with θ. Each departure from the
normal law is made only where the simulations support it.
"""

from dataclasses import dataclass

import numpy as np

from pymc_synlik.emulator.autoregression import Autoregression, fit_dependence, fit_margins
from pymc_synlik.emulator.basis import Basis
from pymc_synlik.emulator.held_out import LEAST_GAIN
from pymc_synlik.emulator.moving_shapes import MovingShapes, fit_moving_shapes
from pymc_synlik.emulator.normal_mixture import NormalMixture, fit_mixture
from pymc_synlik.emulator.selection import Regression
from pymc_synlik.emulator.warps import Warp, Warps, fit_warps
from pymc_synlik.numerics.spread import robust_sd

# Scales are compared on this many simulations, with a basis of this size.
_TRIAL_ROWS, _TRIAL_SIZE = 1000, 30


@dataclass(frozen=True)
class Flow:
    """Its arrays have a row for each statistic, and a column for each row of `thetas`."""

    layers: list[Autoregression | Warps]
    mixture: NormalMixture | None = None
    shapes: MovingShapes | None = None

    @classmethod
    def normal(cls, thetas: np.ndarray, x: np.ndarray, basis: Basis) -> "Flow":
        regression = Regression(basis(thetas), basis.blocks)
        margins, dof = fit_margins(basis, regression, x, is_robust=False)
        z = margins.forward(thetas, x)[0]
        return cls([margins, fit_dependence(basis, regression.features, z, dof)])

    @classmethod
    def rough(cls, thetas: np.ndarray, x: np.ndarray, basis: Basis) -> "Flow":
        """Normal, once statistics that span decades under a wide prior are tamed."""
        quiet = [np.quantile(np.abs(row[row != 0]), 0.02) / 2 for row in x]
        around_zero = [Warp.logarithm(0, width) for width in quiet]
        around_median = list(map(Warp.logarithm, np.median(x, axis=1), robust_sd(x.T)))
        scales = _best_scales(thetas, x, [around_zero, around_median], with_shapes=False)
        return cls([scales, *cls.normal(thetas, scales.forward(thetas, x)[0], basis).layers])

    @classmethod
    def flexible(cls, thetas: np.ndarray, x: np.ndarray, basis: Basis) -> "Flow":
        least = np.maximum(x.min(axis=1), -x.max(axis=1))
        logs = [Warp.logarithm(0, size / 4) if size > 0 else Warp() for size in least]
        scales = _best_scales(thetas, x, [logs], with_shapes=True)
        regression, x = Regression(basis(thetas), basis.blocks), scales.forward(thetas, x)[0]
        margins, dof = fit_margins(basis, regression, x, is_robust=True)
        warps = fit_warps(z := margins.forward(thetas, x)[0])
        z = warps.forward(thetas, z)[0]
        dependence = fit_dependence(basis, regression.features, z, dof)
        layers: list[Autoregression | Warps] = [scales, margins, warps, dependence]
        layers = [x for x in layers if isinstance(x, Autoregression) or len(x.rows)]
        residuals = dependence.forward(thetas, z)[0]
        mixture, shapes = fit_mixture(residuals), fit_moving_shapes(basis, regression, residuals)
        if mixture is None or shapes is None:
            return cls(layers, mixture, shapes)
        # Only the shapes can tell of θ, so they count double.
        mixture_gain = (mixture.log_density(residuals) - _standard_normal(residuals)).sum()
        if mixture_gain > 2 * shapes.log_ratio(thetas, residuals).sum():
            return cls(layers, mixture)
        return cls(layers, shapes=shapes)

    @property
    def is_normal(self) -> bool:
        return not (self.mixture or self.shapes) and all(
            isinstance(x, Autoregression) for x in self.layers
        )

    @property
    def correlations_move(self) -> bool:
        """Whether at least as many move with θ as there are statistics."""
        layers = [x for x in self.layers if isinstance(x, Autoregression)]
        return any(len(x.targets) >= len(x.loadings) for x in layers)

    def log_density(self, thetas: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density at each point, and the residuals that the last layer leaves."""
        total = np.zeros(len(thetas))
        for layer in self.layers:
            x, log_jacobian = layer.forward(thetas, x)
            total = total + log_jacobian.sum(axis=0)
        if self.mixture is not None:
            return total + self.mixture.log_density(x), x
        if self.shapes is not None:
            total = total + self.shapes.log_ratio(thetas, x)
        return total + _standard_normal(x), x

    def whiten(
        self, thetas: np.ndarray, residuals: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Standard-normal numbers, from the residuals of `log_density`."""
        if self.mixture is not None:
            return self.mixture.whiten(residuals, rng)
        return residuals if self.shapes is None else self.shapes.whiten(thetas, residuals)

    def draw_residuals(self, thetas: np.ndarray, d: int, rng: np.random.Generator) -> np.ndarray:
        if self.mixture is not None:
            return self.mixture.draw(len(thetas), rng)
        if self.shapes is not None:
            return self.shapes.draw(thetas, d, rng)
        return rng.standard_normal((d, len(thetas)))

    def colour(self, thetas: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The statistics that leave these residuals."""
        for layer in reversed(self.layers):
            residuals = layer.inverse(thetas, residuals)
        return residuals

    def moments(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a normal law at each point: the mean, and the Cholesky factor of the covariance."""
        margins, dependence = self.layers
        assert isinstance(margins, Autoregression)
        assert isinstance(dependence, Autoregression)
        origin = np.zeros((len(margins.loadings), 1))
        sd = np.exp(-margins.forward(thetas, origin)[1])
        return self.colour(thetas, origin).T, sd.T[:, :, None] * dependence.factor(thetas)


def _standard_normal(x: np.ndarray) -> np.ndarray:
    return -(x * x + np.log(2 * np.pi)).sum(axis=0) / 2


def _best_scales(
    thetas: np.ndarray, x: np.ndarray, candidates: list[list[Warp]], with_shapes: bool
) -> Warps:
    """For each statistic, the likeliest of its own scale and `candidates`, in a small trial fit."""
    options = [[Warp()] * len(x), *candidates]
    tried = np.flatnonzero([any(len(y.knots) for y in own) for own in zip(*options, strict=True)])
    picks = np.zeros(len(x), int)
    if len(tried):
        thetas, rows = thetas[:_TRIAL_ROWS], np.tile(x[tried, :_TRIAL_ROWS], (len(options), 1))
        scales = Warps.of([option[j] for option in options for j in tried])
        rows, heights = scales.forward(thetas, rows)
        basis = Basis.over(thetas, _TRIAL_SIZE)
        margins, dof = fit_margins(
            basis, Regression(basis(thetas), basis.blocks), rows, with_shapes
        )
        rows, log_jacobian = margins.forward(thetas, rows)
        heights += log_jacobian
        if with_shapes:
            rows, log_jacobian = fit_warps(rows).forward(thetas, rows)
            heights += log_jacobian
        scores = ((heights - rows**2 / 2).sum(axis=1) - dof).reshape(len(options), -1)
        scores[0] += LEAST_GAIN
        picks[tried] = scores.argmax(axis=0)
    return Warps.of([options[pick][j] for j, pick in enumerate(picks)])
