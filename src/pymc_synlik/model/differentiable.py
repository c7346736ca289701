"""Simulators and summaries written in PyTensor, as NumPy functions and as graphs for NUTS."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph
from pytensor.tensor import TensorVariable

from pymc_synlik.model.graphs import NUMPY_MODE
from pymc_synlik.simulation.data import as_data_set
from pymc_synlik.simulation.forms import Batched, Differentiable, ReadySummary
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.statistics import parts_of

_log = logging.getLogger("pymc")
_running = threading.Lock()  # A PyTensor function keeps its inputs in itself while it runs.


@dataclass(frozen=True)
class Graph:
    """A function of tensors, traced once for one data set."""

    inputs: list[TensorVariable]
    outputs: list[TensorVariable]

    def __call__(self, *values: TensorVariable) -> list[TensorVariable]:
        """The outputs at `values`, any of which may have a leading batch axis."""
        return vectorize_graph(self.outputs, dict(zip(self.inputs, values, strict=True)))

    def on_batches(self) -> Callable[..., list[np.ndarray]]:
        """A NumPy function whose arguments all have a leading batch axis."""
        batches = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in self.inputs]
        function = pytensor.function(
            batches, self(*batches), mode=NUMPY_MODE, on_unused_input="ignore"
        )

        def call(*arrays: np.ndarray) -> list[np.ndarray]:
            return _one_at_a_time(function, arrays)

        return call


def _one_at_a_time(function: Callable, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    with _running:
        return function(*arrays)


def trace_simulator(
    name: str, simulator: Differentiable, params: Sequence[TensorVariable]
) -> Graph:
    inputs = [pt.tensor(dtype="float64", shape=simulator.noise_shape), *(p.type() for p in params)]
    try:
        return Graph(inputs, [pt.as_tensor(simulator.fn(*inputs)).astype("float64")])
    except Exception as error:
        error.add_note(
            f"{name}: the simulator is marked sl.differentiable, so it is called once, as "
            f"fn(noise, *params) on {len(inputs)} PyTensor variables, and must return one."
        )
        raise


def as_batched_simulator(graph: Graph, noise_shape: tuple[int, ...]) -> Batched:
    function = graph.on_batches()

    def simulate(rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        *params, size = arguments
        return function(rng.standard_normal((size[0], *noise_shape)), *params)[0]

    return Batched(simulate)


def trace_summary(summary: Any, data: np.ndarray) -> tuple[Graph | None, Any]:
    """The summary's graph, if it accepts tensors, and a form of it for the engine."""
    y = pt.tensor(dtype="float64", shape=as_data_set(data).shape)
    if summary is None:
        return Graph([y], [y.ravel()]), None
    if isinstance(summary, ReadySummary):
        return None, summary
    is_batched = isinstance(summary, Batched)
    try:
        parts = parts_of(summary(y[None] if is_batched else y))
        outputs = [pt.as_tensor(part[0] if is_batched else part) for part in parts.values()]
    except Exception:  # A summary written in NumPy fails on tensors in many ways.
        return None, summary
    graph, keys = Graph([y], outputs), list(parts)
    function = graph.on_batches()
    return graph, Batched(lambda batch: dict(zip(keys, function(batch.astype(float)), strict=True)))


@dataclass(frozen=True)
class Gradients:
    """The simulated summaries as a graph that NUTS can differentiate."""

    simulator: Graph
    summary: Graph
    noise_shape: tuple[int, ...]
    batch_size: int  # The graph must cut its noise where the engine cuts its batches.

    def __call__(self, noise: TensorVariable, params: Sequence[Variable]) -> TensorVariable:
        (data,) = self.simulator(noise, *params)
        m, shape = noise.type.shape[0], self.summary.inputs[0].type.shape
        parts = self.summary(pt.specify_shape(data.reshape((m, *shape)), (m, *shape)))
        return pt.concatenate([part.reshape((m, -1)) for part in parts], axis=1)


def trace(
    recipe: Recipe,
    simulator: Differentiable,
    params: Sequence[TensorVariable],
    data: np.ndarray,
    obstacles: dict[str, bool],
) -> tuple[Recipe, Gradients | None]:
    """A recipe that the engine can run, and the graph for NUTS if nothing stands in its way."""
    graph = trace_simulator(recipe.name, simulator, params)
    summary_graph, summary = trace_summary(recipe.summary, data)
    recipe = replace(
        recipe, simulator=as_batched_simulator(graph, simulator.noise_shape), summary=summary
    )
    obstacles = obstacles | {
        "a summary that does not accept tensors": summary_graph is None,
        "gaps in the data": bool(np.isnan(data).any()),
        "given, catch or timeout": bool(recipe.given or recipe.catch or recipe.timeout),
    }
    if summary_graph is None or any(obstacles.values()):
        _log.warning(
            "%s: the simulator is differentiable, but NUTS cannot be used with %s. pm.sample() "
            "will use the gradient-free step, which gives the same posterior.",
            recipe.name,
            " or ".join(name for name, stands in obstacles.items() if stands),
        )
        return recipe, None
    size = recipe.batch_size or max(2**22 // (data.size + math.prod(simulator.noise_shape)), 1)
    return replace(recipe, batch_size=size), Gradients(
        graph, summary_graph, simulator.noise_shape, size
    )
