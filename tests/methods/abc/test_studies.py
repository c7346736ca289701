"""Quick versions of the studies."""

import runpy
from pathlib import Path

import numpy as np
import pytest


def load(name):
    return runpy.run_path(Path(__file__).parents[3] / f"studies/{name}.py")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_wrong_variance():
    results = load("abc_wrong_variance")["study"](variances=[5], data_sets=6)
    sample_means = [
        1 + 5**0.5 * np.random.default_rng([1, i]).standard_normal(100).mean() for i in range(6)
    ]
    by_method = dict(list(results.groupby("method")))
    error = {name: np.abs(x["mean"] - sample_means).mean() for name, x in by_method.items()}
    for distance in ("euclidean", "scaled"):
        assert error[f"rejection, {distance}"] < 0.08
        assert error[f"robust, {distance}"] < 0.06
        assert by_method[f"rejection, {distance}"]["width"].min() > 1
    assert min(error["linear, euclidean"], error["nonlinear, euclidean"]) > 0.1
    assert by_method["linear, euclidean"]["width"].max() < 0.5


def test_small_tolerance():
    study = load("abc_small_tolerance")
    tolerance, grid = study["EPSILON_STAR"] / 2, study["GRID"]
    draws = study["sample"](25, tolerance=tolerance)[0]
    mean = np.trapezoid(grid * study["exact"](25, tolerance), grid)
    assert draws.mean() == pytest.approx(mean, abs=4 * draws.std() / len(draws) ** 0.5)
    assert np.mean(abs(draws) < 0.25) < 0.05
    with pytest.raises(ValueError, match="accepted none"):
        study["sample"](400, tolerance=tolerance)
