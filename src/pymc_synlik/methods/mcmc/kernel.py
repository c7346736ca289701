"""The Metropolis–Hastings moves on one group of coordinates and on its terms' noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_synlik.methods.mcmc.target import State, Target
from pymc_synlik.numerics.mixture import Mixture

_BUFFER = 128  # Random numbers are drawn this many moves at a time.
_MOST_MOVES = 8
# A mixture move's correlation with the current point, by dimension. In many dimensions no fitted
# law is good enough for independent draws, and moves that stay near give ten times as many.
_DIMENSIONS, _CORRELATIONS = (10, 30), (0.0, 0.7)
# The estimate is noisiest in the tails, where a chain sticks unless proposals overshoot them.
# They are wider by this share, over the number of coordinates.
_WIDENING = 0.2


@dataclass
class Tally:
    """Sums over the moves of one kind."""

    moves: int = 0
    acceptance: float = 0.0
    jump: float = 0.0  # Expected squared jump per coordinate, in posterior variances.

    @property
    def rate(self) -> float:
        return (self.acceptance + 0.25) / (self.moves + 1)

    @property
    def mean_jump(self) -> float:
        return (self.jump + 0.25) / (self.moves + 1)


@dataclass
class Kernel:
    """Mixes moves across a fitted mixture with random-walk steps, with new noise or the same.

    New noise is drawn from its prior for one block of one term, so it cancels from the
    acceptance ratio (Tran, Kohn, Quiroz and Villani 2016). Keeping the noise is as valid, and
    lets the parameters move where a lucky seed would hold them.

    Attributes
    ----------
    coords : ndarray
        The positions in x that this kernel moves.
    terms : list of int
        The terms that they feed.
    slots : list of (term, block)
        The noise that this kernel renews.
    feeds : ndarray of bool
        For each of `terms`, which of `coords` feed it.
    """

    coords: np.ndarray
    terms: list[int]
    slots: list[tuple[int, int]]
    feeds: np.ndarray
    share_mixture: float = 0.6
    share_new_noise: float = 0.7
    log_stride: float = 0.0
    n_moves: int = 1
    renewals: int = 0
    tallies: dict[tuple[bool, bool], Tally] = field(default_factory=dict)
    proposal: Mixture | None = None

    def __post_init__(self) -> None:
        self._correlation = float(np.interp(len(self.coords), _DIMENSIONS, _CORRELATIONS))
        self.reset()

    def propose_from(self, fitted: Mixture) -> None:
        """Use `fitted` for mixture moves, and its local spread for the random walk."""
        self.fitted = fitted
        widening = 1 + _WIDENING / len(self.coords)
        self.proposal = replace(fitted, factors=widening * fitted.factors).defended(0.04, 1.7)
        cov = np.tensordot(fitted.weights, fitted.covs, 1)
        self._walk = np.linalg.cholesky(cov)
        spread = fitted.means - fitted.weights @ fitted.means
        cov = cov + (fitted.weights * spread.T) @ spread
        self._whitener = np.linalg.inv(np.linalg.cholesky(cov * len(cov)))
        self.reset()

    def reset(self) -> None:
        self.tallies = {(a, b): Tally() for a in (False, True) for b in (False, True)}
        self._draws: Iterator = iter(())

    def move(
        self, target: Target, state: State, rng: np.random.Generator, tune: bool
    ) -> tuple[State, float]:
        """One move. Returns the new state and the probability with which it accepted."""
        drawn = next(self._draws, None)
        if drawn is None:
            self._draws = self._draw_ahead(rng)
            drawn = next(self._draws)
        (u_kind, u_noise, u_slot, u_accept), key, numbers, step = drawn
        uses_mixture = u_kind < self.share_mixture
        # Far in a tail only a lucky seed is accepted, and only a walk that keeps it leads back.
        share = self.share_new_noise if uses_mixture else min(self.share_new_noise, 0.5)
        new_noise = bool(self.slots) and (u_noise < share or self.proposal is None)
        here, x, log_ratio = state.x[self.coords], state.x.copy(), 0.0
        if self.proposal is not None and uses_mixture:
            x[self.coords], log_ratio = self.proposal.overrelax(here, self._correlation, numbers)
        elif self.proposal is not None:
            x[self.coords] = here + math.exp(self.log_stride) * step
        slot = self.slots[int(u_slot * len(self.slots))] if new_noise else None
        proposed, gain = _propose(target, state, x, slot, key)
        log_ratio += gain
        acceptance = math.exp(min(log_ratio, 0)) if log_ratio > -np.inf else 0.0
        if tune and self.proposal is not None:
            self._record(uses_mixture, new_noise, acceptance, x[self.coords] - here)
        if u_accept >= acceptance:
            return state, acceptance
        self.renewals += new_noise
        return proposed, acceptance

    @property
    def acceptance(self) -> float:
        """Of moves across the mixture, with new noise or the same, whichever is greater."""
        return max(self.tallies[True, new].rate for new in (False, True))

    def freeze(self, cycles: int) -> None:
        """Choose the mix of moves, and their number in each of a draw's `cycles`."""
        if self.proposal is None:
            self.renewals = 0
            return
        tallies = self.tallies
        jumps = {
            new: np.array([tallies[kind, new].mean_jump for kind in (False, True)])
            for new in (False, True)
        }
        sticks = jumps[True].max() < 0.5 * jumps[False].max()
        self.share_new_noise = 0.5 if sticks else 1.0
        new = self.share_new_noise if self.slots else 0.0
        walk, across = new * jumps[True] + (1 - new) * jumps[False]
        self.share_mixture = float(np.clip(across**2 / (across**2 + walk**2), 0.1, 0.92))
        jump = self.share_mixture * across + (1 - self.share_mixture) * walk
        # Enough moves that a default run of PyMC has a useful effective size.
        self.n_moves = math.ceil(min(1.25 / jump, _MOST_MOVES) / cycles)
        self.renewals = 0

    def _record(self, uses_mixture: bool, new: bool, acceptance: float, jump: np.ndarray) -> None:
        tally, white = self.tallies[uses_mixture, new], self._whitener @ jump
        tally.moves += 1
        tally.acceptance += acceptance
        tally.jump += acceptance * min(float(white @ white), 8.0)
        if not uses_mixture and not new:
            # Noise caps the acceptance at any stride, so the aim is relative to that cap.
            cap = max(min(1.0, 1.5 * self.tallies[True, False].rate), 0.4)
            aim = cap * (0.23 + 0.2 / len(jump))
            self.log_stride += (acceptance - aim) / math.sqrt(tally.moves + 3)
            self.log_stride = min(max(self.log_stride, -2.5), 1.0)

    def _draw_ahead(self, rng: np.random.Generator) -> Iterator:
        uniforms = rng.random((_BUFFER, 4)).tolist()
        keys = rng.integers(2**32, size=_BUFFER).tolist()
        if self.proposal is None:
            unused = [None] * _BUFFER
            return zip(uniforms, keys, unused, unused, strict=True)
        numbers, p = self.proposal.randomness(_BUFFER, rng), len(self.coords)
        steps = rng.standard_normal((_BUFFER, p)) @ self._walk.T * (2.38 / math.sqrt(p))
        return zip(uniforms, keys, numbers, steps, strict=True)


def _propose(
    target: Target, state: State, x: np.ndarray, slot: tuple[int, int] | None, key: int
) -> tuple[State, float]:
    """The state at x with `key` in `slot`, and the log posterior's gain over `state`."""
    outputs = target.outputs(x)
    if not math.isfinite(outputs[0]):
        return state, -np.inf
    gain = float(outputs[0] - state.outputs[0])
    keys = {i: state.estimates[i].keys for i in target.changed(state.outputs, outputs)}
    if slot is not None:
        term, block = slot
        old = state.estimates[term].keys
        keys[term] = (*old[:block], key, *old[block + 1 :])
    estimates = state.estimates.copy()
    for i, term_keys in keys.items():
        estimates[i] = target.estimate(i, outputs, term_keys, estimates[i])
        if estimates[i].loglik == -np.inf:
            return state, -np.inf
        gain += estimates[i].loglik - state.estimates[i].loglik
    return State(x, outputs, estimates), gain
