import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


def test_any_form_gives_the_same_columns():
    theta, y = np.arange(6).reshape(3, 2), np.array([0.5, np.nan, 2], np.float32)
    frame = pd.DataFrame({"theta[1]": theta[:, 1], "theta[0]": theta[:, 0]}, index=[9, 3, 5])
    forms = [
        sl.Simulations({"theta": theta}, {"y": y}),
        sl.Simulations(frame, pd.DataFrame({"y": [0.5, None, 2]})),
        sl.Simulations(xr.Dataset({"theta": (("row", "k"), theta)}), {"y": y[:, None]}),
    ]
    for table in forms:
        np.testing.assert_array_equal(table.columns("parameters", ["theta[0]", "theta[1]"]), theta)
        np.testing.assert_array_equal(table.columns("statistics", ["y"])[:, 0], y)
        assert table.failed.tolist() == [False, True, False]
    assert sl.Simulations.join(forms).parameters["theta[1]"].tolist() == [1, 3, 5] * 3


@pytest.mark.parametrize(
    ("parameters", "statistics", "message"),
    [
        (np.ones((2, 1)), {"s": [1, 2]}, "Expected a DataFrame"),
        ({"a": [1, 2, 3]}, {"s": [1, 2]}, "3 rows and statistics has 2"),
        ({"a": [1, 2], "b": [1]}, {"s": [1, 2]}, "as many as in the other columns"),
        ({"a": [1, np.nan]}, {"s": [1, 2]}, "'a' is not finite"),
        ({"a": ["x", "y"]}, {"s": [1, 2]}, "array of numbers"),
    ],
)
def test_bad_input_is_named(parameters, statistics, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sl.Simulations(parameters, statistics)


def test_tables_with_other_statistics_do_not_join():
    with pytest.raises(ValueError, match="lack 's'"):
        sl.Simulations({"a": [1]}, {"s": [1]}) + sl.Simulations({"a": [1]}, {"t": [1]})


def test_our_rows_say_where_they_came_from_wherever_they_are_stored(toy, tmp_path):
    with pm.Model():
        toy(2 * pm.Normal("a"), 1)
        idata = sl.sample_emulated(1000, 100, checkpoint=tmp_path / "run", **QUIET)
    table = sl.Simulations.load(idata)
    assert 970 <= len(table) <= idata.emulator["n_simulations"]
    np.testing.assert_allclose(table.arguments["y:param1"], 2 * table.parameters["a"])
    assert table.origin["proposal"].iloc[[0, -1]].tolist() == ["round 1", "closing"]
    assert table.origin["size"][0] == {"y": [2]}
    assert not table.origin.duplicated(["seed", "position"]).any()
    idata.to_netcdf(tmp_path / "result.nc")
    table.save(tmp_path / "table.npz")
    for name in ("run", "result.nc", "table.npz"):
        again = sl.Simulations.load(tmp_path / name)
        for part in ("parameters", "statistics", "arguments", "origin"):
            pd.testing.assert_frame_equal(getattr(again, part), getattr(table, part))
        assert len(again + table) == len(table)


def test_loading_takes_under_twice_the_tables_size(tmp_path):
    rng = np.random.default_rng(0)
    sl.Simulations({"a": rng.random(10**5)}, {"s": rng.random((10**5, 50))}).save(tmp_path / "t")
    tracemalloc.start()
    table = sl.Simulations.load(tmp_path / "t")
    assert table.statistics.shape == (10**5, 50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * 51 * 10**5
