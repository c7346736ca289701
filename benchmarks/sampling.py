"""Effective draws per CPU second of `pm.sample`, beside ELFI 0.8.8's BSL, on one core.

The measure is the least of bulk, tail and sd ESS over the parameters. Each model gets five fresh
data sets. Both get the same data, prior, batched NumPy simulator, summary and `n_sims`. Ours also
runs with the simulator in Numba. Every run is in a fresh process. Ours takes two chains of 6,000
draws from the prior, and is charged for building the model, compiling and tuning. ELFI takes one,
from the posterior's mean, with 2.38² / p times its covariance as the proposal, and is charged for
neither.

    python benchmarks/sampling.py [--seed 1] [problem ...]
"""

import argparse
import secrets
import time
from dataclasses import dataclass, field

import arviz_stats
import mg1
import numpy as np
import pymc as pm
import ricker_tail
from timing import QUIET, in_a_fresh_process

import pymc_synlik as sl

N_DATA_SETS, DRAWS = 5, 6000


@dataclass
class Problem:
    example: sl.examples.Example
    limits: list | None  # Of the uniform priors, for ELFI.
    options: dict = field(default_factory=dict)

    def data(self, seed):
        """Robust terms get data with three times the model's variance."""
        data = self.example.data(seed)
        return 1 + np.sqrt(3) * (data - 1) if "robust" in self.options else data


PROBLEMS = {
    "ma2": Problem(sl.examples.ma2, [(-2, 2), (-1, 1)]),
    "g_and_k": Problem(sl.examples.g_and_k, [(0, 10)] * 4),
    "ricker": Problem(sl.examples.ricker, [(3, 5), (0, 0.8), (4, 20)]),
    "ricker_tail": Problem(ricker_tail.ricker_tail, list(ricker_tail.LIMITS.values())),
    "sir": Problem(sl.examples.sir, [(0.5, 5), (0.1, 1)]),
    "mg1": Problem(mg1.mg1, list(mg1.LIMITS.values())),
    "robust_mean": Problem(sl.examples.normal, None, {"robust": "mean"}),
    "robust_variance": Problem(sl.examples.normal, None, {"robust": "variance"}),
}


def least_ess(chains):
    """Of draws with the shape (chain, draw, parameter)."""
    kinds = ({"method": "bulk"}, {"method": "tail", "prob": 0.05}, {"method": "sd"})
    return min(arviz_stats.ess(chains, chain_axis=0, draw_axis=1, **kind).min() for kind in kinds)


def ours(name, compiled, seed):
    problem = PROBLEMS[name]
    data, start = problem.data(seed), time.process_time()
    with problem.example.model(data, compiled, **problem.options):
        idata = pm.sample(
            DRAWS, chains=2, cores=1, random_seed=seed, quiet=True, compute_convergence_checks=False
        )
    seconds = time.process_time() - start
    draws = np.stack([idata.posterior[x] for x in problem.example.truth], axis=-1)
    return draws, seconds, int(idata.sample_stats["total_simulations"][:, -1].sum())


def theirs(name, posterior, seed):
    import elfi
    from elfi.examples.ma2 import CustomPrior1, CustomPrior2
    from elfi.methods.bsl import pdf_methods

    problem, model = PROBLEMS[name], elfi.ElfiModel()
    data = problem.data(seed)
    example, names = problem.example, list(problem.example.truth)
    term = example.model(data)["y"].owner.op.term
    pipeline, n_sims = term.engine(data).pipeline, term.n_sims
    if name == "ma2":  # ELFI's own prior, uniform on the same triangle.
        first = elfi.Prior(CustomPrior1, 2, model=model, name=names[0])
        priors = [first, elfi.Prior(CustomPrior2, first, 1, name=names[1])]
    elif problem.limits is None:
        priors = [elfi.Prior("norm", 0, 5, model=model, name=names[0])]
    else:
        pairs = zip(names, problem.limits, strict=True)
        priors = [elfi.Prior("uniform", a, b - a, model=model, name=x) for x, (a, b) in pairs]

    def simulate(*params, batch_size=1, random_state=None):
        return example.simulator(random_state, *params, (batch_size, len(data)))

    def conditioned(simulated, observed):
        """ELFI has no `given`, and gives up on a batch with a NaN, so -1e300 marks a miss."""
        kept = simulated[:, 0] > -1e300
        return pdf_methods.gaussian_syn_likelihood(simulated[kept], observed) + np.log(kept.mean())

    # ELFI refuses a covariance whose statistics differ much in scale, so it gets them standardised.
    centre = dict(zip(names, posterior.mean(axis=0), strict=True))
    at_centre = sl.binding(centre, model=example.model(data), **QUIET).binding
    scale = np.sqrt(at_centre["cov"].values.diagonal())

    def summary(y):
        rows = pipeline.statistics(y) / scale
        return rows if example.given is None else np.where(example.given(y)[:, None], rows, -1e300)

    y = elfi.Simulator(simulate, *priors, observed=data[None], name="y")
    elfi.Summary(summary, y, name="summary")
    likelihood = None if example.given is None else conditioned
    if "robust" in problem.options:
        likelihood = pdf_methods.robust_likelihood(problem.options["robust"])
    sampler = elfi.BSL(model, n_sims, likelihood=likelihood, batch_size=n_sims, seed=seed)
    proposal = 2.38**2 / len(names) * np.atleast_2d(np.cov(posterior.T))
    start = time.process_time()
    result = sampler.sample(DRAWS, proposal, posterior.mean(axis=0), names, bar=False)
    seconds = time.process_time() - start
    return np.column_stack([result.samples[x] for x in names])[None], seconds, result.n_sim


def compare(name, seeds):
    rows = {"NumPy": [], "Numba": []}
    for seed in seeds:
        runs = {form: in_a_fresh_process(ours, name, form == "Numba", seed) for form in rows}
        posterior = np.concatenate(runs["NumPy"][0])
        peer, peer_seconds, _ = in_a_fresh_process(theirs, name, posterior, seed)
        peer_rate = least_ess(peer) / peer_seconds
        for form, (chains, seconds, simulations) in runs.items():
            ess, gaps = least_ess(chains), chains.mean(axis=(0, 1)) - peer.mean(axis=(0, 1))
            shift = np.abs(gaps / posterior.std(axis=0)).max()
            rows[form].append(
                (ess / seconds / peer_rate, peer_rate, ess, seconds, simulations / ess, shift)
            )
    for form, figures in rows.items():
        ratio, peer_rate, ess, seconds, cost, shift = np.median(figures, axis=0)
        print(
            f"{name:<16}{form:<7}{ratio:>7.1f}{np.min(figures, axis=0)[0]:>7.1f}{peer_rate:>8.1f}"
            f"{ess:>7.0f}{seconds:>7.1f}{cost:>10.0f}{shift:>7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    print(f"Seeds from {options.seed}. All but the worst ratio are medians.")
    print(f"{'':<23}  ratio  worst  ELFI/s    ESS  CPU s  sims/ESS  gap in means, sd")
    for name in options.problems:
        compare(name, range(options.seed, options.seed + N_DATA_SETS))
