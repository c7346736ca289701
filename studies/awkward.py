"""Look for silent wrong answers: every method, at its defaults, on awkward problems.

python studies/awkward.py [--repeats 3] [--seed 1] [--methods ...] [--problems ...]

Each run has fresh data and a fresh seed, and is followed by `sl.diagnose`. It is counted as:

right            Within 0.25 sd in the means and 25% in the sds, beyond Monte Carlo error, of the
                 exact value of what the method targets.
refused          A ValueError, and no result.
flagged          Wrong, and the report has a PROBLEM. A failed check of the emulator is one.
silently wrong   Wrong with no PROBLEM; or the model is wrong, and the report has no PROBLEM.
false alarm      Right, from a correct model, and the report has a PROBLEM.

The tolerances are never changed to suit a method.
"""

import argparse
import json
import logging
import secrets
import traceback
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
from awkward_problems import PROBLEMS, columns

import pymc_synlik as sl

SHIFT, STRETCH = 0.25, 0.25
ERRORS = 3  # Monte Carlo errors that are allowed on top.
LEAST_ESS = 200  # A chain that mixes worse than this gets no more allowance for it.
OUTCOMES = ["right", "refused", "flagged", "silently wrong", "false alarm", "crashed"]


def mcmc(**options):
    return pm.sample(chains=2, cores=1, compute_convergence_checks=False, **options)


def sandwich(**options):
    """With simulated scores, since the data here are mostly too few to resample."""
    return sl.sandwich(mcmc(**options), "simulated", **options)


def draws_agree(problem, data, idata, synthetic):
    """Whether the draws match the exact posterior, and the worst shift and ratio of sds."""
    mean, sd, kurtosis = problem.posterior(data, synthetic)
    draws = columns(problem.views(*(idata.posterior[name].values for name in problem.names)))
    if "abc" in idata:
        ess = float(idata.abc["kish_ess"])
    else:
        ess = np.nan_to_num(arviz_stats.ess(draws, chain_axis=0, draw_axis=1))
    ess = np.maximum(ess, LEAST_ESS)
    shift, ratio = (draws.mean(axis=(0, 1)) - mean) / sd, draws.std(axis=(0, 1)) / sd
    means_agree = abs(shift) < SHIFT + ERRORS / np.sqrt(ess)
    sds_agree = abs(ratio - 1) < STRETCH + ERRORS * np.sqrt((kurtosis - 1) / (4 * ess))
    worst = f"shift {abs(shift).max():.2f}, sd ratio {ratio[abs(ratio - 1).argmax()]:.2f}"
    return bool((means_agree & sds_agree).all()), worst


def emulated_agrees(problem, data, idata):
    """It aims at the true posterior, unless it says that the data made it use the normal law."""
    is_normal = json.loads(idata.emulator.attrs["settings"])["out_of_reach"]
    return draws_agree(problem, data, idata, synthetic=bool(is_normal))


def estimate_agrees(problem, data, fit):
    """Whether the estimate is at a minimum of the exact distance, with the exact standard errors.

    Comparing distances serves for ridges and modes too. The errors are judged only where they mean
    something: where the exact Jacobian has full rank and holds over two errors on each side.
    """
    theta = np.array([[fit.estimate[name].item()] for name in problem.names], float)
    errors = np.array([fit.standard_error[name].item() for name in problem.names])
    sd = problem.law.moments(*theta)[1][0]

    def gaps(points):
        return (problem.law.moments(*points)[0] - problem.summary(data)) / sd

    def jacobian(at):
        steps = np.diag(1e-6 * np.abs(theta[:, 0]) + 1e-30)
        return (gaps(at + steps) - gaps(at - steps)).T / (2 * steps.diagonal())

    excess = (gaps(theta) ** 2).sum() - np.nanmin((gaps(problem.quadrature()[0]) ** 2).sum(axis=1))
    agrees, worst = excess < (SHIFT + ERRORS / np.sqrt(200)) ** 2, f"excess {excess:.2f}"
    slope = jacobian(theta)
    if np.linalg.matrix_rank(slope, rtol=1e-6) == len(theta):
        exact = np.sqrt(np.linalg.inv(slope.T @ slope).diagonal())
        sides = [jacobian(theta + sign * exact[:, None]) for sign in (-2, 2)]
        if all(np.linalg.norm(x - slope) < 0.5 * np.linalg.norm(slope) for x in sides):
            agrees &= (abs(errors / exact - 1) < STRETCH + ERRORS / np.sqrt(2 * 1000)).all()
            worst += f", error ratios {(errors / exact).round(2)}"
    return bool(agrees), worst


# Each method, and how to compare its result with what it targets.
SYNTHETIC, TRUE = partial(draws_agree, synthetic=True), partial(draws_agree, synthetic=False)
METHODS = {
    "sample": (mcmc, SYNTHETIC),
    "sample_smc": (partial(pm.sample_smc, chains=2, cores=1), SYNTHETIC),
    "sample_emulated": (partial(sl.sample_emulated, 10_000), emulated_agrees),
    "sample_emulated, normal": (partial(sl.sample_emulated, 10_000, density="normal"), SYNTHETIC),
    "sandwich": (sandwich, SYNTHETIC),
    "sample_abc": (sl.sample_abc, TRUE),
    "sample_abc, adjusted": (partial(sl.sample_abc, adjust="linear"), TRUE),
    "sample_abc_smc": (sl.sample_abc_smc, TRUE),
    "minimum_distance": (sl.minimum_distance, estimate_agrees),
}


def outcome(name, method, seed):
    """One run's outcome, and a line on why."""
    problem, (fit, agrees) = PROBLEMS[name], METHODS[method]
    rng = np.random.default_rng([seed, zlib.crc32(f"{name} {method}".encode())])
    data, options = (
        problem.data(rng),
        {"random_seed": int(rng.integers(2**31)), "progressbar": False},
    )
    with problem.model(data):
        try:
            idata = fit(**options)
        except ValueError as error:
            return "refused", str(error)
        findings = sl.report(sl.diagnose(idata, **options)).findings
    problems = [x.text for x in findings if x.severity.name == "PROBLEM"]
    is_right, figures = agrees(problem, data, idata)
    why = "; ".join([figures, *problems])
    if not problems:
        return "right" if is_right and problem.standing != "wrong" else "silently wrong", why
    if not is_right:
        return "flagged", why
    return "false alarm" if problem.standing == "correct" else "right", why


def run(job):
    logging.disable(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        try:
            found = outcome(*job)
        except Exception:
            found = "crashed", " ".join(traceback.format_exc().splitlines()[-4:])
    return dict(zip(("problem", "method", "seed", "outcome", "why"), (*job, *found), strict=True))


def is_normal_and_right(problem):
    """Otherwise the sandwich aims at a coverage, not at the posterior. intervals.py measures it."""
    return problem.standing != "wrong" and problem.law.log_density is None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--save", help="a CSV file for every run")
    args = parser.parse_args()
    jobs = [
        (name, method, seed)
        for seed in range(args.seed, args.seed + args.repeats)
        for name in args.problems
        for method in args.methods
        if method != "sandwich" or is_normal_and_right(PROBLEMS[name])
    ]
    rows = []
    with ProcessPoolExecutor(args.workers) as pool:
        for row in pool.map(run, jobs):
            rows.append(row)
            if row["outcome"] in OUTCOMES[3:]:
                print(
                    "{outcome}: {method} on {problem}, seed {seed}: {why}".format(**row), flush=True
                )
    runs = pd.DataFrame(rows)
    if args.save:
        runs.to_csv(args.save, index=False)
    table = pd.crosstab(runs["method"], runs["outcome"]).reindex(args.methods, columns=OUTCOMES)
    print(f"Seeds from {args.seed}.", table.fillna(0).astype(int).to_string(), sep="\n")
    solved = set(runs["problem"][runs["outcome"].isin(["right", "false alarm"])])
    unsolved = [x for x in args.problems if PROBLEMS[x].standing == "correct" and x not in solved]
    print("Correct models on which no method was right:", unsolved)


if __name__ == "__main__":
    main()
