"""What all results share: groups of labelled variables, stamped with a format version."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from pymc_synlik.model.layout import Layout
from pymc_synlik.model.problem import Problem

FORMAT_VERSION = 1


def labelled(
    problem: Problem,
    values: Mapping[str, np.ndarray],
    leading: Mapping[str, Sequence] | None = None,
) -> xr.Dataset:
    """Variables of the model with its dims and coords, after the `leading` dimensions."""
    coords, dims = coords_and_dims_for_inferencedata(problem.model)
    first, variables = list(leading or {}), {}
    for name, value in values.items():
        own = [*dims.get(name, ()), *[None] * np.ndim(value)][: np.ndim(value) - len(first)]
        variables[name] = (first + [d or f"{name}_dim_{i}" for i, d in enumerate(own)], value)
    dataset = xr.Dataset(variables)
    known = {**coords, **(leading or {})}
    return dataset.assign_coords(
        {dim: known.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
    )


def parameter_group(
    problem: Problem,
    vectors: np.ndarray,
    leading: Mapping[str, Sequence] | None = None,
    as_floats: bool = False,
) -> xr.Dataset:
    """One variable for each parameter, from vectors θ along the last axis."""
    layout = problem.parameters
    if as_floats or not np.isfinite(vectors).all():
        layout = Layout(layout.names, layout.shapes, ("float64",) * len(layout.names))
    return labelled(problem, layout.unpack(vectors), leading)


def stamp(group: xr.Dataset, **settings: Any) -> xr.Dataset:
    """Add the format version, and `settings` as JSON, since netCDF refuses None and dicts."""
    attrs = {"synlik_format": FORMAT_VERSION}
    text = json.dumps(settings, default=lambda x: x.tolist())
    return group.assign_attrs(attrs | {"settings": text} if settings else attrs)


def settings_of(group: xr.Dataset | xr.DataTree) -> dict[str, Any]:
    """The settings that `stamp` stored."""
    if (version := group.attrs.get("synlik_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise ValueError(
            f"This result has format {version}, and this release of pymc-synlik reads up to "
            f"{FORMAT_VERSION}. Upgrade pymc-synlik."
        )
    return json.loads(group.attrs.get("settings", "{}"))


def as_tree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    return xr.DataTree.from_dict({name: stamp(group) for name, group in groups.items()})
