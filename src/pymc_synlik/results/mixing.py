"""How well chains mixed, and the thresholds by which that is judged everywhere."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

# Past the first of each pair a result may mislead, and past the second it is unfit for use.
MOST_R_HAT, HOPELESS_R_HAT = 1.01, 1.05
LEAST_ESS, HOPELESS_ESS = 200, 50
# A chain that renews each block of noise at fewer of its draws has not averaged over the noise.
LEAST_RENEWALS = 0.04


def mixing(idata: xr.DataTree, names: Sequence[str]) -> dict[str, float]:
    """The least bulk ESS, the greatest R-hat, and how often a draw renewed the simulation noise."""
    import arviz_stats

    posterior = idata["posterior"].to_dataset()[list(names)]
    with np.errstate(all="ignore"):
        ess = _flat(arviz_stats.ess(posterior)).min()
        # R-hat is NaN for what never moves. The report names those variables apart.
        rhats = _flat(arviz_stats.rhat(posterior)) if posterior.sizes["chain"] > 1 else np.nan
        rhat = np.fmax.reduce(rhats, axis=None)
    stats = idata["sample_stats"] if "sample_stats" in idata.children else {}
    renewals = stats["noise_renewals"].mean("draw").min() if "noise_renewals" in stats else np.nan
    return {"ess": float(ess), "r_hat": float(rhat), "noise_renewals": float(renewals)}


def _flat(group: xr.Dataset) -> np.ndarray:
    return np.concatenate([x.values.ravel() for x in group.data_vars.values()])


def is_well_mixed(ess: float, r_hat: float, noise_renewals: float) -> bool:
    """From the figures of `mixing`. R-hat and the renewals are NaN where they do not apply."""
    return ess >= LEAST_ESS and not (r_hat > MOST_R_HAT or noise_renewals < LEAST_RENEWALS)
