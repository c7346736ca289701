"""The step method that `pm.sample` picks for the variables that feed a simulator."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np
import pymc as pm
from pymc.stats.convergence import SamplerWarning
from pymc.step_methods.compound import Competence
from pymc.util import RandomGenerator, get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Variable

from pymc_synlik.methods.mcmc.chain import Chain
from pymc_synlik.methods.mcmc.target import Target
from pymc_synlik.methods.mcmc.warmup import MOST_STARTS, first_finite
from pymc_synlik.methods.mcmc.warnings import advice
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.pymc_internals import StepThatCounts, model_being_sampled
from pymc_synlik.model.roles import pseudo_marginal_variables
from pymc_synlik.numerics.threads import one_blas_thread


class PseudoMarginal(StepThatCounts):
    """Pseudo-marginal Metropolis–Hastings that finds the posterior and tunes itself.

    `pm.sample` picks it for the variables that feed a simulator. It samples the prior times the
    expected synthetic likelihood exactly (Andrieu and Roberts 2009). Each chain learns an emulator
    from its own draws of the prior, proposes from its posterior, and freezes that after tuning.

    Parameters
    ----------
    vars : list of variables, optional
        By default, those that feed a simulator, and the seeds.
    """

    name = "pseudo_marginal"
    default_blocked = True
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict] = {
        "synlik_acceptance": (np.float64, []),
        "log_synthetic_likelihood": (np.float64, []),
        "n_simulations": (np.int64, []),
        "n_failed": (np.int64, []),
        "n_unavailable": (np.int64, []),
        "total_simulations": (np.int64, []),
        "noise_renewals": (np.float64, []),
        "warning": (SamplerWarning, None),
    }

    def __init__(
        self,
        vars: Sequence[Variable] | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: dict[str, np.ndarray] | None = None,
        compile_kwargs: dict | None = None,
        rng: RandomGenerator = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        if vars is None:
            vars = pseudo_marginal_variables(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        self.rng, self.tune = get_random_generator(rng), True
        point = initial_point or model.initial_point()
        self.target = Target(model, self.vars, point, compile_kwargs)
        self._shares_model = len(self.vars) < len(model.value_vars)
        self._starts = _starts(model, self.target, point)
        self._lengths = (self.default_tune_steps, 0)
        self._chain: Chain | None = None
        self._run = secrets.randbits(62)
        # Mistakes binding here, once, and a Numba simulator is compiled before chains fork.
        self.target.begin(point)
        tried = np.vstack([self._starts, self.target.layout.pack(point)])
        with one_blas_thread():
            first_finite(self.target, tried, np.random.default_rng(0))

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        model = model_being_sampled()
        is_ours = model is not None and var in pseudo_marginal_variables(model)
        return Competence.IDEAL if is_ours else Competence.INCOMPATIBLE

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._lengths, self._chain, self.tune = (tune, draws), None, True

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict]]:
        with one_blas_thread():
            if self._chain is None:
                self._chain = Chain(
                    self.target, point, self._starts, self.rng, *self._lengths, self._shares_model
                )
            elif self._shares_model:
                self._chain.catch_up(point)
            stats = self._chain.advance(self.tune)
        found = self._chain.findings()
        stats["warning"] = advice(self._run, found) if found else None
        return point | self._chain.values(point, self._shares_model), [stats]


def _starts(model: pm.Model, target: Target, point: dict[str, np.ndarray]) -> np.ndarray:
    """A pool of dispersed points, from which each chain picks its own."""
    rng, layout = np.random.default_rng(0), target.layout
    n = min(MOST_STARTS, 2_000_000 // max(layout.size, 1))
    starts = layout.pack(point) + 2 * rng.standard_cauchy((n, layout.size))
    prior = Prior(model, with_gamma=True)
    names = [name for name in layout.names if name in prior.free_layout.names]
    with suppress(NotImplementedError):  # A flat prior cannot be drawn from.
        n = n if prior.draws_in_batches else n // 10
        draws = prior.unconstrain(prior.draw(n, rng))[:, prior.free_layout.positions(names)]
        if len(draws := draws[np.isfinite(draws).all(axis=1)]) >= 100:
            starts = starts[: len(draws)]
            starts[:, layout.positions(names)] = draws
    return starts
