"""Fit an estimator once, on simulations at a point that the user names."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, graph_replace

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.model.graphs import evaluate
from pymc_synlik.numerics.spread import successes
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.seeds import derive_seed


def pilot_size(d: int) -> int:
    """Enough simulations that the error of a d × d correlation matrix does little harm."""
    return max(2000, 50 * d)


def fit_on_pilot(
    estimator: Estimator,
    pilot: Mapping[str, Any] | None,
    engine: Engine,
    params: Sequence[Variable],
    executor: Executor | None,
) -> Estimator:
    """The estimator ready for use. The pilot's seed is fixed, so a model is the same every time."""
    if not estimator.needs_pilot:
        if pilot is not None:
            raise ValueError(f"{engine.name}: {estimator!r} has no use for a pilot. Leave it out.")
        return estimator
    free = pm.modelcontext(None).free_RVs
    parents = [x for x in ancestors(params, blockers=free) if x in free]
    if not hasattr(pilot, "keys") or pilot is None or any(x.name not in pilot for x in parents):
        example = ", ".join(f"'{x.name}': ..." for x in parents)
        raise ValueError(
            f"{engine.name}: {estimator!r} is fitted on simulations at one point near the "
            f"posterior, such as an estimate from sl.minimum_distance. Pass pilot={{{example}}}."
        )
    point = {
        x: x.type.filter_variable(pt.constant(np.asarray(pilot[x.name], x.dtype))) for x in parents
    }
    values = evaluate(graph_replace(list(params), point, strict=False)) if params else []
    runs = [(derive_seed(engine.name, "pilot"), pilot_size(len(engine.names)))]
    return estimator.fit(successes(engine.simulate([v[None] for v in values], runs, executor)))
