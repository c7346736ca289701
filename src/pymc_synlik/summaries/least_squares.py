"""Least squares by modified Gram–Schmidt, for many small problems.

A design is held with one regressor in each row, and a case that is left out is all zeros.
Unlike the normal equations, this keeps its accuracy when a mean dwarfs the spread around it.
"""

import math

import numpy as np

from pymc_synlik.summaries.formula import kernel

# A regressor is collinear if the earlier ones leave less than this share of its length.
_LEAST_SHARE = 1e-11


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Σ aᵢbᵢ over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def orthogonalise(design: np.ndarray, factor: np.ndarray) -> bool:
    """Make the regressors orthogonal in place, and say whether they have full rank.

    `factor[j, i]` gets the multiple of regressor i taken from regressor j, and `factor[j, j]`
    the squared length of what is left.
    """
    for j in range(len(design)):
        _sweep(design, factor, j, design[j], factor[j])
        left = dot(design[j], design[j])
        whole = left
        for i in range(j):
            whole += factor[j, i] ** 2 * factor[i, i]
        if not left > _LEAST_SHARE**2 * whole:
            return False
        factor[j, j] = left
    return True


@kernel
def solve(design: np.ndarray, factor: np.ndarray, y: np.ndarray, n: int, out: np.ndarray) -> None:
    """Fill `out` with the coefficients and, if it has room, the residual sd of the n cases.

    `design` and `factor` come from `orthogonalise`. `y` is left holding the residuals.
    """
    p = len(design)
    _sweep(design, factor, p, y, out)
    for j in range(p - 1, 0, -1):
        for i in range(j):
            out[i] -= factor[j, i] * out[j]
    if len(out) > p:
        out[p] = math.sqrt(dot(y, y) / (n - p)) if n > p else np.nan


@kernel
def _sweep(
    design: np.ndarray, factor: np.ndarray, count: int, y: np.ndarray, multiples: np.ndarray
) -> None:
    """Take the first `count` orthogonal regressors out of `y`."""
    for j in range(count):
        x = design[j]
        multiple = dot(x, y) / factor[j, j]
        for i in range(len(y)):
            y[i] -= multiple * x[i]
        multiples[j] = multiple
