"""PyTensor Ops for simulated summaries and their density, pure in parameters and seed.

A term's log density is ``SyntheticLogDensity(estimator)(observed, simulated)``, and
`summaries_of` gives those two tensors, so that you can build a density of your own on them.
"""

from pymc_synlik.model.ops import (
    ObservedSummary,
    SimulatedSummaries,
    SyntheticLogDensity,
    summaries_of,
)

__all__ = ["ObservedSummary", "SimulatedSummaries", "SyntheticLogDensity", "summaries_of"]
