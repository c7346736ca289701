"""Find the modes of a noisy log density, and their curvature, without gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from pymc_synlik.numerics.quadratic import fit_quadratic, n_coefficients

type LogDensity = Callable[[np.ndarray], float]

_MOST_SEARCHES, _MOST_HELD_CLIMBS = 4, 16
# A mode this far below the best one, in log mass, is not worth a share of the proposals.
_NEGLIGIBLE = 12.0


class Mode(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    height: float
    noise: float  # How far the log density strays from a quadratic around the mode.

    @property
    def log_mass(self) -> float:
        return self.height + np.linalg.slogdet(self.cov)[1] / 2


def find_modes(
    density: LogDensity,
    starts: np.ndarray,
    heights: np.ndarray,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> list[Mode]:
    """Climb from the highest of `starts`, then from others that a valley parts from the modes.

    `heights` is the density at the starts, and `scale` the spread of each coordinate among them.
    """
    modes: list[Mode] = []
    searches = 0
    for i in _promising(starts / scale, heights):
        if searches == _MOST_SEARCHES:
            break
        if not _parted(density, starts[i], heights[i], modes):
            continue
        gaps = [np.sqrt(np.mean(((starts[i] - mode.mean) / scale) ** 2)) for mode in modes]
        cov = np.diag(scale**2) * min([1.2, *gaps]) ** 2 / 16
        found, searches = climb(density, starts[i], cov, rng, modes), searches + 1
        if found is not None and all(_apart(found, mode) for mode in modes):
            modes.append(found)
    return _worth_proposing(modes)


def modes_over_integers(
    density: LogDensity,
    modes: list[Mode],
    values: Sequence[tuple[int, float]],
    scale: np.ndarray,
    rng: np.random.Generator,
) -> list[Mode]:
    """`modes`, and those reached with an integer coordinate j held at v, for (j, v) in `values`.

    A switch or a category can have a mode for each value, with no slope that leads from one to
    another. Values that a mode already spans are skipped.
    """
    integers = np.unique([j for j, _ in values]).astype(int)
    modes = [_off_the_steps(density, mode, integers, rng) for mode in modes]
    best, climbs = max(modes, key=lambda mode: mode.log_mass), 0
    for j, value in values:
        if climbs == _MOST_HELD_CLIMBS or any(_spans(density, x, j, value) for x in modes):
            continue
        start = Mode(
            np.where(np.arange(len(scale)) == j, value, best.mean), np.diag(scale**2) / 16, 0, 0
        )
        found = _holding(density, start, np.array([j]), lambda f, x: climb(f, x.mean, x.cov, rng))
        modes.append(_off_the_steps(density, found, integers, rng))
        climbs += 1
    return _worth_proposing(modes)


def _off_the_steps(
    density: LogDensity, mode: Mode, integers: np.ndarray, rng: np.random.Generator
) -> Mode:
    """Fit the curvature again with the integers held that it rests on one value of.

    The density is a staircase in those, and a quadratic across a step is meaningless.
    """
    narrow = integers[mode.cov.diagonal()[integers] < 1]
    if not len(narrow):
        return mode
    return _holding(density, mode, narrow, lambda f, x: _fit_curvature(f, x, rng))


def _holding(
    density: LogDensity,
    start: Mode,
    held: np.ndarray,
    improve: Callable[[LogDensity, Mode], Mode | None],
) -> Mode:
    """`improve` on the other coordinates. Each integer `held` stands for an interval of 1."""
    mean, cov = start.mean.copy(), np.eye(len(start.mean)) / 12
    mean[held], rest = np.rint(mean[held]), np.setdiff1d(np.arange(len(mean)), held)

    def along_rest(x: np.ndarray) -> float:
        point = mean.copy()
        point[rest] = x
        return density(point)

    found = Mode(mean[rest], start.cov[np.ix_(rest, rest)], density(mean), start.noise)
    if len(rest):
        found = improve(along_rest, found) or found
    mean[rest], cov[np.ix_(rest, rest)] = found.mean, found.cov
    return Mode(mean, cov, found.height, found.noise)


def _spans(density: LogDensity, mode: Mode, j: int, value: float) -> bool:
    """Whether the mode's normal law reaches this value of coordinate j, and is right there."""
    gap = value - mode.mean[j]
    if abs(gap) <= 0.5:
        return True
    there = mode.mean + mode.cov[j] * gap / mode.cov[j, j]
    return gap**2 < 4 * mode.cov[j, j] and density(there) > mode.height - 4


def _worth_proposing(modes: list[Mode]) -> list[Mode]:
    best = max(mode.log_mass for mode in modes)
    return [mode for mode in modes if not mode.log_mass < best - _NEGLIGIBLE]


def _promising(starts: np.ndarray, heights: np.ndarray) -> list[int]:
    """The highest starts, and those farthest from any higher one (Preuss 2010)."""
    order = np.argsort(-heights)[: max(np.isfinite(heights).sum(), 1)]
    gaps = cdist(starts[order], starts[order])
    nearest_higher = np.where(np.tri(len(order), k=-1, dtype=bool), gaps, np.inf).min(axis=1)
    isolated = np.argsort(-nearest_higher[: len(order) * 3 // 4 + 1])[:5]
    return order[np.union1d(isolated, np.arange(min(3, len(order))))].tolist()


def climb(
    density: LogDensity,
    start: np.ndarray,
    cov: np.ndarray,
    rng: np.random.Generator,
    known: Sequence[Mode] = (),
) -> Mode | None:
    """The mode above `start`, by CMA-ES (Hansen 2016) and then quadratic regression.

    CMA-ES uses only the ranks of the values, so it crosses the cliffs and plateaus of a vague
    prior. It stops once its cloud is about as wide as the posterior, or noise hides all progress.
    A climb that joins a `known` mode's slope, or ends far below it, gives None.
    """
    from cmaes import CMA

    p, factor = len(start), np.linalg.cholesky(cov)
    size = 6 + int(3 * np.log(p))
    # The library needs two dimensions, so a lone coordinate gets an idle companion.
    search = CMA(np.zeros(max(p, 2)), 1.0, seed=int(rng.integers(2**31)), population_size=size)
    best, top = start, density(start)
    clouds, medians = [], []
    for generation in range(1, 100 + 60 * p):
        asked = np.array([search.ask() for _ in range(size)])
        clouds.append(start + asked[:, :p] @ factor.T)
        values = np.array([density(x) for x in clouds[-1]])
        if values.max() > top:
            best, top = clouds[-1][values.argmax()], values.max()
        # Where the density is zero, nearer to the best point counts as better.
        nearness = np.linalg.norm(np.linalg.solve(factor, (clouds[-1] - best).T), axis=0)
        ranks = np.argsort(np.lexsort((nearness, -values)))
        search.tell(list(zip(asked, ranks.astype(float), strict=True)))
        medians.append(np.sort(values)[size // 2])
        if _settled(np.array(medians), top, p) or np.abs(asked).max() > 1e25:
            break
        if generation % 3 == 0 and not _parted(density, best, top, known):
            return None
    if any(top < mode.height - 2 * _NEGLIGIBLE - 2 * p for mode in known):
        return None
    recent = np.concatenate(clouds[-max(2, p // 2) :])
    cov = np.atleast_2d(np.cov(recent.T)) + 1e-10 * np.diag(recent.var(axis=0)) + 1e-30 * cov
    return _fit_curvature(density, Mode(best, cov, top, 0.0), rng)


def _settled(medians: np.ndarray, top: float, p: int) -> bool:
    """Whether the cloud's typical value has stopped rising, near the top or for a long time."""
    short, long = 2 + p, 12 + 2 * p
    near_top = len(medians) > short and medians[-short:].min() > top - 2 - p / 2
    if near_top or len(medians) < 2 * long:
        return bool(near_top)
    before, now = np.median(medians[-2 * long : -long]), np.median(medians[-long:])
    return bool(np.isfinite(now) and now <= before + 0.1)


def _fit_curvature(density: LogDensity, mode: Mode, rng: np.random.Generator) -> Mode:
    """Newton steps on quadratics fitted to clouds of points, within a trust region."""
    p = len(mode.mean)
    n_terms = n_coefficients(p)
    for _ in range(12):
        factor = np.linalg.cholesky(mode.cov)
        z = rng.standard_normal((2 * n_terms + 12, p))
        values = np.array([density(mode.mean + factor @ row) for row in z])
        finite = np.isfinite(values)
        if finite.sum() < n_terms + 3:
            mode = mode._replace(cov=mode.cov / 4)
            continue
        fit = fit_quadratic(z[finite], values[finite])
        noise = float(fit.residual_sd)
        curvatures, axes = np.linalg.eigh(-fit.hessian)
        # A direction with no curvature widens by degrees, and not at all if it meets a wall.
        curvatures = np.clip(curvatures, 1 / 9 if finite.mean() > 0.8 else 1, 1e4)
        step = axes @ (axes.T @ fit.gradient / curvatures)
        step *= min(1, (1 + np.sqrt(p)) / max(float(np.linalg.norm(step)), 1e-300))
        root = factor @ axes / np.sqrt(curvatures)
        cov = root @ root.T
        cov += 1e-10 * np.diag(cov.diagonal())  # Rounding must not make a narrow ridge singular.
        mean, height = mode.mean + factor @ step, density(mode.mean + factor @ step)
        if height < mode.height - 2 - 2 * min(noise, 2):
            mean, height = mode.mean, mode.height
        mode = Mode(mean, cov, height, noise)
        if np.abs(np.log(curvatures)).max() < 1.2 and np.linalg.norm(step) < np.sqrt(p):
            break
    return mode


def _parted(density: LogDensity, start: np.ndarray, height: float, modes: Sequence[Mode]) -> bool:
    """Whether the density dips on the way from a start to each mode (Ursem's hill-valley test)."""

    def dips(mode: Mode) -> bool:
        highest = min(height, mode.height)
        for t in (0.15, 0.35, 0.55, 0.75):
            here = density(start + t * (mode.mean - start))
            # The noise of a log synthetic likelihood grows in step with its depth.
            if here < highest - 1.5 - 2 * mode.noise - 0.4 * (mode.height - highest):
                return True
            highest = min(max(highest, here), mode.height)
        return False

    return all(map(dips, modes))


def _apart(a: Mode, b: Mode) -> bool:
    gap = a.mean - b.mean
    return bool(gap @ np.linalg.solve(a.cov + b.cov, gap) > 2 + len(gap))
