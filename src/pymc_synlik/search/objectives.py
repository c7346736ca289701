"""What a search minimises, each with a local model that costs no simulations to solve."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from pymc_synlik.distances.summaries import Distance, Manhattan, Quadratic
from pymc_synlik.numerics.covariance import Normal, fit_normal
from pymc_synlik.numerics.spread import reciprocal
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.search.binding_function import Local, Stencil


@dataclass
class Model:
    """An objective near a point, as a function of the step from it."""

    value: Callable[[np.ndarray], float]

    def solve(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The best step within the limits. A coordinate whose limits agree is held there."""
        step, free = np.clip(0.0, low, high), high > low
        if free.any():
            step[free] = self._solve(np.where(free, 0, step), free, low[free], high[free])
        return np.clip(step, low, high)

    def _solve(
        self, held: np.ndarray, free: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        def at(unit: np.ndarray) -> float:
            step = held.copy()
            step[free] = low + unit * (high - low)
            return min(self.value(step), 1e300)

        start = np.clip(-low / (high - low), 0, 1)
        simplex = np.vstack([start, start + np.diag(np.where(start < 0.5, 0.25, -0.25))])
        options = {"initial_simplex": simplex, "xatol": 1e-7, "fatol": np.inf, "adaptive": True}
        bounds = [(0, 1)] * len(start)
        return (
            low
            + (high - low)
            * optimize.minimize(at, start, method="Nelder-Mead", bounds=bounds, options=options).x
        )


class LeastSquares(Model):
    """``finish(‖residual + slope @ step‖²)``."""

    def __init__(self, residual: np.ndarray, slope: np.ndarray, finish: Callable = np.sqrt) -> None:
        self.residual, self.slope = residual, slope
        self.value = lambda step: float(finish(((residual + slope @ step) ** 2).sum()))

    def _solve(
        self, held: np.ndarray, free: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        width = high - low
        slope, residual = self.slope[:, free] * width, self.residual + self.slope @ held
        # Columns of unit length, since parameters and statistics come in any units.
        lengths = np.linalg.norm(slope, axis=0)
        lengths, size = np.where(lengths > 0, lengths, 1), np.abs(residual).max() or 1
        scale = width / lengths * size
        limits = (low / scale, high / scale)
        system = (slope / lengths, -residual / size, limits)
        # SciPy's default is one iteration for each parameter, and BVLS can need several.
        result = optimize.lsq_linear(*system, "bvls", max_iter=100 * len(width))
        if not result.success:
            raise RuntimeError(f"A bounded least-squares step failed: {result.message}")
        return scale * result.x


class LeastAbsolute(Model):
    """``Σ|residual + slope @ step|``, solved as a linear programme."""

    def __init__(self, residual: np.ndarray, slope: np.ndarray) -> None:
        self.residual, self.slope = residual, slope
        self.value = lambda step: float(np.abs(residual + slope @ step).sum())

    def _solve(
        self, held: np.ndarray, free: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        residual, width, d = self.residual + self.slope @ held, high - low, len(self.residual)
        slope = self.slope[:, free] * width
        size = max(np.abs(residual).max(), 1e-6 * np.abs(slope).max()) or 1
        result = optimize.linprog(
            np.concatenate([np.zeros(len(width)), np.ones(2 * d)]),
            A_eq=np.hstack([slope / size, np.eye(d), -np.eye(d)]),
            b_eq=-residual / size,
            bounds=[*zip(low / width, high / width, strict=True), *[(0, None)] * (2 * d)],
        )
        return width * result.x[: len(width)] if result.success else np.zeros(len(width))


class Objective(ABC):
    """A number to minimise, computed from the simulations at a point."""

    name: str
    least_sims = 1
    least_ridge = 0.0  # A lower rise between two minima does not part them.
    is_noisy = False  # Whether it rests on estimated variances, which few simulations give badly.

    def __call__(self, local: Local) -> float:
        value = self.value(local) if local.ok else np.inf
        return value if np.isfinite(value) else np.inf

    def rough(self, local: Local) -> float:
        """The value, or a stand-in for it where simulations are few."""
        return self(local)

    @property
    def is_strictly_convex(self) -> bool:
        """Whether, as a function of b, it has no flat stretch."""
        return False

    def information_root(self, stencil: Stencil) -> np.ndarray:
        """A matrix R for which RᵀR is roughly the information on θ in one data set."""
        return stencil.centre.whitener @ stencil.jacobian

    @abstractmethod
    def value(self, local: Local) -> float: ...

    @abstractmethod
    def model(self, stencil: Stencil, centre: Local) -> Model:
        """The model around `centre`, with slopes from a stencil at or near it."""


class MeanDistance(Objective):
    """The distance from b(θ) to the observed summary, modelled by making b linear."""

    def __init__(self, distance: Distance) -> None:
        self.distance, self.name = distance, distance.name

    @property
    def is_strictly_convex(self) -> bool:
        if not isinstance(self.distance, Quadratic):
            return False
        root = self.distance.root
        return bool(root.all() if root.ndim == 1 else root.any(axis=1).all())

    def value(self, local: Local) -> float:
        return float(self.distance(local.mean))

    def model(self, stencil: Stencil, centre: Local) -> Model:
        return self.linear(centre.mean, stencil.jacobian)

    def linear(self, mean: np.ndarray, jacobian: np.ndarray) -> Model:
        distance = self.distance
        if isinstance(distance, Quadratic):
            return LeastSquares(
                distance.weigh(mean - distance.observed), distance.weigh(jacobian.T).T
            )
        if isinstance(distance, Manhattan):
            return LeastAbsolute(mean - distance.observed, jacobian)
        return Model(lambda step: float(distance(mean + jacobian @ step)))


class Synthetic(Objective):
    """Minus the log synthetic likelihood of the statistics `kept`, modelled by Fisher scoring."""

    name, is_noisy, least_ridge = "synthetic", True, 0.5

    def __init__(self, observed: np.ndarray, kept: np.ndarray) -> None:
        self.observed, self.kept, self.least_sims = observed[kept], kept, 8 * len(kept)

    def information_root(self, stencil: Stencil) -> np.ndarray:
        model = self.model(stencil, stencil.centre)
        return model.slope if isinstance(model, LeastSquares) else super().information_root(stencil)

    def normal(self, local: Local) -> Normal | Unavailable:
        if not len(self.kept):
            return Unavailable("no statistic varies.")
        return fit_normal(np.ascontiguousarray(local.good[:, self.kept]))

    def value(self, local: Local) -> float:
        if isinstance(normal := self.normal(local), Unavailable):
            return np.inf
        return -normal.logpdf(self.observed) - np.log(len(local.good) / len(local.rows))

    def rough(self, local: Local) -> float:
        if not local.ok or not (sd := local.sd[self.kept]).all():
            return np.inf
        return float((np.log(sd) + ((local.mean[self.kept] - self.observed) / sd) ** 2 / 2).sum())

    def model(self, stencil: Stencil, centre: Local) -> Model:
        # With z = A(b − s), AᵀA = Σ⁻¹ and Eⱼ = A ∂ⱼΣ Aᵀ, the sum ½‖z + A J step‖² +
        # ¼‖I − zzᵀ + Σⱼ Eⱼ stepⱼ‖² has the objective's gradient and Fisher's information.
        if isinstance(normal := self.normal(centre), Unavailable):
            return Model(lambda step: np.inf)
        whitener, kept, z = normal.whitener, self.kept, -normal.whiten(self.observed)
        spread = stencil.slope(
            lambda x: (whitener @ x.cov[np.ix_(kept, kept)] @ whitener.T).ravel()
        )
        # Failures are Bernoulli trials, whose score and information make one more row.
        share = len(centre.good) / len(centre.rows)
        odds = np.sqrt(max(1 - share, 1 / len(centre.rows)) / share)
        shares = stencil.slope(lambda x: np.array([len(x.good) / len(x.rows)])) / (share * odds)
        residual = np.concatenate([z, (np.eye(len(z)) - np.outer(z, z)).ravel() / 2**0.5, [-odds]])
        slope = np.vstack([whitener @ stencil.jacobian[kept], spread / 2**0.5, shares])
        offset = self(centre) - residual @ residual / 2
        return LeastSquares(residual, slope, lambda square: offset + square / 2)


class WholeSample(Objective):
    """A distance from the pooled simulated data to the observed sample.

    Its square is modelled by finite differences.
    """

    def __init__(self, name: str, distance: Callable, row_shape: tuple[int, ...]) -> None:
        self.name, self.distance, self.row_shape = name, distance, row_shape
        self._values: dict[tuple, float] = {}

    def value(self, local: Local) -> float:
        assert local.data is not None
        key = (local.theta.tobytes(), hash(local.rows.tobytes()))
        if key not in self._values:
            self._values[key] = float(self.distance(local.data.reshape(1, -1, *self.row_shape))[0])
        return self._values[key]

    def derivatives(self, stencil: Stencil) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian of the squared distance."""
        theta, here = stencil.centre.theta, self(stencil.centre) ** 2
        rises, runs = [], []
        for side in (stencil.lows, stencil.highs):
            rises.append(np.array([self(local) ** 2 - here for local in side]))
            runs.append(np.array([abs(local.theta[j] - theta[j]) for j, local in enumerate(side)]))
        (fall, rise), (back, ahead) = rises, runs
        two_sided = (back > 0) & (ahead > 0)
        bend = 2 * (rise * reciprocal(ahead) + fall * reciprocal(back)) * reciprocal(back + ahead)
        hessian = np.diag(bend * two_sided)
        for i, j in zip(*np.nonzero(np.triu(np.outer(two_sided, two_sided), 1)), strict=True):
            twist = self(stencil.corner(i, j)) ** 2 - here - rise[i] - rise[j]
            hessian[i, j] = hessian[j, i] = twist / (ahead[i] * ahead[j]) if twist < np.inf else 0
        gradient = (rise - fall) * reciprocal(back + ahead) - hessian.diagonal() * (
            ahead - back
        ) / 2
        return gradient, hessian

    def model(self, stencil: Stencil, centre: Local) -> Model:
        gradient, hessian = self.derivatives(stencil)
        gradient = gradient + hessian @ (centre.theta - stencil.centre.theta)
        # Completing the square with the curvatures made positive gives a least-squares problem.
        unit = np.where(stencil.spans > 0, stencil.spans, 1)
        values, vectors = np.linalg.eigh(hessian * np.outer(unit, unit))
        floor = 1e-6 * max(np.abs(values).max(), np.abs(gradient * unit).max(), 1e-290)
        roots = np.sqrt(np.maximum(np.abs(values), floor) / 2)
        residual = vectors.T @ (gradient * unit) / (2 * roots)
        offset = self(centre) ** 2 - residual @ residual
        slope = (vectors * roots).T / unit
        return LeastSquares(residual, slope, lambda square: np.sqrt(max(offset + square, 0)))
