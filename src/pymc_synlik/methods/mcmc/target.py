"""The posterior that the step samples, split so that it simulates only what it must."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_logp
from pytensor.graph import Variable, ancestors, graph_replace

from pymc_synlik.estimators.loglik import estimate, robust_estimate
from pymc_synlik.model.graphs import depends_on, evaluate
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.roles import constants, seeded_terms
from pymc_synlik.model.rv import refuse_potentials_on_noise
from pymc_synlik.model.seed import key_tuple
from pymc_synlik.model.supports import one_turn
from pymc_synlik.model.term import Batch
from pymc_synlik.numerics.unavailable import Unavailable

type Keys = tuple[int, ...]

# An estimate needs more than d simulations, and m d² operations.
MAX_STATISTICS = 2000


class Estimate(NamedTuple):
    """One term's log synthetic likelihood, and what it came from."""

    loglik: float
    batch: Batch
    adjusted: Callable[[np.ndarray], float] | Unavailable | None  # Of γ, for a robust term.

    @property
    def keys(self) -> Keys:
        return self.batch.keys


class State(NamedTuple):
    """A point, with all that was computed there. A term not yet simulated has no estimate."""

    x: np.ndarray
    outputs: np.ndarray  # The log density of all but the simulators, then the terms' inputs.
    estimates: dict[int, Estimate]


class Site:
    """A term of the model, as the step sees it.

    Attributes
    ----------
    seed_name : str or None
        The seed variable, if it is this step's to move.
    moving : list of Variable
        The inputs that depend on free variables. The others are evaluated once for each chain.
    """

    def __init__(self, model: pm.Model, rv: Variable, step_vars: Sequence[Variable]) -> None:
        self.term = rv.owner.op.term
        extras, params = rv.owner.op.split(rv.owner.inputs)
        self.gamma_name = getattr(model.rvs_to_values.get(extras.get("gamma")), "name", None)
        *params, seed = model.replace_rvs_by_values([*params, *reversed(extras.values())])
        self.seed_name = seed.name if seed in step_vars else None
        self._data = model.rvs_to_values[rv]
        self.term.refresh()
        self._inputs = params if self.seed_name else [*params, seed]
        self._moves = [depends_on(x, model.value_vars) for x in self._inputs]
        self.moving = [x for x, moves in zip(self._inputs, self._moves, strict=True) if moves]
        self.places: list[tuple[slice, tuple[int, ...], str]] = []

    def read_data(self) -> None:
        fixed = [x for x, moves in zip(self._inputs, self._moves, strict=True) if not moves]
        data, *self._fixed = evaluate([self._data, *fixed])
        self.engine = self.term.engine(data)
        self.term.forget()
        if len(self.engine.names) > MAX_STATISTICS:
            raise ValueError(
                f"{self.term.name} has {len(self.engine.names):,} statistics, and a synthetic "
                f"likelihood takes at most {MAX_STATISTICS:,}. Pass a summary that gives fewer."
            )

    def arguments(self, outputs: np.ndarray, keys: Keys) -> tuple[list[np.ndarray], Keys]:
        """The simulator's arguments, then γ if the term is robust, and the keys of its noise."""
        values = [outputs[at].reshape(shape).astype(dtype) for at, shape, dtype in self.places]
        if self._fixed:
            moving, fixed = iter(values), iter(self._fixed)
            values = [next(moving if moves else fixed) for moves in self._moves]
        if self.seed_name is None:
            keys = key_tuple(values.pop())
        return values, keys

    def parameters_at(self, outputs: np.ndarray) -> list[np.ndarray]:
        """The simulator's arguments for rows of outputs. One that never moves has a single row."""
        n_extras = bool(self.term.robust) + (self.seed_name is None)
        return self._inputs_at(outputs)[: len(self._moves) - n_extras]

    def gamma_at(self, outputs: np.ndarray) -> np.ndarray:
        gamma = self._inputs_at(outputs)[-1 if self.seed_name else -2]
        return np.broadcast_to(gamma, (len(outputs), gamma.shape[1]))

    def _inputs_at(self, outputs: np.ndarray) -> list[np.ndarray]:
        moving = (
            outputs[:, at].reshape(len(outputs), *shape).astype(dtype)
            for at, shape, dtype in self.places
        )
        fixed = iter(self._fixed)
        return [next(moving) if moves else next(fixed)[None] for moves in self._moves]


class Target:
    """The log posterior as a function of a flat vector x of the step's variables and the seeds.

    One compiled function gives the priors, ordinary likelihoods and potentials, and the
    simulators' arguments. So a point outside the prior costs no simulation, and a move costs only
    the simulations of the terms whose arguments it changed. Integer variables are rounded from x.
    """

    def __init__(
        self,
        model: pm.Model,
        step_vars: Sequence[Variable],
        point: Mapping[str, np.ndarray],
        compile_kwargs: dict | None,
    ) -> None:
        rvs = seeded_terms(model)
        sites = [Site(model, rv, step_vars) for rv in rvs]
        self.sites = [
            s for s in sites if s.seed_name or any(depends_on(x, step_vars) for x in s.moving)
        ]
        seeds = {site.seed_name for site in self.sites}
        held = [model.rvs_to_values[rv] for rv in constants(model)]
        variables = [v for v in step_vars if v.name not in seeds and v not in held]
        self.layout = Layout.of(variables, {name: np.shape(v) for name, v in point.items()})
        rest = [x for x in model.basic_RVs + model.potentials if x not in rvs]
        refuse_potentials_on_noise(model)
        factors = [x.sum() for x in model.logp(rest, sum=False) if depends_on(x, variables)]
        factors += one_turn(model, variables)
        moving = [x for site in self.sites for x in site.moving]
        self._place(model, moving, point)
        pieces = [pt.add(np.float64(0), 0, *factors), *moving]
        outputs = pt.concatenate([x.astype("float64").ravel() for x in pieces])
        outputs = _within_integer_supports(model, variables, outputs, point)
        x = pt.dvector("x")
        values = zip(variables, self.layout.unpack_tensor(x), strict=True)
        outputs = graph_replace(
            outputs, {v: v.type.filter_variable(new) for v, new in values}, strict=False
        )
        context = [v for v in model.value_vars if v in set(ancestors([outputs]))]
        self._context_names = [v.name for v in context]
        with model:  # PyMC reads check_bounds from the context.
            self._function = compile_logp(
                [x, *context],
                outputs,
                on_unused_input="ignore",
                trust_input=True,
                **compile_kwargs or {},
            )
        self.n_slots = sum(len(s.term.block_sizes) for s in self.sites if s.seed_name) or 1
        self.has_context = any(v not in held for v in context)
        self.n_unavailable, self.last_unavailable = 0, ""

    def _place(self, model: pm.Model, moving: list[Variable], point: Mapping) -> None:
        """Work out where in the outputs each term's inputs lie."""
        given = {v: pt.constant(point[v.name], dtype=v.dtype) for v in model.value_vars}
        unknown = [x.shape for x in moving if None in x.type.shape]
        found = iter(evaluate(graph_replace(unknown, given, strict=False)) if unknown else ())
        owners = [-1]
        for i, site in enumerate(self.sites):
            for x in site.moving:
                shape = tuple(next(found).tolist()) if None in x.type.shape else x.type.shape
                size = int(np.prod(shape))
                site.places.append((slice(len(owners), len(owners) + size), shape, x.dtype))
                owners += [i] * size
        self._owner = np.array(owners[1:], int)

    def begin(self, point: Mapping[str, np.ndarray]) -> None:
        """Read the data as they are now, for a chain that starts at `point`."""
        self.condition_on(point)
        self._latest: dict[int, Estimate] = {}
        for site in self.sites:
            site.read_data()

    def condition_on(self, point: Mapping[str, np.ndarray]) -> None:
        """Take the values of the variables that other steps move."""
        self._context = [np.array(point[name]) for name in self._context_names]

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self._function(x, *self._context)

    def outputs_at(self, points: np.ndarray) -> np.ndarray:
        function, context = self._function, self._context
        return np.array([function(x, *context) for x in points.copy()])

    def arguments(self, points: np.ndarray) -> list[np.ndarray]:
        """For each term, its moving inputs at each of `points`."""
        inputs = self.outputs_at(points)[:, 1:]
        return [inputs[:, self._owner == i] for i in range(len(self.sites))]

    def gamma_positions(self, sites: Iterable[Site]) -> np.ndarray:
        """Where in x the γ of these terms lie, if this step moves them."""
        names = [x.gamma_name for x in sites if x.gamma_name and x.gamma_name in self.layout.names]
        return self.layout.positions(names)

    def changed(self, before: np.ndarray, after: np.ndarray) -> set[int]:
        """The terms whose inputs differ between two results of `outputs`."""
        return set(self._owner[before[1:] != after[1:]].tolist())

    def estimate(
        self, i: int, outputs: np.ndarray, keys: Keys, known: Estimate | None = None
    ) -> Estimate:
        """Term i's estimate, reusing what it shares with `known`, or else with its last one."""
        site, adjusted = self.sites[i], None
        term, known = site.term, known or self._latest.get(i)
        params, keys = site.arguments(outputs, keys)
        gamma = params.pop() if term.robust else None
        batch = term.simulated(params, keys, known and known.batch)
        if gamma is None:
            loglik = estimate(site.engine.observed, batch.rows, term.estimator)
        else:
            adjusted = known.adjusted if known and known.batch is batch else None
            adjusted = adjusted or robust_estimate(
                site.engine.observed, batch.rows, term.estimator, term.robust
            )
            loglik = adjusted if isinstance(adjusted, Unavailable) else adjusted(gamma)
        self._latest[i] = Estimate(self._counted(site, loglik), batch, adjusted)
        return self._latest[i]

    def fresh_estimates(
        self, i: int, outputs: np.ndarray, rng: np.random.Generator
    ) -> list[Estimate]:
        """Term i's estimates at rows of outputs, each with new noise, from one call of the engine.

        Each has its own seeds, so the Op gives the same value, and an executor has work to share.
        """
        site, n = self.sites[i], len(outputs)
        term, engine = site.term, site.engine
        keys = [tuple(x) for x in rng.integers(2**32, size=(n, len(term.block_sizes))).tolist()]
        params = [
            x.repeat(term.n_sims, axis=0) if len(x) > 1 else x for x in site.parameters_at(outputs)
        ]
        runs = [run for own in keys for run in term.runs(own)]
        batches = engine.simulate(params, runs, term.executor).reshape(n, term.n_sims, -1)
        return [
            Estimate(
                self._counted(site, estimate(engine.observed, rows, term.estimator)),
                Batch((), own, rows),
                None,
            )
            for own, rows in zip(keys, batches, strict=True)
        ]

    def _counted(self, site: Site, loglik: float | Unavailable) -> float:
        if not isinstance(loglik, Unavailable):
            return loglik
        self.n_unavailable += 1
        self.last_unavailable = f"{site.term.name}: {loglik.explain(site.engine.names)}"
        return -np.inf

    def log_density(self, x: np.ndarray, terms: Iterable[int], keys: Mapping[int, Keys]) -> float:
        """The log posterior, leaving out all simulators but `terms`."""
        outputs = self.outputs(x)
        total = float(outputs[0])
        for i in terms:
            if total > -np.inf:
                total += self.estimate(i, outputs, keys[i]).loglik
        return total if np.isfinite(total) else -np.inf

    def state(self, x: np.ndarray, keys: Mapping[int, Keys], known: State | None = None) -> State:
        """The state at x, reusing the estimates of `known` that still hold."""
        outputs = self.outputs(x)
        stale = set(keys) if known is None else self.changed(known.outputs, outputs)
        estimates = {} if known is None else dict(known.estimates)
        for i, key in keys.items():
            if i in stale or (self.sites[i].seed_name and estimates[i].keys != key):
                estimates[i] = self.estimate(i, outputs, key, estimates.get(i))
        return State(x, outputs, estimates)

    def random_keys(self, rng: np.random.Generator) -> dict[int, Keys]:
        sizes = [len(site.term.block_sizes) for site in self.sites]
        return {i: tuple(rng.integers(2**32, size=n).tolist()) for i, n in enumerate(sizes)}

    def counts(self) -> tuple[int, int, int]:
        """Simulations, failed simulations and unavailable estimates so far."""
        engines = [site.engine for site in self.sites]
        failed = sum([engine.n_failed for engine in engines])
        return sum([engine.n_simulations for engine in engines]), failed, self.n_unavailable


def _within_integer_supports(
    model: pm.Model, variables: Sequence[Variable], outputs: Variable, point: Mapping
) -> Variable:
    """`outputs`, with a log density of −inf wherever an integer variable is out of its support.

    Such a value may be used as an index, so the rest of the graph gets the one in `point` instead.
    """
    for v in reversed([v for v in model.value_vars if v in variables]):
        if v.dtype.startswith("float"):
            continue
        is_possible = model.logp(model.values_to_rvs[v]) > -np.inf
        proposed = v.type()
        is_possible = graph_replace(is_possible, {v: proposed}, strict=False)
        safe = v.type.filter_variable(pt.switch(is_possible, proposed, point[v.name]))
        outputs = graph_replace(outputs, {v: safe}, strict=False)
        outputs = pt.inc_subtensor(outputs[0], pt.switch(is_possible, 0.0, -np.inf))
        outputs = graph_replace(outputs, {proposed: v})
    return outputs
