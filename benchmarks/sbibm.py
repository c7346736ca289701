"""`sl.sample_emulated` on the benchmark of Lueckmann et al. (2021), beside sbi's NPE.

python benchmarks/sbibm.py [--tasks ...] [--no-npe] [--plot docs/figures/sbibm.png]

Every task gets the same defaults. The observations and the reference posteriors are read from
sbibm's wheel. Observations 6 to 10 are kept for outside checks. NPE runs on the first observation,
in the environment that `make .venv-sbi/.sbi` makes.
"""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from c2st import c2st
from matplotlib.figure import Figure
from sbibm_tasks import TASKS
from timing import on_one_core, timed

import pymc_synlik as sl

HERE = Path(__file__).parent
WHEEL = HERE.parent / "build" / "sbibm-1.1.0-py2.py3-none-any.whl"
PUBLISHED = json.loads((HERE / "sbibm_published.json").read_text())["c2st"]
OBSERVATIONS, BUDGETS, DRAWS = range(1, 6), (1000, 10_000), 10_000


def read(task, observation):
    """The observed statistics, and draws of the reference posterior."""
    folder = f"sbibm/tasks/{task}/files/num_observation_{observation}"
    with zipfile.ZipFile(WHEEL) as wheel:
        observed = pd.read_csv(wheel.open(f"{folder}/observation.csv"))
        draws = pd.read_csv(
            wheel.open(f"{folder}/reference_posterior_samples.csv.bz2"), compression="bz2"
        )
    return observed.to_numpy()[0], draws.to_numpy()


def ours(task, observation, budget, seed):
    observed, reference = read(task, observation)
    model = TASKS[task].model(observed)
    seconds, idata = timed(
        sl.sample_emulated, budget, DRAWS, model=model, random_seed=seed, progressbar=False
    )
    score = c2st(reference, idata.posterior["theta"].values[0])
    return {"c2st": score, "seconds": seconds, "passed": bool(idata.emulator["passed"])}


def npe(task, python, seed):
    """At the larger budget. Its time leaves out the simulations, and ours does not."""
    (observed, reference), rng = read(task, 1), np.random.default_rng(seed)
    theta = pm.draw(TASKS[task].model(observed)["theta"], BUDGETS[-1], random_seed=rng)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "table.npz"),
            theta=theta,
            statistics=TASKS[task].simulate(rng, theta),
            observed=observed,
            support=[theta.min(axis=0), theta.max(axis=0)],
        )
        command = [python, HERE / "sbibm_npe.py", "table.npz", "result.npz"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        result = np.load(Path(folder, "result.npz"))
        return {"c2st": c2st(reference, result["draws"]), "seconds": float(result["seconds"])}


def plot(runs, path):
    figure = Figure(figsize=(11, 5), layout="constrained")
    axes = figure.subplots(2, 4, sharex=True, sharey=True)
    for ax, (task, own) in zip(axes.flat, runs.groupby("task", sort=False), strict=False):
        curves = pd.DataFrame(PUBLISHED[task]).rename(columns=int).T
        ax.plot(curves, linewidth=1, alpha=0.6, label=list(curves))
        ax.plot(own.groupby("budget")["c2st"].mean(), "ko-", label="pymc-synlik")
        ax.set(title=task.replace("_", " "), xscale="log", ylim=(0.49, 1))
    figure.supxlabel("Simulations")
    figure.supylabel("C2ST (0.5 is exact)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=100)


def compare(task, options):
    rows = [
        {"task": task, "budget": budget} | ours(task, k, budget, options.seed + k)
        for budget in BUDGETS
        for k in OBSERVATIONS
    ]
    runs, line = pd.DataFrame(rows), f"{task}:"
    for budget, own in runs.groupby("budget"):
        line += (
            f" at {budget:,}, {own['c2st'].mean():.3f} (worst {own['c2st'].max():.3f}, best "
            f"published {min(PUBLISHED[task][str(budget)].values()):.3f}, "
            f"{own['passed'].sum()} passed, {own['seconds'].median():.2f} s);"
        )
    if options.npe:
        peer = npe(task, options.python, options.seed)
        runs["speedup"] = peer["seconds"] / own["seconds"].median()
        line += (
            f" NPE {peer['c2st']:.3f} (published {PUBLISHED[task]['10000']['NPE']:.3f}) in "
            f"{peer['seconds']:.0f} s, {runs['speedup'].iloc[0]:.0f}× ours"
        )
    print(line, flush=True)
    return runs


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--npe", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--python", default=HERE.parent / ".venv-sbi" / "bin" / "python")
    parser.add_argument("--plot")
    options = parser.parse_args()
    if not WHEEL.exists():
        fetch = ["pip", "download", "--quiet", "--no-deps", "--dest", WHEEL.parent, "sbibm==1.1.0"]
        subprocess.run([sys.executable, "-m", *fetch], check=True)
    print(f"Seed {options.seed}.")
    runs = pd.concat([compare(task, options) for task in options.tasks])
    print("Mean C2ST:", runs.groupby("budget")["c2st"].mean().round(3).to_dict())
    if options.npe:
        speedups = runs.groupby("task")["speedup"].first()
        print(f"Faster than NPE: median {speedups.median():.0f}×, worst {speedups.min():.0f}×")
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    on_one_core(main)
