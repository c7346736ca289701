"""Notice from a chain's own simulations that its result should not be trusted."""

import logging
from collections.abc import Sequence

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType
from scipy.special import fdtrc

from pymc_synlik.estimators.gaussian import Gaussian
from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.target import Site
from pymc_synlik.numerics.covariance import fit_normal
from pymc_synlik.numerics.normality import shape_of
from pymc_synlik.numerics.spread import successes
from pymc_synlik.numerics.unavailable import Unavailable
from pymc_synlik.results.finding import Finding, Severity
from pymc_synlik.results.mixing import LEAST_RENEWALS

SNAPSHOTS = 20


def findings(
    sites: Sequence[Site],
    snapshots: Sequence[Sequence[np.ndarray]],
    kernels: Sequence[Kernel],
    draws: int,
) -> list[Finding]:
    """What is amiss, given each term's simulated summaries at a few of the draws."""
    found = []
    for site, batches in zip(sites, zip(*snapshots, strict=True), strict=False):
        if site.term.robust:
            continue
        tails, scores = [], []
        for batch in map(successes, batches):
            if not isinstance(normal := fit_normal(batch), Unavailable):
                m, d = batch.shape
                hotelling = m / (m + 1) * (normal.whiten(site.engine.observed) ** 2).sum()
                tails.append(fdtrc(d, m - d, hotelling * (m - d) / (d * (m - 1))))
                scores.append((batch - normal.mean) / normal.sd)
        if tails and np.median(tails) < 1e-3 / len(sites):
            found.append(f"the observed summary of {site.term.name} is out of the model's reach")
        if (
            scores
            and isinstance(site.term.estimator, Gaussian)
            and (odd := shape_of(np.concatenate(scores)).is_severe).any()
        ):
            names = ", ".join(f"'{name}'" for name in np.array(site.engine.names)[odd][:4])
            found.append(f"simulations of {names} in {site.term.name} are far from Gaussian")
    rates = [kernel.renewals / len(kernel.slots) for kernel in kernels if kernel.slots]
    if rates and draws >= 100 and max(rates) < LEAST_RENEWALS * draws:
        found.append(
            "the likelihood's estimate is so noisy that a chain kept the same simulation noise, "
            "so chains may disagree and the posterior may be too narrow"
        )
    return [Finding(Severity.WARNING, text) for text in found]


class _Advice(str):
    """A message that each chain may give, and that the user should see once for each run."""

    run: int


def advice(run: int, found: list[Finding]) -> SamplerWarning:
    message = _Advice(
        f"Synthetic likelihood: {'; '.join(map(str, found))}. "
        "Run sl.report(sl.diagnose(idata)) to see why, and what to do."
    )
    message.run = run
    return SamplerWarning(WarningType.BAD_PARAMS, message, "warn")


class _OncePerRun(logging.Filter):
    latest: int | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        if not isinstance(record.msg, _Advice):
            return True
        is_new, self.latest = record.msg.run != self.latest, record.msg.run
        return is_new


# PyMC logs the `warning` statistic of every chain here, in the main process.
logging.getLogger("pymc.stats.convergence").addFilter(_OncePerRun())
