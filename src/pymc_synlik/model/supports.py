"""A variable's support, from its transform or else from its density."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_synlik.model.pymc_internals import usual_transform_name


def transform_name(model: pm.Model, rv: Variable) -> str | None:
    return getattr(model.rvs_to_transforms[rv], "name", None)


def cuts_support(model: pm.Model, rv: Variable) -> bool:
    """Whether it has a transform of the user's, which forward draws know nothing of."""
    return transform_name(model, rv) not in (None, usual_transform_name(rv))


def in_range(model: pm.Model, rv: Variable) -> Variable:
    """A potential that rules out the values that the variable's transform cannot give."""
    forward = model.rvs_to_transforms[rv].forward(rv, *rv.owner.inputs)
    return pt.switch(pt.isnan(forward).any(), -np.inf, 0.0).copy(f"the transform of {rv.name}")


def one_turn(model: pm.Model, value_vars: Sequence[Variable]) -> list[Variable]:
    """Potentials that keep angles to one turn. On the whole line their density is improper."""
    angles = [x for x in value_vars if transform_name(model, model.values_to_rvs[x]) == "circular"]
    return [pt.switch((abs(x) > np.pi).any(), -np.inf, 0.0) for x in angles]


def ends_of_support(
    log_density: Callable[[np.ndarray], list[np.ndarray]],
    draws: np.ndarray,
    j: int,
    is_integer: bool,
) -> list[float]:
    """How far down and up coordinate j can go from the outermost `draws`, at a positive density."""
    ends = []
    for start, direction in ((draws[draws[:, j].argmin()], -1), (draws[draws[:, j].argmax()], 1)):
        # Strides that double bracket the end, and even ones then narrow the bracket.
        offsets = np.append(0, 2.0 ** np.arange(40)) * max(np.ptp(draws[:, j]), is_integer)
        for _ in range(12):
            points = np.tile(start, (len(offsets), 1))
            points[:, j] += direction * offsets
            if (is_inside := log_density(points)[0] > -np.inf).all():
                inside = np.inf
                break
            first_outside = max(int(is_inside.argmin()), 1)
            inside, outside = offsets[first_outside - 1], offsets[first_outside]
            if is_integer and outside - inside <= 1:
                break
            offsets = np.linspace(inside, outside, 17)
            offsets = np.rint(offsets) if is_integer else offsets
        ends.append(start[j] + direction * inside)
    return ends
