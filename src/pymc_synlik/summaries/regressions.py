"""The coefficients of auxiliary regressions: on time, on the past, and on covariates."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pymc_synlik.distances.samples.rows import as_floats
from pymc_synlik.summaries.base import Summary, Transformed
from pymc_synlik.summaries.formula import Formula, kernel
from pymc_synlik.summaries.inputs import Lags, as_integers, as_lags
from pymc_synlik.summaries.least_squares import orthogonalise, solve
from pymc_synlik.summaries.transforms import Elementwise


def trend(degree: int = 1, *, residual_sd: bool = False) -> Summary:
    """The least-squares coefficients of yₜ ≈ α₀ + α₁t + α₂t² + …, with t = 0, 1, ….

    Parameters
    ----------
    degree : int
    residual_sd : bool
        Add √(RSS / (n − p)), for n cases and p coefficients.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.trend()([3, 5, 7, 9])
    {'trend_0': 3.0, 'trend_1': 2.0}
    """
    size = as_integers(degree, "degree", 0).item() + 1
    names = _names("trend", [str(j) for j in range(size)], False, residual_sd)
    return Formula(names, _trend, size, len(names))


def autoregression(
    lags: Lags = 1,
    *,
    degree: int = 1,
    power: float = 1,
    intercept: bool = True,
    residual_sd: bool = False,
) -> Summary:
    """The least-squares coefficients of zₜ ≈ α + Σₗ Σⱼ βₗⱼ zₜ₋ₗʲ, where z = y^power.

    The Ricker summary of Wood (2010), which regresses yₜ^0.3 on yₜ₋₁^0.3 and yₜ₋₁^0.6, is
    ``autoregression(1, degree=2, power=0.3, intercept=False)``.

    Parameters
    ----------
    lags : int or sequence of int
        A number L means 1, …, L.
    degree : int
        Each lag enters with the exponents j = 1, …, degree.
    power : float
        If it is a fraction, a negative value in the data makes the statistics NaN.
    intercept : bool
    residual_sd : bool
        Add √(RSS / (n − p)), for n cases and p coefficients.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.autoregression(1, intercept=False)([8, 4, 2, 1])
    {'ar_1': 0.5}
    >>> sl.summaries.autoregression(1, degree=2, power=0.3).statistics
    ('ar_intercept', 'ar_1', 'ar_1_power_2')
    """
    steps, degree = as_lags(lags, least=1), as_integers(degree, "degree", 1).item()
    if not math.isfinite(power) or power == 0:
        raise ValueError(f"power is {power!r}. Expected a finite number other than 0.")
    suffixes = ["", *(f"_power_{j}" for j in range(2, degree + 1))]
    slopes = [f"{lag}{suffix}" for lag in steps for suffix in suffixes]
    names = _names("ar", slopes, intercept, residual_sd)
    fit = Formula(names, _autoregression, steps, degree, int(bool(intercept)), len(names))
    return fit if power == 1 else Transformed(fit, Elementwise(np.power, (float(power),)))


def regression(
    covariates: ArrayLike, *, intercept: bool = True, residual_sd: bool = False
) -> Summary:
    """The least-squares coefficients of y ≈ α + Xβ, for fixed covariates X.

    Parameters
    ----------
    covariates : array_like of shape (n,) or (n, p)
        A DataFrame's columns name the coefficients. A row that holds NaN is left out.
    intercept : bool
    residual_sd : bool
        Add √(RSS / (n − p)), for n cases and p coefficients.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.summaries.regression([0, 10, 20])([1, 6, 11])
    {'regression_intercept': 1.0, 'regression_0': 0.5}
    """
    x = as_floats(covariates, "covariates")
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"covariates has shape {x.shape}. Expected (n,) or (n, p).")
    columns = list(x.reshape(len(x), -1).T)
    slopes = [str(name) for name in getattr(covariates, "columns", range(len(columns)))]
    design = np.array([np.ones(len(x)), *columns] if intercept else columns)
    if not orthogonalise(design.compress(_complete(design), axis=1), np.eye(len(design))):
        raise ValueError(
            f"The covariates of shape {x.shape} are collinear or infinite, so the coefficients do "
            "not exist. Remove a redundant column, or pass intercept=False if one is constant."
        )
    names = _names("regression", slopes, intercept, residual_sd)
    return _Regression(names, _regression, design, len(names))


class _Regression(Formula):
    def batch(self, data: np.ndarray) -> np.ndarray:
        n = self.options[0].shape[1]
        if data.shape[1:2] != (n,):
            raise ValueError(
                f"A data set has shape {data.shape[1:]}, and the covariates have {n} rows. "
                "Give one row of covariates for each value."
            )
        return super().batch(data)


def _names(model: str, slopes: list[str], intercept: bool, residual_sd: bool) -> list[str]:
    terms = ["intercept"] * bool(intercept) + slopes + ["residual_sd"] * bool(residual_sd)
    return [f"{model}_{term}" for term in terms]


@kernel
def _complete(design: np.ndarray) -> np.ndarray:
    """Which cases have no gap in any regressor."""
    complete = np.ones(design.shape[1], np.bool_)
    for j in range(len(design)):
        for i in range(len(complete)):
            complete[i] &= not math.isnan(design[j, i])
    return complete


@kernel
def _mask(values: np.ndarray, used: np.ndarray, out: np.ndarray) -> None:
    """Copy `values` to `out`, with zeros for the cases not used."""
    for i in range(len(out)):
        value = values[i]
        out[i] = value if used[i] else 0.0


@kernel
def _regression(data: np.ndarray, design: np.ndarray, d: int) -> np.ndarray:
    p, n = design.shape
    if data.shape[1] != n:
        raise ValueError("The data and the covariates differ in length. Give a row per value.")
    out, basis, factor = np.full((len(data), d), np.nan), np.empty((p, n)), np.empty((p, p))
    complete, used, y = _complete(design), np.zeros(n, np.bool_), np.empty(n)
    full_rank = False
    for row in range(len(data)):
        count = changes = 0
        for i in range(n):
            use = complete[i] & (not math.isnan(data[row, i]))
            count += use
            changes += use != used[i]
            used[i] = use
        if changes:  # Data sets with the same gaps share one factorisation.
            for j in range(p):
                _mask(design[j], used, basis[j])
            full_rank = count >= p and orthogonalise(basis, factor)
        if full_rank:
            _mask(data[row], used, y)
            solve(basis, factor, y, count, out[row])
    return out


@kernel
def _trend(data: np.ndarray, size: int, d: int) -> np.ndarray:
    design = np.ones((size, data.shape[1]))
    for j in range(1, size):
        for t in range(data.shape[1]):
            design[j, t] = design[j - 1, t] * t
    return _regression(data, design, d)


@kernel
def _autoregression(
    data: np.ndarray, lags: np.ndarray, degree: int, intercept: int, d: int
) -> np.ndarray:
    start, p = lags.max(), intercept + len(lags) * degree
    n = max(data.shape[1] - start, 0)
    out, design, factor = np.full((len(data), d), np.nan), np.empty((p, n)), np.empty((p, p))
    used, y, ones = np.empty(n, np.bool_), np.empty(n), np.ones(n)
    for row in range(len(data)):
        z = data[row]
        count = _mark_usable(z, lags, used)
        if intercept:
            _mask(ones, used, design[0])
        for k in range(len(lags)):
            first = intercept + k * degree
            _mask(z[start - lags[k] :], used, design[first])
            for j in range(first + 1, first + degree):
                for t in range(n):
                    design[j, t] = design[j - 1, t] * design[first, t]
        if count >= p and orthogonalise(design, factor):
            _mask(z[start:], used, y)
            solve(design, factor, y, count, out[row])
    return out


@kernel
def _mark_usable(z: np.ndarray, lags: np.ndarray, used: np.ndarray) -> int:
    """Mark and count the last times of `z` whose value and lagged values are all present."""
    start = len(z) - len(used)
    now = z[start:]
    for t in range(len(used)):
        used[t] = not math.isnan(now[t])
    for lag in lags:
        past = z[start - lag :]
        for t in range(len(used)):
            used[t] &= not math.isnan(past[t])
    count = 0
    for t in range(len(used)):
        count += used[t]
    return count
