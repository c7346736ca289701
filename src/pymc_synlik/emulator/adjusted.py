"""An emulator's normal law with an adjusted mean or variance (Frazier and Drovandi 2021)."""

import numpy as np

from pymc_synlik.emulator.emulator import Emulator

_MOST_NUMBERS = 2**21


def adjusted_log_density(
    emulator: Emulator, thetas: np.ndarray, observed: np.ndarray, gamma: np.ndarray, kind: str
) -> np.ndarray:
    """Under N(b + γ sd, Σ) for the kind "mean", or N(b, Σ + diag(γ sd)²), with a γ for each θ."""
    rows = max(_MOST_NUMBERS // len(observed) ** 2, 1)
    pieces = [
        _log_density(emulator, thetas[i : i + rows], observed, gamma[i : i + rows], kind)
        for i in range(0, len(thetas), rows)
    ]
    return np.concatenate(pieces) + emulator.log_success(thetas)


def _log_density(
    emulator: Emulator, thetas: np.ndarray, observed: np.ndarray, gamma: np.ndarray, kind: str
) -> np.ndarray:
    mean, factor = emulator.flow.moments(thetas)
    sd, d = np.linalg.norm(factor, axis=2), mean.shape[1]
    gaps, adjustment = observed[emulator.fine] - mean, gamma[:, emulator.fine] * sd
    if kind == "mean":
        gaps -= adjustment
    else:
        factor = np.linalg.cholesky(factor @ factor.mT + adjustment[:, None] ** 2 * np.eye(d))
    for j in range(d):  # Forward substitution, at all the points at once.
        gaps[:, j] = (gaps[:, j] - np.vecdot(factor[:, j, :j], gaps[:, :j])) / factor[:, j, j]
    log_det = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
    return -(np.vecdot(gaps, gaps) + d * np.log(2 * np.pi)) / 2 - log_det
