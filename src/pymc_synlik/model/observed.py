"""Turn a user's observed data into the value of a term's variable, and keep their gaps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.pytensorf import extract_obs_data, intX
from pytensor.graph import Variable, ancestors, graph_replace
from pytensor.tensor import TensorVariable

from pymc_synlik.model.graphs import evaluate
from pymc_synlik.model.ops import wide
from pymc_synlik.simulation.calls import Calls
from pymc_synlik.simulation.data import FAILED, as_numbers, is_numbers, widen
from pymc_synlik.simulation.data_form import Size, choose_form
from pymc_synlik.simulation.errors import DeclarationError, SimulatorError
from pymc_synlik.simulation.forms import ReadySummary
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import derive_seed
from pymc_synlik.simulation.simulators import Simulator
from pymc_synlik.simulation.statistics import Statistics

_TRIALS = 3


def observed_tensor(name: str, observed: Any) -> tuple[TensorVariable, np.ndarray]:
    """An observed array as a tensor, and its present values."""
    if isinstance(observed, Variable):
        data, values = wide(observed), widen(np.array(extract_obs_data(observed)))
    else:
        values = as_numbers(observed, f"{name}: observed")
        if values.dtype.kind == "i" and not np.array_equal(intX(values), values):
            values = values.astype(float)  # PyMC would wrap them to its short integers.
        data = pt.constant(values.copy(), dtype=values.dtype)
    if np.isnan(values).all():
        raise ValueError(f"{name}: observed holds no numbers. Expected the observed data set.")
    return data, values


def read_observed(
    recipe: Recipe,
    observed: Any,
    params: Sequence[Variable],
    dims: str | Sequence[str | None] | None = None,
) -> tuple[Recipe, TensorVariable, np.ndarray]:
    """The recipe with the form of its data, and the variable's value as a tensor and an array."""
    name, summary, is_tensor = recipe.name, recipe.summary, isinstance(observed, Variable)
    if observed is None:
        raise ValueError(f"{name}: observed is None. Expected the observed data set.")
    needs_array = isinstance(summary, ReadySummary) or (
        summary is None and not isinstance(observed, dict)
    )
    if is_tensor or needs_array or (is_numbers(observed) and np.size(observed)):
        _, values = observed_tensor(name, observed)
    form = choose_form(
        values if is_tensor else observed,
        summary,
        is_ragged=recipe.ragged,
        must_hold_data=is_tensor or (dims is not None and not recipe.ragged),
        try_simulator=lambda size: _one_simulation(recipe, params, size),
        summarise=lambda data, is_array: Statistics(name, summary, data, is_array).observed,
    )
    if form.statistics is None:
        form = replace(form, coords=_coords(dims))
        return replace(recipe, form=form), *observed_tensor(name, observed)
    return replace(recipe, form=form), pt.constant(form.statistics.copy()), form.statistics


def _coords(dims: str | Sequence[str | None] | None) -> tuple[pd.Index | None, ...]:
    known = pm.modelcontext(None).coords
    labels = [known.get(dim) for dim in ([dims] if isinstance(dims, str) else dims or ())]
    return tuple(None if x is None else pd.Index(x) for x in labels)


def _one_simulation(recipe: Recipe, params: Sequence[Variable], size: Size) -> Any:
    """What the simulator returns at the centre of the prior, or None if it fails there."""
    calls = Calls(recipe, Simulator(recipe.name, recipe.simulator, size))
    arguments = [x[None] for x in evaluate(_at_support_points(params))]
    try:
        y = calls.first_success(arguments, derive_seed(recipe.name, "form"), attempts=_TRIALS)
    except (SimulatorError, DeclarationError):  # If that recurs in a fit, it is reported then.
        return None
    return None if y is FAILED else y


def _at_support_points(graphs: Sequence[Variable]) -> list[Variable]:
    """`graphs` with each of the model's random variables at the point where PyMC starts it."""
    rvs = pm.modelcontext(None).root.basic_RVs
    parents = [x for x in ancestors(graphs, blockers=rvs) if x in rvs]
    if not parents:
        return list(graphs)
    points = {rv: rv.type.filter_variable(support_point(rv)) for rv in parents}
    return _at_support_points(graph_replace(list(graphs), points, strict=False))


def with_nan_for_gaps(name: str, values: np.ma.MaskedArray, dtype: str) -> np.ndarray:
    """New data for a tensor that a term reads. PyTensor would drop a mask, and keep what it hid."""
    if np.dtype(dtype).kind != "f":
        raise ValueError(
            f"The new values for {name} have gaps, but it holds integers, which cannot be NaN. "
            "Declare it with floats, as in pm.Data(name, values.astype(float))."
        )
    return np.ma.filled(values.astype(dtype), np.nan)
