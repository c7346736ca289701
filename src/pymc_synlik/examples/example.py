"""What every ready simulator comes with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_synlik.methods.term import SyntheticLikelihood


@dataclass(frozen=True)
class Example:
    """A simulator with a summary, a prior and typical parameters.

    Attributes
    ----------
    simulator : callable
        In NumPy and marked with `batched`, unless it is `ragged`.
    compiled : callable
        The same law in Numba, for one data set at a time.
    summary : callable or None
    prior : callable
        Declares the parameters in the model in context, and returns them.
    truth : dict
        The parameters that `data` uses by default.
    size : int
        The length of a data set.
    n_sims : int, optional
    given : callable, optional
    ragged : bool
    """

    simulator: Callable
    compiled: Callable
    summary: Callable | None
    prior: Callable[[], list]
    truth: dict[str, float]
    size: int
    n_sims: int | None = None
    given: Callable | None = None
    ragged: bool = False

    def data(self, random_seed: Any = 0, size: int | None = None, **params: float) -> np.ndarray:
        """One data set that meets `given`, at `truth` updated by `params`."""
        rng = np.random.default_rng(random_seed)
        if unknown := params.keys() - self.truth.keys():
            raise TypeError(f"Unknown parameters {sorted(unknown)}. Expected {list(self.truth)}.")
        if self.ragged:
            return self.compiled(rng, *map(float, (self.truth | params).values()), (self.size,))
        values = [np.array([value], float) for value in (self.truth | params).values()]
        for _ in range(10_000):
            y = self.simulator(rng, *values, (1, size or self.size))
            if self.given is None or self.given(y)[0]:
                return y[0]
        raise ValueError(f"No data set met the example's condition at {self.truth | params}.")

    def model(self, observed: Any = None, compiled: bool = False, **options: Any) -> pm.Model:
        """A model with the term ``y``. `options` go to `SyntheticLikelihood`."""
        options = {
            "summary": self.summary,
            "n_sims": self.n_sims,
            "given": self.given,
            "ragged": self.ragged,
            **options,
        }
        with pm.Model() as model:
            SyntheticLikelihood(
                "y",
                self.compiled if compiled else self.simulator,
                *self.prior(),
                observed=self.data() if observed is None else observed,
                **options,
            )
        return model
