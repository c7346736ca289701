"""Ready simulators, each an `Example` with a summary, a prior and data.

Examples
--------
>>> import pymc_synlik as sl
>>> sl.examples.ma2.data(random_seed=1).shape
(50,)
>>> sl.examples.ma2.model().free_RVs
[theta1, theta2, y_seed]
"""

from pymc_synlik.examples.draws import g_and_k, mixture, normal
from pymc_synlik.examples.epidemics import boarding_school, households, sir, sir_cases
from pymc_synlik.examples.example import Example
from pymc_synlik.examples.genotypes import san_francisco, tuberculosis
from pymc_synlik.examples.series import ma2, ricker

__all__ = [
    "Example",
    "boarding_school",
    "g_and_k",
    "households",
    "ma2",
    "mixture",
    "normal",
    "ricker",
    "san_francisco",
    "sir",
    "sir_cases",
    "tuberculosis",
]
