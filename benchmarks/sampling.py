"""Effective draws per CPU second of `pm.sample`, beside ELFI 0.8.8's BSL, on one core.

Both get the same data, prior, batched NumPy simulator, summary and `n_sims`. Ours also runs with
the simulator in Numba. Every run is one chain in a fresh process. Ours starts from the prior and
is charged for building the model, compiling and tuning. ELFI starts at the posterior's mean, with
2.38² / p times the posterior's covariance as its proposal, and is charged for neither.

    python benchmarks/sampling.py [problem ...]
"""

import sys
import time
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from mg1 import LIMITS, mg1
from timing import ONE_CHAIN, QUIET, in_a_fresh_process, least_ess

import pymc_synlik as sl

SEEDS, OUR_DRAWS, ELFI_DRAWS = (1, 2, 3), 20_000, 10_000


@dataclass
class Problem:
    example: sl.examples.Example
    limits: list | None  # Of the uniform priors, for ELFI.
    options: dict = field(default_factory=dict)
    data: np.ndarray | None = None

    def __post_init__(self):
        self.data = self.example.data() if self.data is None else self.data


WIDE = 1 + np.sqrt(3) * (sl.examples.normal.data() - 1)
PROBLEMS = {
    "ma2": Problem(sl.examples.ma2, [(-2, 2), (-1, 1)]),
    "g_and_k": Problem(sl.examples.g_and_k, [(0, 10)] * 4),
    "ricker": Problem(sl.examples.ricker, [(3, 5), (0, 0.8), (4, 20)]),
    "sir": Problem(sl.examples.sir, [(0.5, 5), (0.1, 1)], data=sl.examples.boarding_school),
    "mg1": Problem(mg1, list(LIMITS.values())),
    "robust_mean": Problem(sl.examples.normal, None, {"robust": "mean"}, WIDE),
    "robust_variance": Problem(sl.examples.normal, None, {"robust": "variance"}, WIDE),
}


def ours(name, compiled, seed):
    problem, start = PROBLEMS[name], time.process_time()
    with problem.example.model(problem.data, compiled, **problem.options):
        idata = pm.sample(OUR_DRAWS, random_seed=seed, **ONE_CHAIN)
    seconds = time.process_time() - start
    draws = np.column_stack([idata.posterior[x][0] for x in problem.example.truth])
    return draws, seconds, int(idata.sample_stats["total_simulations"][0, -1])


def theirs(name, posterior, seed):
    import elfi
    from elfi.examples.ma2 import CustomPrior1, CustomPrior2
    from elfi.methods.bsl import pdf_methods

    problem, model = PROBLEMS[name], elfi.ElfiModel()
    example, names = problem.example, list(problem.example.truth)
    term = example.model(problem.data)["y"].owner.op.term
    pipeline, n_sims = term.engine(problem.data).pipeline, term.n_sims
    if name == "ma2":  # ELFI's own prior, uniform on the same triangle.
        first = elfi.Prior(CustomPrior1, 2, model=model, name=names[0])
        priors = [first, elfi.Prior(CustomPrior2, first, 1, name=names[1])]
    elif problem.limits is None:
        priors = [elfi.Prior("norm", 0, 5, model=model, name=names[0])]
    else:
        pairs = zip(names, problem.limits, strict=True)
        priors = [elfi.Prior("uniform", a, b - a, model=model, name=x) for x, (a, b) in pairs]

    def simulate(*params, batch_size=1, random_state=None):
        return example.simulator(random_state, *params, (batch_size, len(problem.data)))

    def conditioned(simulated, observed):
        """ELFI has no `given`, and gives up on a batch with a NaN, so -1e300 marks a miss."""
        kept = simulated[:, 0] > -1e300
        return pdf_methods.gaussian_syn_likelihood(simulated[kept], observed) + np.log(kept.mean())

    # ELFI refuses a covariance whose statistics differ much in scale, so it gets them standardised.
    centre = dict(zip(names, posterior.mean(axis=0), strict=True))
    at_centre = sl.binding(centre, model=example.model(problem.data), **QUIET).binding
    scale = np.sqrt(at_centre["cov"].values.diagonal())

    def summary(y):
        rows = pipeline.statistics(y) / scale
        return rows if example.given is None else np.where(example.given(y)[:, None], rows, -1e300)

    y = elfi.Simulator(simulate, *priors, observed=problem.data[None], name="y")
    elfi.Summary(summary, y, name="summary")
    likelihood = None if example.given is None else conditioned
    if "robust" in problem.options:
        likelihood = pdf_methods.robust_likelihood(problem.options["robust"])
    sampler = elfi.BSL(model, n_sims, likelihood=likelihood, batch_size=n_sims, seed=seed)
    proposal = 2.38**2 / len(names) * np.atleast_2d(np.cov(posterior.T))
    start = time.process_time()
    result = sampler.sample(ELFI_DRAWS, proposal, posterior.mean(axis=0), names, bar=False)
    seconds = time.process_time() - start
    return np.column_stack([result.samples[x] for x in names]), seconds, result.n_sim


def compare(name):
    runs = {
        label: [in_a_fresh_process(ours, name, compiled, seed) for seed in SEEDS]
        for label, compiled in (("NumPy", False), ("Numba", True))
    }
    posterior = np.concatenate([draws for draws, _, _ in runs["NumPy"]])
    runs["ELFI"] = [in_a_fresh_process(theirs, name, posterior, seed) for seed in SEEDS]
    bulk, tail = (
        {k: np.median([least_ess(x, **kind) / s for x, s, _ in rows]) for k, rows in runs.items()}
        for kind in ({}, {"method": "tail", "prob": 0.05})
    )
    for label, rows in runs.items():
        ess, seconds, simulations = np.median([(least_ess(x), s, n) for x, s, n in rows], axis=0)
        pooled = np.concatenate([draws for draws, _, _ in rows])
        shift = np.abs((pooled.mean(axis=0) - posterior.mean(axis=0)) / posterior.std(axis=0)).max()
        stretch = np.abs(pooled.std(axis=0) / posterior.std(axis=0) - 1).max()
        print(
            f"{name:<16}{label:<7}{ess:>7.0f}{seconds:>7.1f}{bulk[label]:>8.1f}"
            f"{bulk[label] / bulk['ELFI']:>7.1f}{tail[label] / tail['ELFI']:>7.1f}"
            f"{simulations / ess:>10.0f}{shift:>10.2f}{stretch:>8.0%}",
            flush=True,
        )


if __name__ == "__main__":
    print("Medians of three seeds. The last columns are the largest gaps from the NumPy runs.")
    print(f"{'':<23}    ESS  CPU s   ESS/s  ratio   tail  sims/ESS  mean, sd      sd")
    for name in sys.argv[1:] or PROBLEMS:
        compare(name)
