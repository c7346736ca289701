"""Find, in a few simulations, the mistakes that would give a wrong answer in silence."""

import logging

import numpy as np
import pandas as pd

from pymc_synlik.simulation.errors import CallFailed, DeclarationError
from pymc_synlik.simulation.forms import Batched
from pymc_synlik.simulation.pipeline import Pipeline
from pymc_synlik.simulation.simulators import Params

# The most simulations that `check_simulator` runs. Budgets set this many aside for each term.
CHECK_COST = 20
_FIRST_SIMULATIONS = 20

_log = logging.getLogger("pymc")

_USE_RNG = (
    "Draw all randomness from its first argument, rng, as in rng.normal(...): not from "
    "np.random or a seed of its own. For SciPy, pass random_state=rng."
)


def check_simulator(pipeline: Pipeline, params: Params, seed: int) -> int:
    """Try the simulator at the first rows of `params`. Returns how many simulations that took."""
    name, is_batched = pipeline.recipe.name, pipeline.simulator.is_batched
    shape = pipeline.simulator.size or ()
    # A batch as long as an axis of the data would hide a parameter broadcast along that axis.
    k = next((k for k in (2, 3) if k not in shape), 4) if is_batched else 1
    rows, runs = [p[np.arange(k) % len(p)] for p in params], [(seed, k)]
    first, second = pipeline(rows, runs), pipeline(rows, runs)
    both = np.isfinite(first) & np.isfinite(second)
    if not np.allclose(first[both], second[both], rtol=1e-9, atol=0):
        raise DeclarationError(f"{name}: the same rng gave two different simulations. {_USE_RNG}")
    if not is_batched or pipeline.recipe.isolates_calls or not both.all():
        return 2 * k
    if pipeline.simulator.as_array is None or pipeline.simulator.shapes != {shape}:
        return 2 * k
    try:
        with np.errstate(all="ignore"):
            _check_batch(pipeline, rows, seed, k)
    except CallFailed:
        pass  # An exception at these points proves no mistake. If it recurs, it is reported.
    return 5 * k


def _check_batch(pipeline: Pipeline, rows: Params, seed: int, k: int) -> None:
    """Each data set must follow its own row of parameters, and have a summary of its own."""
    name, statistics = pipeline.recipe.name, pipeline.statistics
    mixed, all_first, all_last = (
        pipeline.simulator.draw([p[part] for p in rows], [(seed, k)]).stack.copy()
        for part in (slice(None), slice(1), slice(-1, None))
    )
    if not len(mixed) == len(all_first) == len(all_last) == k:
        return  # Their shapes vary.
    # Counts can agree by chance. Real numbers cannot, unless the parameters have no effect.
    if (mixed == all_first).all() and (mixed[-1] != all_last[-1]).any() and (mixed[-1] % 1).any():
        raise DeclarationError(
            f"{name}: the simulator is marked sl.batched but uses only the first row of its "
            "parameters. Each data set has its own row: use theta[:, None]."
        )
    if isinstance(pipeline.recipe.summary, Batched):
        beside = statistics(np.concatenate([pipeline.data[None], mixed]))
        noise = 1e-9 * np.abs(beside).max(axis=0)
        if (np.abs(beside[0] - statistics.observed) > noise + 1e-12 * np.abs(beside).max()).any():
            raise DeclarationError(
                f"{name}: the summary is marked sl.batched, but a data set's statistics depend "
                "on the others in its batch. Reduce along the later axes, never along axis 0."
            )


class ShapeGuard:
    """Refuses a simulator whose first results all have one shape, and not the observed one.

    Such a simulator most likely ignores `size`, and its statistics then have the wrong noise.
    """

    def __init__(self, pipeline: Pipeline, is_off: bool) -> None:
        self._pipeline, self._is_off = pipeline, is_off or not pipeline.simulator.size
        self._seen: set[tuple[int, ...]] = set()

    def add(self, shapes: set[tuple[int, ...]], n_succeeded: int) -> None:
        if self._is_off:
            return
        self._seen |= shapes
        simulator = self._pipeline.simulator
        if len(self._seen) > 1 or any(x == simulator.size or 0 in x for x in self._seen):
            self._is_off = True
        elif self._seen and n_succeeded >= _FIRST_SIMULATIONS:
            error = simulator.wrong_shape(f"shape {min(self._seen)} every time")
            if not isinstance(self._pipeline.data, pd.DataFrame):
                raise error
            _log.warning(str(error))  # A table of fixed length is often meant.
            self._is_off = True


def no_noise(name: str) -> DeclarationError:
    return DeclarationError(
        f"{name}: the simulator never drew from rng, so its simulations do not show the noise "
        f"of the data. {_USE_RNG} A deterministic model needs observation noise added."
    )
