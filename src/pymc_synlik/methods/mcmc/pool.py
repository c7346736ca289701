"""Many draws at a time, by iterated sampling–importance–resampling.

A pool is the current state and independent proposals, each with new noise. Given the pool, the
state is any member with a probability in proportion to its importance weight (Andrieu, Lee and
Vihola 2018). So each of many draws from those weights has the target's law. That makes more of an
estimate than Metropolis–Hastings does, which throws away each one that it rejects.
"""

import numpy as np
from scipy.special import softmax

from pymc_synlik.methods.mcmc.screened import Screened
from pymc_synlik.methods.mcmc.target import State, Target
from pymc_synlik.numerics.weights import kish_ess, systematic_resampling

_MOST_PROPOSALS, _MOST_NUMBERS = 128, 2**21


class Pool:
    """Gives a chain's states, when one proposal moves all its coordinates.

    Attributes
    ----------
    proposals_per_draw : float
    """

    def __init__(self, target: Target, proposal: Screened, state: State) -> None:
        self._target, self._proposal, self.proposals_per_draw = target, proposal, 2.0
        numbers = sum(
            x.term.n_sims * (len(x.engine.names) + len(state.outputs)) for x in target.sites
        )
        self._most_proposals = int(np.clip(_MOST_NUMBERS // numbers, 8, _MOST_PROPOSALS))
        self._queue: list[State] = []
        self._log_weights: list[np.ndarray] = []

    @property
    def efficiency(self) -> float:
        """The effective draws for each proposal so far."""
        log_weights = np.concatenate(self._log_weights)
        return (
            kish_ess(softmax(log_weights)) / len(log_weights) if log_weights.max() > -np.inf else 0
        )

    def next(self, state: State, n_left: int, rng: np.random.Generator) -> State:
        """The draw after `state`. No pool gives more than `n_left`, so none is cut short."""
        if not self._queue:
            # Pools of one size could fall in step with a user's thinning.
            most = self._most_proposals * rng.uniform(0.75, 1) / self.proposals_per_draw
            self._queue = self._draws(state, max(min(int(most), n_left), 1), rng)
        return self._queue.pop()

    def _draws(self, state: State, n: int, rng: np.random.Generator) -> list[State]:
        """n states, last first. The next pool starts from the last, which is any of them alike.

        Copies stay together, as in any Markov chain, so that the usual ESS can see them.
        """
        members = [state, *self._proposed(round(n * self.proposals_per_draw), rng)]
        heights = [x.outputs[0] + sum(e.loglik for e in x.estimates.values()) for x in members]
        log_weights = np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf, posinf=-np.inf)
        log_weights -= self._proposal.logpdf(np.array([member.x for member in members]))
        self._log_weights = [*self._log_weights[-20:], log_weights[1:]]
        picks = systematic_resampling(softmax(log_weights), rng, n)
        is_last = picks == rng.choice(picks)
        return [members[i] for i in np.append(picks[~is_last], picks[is_last])[::-1]]

    def _proposed(self, n: int, rng: np.random.Generator) -> list[State]:
        """Those outside the prior are not simulated."""
        target, xs = self._target, self._proposal.draw(n, rng)
        outputs = target.outputs_at(xs)
        states = [State(x, own, {}) for x, own in zip(xs, outputs, strict=True)]
        if len(allowed := np.flatnonzero(np.isfinite(outputs[:, 0]))):
            for term in range(len(target.sites)):
                found = target.fresh_estimates(term, outputs[allowed], rng)
                for i, estimate in zip(allowed, found, strict=True):
                    states[i].estimates[term] = estimate
        return states
