"""What the first release stored still opens, whole. ``data/format_1/write.py`` made the files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pymc_synlik as sl
from pymc_synlik.simulation.engine import Engine

FOLDER = Path(__file__).parents[1] / "data" / "format_1"
QUIET = {"random_seed": 1, "progressbar": False}
MEAN = sl.examples.normal.data().mean()
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def model():
    with sl.examples.normal.model(batch_size=100) as built:
        yield built


@pytest.fixture
def copy(tmp_path):
    return lambda name: Path(shutil.copy(FOLDER / name, tmp_path))


@pytest.fixture
def counts(monkeypatch):
    found, simulate = [], Engine.simulate

    def counting(self, params, runs, executor=None):
        found.append(sum(n for _, n in runs))
        return simulate(self, params, runs, executor)

    monkeypatch.setattr(Engine, "simulate", counting)
    return found


@pytest.mark.parametrize(
    ("name", "fit", "done"),
    [
        ("rejection.npz", lambda **x: sl.sample_abc(60, 3000, **x), 1558),
        ("sequential.npz", lambda **x: sl.sample_abc_smc(100, 4000, **x), 1797),
    ],
)
def test_abc_goes_on_from_its_state(model, copy, counts, name, fit, done):
    idata = fit(checkpoint=(path := copy(name)), **QUIET)
    assert sum(counts) <= idata.abc["n_simulations"] - done + 30
    assert float(idata.posterior["theta"].mean()) == pytest.approx(MEAN, abs=0.08)
    assert np.isnan(sl.Simulations.load(path).parameters["theta"]).any()  # The old rows are kept.
    xr.testing.assert_identical(fit(checkpoint=path, **QUIET), idata)


def test_calibration_goes_on_from_its_ranks(model, copy, counts):
    options = {"draws": 30, "budget": 1500, "checkpoint": copy("calibration.npz"), **QUIET}
    result = sl.calibrate(sl.sample_abc, 10, **options)
    with np.load(FOLDER / "calibration.npz") as old:
        np.testing.assert_array_equal(result.prior_sbc["theta"][0, :5], old["state.ranks"][:, 0])
    assert sum(counts) <= 5 * 1500 + 6
    xr.testing.assert_identical(sl.calibrate(sl.sample_abc, 10, **options), result)


def test_the_emulators_checkpoint_opens_and_gives_the_migration(model, copy):
    table = sl.Simulations.load(path := copy("emulator.npz"))
    with np.load(path) as old:
        np.testing.assert_array_equal(table.statistics, old["journal"])
    for option in ("checkpoint", "table"):
        with pytest.raises(ValueError, match=r"format 1.*e831394.*table="):
            sl.sample_emulated(1500, 200, **{option: path}, **QUIET)
    assert path.read_bytes() == (FOLDER / "emulator.npz").read_bytes()
    # That release finished this very checkpoint, and saved the result.
    idata = sl.sample_emulated(500, table=FOLDER / "emulated.nc", **QUIET)
    theta = idata.posterior["theta"]
    assert (float(theta.mean()), float(theta.std())) == pytest.approx((MEAN, 0.1), abs=0.02)


def test_an_emulated_result_is_diagnosed(model):
    idata = sl.diagnose(xr.load_datatree(FOLDER / "emulated.nc"), **QUIET)
    assert "can match" in str(sl.report(idata))


@pytest.mark.parametrize("name", ["table.nc", "rejection.npz"])
def test_a_reference_table_serves_its_own_model_only(name):
    model = sl.examples.normal.model(batch_size=100)
    idata = sl.sample_abc(40, table=FOLDER / name, adjust="linear", model=model, **QUIET)
    assert float(idata.posterior["theta"].mean()) == pytest.approx(MEAN, abs=0.1)
    other = sl.examples.normal.model(compiled=True)
    with pytest.raises(ValueError, match="another model"):
        sl.sample_abc(40, table=FOLDER / name, model=other, **QUIET)


def test_an_abc_result_is_diagnosed(model):
    report = str(sl.report(sl.diagnose(xr.load_datatree(FOLDER / "table.nc"), **QUIET)))
    assert "Not checked: how much of the width is tolerance" in report
