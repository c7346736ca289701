"""Ready summaries: named, fast on batches, combinable with ``+``, and usable inside Numba.

Examples
--------
>>> import pymc_synlik as sl
>>> summary = sl.summaries.moments("mean") + sl.summaries.quantiles([0.5])
>>> summary([1, 2, 6])
{'mean': 3.0, 'quantile_0.5': 2.0}
"""

from pymc_synlik.summaries.base import Summary
from pymc_synlik.summaries.counts import bin_frequencies, frequencies
from pymc_synlik.summaries.marginal import moments, octiles, quantiles, robust_moments
from pymc_synlik.summaries.regressions import autoregression, regression, trend
from pymc_synlik.summaries.series import autocorrelations, autocovariances, points

__all__ = [
    "Summary",
    "autocorrelations",
    "autocovariances",
    "autoregression",
    "bin_frequencies",
    "frequencies",
    "moments",
    "octiles",
    "points",
    "quantiles",
    "regression",
    "robust_moments",
    "trend",
]
