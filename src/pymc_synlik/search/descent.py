"""Local minimisation: solve the objective's local model within a trust region, and repeat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_synlik.search.binding_function import N_HALVES, BindingFunction, Local, Stencil
from pymc_synlik.search.objectives import Model, Objective
from pymc_synlik.simulation.budget import OutOfBudget


@dataclass(frozen=True)
class Point:
    """Where a descent ended. `stencil` is at or near it, unless the budget ran out first."""

    local: Local
    value: float
    stencil: Stencil | None = None

    @property
    def theta(self) -> np.ndarray:
        return self.local.theta


def descend(
    binding: BindingFunction,
    objective: Objective,
    start: Local,
    free: np.ndarray | None = None,
    most_steps: int = 30,
    known: Sequence[Point] = (),
    stencil: Stencil | None = None,
) -> Point:
    """The local minimum below `start`, moving only the `free` coordinates.

    A descent that is about to reach one of the `known` minima ends there. A `stencil` at `start`
    spares making the first one.
    """
    box, n = binding.box, len(start.rows)
    free = (box.width > 0) & (True if free is None else free)
    here, value = start, objective(start)
    radius, achieved = 0.25, 0.0
    try:
        for _ in range(most_steps * (10 if binding.exact else 1) if value < np.inf else 0):
            # Slopes that just predicted well still hold, within a fraction of their own step.
            slack = 1 / 8 if abs(achieved - 1) < 0.05 else min(0.5 / np.sqrt(n), 1 / 8)
            if stencil is None or any(
                abs(here.theta - stencil.centre.theta) > slack * stencil.spans
            ):
                stencil = binding.stencil(here, free)
            reach = np.maximum(radius * box.width, box.discrete) * free
            model = objective.model(stencil, here)
            theta = best_step(binding, model, here.theta, here.theta - reach, here.theta + reach)
            length = np.abs(theta - here.theta)
            resolution = binding.steps * (1e-6 if binding.exact else 0.02 / np.sqrt(n))
            gain = value - model.value(theta - here.theta)
            if (length <= resolution).all() or not gain > 0:
                break
            for point in known:
                if point.value <= value and (abs(theta - point.theta) < binding.steps).all():
                    return point
            there = binding.at(theta, n)
            achieved = (value - objective(there)) / gain
            if achieved > 0:
                here, value = there, objective(there)
            elif not binding.exact and (length <= binding.steps / np.sqrt(n)).all():
                break  # A step within Monte Carlo error failed: b is rough at this scale.
            taken = float((length[free] / box.width[free]).max())
            # The parabola through both values has its minimum at 1 / (2 − achieved) of the step.
            radius = (
                max(2 * taken, radius) if achieved > 0.6 else taken * max(1 / (2 - achieved), 0.1)
            )
    except OutOfBudget:
        pass
    return Point(here, value, stencil)


def best_step(
    binding: BindingFunction, model: Model, theta: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The allowed point between `low` and `high` that is best by a model made at `theta`."""
    box = binding.box
    low, high = box.snap(low) - theta, box.snap(high) - theta
    step = model.solve(low, high)
    if box.discrete.any():
        low, high = (np.where(box.discrete, np.rint(step), limit) for limit in (low, high))
        step = model.solve(low, high)
    if not box.allows(box.snap(theta + step)[None])[0]:
        inside = Model(lambda s: model.value(s) if box.allows((theta + s)[None])[0] else np.inf)
        step = inside.solve(low, high)
    return box.snap(theta + step)


def value_error(objective: Objective, local: Local, other: Local | None = None) -> float:
    """The Monte Carlo error of the objective at a point, or of its excess over another point."""
    if len(local.rows) < 4:
        return 0.0
    pair = [(1, local)] if other is None else [(1, local), (-1, other)]
    with np.errstate(invalid="ignore"):
        shifts = sum(
            sign * (np.array([objective(x.half(r)) for r in range(N_HALVES)]) - objective(x))
            for sign, x in pair
        )
    shifts = np.asarray(shifts)[np.isfinite(shifts)]
    return float(np.sqrt(np.mean(shifts**2))) if len(shifts) else 0.0


def location_error(binding: BindingFunction, objective: Objective, point: Point) -> np.ndarray:
    """The Monte Carlo error of a minimiser: how far halves of the simulations would move it."""
    box, stencil = binding.box, point.stencil
    if binding.exact:
        return np.zeros(len(point.theta))
    if stencil is None:
        return np.full(len(point.theta), np.nan)
    limits = (box.low - point.theta, box.high - point.theta)
    try:
        models = [objective.model(stencil.half(r), point.local.half(r)) for r in range(N_HALVES)]
    except OutOfBudget:
        return np.full(len(point.theta), np.nan)
    return np.std([model.solve(*limits) for model in models], axis=0, ddof=1)
