"""Simulation-based calibration of any sampler (Talts et al. 2018)."""

import inspect
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomGenerator

from pymc_synlik.estimators.base import Estimator
from pymc_synlik.estimators.loglik import estimate
from pymc_synlik.methods.fingerprint import code_hash
from pymc_synlik.methods.partial import or_partial, passing_on_ctrl_c
from pymc_synlik.methods.run import Run
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.prior_predictive import DataSet, PriorPredictive, with_data
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import whole_number
from pymc_synlik.numerics.progress import progress
from pymc_synlik.results.groups import as_tree, draws_of, labelled, settings_of, stamp
from pymc_synlik.simulation.dispatch import Pickled, check_executor, gather
from pymc_synlik.simulation.pickling import is_library
from pymc_synlik.simulation.table import Simulations, Stream

_LEVELS, _SIGNIFICANCE = (0.5, 0.8, 0.95), 0.01
_RANKED_DRAWS = 99
_DATA_SET = "prior predictive"
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # It differs between processes.
# Short runs, one after another. Options of the user's replace them.
_LIGHT = {
    pm.sample: {
        "draws": 200,
        "chains": 2,
        "cores": 1,
        "quiet": True,
        "compute_convergence_checks": False,
    },
    pm.sample_smc: {"draws": 500, "chains": 1, "cores": 1, "compute_convergence_checks": False},
}


def calibrate(
    sampler: Callable[..., xr.DataTree] = pm.sample,
    n_datasets: int = 100,
    *,
    budget: int | None = None,
    checkpoint: str | os.PathLike | None = None,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> xr.DataTree:
    """Fit data sets simulated from the prior, and see whether the truth falls where it should.

    If the sampler is right, the true value's rank among the posterior's draws is uniform.

    Parameters
    ----------
    sampler : callable
        ``pm.sample``, `sample_abc` or the like. It is called in the context of a model with
        simulated data, with `options`, and with `random_seed` and `progressbar` if it takes them.
    n_datasets : int
    budget : int, optional
        Handed to each fit.
    checkpoint : path-like, optional
        A file in which finished fits are kept. A rerun goes on from there, also to more data sets.
    executor : concurrent.futures.Executor, optional
        Shares out the data sets.

    Returns
    -------
    xarray.DataTree
        ``prior_sbc`` holds each rank as (rank + U(0, 1)) / (draws + 1). ``calibration`` holds
        ``coverage``, each parameter's ``p_value``, and ``passed``. `report` and `plot_calibration`
        read it. After Ctrl-C it holds the fits that finished.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model():
    ...     result = sl.calibrate(
    ...         sl.sample_abc, 10, draws=50, budget=20_000, random_seed=1, progressbar=False
    ...     )
    >>> result.prior_sbc["theta"].shape
    (1, 10)
    """
    n_datasets = whole_number("n_datasets", n_datasets, 10)
    check_executor(executor)
    if not callable(sampler):
        raise TypeError(f"sampler is {sampler!r}. Expected a function such as pm.sample.")
    problem, options = Problem(model), _LIGHT.get(sampler, {}) | options
    if budget is not None:
        options["budget"] = budget
    run, predictive = Run(problem, None, random_seed), PriorPredictive(problem)
    run.keep_table(_settings(problem, sampler, options), checkpoint, whole_points=True)
    _refuse_stale(run, predictive)
    ranks = list(run.record.state.get("ranks", []))[:n_datasets]
    drawn: deque[DataSet] = deque()  # Those that are being fitted, oldest first.

    def jobs() -> Iterator[tuple]:
        for i in range(len(ranks), n_datasets):
            drawn.append(predictive.draw(rng := run.stream("data set", i)))
            yield drawn[-1].truth, drawn[-1].data, rng

    def results() -> Iterator[np.ndarray]:
        fit = partial(_rank, sampler, options, problem.model, problem.prior.layout)
        # Fits of one model share its memory of simulations, so threads could only take turns.
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            return (fit(*job) for job in jobs())
        return gather(executor, Pickled.named("calibrate", fit), jobs())

    def whole() -> xr.DataTree:
        with (
            run.working("Calibrating", progressbar=False),
            progress("Calibrating", n_datasets, progressbar) as advance,
        ):
            advance(len(ranks))
            for row in results():
                rows = _as_row(problem, drawn.popleft(), len(ranks))
                ranks.append(row)
                run.add(rows, ranks=np.array(ranks))
                advance(1)
        return _result(problem, np.array(ranks), is_partial=False)

    return or_partial(
        whole, lambda: _result(problem, np.array(ranks), True) if len(ranks) > 1 else None
    )


def _settings(problem: Problem, sampler: Callable, options: dict[str, Any]) -> dict[str, Any]:
    """What a fit depends on besides the model's `fingerprint`. A checkpoint must share it."""
    inner, bound = sampler, list[Any]()
    while isinstance(inner, partial):
        bound += [inner.args, sorted(inner.keywords.items())]
        inner = inner.func
    if isinstance(inner, FunctionType) and not is_library(inner.__code__.co_filename):
        bound += [inner.__defaults__, inner.__kwdefaults__]
    return {
        "sampler": code_hash(sampler),
        "sampler's arguments": _ADDRESS.sub("", repr(bound)),
        "options": _ADDRESS.sub("", repr(sorted(options.items()))),
        "n_sims": [term.n_sims for term in problem.terms],
        "estimator": [
            _probe(x.estimator, len(e.names))
            for x, e in zip(problem.terms, problem.engines, strict=True)
        ],
        "robust": [
            [term.robust for term in problem.terms],
            *(
                x.ravel()[:4]
                for name, x in problem.prior.draw_auxiliary(4, np.random.default_rng(0)).items()
                if name.endswith("_gamma")
            ),
        ],
    }


def _probe(estimator: Estimator, d: int) -> list:
    """An estimator, the user's own included, is known by its name and by one of its values."""
    rows = np.random.default_rng(0).standard_normal((2 * d + 20, d))
    value = estimate(rows[0], rows[1:], estimator)
    return [type(estimator).__name__, value if isinstance(value, float) else None]


def _as_row(problem: Problem, drawn: DataSet, i: int) -> Simulations:
    stream, labels = Stream(_DATA_SET), problem.prior.layout.labels
    return Simulations.of(
        stream, labels, drawn.truth[None], problem.names, drawn.summary[None], first=i
    )


def _refuse_stale(run: Run, predictive: PriorPredictive) -> None:
    """Draw every stored data set again, which costs nothing beside a fit."""
    arrays = run.saved.arrays
    for i, stored in zip(arrays["position"].tolist(), arrays["statistics"], strict=True):
        again = predictive.draw(run.stream("data set", i)).summary
        if not np.allclose(again, stored, rtol=1e-7, atol=0):
            raise run.stale(f"simulations (data set {i + 1} is no longer the same)")


def _rank(
    sampler: Callable,
    options: dict[str, Any],
    model: pm.Model,
    layout: Layout,
    truth: np.ndarray,
    data: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """Where the truth falls in the posterior, with ties broken at random."""
    taken = inspect.signature(sampler).parameters
    takes_any = any(x.kind is x.VAR_KEYWORD for x in taken.values())
    with with_data(model, data) as copy, passing_on_ctrl_c():
        offered = {"model": copy, "random_seed": int(rng.integers(2**31)), "progressbar": False}
        idata = sampler(**{k: x for k, x in offered.items() if takes_any or k in taken} | options)
    if _was_cut_short(idata, getattr(sampler, "keywords", {}) | options):
        raise KeyboardInterrupt
    draws = draws_of(idata, layout).reshape(-1, layout.size)
    draws = draws[np.unique(np.linspace(0, len(draws) - 1, _RANKED_DRAWS).astype(int))]
    below, ties = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    return (below + (ties + 1) * rng.random(layout.size)) / (len(draws) + 1)


def _was_cut_short(idata: xr.DataTree, options: dict[str, Any]) -> bool:
    """Samplers answer a KeyboardInterrupt by returning what they have: fewer draws or chains."""
    groups = getattr(idata, "children", {})
    if "sample_stats" in groups:
        sizes = groups["posterior"].sizes
        return sizes["draw"] < options.get("draws", 0) or sizes["chain"] < options.get("chains", 0)
    return any(settings_of(group).get("partial") for group in groups.values())


def _result(problem: Problem, ranks: np.ndarray, is_partial: bool) -> xr.DataTree:
    from scipy.stats import cramervonmises

    layout, depth = problem.prior.layout, np.abs(2 * ranks - 1)
    # The ranks show a shift, and their distances from the middle show a wrong width.
    tests = [cramervonmises(x, "uniform", axis=0).pvalue for x in (ranks, depth)]
    p_values = np.minimum(2 * np.minimum(*tests), 1)
    variables = {
        "coverage": (("parameter", "level"), (depth[..., None] <= _LEVELS).mean(axis=0)),
        "p_value": ("parameter", p_values),
        "passed": bool(p_values.min() * layout.size > _SIGNIFICANCE),
    }
    group = xr.Dataset(variables, {"parameter": layout.labels, "level": list(_LEVELS)})
    uniform = labelled(
        problem, layout.as_floats().unpack(ranks[None]), {"chain": [0], "draw": range(len(ranks))}
    )
    return as_tree({"prior_sbc": uniform, "calibration": stamp(group, partial=is_partial)})
