"""Check an emulator on simulations that it has not seen.

Let z be the observed summary's whitened residual under the emulator, and e that of a simulation.
To first order the true log synthetic likelihood exceeds the emulated one by the expectation of

    δ = zᵀe + ((zᵀe)² − ‖z‖² − ‖e‖² + d) / 2.

So δ is a one-simulation estimate of the log importance weight, of variance (‖z‖⁴ + d) / 2. For a
law that is not normal, it also has the next terms of that expansion in each statistic's shape. Its
trend in θ says how far the posterior is off. Simulations at one point, or at neighbouring ones,
show structure too fine for the emulator, which it would otherwise pass off as noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from pymc_synlik.emulator.moving_shapes import shape_functions
from pymc_synlik.methods.emulation.surrogate import Surrogate
from pymc_synlik.numerics.spread import plain_sd, reciprocal
from pymc_synlik.numerics.weights import weighted_sd
from pymc_synlik.numerics.whitening import Whitening
from pymc_synlik.results.finding import MOST_SHIFT

# What counts as wrong, once it is also beyond its own standard error: in posterior sds, as a
# share of the posterior sd, and as a share of the summaries' noise variance.
_SHIFT, _STRETCH, _MISFIT = MOST_SHIFT, 0.2, 0.25
_ERRORS = 3.5
_CLIP = 4.0  # In noise sds, so that no single outlier makes a misfit.
# Even this little of the posterior can set its sd, if it lies far out.
_FALSE_NOISE = 0.002


class Check(NamedTuple):
    """For each parameter, what the held-out simulations say of its mean and sd."""

    shift: np.ndarray
    shift_error: np.ndarray
    stretch: np.ndarray
    stretch_error: np.ndarray
    misfit: float
    misfit_error: float
    false_noise: float  # The share of the posterior that only an overstated noise explains.

    def faults(self, labels: list[str]) -> list[str]:
        found = []
        if self.misfit > max(_MISFIT, _ERRORS * self.misfit_error):
            found.append(
                f"the summaries' mean has structure that it misses, worth {self.misfit:.2g} times "
                "their noise variance"
            )
        if self.false_noise > _FALSE_NOISE:
            found.append(
                f"{self.false_noise:.1%} of the posterior lies where it takes its own misfit for "
                "noise, and real simulations are far from the data"
            )
        for words, size, error, limit in (
            ("mean by {:.2g} sd", self.shift, self.shift_error, _SHIFT),
            ("sd by {:+.2g} of itself", self.stretch, self.stretch_error, _STRETCH),
        ):
            wrong = np.flatnonzero(np.abs(size) > np.maximum(limit, _ERRORS * error))[:3]
            found += [
                f"real simulations would change {labels[j]}'s {words.format(size[j])}"
                for j in wrong
            ]
        return found


def check(
    surrogate: Surrogate,
    thetas: np.ndarray,
    summaries: np.ndarray,
    points: np.ndarray,
    rng: np.random.Generator,
) -> Check:
    """`summaries` has shape (points, repeats, d), and `points` are draws of the posterior."""
    posterior = surrogate.space.thetas(points)
    k, repeats, _ = summaries.shape
    rows, at = summaries.reshape(k * repeats, -1), thetas.repeat(repeats, axis=0)
    groups = np.arange(k * repeats).reshape(k, repeats) if repeats > 1 else _neighbours(thetas)
    delta, variance, misfits, false_noise = np.zeros(k), np.full(k, 1e-12), [np.zeros((2, 1))], 0.0
    for part in surrogate.parts:
        emulator, x = part.emulator, part.inputs(at)
        z, e = emulator.whiten(x, part.observed), part.whiten(at, rows, rng)
        if part.robust:  # γ absorbs whatever lies further out than an ordinary residual would.
            z = z.clip(-2, 2)
        ok, along = emulator.cluster.holds(rows[:, part.columns]), (z * e).sum(axis=1)
        each = along + (along**2 - (z**2).sum(axis=1) - (e**2).sum(axis=1) + e.shape[1]) / 2
        spread = ((z**2).sum(axis=1) ** 2 + e.shape[1]) / 2
        if not emulator.is_normal:
            of_data, of_rows = (shape_functions(white.T)[:, 2:] for white in (z, e))
            each, spread = (
                each + (of_data * of_rows).sum(axis=(0, 1)),
                spread + (of_data**2).sum(axis=(0, 1)),
            )
        chance = np.exp(emulator.log_success(x)).clip(0.05)
        delta += (np.where(ok, each + 1, 0) / chance - 1).reshape(k, repeats).mean(axis=1)
        variance += ((spread + 1 - chance) / chance)[::repeats] / repeats
        misfits.append(_misfit(np.where(ok[:, None], e, 0)[groups], ok[groups]))
        whole = groups[ok[groups].all(axis=1)]
        false_noise = max(false_noise, _false_noise(at[whole[:, 0]], z[whole], e[whole], posterior))
    misfit, misfit_error = np.hstack(misfits)
    misfit_error *= np.sqrt(1 + 2 * np.log(len(misfit)) / _ERRORS**2)  # The worst of so many.
    worst = int((misfit - _ERRORS * misfit_error).argmax())
    centre, unit = posterior.mean(axis=0), reciprocal(plain_sd(posterior))
    z = (thetas - centre) * unit
    # Tilting a normal law by a z + b z² moves its mean by a, and its sd by the share b.
    shift, stretch = _slope(z, delta, variance), _slope(z**2, delta, variance)
    # Less so for a law whose z² hardly varies, such as one with two narrow modes.
    leverage = np.minimum((((posterior - centre) * unit) ** 2).var(axis=0) / 2, 1)
    return Check(
        *shift,
        leverage * stretch[0],
        leverage * stretch[1],
        misfit[worst],
        misfit_error[worst],
        false_noise,
    )


class FitError(NamedTuple):
    """For each parameter, the Monte Carlo error of its mean in sds, and of its log sd."""

    mean: np.ndarray
    sd: np.ndarray


def fit_error(
    surrogate: Surrogate, thetas: np.ndarray, summaries: np.ndarray, points: np.ndarray
) -> FitError:
    """From how far fits to thirds of the rows, in random order, would move the posterior `points`.

    Each such fit differs from the whole one by twice the variance of the whole one's error.
    """
    posterior, heights = surrogate.space.thetas(points), surrogate.loglik(points)
    z, moves = (posterior - posterior.mean(axis=0)) * reciprocal(plain_sd(posterior)), []
    for start in range(3):
        other = surrogate.refitted(thetas[start::3], summaries[start::3])
        weights = softmax(np.nan_to_num(other.loglik(points) - heights, neginf=-1e300))
        spread = np.where(z.any(axis=0), weighted_sd(z, weights), 1)
        moves.append([weights @ z, np.log(spread.clip(1e-3))])
    return FitError(*np.sqrt(np.mean(np.square(moves), axis=0) / 2))


def _false_noise(thetas: np.ndarray, z: np.ndarray, e: np.ndarray, posterior: np.ndarray) -> float:
    """The most of the posterior in stretches of one parameter where the noise is overstated.

    δ cannot see them, since z and e are both small there. They are where simulations at one point
    spread a third as far as the emulator says, and lie five of their own sds from the data.
    `z` and `e` have the shape (points, repeats, d).
    """
    n_stretches = min(len(e) * (e.shape[1] - 1) // 20, len(e), 20)
    variances, squares = e.var(axis=1, ddof=1), (z - e).mean(axis=1) ** 2
    shares = np.zeros(thetas.shape[1])
    for j in range(len(shares) if n_stretches else 0):
        stretches = np.array_split(np.argsort(thetas[:, j]), n_stretches)
        edges = [-np.inf, *(thetas[part[0], j] for part in stretches[1:]), np.inf]
        for part, low, high in zip(stretches, edges, edges[1:], strict=False):
            own = variances[part].mean(axis=0)
            if ((own < 1 / 9) & (squares[part].mean(axis=0) > 25 * own)).any():
                shares[j] += np.mean((low <= posterior[:, j]) & (posterior[:, j] < high))
    return float(shares.max())


def _neighbours(thetas: np.ndarray) -> np.ndarray:
    """Each point with its nearest other one, as rows of two positions, with no pair twice."""
    white = Whitening.of(thetas)(thetas)
    pairs = np.sort(KDTree(white).query(white, k=2)[1], axis=1)
    return np.unique(pairs, axis=0)


def _misfit(white: np.ndarray, ok: np.ndarray) -> np.ndarray:
    """Each statistic's mean squared bias, from products of distinct repeats, and its error.

    The error is the one that it would have with no bias, so it does not grow with the misfit.
    """
    white = white.clip(-_CLIP, _CLIP)
    counts = ok.sum(axis=1)[:, None]
    products = (white.sum(axis=1) ** 2 - (white**2).sum(axis=1)) / np.maximum(
        counts * (counts - 1), 1
    )
    noise, repeats = white.var(axis=1, ddof=1), white.shape[1]
    # For normal repeats, the mean square of their variance is σ⁴ (r + 1) / (r − 1).
    fourth = np.maximum((noise**2).mean(axis=0) * (repeats - 1) / (repeats + 1), 1)
    error = np.sqrt(2 * fourth / (len(white) * repeats * (repeats - 1)))
    error *= 1 + 2 / np.sqrt(len(white))  # Among few points, the mean product is skewed.
    return np.array([products.mean(axis=0), error])


def _slope(
    features: np.ndarray, delta: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted slope of `delta` on each column alone, and its sandwich standard error."""
    x = features - np.average(features, 0, 1 / variance)
    weights = x / variance[:, None] * reciprocal((x**2 / variance[:, None]).sum(axis=0))
    slope = delta @ weights
    residuals = (delta - np.average(delta, 0, 1 / variance))[:, None] - x * slope
    # Among few points, small residuals are luck. Large ones show summaries that are not normal.
    errors = np.maximum(((weights * residuals) ** 2).sum(axis=0), variance @ weights**2)
    return slope, np.sqrt(errors)
