"""Every proposal of a sequential run, and the weights that make its particles one sample."""

from dataclasses import asdict, dataclass, field, replace

import numpy as np

from pymc_synlik.methods.abc.particles import join, size, take, unprefixed
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.model.prior import Prior
from pymc_synlik.numerics.mixture import Mixture, on_clusters
from pymc_synlik.numerics.weights import kish_ess, tempered_weights
from pymc_synlik.simulation.archive import Arrays

_MOST_ROUNDS, _MOST_FITTED = 200, 2000
_DEGREES_OF_FREEDOM = 12


@dataclass(frozen=True)
class Population:
    """The simulations that may yet be accepted. It is replaced whole, and so never torn.

    Besides the usual columns, its rows have ``free``, the point on the unconstrained scale,
    ``log_prior``, the prior's density there, and ``log_other``, the ordinary terms' weight.
    An integer k stands for the interval k ± ½, so that one kind of proposal serves all variables.

    Attributes
    ----------
    from_prior : float
        How many points the prior has proposed.
    proposals : dict of arrays
        The components of all later proposals, each weighted by how many points it proposed.
    history : dict of arrays
        For each generation: ``tolerance``, ``n_simulations`` and ``acceptance_rate``.
    adapting : bool
        Whether the distance may still change. Until then no row can be dropped.
    """

    rows: Arrays = field(default_factory=dict)
    from_prior: float = 0.0
    proposals: Arrays = field(default_factory=dict)
    history: Arrays = field(default_factory=dict)
    adapting: bool = False

    @property
    def generation(self) -> int:
        return len(self.history.get("tolerance", ()))

    def extended(self, rows: Arrays, proposal: Mixture | None, proposed: float) -> "Population":
        """With the rows that came of `proposed` points from `proposal`, or from the prior."""
        grown = replace(self, rows=join([self.rows, rows]))
        if proposal is None:
            return replace(grown, from_prior=self.from_prior + proposed)
        components = asdict(proposal) | {"weights": proposed * proposal.weights}
        return replace(grown, proposals=join([self.proposals, components]))

    def weighed(self, rows: Arrays, source: WeightedPrior) -> Arrays:
        """`rows` with the weights π(θ) w(θ) / Σₜ nₜ qₜ(θ), over every proposal qₜ so far.

        The rows are then one importance sample, whichever generation each is from.
        """
        log_intensity = np.log(self.from_prior) + source.log_chance(rows["log_other"])
        finite = np.isfinite(rows["log_prior"])  # Else the draw is on the very edge of the prior.
        if self.proposals:
            later = Mixture(**self.proposals).logpdf(rows["free"][finite])
            log_intensity[finite] = np.logaddexp(
                log_intensity[finite], later - rows["log_prior"][finite]
            )
        return rows | {"log_weight": rows["log_other"] - log_intensity}

    @classmethod
    def of(cls, arrays: Arrays) -> "Population":
        """From the state in a checkpoint of format 1."""
        rows, proposals, history = (unprefixed(arrays, g) for g in ("rows", "proposals", "history"))
        from_prior, adapting = arrays["numbers"].tolist()
        return cls(rows, from_prior, proposals, history, bool(adapting))


def fit_proposal(x: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    """A Student-t mixture that follows a weighted population, with components for each mode."""
    chosen = rng.permutation(len(x))[:_MOST_FITTED]
    chosen = chosen[np.isfinite(x[chosen]).all(axis=1)]
    weights = tempered_weights(log_weights[chosen], len(chosen) / 5)
    fitted = on_clusters(x[chosen], weights * kish_ess(weights), _DEGREES_OF_FREEDOM, rng)
    # Equal shares in part, so that a mode that chance has thinned is proposed more, not less.
    shares = 0.8 * fitted.weights + 0.2 / len(fitted.weights)
    return replace(fitted, weights=shares).defended(share=0.1, stretch=2.0)


def from_prior(source: WeightedPrior, n: int, rng: np.random.Generator) -> tuple[Arrays, float]:
    """n rows to simulate at, and how many points the prior proposed for them."""
    prior, (rows, proposed) = source.prior, source.draw(n, rng)
    free = prior.free_layout.jittered(prior.unconstrain(rows["point"]), rng)
    located = _located(prior, free, rows["point"], prior.constrain(free)[1])
    return located | {"log_weight": rows["log_weight"]}, proposed


def from_proposal(
    source: WeightedPrior, proposal: Mixture, n: int, rng: np.random.Generator
) -> tuple[Arrays, float]:
    """The same from `proposal`. Points of weight zero count as proposed, and are left out."""
    parts, found, tried = [], 0, 0
    for _ in range(_MOST_ROUNDS):
        wanted = min(int((n - found) * (tried + 1) / (found + 1)) + 1, 4 * n)
        free = proposal.draw(wanted, rng)
        points, log_jacobian = source.prior.constrain(free)
        if len(kept := source.possible_integers(points)):
            rows = _located(source.prior, free[kept], points[kept], log_jacobian[kept])
            parts.append(take(rows, np.isfinite(rows["log_prior"] + rows["log_other"])))
        found, tried = sum(map(size, parts)), tried + wanted
        if found >= n:
            return take(join(parts), slice(n)), tried * n / found
    raise ValueError(
        f"Only {found:,} of {tried:,} proposed points were in the prior's support. Give each "
        "constrained variable its transform, or use sl.sample_abc, which needs no proposal."
    )


def _located(
    prior: Prior, free: np.ndarray, points: np.ndarray, log_jacobian: np.ndarray
) -> Arrays:
    with np.errstate(invalid="ignore"):
        log_prior = prior.log_density(points) + log_jacobian
    return {
        "point": points,
        "free": free,
        "log_prior": log_prior,
        "log_other": prior.log_weight(points),
    }
