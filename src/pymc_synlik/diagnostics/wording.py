"""Numbers and lists as a report words them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr

from pymc_synlik.simulation.statistics import element_labels


class Severity(IntEnum):
    PROBLEM = 0
    WARNING = 1
    NOTE = 2
    OK = 3


@dataclass(frozen=True)
class Finding:
    """One verdict of a report, with what to do about it."""

    severity: Severity
    text: str
    next_step: str = ""


def number(value: float, error: float = np.nan) -> str:
    """Three significant digits, or as many as reach the second digit of `error`."""
    value = float(value)
    if not np.isfinite(value):
        return "–" if np.isnan(value) else f"{value:g}"
    if not (np.isfinite(error) and error > 0):
        return f"{float(f'{value:.3g}'):.6g}"
    places = 1 - int(np.floor(np.log10(error)))
    if -5 < places < 7:
        return f"{round(value, places):z.{max(places, 0)}f}"
    return f"{value:.{int(np.clip(np.log10(abs(value) / error + 1) + 2, 2, 12))}g}"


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


def point(values: Mapping[str, Any], errors: dict[str, float] | None = None) -> str:
    return listed(f"{k} = {number(x, (errors or {}).get(k, np.nan))}" for k, x in values.items())
