"""What a user's `distance` option means. It is read here, once, and is an object from then on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.samples.energy import Energy
from pymc_synlik.distances.samples.mmd import MMD
from pymc_synlik.distances.samples.wasserstein import Wasserstein
from pymc_synlik.distances.summaries import Custom, Distance, Manhattan, Quadratic
from pymc_synlik.numerics.covariance import Normal, fit_normal
from pymc_synlik.numerics.spread import (
    independent_columns,
    plain_sd,
    reciprocal,
    robust_sd,
    successes,
)
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.simulation.statistics import in_order_of_statistics

type DistanceOption = str | ArrayLike | Callable[..., float] | SampleDistance

# A result stores one of these by its name and its arguments.
READY_SAMPLE_DISTANCES = {kind.name: kind for kind in (MMD, Energy, Wasserstein)}


class Reference(NamedTuple):
    """What a distance may take its weights from. Each function simulates only if it is called.

    Attributes
    ----------
    noise : callable
        Gives summaries at a first fit.
    spread : callable
        Gives summaries under the prior.
    """

    observed: np.ndarray
    names: Sequence[str]
    noise: Callable[[], np.ndarray] = lambda: np.empty((0, 0))
    spread: Callable[[], np.ndarray] = lambda: np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class BetweenSummaries:
    """A distance between summaries, before it has met the data.

    Attributes
    ----------
    bind : callable
        Makes the distance to the observed summary.
    weights_from : {"noise", "covariance", "spread"}, optional
        What it must learn from simulations: sds or a covariance at a first fit, or prior spreads.
    function : callable, optional
        The user's own.
    """

    name: str
    bind: Callable[[Reference], Distance]
    weights_from: Literal["noise", "covariance", "spread"] | None = None
    function: Callable | None = None

    @property
    def needs_first_fit(self) -> bool:
        return self.weights_from in ("noise", "covariance")


@dataclass(frozen=True)
class SyntheticDistance:
    """Minus the log synthetic likelihood, which only a search for θ* can use."""

    name = "synthetic"


type DistanceChoice = BetweenSummaries | SampleDistance | SyntheticDistance


def _euclidean(reference: Reference) -> Distance:
    return Quadratic("euclidean", reference.observed, np.ones(len(reference.observed)))


def _manhattan(reference: Reference) -> Distance:
    return Manhattan("manhattan", reference.observed)


def _mad(reference: Reference) -> Distance:
    spread = robust_sd(successes(reference.spread()))
    return Quadratic("mad", reference.observed, reciprocal(spread))


def _scaled(reference: Reference) -> Distance:
    sd = plain_sd(successes(reference.noise()))
    if not sd.all():
        sd = np.where(sd > 0, sd, robust_sd(successes(reference.spread())))
    return Quadratic("scaled", reference.observed, reciprocal(sd))


def _mahalanobis(reference: Reference) -> Distance:
    normal = fit_normal(successes(reference.noise()))
    if isinstance(normal, Unavailable):
        raise ValueError(
            f"The Mahalanobis distance inverts the covariance at a first fit, but "
            f"{normal.explain(reference.names)} Or pass distance='scaled', which needs no inverse."
        )
    return Quadratic("mahalanobis", reference.observed, normal.whitener)


def _weighted(weights: ArrayLike, reference: Reference) -> Distance:
    weights = in_order_of_statistics("distance", weights, reference.names)
    return Quadratic("weighted", reference.observed, _root_of(weights, len(reference.observed)))


NAMED = {
    choice.name: choice
    for choice in (
        BetweenSummaries("euclidean", _euclidean),
        BetweenSummaries("manhattan", _manhattan),
        BetweenSummaries("scaled", _scaled, "noise"),
        BetweenSummaries("mahalanobis", _mahalanobis, "covariance"),
        BetweenSummaries("mad", _mad, "spread"),
    )
}


def parse_distance(option: DistanceOption) -> BetweenSummaries | SampleDistance:
    """The distance that `option` names, or an error that lists what it could name."""
    if isinstance(option, SampleDistance):
        return option
    if isinstance(option, str):
        if option not in NAMED:
            raise ValueError(
                f"distance is {option!r}. Expected one of {', '.join(map(repr, NAMED))}, a weight "
                "matrix, a function, or a distance between samples such as sl.MMD(). "
                "sl.pseudo_true also takes 'synthetic'."
            )
        return NAMED[option]
    if isinstance(option, type):
        raise TypeError(f"distance is the class {option.__name__}. Call it: {option.__name__}().")
    if callable(option):
        return BetweenSummaries(
            "custom", lambda x: Custom("custom", x.observed, option), function=option
        )
    return BetweenSummaries("weighted", partial(_weighted, option))


def parse_target(option: DistanceOption) -> DistanceChoice:
    """As `parse_distance`, with ``"synthetic"`` too."""
    if isinstance(option, str) and option == SyntheticDistance.name:
        return SyntheticDistance()
    return parse_distance(option)


def mahalanobis_where_defined(
    observed: np.ndarray, noise: np.ndarray, among: np.ndarray | None = None
) -> Quadratic:
    """Under the covariance of `noise`, on those of the statistics `among` that have one."""
    rows = successes(noise)
    among = np.arange(len(observed)) if among is None else among
    kept = among[independent_columns(rows[:, among])]
    root = np.zeros((max(len(kept), 1), len(observed)))
    if len(kept) and isinstance(normal := fit_normal(rows[:, kept].copy()), Normal):
        root[:, kept] = normal.whitener
    return Quadratic("mahalanobis", observed, root)


def first_fit(
    observed: np.ndarray,
    spread: np.ndarray,
    best_under: Callable[[Distance, bool], tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """A rough fit that no choice of units affects, and successful simulations there.

    Each statistic is measured in its `spread` over many θ at first, and then in its noise at the
    fit that this gives. ``best_under(distance, is_final)`` gives a θ and its simulations.
    """
    scale = robust_sd(spread)
    for is_final in (False, True):
        theta, rows = best_under(Quadratic("scaled", observed, reciprocal(scale)), is_final)
        sd = plain_sd(rows)
        scale = np.where(sd > 0, sd, scale)
    return theta, rows


def _root_of(weights: ArrayLike, d: int) -> np.ndarray:
    """A with AᵀA = W, for a positive semidefinite W or its diagonal."""
    w = np.asarray(weights, float)
    if w.shape not in ((d,), (d, d)) or not np.isfinite(w).all():
        raise ValueError(
            f"The weights have shape {w.shape}. Expected finite numbers of shape ({d}, {d}), or "
            f"({d},) for a diagonal, since there are {d} statistics."
        )
    diagonal = w if w.ndim == 1 else w.diagonal()
    if (diagonal >= 0).all() and diagonal.any():
        scale = np.sqrt(diagonal)
        if w.ndim == 1:
            return scale
        unit = np.where(scale > 0, scale, 1)
        unitless = w / np.outer(unit, unit)
        values, vectors = np.linalg.eigh(unitless)
        if np.allclose(unitless, unitless.T, atol=1e-6) and values[0] > -1e-8 * values[-1]:
            return (vectors * np.sqrt(values * (values > 1e-13 * values[-1]))).T * unit
    raise ValueError("The weights must be symmetric, positive semidefinite and not all zero.")
