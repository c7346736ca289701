"""Summaries of resampled data, after a test that resampling suits the model."""

from typing import Any

import numpy as np

from pymc_synlik.methods.run import Run
from pymc_synlik.model.ideal import normal_simulator
from pymc_synlik.numerics import bootstrap
from pymc_synlik.numerics.options import whole_number
from pymc_synlik.numerics.spread import plain_sd, reciprocal, successes
from pymc_synlik.simulation.data import FAILED
from pymc_synlik.simulation.engine import Engine
from pymc_synlik.simulation.errors import CallFailed
from pymc_synlik.simulation.rows import count_rows, numeric_columns, take_rows

# On data from the model, the bootstrap's sd must lie within these multiples of the true one. It is
# low by nature for a heavy-tailed statistic.
_LEAST_RATIO, _MOST_RATIO = 0.3, 1.6
_TRIALS, _TRIAL_SIZE = 9, 300
_BATCH_NUMBERS = 2**20


def choose_block(engine: Engine, block_length: int | None, instead: str) -> int:
    """The block length for a term's data. If they cannot be resampled, the error adds `instead`."""
    recipe, data = engine.pipeline.recipe, engine.pipeline.data
    has_no_data = recipe.simulator is normal_simulator or recipe.form.are_new_statistics(
        engine.data
    )
    if recipe.summary is None or has_no_data:
        raise ValueError(
            f"{engine.name}: its data are its statistics, so they cannot be resampled. Give the "
            f"term the data, a summary and a simulator, or {instead}."
        )
    if (n := count_rows(data) or 0) < 10:
        raise ValueError(
            f"{engine.name}: the observed data have {n} rows, and a bootstrap needs at least 10 "
            f"rows. Pass them as an array, a list or a table, with their summary, or {instead}."
        )
    if block_length is not None:
        if whole_number("block_length", block_length) > n // 2:
            raise ValueError(f"block_length is {block_length}. Expected at most half of {n} rows.")
        return int(block_length)
    numbers = numeric_columns(data)
    steps = np.diff(numbers, axis=0)
    is_sorted = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)
    if is_sorted.any() or not numbers.size:
        raise ValueError(
            f"The observed rows {'are sorted' if numbers.size else 'hold no numbers'}, so their "
            "order cannot show whether they depend on each other. For independent draws, pass "
            "block_length=1."
        )
    return bootstrap.block_length(numbers)


def bootstrap_summaries(run: Run, blocks: list[int], theta: np.ndarray, count: int) -> np.ndarray:
    """`count` summaries of the resampled observed rows. The bootstrap is first tried at `theta`."""
    problem, rng = run.problem, run.rng
    noise = plain_sd(successes(run.replicate(theta, _TRIAL_SIZE, run.new_seed())))
    run.budget.spend(_TRIALS)
    columns = []
    for engine, block, part, params in zip(
        problem.engines, blocks, problem.slices, problem.arguments(theta[None]), strict=True
    ):
        trials = (engine.pipeline.data_set(params, run.new_seed()) for _ in range(_TRIALS))
        sds = [
            plain_sd(successes(resampled(engine, y, block, _TRIAL_SIZE, rng)))
            for y in trials
            if y is not FAILED and count_rows(y)
        ]
        if sds:
            _refuse_misleading(engine, np.median(sds, axis=0) * reciprocal(noise[part]))
        columns.append(resampled(engine, engine.pipeline.data, block, count, rng))
    return np.hstack(columns)


def resampled(
    engine: Engine, data: Any, block: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The statistics of `count` bootstrap samples of the rows of `data`."""
    statistics, n = engine.pipeline.statistics, count_rows(data) or 0
    is_array = engine.pipeline.recipe.form.as_arrays
    most, rows = max(_BATCH_NUMBERS // (data.size if is_array else n), 1), []
    try:
        for start in range(0, count, most):
            picks = bootstrap.resampled_rows(n, block, min(most, count - start), rng)
            samples = (take_rows(data, positions) for positions in picks)
            rows.append(statistics(data[picks]) if is_array else statistics.of_each(samples))
    except CallFailed as failure:
        raise ValueError(
            f"{engine.name}: on resampled rows of the data, the summary raised "
            f"{failure.__cause__!r}. A bootstrap needs one independent unit in each row."
        ) from failure.__cause__
    return np.concatenate(rows)


def _refuse_misleading(engine: Engine, ratios: np.ndarray) -> None:
    for name, ratio in zip(engine.names, ratios, strict=True):
        if not _LEAST_RATIO < ratio < _MOST_RATIO:
            raise ValueError(
                f"{engine.name}: on data from the model, resampling the rows gives '{name}' "
                f"{ratio:.2g} times its true sd, so a bootstrap would mislead. Covariates, a trend "
                "or long dependence do that. Set block_length, or use a robust term."
            )
