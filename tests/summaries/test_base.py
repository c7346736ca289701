"""What every ready summary must do, and the ways of combining them."""

import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymc_synlik as sl
from pymc_synlik import summaries as ss

N = 40
ALL = {
    "moments": ss.moments("mean", "variance", "sd", "skewness", "kurtosis"),
    "quantiles": ss.quantiles([0, 0.3, 1]),
    "octiles": ss.octiles(),
    "robust_moments": ss.robust_moments(),
    "autocovariances": ss.autocovariances(range(3)),
    "autocorrelations": ss.autocorrelations(2),
    "frequencies": ss.frequencies(range(8)),
    "bin_frequencies": ss.bin_frequencies([0, 3, 6, 9]),
    "points": ss.points([0, -1]),
    "trend": ss.trend(2, residual_sd=True),
    "autoregression": ss.autoregression(2, degree=2, power=0.3),
    "regression": ss.regression(np.sin(np.arange(N))),
}
each = pytest.mark.parametrize("summary", ALL.values(), ids=ALL)
MEAN = ss.moments("mean")


@pytest.fixture
def counts():
    return np.random.default_rng(0).poisson(5, (4, N))


@pytest.fixture
def gappy(counts):
    data = counts.astype(float)
    data[1:3, 5:9] = np.nan
    return data


@each
def test_a_batch_matches_single_data_sets_and_is_untouched(summary, gappy):
    before = gappy.copy()
    values = summary.batch(gappy)
    assert np.isfinite(values).all()
    assert_array_equal(gappy, before)
    for y, row in zip(gappy, values, strict=True):
        assert summary(y) == dict(zip(summary.names((N,)), row, strict=True))


@each
def test_every_container_gives_the_same_values(summary, counts):
    y = counts[0]
    series = pd.Series(y, index=range(5, N + 5))
    for form in (y, list(y), series, series.to_frame(), y.astype("float32"), y[:, None]):
        assert summary(form) == summary(y.astype(float))
    assert_array_equal(summary.batch(counts), summary.batch(counts[:, :, None] * 1.0))


@each
def test_a_table_is_refused(summary):
    with pytest.raises(ValueError, match=r"shape \(40, 2\).*summary.column"):
        summary.names((N, 2))


@each
def test_nothing_but_gaps_gives_nan(summary):
    assert np.isnan(summary.batch(np.full((2, N), np.nan))).all()


@each
def test_pickling_keeps_the_values(summary, gappy):
    assert_array_equal(pickle.loads(pickle.dumps(summary)).batch(gappy), summary.batch(gappy))


def test_pickling_refers_to_the_cached_kernel_and_drops_compiled_code():
    summary = ss.moments()
    assert summary.compiled is summary.compiled
    assert b"numba" not in pickle.dumps(summary)


@pytest.mark.parametrize("n", [0, 1, 2])
def test_too_few_points_raise_nothing(n):
    for name in ALL.keys() - {"regression"}:
        assert tuple(ALL[name](np.ones(n))) == ALL[name].statistics


def test_a_mask_marks_gaps():
    assert MEAN(np.ma.array([1, 100, 3], mask=[0, 1, 0])) == {"mean": 2}


def test_compiled_summaries_run_inside_numba(gappy):
    summary = ALL["robust_moments"] + ALL["autoregression"] + ALL["regression"]
    compiled = summary.compiled
    doubled = numba.njit(lambda y: 2 * compiled(y))
    assert_allclose([doubled(y) for y in gappy], 2 * summary.batch(gappy))
    assert np.isnan(compiled(-gappy[0])[4])


def test_a_compiled_summary_takes_a_column_of_integers_but_no_table(counts):
    assert_allclose(MEAN.compiled(counts[0].reshape(N, 1)), [counts[0].mean()])
    with pytest.raises(ValueError, match="several columns"):
        MEAN.compiled(counts)


def test_names_must_differ():
    with pytest.raises(ValueError, match=r"\['mean'\].*prefixed"):
        ss.moments() + MEAN
    assert (MEAN + MEAN.prefixed("a_")).prefixed("b_")([2]) == {"b_mean": 2, "b_a_mean": 2}
    with pytest.raises(TypeError, match="Only ready summaries"):
        MEAN + np.mean


def test_transforms_apply_from_the_last_to_the_first(counts):
    table = counts.T
    summary = MEAN.of(np.diff).of(np.log1p).column(-1) + MEAN.of(np.ravel, prefix="all_")
    expected = [np.diff(np.log1p(table[:, -1])).mean(), table.mean()]
    assert summary.names(table.shape) == ["column-1_log1p_diff_mean", "all_mean"]
    assert_allclose(summary.batch(table[None])[0], expected)
    assert_allclose(summary.compiled(table), expected)
    with pytest.raises(ValueError, match="no column 4"):
        MEAN.column(4).names(table.shape)


def test_an_undefined_transform_is_a_failure_and_not_a_gap():
    values = MEAN.of(np.sqrt).batch(np.array([[4, np.nan], [4, -1]]))
    assert_array_equal(values, [[2], [np.nan]])


def test_a_transform_of_the_user_may_write_in_place_and_change_the_length():
    def positive(y):
        y -= 1
        return y[y > 0]

    data, summary = np.array([[0.0, 2, 4], [0, 1, 7]]), MEAN.of(positive)
    assert summary.names((3,)) == ["positive_mean"]
    assert_array_equal(summary.batch(data), [[2], [6]])
    assert summary.compiled(data[0]) == 2
    assert data.min() == 0


def test_a_batched_transform():
    summary = MEAN.of(sl.batched(lambda y: y[:, 1:]))
    assert summary([9, 1, 3]) == {"lambda_mean": 2}
    assert summary.compiled(np.array([9.0, 1, 3])) == 2
    with pytest.raises(ValueError, match="leading axis"):
        MEAN.of(sl.batched(lambda y: y[0]))([1, 2, 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ss.moments("median"), "Expected names"),
        (lambda: ss.quantiles([50]), "from 0 to 1"),
        (lambda: ss.quantiles([]), "one or more"),
        (lambda: ss.autocovariances([-1]), "at least 0"),
        (lambda: ss.autocorrelations([0, 1]), "at least 1"),
        (lambda: ss.frequencies([1, 2, 1]), "each value once"),
        (lambda: ss.frequencies(5), "keep_all"),
        (lambda: ss.bin_frequencies([0, 2, 1]), "increasing"),
        (lambda: ss.points([0.5]), "whole numbers"),
        (lambda: ss.points([3]).names((3,)), "from -3 to 2"),
        (lambda: ss.autoregression(power=0), "other than 0"),
        (lambda: ss.regression(np.ones(5)), "collinear"),
        (lambda: ss.regression(range(5))([1, 2]), "5 rows"),
    ],
)
def test_bad_options_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()
