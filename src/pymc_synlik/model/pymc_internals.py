"""Every use of the private parts of PyMC and PyTensor.

Each has a test in ``test_pymc_internals.py`` that says what was assumed, should they change.
"""

import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.model.core import BaseModel
from pymc.model.transform import conditioning
from pymc.printing import str_for_dist
from pymc.pytensorf import convert_observed_data
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pytensor.graph import FunctionGraph, Variable
from rich.progress import TextColumn
from rich.table import Column

# Decorators that give an Op its log density and its starting value.
register_log_density = _logprob.register
register_support_point = _support_point.register


def usual_transform_name(rv: Variable) -> str | None:
    """The name of the transform that PyMC would give this variable by itself."""
    return getattr(_default_transform(rv.owner.op, rv), "name", None)


class NamedRandomVariable(SymbolicRandomVariable):
    """A random variable that PyMC prints as ``shown_as(...)``."""

    shown_as: str

    @property
    def _print_name(self) -> tuple[str, str]:
        return self.shown_as, f"\\operatorname{{{self.shown_as}}}"


def print_as_distribution(rv: Variable) -> None:
    """Give `rv` the text and LaTeX forms that PyMC gives to its own distributions."""
    rv.str_repr = MethodType(str_for_dist, rv)
    rv._repr_latex_ = MethodType(partial(str_for_dist, formatting="latex"), rv)


class StepThatCounts(BlockedStep):
    """A step that exports no state, and shows its ``total_simulations`` on the progress bar."""

    _state_class = StepMethodState

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list, dict]:
        column = TextColumn(
            "{task.fields[total_simulations]:,}", table_column=Column("Simulations", ratio=1)
        )
        return [column], {"total_simulations": [0] * n_chains}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable[[dict], dict[str, Any]]]:
        return (lambda stats: {"total_simulations": stats["total_simulations"]},)


def without_starting_values(model: pm.Model) -> pm.Model:
    """A shallow copy that PyMC can clone. It refuses one with starting values, as `copy` would."""
    plain = object.__new__(type(model))
    vars(plain).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.free_RVs))
    return plain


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


def convert_gaps_in_set_data(
    convert: Callable[[pm.Model, str, np.ma.MaskedArray], np.ndarray],
) -> None:
    """Have `pm.set_data` store ``convert(model, name, values)`` where the values have gaps.

    PyMC turns NaN into a mask, and offers no hook between that and the shared variable.
    """
    set_data = BaseModel.set_data

    @wraps(set_data)
    def set_data_with_gaps(model: pm.Model, name: str, values: Any, *args: Any, **kw: Any) -> None:
        masked = convert_observed_data(np.array(values) if isinstance(values, list) else values)
        stored = convert(model, name, masked) if np.ma.is_masked(masked) else None
        set_data(model, name, values if stored is None else stored, *args, **kw)
        if stored is not None:
            model[name].set_value(stored)

    BaseModel.set_data = set_data_with_gaps
