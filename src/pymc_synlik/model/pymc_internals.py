"""Where PyMC offers no public hook. Each of these has a test that fails if PyMC changes."""

import traceback
from collections.abc import Callable

import pymc as pm
from pymc.model.transform import conditioning
from pymc.sampling.mcmc import assign_step_methods
from pytensor.graph import FunctionGraph


def model_being_sampled() -> pm.Model | None:
    """The model for whose variables `pm.sample` is choosing steps, or else the one in context.

    PyMC asks a step's competence with the variable alone, and `pm.sample(model=...)` does not
    enter the model's context.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is assign_step_methods.__code__:
            return frame.f_locals["model"]
    return pm.Model.get_context(error_if_none=False)


def rewrite_after_observe(rewrite: Callable[[FunctionGraph], None]) -> None:
    """Have `pm.observe` and `pm.do` apply `rewrite` to the graph of the model that they return."""
    build = conditioning.model_from_fgraph

    def rewrite_and_build(fgraph: FunctionGraph, mutate_fgraph: bool = False) -> pm.Model:
        rewrite(fgraph)
        return build(fgraph, mutate_fgraph)

    conditioning.model_from_fgraph = rewrite_and_build
