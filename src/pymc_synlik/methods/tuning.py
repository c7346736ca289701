"""Choose `n_sims` and the shrinkage together."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import pymc as pm
from pymc.util import RandomGenerator

from pymc_synlik.estimators import noise
from pymc_synlik.methods.matching.binding import as_points
from pymc_synlik.methods.run import Run
from pymc_synlik.model.pilot import pilot_size
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import between, one_of, optional_budget, whole_number


def choose_n_sims(
    at: Mapping[str, Any],
    target_sd: float = 1.5,
    *,
    most_sims: int | None = None,
    term: str | None = None,
    budget: int | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Settings under which a term's log-likelihood has the sd `target_sd` at a point.

    It takes the fewest simulations that reach the target. If that is more than `most_sims`, it
    takes `most_sims` and the least shrinkage that makes up for it. Shrinkage changes the
    posterior, least where the statistics have been whitened.

    Parameters
    ----------
    at : dict
        A point near the posterior's centre.
    target_sd : float
        Chains mix best for their cost between 1 and 2.
    most_sims : int, optional
    term : str, optional
        Its name, if the model has several.
    budget : int, optional
        A cap on all simulations. By default it takes 100 d, and at least 4,000.

    Returns
    -------
    dict
        ``n_sims`` and ``estimator``, to pass to `SyntheticLikelihood` with ``**``.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.ma2.model():
    ...     at = {"theta1": 0.6, "theta2": 0.2}
    ...     settings = sl.choose_n_sims(at, most_sims=150, random_seed=1, progressbar=False)
    >>> settings["n_sims"], settings["estimator"].shrinkage > 0
    (150, True)
    """
    problem = Problem(model, executor)
    run = Run(problem, optional_budget(budget, 1), random_seed)
    names = [t.name for t in problem.terms]
    one_of("term", term := names[0] if term is None and len(names) == 1 else term, names)
    between("target_sd", target_sd, 0, float("inf"))
    most = None if most_sims is None else whole_number("most_sims", most_sims, 2)
    i, theta = names.index(term or ""), as_points(problem.parameters, at)
    if theta.ndim > 1:
        raise ValueError(f"at holds {len(theta)} points. Expected one.")
    observed, estimator = problem.engines[i].observed, problem.terms[i].estimator
    size = run.budget.each_of(1, 2 * pilot_size(len(observed)), least=max(200, 10 * len(observed)))
    with run.working("Simulating", progressbar):
        pool = run.replicate(theta, size, run.new_seed())[:, problem.slices[i]]
        if most is None or noise.loglik_sd(observed, pool, most, estimator, run.rng) <= target_sd:
            n_sims = noise.choose_n_sims(observed, pool, estimator, target_sd, run.rng)
            return {"n_sims": min(n_sims, most or n_sims), "estimator": estimator}
        shrinkage = noise.choose_shrinkage(observed, pool, most, estimator, target_sd, run.rng)
    return {"n_sims": most, "estimator": noise.with_shrinkage(estimator, shrinkage)}
