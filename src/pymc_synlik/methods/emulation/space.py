"""The coordinates in which an emulator's rounds move, and what those need to know of a model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pymc_synlik.estimators.robust import Kind
from pymc_synlik.model.problem import Problem


class Observed(NamedTuple):
    """A term's data, and its columns among all the statistics."""

    term: str
    names: Sequence[str]
    values: np.ndarray
    columns: slice
    robust: Kind | None


class Located(NamedTuple):
    """The points for a cloud, and its log density under the starting law and under the prior."""

    points: np.ndarray
    log_start: np.ndarray
    log_prior: np.ndarray


class Space(Protocol):
    """A *cloud* has rows of unconstrained coordinates. Their *points* hold θ and each γ.

    Attributes
    ----------
    is_whole : ndarray of bool
        Which coordinates stand for integers.
    has_weights : bool
        Whether the cloud must be moved from the starting law to the prior before any simulation.
    """

    @property
    def observed(self) -> list[Observed]: ...

    @property
    def is_whole(self) -> np.ndarray: ...

    @property
    def has_weights(self) -> bool: ...

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """A cloud of up to n from the starting law."""

    def locate(self, cloud: np.ndarray) -> Located: ...

    def points(self, cloud: np.ndarray) -> np.ndarray: ...

    def thetas(self, points: np.ndarray) -> np.ndarray: ...

    def gammas(self, points: np.ndarray) -> list[np.ndarray]:
        """The γ of each robust term."""

    def feeds(self, thetas: np.ndarray) -> np.ndarray:
        """For each term, the coordinates of θ that change its arguments."""


class ModelSpace:
    """All of a model's free variables. Its prior includes ordinary likelihoods and potentials."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._prior = problem, problem.prior
        self.is_whole, self.has_weights = (
            problem.prior.free_layout.discrete,
            bool(problem.prior.others),
        )
        self.observed = [
            Observed(term.name, problem.names[part], problem.observed[part], part, term.robust)
            for term, part in zip(problem.terms, problem.slices, strict=True)
        ]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        cloud = self._prior.unconstrain(self._prior.draw(n, rng))
        return self._prior.free_layout.jittered(cloud[np.isfinite(cloud).all(axis=1)], rng)

    def locate(self, cloud: np.ndarray) -> Located:
        points, log_jacobian = self._prior.constrain(cloud)
        bare = self._prior.log_density(points) + log_jacobian
        with np.errstate(all="ignore"):
            return Located(points, bare, bare + self._prior.log_weight(points))

    def points(self, cloud: np.ndarray) -> np.ndarray:
        return self._prior.constrain(cloud)[0]

    def thetas(self, points: np.ndarray) -> np.ndarray:
        return points[:, self.problem.positions]

    def gammas(self, points: np.ndarray) -> list[np.ndarray]:
        return self.problem.gammas(points)

    def feeds(self, thetas: np.ndarray) -> np.ndarray:
        return self.problem.feeds(thetas)
