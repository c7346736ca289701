"""The reference table: simulations from the prior, as a group of a result."""

from typing import Any

import xarray as xr

from pymc_synlik.methods.checkpoint import Arrays
from pymc_synlik.methods.fingerprint import differences
from pymc_synlik.model.problem import Problem
from pymc_synlik.results.groups import settings_of, stamp

GROUP = "abc_table"


def most_rows(problem: Problem, numbers: int, most: int) -> int:
    """How many simulations, up to `most`, make about this many numbers."""
    width = sum(engine.pipeline.width for engine in problem.engines) + problem.prior.layout.size
    return max(16, min(numbers // width, most))


def sample_size(problem: Problem) -> int:
    """The rows of the table that every result of rejection keeps: at most 8 MB of them."""
    return most_rows(problem, 2**20, 50_000)


def table_group(problem: Problem, rows: Arrays, model: dict[str, Any], whole: bool) -> xr.Dataset:
    is_raw = problem.engines[0].pipeline.raw
    group = xr.Dataset(
        {
            "points": (("row", "coordinate"), rows["point"]),
            "summaries": (("row", "element" if is_raw else "statistic"), rows["summary"]),
            "log_weight": ("row", rows["log_weight"]),
        },
        {"coordinate": problem.prior.layout.labels}
        | ({} if is_raw else {"statistic": problem.names}),
    )
    return stamp(group, whole=whole, model=model)


def rows_of(group: xr.Dataset | xr.DataTree) -> Arrays:
    columns = {"point": "points", "summary": "summaries", "log_weight": "log_weight"}
    return {name: group[stored].to_numpy() for name, stored in columns.items()}


def find_table(table: Any, is_raw: bool) -> xr.Dataset | xr.DataTree:
    """The group that the option `table` means: a result, or that group of it."""
    if not isinstance(table, xr.DataTree | xr.Dataset):
        raise TypeError(
            f"table is a {type(table).__name__}. Expected the result of "
            "sl.sample_abc(keep_table=True); open a saved one with xarray.open_datatree."
        )
    group: Any = table.children.get(GROUP, table) if isinstance(table, xr.DataTree) else table
    if not settings_of(group).get("whole"):
        raise ValueError(
            "table holds no whole reference table. Expected the result of "
            "sl.sample_abc(keep_table=True)."
        )
    if ("element" in group.dims) != is_raw:
        held, needed = ("summaries", "whole data sets")[:: 1 if is_raw else -1]
        raise ValueError(
            f"The table holds {held}, but this distance compares {needed}. Make a table with a "
            "distance of the same kind."
        )
    return group


def check_model(group: xr.Dataset | xr.DataTree, model: dict[str, Any]) -> None:
    """Refuse a table that this model would not have made. Its observed data may differ."""
    if changed := [x for x in differences(settings_of(group)["model"], model) if x != "data"]:
        raise ValueError(
            f"The table is from another model, which differs in: {', '.join(changed)}. Only the "
            "values of a simulator's observed data may change. Drop table to simulate afresh."
        )
