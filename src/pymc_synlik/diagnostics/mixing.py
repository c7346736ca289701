"""Whether the chains mixed: the record of it, and the verdict."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics.fit_findings import is_out_of_reach
from pymc_synlik.results.finding import Finding, Severity, not_checked
from pymc_synlik.results.groups import leading_dim
from pymc_synlik.results.mixing import (
    HOPELESS_ESS,
    HOPELESS_R_HAT,
    LEAST_RENEWALS,
    is_well_mixed,
    mixing,
)
from pymc_synlik.results.wording import elements, listed, number

# Chains whose means lie this many of their own sds apart are in different modes.
_APART = 4.0


def mixing_record(idata: xr.DataTree, names: Sequence[str]) -> dict[str, Any]:
    """The variables of the group ``diagnosis`` that say how the free variables `names` mixed."""
    posterior = idata["posterior"].to_dataset()[list(names)].transpose("chain", "draw", ...)
    draws = elements(posterior, leading=2)
    still = [label for label, x in draws.items() if np.ptp(x) == 0]
    apart = [
        label for label, x in draws.items() if np.ptp(x.mean(axis=1)) > _APART * x.std(axis=1).min()
    ]
    return mixing(idata, names) | {
        "never_moved": ("unmoved", np.array(still, str)),
        "chains_apart": ("parted", np.array(apart, str)),
    }


def mixing_findings(idata: xr.DataTree) -> Iterator[Finding]:
    record = idata["diagnosis"]
    if "ess" not in record:
        return
    ess, r_hat, renewals = (float(record[name]) for name in ("ess", "r_hat", "noise_renewals"))
    figures = f"ESS {number(ess)}" + ("" if np.isnan(r_hat) else f", R-hat {_r_hat(r_hat)}")
    still, apart = (_labels(record, name) for name in ("never_moved", "chains_apart"))
    is_stuck = renewals < LEAST_RENEWALS
    if still:
        yield _never_moved(idata, still)
    if not is_well_mixed(ess, r_hat, renewals):
        is_bad = is_stuck or r_hat > HOPELESS_R_HAT or not ess >= HOPELESS_ESS
        text, step = _poor_mixing(idata, figures, apart, is_stuck)
        yield Finding(Severity.PROBLEM if is_bad else Severity.WARNING, text, step)
    elif idata["posterior"].sizes["chain"] == 1:
        yield not_checked(f"whether chains agree, since there is only one ({figures})", "Run four.")
    elif not still:
        yield Finding(Severity.OK, f"The chains mixed ({figures}).")


def _labels(record: xr.DataTree, name: str) -> list[str]:
    return record[name].values.tolist() if name in record else []


def _r_hat(value: float) -> str:
    return f"{value:.2f}" if value < 100 else number(value)


def _poor_mixing(
    idata: xr.DataTree, figures: str, apart: list[str], is_stuck: bool
) -> tuple[str, str]:
    text, step = f"The chains did not mix well ({figures}).", "Draw for longer."
    if is_stuck:
        renewals = float(idata["diagnosis"]["noise_renewals"])
        text = (
            f"A chain renewed only {renewals:.1%} of its simulation noise at each draw, so each "
            f"chain shows a posterior of its own ({figures})."
        )
        step = "Double n_sims, and tune for longer."
    elif apart or "modes" in idata:
        text = f"The chains did not mix well ({figures}): they seldom or never cross between modes"
        text += f" of {listed(apart)}." if apart else "."
        step = "Restrict the prior to one mode at a time, or add a statistic that tells them apart."
    if is_out_of_reach(idata) and "likelihood_noise" in idata:
        text += " That follows from the mismatch: far in the tail, the estimate is very noisy."
        step = "Repair the mismatch; more simulations would hardly help."
    return text, step


def _never_moved(idata: xr.DataTree, labels: list[str]) -> Finding:
    """Only an integer can be certain, and only where the search finds no other value for it."""
    draws = elements(idata["posterior"].to_dataset().transpose("chain", "draw", ...), leading=2)
    text = f"{listed(labels)} never moved, so R-hat and ESS say nothing of it."
    if all(_is_certain(idata, label, draws[label]) for label in labels):
        return Finding(Severity.WARNING, f"{text} The search found no other value that fits.")
    return Finding(
        Severity.PROBLEM,
        text,
        "Call pm.sample without step=. If it still stands, fix it at each of its values in turn.",
    )


def _is_certain(idata: xr.DataTree, label: str, draws: np.ndarray) -> bool:
    stars = idata["pseudo_true"].to_dataset()
    dim = leading_dim(stars)
    if draws.dtype.kind == "f" or "synthetic" not in stars[dim]:
        return False
    if "modes" not in idata and not idata["misspecification"]["unique"].all():
        return False
    found = elements(idata["modes"] if "modes" in idata else stars.sel({dim: ["synthetic"]}), 1)
    return label in found and bool((found[label] == draws.flat[0]).all())
