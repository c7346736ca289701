"""A mixture of normal laws, for residuals that are normal neither alone nor together."""

from dataclasses import astuple, dataclass

import numpy as np

from pymc_synlik.emulator.held_out import LEAST_GAIN, split

_MOST_COMPONENTS, _ITERATIONS, _MEMBERS = 16, 10, 4


@dataclass(frozen=True)
class NormalMixture:
    """K components in d dimensions. Its arguments have a column for each point.

    Attributes
    ----------
    whiteners : ndarray of shape (K, d, d)
        The inverses of the covariances' Cholesky factors.
    """

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray

    def log_density(self, x: np.ndarray) -> np.ndarray:
        logs = self.components(x)[1]
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    def components(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each: the points whitened by it, and the log of its weight times its density."""
        k, d = self.means.shape
        white = self.whiteners.reshape(k * d, d) @ x
        white -= (self.whiteners @ self.means[:, :, None]).reshape(k * d, 1)
        white = white.reshape(k, d, -1)
        log_det = np.log(np.diagonal(self.whiteners, axis1=1, axis2=2)).sum(axis=1)
        constants = np.log(self.weights) + log_det - d / 2 * np.log(2 * np.pi)
        return white, constants[:, None] - np.einsum("kdn,kdn->kn", white, white) / 2

    def shares(self, x: np.ndarray) -> np.ndarray:
        """The probability that each component gave each point."""
        logs = self.components(x)[1]
        odds = np.exp(np.maximum(logs - logs.max(axis=0), -40), dtype=np.float32)  # It is faster.
        return odds * (1 / odds.sum(axis=0, dtype=float))

    def whiten(self, x: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Each point under a component drawn for it, or with no `rng` under the likeliest."""
        white, logs = self.components(x)
        picks = (logs if rng is None else logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
        return white[picks, :, np.arange(len(picks))].T

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        picks = rng.choice(len(self.weights), n, p=self.weights)
        x = rng.standard_normal((self.means.shape[1], n))
        for k, (mean, whitener) in enumerate(zip(self.means, self.whiteners, strict=True)):
            x[:, picks == k] = mean[:, None] + np.linalg.solve(whitener, x[:, picks == k])
        return x


def fit_mixture(residuals: np.ndarray) -> NormalMixture | None:
    """Double the components for as long as held-out residuals gain, or None if they never do.

    Where the edges of many components fall is largely chance. So those are averaged over fits to
    several subsets of the residuals (Ormoneit and Tresp 1998).
    """
    (train, test), (d, n) = split(residuals), residuals.shape
    best, ways = _standard(d), []
    height, n_coefficients = best.log_density(test).sum(), (d + 1) * (d + 2) / 2
    while 2 * len(best.weights) <= min(_MOST_COMPONENTS, train.shape[1] / (4 * n_coefficients)):
        candidates = [_maximise(train, shares) for shares in _halves(best, train)]
        heights = [candidate.log_density(test).sum() for candidate in candidates]
        if max(heights) < height + LEAST_GAIN:
            break
        ways.append(int(np.argmax(heights)))
        best, height = candidates[ways[-1]], max(heights)
    if len(ways) < 2:
        return _maximise(residuals, best.shares(residuals)) if ways else None
    size, members = max(train.shape[1], n // _MEMBERS), [best]
    for i in range(1, _MEMBERS):
        subset, member = (
            np.roll(residuals, -i * n // _MEMBERS - test.shape[1], axis=1)[:, :size],
            _standard(d),
        )
        for way in ways[:-1]:
            member = _maximise(subset, _halves(member, subset)[way], _ITERATIONS // 2)
        member = _maximise(subset, _halves(member, subset)[ways[-1]])
        members.append(member)
    weights, means, whiteners = map(np.concatenate, zip(*map(astuple, members), strict=True))
    return NormalMixture(weights / _MEMBERS, means, whiteners)


def _standard(d: int) -> NormalMixture:
    return NormalMixture(np.ones(1), np.zeros((1, d)), np.eye(d)[None])


def _halves(mixture: NormalMixture, x: np.ndarray) -> list[np.ndarray]:
    """Two ways to halve every component: across its longest axis, and into a core and a rim."""
    white, shares = mixture.components(x)[0], mixture.shares(x)
    if len(shares) == 1:  # Residuals are white, so no axis is longest. Take the most skewed.
        axes = white @ (white**2).sum(axis=1)[:, :, None]
    else:
        axes = np.linalg.svd(mixture.whiteners)[0][:, :, -1:]
    is_ahead, is_core = (axes * white).sum(axis=1) > 0, (white**2).sum(axis=1) < len(x) - 2 / 3
    return [np.vstack([shares * side, shares * ~side]) for side in (is_ahead, is_core)]


def _maximise(x: np.ndarray, shares: np.ndarray, iterations: int = _ITERATIONS) -> NormalMixture:
    """Expectation–maximisation (Dempster, Laird and Rubin 1977), from each point's `shares`.

    Each covariance is drawn towards the pooled one, as if by d / 2 more points.
    """
    d = len(x)
    for left in reversed(range(iterations)):
        counts = shares.sum(axis=1) + 1e-9
        means = shares @ x.T / counts[:, None]
        scatter = ((shares[:, None] * x).reshape(-1, x.shape[1]) @ x.T).reshape(-1, d, d)
        scatter -= counts[:, None, None] * means[:, :, None] * means[:, None]
        pooled = scatter.sum(axis=0) / counts.sum() + 1e-6 * np.eye(d)
        covs = (scatter + d / 2 * pooled) / np.maximum(counts - 1, d / 2)[:, None, None]
        whiteners = np.linalg.inv(np.linalg.cholesky(covs))
        mixture = NormalMixture((counts + 1) / (counts + 1).sum(), means, whiteners)
        if left:
            shares = mixture.shares(x)
    return mixture
