"""What all results share: groups of labelled variables, stamped with a format version."""

import json
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_observations

from pymc_synlik.model.layout import Layout
from pymc_synlik.model.problem import Problem
from pymc_synlik.simulation.seeds import derive_seed

FORMAT_VERSION = 1


class Method(StrEnum):
    """What made a result."""

    ABC = "abc"
    EMULATOR = "emulator"
    MINIMUM_DISTANCE = "minimum distance"
    SAMPLER = "synthetic likelihood"  # PyMC's own samplers, and the sandwich after them.


def method_of(idata: xr.DataTree) -> Method:
    """Each of our methods leaves a group of its own."""
    groups = getattr(idata, "children", ())
    marks = {"abc": Method.ABC, "emulator": Method.EMULATOR, "fit": Method.MINIMUM_DISTANCE}
    return next((method for group, method in marks.items() if group in groups), Method.SAMPLER)


def labelled(
    problem: Problem,
    values: Mapping[str, np.ndarray],
    leading: Mapping[str, Sequence] | None = None,
) -> xr.Dataset:
    """Variables of the model with its dims and coords, after the `leading` dimensions.

    Where the user has taken the name of one of those, ours gains an underscore. So read it with
    `leading_dim`.
    """
    coords, dims = coords_and_dims_for_inferencedata(problem.model)
    taken = {*values, *(dim for name in values for dim in dims.get(name, ()))}
    leading = {_not_among(dim, taken): labels for dim, labels in (leading or {}).items()}
    first, variables = list(leading), {}
    for name, value in values.items():
        own = [*dims.get(name, ()), *[None] * np.ndim(value)][: np.ndim(value) - len(first)]
        variables[name] = (first + [d or f"{name}_dim_{i}" for i, d in enumerate(own)], value)
    dataset = xr.Dataset(variables)
    known = {**coords, **leading}
    return dataset.assign_coords(
        {dim: known.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
    )


def _not_among(name: str, taken: Collection[str]) -> str:
    return _not_among(f"{name}_", taken) if name in taken else name


def leading_dim(group: xr.Dataset | xr.DataTree) -> str:
    """The name of the first leading dimension of a group that `labelled` made."""
    return str(next(iter(group.data_vars.values())).dims[0])


def parameter_group(
    problem: Problem,
    vectors: np.ndarray,
    leading: Mapping[str, Sequence] | None = None,
    as_floats: bool = False,
) -> xr.Dataset:
    """One variable for each parameter, from vectors θ along the last axis."""
    layout = problem.parameters
    if as_floats or not np.isfinite(vectors).all():
        layout = layout.as_floats()
    return labelled(problem, layout.unpack(vectors), leading)


def particles_group(problem: Problem, points: np.ndarray) -> xr.Dataset:
    """The free variables and deterministics at `points`, along the dimension ``particle``."""
    return labelled(problem, problem.prior.values(points), {"particle": range(len(points))})


def posterior_group(problem: Problem, points: np.ndarray, n_chains: int = 1) -> xr.Dataset:
    """The free variables and deterministics at `points`, cut into chains.

    PyMC's functions need every free variable, so each seed and γ is drawn from its prior, which
    is its posterior under a method that does not use it.
    """
    prior, n = problem.prior, len(points)
    rng = np.random.default_rng(derive_seed(points[:1].tobytes()))
    values = prior.values(points) | prior.draw_auxiliary(n, rng)
    chains = {name: x.reshape(n_chains, -1, *x.shape[1:]) for name, x in values.items()}
    return labelled(problem, chains, {"chain": range(n_chains), "draw": range(n // n_chains)})


def observed_group(problem: Problem) -> xr.Dataset:
    simulated = {engine.name: engine.data for engine in problem.engines}
    return labelled(problem, find_observations(problem.model) | simulated)


def check_same_data(idata: xr.DataTree, problem: Problem) -> None:
    """Refuse a result that was fitted to other data than the model now holds."""
    held = idata["observed_data"] if "observed_data" in getattr(idata, "children", ()) else {}
    for engine in problem.engines:
        if engine.name in held and not np.array_equal(
            held[engine.name].values.ravel(), engine.data.ravel(), equal_nan=True
        ):
            raise ValueError(
                f"This result was fitted to other data for {engine.name} than the model now holds. "
                "Put those data back with pm.set_data, or pass the model that was fitted."
            )


def draws_of(idata: xr.DataTree, layout: Layout, group: str = "posterior") -> np.ndarray:
    """The posterior's draws of the variables in `layout`, of shape (chain, draw, size)."""
    if not isinstance(idata, xr.DataTree) or group not in idata.children:
        raise TypeError(
            f"Expected a sampler's result, with a {group} group, and got {type(idata).__name__}."
        )
    posterior = idata[group]
    for name, shape in zip(layout.names, layout.shapes, strict=True):
        if name not in posterior or posterior[name].shape[2:] != shape:
            raise ValueError(
                f"The posterior has no variable {name} of shape {shape}. Expected the result of "
                "sampling this model; pass model= if it is another than the one in context."
            )
    values = {name: posterior[name].transpose("chain", "draw", ...).values for name in layout.names}
    return layout.pack(values, (posterior.sizes["chain"], posterior.sizes["draw"]))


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
