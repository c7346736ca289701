"""A posterior rescaled for misspecification."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_synlik.core.covariance import Moments, Normal, factorise
from pymc_synlik.core.estimators.gaussian import Gaussian
from pymc_synlik.core.loglik import successes
from pymc_synlik.core.options import one_of, whole_number
from pymc_synlik.core.quadratic import fit_quadratic, n_coefficients
from pymc_synlik.core.unavailable import Unavailable
from pymc_synlik.inference.resampling import bootstrap_summaries, choose_block
from pymc_synlik.inference.results import check_same_data, draws_of, is_well_mixed, labelled, stamp
from pymc_synlik.model.graphs import over_rows
from pymc_synlik.model.problem import Problem

_REPLICATES = 1000


def sandwich(
    idata: xr.DataTree,
    scores: str = "bootstrap",
    *,
    block_length: int | None = None,
    n_sims: int | None = None,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Rescale a synthetic-likelihood posterior so that its intervals cover the pseudo-true value.

    Each draw becomes θ̄ + ΓΩ^½Γ^−½(θ − θ̄), on the unconstrained scale, with Γ the posterior's
    covariance and Ω that of the score (Frazier, Nott, Drovandi and Kohn 2023). Both come from one
    smooth likelihood: the ideal one, or one fitted around the mode. If the chains mixed badly,
    their draws are not used, and the result is normal around that mode.

    Parameters
    ----------
    idata : xarray.DataTree
        From a sampler of the synthetic likelihood. Every free variable must be continuous and
        feed a simulator, and the model must have no ordinary likelihood.
    scores : {"bootstrap", "simulated"}
        Where Ω comes from. Resample the rows of the observed data if the model is wrong; that
        suits identically distributed draws and stationary series, with no covariates or trend, and
        terms that are independent of each other. Simulate data sets if only the working
        covariance is wrong, as under shrinkage.
    block_length : int, optional
        Of the bootstrap. By default 1 if the rows look independent, and otherwise from their
        autocorrelation.
    n_sims : int, optional
        Simulations at each point of the local fit: 100 d, and at least 4,000.

    Returns
    -------
    xarray.DataTree
        A new tree, with the rescaled ``posterior``, the old one as ``unadjusted_posterior``, and
        Γ and Ω in ``sandwich``.
    """
    one_of("scores", scores, ("bootstrap", "simulated"))
    problem = Problem(model, random_seed, executor)
    _refuse_unsuitable(problem, idata)
    check_same_data(idata, problem)
    prior, rng = problem.prior, problem.rng
    n_sims = (
        max(4000, 100 * len(problem.names))
        if n_sims is None
        else whole_number("n_sims", n_sims, 10)
    )
    blocks = (
        [choose_block(e.data, block_length) for e in problem.engines]
        if scores == "bootstrap"
        else []
    )
    points = draws_of(idata, prior.layout)
    draws = prior.unconstrain(points.reshape(-1, prior.layout.size))
    with problem.working("Simulating", None, progressbar):
        centre = prior.constrain(np.median(draws, axis=0)[None])[0][0, problem.positions]
        if scores == "bootstrap":
            summaries = bootstrap_summaries(problem, blocks, centre, _REPLICATES)
        else:
            summaries = problem.replicate(centre, _REPLICATES, problem.new_seed())
        summaries = successes(summaries)
        summaries = np.vstack(
            [problem.observed, summaries - summaries.mean(axis=0) + problem.observed]
        )
        mode, root, omega = _curvature(_smooth_posterior(problem, summaries, n_sims), draws, rng)
    # In the coordinates z with θ = mode + root z, Γ is the identity and the formula is Ω^½ z.
    z = np.linalg.solve(root, (draws - mode).T).T
    trusted = is_well_mixed(idata, prior.layout.names) and np.abs(z.mean(axis=0)).max() < 1
    if trusted:
        z = z.mean(axis=0) + (z - z.mean(axis=0)) @ _power(np.cov(z.T), -0.5) @ _power(omega, 0.5)
    else:
        z = rng.standard_normal(z.shape) @ _power(omega, 0.5)
    values = prior.values(prior.constrain(mode + z @ root.T)[0])
    chains = {dim: idata["posterior"][dim].values for dim in ("chain", "draw")}
    values = {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in values.items()}
    inverse, dims = np.linalg.inv(root), ("parameter", "parameter_bis")
    matrices = {
        "posterior_cov": (dims, root @ root.T),
        "score_cov": (dims, inverse.T @ omega @ inverse),
    }
    group = xr.Dataset(matrices, dict.fromkeys(dims, prior.free_layout.labels))
    groups = {
        "posterior": stamp(labelled(problem, values, chains)),
        "unadjusted_posterior": idata["posterior"].to_dataset(),
        "sandwich": stamp(
            group,
            scores=scores,
            block_lengths=blocks,
            used_draws=trusted,
            n_simulations=problem.n_simulations,
        ),
    }
    kept = {
        name: idata[name].to_dataset()
        for name in ("observed_data", "constant_data")
        if name in idata
    }
    return xr.DataTree.from_dict(groups | kept)


def _refuse_unsuitable(problem: Problem, idata: xr.DataTree) -> None:
    prior, layout = problem.prior, problem.prior.layout
    obstacles = [f"the likelihood {x.name}" for x in prior.others if x not in prior.potentials]
    obstacles += [f"the robust term {term.name}" for term in problem.terms if term.robust]
    obstacles += [
        f"{name}, which feeds no simulator"
        for name in layout.names
        if name not in problem.parameters.names
    ]
    obstacles += [f"the discrete {label}" for label in np.array(layout.labels)[layout.discrete]]
    obstacles += [f"a result of {name}" for name in ("abc", "sandwich") if name in idata]
    if obstacles:
        raise ValueError(
            f"sl.sandwich cannot adjust for {obstacles[0]}. It needs a posterior from plain "
            "synthetic likelihoods alone, in continuous parameters. robust='variance' on the "
            "term is the repair that works in any model."
        )


def _smooth_posterior(problem: Problem, summaries: np.ndarray, n_sims: int) -> Callable:
    """Maps unconstrained points to the log posterior under each of `summaries`."""
    prior, seed = problem.prior, problem.new_seed()
    extras = [rv.owner.op.split(rv.owner.inputs)[0] for rv in problem.rvs]
    known = [
        over_rows(prior.layout, prior.inputs, prior.in_terms_of_inputs([x["mean"], x["cov"]]))
        if "cov" in x
        else None
        for x in extras
    ]

    def loglik(point: np.ndarray) -> np.ndarray:
        rows = None if all(known) else problem.replicate(point[problem.positions], n_sims, seed)
        total = np.zeros(len(summaries))
        for term, part, moments in zip(problem.terms, problem.slices, known, strict=True):
            if moments is not None:
                (mean,), (cov,) = moments(point[None])
                normal = factorise(
                    Moments(mean, sd := np.sqrt(cov.diagonal()), cov / np.outer(sd, sd))
                )
            else:
                good = np.ascontiguousarray(successes(rows[:, part]))  # type: ignore[index]
                normal = _working_normal(term.estimator, summaries[0, part], good)
                total += np.log(max(len(good), 1) / n_sims)
            if isinstance(normal, Unavailable):
                return np.full(len(summaries), -np.inf)
            total -= (normal.whiten(summaries[:, part]) ** 2).sum(axis=1) / 2 + normal.half_log_det
        return total

    def log_posterior(unconstrained: np.ndarray) -> np.ndarray:
        points, log_jacobian = prior.constrain(unconstrained)
        rest = prior.log_density(points) + prior.log_weight(points) + log_jacobian
        nowhere = np.full(len(summaries), -np.inf)
        return np.array(
            [x + loglik(p) if x > -np.inf else nowhere for p, x in zip(points, rest, strict=True)]
        )

    return log_posterior


def _working_normal(estimator: Any, observed: np.ndarray, rows: np.ndarray) -> Normal | Unavailable:
    """The normal law that a Gaussian estimator fits, its shrinkage and whitening included."""
    fitted = (estimator if isinstance(estimator, Gaussian) else Gaussian()).adjusted(
        observed, rows, "mean"
    )
    if isinstance(fitted, Unavailable):
        return fitted
    return Normal(
        rows.mean(axis=0), fitted.normal.sd * rows.std(axis=0, ddof=1), fitted.normal.inverse_factor
    )


def _curvature(
    log_posterior: Callable, draws: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By Newton steps: the mode, a root of Γ, and Ω in the coordinates that the root whitens."""
    mode, p = np.median(draws, axis=0), draws.shape[1]
    sd = draws.std(axis=0) + 1e-9 * np.abs(mode) + 1e-100
    root = sd[:, None] * _power(np.cov((draws / sd).T) + 1e-6 * np.eye(p), 0.5)
    for _ in range(20):
        z = rng.standard_normal((n_coefficients(p) + 2, p))
        z = np.vstack([z, -z]) @ _power(
            z.T @ z / len(z), -0.5
        )  # Mirrored, so skew spares the Hessian.
        values = log_posterior(mode + z @ root.T)
        if (finite := np.isfinite(values).all(axis=1)).sum() < n_coefficients(p) + 2:
            root = root / 2
            continue
        fit = fit_quadratic(z[finite], values[finite])
        curvatures, axes = np.linalg.eigh(-fit.hessian[..., 0])
        scaling = axes / np.sqrt(curvatures.clip(0.01))
        step = scaling.T @ fit.gradient[:, 0]
        root = root @ scaling
        mode = mode + root @ step * min(1, 3 / max(float(np.linalg.norm(step)), 1e-300))
        if np.abs(np.log(curvatures.clip(0.01))).max() < 1 and np.linalg.norm(step) < 1:
            return mode, root, np.atleast_2d(np.cov(scaling.T @ fit.gradient[:, 1:]))
    raise ValueError(
        "The synthetic likelihood has no single smooth mode near these draws, which the sandwich "
        "needs. Run sl.diagnose to see why, raise n_sims, or use robust='variance' on the term."
    )


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(np.atleast_2d(matrix))
    return (vectors * values.clip(1e-300) ** power) @ vectors.T
