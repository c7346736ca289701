"""A proposal that follows a weighted population, with components of its own for each mode."""

import warnings

import numpy as np

from pymc_synlik.numerics.mixture import Mixture, kish_ess, tempered_weights
from pymc_synlik.numerics.regression import weighted_sd

_DF = 12
# The share of the mass in heavy-tailed copies of the components, and how much wider they are.
_DEFENCE = (0.1, 2.0)
_MOST_POINTS = 2000


def fit_proposal(x: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> Mixture:
    """A Student-t on each of 1, 2, 4, … clusters: as many as Akaike's criterion prefers."""
    chosen = rng.permutation(len(x))[:_MOST_POINTS]
    chosen = chosen[np.isfinite(x[chosen]).all(axis=1)]
    x, p = x[chosen], x.shape[1]
    weights = tempered_weights(log_weights[chosen], len(x) / 5)
    weights = weights * kish_ess(weights)
    centre, sd = np.average(x, axis=0, weights=weights), weighted_sd(x, weights)
    sd = np.where(sd > 0, sd, 1)
    z, cost = (x - centre) / sd, (p + 1) * (p + 2) / 2
    counts = [k for k in (1, 2, 4, 8, 16) if k == 1 or weights.sum() > 5 * cost * k]
    fits = [_on_clusters(z, weights, _cluster(z, k, rng)) for k in counts]
    best = max(fits, key=lambda fit: weights @ fit.logpdf(z) - cost * len(fit.weights))
    # Equal shares in part, so that a mode that chance has thinned is proposed more, not less.
    shares = 0.8 * best.weights + 0.2 / len(best.weights)
    return Mixture(shares, centre + best.means * sd, sd[:, None] * best.factors, best.dfs).defended(
        *_DEFENCE
    )


def _cluster(z: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    if k == 1:
        return np.zeros(len(z), int)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        return kmeans2(z, k, iter=6, minit="points", check_finite=False, rng=rng)[1]


def _on_clusters(z: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Mixture:
    """Each cluster's covariance is drawn towards the pooled one, as if by p + 2 more points."""
    p = z.shape[1]
    shares = (labels == np.unique(labels[weights > 1e-12])[:, None]) * weights
    counts = shares.sum(axis=1)
    means = shares @ z / counts[:, None]
    gaps = z - means[:, None]
    scatter = (gaps * shares[:, :, None]).mT @ gaps
    pooled = scatter.sum(axis=0) / counts.sum()
    # Few points understate the narrowest directions, so those are widened.
    pooled += np.diag(pooled.diagonal() * (p / counts.sum()) ** 2 + 1e-14)
    covs = (scatter + (p + 2) * pooled) / (counts + p + 2)[:, None, None]
    return Mixture.of(counts, means, covs, _DF)
