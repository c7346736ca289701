"""What a variable's transform says of its support, beyond what its distribution does."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable


def transform_name(model: pm.Model, rv: Variable) -> str | None:
    return getattr(model.rvs_to_transforms[rv], "name", None)


def cuts_support(model: pm.Model, rv: Variable) -> bool:
    """Whether it has a transform of the user's, which forward draws know nothing of."""
    usual = getattr(_default_transform(rv.owner.op, rv), "name", None)
    return transform_name(model, rv) not in (None, usual)


def in_range(model: pm.Model, rv: Variable) -> Variable:
    """A potential that rules out the values that the variable's transform cannot give."""
    forward = model.rvs_to_transforms[rv].forward(rv, *rv.owner.inputs)
    return pt.switch(pt.isnan(forward).any(), -np.inf, 0.0).copy(f"the transform of {rv.name}")


def one_turn(model: pm.Model, value_vars: Sequence[Variable]) -> list[Variable]:
    """Potentials that keep angles to one turn. On the whole line their density is improper."""
    angles = [x for x in value_vars if transform_name(model, model.values_to_rvs[x]) == "circular"]
    return [pt.switch((abs(x) > np.pi).any(), -np.inf, 0.0) for x in angles]
