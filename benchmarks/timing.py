"""What the benchmarks share. `make bench` runs them, and `make bench BENCHMARKS=mmd` runs one."""

import gc
import logging
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import arviz_stats
from threadpoolctl import threadpool_limits

QUIET = {"random_seed": 1, "progressbar": False}
ONE_CHAIN = {"chains": 1, "quiet": True, "compute_convergence_checks": False}


def timed(run, *arguments, **options):
    """The CPU seconds of a call, and its result."""
    gc.collect()
    start = time.process_time()
    result = run(*arguments, **options)
    return time.process_time() - start, result


def on_one_core(run, *arguments):
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return run(*arguments)


def in_a_fresh_process(run, *arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(on_one_core, run, *arguments).result()


def least_ess(draws, **options):
    """Of one chain's draws, with a column for each parameter. By default the bulk ESS."""
    return arviz_stats.ess(draws[None], chain_axis=0, draw_axis=1, **options).min()
