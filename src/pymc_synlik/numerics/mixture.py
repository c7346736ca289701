"""A mixture of Student-t laws, fitted to weighted points, as a proposal."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit
from scipy.special import gammaln, softmax

from pymc_synlik.numerics.clusters import partition
from pymc_synlik.numerics.quadratic import n_coefficients
from pymc_synlik.numerics.spread import plain_sd
from pymc_synlik.numerics.weights import weighted_sd


@dataclass(frozen=True)
class Mixture:
    """K components in p dimensions, with scale matrices ``factors @ factorsᵀ``."""

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    dfs: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, covs: np.ndarray, df: float) -> "Mixture":
        dfs = np.full(len(weights), float(df))
        return cls(weights / weights.sum(), np.array(means), np.linalg.cholesky(covs), dfs)

    @property
    def covs(self) -> np.ndarray:
        return self.factors @ self.factors.mT

    def defended(self, share: float, stretch: float) -> "Mixture":
        """With `share` of the mass moved to wider, heavy-tailed copies of the components."""
        wider = replace(self, factors=stretch * self.factors, dfs=np.full_like(self.dfs, 4))
        return self.joined(wider, share)

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """With `share` of the mass moved to `other`."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.factors, other.factors]),
            np.concatenate([self.dfs, other.dfs]),
        )

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        k = rng.choice(len(self.weights), n, p=self.weights)
        z = rng.standard_normal((n, self.means.shape[1]))
        z *= np.sqrt(self.dfs[k] / rng.chisquare(self.dfs[k]))[:, None]
        return self.means[k] + self._coloured(z, k)

    def nudge(self, x: np.ndarray, rho: float, rng: np.random.Generator) -> np.ndarray:
        """For each row of `x`, a point near it by a move that is reversible for this law.

        It draws the row's component and scale, and takes a Crank–Nicolson step with the
        correlation ρ within them (Tran, Pitt and Kohn 2016).
        """
        logs, p = self.log_joint(x), x.shape[1]
        k = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        dfs, gaps = self.dfs[k], logs[np.arange(len(x)), k] - self._terms[1][k]
        variances = dfs * np.exp(-2 * gaps / (dfs + p)) / rng.chisquare(dfs + p)
        z = rng.standard_normal(x.shape) * np.sqrt((1 - rho**2) * variances)[:, None]
        return self.means[k] + rho * (x - self.means[k]) + self._coloured(z, k)

    def _coloured(self, z: np.ndarray, components: np.ndarray) -> np.ndarray:
        out = np.empty(z.shape)
        for k, factor in enumerate(self.factors):
            rows = np.flatnonzero(components == k)
            out[rows] = z[rows] @ factor.T
        return out

    def overrelax(self, x: np.ndarray, rho: float, numbers: np.ndarray) -> tuple[np.ndarray, float]:
        """A draw that is reversible for this law and correlated with `x`, and log q(x) / q(draw).

        A point is a component, a scale and a standard-normal vector z. This draws the first two
        given `x`, turns z into ρz + √(1 − ρ²)ε, and draws them anew. With ρ = 0 the result is
        independent of `x`. `numbers` is a row of `randomness`.
        """
        return _overrelax(x, rho, numbers, self.means, self.factors, self.dfs, *self._terms)

    def randomness(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """For n calls of `overrelax`: a component, its scale, a uniform, ε, and K chi-squares."""
        k, p = rng.choice(len(self.weights), n, p=self.weights), self.means.shape[1]
        scales = np.sqrt(self.dfs[k] / rng.chisquare(self.dfs[k]))
        squares = rng.chisquare(self.dfs + p, (n, len(self.dfs)))
        return np.column_stack([k, scales, rng.random(n), rng.standard_normal((n, p)), squares])

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        """The log density at each row of `x`."""
        return _log_sum(self.log_joint(x))

    def log_joint(self, x: np.ndarray) -> np.ndarray:
        """For each row and component, the log of its weight times its density."""
        return _log_joint(np.ascontiguousarray(x), self.means, self.dfs, *self._terms)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        p, dfs = self.means.shape[1], self.dfs
        log_det = np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)
        constants = gammaln((dfs + p) / 2) - gammaln(dfs / 2) - p / 2 * np.log(np.pi * dfs)
        return np.linalg.inv(self.factors), np.log(self.weights) + constants - log_det


def refit(start: Mixture, x: np.ndarray, weights: np.ndarray, trust: float) -> Mixture:
    """Fit the components of `start` to weighted points by expectation–maximisation.

    The weights sum to the points' effective number. Each component is drawn towards its start
    as if by `trust` more points, which keeps it positive definite however few points it has.
    """
    mixture = start
    for _ in range(1 if len(start.weights) == 1 else 15):
        shares = softmax(mixture.log_joint(x), axis=1) * weights[:, None]
        mixture = _maximise(x, shares, start.means, start.covs, trust, start.dfs[0])
    return mixture


def _maximise(
    x: np.ndarray,
    shares: np.ndarray,
    prior_means: np.ndarray,
    prior_covs: np.ndarray,
    trust: float,
    df: float,
) -> Mixture:
    """The components, given each point's weight in each of them as the columns of `shares`."""
    counts = shares.sum(axis=0) + trust
    means = (shares.T @ x + trust * prior_means) / counts[:, None]
    gaps = x - means[:, None]
    scatter = (gaps * shares.T[:, :, None]).mT @ gaps
    covs = (scatter + trust * prior_covs) / counts[:, None, None]
    return Mixture.of(counts - trust + 1, means, covs, df)


def grow(start: Mixture, x: np.ndarray, weights: np.ndarray, trust: float, most: int) -> Mixture:
    """`refit`, then split components for as long as Akaike's criterion improves."""
    cost, best = n_coefficients(x.shape[1]), refit(start, x, weights, trust)
    while len(best.weights) < most and weights.sum() > 8 * cost * (len(best.weights) + 1):
        candidate = refit(_split(best, x, weights), x, weights, trust)
        if weights @ (candidate.logpdf(x) - best.logpdf(x)) < cost:
            break
        best = candidate
    return best


def on_clusters(x: np.ndarray, weights: np.ndarray, df: float, rng: np.random.Generator) -> Mixture:
    """A component on each of 1, 2, 4, … k-means clusters: as many as Akaike's criterion prefers.

    It needs no start, and keeps narrow modes apart. The weights are as in `refit`.
    """
    centre, sd = np.average(x, axis=0, weights=weights), weighted_sd(x, weights)
    sd = np.where(sd > 0, sd, 1)
    z, cost = (x - centre) / sd, n_coefficients(x.shape[1])
    counts = [k for k in (1, 2, 4, 8, 16) if k == 1 or weights.sum() > 5 * cost * k]
    fits = [_from_labels(z, weights, _k_means(z, k, rng), df) for k in counts]
    best = max(fits, key=lambda fit: weights @ fit.logpdf(z) - cost * len(fit.weights))
    return Mixture(best.weights, centre + best.means * sd, sd[:, None] * best.factors, best.dfs)


def on_partition(x: np.ndarray, df: float) -> Mixture:
    """A component on each part of `clusters.partition`, for equally weighted points."""
    centre, sd = x.mean(axis=0), plain_sd(x)
    sd = np.where(sd > 0, sd, 1e-12 * (1 + np.abs(centre)))
    fit = _from_labels((x - centre) / sd, np.ones(len(x)), partition(x), df)
    return Mixture(fit.weights, centre + fit.means * sd, sd[:, None] * fit.factors, fit.dfs)


def _k_means(z: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    if k == 1:
        return np.zeros(len(z), int)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        return kmeans2(z, k, iter=6, minit="points", check_finite=False, rng=rng)[1]


def _from_labels(z: np.ndarray, weights: np.ndarray, labels: np.ndarray, df: float) -> Mixture:
    """Each cluster's covariance is drawn towards the pooled one, as if by p + 2 more points."""
    p, is_in = z.shape[1], labels[:, None] == np.unique(labels[weights > 1e-12])
    shares = is_in * weights[:, None]
    means = shares.T @ z / shares.sum(axis=0)[:, None]
    gaps = z - is_in @ means
    pooled = (gaps.T * weights) @ gaps / weights.sum()
    # Few points understate the narrowest directions, so those are widened.
    pooled += np.diag(pooled.diagonal() * (p / weights.sum()) ** 2 + 1e-14)
    return _maximise(z, shares, means, pooled, p + 2, df)


def _split(mixture: Mixture, x: np.ndarray, weights: np.ndarray) -> Mixture:
    """Halve the heaviest component along the direction in which its points are least normal."""
    k = int(np.argmax(mixture.weights))
    factor, mean = mixture.factors[k], mixture.means[k]
    own = softmax(mixture.log_joint(x), axis=1)[:, k] * weights
    z = np.linalg.solve(factor, (x - mean).T).T
    skew = (own * (z**2).sum(axis=1)) @ z
    shift = 0.6 * factor @ skew / max(float(np.linalg.norm(skew)), 1e-300)
    keep = [*range(len(mixture.weights)), k]
    shares, means, covs = mixture.weights[keep], mixture.means[keep], mixture.covs[keep]
    shares[[k, -1]] /= 2
    means[[k, -1]] += [shift, -shift]
    covs[[k, -1]] -= np.outer(shift, shift)
    return Mixture.of(shares, means, covs, mixture.dfs[0])


@njit(cache=True)
def _log_joint(
    x: np.ndarray, means: np.ndarray, dfs: np.ndarray, inverses: np.ndarray, constants: np.ndarray
) -> np.ndarray:
    n, p = x.shape
    out = np.empty((n, len(means)))
    for row in range(n):
        for k in range(len(means)):
            square = 0.0
            for i in range(p):
                z = 0.0
                for j in range(i + 1):
                    z += inverses[k, i, j] * (x[row, j] - means[k, j])
                square += z * z
            out[row, k] = constants[k] - (dfs[k] + p) / 2 * math.log1p(square / dfs[k])
    return out


@njit(cache=True)
def _overrelax(
    x: np.ndarray,
    rho: float,
    numbers: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    dfs: np.ndarray,
    inverses: np.ndarray,
    constants: np.ndarray,
) -> tuple[np.ndarray, float]:
    p, new, scale, u = len(x), int(numbers[0]), numbers[1], numbers[2]
    logs = _log_joint(x.reshape(1, p), means, dfs, inverses, constants)
    log_q, old = _log_sum(logs)[0], 0
    while old < len(means) - 1 and (u := u - math.exp(logs[0, old] - log_q)) > 0:
        old += 1
    z, square, out = np.zeros(p), 0.0, means[new].copy()
    for i in range(p):
        for j in range(i + 1):
            z[i] += inverses[old, i, j] * (x[j] - means[old, j])
        square += z[i] ** 2
    shrink = math.sqrt(numbers[3 + p + old] / (dfs[old] + square))  # One over the old scale.
    for i in range(p):
        z[i] = rho * shrink * z[i] + math.sqrt(1 - rho**2) * numbers[3 + i]
        for j in range(i + 1):
            out[i] += scale * factors[new, i, j] * z[j]
    return out, log_q - _log_sum(_log_joint(out.reshape(1, p), means, dfs, inverses, constants))[0]


@njit(cache=True)
def _log_sum(logs: np.ndarray) -> np.ndarray:
    out = np.empty(len(logs))
    for row in range(len(logs)):
        top, total = logs[row].max(), 0.0
        for value in logs[row]:
            total += math.exp(value - top) if value > top - 40 else 0
        out[row] = top + math.log(total) if total else top
    return out
