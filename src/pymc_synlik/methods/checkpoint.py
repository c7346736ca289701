"""A run's state on disk: written atomically, and refused unless it is this very run's."""

import json
import os
import time
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

CHECKPOINT_FORMAT = 1
# Saves are at least this many seconds apart, and take at most this share of the time.
_LEAST_INTERVAL, _MOST_SHARE = 1.0, 0.05

type Arrays = dict[str, np.ndarray]


class Checkpoint:
    """A NumPy ``.npz`` file of named arrays and a JSON header. It never holds a pickle.

    Parameters
    ----------
    path : path-like
    identity : dict
        What the run is, in JSON's types.
    differences : callable
        Given a stored identity and this one, names what differs.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        identity: Mapping[str, Any],
        differences: Callable[[Mapping, Mapping], list[str]],
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint is {path!r}. Expected the path of a file.")
        self.path, self._differences = Path(path), differences
        if not self.path.parent.is_dir():
            raise FileNotFoundError(
                f"The checkpoint's directory {self.path.parent} does not exist. Create it first."
            )
        self._identity = json.loads(json.dumps(identity, default=lambda x: x.tolist()))
        self._next_save = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def load(self) -> Arrays | None:
        """The saved arrays, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, zipfile.ZipFile(file) as archive:
                arrays = {name[:-4]: _read(archive, name) for name in archive.namelist()}
            header = json.loads(arrays.pop("header").tobytes())
            version, identity = header["format"], header["identity"]
            if version == CHECKPOINT_FORMAT and header["arrays"] != sorted(arrays):
                raise ValueError("arrays are missing")
        except Exception as error:  # Damage can binding as nearly any type.
            raise self._refusal(f"is damaged or is not a checkpoint ({error})") from error
        if version != CHECKPOINT_FORMAT:
            raise self._refusal(f"has format {version}, and this release reads {CHECKPOINT_FORMAT}")
        if changed := self._differences(identity, self._identity):
            raise self._refusal(f"is from another run, which differs in: {', '.join(changed)}")
        return arrays

    def save(self, arrays: Arrays) -> None:
        """Replace the file in one step, so that a crash leaves the old one or the new."""
        start = time.monotonic()
        header = {"format": CHECKPOINT_FORMAT, "identity": self._identity, "arrays": sorted(arrays)}
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        draft = self.path.with_name(f"{self.path.name}.writing")
        try:
            with draft.open("wb") as file:
                np.savez(file, header=text, **arrays)  # type: ignore[arg-type]
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        self._next_save = start + max(_LEAST_INTERVAL, (time.monotonic() - start) / _MOST_SHARE)

    def _refusal(self, found: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} {found}. It was left in place. To start afresh, delete "
            "it or pass another path."
        )


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read():  # The checksum is verified on reaching the end.
            raise ValueError(f"{name} is longer than its array")
    return array
