"""The random variable behind every kind of term, and how it joins a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import ModelObservedRV
from pytensor.graph import Apply, FunctionGraph, Variable, ancestors
from pytensor.tensor import TensorLike, TensorVariable

from pymc_synlik.model.observed import with_nan_for_gaps
from pymc_synlik.model.ops import ObservedSummary, SimulatedData, SimulatedSummaries, wide
from pymc_synlik.model.pymc_internals import (
    NamedRandomVariable,
    convert_gaps_in_set_data,
    print_as_distribution,
    register_support_point,
    rewrite_after_observe,
)
from pymc_synlik.model.term import Term
from pymc_synlik.numerics.options import one_of
from pymc_synlik.simulation.data import as_numbers


class SimulatorRV(NamedRandomVariable):
    """A simulated data set, with the inputs ``rng, data, *extras, *params``.

    The observed data are an input because they give the shape and the gaps. Where no array can hold
    them, their statistics stand in, here and in draws. The extras are what the log density needs
    besides; predictive draws ignore them.
    """

    default_output = 1
    term: Term
    extra_names: tuple[str, ...]

    @classmethod
    def observe(
        cls,
        term: Term,
        data: TensorVariable,
        extras: dict[str, TensorVariable],
        params: list[TensorVariable],
        dims: str | Sequence[str] | None,
    ) -> TensorVariable:
        """Add the variable to the model. A tensor for `data` keeps PyMC from imputing gaps."""
        inputs = [pt.random.shared_rng(seed=None), data, *extras.values(), *params]
        rng, like, *rest = inner = [x.type() for x in inputs]
        next_rng, noise = pt.random.normal(rng=rng, dtype="float64", return_next_rng=True)
        draw = SimulatedData(term)(like, noise, *rest[len(extras) :])
        op = cls(inputs=inner, outputs=[next_rng, draw], ndim_supp=data.ndim)
        op.term, op.extra_names = term, tuple(extras)
        if term.recipe.form.statistics is not None:
            dims = statistic_dim(term.name, term.engine(term.recipe.form.statistics).names)
        if isinstance(dims, str):
            dims = [dims]
        names = None if dims is None else tuple(dims)
        rv = pm.modelcontext(None).register_rv(op(*inputs), term.name, observed=data, dims=names)
        print_as_distribution(rv)
        return rv

    def split(self, inputs: Sequence[Variable]) -> tuple[dict[str, Variable], list[Variable]]:
        """The extras by name, and the simulator's parameters."""
        stop = 2 + len(self.extra_names)
        return dict(zip(self.extra_names, inputs[2:stop], strict=True)), list(inputs[stop:])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return {node.inputs[0]: node.outputs[0]}

    def dist_params(self, node: Apply) -> Sequence[Variable]:
        return self.split(node.inputs)[1]


@register_support_point(SimulatorRV)
def _start(op: SimulatorRV, rv: Variable, rng: Variable, data: Variable, *_: Any) -> Variable:
    return data


def _follow_new_data(fgraph: FunctionGraph) -> None:
    """Hand the data that `pm.observe` set to the Ops that read a term's data.

    PyMC replaces only the variable's value. Predictive draws would keep the old gaps, and
    `summaries_of` the old summary.
    """
    for observed in [node for node in fgraph.toposort() if isinstance(node.op, ModelObservedRV)]:
        rv, new = observed.inputs
        if not isinstance(rv.owner.op, SimulatorRV) or (old := rv.owner.inputs[1]) is new:
            continue
        if isinstance(new, pt.TensorConstant) and np.ma.is_masked(new.data):
            new = new.type.filter_variable(with_nan_for_gaps(observed.op.name, new.data, new.dtype))
            fgraph.change_node_input(observed, 1, new)
        for node in fgraph.toposort():
            reads_data = isinstance(node.op, ObservedSummary | SimulatedSummaries)
            if reads_data and node.op.term is rv.owner.op.term and node.inputs[0] is old:
                fgraph.replace(node.out, node.op(new, *node.inputs[1:]))
        fgraph.change_node_input(rv.owner, 1, new)


def _gaps_as_nan(model: pm.Model, name: str, values: np.ma.MaskedArray) -> np.ndarray:
    """What `pm.set_data` stores, when the new values have gaps."""
    inputs = [x for rv in simulator_rvs(model.root) for x in rv.owner.inputs]
    if model[name] not in ancestors(inputs, blockers=model.root.basic_RVs):
        return values
    return with_nan_for_gaps(name, values, model[name].dtype)


rewrite_after_observe(_follow_new_data)
convert_gaps_in_set_data(_gaps_as_nan)


def simulator_rvs(model: pm.Model) -> list[Variable]:
    """The model's observed variables that have a simulator."""
    return [rv for rv in model.observed_RVs if isinstance(rv.owner.op, SimulatorRV)]


def refuse_potentials_on_noise(model: pm.Model) -> None:
    """Our methods draw the simulations' noise themselves, so nothing else may weigh it."""
    terms = simulator_rvs(model)
    seeds = [rv.owner.op.split(rv.owner.inputs)[0].get("seed") for rv in terms]
    for x in model.potentials + [rv for rv in model.basic_RVs if rv not in terms + seeds]:
        if not set(seeds).isdisjoint(ancestors([x], blockers=terms)):
            raise ValueError(
                f"{x.name} depends on a term's simulations, which pymc-synlik's methods cannot "
                "follow. Sample this model with pm.sample(step=pm.Metropolis()) or pm.sample_smc()."
            )


def as_parameter(name: str, value: TensorLike) -> TensorVariable:
    """A model variable, a constant, or nested lists of them, as one tensor."""
    if isinstance(value, Variable):
        return wide(value)
    if isinstance(value, list | tuple) and _holds_variable(value):
        return pt.stack([as_parameter(name, item) for item in value])
    return wide(as_numbers(value, f"{name}: a parameter"))


def _holds_variable(items: Sequence) -> bool:
    return any(
        isinstance(item, Variable) or (isinstance(item, list | tuple) and _holds_variable(item))
        for item in items
    )


def parameter_labels(params: Sequence) -> tuple[str, ...]:
    names = [p.name if isinstance(p, Variable) else None for p in params]
    return tuple(
        name if name and names.count(name) == 1 else f"param{i + 1}" for i, name in enumerate(names)
    )


def check_robust(robust: str | None, prior: TensorVariable | None) -> None:
    one_of("robust", robust, (None, "mean", "variance"))
    if prior is not None and not (robust and isinstance(prior, Variable) and not prior.name):
        raise ValueError(
            f"gamma_prior is {prior!r} with robust={robust!r}. Expected robust='mean' or "
            "'variance', and an unregistered distribution such as pm.Laplace.dist(0, 1)."
        )


def declare_gamma(
    name: str, robust: str, prior: TensorVariable | None, statistics: list[str]
) -> TensorVariable:
    """The adjustment γ of a robust term, one element for each statistic."""
    model = pm.modelcontext(None)
    if prior is None:
        prior = pm.Laplace.dist(0, 0.5) if robust == "mean" else pm.Exponential.dist(scale=0.5)
    dim = statistic_dim(name, statistics)
    return model.register_rv(change_dist_size(prior, len(statistics)), f"{name}_gamma", dims=(dim,))


def statistic_dim(name: str, statistics: list[str]) -> str:
    """Give the model a dimension labelled by a term's statistics, and return its name."""
    model = pm.modelcontext(None)
    has_other_labels = model.coords.get("statistic", tuple(statistics)) != tuple(statistics)
    is_taken = has_other_labels or "statistic" in model.named_vars
    dim = f"{name}_statistic" if is_taken else "statistic"
    model.add_coord(dim, statistics)
    return dim
