"""A normal law for a summary whose mean and covariance are smooth functions of θ.

It is fitted to single simulations at scattered points, one statistic at a time given the earlier
ones (Pourahmadi 1999). With z the whitened θ and u the earlier statistics' residuals,

    sⱼ = polynomial(z) + Σₖ quadraticⱼₖ(z) uₖ + uⱼ,    uⱼ ~ N(0, exp quadratic(z)),

so every covariance that it gives is positive definite.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import log_expit

from pymc_synlik.numerics.spread import independent_columns
from pymc_synlik.numerics.whitening import Whitening

_MOST_FEATURES = 140
# Features are shrunk in groups, labelled by their degree, or by minus that if they multiply an
# earlier residual. Those with this label are not shrunk.
_FREE = 0


@dataclass(frozen=True)
class Polynomials:
    """Products of Hermite polynomials in whitened θ, which are nearly uncorrelated."""

    whitening: Whitening
    powers: np.ndarray

    @classmethod
    def over(cls, thetas: np.ndarray, degree: int) -> "Polynomials":
        """Up to `degree`, or less where there would be too many for the points."""
        whitening = Whitening.of(thetas)
        p = whitening.matrix.shape[1]
        while degree > 1 and comb(p + degree, p) > min(_MOST_FEATURES, len(thetas) / 8):
            degree -= 1
        picks = [c for k in range(degree + 1) for c in combinations_with_replacement(range(p), k)]
        powers = [np.bincount(np.array(pick, int), minlength=p) for pick in picks]
        return cls(whitening, np.array(powers))

    @property
    def degrees(self) -> np.ndarray:
        return self.powers.sum(axis=1)

    def __call__(self, thetas: np.ndarray) -> np.ndarray:
        degree = int(self.degrees.max())
        norms = np.sqrt(np.cumprod([1, *range(1, degree + 1)]))
        table = np.polynomial.hermite_e.hermevander(self.whitening(thetas), degree) / norms
        features = np.ones((len(thetas), len(self.powers)))
        for j, powers in enumerate(self.powers.T):
            features[:, powers > 0] *= table[:, j, powers[powers > 0]]
        return features


class Emulator:
    """Fitted to the rows `summaries` at `thetas`. A row that is not finite has failed.

    Attributes
    ----------
    kept : ndarray
        The statistics that it models: all but constants and exact repeats.
    """

    def __init__(self, thetas: np.ndarray, summaries: np.ndarray, degree: int) -> None:
        ok = np.isfinite(summaries).all(axis=1)
        self.basis = Polynomials.over(thetas[ok], degree)
        self._smooth = self.basis.degrees <= 2
        self.kept = independent_columns(summaries[ok])
        rows, features = summaries[ok][:, self.kept], self.basis(thetas)
        self._centre, self._scale = rows.mean(axis=0), rows.std(axis=0)
        self._success = None if ok.all() else _logistic(features[:, self._smooth], ok)
        self._fit(features[ok], (rows - self._centre) / self._scale, degree // 2)

    def _fit(self, features: np.ndarray, rows: np.ndarray, moving_degree: int) -> None:
        (n, d), degrees = rows.shape, self.basis.degrees
        labels, smooth = np.where(degrees <= 1, _FREE, degrees), features[:, self._smooth]
        # Coefficients move with θ only as far as the simulations can pay for so many.
        while moving_degree and d * (degrees <= moving_degree).sum() > min(n / 10, 400):
            moving_degree -= 1
        self._moving = degrees <= moving_degree
        self._coefficients: list[tuple[np.ndarray, np.ndarray, float]] = []
        design = np.empty((n, len(degrees) + d * self._moving.sum()), order="F")
        design[:, : len(degrees)] = features
        for j in range(d):
            x, log_variance = design[:, : len(labels)], np.zeros(n)
            for _ in range(3):
                beta = _shrunk_fit(x, rows[:, j], np.exp(-log_variance), labels)
                residual = rows[:, j] - x @ beta
                squares = residual**2 * n / max(n - len(labels) / 2, n / 2)
                gamma = _fit_log_variance(smooth, squares, degrees[self._smooth])
                log_variance = smooth @ gamma
            unit = residual.std() or 1
            design[:, len(labels) : len(labels) + self._moving.sum()] = (
                features[:, self._moving] * (residual / unit)[:, None]
            )
            labels = np.append(labels, -degrees[self._moving])
            self._coefficients.append((beta, gamma, unit))

    def _walk(
        self, thetas: np.ndarray, rows: np.ndarray, whiten: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """From summaries to standard-normal residuals, or back, with the log sd of each."""
        features, d = self.basis(thetas), len(self.kept)
        size, moving = features.shape[1], features[:, self._moving]
        out, residuals = np.empty((2, len(thetas), d))
        log_sd = features[:, self._smooth] @ np.array([c[1] for c in self._coefficients]).T / 2
        sd = np.exp(log_sd := log_sd.clip(-200, 200))
        for j, (beta, _, unit) in enumerate(self._coefficients):
            loadings = residuals[:, :j] @ beta[size:].reshape(j, moving.shape[1])
            mean = features @ beta[:size] + (loadings * moving).sum(axis=1)
            residual = rows[..., j] - mean if whiten else rows[..., j] * sd[:, j]
            out[:, j], residuals[:, j] = (
                residual / sd[:, j] if whiten else mean + residual,
                residual / unit,
            )
        return out, log_sd

    def whiten(self, thetas: np.ndarray, summaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of one summary, or of one for each point, and the log sds."""
        return self._walk(thetas, (summaries[..., self.kept] - self._centre) / self._scale, True)

    def log_success(self, thetas: np.ndarray) -> np.ndarray:
        if self._success is None:
            return np.zeros(len(thetas))
        return log_expit(self.basis(thetas)[:, self._smooth] @ self._success)

    def loglik(self, thetas: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The log synthetic likelihood at each point, up to a constant."""
        white, log_sd = self.whiten(thetas, observed)
        return self.log_success(thetas) - (white**2 / 2 + log_sd).sum(axis=1)

    def colour(self, thetas: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The statistics `kept`, from standard-normal residuals."""
        return self._centre + self._scale * self._walk(thetas, white, False)[0]


def _shrunk_fit(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Ridge regression whose penalty for each label maximises the evidence (MacKay 1992)."""
    roots = np.sqrt(weights / weights.mean())
    x, y = x * roots[:, None], y * roots
    gram, moment, penalty = x.T @ x, x.T @ y, np.where(labels == _FREE, 1e-9, 1e-3)
    for _ in range(8):
        inverse = np.linalg.inv(gram + np.diag(penalty))
        beta, used = inverse @ moment, 1 - penalty * inverse.diagonal()
        variance = ((y - x @ beta) ** 2).sum() / max(len(y) - used.sum(), 1)
        for label in np.unique(labels[labels != _FREE]):
            part = labels == label
            penalty[part] = np.clip(
                variance * used[part].sum() / (beta[part] @ beta[part] + 1e-300), 1e-9, 1e12
            )
    return beta


def _fit_log_variance(x: np.ndarray, squares: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """A gamma regression with a log link, started from least squares on the logs."""
    squares, ones = squares + 1e-6 * np.median(squares) + 1e-28, np.ones(len(x))
    gamma = _shrunk_fit(x, np.log(squares) + 1.27, ones, degrees)
    for _ in range(3):
        fitted = x @ gamma
        gamma = _shrunk_fit(
            x, fitted + np.minimum(squares * np.exp(-fitted), 100) - 1, ones, degrees
        )
    return gamma


def _logistic(x: np.ndarray, ok: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    fit = LogisticRegression(solver="newton-cholesky").fit(x[:, 1:], ok)
    return np.append(fit.intercept_, fit.coef_)
