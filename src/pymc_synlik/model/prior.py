"""Everything in a model apart from its simulators, as functions on rows of points."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import compile as compile_random
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph import Variable, ancestors, clone_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.type_other import NoneTypeT

from pymc_synlik.model.graphs import NUMPY_MODE, depends_on, over_rows
from pymc_synlik.model.layout import Layout
from pymc_synlik.model.roles import auxiliary_variables, constants
from pymc_synlik.model.rv import simulator_rvs
from pymc_synlik.model.supports import cuts_support, in_range, one_turn, transform_name


class Prior:
    """The free variables of a model, without constants and those that only serve its terms.

    The γ of a robust term is among them only `with_gamma`.

    A *point* is a vector of them on the user's scale, in the order of `layout`. Its
    *unconstrained* form is on the scale that PyMC samples, in the order of `free_layout`.

    Attributes
    ----------
    potentials : list of Variable
        The model's, and one for each transform that cuts its variable's support, as `ordered` does.
    others : list of Variable
        The ordinary likelihoods and `potentials`.
    """

    def __init__(self, model: pm.Model, with_gamma: bool = False) -> None:
        self.model, terms = model, simulator_rvs(model)
        self.auxiliary, self.constants = (
            auxiliary_variables(model, not with_gamma),
            constants(model),
        )
        left_out = {*self.auxiliary, *self.constants}
        self.variables = [rv for rv in model.free_RVs if rv not in left_out]
        cuts = [in_range(model, rv) for rv in self.variables if cuts_support(model, rv)]
        self.potentials = model.potentials + cuts
        self.others = [rv for rv in model.observed_RVs if rv not in terms] + self.potentials
        self.value_vars = [model.rvs_to_values[rv] for rv in self.variables]
        shapes = model.eval_rv_shapes()
        self.layout = Layout.of(self.variables, shapes)
        self.free_layout = Layout.of(self.value_vars, shapes)
        self.inputs = [rv.type(name=rv.name) for rv in self.variables]
        self._free_values = model.rvs_to_values | self.constants
        self._values = self._free_values | dict(zip(self.variables, self.inputs, strict=True))

    def in_terms_of_inputs(self, graphs: list[Variable]) -> list[Variable]:
        """`graphs` with `inputs` for the free variables and data for the observed ones."""
        return replace_rvs_by_values(graphs, rvs_to_values=self._values) if graphs else []

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """n points from the prior. Ordinary likelihoods and potentials play no part."""
        return self._sampler(n, rng)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The prior's log density at each point, on the user's scale."""
        return _total(self._log_priors(points), len(points))

    def log_weight(self, points: np.ndarray) -> np.ndarray:
        """The sum of the ordinary log likelihoods and potentials at each point."""
        if not self.others or not len(points):
            return np.zeros(len(points))
        function, rows = self._log_weights
        pieces = [points[i : i + rows] for i in range(0, len(points), rows)]
        return np.concatenate([_total(function(x), len(x)) for x in pieces])

    def unconstrain(self, points: np.ndarray) -> np.ndarray:
        return _pack(self.free_layout, self._forward(points), len(points))

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points, and the log Jacobian that turns their density into the unconstrained one."""
        values, k, n = self._backward(unconstrained), len(unconstrained), len(self.variables)
        return _pack(self.layout, values[:n], k), _total(values[n:], k)

    def angles(self, layout: Layout) -> np.ndarray:
        """The coordinates that lie on a circle, in `layout` or `free_layout`."""
        pairs = zip(layout.names, self.variables, strict=True)
        circular = [name for name, rv in pairs if transform_name(self.model, rv) == "circular"]
        return layout.positions(circular)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The free variables and the deterministics at each point, by name."""
        return self.layout.unpack(points) | self._deterministics(points)

    def deterministics_of(self, layout: Layout) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """The constants and deterministics that some free variables settle, on rows of those."""
        inputs = [x for x in self.inputs if x.name in layout.names]
        unknown = [x for x in self.inputs if x not in inputs]
        unknown += [self.model.rvs_to_values[rv] for rv in self.auxiliary]
        named = [*self.constants, *self.model.deterministics]
        pairs = zip(named, self.in_terms_of_inputs(named), strict=True)
        kept = {var.name: graph for var, graph in pairs if not depends_on(graph, unknown)}
        function = over_rows(layout, inputs, list(kept.values()))

        def at(points: np.ndarray) -> dict[str, np.ndarray]:
            rows = [np.repeat(x, len(points) // len(x), axis=0) for x in function(points)]
            return dict(zip(kept, rows, strict=True))

        return at

    def draw_auxiliary(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """n draws of each seed and γ from its prior, by name."""
        if not self.auxiliary:
            return {}
        graphs = [change_dist_size(rv, (n,), expand=True) for rv in self.auxiliary]
        draws = pm.draw(graphs, random_seed=rng, mode=NUMPY_MODE)
        return {rv.name: x for rv, x in zip(self.auxiliary, draws, strict=True)}

    @cached_property
    def log_factor_graphs(self) -> list[Variable]:
        """The log density of each free variable and then of each of `others`, from `inputs`."""
        rvs = self.variables + [x for x in self.others if x not in self.potentials]
        logps = transformed_conditional_logp(rvs, rvs_to_values=self._values, rvs_to_transforms={})
        return [x.sum() for x in logps + self.in_terms_of_inputs(self.potentials)]

    @cached_property
    def _log_priors(self) -> Callable:
        return over_rows(self.layout, self.inputs, self.log_factor_graphs[: len(self.variables)])

    @cached_property
    def _log_weights(self) -> tuple[Callable, int]:
        """The function, and how many points it may take at once, given the size of the data."""
        graphs = self.log_factor_graphs[len(self.variables) :]
        arrays = [x.data for x in ancestors(graphs) if isinstance(x, pt.TensorConstant)]
        arrays += [x.get_value() for x in ancestors(graphs) if hasattr(x, "get_value")]
        rows = max(1, 2**20 // max(map(np.size, arrays), default=1))
        return over_rows(self.layout, self.inputs, graphs), rows

    @cached_property
    def _deterministics(self) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        return self.deterministics_of(self.layout)

    @cached_property
    def _forward(self) -> Callable:
        graphs = []
        for rv in self.variables:
            transform = self.model.rvs_to_transforms[rv]
            graphs.append(rv if transform is None else transform.forward(rv, *rv.owner.inputs))
        return over_rows(self.layout, self.inputs, self.in_terms_of_inputs(graphs))

    @cached_property
    def _backward(self) -> Callable:
        jacobians = [
            transform.log_jac_det(value, *rv.owner.inputs).sum()
            for rv, value in zip(self.variables, self.value_vars, strict=True)
            if (transform := self.model.rvs_to_transforms[rv]) is not None
        ]
        jacobians += one_turn(self.model, self.value_vars)
        graphs = replace_rvs_by_values(
            self.variables + jacobians,
            rvs_to_values=self._free_values,
            rvs_to_transforms=self.model.rvs_to_transforms,
        )
        return over_rows(self.free_layout, self.value_vars, graphs)

    @property
    def draws_in_batches(self) -> bool:
        """False for priors that PyTensor can only draw one at a time, which is slow."""
        return self._random_graph[2]

    @cached_property
    def _random_graph(self) -> tuple[Variable, list[Variable], bool]:
        observed = {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        rvs = replace_rvs_by_values(self.variables, rvs_to_values=observed)
        n = pt.lscalar("n")
        batched = _with_leading_axis(rvs, n)
        graphs = batched or rvs
        # Generators of our own leave the model's alone.
        fresh = {rng: pt.random.shared_rng(seed=0) for rng in find_rng_nodes(graphs)}
        return n, clone_replace(graphs, fresh), batched is not None

    @cached_property
    def _sampler(self) -> Callable[[int, np.random.Generator], np.ndarray]:
        n, outputs, batched = self._random_graph
        function = compile_random([n], outputs, mode=NUMPY_MODE, on_unused_input="ignore")
        generators = find_rng_nodes(outputs)

        def draw(size: int, rng: np.random.Generator) -> np.ndarray:
            reseed_rngs(generators, int(rng.integers(2**62)))
            with np.errstate(all="ignore"):
                if batched:
                    return _pack(self.layout, function(size), size)
                return np.concatenate([_pack(self.layout, function(1), 1) for _ in range(size)])

        return draw


def _with_leading_axis(rvs: list[Variable], n: Variable) -> list[Variable] | None:
    """n independent joint draws as one graph, or None where PyTensor cannot vectorise them."""
    random = [
        x
        for x in ancestors(rvs)
        if x.owner and isinstance(x.owner.op, RNGConsumerOp) and isinstance(x, pt.TensorVariable)
    ]
    roots = [x for x in random if not any(depends_on(p, random) for p in x.owner.inputs)]
    if not all(x in roots or isinstance(x.owner.op, RandomVariable) for x in random):
        return None
    # PyTensor's own rule for a random variable looks for the batch in its first parameter only.
    batched: dict[Variable, Variable] = {}
    try:
        for x in [x for node in toposort(rvs) for x in node.outputs if x in random]:
            if x in roots:
                draws = change_dist_size(x, (n,), expand=True)
            else:
                rng, size, *params = x.owner.inputs
                size = size if isinstance(size.type, NoneTypeT) else (n, *size)
                draws = x.owner.op.make_node(rng, size, *vectorize_graph(params, batched)).out
            batched[x] = draws.copy()  # Without the copy, PyTensor cannot use it as an index.
        return [batched[rv] if rv in batched else vectorize_graph(rv, batched) for rv in rvs]
    except NotImplementedError:
        return None


def _pack(layout: Layout, values: list[np.ndarray], k: int) -> np.ndarray:
    return layout.pack(dict(zip(layout.names, values, strict=True)), (k,))


def _total(factors: list[np.ndarray], k: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        total = sum(factors, np.zeros(k))
    return np.where(np.isnan(total), -np.inf, total)
