"""Summaries of resampled data, after a test that resampling suits the model."""

import numpy as np

from pymc_synlik.methods.run import Run
from pymc_synlik.model.ideal import normal_simulator
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics import bootstrap
from pymc_synlik.numerics.options import whole_number
from pymc_synlik.numerics.spread import plain_sd, reciprocal, successes
from pymc_synlik.simulation.data import as_data_set
from pymc_synlik.simulation.engine import Engine

# On data from the model, the bootstrap's sd must lie within these multiples of the true one. It is
# low by nature for a heavy-tailed statistic.
_LEAST_RATIO, _MOST_RATIO = 0.3, 1.6
_TRIALS, _TRIAL_SIZE = 9, 300


def choose_block(data: np.ndarray, block_length: int | None) -> int:
    if data.ndim == 0 or len(data) < 10:
        raise ValueError(
            f"The observed data have shape {data.shape}, and a bootstrap needs at least 10 rows. "
            "Pass the data with their summary to the term, or use scores='simulated'."
        )
    if block_length is None:
        steps = np.diff(data.reshape(len(data), -1), axis=0)
        if (((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)).any():
            raise ValueError(
                "The observed rows are sorted, so their order cannot show whether they depend on "
                "each other. For independent draws, pass block_length=1."
            )
        return bootstrap.block_length(data)
    if whole_number("block_length", block_length) > len(data) // 2:
        raise ValueError(
            f"block_length is {block_length}. Expected at most half of {len(data)} rows."
        )
    return int(block_length)


def bootstrap_summaries(run: Run, blocks: list[int], theta: np.ndarray, count: int) -> np.ndarray:
    """`count` summaries of the resampled observed rows. The bootstrap is first tried at `theta`."""
    problem, rng = run.problem, run.rng
    for term in problem.terms:
        if term.recipe.summary is None or term.recipe.simulator is normal_simulator:
            raise ValueError(
                f"{term.name}: its data are its statistics, so they cannot be resampled. Give the "
                "term the data, a summary and a simulator, or use scores='simulated'."
            )
    with run.on(Problem(problem.model, problem.executor, raw=True), run.budget.left) as raw:
        data_sets = raw.replicate(theta, _TRIALS, raw.new_seed())
    trials = [data_sets[:, part] for part in raw.problem.slices]
    noise = plain_sd(successes(run.replicate(theta, _TRIAL_SIZE, run.new_seed())))
    columns = []
    for engine, block, part, simulated in zip(
        problem.engines, blocks, problem.slices, trials, strict=True
    ):
        data = as_data_set(engine.data)
        from_model = [y.reshape(data.shape) for y in simulated if not np.isnan(y).all()]
        sds = [
            plain_sd(successes(_resampled(engine, y, block, _TRIAL_SIZE, rng))) for y in from_model
        ]
        if sds:
            _refuse_misleading(engine, np.median(sds, axis=0) * reciprocal(noise[part]))
        columns.append(_resampled(engine, data, block, count, rng))
    return np.hstack(columns)


def _resampled(
    engine: Engine, data: np.ndarray, block: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    batches = bootstrap.resamples(data.astype(engine.data.dtype), block, count, rng)
    return np.concatenate([engine.pipeline.statistics(batch) for batch in batches])


def _refuse_misleading(engine: Engine, ratios: np.ndarray) -> None:
    for name, ratio in zip(engine.names, ratios, strict=True):
        if not _LEAST_RATIO < ratio < _MOST_RATIO:
            raise ValueError(
                f"{engine.name}: on data from the model, resampling the rows gives '{name}' "
                f"{ratio:.2g} times its true sd, so a bootstrap would mislead. Covariates, a trend "
                "or long dependence do that. Set block_length, or use a robust term."
            )
