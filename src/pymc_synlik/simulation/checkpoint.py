"""A run's table on disk, with what identifies the run."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pymc_synlik.simulation.archive import Arrays, Unreadable, read_archive, write_archive
from pymc_synlik.simulation.table import Simulations
from pymc_synlik.simulation.table_formats import describe, table_in_archive

# Saves are at least this many seconds apart, and take at most this share of the time.
_LEAST_INTERVAL, _MOST_SHARE = 1.0, 0.03


@dataclass
class Record:
    """What a checkpoint says of its run, besides the table.

    Attributes
    ----------
    identity : dict
        The model's traits and the run's settings, in JSON's types.
    entropy : int
        The seed of all its random streams.
    budgets, stage_starts : list of int
        Each budget that it has been run with, and how many rows the table had at that moment.
    n_checks : int, optional
        The simulations that checking the simulator took.
    state : dict of arrays
        What is not simulations: calibration's ranks, or what a run of format 1 had reached.
    """

    identity: dict[str, Any]
    entropy: int
    budgets: list[int] = field(default_factory=list)
    stage_starts: list[int] = field(default_factory=list)
    n_checks: int | None = None
    state: Arrays = field(default_factory=dict)

    @property
    def is_format_1(self) -> bool:
        return "simulations" in self.identity


class Checkpoint:
    """The file. `on_failure` is told of the first save that fails, and the run goes on."""

    def __init__(self, path: str | os.PathLike, on_failure: Callable[[str], None]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint is {path!r}. Expected the path of a file.")
        self.path, self._on_failure = Path(path), on_failure
        if not self.path.parent.is_dir():
            raise FileNotFoundError(
                f"The checkpoint's directory {self.path.parent} does not exist. Create it first."
            )
        self._next_save, self._has_failed = 0.0, False

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def load(self) -> tuple[Record, Simulations] | None:
        """What was saved, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            header, arrays = read_archive(self.path)
        except Unreadable as error:
            raise self.refusal(f"cannot be read: {error}".removesuffix(".")) from error
        if "identity" not in header:
            raise self.refusal("is a saved table, which goes to table=")
        state = {k.removeprefix("state."): x for k, x in arrays.items() if k.startswith("state.")}
        if header["format"] == 1:
            entropy, *counts = arrays["counts"].tolist()
            state |= {"counts": np.array(counts), "journal_lengths": arrays["lengths"]}
            budgets = [header["identity"]["budget"]] if "budget" in header["identity"] else []
            record = Record(header["identity"], entropy, budgets, [0] * len(budgets), state=state)
        else:
            record = Record(header["identity"], **header["run"], state=state)
        return record, table_in_archive(header, arrays)

    def save(self, record: Record, table: Callable[[], Simulations]) -> None:
        """Write the record and ``table()``, whose making counts in the time that a save takes."""
        start, rows = time.monotonic(), table()
        run = {k: x for k, x in vars(record).items() if k not in ("identity", "state")}
        header = {"identity": record.identity, "run": run, **describe(rows)}
        state = {f"state.{name}": x for name, x in record.state.items()}
        try:
            write_archive(self.path, header, rows.arrays | state)
        except OSError as error:
            if not self._has_failed:
                self._has_failed = True
                self._on_failure(
                    f"The checkpoint {self.path} could not be written ({error}). The run goes on "
                    "and will try again. Until then the file holds the last save."
                )
        self._next_save = start + max(_LEAST_INTERVAL, (time.monotonic() - start) / _MOST_SHARE)

    def refusal(self, found: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {found}. It was left in place. To start afresh, delete "
            "it or pass another path."
        )


def in_json_types(value: Any) -> Any:
    """`value` as it would be after saving and loading."""
    return json.loads(json.dumps(value, default=lambda x: x.tolist()))
