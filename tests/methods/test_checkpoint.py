import numpy as np
import pytest
from numba import njit

import pymc_synlik as sl
from pymc_synlik.methods import checkpoint
from pymc_synlik.methods.fingerprint import code_hash, differences
from pymc_synlik.methods.partial import or_partial


@pytest.fixture
def saved(tmp_path):
    file = checkpoint.Checkpoint(tmp_path / "run", {"draws": 5}, differences)
    assert file.load() is None
    file.save({"x": np.arange(1000.0)})
    return file


def test_round_trip_without_pickle(saved):
    np.testing.assert_array_equal(saved.load()["x"], np.arange(1000))
    with np.load(saved.path, allow_pickle=False) as archive:
        assert b'"format": 1' in archive["header"].tobytes()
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


def test_another_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_FORMAT", 2)
    with pytest.raises(ValueError, match="has format 1"):
        saved.load()


def test_a_failed_save_leaves_the_last_one(saved, monkeypatch):
    def full(_):
        raise OSError("No space left")

    monkeypatch.setattr(checkpoint.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        saved.save({"x": np.zeros(1)})
    assert len(saved.load()["x"]) == 1000


@pytest.mark.parametrize("wrap", [lambda fn: fn, sl.batched, njit])
def test_code_hash_sees_a_rare_branch_in_a_helper(wrap):
    def build(limit, padding=""):
        source = f"{padding}def inner(x): return min(x, {limit})\ndef outer(x): return inner(x)"
        exec(source, scope := {"__name__": "script"})
        return wrap(scope["outer"])

    assert code_hash(build(100)) == code_hash(build(100, "\n\n")) != code_hash(build(101))


def test_ctrl_c_goes_through_if_nothing_is_finished():
    def run():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        or_partial(run, lambda: None)
