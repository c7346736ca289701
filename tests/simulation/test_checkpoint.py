import numpy as np
import pytest

import pymc_synlik as sl
from pymc_synlik.simulation import archive
from pymc_synlik.simulation.checkpoint import Checkpoint, Record


def rows(n):
    return lambda: sl.Simulations({"a": np.arange(n)}, {"s": np.ones(n)})


@pytest.fixture
def saved(tmp_path):
    file = Checkpoint(tmp_path / "run", pytest.fail)
    assert file.load() is None
    file.save(Record({"draws": 5}, 7, state={"ranks": np.ones(2)}), rows(1000))
    return file


def test_round_trip_without_pickle(saved):
    record, table = saved.load()
    assert (record.identity, record.entropy, list(record.state)) == ({"draws": 5}, 7, ["ranks"])
    np.testing.assert_array_equal(table.parameters["a"], np.arange(1000))
    with np.load(saved.path, allow_pickle=False) as file:
        assert b'"format": 2' in file["header"].tobytes()
    assert list(saved.path.parent.iterdir()) == [saved.path]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:4000] + b"\xff" + b[4001:], lambda b: b"notes"],
    ids=["empty", "cut", "flipped", "foreign"],
)
def test_a_damaged_file_is_refused_and_kept(saved, damage):
    saved.path.write_bytes(damaged := damage(saved.path.read_bytes()))
    with pytest.raises(ValueError, match=r"damaged.*left in place"):
        saved.load()
    assert saved.path.read_bytes() == damaged


def test_a_later_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(archive, "ARCHIVE_FORMAT", 1)
    with pytest.raises(ValueError, match="has format 2"):
        saved.load()


def test_a_failed_save_leaves_the_last_one_and_is_told_once(saved, monkeypatch):
    def full(_):
        raise OSError("No space left")

    monkeypatch.setattr(archive.os, "fsync", full)
    file = Checkpoint(saved.path, (told := []).append)
    for _ in range(2):
        file.save(Record({}, 7), rows(1))
    assert len(told) == 1
    assert "No space left" in told[0]
    assert len(saved.load()[1]) == 1000
