"""Two checks for misspecification from a reference table (Frazier, Robert and Rousseau 2020)."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_synlik.distances.choices import (
    NAMED,
    READY_SAMPLE_DISTANCES,
    BetweenSummaries,
    Reference,
    parse_distance,
)
from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.summaries import Distance
from pymc_synlik.methods.abc.particles import take
from pymc_synlik.methods.abc.reference import reference_rows, stored_rows
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.methods.run import Run
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics import regression
from pymc_synlik.numerics.spread import reciprocal, successes
from pymc_synlik.results.groups import settings_of, stamp
from pymc_synlik.simulation.archive import Arrays
from pymc_synlik.simulation.table import Simulations

LEAST_BUDGET = 1000
_REPLICATES, _STEPS = 199, 50
# The acceptance curve runs between these quantiles of the distance.
_RATES = (0.0001, 0.1)


def stored_distance(
    idata: xr.DataTree, problem: Problem
) -> BetweenSummaries | SampleDistance | None:
    """The distance of an ABC result, or None if it was the user's own code."""
    group = idata.children["abc"].dataset
    settings = settings_of(group)
    if "statistic" in group.coords and group["statistic"].values.tolist() != problem.names:
        raise ValueError(
            f"The result has the statistics {group['statistic'].values.tolist()}, but the model "
            f"has {problem.names}. Pass the model that was sampled."
        )
    if "root" in group:
        root = group["root"].to_numpy()
        return parse_distance(root**2 if root.ndim == 1 else root.T @ root)
    if settings["distance_options"] is not None:
        return READY_SAMPLE_DISTANCES[settings["distance"]](**settings["distance_options"])
    return parse_distance("manhattan") if settings["distance"] == "manhattan" else None


def abc_checks(idata: xr.DataTree, run: Run, theta_hat: np.ndarray) -> xr.Dataset:
    """The acceptance curve and the adjustment gap, against data sets simulated at `theta_hat`.

    Each of 199 data sets goes through the same table as the observed one, which is simulated if
    the result has none. A result whose distance cannot be restored, or compares whole samples, is
    checked under ``"scaled"``.
    """
    problem, before = run.problem, run.n_simulations
    replicates = successes(run.replicate(theta_hat, _REPLICATES, run.new_seed()))
    if len(replicates) < 19:
        raise ValueError(
            f"Only {len(replicates)} of {_REPLICATES} simulations at {theta_hat} succeeded, and "
            "the ABC checks need 19. Pass a point at which the simulator works."
        )
    rows = _table(idata, run)
    n_rows, rows = len(rows["point"]), take(rows, np.isfinite(rows["summary"]).all(axis=1))
    stored = stored_distance(idata, problem)
    choice = stored if isinstance(stored, BetweenSummaries) else NAMED["scaled"]
    reference = Reference(
        problem.observed, problem.names, lambda: replicates, lambda: rows["summary"]
    )
    distance = choice.bind(reference)
    settings = settings_of(idata.children["abc"])
    share = float(idata["abc"]["acceptance_rate"]) if settings["method"] == "abc" else 0.01
    kept = min(max(round(share * n_rows), 100, 10 * len(problem.names)), len(rows["point"]) // 5)
    checks = _compare(problem, rows, distance, replicates, max(kept, 1), n_rows)
    checks["n_simulations"] = run.n_simulations - before
    name = settings["distance"] if choice is stored else "scaled"
    return stamp(checks, distance=name, table_rows=n_rows, kept=kept, replicates=len(replicates))


def _table(idata: xr.DataTree, run: Run) -> Arrays:
    """The result's table, unless it is small and a new one can be twice its size."""
    problem, most = run.problem, stored_rows(run.problem)
    n, group = int(min(most, run.budget.left)), idata.children.get("abc_table")
    if group is not None and "statistic" in group.dims and group.sizes["row"] >= min(n / 2, 5000):
        return reference_rows(problem, Simulations.load(group).take(slice(most)))
    rows = WeightedPrior(problem.prior, run.rng).draw(n, run.rng)[0]
    return rows | {"summary": run.simulate(rows["point"][:, problem.positions], run.new_seed())}


def _compare(
    problem: Problem, rows: Arrays, distance: Distance, replicates: np.ndarray, kept: int, n: int
) -> xr.Dataset:
    """Both checks, on the observed summary and then on each replicate."""
    thetas, reach = rows["point"][:, problem.positions], max(kept, int(_RATES[1] * n))
    reach, ordered, draws = min(reach, len(thetas)), [], []
    tolerances, rates = np.empty(0), list[np.ndarray]()
    for summary in [problem.observed, *replicates]:
        distances = replace(distance, observed=summary)(rows["summary"])
        near = np.argpartition(distances, reach - 1)[:reach]
        near = near[np.argsort(distances[near])]
        ordered.append(distances[near])
        if not rates:
            low, high = ordered[0][np.minimum((np.array(_RATES) * n).astype(int), reach - 1)]
            tolerances = np.linspace(low, high, _STEPS)
        passed = np.sort(distances[distances <= tolerances[-1]])
        rates.append(np.searchsorted(passed, tolerances, side="right") / n)
        near = near[:kept]
        x, y, weights = rows["summary"][near], thetas[near], softmax(rows["log_weight"][near])
        fit = regression.linear(x, y, weights * regression.kernel_weights(distances[near]))
        draws.append((y, regression.adjusted(fit, x, y, summary), weights))
    curve = _curve(tolerances, np.array(rates), np.array(ordered))
    return curve.merge(_gap(problem, *map(np.array, zip(*draws, strict=True))))


def _curve(tolerances: np.ndarray, rates: np.ndarray, ordered: np.ndarray) -> xr.Dataset:
    """The test is on how far any quantile of the distances lies above those under the model."""
    quantiles = ordered[:, np.unique(np.geomspace(1, ordered.shape[1], 8).astype(int)) - 1]
    gaps = quantiles - np.median(quantiles, axis=0)
    excess = (gaps * reciprocal(np.abs(gaps).mean(axis=0))).max(axis=1)
    band = np.quantile(rates[1:], [0.025, 0.5, 0.975], axis=0)
    return xr.Dataset(
        {
            "acceptance_rate": ("tolerance", rates[0]),
            "acceptance_band": (("band", "tolerance"), band),
            "acceptance_p_value": np.mean(excess >= excess[0]),
        },
        {"tolerance": tolerances, "band": ["low", "median", "high"]},
    )


def _gap(
    problem: Problem, plain: np.ndarray, adjusted: np.ndarray, weights: np.ndarray
) -> xr.Dataset:
    """√n ‖E h(θ) − Ẽ h(θ)‖ with h = (z, z²), where z is θ in posterior sds from its mean.

    The sd is the median over data sets of rejection's, so that no choice of units matters.
    """

    def mean(values: np.ndarray) -> np.ndarray:
        return np.einsum("rk,rkp->rp", weights, values)

    centre = mean(plain)[:, None]
    unit = reciprocal(np.median(np.sqrt(mean((plain - centre) ** 2)), axis=0))
    z, z_adjusted = (plain - centre) * unit, (adjusted - centre) * unit
    moments = np.hstack([mean(z - z_adjusted), mean(z**2 - z_adjusted**2)])
    n = sum(engine.data.size for engine in problem.engines)
    gaps = np.sqrt(n) * np.linalg.norm(moments, axis=1)
    return xr.Dataset(
        {
            "rejection_mean": ("parameter", mean(plain)[0]),
            "adjusted_mean": ("parameter", mean(adjusted)[0]),
            "gap": gaps[0],
            "gap_cutoff": np.quantile(gaps[1:], 0.95),
            "gap_p_value": np.mean(gaps >= gaps[0]),
            "simulated_gap": ("replicate", gaps[1:]),
        },
        {"parameter": problem.parameters.labels},
    )
