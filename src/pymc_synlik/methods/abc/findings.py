"""What a user should be told about a sample, as lists that are empty if all is well."""

import numpy as np
from scipy.special import softmax
from scipy.stats import ks_2samp

from pymc_synlik.methods.abc.particles import resample
from pymc_synlik.methods.abc.weighted_prior import WeightedPrior
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.weights import kish_ess
from pymc_synlik.results.finding import Finding, Severity


def failures(n_failed: int, n_simulations: int) -> list[Finding]:
    if not n_failed or n_failed < 0.01 * n_simulations:
        return []
    text = (
        f"{n_failed / n_simulations:.0%} of the simulations failed or missed the condition. None "
        "was accepted, so the posterior is lower where they are common."
    )
    return [Finding(Severity.WARNING, text)]


def degenerate(weights: np.ndarray) -> list[Finding]:
    if (ess := kish_ess(weights)) >= 0.2 * len(weights):
        return []
    text = (
        f"The weights are uneven: the {len(weights):,} draws are worth {ess:.0f} independent ones, "
        "whatever az.summary says of them. Raise draws and budget."
    )
    return [Finding(Severity.WARNING, text)]


def like_the_prior(
    problem: Problem, draws: np.ndarray, source: WeightedPrior, rng: np.random.Generator
) -> list[Finding]:
    """Whether every parameter has about the spread and the distribution function of its prior."""
    if len(draws) < 50 or not len(problem.positions):
        return []
    rows = source.draw(1000 if problem.prior.draws_in_batches else 200, rng)[0]
    prior = rows["point"][resample(softmax(rows["log_weight"]), rng)]
    noise = np.sqrt(1 / len(draws) + 1 / len(prior))
    for after, before in zip(*(x.T[problem.positions] for x in (draws, prior)), strict=True):
        if after.std() < 0.8 * before.std():
            return []
        if ks_2samp(after, before, method="asymp").statistic > 0.05 + 1.6 * noise:
            return []
    text = (
        "Rejection has barely narrowed the prior. Either the summary adds little to the rest of "
        "the model, or statistics that the model cannot match rule the distance."
    )
    return [Finding(Severity.WARNING, text)]
