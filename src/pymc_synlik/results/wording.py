"""Numbers and lists as a report words them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_synlik.results.groups import leading_dim
from pymc_synlik.simulation.statistics import element_labels

_SPELLINGS = {
    "θ̃": "theta~",
    "θ": "theta",
    "ε": "epsilon",
    "γ": "gamma",
    "≈": "~",
    "±": "+/-",
    "–": "-",
}


def number(value: float | np.ndarray, error: float = np.nan) -> str:
    """Three significant digits, or as many as reach the second digit of `error`."""
    value = float(value)
    if not np.isfinite(value):
        return "–" if np.isnan(value) else f"{value:g}"
    if not (np.isfinite(error) and error > 0):
        return f"{float(f'{value:.3g}'):.6g}"
    places = 1 - int(np.floor(np.log10(error)))
    if -5 < places < 7 and abs(value) < 1e12:
        return f"{round(value, places):z.{max(places, 0)}f}"
    return f"{value:.{int(np.clip(np.log10(abs(value) + error) - np.log10(error) + 2, 2, 12))}g}"


def probability(p: float) -> str:
    return f"{float(p):.2g}"


def listed(items: Iterable[str], most: int = 6, word: str = "and") -> str:
    parts = list(items)
    if len(parts) > most:
        parts[most - 1 :] = [f"{len(parts) - most + 1} more"]
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} {word} {parts[-1]}"


def quoted(names: Iterable, word: str = "and") -> str:
    return listed((f"'{name}'" for name in names), word=word)


def where(mask: xr.DataArray) -> list[str]:
    """The labels along a mask's one dimension at which it holds."""
    return mask[mask.dims[0]].values[mask.values.astype(bool)].tolist()


def elements(group: xr.DataTree | xr.Dataset, leading: int = 0) -> dict[str, np.ndarray]:
    """Each element of each variable by its label, such as ``theta[0]``, keeping leading axes."""
    found: dict[str, np.ndarray] = {}
    for name, variable in group.data_vars.items():
        flat = variable.values.reshape(*variable.shape[:leading], -1)
        labels = element_labels(str(name), variable.shape[leading:])
        found |= dict(zip(labels, np.moveaxis(flat, -1, 0), strict=True))
    return found


def at_distance(group: xr.DataTree, label: str) -> dict[str, np.ndarray]:
    """The elements of a group that holds θ* or its error, under one distance."""
    return elements(group.to_dataset().sel({leading_dim(group): label}))


def distances_of(group: xr.DataTree | xr.Dataset) -> list[str]:
    return group[leading_dim(group)].values.tolist()


def point(values: Mapping[str, Any], errors: dict[str, float] | None = None) -> str:
    return listed(f"{k} = {number(x, (errors or {}).get(k, np.nan))}" for k, x in values.items())


def own_variables(idata: xr.DataTree, group: str = "posterior") -> xr.Dataset:
    """The draws of the user's variables, without those that a term adds."""
    terms = idata["observed_data"].data_vars if "observed_data" in idata else ()
    added = [f"{term}_{role}" for term in terms for role in ("seed", "gamma")]
    return idata[group].to_dataset().drop_vars(added, errors="ignore")


def printable(text: str) -> str:
    """`text`, with what standard output cannot encode spelt out or escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for symbol, spelling in _SPELLINGS.items():
        if symbol.encode(encoding, "ignore").decode(encoding) != symbol:
            text = text.replace(symbol, spelling)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def roughly(value: float) -> str:
    """One decimal for an everyday size, and two significant digits for a huge one."""
    return f"{float(value):z.1f}" if abs(value) < 1e4 else f"{float(value):.2g}"
