"""One chain of the pseudo-marginal step: its state, its tuning and its statistics."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_synlik.methods.mcmc import warnings
from pymc_synlik.methods.mcmc.groups import make_kernels
from pymc_synlik.methods.mcmc.target import Keys, Target
from pymc_synlik.methods.mcmc.warmup import Learner, first_finite, schedule
from pymc_synlik.model.seed import draw_seed, key_tuple
from pymc_synlik.numerics.progress import ProgressLines, can_show_bar
from pymc_synlik.results.finding import Finding

_log = logging.getLogger("pymc")


class Chain:
    """Starts by searching for the posterior from `point` and from its own pick of `starts`."""

    def __init__(
        self,
        target: Target,
        point: Mapping[str, np.ndarray],
        starts: np.ndarray,
        rng: np.random.Generator,
        tune: int,
        draws: int,
    ) -> None:
        self.target, self.rng, self._draws = target, rng, draws
        target.begin(point)
        if target.sites and not can_show_bar():  # PyMC's bar then prints nothing until the end.
            lines = ProgressLines("Simulations in this chain", None, _log.info, interval=10)
            target.sites[0].engine.progress = lines
        self._origin = self._counted = target.counts()
        starts = rng.permutation(starts)
        x, keys = first_finite(target, np.vstack([target.layout.pack(point), starts]), rng)
        self.kernels = make_kernels(target, starts)
        self._learners = [Learner(target, k, rng) for k in self.kernels if len(k.coords)]
        for learner in self._learners:
            x = learner.search(x, starts, keys)
        self.state = target.state(x, keys)
        self._schedule = schedule(tune, target.has_context or len(self._learners) > 1)
        self._has_integers = target.layout.discrete.any()
        # Parameters, a γ that shifts the mean, and the noise hold each other back.
        self._cycles = 8 if any(site.term.robust == "mean" for site in target.sites) else 1
        self._steps = self._kept = 0
        self._snapshots: list[list[np.ndarray]] = []

    def catch_up(self, point: Mapping[str, np.ndarray]) -> None:
        """Take account of what other steps have moved."""
        target, keys = self.target, self._keys()
        target.condition_on(point)
        for i, site in enumerate(target.sites):
            if site.seed_name:
                keys[i] = key_tuple(point[site.seed_name])
        self.state = target.state(target.layout.pack(point), keys, self.state)

    def advance(self, tune: bool) -> dict[str, Any]:
        """Move every kernel, and return the statistics of this draw."""
        target, rng = self.target, self.rng
        self._adapt(tune)
        if self._has_integers:
            self.state = self.state._replace(x=target.layout.jittered(self.state.x, rng))
        total, moves, renewed = 0.0, 0, 0.0
        for kernel in self.kernels * self._cycles:
            before, accepted = kernel.renewals, 0.0
            for _ in range(kernel.n_moves):
                self.state, acceptance = kernel.move(target, self.state, rng, tune)
                accepted += acceptance
            if kernel.slots or kernel is self.kernels[0]:  # The moves of γ are left out.
                total, moves = total + accepted, moves + kernel.n_moves
            renewed += kernel.renewals - before
        self._steps += 1
        if not tune:
            self._kept += 1
        if not tune and self._kept % max(self._draws // warnings.SNAPSHOTS, 1) == 0:
            self._snapshots.append([self.state.estimates[i].batch.rows for i in self._keys()])
            del self._snapshots[: -warnings.SNAPSHOTS]
        before_counts, self._counted = self._counted, target.counts()
        return {
            "synlik_acceptance": total / max(moves, 1),
            "log_synthetic_likelihood": sum([e.loglik for e in self.state.estimates.values()]),
            "n_simulations": self._counted[0] - before_counts[0],
            "n_failed": self._counted[1] - before_counts[1],
            "n_unavailable": self._counted[2] - before_counts[2],
            "total_simulations": self._counted[0] - self._origin[0],
            "noise_renewals": renewed / target.n_slots,
        }

    def values(self, point: Mapping[str, np.ndarray], remember: bool) -> dict[str, np.ndarray]:
        """The step's variables. With `remember`, other steps will find their simulations."""
        values = self.target.layout.unpack(self.state.x)
        for i, estimate in self.state.estimates.items():
            site = self.target.sites[i]
            if site.seed_name:
                values[site.seed_name] = draw_seed(estimate.keys, point[site.seed_name], self.rng)
            if remember:
                site.term.remember(estimate.batch)
        return values

    def findings(self) -> list[Finding]:
        """After the last draw, what the user should be warned of."""
        if self._kept != self._draws or not self._kept:
            return []
        return warnings.findings(self.target.sites, self._snapshots, self.kernels, self._draws)

    def _adapt(self, tune: bool) -> None:
        if self._kept:
            return
        for action in self._schedule.get(self._steps, ()):
            for learner in self._learners:
                x = action(learner, self.state.x, self._keys())
                if self.target.log_density(x, learner.kernel.terms, self._keys()) > -np.inf:
                    self.state = self.target.state(x, self._keys(), self.state)
        if not tune:
            for kernel in self.kernels:
                kernel.freeze(self._cycles)

    def _keys(self) -> dict[int, Keys]:
        return {i: estimate.keys for i, estimate in sorted(self.state.estimates.items())}
