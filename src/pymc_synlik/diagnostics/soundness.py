"""Whether the likelihood's estimate is sound: its normal form, its noise and its failures."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.inputs import DiagnosisInputs
from pymc_synlik.diagnostics.residual_test import two_sided_tail
from pymc_synlik.estimators import noise
from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.robust import Kind
from pymc_synlik.model.term import Term
from pymc_synlik.numerics.covariance import Normal, fit_normal
from pymc_synlik.numerics.normality import joint_kind, shape_of
from pymc_synlik.numerics.spread import independent_columns, plain_sd, reciprocal, successes
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.simulation.errors import SimulatorError

TARGET_SD = 1.5
_STORED, _REPEATS, _BINS = 1000, 60, 5


def normality_groups(inputs: DiagnosisInputs) -> dict[str, xr.Dataset]:
    """The summaries simulated at the posterior's centre, and their shape."""
    rows, observed = successes(inputs.centre_pool), inputs.problem.observed
    if len(rows) < 20:
        return {}
    shape, along = shape_of(rows), {"statistic": inputs.problem.names}
    columns = shape._asdict() | {
        "severe": shape.is_severe,
        "z_score": (observed - rows.mean(axis=0)) * reciprocal(plain_sd(rows)),
        "tail_probability": two_sided_tail(rows, observed),
    }
    group = xr.Dataset({name: ("statistic", x) for name, x in columns.items()}, along)
    kept = rows[:, independent_columns(rows)].copy()
    normal = fit_normal(kept) if kept.size else None
    group["joint_kind"] = joint_kind(kept, normal) if isinstance(normal, Normal) else "constant"
    stored = {
        "simulated": (("simulation", "statistic"), rows[:_STORED]),
        "observed": ("statistic", observed),
    }
    return {"normality": group, "simulated_summaries": xr.Dataset(stored, along)}


@dataclass(frozen=True, eq=False)
class _AtGamma(Estimator):
    estimator: Estimator
    kind: Kind
    gamma: np.ndarray

    def log_density(self, observed: np.ndarray, simulated: np.ndarray) -> float | Unavailable:
        density = self.estimator.adjusted(observed, simulated, self.kind)
        return density if isinstance(density, Unavailable) else density(self.gamma)


def noise_group(inputs: DiagnosisInputs) -> dict[str, xr.Dataset]:
    """For each simulated term, the sd of its log-likelihood and the `n_sims` to use."""
    problem, rows = inputs.problem, {}
    for rv, term, part in zip(problem.rvs, problem.terms, problem.slices, strict=True):
        if "seed" not in rv.owner.op.extra_names:
            continue
        arguments = (problem.observed[part], inputs.centre_pool[:, part])
        estimator, sd, enough = _estimator(inputs, term), np.inf, np.nan
        with suppress(ValueError):  # No estimate exists at any size that the pool allows.
            sd = noise.loglik_sd(
                *arguments, term.n_sims, estimator, inputs.run.rng, repeats=_REPEATS
            )
            enough = term.n_sims
            if sd > TARGET_SD:
                enough = noise.choose_n_sims(
                    *arguments, estimator, TARGET_SD, inputs.run.rng, repeats=_REPEATS
                )
        rows[term.name] = (sd, term.n_sims, enough, len(term.block_sizes))
    names = ("loglik_sd", "n_sims", "recommended_n_sims", "noise_blocks")
    columns = {
        name: ("term", list(x))
        for name, x in zip(names, zip(*rows.values(), strict=True), strict=False)
    }
    return {"likelihood_noise": xr.Dataset(columns, {"term": list(rows)})} if rows else {}


def _estimator(inputs: DiagnosisInputs, term: Term) -> Estimator:
    gamma = (
        inputs.idata["posterior"].get(f"{term.name}_gamma")
        if "posterior" in inputs.idata.children
        else None
    )
    if term.robust is None or gamma is None:
        return term.estimator
    return _AtGamma(term.estimator, term.robust, gamma.mean(["chain", "draw"]).values)


def failure_group(inputs: DiagnosisInputs, most: int) -> dict[str, xr.Dataset]:
    """Where simulations fail, if any did: the rate in fifths of each parameter's draws."""
    run, n = inputs.run, most // 2
    if not run.n_failed or n < 10 * _BINS or inputs.emulation is not None:
        return {}
    allowed = inputs.region.draws[inputs.region.box.allows(inputs.region.draws)]
    found = {}
    for source, draws in (("posterior", inputs.draws), ("prior", allowed)):
        # An exception at an absurd draw of a vague prior is no reason to lose the diagnosis.
        with suppress(SimulatorError) if source == "prior" else nullcontext():
            if len(draws):
                thetas = run.rng.choice(draws, n)
                rows = run.simulate(inputs.region.expand(thetas), run.new_seed())
                found[source] = _binned(thetas, ~np.isfinite(rows).all(axis=1))
    rates, edges = map(np.array, zip(*found.values(), strict=True))
    variables = {
        "rate": ("source", rates[:, 0].mean(axis=1)),
        "binned_rate": (("source", "parameter", "bin"), rates),
        "edges": (("source", "parameter", "edge"), edges),
        "n_draws": n,
    }
    return {"failures": xr.Dataset(variables, {"source": list(found), "parameter": inputs.labels})}


def _binned(thetas: np.ndarray, failed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts = np.array_split(failed[np.argsort(thetas, axis=0)], _BINS)
    rates = np.array([part.mean(axis=0) for part in parts]).T
    return rates, np.quantile(thetas, np.linspace(0, 1, _BINS + 1), axis=0).T
