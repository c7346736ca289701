"""Copies of a model whose data were simulated from its own prior."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_random
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import clone_replace

from pymc_synlik.model.graphs import NUMPY_MODE, over_rows
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.pymc_internals import without_starting_values

_ATTEMPTS = 1000


class DataSet(NamedTuple):
    """A point of the prior, data for every observed variable, and the terms' summary of them."""

    truth: np.ndarray
    data: dict[str, np.ndarray]
    summary: np.ndarray


class PriorPredictive:
    """Draws parameters and data that a user could have had: with the same gaps and condition."""

    def __init__(self, problem: Problem) -> None:
        self._problem, model, prior = problem, problem.model, problem.prior
        potentials = prior.in_terms_of_inputs([x.sum() for x in prior.potentials])
        self._potentials = over_rows(prior.layout, prior.inputs, potentials)
        # The seed and γ play no part in a predictive draw.
        serving = {rv: pt.zeros_like(rv) for rv in prior.auxiliary}
        given = dict(zip(prior.variables, prior.inputs, strict=True)) | serving
        fresh = {rng: pt.random.shared_rng(seed=0) for rng in find_rng_nodes(model.observed_RVs)}
        data = clone_replace(list(model.observed_RVs), given | fresh)
        self._generators = find_rng_nodes(data)
        self._simulate = compile_random(
            prior.inputs, data, mode=NUMPY_MODE, on_unused_input="ignore"
        )

    def draw(self, rng: np.random.Generator) -> DataSet:
        model, prior = self._problem.model, self._problem.prior
        for _ in range(_ATTEMPTS):
            point = prior.draw(1, rng)
            if (weight := sum(self._potentials(point), np.zeros(1))[0]) == -np.inf:
                continue
            if weight != 0:
                raise ValueError(
                    f"The potentials {[x.name for x in model.potentials]} take values other than "
                    "0 and −inf, so the prior cannot be drawn from. Write them as distributions."
                )
            reseed_rngs(self._generators, int(rng.integers(2**62)))
            values = self._simulate(*prior.layout.unpack(point[0]).values())
            data = {rv.name: np.array(x) for rv, x in zip(model.observed_RVs, values, strict=True)}
            if np.isfinite(summary := self._summary(data)).all():
                return DataSet(point[0], data, summary)
        raise ValueError(f"None of {_ATTEMPTS} draws of the prior gave data with a finite summary.")

    def _summary(self, data: dict[str, np.ndarray]) -> np.ndarray:
        pipelines = [engine.pipeline for engine in self._problem.engines]
        return np.concatenate([x.summary_of_draw(data[x.recipe.name]) for x in pipelines])


def with_data(model: pm.Model, data: Mapping[str, np.ndarray]) -> pm.Model:
    """A copy of `model` with other observed data."""
    constants = {name: pt.constant(x, dtype=x.dtype) for name, x in data.items()}
    return pm.observe(without_starting_values(model), constants)
