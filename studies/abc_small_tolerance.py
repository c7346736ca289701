"""Example 2 of Frazier, Robert and Rousseau (2020): a tolerance below ε* loses θ*.

The binding function is b(θ) = (θ, θ) and the observed summary is (1, −1), so θ* = 0 and ε* = √2.
The noise has sd v(θ) / √n, and v is three times as large at θ = ½ as at 0.

    python studies/abc_small_tolerance.py
"""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_synlik as sl

FIGURE = Path(__file__).parents[1] / "docs/figures/abc_small_tolerance.png"
OBSERVED, EPSILON_STAR = np.array([1.0, -1.0]), 2**0.5
GRID = np.linspace(-1, 1, 401)


def v(theta):
    return 1 + 2.01 * np.exp(-(((theta - 0.5) / 0.2) ** 2))


def sample(n, **options):
    @sl.batched
    def simulate(rng, theta, size):
        return theta[:, None] + v(theta)[:, None] / n**0.5 * rng.standard_normal(size)

    with pm.Model():
        sl.SyntheticLikelihood("y", simulate, pm.Uniform("theta", -1, 1), observed=OBSERVED)
        options |= {"distance": "euclidean", "random_seed": 0, "progressbar": False}
        idata = sl.sample_abc(budget=1_000_000, **options)
    return idata.posterior["theta"].to_numpy().ravel(), float(idata.abc["tolerance"])


def exact(n, tolerance):
    """The ABC posterior's density on `GRID`, from the noncentral chi-squared law."""
    variance, gap = v(GRID) ** 2 / n, ((GRID[:, None] - OBSERVED) ** 2).sum(axis=1)
    density = stats.ncx2.cdf(tolerance**2 / variance, 2, gap / variance)
    return density / np.trapezoid(density, GRID)


def main():
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained", sharex=True)
    cases = [
        (25, {"tolerance": EPSILON_STAR / 2}, "tolerance ε*/2"),
        (400, {"quantile": 0.01}, "nearest 1%"),
        (10_000, {"quantile": 0.01}, "nearest 1%"),
    ]
    for ax, (n, options, label) in zip(axes, cases, strict=True):
        draws, tolerance = sample(n, **options)
        print(
            f"n = {n}, {label}: tolerance {tolerance / EPSILON_STAR:.2f} ε*, mean "
            f"{draws.mean():.2f}, mass within 0.25 of θ* {np.mean(abs(draws) < 0.25):.3f}"
        )
        ax.hist(draws, GRID[::4], density=True, color="C0", alpha=0.6, label="sample_abc")
        ax.plot(GRID, exact(n, tolerance), color="C1", label="exact, at this tolerance")
        ax.axvline(0, color="black", linewidth=0.8, label="θ*")
        ax.set(title=f"n = {n:,}, {label}", xlabel="θ")
    axes[0].set_ylabel("density")
    axes[0].legend(fontsize=9, loc="upper left")
    figure.savefig(FIGURE, dpi=110)
    try:
        sample(400, tolerance=EPSILON_STAR / 2)
    except ValueError as error:
        print(f"n = 400, tolerance ε*/2: {error}")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
