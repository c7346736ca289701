"""Observed moments that come with a covariance of their own."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_synlik.methods.resampling import choose_block, resampled
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.spread import plain_sd, successes
from pymc_synlik.numerics.whitening import covariance_root, symmetric_power
from pymc_synlik.simulation.data import as_numbers
from pymc_synlik.simulation.statistics import in_order_of_statistics

type CovarianceOption = ArrayLike | Literal["bootstrap"] | None

_RESAMPLES = 2000
# A sound bootstrap centres on the observed statistic, to within this many of its own sds.
_MOST_BIAS = 2.0


@dataclass(frozen=True, eq=False)
class KnownNoise:
    """A normal law that stands in for the noise of simulated summaries."""

    cov: np.ndarray

    def around(self, simulated: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n rows with the mean of the successful `simulated` ones, and exactly this covariance."""
        d, good = len(self.cov), successes(simulated)
        z = rng.standard_normal((max(n, d + 2), d))
        z -= z.mean(axis=0)
        z = z @ symmetric_power(np.cov(z.T), -0.5)
        return (good.mean(axis=0) if len(good) else np.nan) + z @ covariance_root(self.cov)


class RepeatedIfFixed:
    """Stands in for a run. While the simulator draws nothing, one call stands for all at a θ."""

    def __init__(self, run: Run) -> None:
        self.run, self.budget, self.simulate = run, run.budget, run.simulate

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        if not self._is_noisy:
            row = self.run.replicate(theta, 1, seed)
            if not self._is_noisy:
                return row.repeat(n, axis=0)
        return self.run.replicate(theta, n, seed)

    @property
    def _is_noisy(self) -> bool:
        return any(engine.is_noisy for engine in self.run.problem.engines)


def read_covariance(
    option: CovarianceOption, problem: Problem, block_length: int | None, rng: np.random.Generator
) -> np.ndarray:
    """V, in the order of the model's statistics."""
    if isinstance(option, str):
        if option != "bootstrap":
            raise ValueError(f"observed_cov is {option!r}. Expected a matrix or 'bootstrap'.")
        return _bootstrapped(problem, block_length, rng)
    names, d = problem.names, len(problem.names)
    cov = as_numbers(in_order_of_statistics("observed_cov", option, names), "observed_cov").astype(
        float
    )
    if cov.shape not in ((d, d), (d,)) and not cov.size == d == 1:
        raise ValueError(
            f"observed_cov has shape {cov.shape}. Expected ({d}, {d}), or ({d},) for the variances "
            f"of independent statistics, since the statistics are {names}."
        )
    cov = cov if cov.ndim == 2 else np.diag(cov.ravel())
    if not (np.isfinite(cov).all() and (cov.diagonal() > 0).all()):
        raise ValueError(
            "observed_cov must be finite, with a positive variance for each statistic."
        )
    correlation = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    is_symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=1e-5)
    if not is_symmetric or np.linalg.eigvalsh(correlation)[0] < -1e-6:
        raise ValueError("observed_cov must be symmetric and positive semidefinite.")
    return (cov + cov.T) / 2


def _bootstrapped(
    problem: Problem, block_length: int | None, rng: np.random.Generator
) -> np.ndarray:
    columns = []
    for engine in problem.engines:
        block = choose_block(engine, block_length, "pass the matrix as observed_cov")
        columns.append(resampled(engine, engine.pipeline.data, block, _RESAMPLES, rng))
    rows = successes(np.hstack(columns))
    if len(rows) < 0.9 * _RESAMPLES:
        raise ValueError(
            f"The summary is finite on only {len(rows):,} of {_RESAMPLES:,} resamples of the rows. "
            "Pass the matrix as observed_cov."
        )
    sd = plain_sd(rows)
    is_sound = (sd > 0) & (np.abs(rows.mean(axis=0) - problem.observed) <= _MOST_BIAS * sd)
    if not is_sound.all():
        raise ValueError(
            f"Resamples of the rows do not spread around the observed "
            f"'{problem.names[is_sound.argmin()]}', so a bootstrap would mislead. Covariates that "
            "are not among the rows, a trend or a count of the rows do that. Pass the matrix as "
            "observed_cov."
        )
    return np.atleast_2d(np.cov(rows.T))


def with_simulation_share(
    cov: np.ndarray, ratio: float | None, simulated: np.ndarray, n_sims: int
) -> tuple[np.ndarray, str]:
    """The covariance of the gap from the mean of `n_sims` simulations, and how its share is known.

    With fixed draws k times the size of the data it is (1 + 1/k) V (Duffie and Singleton 1993).
    """
    if ratio is not None:
        return (1 + 1 / ratio) * cov, "ratio"
    if not plain_sd(rows := successes(simulated)).any():
        return cov, "none"
    return cov + np.atleast_2d(np.cov(rows.T)) / n_sims, "measured"


def stored_covariance(idata: xr.DataTree) -> KnownNoise | None:
    """The covariance that a result of `minimum_distance` used in place of the simulator's."""
    if "fit" not in getattr(idata, "children", ()) or "gap_cov" not in idata["fit"]:
        return None
    return KnownNoise(idata["fit"]["gap_cov"].values)
