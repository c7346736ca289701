"""Every estimator against values computed elsewhere."""

import json
from pathlib import Path

import numpy as np
import pytest

import pymc_synlik as sl

CASES = json.loads((Path(__file__).parents[1] / "data" / "estimators.json").read_text())["cases"]
ESTIMATORS = {
    "gaussian": sl.Gaussian(),
    "rank_correlation": sl.Gaussian(rank_correlation=True),
    "shrinkage_0.7": sl.Gaussian(0.7),
    "shrinkage_0.2": sl.Gaussian(0.2),
    "graphical_lasso_0.1": sl.Gaussian(glasso=0.1),
    "unbiased": sl.Unbiased(),
    "semiparametric": sl.Semiparametric(),
}


def compute(name, observed, case):
    simulated = np.array(case["simulated"])
    if name.startswith("robust_"):
        kind = name.removeprefix("robust_")
        return sl.Gaussian().adjusted(observed, simulated, kind)(case[f"gamma_{kind}"])
    if name == "whitened_shrinkage_0.7":  # The reference is the density of Ws.
        estimator = sl.Gaussian(0.7, whitening=case["W"])
        return sl.synthetic_loglik(observed, simulated, estimator) - case["log_abs_det_W"]
    return sl.synthetic_loglik(observed, simulated, ESTIMATORS[name])


@pytest.mark.parametrize(
    ("case", "value"),
    [
        pytest.param(case, value, id=f"{case['name']}-{value['estimator']}-{value['observed']}")
        for case in CASES
        for value in case["values"]
    ],
)
def test_reference_value(case, value):
    found = compute(value["estimator"], np.array(case["observed"][value["observed"]]), case)
    tolerance = 1e-5 if "lasso" in value["estimator"] else 1e-9  # The lasso is iterative.
    assert found == pytest.approx(float(value["formula"]), abs=tolerance)
