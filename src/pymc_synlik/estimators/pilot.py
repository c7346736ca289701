"""What estimators that are fitted on pilot simulations share."""

import numpy as np

from pymc_synlik.numerics.unavailable import Unavailable


def as_pilot(pilot: np.ndarray) -> np.ndarray:
    """Check pilot summaries, and return them as (M, d) floats."""
    pilot = np.array(pilot, dtype=float, order="C")
    if pilot.ndim != 2 or not pilot.size:
        raise ValueError(
            f"pilot has shape {pilot.shape}. Expected (M, d), with one simulation in each row."
        )
    if not np.isfinite(pilot).all():
        raise ValueError("pilot holds values that are not finite. Drop the failed simulations.")
    return pilot


def usable[T](result: T | Unavailable) -> T:
    """What was computed from a pilot, which is an error if it is unavailable."""
    if isinstance(result, Unavailable):
        raise ValueError(f"The estimator cannot be fitted on this pilot: {result.reason}")
    return result


def not_fitted(estimator: object) -> ValueError:
    """The error for an estimator that is used before it has seen its pilot."""
    return ValueError(
        f"{estimator!r} must first be fitted on pilot simulations. Pass pilot= to the term, "
        "or use the estimator that .fit(pilot) returns, with pilot summaries of shape (M, d)."
    )


def check_size(what: str, fitted_for: int, observed: np.ndarray) -> None:
    """Refuse a summary whose length is not the one that `what` was made for."""
    if len(observed) != fitted_for:
        raise ValueError(
            f"The {what} is for {fitted_for} statistics, but the summary has {len(observed)}. "
            "Make it from simulations of this summary."
        )
