"""Named arrays and a JSON header in one ``.npz`` file. It never holds a pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

ARCHIVE_FORMAT = 2

type Arrays = dict[str, np.ndarray]


class Unreadable(ValueError):
    """A file is damaged, foreign, or from a later release."""


def write_archive(path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Replace the file in one step, so that a crash leaves the old one or the new."""
    whole = {"format": ARCHIVE_FORMAT, **header, "arrays": sorted(arrays)}
    text = np.frombuffer(json.dumps(whole).encode(), np.uint8)
    draft = path.with_name(f"{path.name}.writing")
    try:
        with draft.open("wb") as file:
            np.savez(file, header=text, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays, of this format or an earlier one."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {name[:-4]: _read(archive, name) for name in archive.namelist()}
            header = json.loads(arrays.pop("header").tobytes())
            version = header["format"]
            if version <= ARCHIVE_FORMAT and header["arrays"] != sorted(arrays):
                raise ValueError("arrays are missing")
        except Exception as error:  # Damage can surface as nearly any type.
            raise Unreadable(
                f"{path} is damaged, or is no checkpoint or table ({error})."
            ) from error
    if version > ARCHIVE_FORMAT:
        raise Unreadable(
            f"{path} has format {version}, and this release reads up to {ARCHIVE_FORMAT}. "
            "Upgrade pymc-synlik."
        )
    return header, arrays


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read():  # The checksum is verified on reaching the end.
            raise ValueError(f"{name} is longer than its array")
    return array
