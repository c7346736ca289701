"""What each free variable is to a model's simulators, read from the graph.

PyMC drops a variable's tag whenever it copies a model, so no role is kept there.
"""

from collections.abc import Sequence

import pymc as pm
from pymc.distributions.distribution import support_point
from pytensor.graph import Variable, ancestors

from pymc_synlik.model.graphs import depends_on
from pymc_synlik.model.rv import SimulatorRV, simulator_rvs


def seeded_terms(model: pm.Model) -> list[Variable]:
    """The terms whose likelihood is estimated from simulations."""
    return [rv for rv in simulator_rvs(model) if "seed" in rv.owner.op.extra_names]


def auxiliary_variables(model: pm.Model, with_gamma: bool = True) -> list[Variable]:
    """The free variables that only serve a term: its seed, and the γ of a robust one."""
    terms = [rv for rv in model.basic_RVs if isinstance(rv.owner.op, SimulatorRV)]
    extras = [rv.owner.op.split(rv.owner.inputs)[0] for rv in terms]
    names = ("seed", "gamma") if with_gamma else ("seed",)
    serving = {x.get(name) for x in extras for name in names}
    return [rv for rv in model.free_RVs if rv in serving]


def constants(model: pm.Model) -> dict[Variable, Variable]:
    """The free variables that are a `pm.DiracDelta`, each with its value."""
    found = {}
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, pm.DiracDelta):
            if any(depends_on(x, model.free_RVs) for x in rv.owner.inputs):
                raise ValueError(
                    f"{rv.name} is a DiracDelta at a value that other variables move, which no "
                    "sampler can follow. Declare it with pm.Deterministic."
                )
            found[rv] = rv.type.filter_variable(support_point(rv))
    return found


def pseudo_marginal_variables(model: pm.Model) -> list[Variable]:
    """The free variables that `pm.sample` should give to our step.

    They are the seeds, each γ, and whatever moves a simulator that NUTS cannot differentiate.
    The step also takes the constants, only to hold them still.
    """
    if not (terms := seeded_terms(model)):
        return []
    tensors = list(constants(model))
    for rv in terms:
        extras, params = rv.owner.op.split(rv.owner.inputs)
        suits_nuts = rv.owner.op.term.gradients is not None and all(
            x.dtype.startswith("float") for x in free_variables_moving(model, params)
        )
        tensors += [*extras.values(), *([] if suits_nuts else params)]
    claimed = free_variables_moving(model, tensors)
    return [rv for rv in model.free_RVs if rv in claimed]


def free_variables_moving(model: pm.Model, tensors: Sequence[Variable]) -> set[Variable]:
    """The free variables whose unconstrained values change `tensors`.

    That includes a parent that a transform reads, such as the upper limit of a uniform prior.
    """
    free = set(model.free_RVs)
    found = free.intersection(ancestors(tensors, blockers=model.basic_RVs))
    for rv in list(found):
        transform = model.rvs_to_transforms[rv]
        if transform is not None and not free.isdisjoint(ancestors(rv.owner.inputs)):
            constrained = transform.backward(model.rvs_to_values[rv], *rv.owner.inputs)
            found |= free_variables_moving(model, [constrained])
    return found
