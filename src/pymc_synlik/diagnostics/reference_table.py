"""Two checks for misspecification from a reference table (Frazier, Robert and Rousseau 2020)."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from pymc_synlik.distances.samples.base import SampleDistance
from pymc_synlik.distances.summaries import Distance, make_distance, reciprocal
from pymc_synlik.estimators.loglik import successes
from pymc_synlik.methods.abc import table as tables
from pymc_synlik.methods.abc.metric import READY_SAMPLE_DISTANCES
from pymc_synlik.methods.abc.particles import take
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics import regression
from pymc_synlik.results.groups import settings_of, stamp

LEAST_BUDGET = 1000
_REPLICATES, _STEPS = 199, 50
# The acceptance curve runs between these quantiles of the distance.
_RATES = (0.0001, 0.1)


def stored_distance(idata: xr.DataTree, problem: Problem) -> Any:
    """The distance of an ABC result, as `Matcher.objective` takes it, or None for user's code."""
    group = idata.children["abc"].dataset
    settings = settings_of(group)
    if "statistic" in group.coords and group["statistic"].values.tolist() != problem.names:
        raise ValueError(
            f"The result has the statistics {group['statistic'].values.tolist()}, but the model "
            f"has {problem.names}. Pass the model that was sampled."
        )
    if "root" in group:
        root = group["root"].to_numpy()
        return np.diag(root**2) if root.ndim == 1 else root.T @ root
    if settings["distance_options"] is not None:
        return READY_SAMPLE_DISTANCES[settings["distance"]](**settings["distance_options"])
    return "manhattan" if settings["distance"] == "manhattan" else None


def abc_checks(
    idata: xr.DataTree, problem: Problem, theta_hat: np.ndarray, budget: int
) -> xr.Dataset:
    """The acceptance curve and the adjustment gap, against data sets simulated at `theta_hat`.

    Each data set goes through the same table as the observed one. A result whose distance cannot
    be restored, or compares whole samples, is checked under ``"scaled"``.

    Parameters
    ----------
    problem : Problem
        The model, read for its summaries.
    budget : int
        A cap on the simulations: 199 data sets, and a table if the result has none.
    """
    if budget < LEAST_BUDGET:
        raise ValueError(f"budget is {budget}. The ABC checks need at least {LEAST_BUDGET}.")
    before = problem.n_simulations
    replicates = successes(problem.replicate(theta_hat, _REPLICATES, problem.new_seed()))
    if len(replicates) < 19:
        raise ValueError(
            f"Only {len(replicates)} of {_REPLICATES} simulations at {theta_hat} succeeded, and "
            "the ABC checks need 19. Pass a point at which the simulator works."
        )
    rows = _table(idata, problem, problem.spendable(budget) - _REPLICATES)
    n_rows, rows = len(rows["point"]), take(rows, np.isfinite(rows["summary"]).all(axis=1))
    stored = stored_distance(idata, problem)
    is_own = not (stored is None or isinstance(stored, SampleDistance))
    distance = make_distance(
        stored if is_own else "scaled",
        problem.observed,
        problem.names,
        lambda: replicates,
        lambda: rows["summary"],
    )
    settings = settings_of(idata.children["abc"])
    share = float(idata["abc"]["acceptance_rate"]) if settings["method"] == "abc" else 0.01
    kept = min(max(round(share * n_rows), 100, 10 * len(problem.names)), len(rows["point"]) // 5)
    checks = _compare(problem, rows, distance, replicates, max(kept, 1), n_rows)
    checks["n_simulations"] = problem.n_simulations - before
    name = settings["distance"] if is_own else "scaled"
    return stamp(checks, distance=name, table_rows=n_rows, kept=kept, replicates=len(replicates))


def _table(idata: xr.DataTree, problem: Problem, allowance: int) -> Arrays:
    """The result's table, unless it is small and a new one can be twice its size."""
    most = tables.sample_size(problem)
    n, group = min(most, allowance), idata.children.get(tables.GROUP)
    if group is not None and "statistic" in group.dims and group.sizes["row"] >= min(n / 2, 5000):
        return tables.rows_of(group.isel(row=slice(most)))
    rows = WeightedPrior(problem.prior, problem.rng).draw(n, problem.rng)[0]
    thetas = rows["point"][:, problem.positions]
    return rows | {"summary": problem.simulate(thetas, problem.new_seed())}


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
