"""One chain of the pseudo-marginal step: its state, its tuning and its statistics."""

import logging
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from pymc_synlik.methods.mcmc import warnings
from pymc_synlik.methods.mcmc.groups import make_kernels
from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.pool import Pool
from pymc_synlik.methods.mcmc.target import Keys, Target
from pymc_synlik.methods.mcmc.warmup import WarmUp, first_finite, refit_to_chain
from pymc_synlik.model.seed import draw_seed, key_tuple
from pymc_synlik.numerics.mixture import on_partition
from pymc_synlik.numerics.progress import ProgressLines, can_show_bar
from pymc_synlik.numerics.spread import plain_sd, reciprocal, successes
from pymc_synlik.results.finding import Finding

_log = logging.getLogger("pymc")

# The shares of tuning at which the warm-up follows other variables, the proposal is refitted to the
# chain, and pools are tried.
_FOLLOW, _REFIT, _TRY_POOLS = (0.1, 0.35), 0.55, 0.6
# What pools aim at, as more is lost in resampling, and the most proposals that they spend on it.
_ESS_PER_DRAW, _MOST_PER_DRAW = 0.65, 3.5
# Moves that renew one block of noise give about this many effective draws each, if the other blocks
# give simulations with this correlation at two points.
_LEAST_EFFICIENCY, _LEAST_CORRELATION = 0.3, 0.85
_LONG_SECONDS = 180


class Chain:
    """Starts with a warm-up of its own, from `point` and from its own pick of `starts`."""

    def __init__(
        self,
        target: Target,
        point: Mapping[str, np.ndarray],
        starts: np.ndarray,
        rng: np.random.Generator,
        tune: int,
        draws: int,
        shares_model: bool,
    ) -> None:
        self.target, self.rng, self._tune, self._draws = target, rng, tune, draws
        target.begin(point)
        self._show_progress(True)
        self._origin = self._counted = target.counts()
        starts = rng.permutation(starts)
        x, keys = first_finite(target, np.vstack([target.layout.pack(point), starts]), rng)
        self.kernels = make_kernels(target, starts)
        self._warm_ups = [WarmUp(target, k, rng) for k in self.kernels if _is_emulated(target, k)]
        for i, warm_up in enumerate(self._warm_ups):
            warm_up.start(x, starts)
            if i == 0:
                _say_how_long(target, warm_up.seconds, tune + draws)
            x, keys = first_finite(target, warm_up.close_in(x, self.kernels), rng, keys)
        for kernel in self.kernels:
            if len(kernel.coords) and kernel.proposal is None:
                kernel.propose_from(on_partition(starts[:1000, kernel.coords], df=30))
        self.state = target.state(x, keys)
        self._show_progress(not can_show_bar())  # PyMC's bar then prints nothing until the end.
        self._moves_with_others = target.has_context or len(self._warm_ups) > 1
        self._may_pool = not shares_model and len(self.kernels) == 1 and len(self._warm_ups) == 1
        self._may_pool &= not any(site.term.robust for site in target.sites)
        self._pool: Pool | None = None
        self._has_integers = target.layout.discrete.any()
        # Parameters, a γ that shifts the mean, and the noise hold each other back.
        self._cycles = 8 if any(site.term.robust == "mean" for site in target.sites) else 1
        self._steps = self._kept = 0
        self._visited: list[np.ndarray] = []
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
        """Move to the next draw, and return its statistics."""
        target = self.target
        self._adapt(tune)
        acceptance, renewed = (
            self._move(tune) if self._pool is None else self._take(self._pool, tune)
        )
        self._steps += 1
        if not tune:
            self._kept += 1
        if not tune and self._kept % max(self._draws // warnings.SNAPSHOTS, 1) == 0:
            self._snapshots.append([self.state.estimates[i].batch.rows for i in self._keys()])
            del self._snapshots[: -warnings.SNAPSHOTS]
        before_counts, self._counted = self._counted, target.counts()
        return {
            "synlik_acceptance": acceptance,
            "log_synthetic_likelihood": sum([e.loglik for e in self.state.estimates.values()]),
            "n_simulations": self._counted[0] - before_counts[0],
            "n_failed": self._counted[1] - before_counts[1],
            "n_unavailable": self._counted[2] - before_counts[2],
            "total_simulations": self._counted[0] - self._origin[0],
            "noise_renewals": renewed,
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

    def _move(self, tune: bool) -> tuple[float, float]:
        """Move every kernel. Returns the mean acceptance, and the share of the noise renewed."""
        target, rng = self.target, self.rng
        if self._has_integers:
            self.state = self.state._replace(x=target.layout.jittered(self.state.x, rng))
        total, moves, renewed = 0.0, 0, 0
        for kernel in self.kernels * self._cycles:
            before, accepted = kernel.renewals, 0.0
            for _ in range(kernel.n_moves):
                self.state, acceptance = kernel.move(target, self.state, rng, tune)
                accepted += acceptance
            if kernel.slots or kernel is self.kernels[0]:  # The moves of γ are left out.
                total, moves = total + accepted, moves + kernel.n_moves
            renewed += kernel.renewals - before
        return total / max(moves, 1), renewed / target.n_slots

    def _take(self, pool: Pool, tune: bool) -> tuple[float, float]:
        n_left = self._tune - self._steps if tune else self._draws - self._kept
        before, self.state = self.state, pool.next(self.state, n_left, self.rng)
        has_moved = self.state is not before
        self.kernels[0].renewals += has_moved * len(self.kernels[0].slots)
        return float(has_moved), float(has_moved)

    def _adapt(self, tune: bool) -> None:
        if self._kept:
            return
        if not tune:
            self._freeze()
            return
        self._visited.append(self.state.x)
        if self._moves_with_others and self._steps in [int(x * self._tune) for x in _FOLLOW]:
            self._follow()
        if self._steps == int(_REFIT * self._tune):
            for kernel in self.kernels:
                if kernel.proposal is not None:
                    refit_to_chain(kernel, np.array(self._visited))
        if self._steps == int(_TRY_POOLS * self._tune) and self._may_pool:
            self._pool = Pool(self.target, self._warm_ups[0].screened_proposal(), self.state)

    def _follow(self) -> None:
        x, keys = self.state.x, self._keys()
        for warm_up in self._warm_ups:
            x, keys = first_finite(self.target, warm_up.follow(x, self.kernels), self.rng, keys)
        self.state, self._visited = self.target.state(x, keys, self.state), [x]

    def _freeze(self) -> None:
        """End the tuning. Pools go on, unless moves that renew one block of noise do better."""
        for kernel in self.kernels:
            kernel.freeze(self._cycles)
        if (pool := self._pool) is None:
            return
        if (
            self.target.n_slots == 1
            or pool.efficiency > _LEAST_EFFICIENCY
            or not self._noise_carries_over()
        ):
            pool.proposals_per_draw = min(
                _ESS_PER_DRAW / max(pool.efficiency, 1e-9), _MOST_PER_DRAW
            )
        else:
            self._pool = None

    def _noise_carries_over(self) -> bool:
        """Whether one seed gives like simulations across the posterior, as chaos would prevent."""
        target, estimates = self.target, self.state.estimates
        others = [x for x in self._visited if (x != self.state.x).any()]
        there = target.state(others[len(others) // 2] if others else self.state.x, self._keys())
        for i, estimate in estimates.items():
            pairs = successes(np.hstack([estimate.batch.rows, there.estimates[i].batch.rows]))
            z = (pairs - pairs.mean(axis=0)) * reciprocal(plain_sd(pairs))
            if len(z) and np.multiply(*np.hsplit(z, 2)).mean() < _LEAST_CORRELATION:
                return False
        return True

    def _show_progress(self, is_shown: bool) -> None:
        if self.target.sites:
            lines = ProgressLines("Simulations in this chain", None, _log.info, interval=10)
            self.target.sites[0].engine.progress = lines if is_shown else None

    def _keys(self) -> dict[int, Keys]:
        return {i: estimate.keys for i, estimate in sorted(self.state.estimates.items())}


def _is_emulated(target: Target, kernel: Kernel) -> bool:
    """All but the kernels of γ, of noise alone, and of variables that feed no simulator."""
    return bool(kernel.feeds.any()) and kernel.coords[0] not in target.gamma_positions(target.sites)


def _say_how_long(target: Target, seconds: float, n_steps: int) -> None:
    """`seconds` is the time of one simulation. A draw takes about two estimates."""
    total = 2 * n_steps * seconds * sum(site.term.n_sims for site in target.sites)
    if total > _LONG_SECONDS:
        _log.info(
            "This chain will take about %s, or up to four times that if its estimates are noisy. "
            "sl.sample_emulated(10_000) would take about %s.",
            timedelta(seconds=round(total)),
            timedelta(seconds=round(10_000 * seconds) + 2),
        )
