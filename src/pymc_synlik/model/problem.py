"""The one reader: a PyMC model as a prior, a parameter vector and a way to simulate summaries."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.util import get_random_generator

from pymc_synlik.model.graphs import depends_on, evaluate, over_rows
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.rv import refuse_potentials_on_noise, simulator_rvs
from pymc_synlik.numerics.progress import progress
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.simulation.dispatch import check_executor
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.mistakes import CHECK_COST
from pymc_synlik.simulation.seeds import derive_seed

# The simulators' arguments are computed for this many numbers at a time.
_ARGUMENT_NUMBERS = 2**23


class Problem:
    """What every method needs of a model. With several terms, one simulation runs each of them.

    With `raw`, simulations give the flattened data sets in place of their summaries. A `summary`
    replaces the terms' own.

    Attributes
    ----------
    prior : Prior
    parameters : Layout
        The free variables that feed a simulator. θ is a vector of them, on the user's scale.
    positions : ndarray
        Where θ lies in a point of the prior.
    names : list of str
        The statistics, as ``term:statistic`` if there are several terms.
    observed : ndarray of shape (d,)
    slices : list of slice
        Each term's statistics.
    rng : numpy.random.Generator
    """

    def __init__(
        self,
        model: pm.Model | None = None,
        random_seed: Any = None,
        executor: Executor | None = None,
        raw: bool = False,
        summary: ReadySummary | None = None,
    ) -> None:
        check_executor(executor)
        self.model = model = pm.modelcontext(model)
        rvs = simulator_rvs(model)
        if not rvs:
            raise ValueError("The model has no simulator. Declare one with sl.SyntheticLikelihood.")
        refuse_potentials_on_noise(model)
        self.rng, self.executor = get_random_generator(random_seed, copy=False), executor
        self.prior = prior = Prior(model)
        self.rvs, self.terms = rvs, [rv.owner.op.term for rv in rvs]
        data = evaluate([model.rvs_to_values[rv] for rv in rvs])
        recipes = [replace(t.recipe, summary=summary) if summary else t.recipe for t in self.terms]
        self.engines = [Engine(r, x, raw) for r, x in zip(recipes, data, strict=True)]
        prefixes = [f"{term.name}:" * (len(rvs) > 1) for term in self.terms]
        self.names = [p + n for p, e in zip(prefixes, self.engines, strict=True) for n in e.names]
        self.observed = np.concatenate([engine.observed for engine in self.engines])
        stops = np.cumsum([0, *(len(engine.names) for engine in self.engines)]).tolist()
        self.slices = list(map(slice, stops, stops[1:]))
        params = [list(rv.owner.op.dist_params(rv.owner)) for rv in rvs]
        graphs = prior.in_terms_of_inputs([x for group in params for x in group])
        self.inputs = [x for x in prior.inputs if any(depends_on(graph, [x]) for graph in graphs)]
        shapes = dict(zip(prior.layout.names, prior.layout.shapes, strict=True))
        self.parameters = Layout.of(self.inputs, shapes)
        self.positions = prior.layout.positions(self.parameters.names)
        self._arguments = over_rows(self.parameters, self.inputs, graphs)
        self._arities = [len(group) for group in params]

    @property
    def n_simulations(self) -> int:
        return max(engine.n_simulations for engine in self.engines)

    @property
    def n_failed(self) -> int:
        return max(engine.n_failed for engine in self.engines)

    @cached_property
    def deterministics(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Maps rows of θ to the constants and deterministics that θ alone settles."""
        return self.prior.deterministics_of(self.parameters)

    def spendable(self, budget: int) -> int:
        """What a method may ask for in all, leaving room for the checks on the simulators."""
        return budget - CHECK_COST

    def feeds(self, thetas: np.ndarray) -> np.ndarray:
        """For each term, the coordinates of θ that change its arguments among these points."""
        bases, p = thetas[:4], self.parameters.size
        owners, found = (
            np.repeat(range(len(self.terms)), self._arities),
            np.zeros((len(self.terms), p), bool),
        )
        before = [np.array(x) for x in self._arguments(bases)]
        for j in range(p):
            moved, low, high = bases.copy(), thetas[:, j].min(), thetas[:, j].max()
            moved[:, j] = np.where(bases[:, j] == high, low, high)
            for owner, old, new in zip(owners, before, self._arguments(moved), strict=True):
                found[owner, j] |= not np.array_equal(old, new, equal_nan=True)
        return found

    def new_seed(self) -> int:
        return int(self.rng.integers(2**62))

    @property
    def has_executor(self) -> bool:
        return any((self.executor or term.executor) is not None for term in self.terms)

    def batch_size(self, theta: np.ndarray) -> int:
        """Cutting a call of `simulate` at multiples of this many rows changes no result."""
        arguments = iter(self._arguments(theta[None]))
        pairs = zip(self.engines, self._arities, strict=True)
        return math.lcm(*(e.batch_size([next(arguments) for _ in range(k)]) for e, k in pairs))

    def simulate(self, thetas: np.ndarray, seed: int, start: int = 0) -> np.ndarray:
        """One summary for each row of `thetas`, not finite where the simulation failed.

        With `start`, they continue a call with the same seed that had that many rows.
        """
        width, batch_size = (
            sum(x.size for x in self._arguments(thetas[:1])),
            self.batch_size(thetas[0]),
        )
        rows = batch_size * max(1, _ARGUMENT_NUMBERS // max(width, 1) // batch_size)
        pieces = [(thetas[i : i + rows], start + i) for i in range(0, len(thetas), rows)]
        results = [self._run(x, len(x), (seed, 0), first) for x, first in pieces]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        """n summaries at one θ. The same seed gives common random numbers at every θ."""
        return self._run(theta[None], n, (seed,))

    def _run(self, thetas: np.ndarray, n: int, labels: tuple, start: int = 0) -> np.ndarray:
        arguments, results = iter(self._arguments(thetas)), []
        with one_blas_thread():
            for term, engine, arity in zip(self.terms, self.engines, self._arities, strict=True):
                params = [next(arguments) for _ in range(arity)]
                runs = [(derive_seed(term.name, *map(int, labels)) + start, int(n))]
                results.append(engine.simulate(params, runs, self.executor or term.executor))
        return results[0] if len(results) == 1 else np.hstack(results)

    @contextmanager
    def working(self, description: str, total: int | None, progressbar: bool) -> Iterator[None]:
        """Run a method: count its simulations on a progress bar, with BLAS on one thread."""
        with progress(description, total, progressbar) as advance, one_blas_thread():
            self.engines[0].progress = advance
            try:
                yield
            finally:
                self.engines[0].progress = None
