"""Searches at the limits: cuts that we made in a prior, and folds in the binding function."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_synlik as sl

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.mark.parametrize("search", [sl.minimum_distance, sl.pseudo_true])
@pytest.mark.parametrize(
    ("prior", "observed"),
    [
        (lambda: pm.Normal("a"), 4.5),
        (lambda: pm.Normal("a"), -5000),
        (lambda: pm.Poisson("a", 20), 50),
        (lambda: pm.Poisson("a", 20), 1),
    ],
)
def test_a_cut_gives_way(toy, search, prior, observed):
    with pm.Model():
        toy(prior(), observed)
        fit = search(**QUIET)
    assert float(fit.estimate["a"]) == pytest.approx(observed, abs=0.03)
    assert not fit.fit["on_boundary"]
    assert fit.bounds["a"][0] < observed < fit.bounds["a"][1]


@pytest.mark.parametrize(
    ("prior", "bounds", "observed", "limit"),
    [
        (lambda: pm.Normal("a"), {"a": (-1, 2)}, 4.5, 2),
        (lambda: pm.Poisson("a", 20), None, -7, 0),
        (lambda: pm.Binomial("a", 60, 0.2), None, 70, 60),
        (lambda: pm.Gamma("a", 30, 1, default_transform=None), None, -7, 0),
    ],
)
def test_real_limits_hold(toy, prior, bounds, observed, limit):
    with pm.Model():
        toy(prior(), observed)
        fit = sl.minimum_distance(bounds, **QUIET)
    assert float(fit.estimate["a"]) == pytest.approx(limit, abs=1e-6)
    assert fit.fit["on_boundary"]


def test_a_cut_stays_where_the_distance_has_stopped_falling(toy):
    with pm.Model():
        toy(pm.math.sigmoid(pm.Normal("a", 0, 5)), 1.2)
        assert sl.minimum_distance(**QUIET).bounds["a"].max() < 20


@pytest.mark.parametrize("distance", ["mahalanobis", "euclidean"])
def test_the_j_test_rejects_what_lies_beyond_a_fold(toy, distance):
    with pm.Model():
        toy(pm.Normal("a") ** 2, -0.5)
        fit = sl.minimum_distance(distance=distance, **QUIET).fit
    assert float(fit["j_statistic"]) == pytest.approx(25, rel=0.2)
    assert fit["p_value"] < 1e-4


def test_deterministics_get_errors_even_where_parameters_have_none(toy):
    with pm.Model():
        total = pm.Deterministic("total", pm.Normal("a") + pm.Normal("b"))
        pm.Deterministic("square", total**2)
        toy(total, 2)
        fit = sl.minimum_distance(**QUIET)
    assert np.isinf(fit.standard_error["a"])
    assert float(fit.estimate["square"]) == pytest.approx(4, abs=0.1)
    assert float(fit.standard_error["total"]) == pytest.approx(0.1, rel=0.1)
    assert float(fit.standard_error["square"]) == pytest.approx(0.4, rel=0.1)


def test_a_deterministic_keeps_its_error_under_float32(toy):
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        toy(pm.Deterministic("gap", pm.Normal("a", 2000, 5) - 2000), 1)
        assert float(sl.minimum_distance(**QUIET).standard_error["gap"]) == pytest.approx(
            0.1, rel=0.1
        )


def test_a_diagnosis_leaves_room_around_a_far_estimate(toy):
    with pm.Model():
        toy(pm.Normal("a"), 50)
        assert (
            not sl.diagnose(sl.minimum_distance(**QUIET), **QUIET)
            .misspecification["on_boundary"]
            .any()
        )
