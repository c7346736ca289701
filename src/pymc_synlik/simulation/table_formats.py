"""A table in a file, in a checkpoint and in the groups of a result."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_synlik.simulation.archive import Arrays, read_archive, write_archive
from pymc_synlik.simulation.statistics import element_labels
from pymc_synlik.simulation.table import (
    ACCEPTED,
    PRIOR,
    UNKNOWN,
    Simulations,
    Stream,
    TableSource,
    concatenate,
)

# The groups of a result that hold rows, with their names for the dimension of the rows and of θ.
TABLE_GROUPS = {
    "emulator": ("simulation", "parameter"),
    "abc_table": ("row", "coordinate"),
    "abc_pilots": ("row", "coordinate"),
}
# The statistics of a table of whole data sets have this label and a number.
ELEMENT = "element"
# What a checkpoint of format 1, which holds no names, calls its columns.
UNNAMED = "unnamed"


def load_table(source: TableSource) -> Simulations:
    """See `Simulations.load`."""
    if isinstance(source, Simulations):
        return source
    if isinstance(source, xr.DataTree | xr.Dataset):
        return _from_result(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"The table is a {type(source).__name__}. Expected sl.Simulations(parameters, "
            "statistics), a result, or the path of a saved result, table or checkpoint."
        )
    with Path(source).open("rb") as file:
        is_netcdf = file.read(4) == b"\x89HDF"
    if is_netcdf:
        with xr.open_datatree(source) as tree:
            return _from_result(tree)
    return table_in_archive(*read_archive(Path(source)))


def save_table(table: Simulations, path: str | os.PathLike) -> None:
    write_archive(Path(path), describe(table), table.arrays)


def describe(table: Simulations) -> dict[str, Any]:
    """What a table holds besides its arrays, in JSON's types. Each model's traits stand once."""
    models = list(dict.fromkeys(stream.model for stream in table.streams))
    streams = [asdict(x) | {"model": models.index(x.model)} for x in table.streams]
    return {"labels": table.labels, "streams": streams, "models": models}


def _streams(described: dict[str, Any]) -> list[Stream]:
    models = described["models"]
    return [
        Stream(**x | {"model": models[x["model"]], "batch_sizes": tuple(x["batch_sizes"])})
        for x in described["streams"]
    ]


def table_in_archive(header: dict[str, Any], arrays: Arrays) -> Simulations:
    if header["format"] == 1:
        return _from_format_1(header, arrays)
    own = {name: x for name, x in arrays.items() if not name.startswith("state.")}
    return Simulations.from_parts(own, header["labels"], _streams(header))


def table_group(table: Simulations, name: str) -> xr.Dataset:
    """The table as the variables of the group `name`."""
    (row, parameter), arrays, labels = TABLE_GROUPS[name], table.arrays, table.labels
    coords = {parameter: labels["parameters"], "argument": np.array(labels["arguments"], str)}
    if not holds_data_sets(table):
        coords["statistic"] = labels["statistics"]
    variables = {
        "points": ((row, parameter), arrays["parameters"]),
        "summaries": (
            (row, "statistic" if "statistic" in coords else ELEMENT),
            arrays["statistics"],
        ),
        "arguments": ((row, "argument"), arrays["arguments"]),
        **{column: (row, arrays[column]) for column in ("log_weight", "stream", "position")},
    }
    used, numbers = np.unique(arrays["stream"], return_inverse=True)
    variables["stream"] = (row, numbers.astype(np.int32))
    described = describe(Simulations.from_parts({}, {}, [table.streams[i] for i in used]))
    return xr.Dataset(variables, coords, {"streams": json.dumps(described)})


def element_names(count: int) -> list[str]:
    """The labels of the statistics, in a table that holds whole data sets."""
    return element_labels(ELEMENT, (count,))


def holds_data_sets(table: Simulations) -> bool:
    return table.labels["statistics"][0] == element_names(1)[0]


def _from_result(result: xr.DataTree | xr.Dataset) -> Simulations:
    children = getattr(result, "children", {})
    groups = [children[name] for name in TABLE_GROUPS if name in children]
    if not groups and not {"points", "summaries"} <= set(result.data_vars):
        raise ValueError(
            "This result holds no table of simulations. Those of sl.sample_emulated and of "
            "sl.sample_abc(keep_table=True) do, and so does any checkpoint."
        )
    return concatenate([_from_group(group) for group in groups or [result]])


def _from_group(group: xr.DataTree | xr.Dataset) -> Simulations:
    points, summaries = group["points"], group["summaries"]
    is_raw = summaries.dims[1] == ELEMENT
    names = element_names(summaries.shape[1]) if is_raw else group["statistic"].values.tolist()
    # The first release stored no streams. Its reference table is from the prior.
    model = json.loads(group.attrs.get("settings", "{}")).get("model")
    stream = Stream(UNKNOWN) if model is None else Stream(PRIOR, model=json.dumps(model))
    table = Simulations.of(
        stream,
        group[points.dims[1]].values.tolist(),
        points.values,
        names,
        summaries.values,
        log_weight=group["log_weight"].values if "log_weight" in group else None,
    )
    if "streams" not in group.attrs:
        return table
    arrays = table.arrays | {
        name: group[name].values for name in ("arguments", "stream", "position")
    }
    labels = table.labels | {"arguments": group["argument"].values.tolist()}
    return Simulations.from_parts(arrays, labels, _streams(json.loads(group.attrs["streams"])))


def _from_format_1(header: dict[str, Any], arrays: Arrays) -> Simulations:
    """Every row that it holds. Those of its journal were stored without their parameters."""
    model, journal, parts = json.dumps(header["identity"]), arrays["journal"], []
    for name, proposal in (("table", PRIOR), ("kept", ACCEPTED), ("rows", ACCEPTED)):
        if (points := arrays.get(f"state.{name}.point")) is None:
            continue
        absent = np.full((len(points), journal.shape[1]), np.nan)  # Whole data sets were dropped.
        summaries = arrays.get(f"state.{name}.summary", absent)
        parts.append((proposal, points, summaries, arrays.get(f"state.{name}.log_weight")))
    p = parts[0][1].shape[1] if parts else 0
    d = max([journal.shape[1], *(part[2].shape[1] for part in parts)])
    parts.append((UNKNOWN, np.full((len(journal), p), np.nan), journal, None))
    tables = [
        Simulations.of(
            Stream(proposal, model=model),
            element_labels(UNNAMED, (p,)),
            points,
            element_labels(UNNAMED, (d,)),
            summaries if summaries.shape[1] == d else np.full((len(points), d), np.nan),
            log_weight=log_weight,
        )
        for proposal, points, summaries, log_weight in parts
    ]
    rows = concatenate(tables)
    # The rows that rejection kept are mostly among the first, which it also stored.
    is_accepted = rows.where(lambda stream: stream.proposal == ACCEPTED)
    is_repeat = pd.DataFrame(
        np.hstack([rows.arrays["parameters"], rows.arrays["statistics"]])
    ).duplicated()
    return rows.take(~(is_accepted & is_repeat.to_numpy())) if is_accepted.any() else rows
