"""Points from the prior that are worth simulating at."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from pymc_synlik.methods.abc.particles import join, take
from pymc_synlik.model.graphs import over_rows
from pymc_synlik.model.prior import Prior
from pymc_synlik.simulation.archive import Arrays

# Thinning by the weights keeps at least this share of the draws whose weight is not zero.
_LEAST_SHARE = 0.01
# The most numbers drawn at once, and the most draws spent looking for a first allowed point.
_NUMBERS, _MOST_TRIALS = 2**19, 2**22


class WeightedPrior:
    """The prior, tilted by the model's ordinary likelihoods and potentials.

    A draw with weight w is kept with probability min(1, w / c), and then weighs max(1, w / c).
    That is exact for any ceiling c. With c the greatest weight, all that are kept weigh the same,
    and no simulation goes to a point that those terms rule out.

    Attributes
    ----------
    share : float
        About the share of draws that is kept.
    """

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        self.prior, self.log_ceiling, self.share = prior, 0.0, 1.0
        self._most = max(1, _NUMBERS // prior.layout.size)
        if prior.others:
            self._set_ceiling(rng)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Arrays, float]:
        """n points with their log weights, and how many draws of the prior they took."""
        if not self.prior.others:
            return {"point": self.prior.draw(n, rng), "log_weight": np.zeros(n)}, n
        parts, found, tried = [], 0, 0
        while found < n:
            points = self.prior.draw(min(int(1.02 * (n - found) / self.share) + 8, self._most), rng)
            excess = self.prior.log_weight(points) - self.log_ceiling
            kept = np.flatnonzero(excess > -np.inf)
            if (excess[kept] < 0).any():
                kept = kept[excess[kept] >= -rng.standard_exponential(len(kept))]
            parts.append({"point": points.take(kept, 0), "log_weight": excess[kept].clip(min=0)})
            found, tried = found + len(kept), tried + len(points)
        return take(join(parts), slice(n)), tried * n / found

    def log_chance(self, log_weight: np.ndarray) -> np.ndarray:
        """The log probability that `draw` keeps a point with this log weight."""
        return np.minimum(log_weight - self.log_ceiling, 0)

    def possible_integers(self, points: np.ndarray) -> np.ndarray:
        """Positions of the points whose discrete variables are in their supports.

        Each is checked before any later variable, which may use it as an index.
        """
        kept = np.arange(len(points))
        for log_density in self._discrete_factors:
            kept = kept[log_density(points[kept])[0] > -np.inf] if len(kept) else kept
        return kept

    @cached_property
    def _discrete_factors(self) -> list[Callable]:
        prior = self.prior
        discrete = [i for i, x in enumerate(prior.inputs) if not x.dtype.startswith("float")]
        return [
            over_rows(prior.layout, prior.inputs, [prior.log_factor_graphs[i]]) for i in discrete
        ]

    def _set_ceiling(self, rng: np.random.Generator) -> None:
        fast = self.prior.draws_in_batches
        n, tried, logs = min(4096 if fast else 256, self._most), 0, np.empty(0)
        while len(logs) < 100 and tried < (_MOST_TRIALS if fast else 2**15):
            fresh = self.prior.log_weight(self.prior.draw(n, rng))
            logs, tried = np.append(logs, fresh[fresh > -np.inf]), tried + n
            n = min(2 * n, self._most)
        if not len(logs) or np.isinf(logs).any():
            names = ", ".join(x.name for x in self.prior.others)
            found = "an infinite weight to some" if len(logs) else "zero weight to all"
            raise ValueError(
                f"The terms {names} give {found} of {tried:,} draws from the prior. Expected "
                "finite weights, some above zero. Build the constraint into the priors."
            )
        least = np.log(max(_LEAST_SHARE if fast else 0.25, min(1, 20 / len(logs))))
        for ceiling in np.sort(logs)[::-1][np.unique(np.geomspace(1, len(logs)).astype(int)) - 1]:
            log_kept = logsumexp(np.minimum(logs - ceiling, 0))
            if log_kept - np.log(len(logs)) >= least:
                break
        self.log_ceiling, self.share = float(ceiling), float(np.exp(log_kept)) / tried


def check_drawable(prior: Prior) -> None:
    """Refuse a model that ABC cannot start on."""
    if not prior.layout.size:
        raise ValueError("The model has no free variables, so there is nothing to infer.")
    try:
        prior.draw(1, np.random.default_rng(0))
    except NotImplementedError as error:
        raise ValueError(
            f"ABC starts from draws of the prior, but one of {', '.join(prior.layout.names)} "
            f"cannot be drawn from ({error}). Give each a proper prior."
        ) from None
