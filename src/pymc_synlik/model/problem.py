"""The one reader: a PyMC model as a prior, a parameter vector and a way to simulate summaries."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pymc as pm
from pymc.pytensorf import find_rng_nodes

from pymc_synlik.model.feeds import feeds
from pymc_synlik.model.graphs import depends_on, evaluate, over_rows
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.prior import Prior
from pymc_synlik.model.rv import refuse_potentials_on_noise, simulator_rvs
from pymc_synlik.numerics.threads import one_blas_thread
from pymc_synlik.simulation.dispatch import check_executor
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.recipe import NoSimulator
from pymc_synlik.simulation.seeds import derive_seed
from pymc_synlik.simulation.statistics import element_labels
from pymc_synlik.simulation.table import Stream
from pymc_synlik.simulation.table_formats import element_names

# The simulators' arguments are computed for this many numbers at a time.
_ARGUMENT_NUMBERS = 2**23
# A table records an argument of up to this many numbers. A longer one is data, such as a covariate.
_RECORDED_NUMBERS = 64


class Problem:
    """What every method needs of a model. With several terms, one simulation runs each of them.

    With `raw`, simulations give the flattened data sets in place of their summaries. A `summary`
    replaces the terms' own. `Engine` explains `has_own_covariance`, and `Prior` `with_gamma`.
    Methods simulate through a `Run`, which keeps their budget.

    Attributes
    ----------
    prior : Prior
    parameters : Layout
        The free variables that feed a simulator. θ is a vector of them, on the user's scale.
    positions : ndarray
        Where θ lies in a point of the prior.
    data : list of ndarray
        The present value of each term's variable.
    """

    def __init__(
        self,
        model: pm.Model | None = None,
        executor: Executor | None = None,
        *,
        raw: bool = False,
        summary: ReadySummary | None = None,
        has_own_covariance: bool = False,
        with_gamma: bool = False,
    ) -> None:
        check_executor(executor)
        self.model = model = pm.modelcontext(model)
        self.rvs = rvs = simulator_rvs(model)
        if not rvs:
            raise ValueError("The model has no simulator. Declare one with sl.SyntheticLikelihood.")
        refuse_potentials_on_noise(model)
        self.executor, self.is_raw, self.prior = executor, raw, Prior(model, with_gamma)
        self.terms = [rv.owner.op.term for rv in rvs]
        self.data = evaluate([model.rvs_to_values[rv] for rv in rvs])
        self.recipes = [
            replace(t.recipe, summary=summary) if summary else t.recipe for t in self.terms
        ]
        self._has_own_covariance = has_own_covariance
        self._read_parameters()

    @cached_property
    def engines(self) -> list[Engine]:
        pairs = zip(self.recipes, self.data, strict=True)
        return [Engine(recipe, x, self.is_raw, self._has_own_covariance) for recipe, x in pairs]

    @cached_property
    def names(self) -> list[str]:
        """The statistics, as ``term:statistic`` if there are several terms."""
        if len(self.engines) == 1:
            return list(self.engines[0].names)
        return [f"{engine.name}:{name}" for engine in self.engines for name in engine.names]

    @cached_property
    def observed(self) -> np.ndarray:
        return np.concatenate([engine.observed for engine in self.engines])

    @cached_property
    def slices(self) -> list[slice]:
        """Each term's columns in a simulated row."""
        return _slices([engine.pipeline.width for engine in self.engines])

    def _read_parameters(self) -> None:
        prior, params = self.prior, [list(rv.owner.op.dist_params(rv.owner)) for rv in self.rvs]
        graphs = prior.in_terms_of_inputs([x for group in params for x in group])
        if find_rng_nodes(graphs):
            raise ValueError(
                "A simulator's argument is drawn from a .dist() that is no variable of the model, "
                "so every simulation would get one and the same draw. Declare it with a name, draw "
                "it inside the simulator, or give pm.do a fixed value."
            )
        self.inputs = [x for x in prior.inputs if any(depends_on(graph, [x]) for graph in graphs)]
        shapes = dict(zip(prior.layout.names, prior.layout.shapes, strict=True))
        self.parameters = Layout.of(self.inputs, shapes)
        self.positions = prior.layout.positions(self.parameters.names)
        self._all_arguments = over_rows(self.parameters, self.inputs, graphs)
        self._argument_slices = _slices([len(group) for group in params])

    @cached_property
    def deterministics(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Maps rows of θ to the constants and deterministics that θ alone settles."""
        return self.prior.deterministics_of(self.parameters)

    @cached_property
    def gammas(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Maps points of a prior `with_gamma` to the γ of each robust term."""
        extras = [rv.owner.op.split(rv.owner.inputs)[0] for rv in self.rvs]
        graphs = self.prior.in_terms_of_inputs([x["gamma"] for x in extras if "gamma" in x])
        return over_rows(self.prior.layout, self.prior.inputs, graphs)

    @cached_property
    def column_names(self) -> list[str]:
        """The labels of a simulated row, as a table has them."""
        return element_names(self.slices[-1].stop) if self.is_raw else self.names

    @property
    def has_simulators(self) -> bool:
        return not any(isinstance(term.recipe.simulator, NoSimulator) for term in self.terms)

    @property
    def has_executor(self) -> bool:
        return any((self.executor or term.executor) is not None for term in self.terms)

    def arguments(self, thetas: np.ndarray) -> list[list[np.ndarray]]:
        """For each term, its simulator's arguments. One that θ does not move has a single row."""
        values = self._all_arguments(thetas)
        return [values[part] for part in self._argument_slices]

    def argument_columns(self, thetas: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The arguments that a table records, as labels and a matrix."""
        blocks = []
        for piece in self._pieces(thetas):
            labels, columns = [], [np.empty((len(piece), 0))]
            for term, values in zip(self.terms, self.arguments(piece), strict=True):
                for label, x in zip(term.recipe.labels, values, strict=True):
                    if x[0].size <= _RECORDED_NUMBERS:
                        labels += element_labels(f"{term.name}:{label}", x.shape[1:])
                        columns.append(
                            np.broadcast_to(x.reshape(len(x), -1), (len(piece), x[0].size))
                        )
            blocks.append(np.hstack(columns))
        return labels, np.concatenate(blocks)

    def feeds(self, thetas: np.ndarray) -> np.ndarray:
        """For each term, the coordinates of θ that change its arguments among these points."""

        def flat_arguments(points: np.ndarray) -> list[np.ndarray]:
            return [np.concatenate([[], *map(np.ravel, x)]) for x in self.arguments(points)]

        return feeds(flat_arguments, thetas)

    def batch_sizes(self, theta: np.ndarray) -> tuple[int, ...]:
        """For each term, how many rows share a call. Cuts at common multiples change no result."""
        pairs = zip(self.engines, self.arguments(theta[None]), strict=True)
        return tuple(engine.batch_size(params) for engine, params in pairs)

    def count_failed(self, rows: np.ndarray) -> int:
        """Of simulated `rows`, in the term that failed most often."""
        pairs = zip(self.engines, self.slices, strict=True)
        return max(engine.pipeline.count_failed(rows[:, part]) for engine, part in pairs)

    def simulate(self, thetas: np.ndarray, seed: int, start: int = 0) -> np.ndarray:
        """One summary for each row of `thetas`, not finite where the simulation failed.

        With `start`, they continue a call with the same seed that had that many rows.
        """
        results = []
        for piece in self._pieces(thetas):
            results.append(self._run(piece, len(piece), seed, start, is_replicate=False))
            start += len(piece)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def replicate(self, theta: np.ndarray, n: int, seed: int) -> np.ndarray:
        """n summaries at one θ. The same seed gives common random numbers at every θ."""
        return self._run(theta[None], n, seed, 0, is_replicate=True)

    def repeat_call(self, term: int, thetas: np.ndarray, stream: Stream, start: int) -> np.ndarray:
        """One term's columns for one call that `stream` made, whatever `catch` is now."""
        assert stream.seed is not None
        first = _first_seed(self.terms[term].name, stream.seed, stream.is_replicate) + start
        params = self.arguments(thetas)[term]
        with one_blas_thread():
            return self.engines[term].pipeline.in_one_call(params, [(first, len(thetas))])

    def _pieces(self, thetas: np.ndarray) -> list[np.ndarray]:
        """`thetas` cut between calls, so that the arguments of one piece fit in memory."""
        if len(thetas) == 1:
            return [thetas]
        width = sum(x.size for x in self._all_arguments(thetas[:1]))
        unit = math.lcm(*self.batch_sizes(thetas[0]))
        rows = unit * max(1, _ARGUMENT_NUMBERS // max(width, 1) // unit)
        return [thetas[i : i + rows] for i in range(0, len(thetas), rows)]

    def _run(
        self, thetas: np.ndarray, n: int, seed: int, start: int, is_replicate: bool
    ) -> np.ndarray:
        results = []
        with one_blas_thread():
            for term, engine, params in zip(
                self.terms, self.engines, self.arguments(thetas), strict=True
            ):
                runs = [(_first_seed(term.name, seed, is_replicate) + start, int(n))]
                results.append(engine.simulate(params, runs, self.executor or term.executor))
        return results[0] if len(results) == 1 else np.hstack(results)


def _first_seed(term: str, seed: int, is_replicate: bool) -> int:
    return derive_seed(term, int(seed)) if is_replicate else derive_seed(term, int(seed), 0)


def _slices(lengths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(lengths)])]
