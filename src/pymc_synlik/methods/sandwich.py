"""A posterior rescaled for misspecification."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator
from scipy.special import chdtri

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.methods.resampling import bootstrap_summaries, choose_block
from pymc_synlik.methods.run import Run
from pymc_synlik.model.graphs import over_rows
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.covariance import Moments, Normal, factorise
from pymc_synlik.numerics.options import one_of, optional_budget, whole_number
from pymc_synlik.numerics.quadratic import fit_quadratic, n_coefficients
from pymc_synlik.numerics.spread import reciprocal, successes
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.numerics.whitening import symmetric_power
from pymc_synlik.results.groups import check_same_data, draws_of, posterior_group, stamp
from pymc_synlik.results.mixing import is_well_mixed, mixing

_REPLICATES = 1000
# Two sds from its mode, a normal log density has fallen by 2. A fall outside these limits is what
# an sd that is off by a quarter on that side would give.
_LEAST_FALL, _MOST_FALL = 2 / 1.25**2, 2 / 0.75**2
# The most that the draws' sd may differ from the curvature's, as a factor.
_MOST_SPREAD = 1.2
# As shares of the curvature: its sd between data sets, and the part that a transform makes.
_MOST_WOBBLE, _MOST_BEND = 0.5, 0.25
_ROBUST_INSTEAD = "robust='variance' on the term is the repair that works in any model."


def sandwich(
    idata: xr.DataTree,
    scores: str = "bootstrap",
    *,
    block_length: int | None = None,
    n_sims: int | None = None,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Rescale a synthetic-likelihood posterior so that its intervals cover the pseudo-true value.

    Each draw becomes θ̄ + ΓΩ^½Γ^−½(θ − θ̄), on the unconstrained scale, with Γ the posterior's
    covariance and Ω that of the score (Frazier, Nott, Drovandi and Kohn 2023). Γ⁻¹ holds the
    prior's curvature, so Ω gains it too, and a correct model is left nearly as it was. Both come
    from one smooth likelihood: the ideal one, or one fitted around the mode. If the chains mixed
    badly, their draws are not used, and the result is normal around that mode. A posterior that
    is far from normal on that scale, or has several modes, is refused.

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
    budget : int, optional
        A cap on all simulations, which may lower `n_sims`.

    Returns
    -------
    xarray.DataTree
        A new tree, with the rescaled ``posterior``, the old one as ``unadjusted_posterior``, and
        Γ and Ω in ``sandwich``.
    """
    one_of("scores", scores, ("bootstrap", "simulated"))
    problem = Problem(model, executor)
    run = Run(problem, optional_budget(budget, 2000), random_seed)
    _refuse_unsuitable(problem, idata)
    check_same_data(idata, problem)
    prior, rng = problem.prior, run.rng
    n_sims = (
        max(4000, 100 * len(problem.names))
        if n_sims is None
        else whole_number("n_sims", n_sims, 10)
    )
    blocks = (
        [choose_block(x, block_length, "use scores='simulated'") for x in problem.engines]
        if scores == "bootstrap"
        else []
    )
    points = draws_of(idata, prior.layout)
    draws = prior.unconstrain(points.reshape(-1, prior.layout.size))
    with run.working("Simulating", progressbar):
        centre = prior.constrain(np.median(draws, axis=0)[None])[0][0, problem.positions]
        summaries = np.vstack([problem.observed, _replicates(run, centre, blocks)])
        # Enough for three Newton steps, and the probes of the posterior's shape.
        p = prior.free_layout.size
        n_points = 3 * 2 * (n_coefficients(p) + 2) + 4 * p + 4
        n_sims = run.budget.each_of(n_points, n_sims, least=10 * len(problem.names))
        log_posterior = _smooth_posterior(run, summaries, n_sims)
        mode, root, omega = _curvature(log_posterior, prior, draws, rng)
        _refuse_non_normal(log_posterior, mode, root, draws, prior.free_layout.labels)
    # In the coordinates z with θ = mode + root z, Γ is the identity and the formula is Ω^½ z.
    z = np.linalg.solve(root, (draws - mode).T).T
    trusted = (
        is_well_mixed(**mixing(idata, prior.layout.names)) and np.abs(z.mean(axis=0)).max() < 1
    )
    if trusted:
        z = z.mean(axis=0) + (z - z.mean(axis=0)) @ symmetric_power(
            np.cov(z.T), -0.5
        ) @ symmetric_power(omega, 0.5)
    else:
        z = rng.standard_normal(z.shape) @ symmetric_power(omega, 0.5)
    rescaled = prior.constrain(mode + z @ root.T)[0]
    if (prior.log_weight(rescaled) == -np.inf).any():
        raise ValueError(
            "sl.sandwich would move draws to where a potential rules them out: the posterior is "
            f"too near that limit to be normal. {_ROBUST_INSTEAD}"
        )
    inverse, dims = np.linalg.inv(root), ("parameter", "parameter_bis")
    matrices = {
        "posterior_cov": (dims, root @ root.T),
        "score_cov": (dims, inverse.T @ omega @ inverse),
    }
    group = stamp(
        xr.Dataset(matrices, dict.fromkeys(dims, prior.free_layout.labels)),
        scores=scores,
        block_lengths=blocks,
        used_draws=trusted,
        n_simulations=run.n_simulations,
    )
    return _result(idata, posterior_group(problem, rescaled, len(points)), group)


def _replicates(run: Run, centre: np.ndarray, blocks: list[int]) -> np.ndarray:
    """The summaries of other data sets: bootstrapped in `blocks`, or else simulated at `centre`."""
    if blocks:
        rows = successes(bootstrap_summaries(run, blocks, centre, _REPLICATES))
        return rows - rows.mean(axis=0) + run.problem.observed
    n = run.budget.each_of(4, _REPLICATES, least=100)
    return successes(run.replicate(centre, n, run.new_seed()))


def _result(idata: xr.DataTree, posterior: xr.Dataset, group: xr.Dataset) -> xr.DataTree:
    chains = {dim: idata["posterior"][dim].values for dim in ("chain", "draw")}
    groups = {
        "posterior": stamp(posterior.assign_coords(chains)),
        "unadjusted_posterior": idata["posterior"].to_dataset(),
        "sandwich": group,
    }
    kept = [name for name in ("observed_data", "constant_data") if name in idata]
    return xr.DataTree.from_dict(groups | {name: idata[name].to_dataset() for name in kept})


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
            "synthetic likelihoods alone, in continuous parameters. " + _ROBUST_INSTEAD
        )


def _smooth_posterior(run: Run, summaries: np.ndarray, n_sims: int) -> Callable:
    """Maps unconstrained points to the log posterior under each of `summaries`."""
    problem, prior, seed = run.problem, run.problem.prior, run.new_seed()
    extras = [rv.owner.op.split(rv.owner.inputs)[0] for rv in problem.rvs]
    known = [
        over_rows(prior.layout, prior.inputs, prior.in_terms_of_inputs([x["mean"], x["cov"]]))
        if "cov" in x
        else None
        for x in extras
    ]

    def loglik(point: np.ndarray) -> np.ndarray:
        rows = None if all(known) else run.replicate(point[problem.positions], n_sims, seed)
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
        points, rest = prior.constrain(unconstrained)[0], _log_prior(prior, unconstrained)
        nowhere = np.full(len(summaries), -np.inf)
        return np.array(
            [x + loglik(p) if x > -np.inf else nowhere for p, x in zip(points, rest, strict=True)]
        )

    return log_posterior


def _log_prior(prior: Prior, unconstrained: np.ndarray) -> np.ndarray:
    points, log_jacobian = prior.constrain(unconstrained)
    return prior.log_density(points) + prior.log_weight(points) + log_jacobian


def _working_normal(
    estimator: Estimator, observed: np.ndarray, rows: np.ndarray
) -> Normal | Unavailable:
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
    log_posterior: Callable, prior: Prior, draws: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By Newton steps: the mode, a root of Γ, and Ω in the coordinates that the root whitens."""
    mode, p = np.median(draws, axis=0), draws.shape[1]
    sd = draws.std(axis=0) + 1e-9 * np.abs(mode) + 1e-100
    root = sd[:, None] * symmetric_power(np.cov((draws / sd).T) + 1e-6 * np.eye(p), 0.5)
    for _ in range(20):
        z = rng.standard_normal((n_coefficients(p) + 2, p))
        z = np.vstack([z, -z]) @ symmetric_power(
            z.T @ z / len(z), -0.5
        )  # Mirrored, so skew spares the Hessian.
        values = log_posterior(points := mode + z @ root.T)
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
            # From here on, in the coordinates that the new root whitens.
            z, points = z[finite] @ np.linalg.inv(scaling).T, points[finite]
            fit, of_prior = (
                fit_quadratic(z, values[finite]),
                fit_quadratic(z, _log_prior(prior, points)),
            )
            _refuse_boundary(prior, z, points, fit.gradient[:, 0] - of_prior.gradient)
            _refuse_unsteady(fit.hessian)
            from_scores = np.atleast_2d(np.cov(fit.gradient[:, 1:]))
            return mode, root, from_scores + symmetric_power(-of_prior.hessian, 1)
    raise ValueError(
        "The synthetic likelihood has no single smooth mode near these draws, which the sandwich "
        "needs. Run sl.diagnose to see why, raise n_sims, or use robust='variance' on the term."
    )


def _refuse_unsteady(hessians: np.ndarray) -> None:
    """The formula takes the curvature as known. `hessians` are the data's, then the replicates'."""
    observed, *replicates = hessians.diagonal()
    if np.sqrt(np.mean((np.array(replicates) - observed) ** 2, axis=0)).max() > _MOST_WOBBLE:
        raise ValueError(
            "sl.sandwich needs a curvature that other data sets would share, and here it changes "
            "by more than half between them. A boundary, a fold in the summary's mean or too few "
            f"data do that. {_ROBUST_INSTEAD}"
        )


def _refuse_boundary(prior: Prior, z: np.ndarray, points: np.ndarray, score: np.ndarray) -> None:
    """Against a limit the likelihood still slopes at the mode, and a transform bends that slope.

    That bend is curvature which no score has, so Ω would miss it. `score` is the slope in z.
    """
    thetas = prior.constrain(points)[0]
    transforms = fit_quadratic(z, thetas * reciprocal(thetas.std(axis=0)))
    bend = transforms.hessian @ np.linalg.lstsq(transforms.gradient, score, 1e-9)[0]
    if np.linalg.norm(bend, 2) > _MOST_BEND:
        raise ValueError(
            "sl.sandwich needs a mode inside the parameters' range, but the likelihood pushes "
            f"this one against a boundary. {_ROBUST_INSTEAD}"
        )


def _refuse_non_normal(
    log_posterior: Callable,
    mode: np.ndarray,
    root: np.ndarray,
    draws: np.ndarray,
    labels: list[str],
) -> None:
    """Compare the log posterior with its quadratic: along each axis, and at the outer draws."""
    p, z = len(mode), np.linalg.solve(root, (draws - mode).T).T
    outer = z[np.argsort((z**2).sum(axis=1))[(np.array([0.6, 0.9, 0.98]) * len(z)).astype(int)]]
    # Each parameter two sds away, with the others at their best, then the principal axes.
    along = root / np.linalg.norm(root, axis=1, keepdims=True)
    axes = 2 * np.vstack([along, np.linalg.svd(along)[2]] if p > 1 else [along])
    probes = np.vstack([np.zeros(p), outer, axes, -axes])
    heights = log_posterior(mode + probes @ root.T)[:, 0]
    at_draws, at_axes = np.split(heights[0] - heights[1:], [len(outer)])
    squares = (outer**2).sum(axis=1)
    # Skew does no harm while the curvature at the mode still gives the draws' spread.
    spreads = np.sqrt(np.linalg.eigvalsh(np.atleast_2d(np.cov(z.T))).clip(1e-300))
    if np.abs(np.log(spreads)).max() < np.log(_MOST_SPREAD):
        at_axes = at_axes.reshape(2, -1).mean(axis=0)
    if (is_off := ~((at_axes > _LEAST_FALL) & (at_axes < _MOST_FALL))).any():
        first = (np.flatnonzero(is_off) % len(axes)).min()
        where = labels[first] if first < p else "a combination of the parameters"
        raise ValueError(
            "sl.sandwich needs a posterior that is near normal on the unconstrained scale, and "
            f"this one is not in {where}. A boundary, a curved ridge or a skewed prior that the "
            f"data leave alone does that. {_ROBUST_INSTEAD}"
        )
    if ((squares > chdtri(p, 1e-4)) & (at_draws < chdtri(p, 1e-2) / 2)).any():
        raise ValueError(
            "sl.sandwich rescales around one mode, but the posterior has several modes or a long "
            "tail, which it would delete. Restrict the prior to one mode. Otherwise "
            + _ROBUST_INSTEAD
        )
