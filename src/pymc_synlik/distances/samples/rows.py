"""Turning what the user passes into rows of floats, and finding the rows that are equal."""

import numpy as np
from numpy.typing import ArrayLike


def as_floats(values: ArrayLike, name: str) -> np.ndarray:
    """`values` as a float64 array, with NaN where it is masked. It may share their memory."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Expected {name} to be an array of numbers, but: {error}. "
            "Code categories as integers and gaps as NaN."
        ) from error


def as_rows(sample: ArrayLike, name: str) -> np.ndarray:
    """One sample, of shape (n,) or (n, q), as an (n, q) array."""
    rows = as_floats(sample, name)
    if rows.ndim not in (1, 2) or 0 in rows.shape[1:]:
        raise ValueError(
            f"The shape of {name} is {rows.shape}. Expected (n,) or (n, q), with one draw in "
            "each row."
        )
    return rows[:, None] if rows.ndim == 1 else rows


def label_rows(rows: np.ndarray) -> np.ndarray:
    """Each row's rank among the distinct rows. Much faster than ``np.unique(axis=0)``."""
    labels = np.unique(rows[:, 0], return_inverse=True)[1]
    for column in rows.T[1:]:
        if labels.max() == len(rows) - 1:
            break
        levels, ranks = np.unique(column, return_inverse=True)
        labels = np.unique(labels * len(levels) + ranks, return_inverse=True)[1]
    return labels


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and the share of the sample that each makes up."""
    labels = label_rows(rows)
    counts = np.bincount(labels)
    distinct = np.empty((len(counts), rows.shape[1]))
    distinct[labels] = rows
    return distinct, counts / len(rows)
