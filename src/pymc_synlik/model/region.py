"""The compact set of parameters that a search covers."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_synlik.model.graphs import depends_on, evaluate, over_rows
from pymc_synlik.model.problem import Problem
from pymc_synlik.model.supports import ends_of_support, in_range, transform_name
from pymc_synlik.search.binding_function import Box

# An unbounded prior is cut to its central interval with this much left out on each side.
TAIL = 0.0005
_DRAWS = 20_000
# By the name of a variable's transform.
_SUPPORTS = {
    "log": (0, np.inf),
    "log_exp_m1": (0, np.inf),
    "logodds": (0, 1),
    "simplex": (0, 1),
    "circular": (-np.pi, np.pi),
}
_SUMS = {"simplex": 1.0, "zerosum": 0.0}


class Region:
    """`bounds`, and for the other parameters the prior's support, cut where it is unbounded.

    A search moves the coordinates `searched` of θ. The last element of a vector with a fixed sum
    is not among them, and `expand` fills it in.

    Attributes
    ----------
    box : Box
    support : ndarray of shape (2, p)
        How far the sides of the box may give way.
    draws : ndarray
        Draws of the searched coordinates from the prior, if it can be drawn from.
    chosen : ndarray of shape (2, p)
        Which lower and upper limits the prior was given, as a uniform one is, and are not its
        family's own.
    """

    def __init__(
        self,
        problem: Problem,
        bounds: Mapping[str, tuple] | None = None,
        cover: np.ndarray | None = None,
        within: np.ndarray | None = None,
    ) -> None:
        """Each of `cover` and `within` holds points θ.

        The set contains `cover` as far as the support allows. It keeps to the range of `within`,
        and then none of its sides gives way.
        """
        layout, self._problem = problem.parameters, problem
        if not layout.size:
            raise ValueError("No free variable feeds a simulator, so there is nothing to search.")
        given = self._read(bounds or {})
        draws, points = self._from_prior()
        support = self._support()
        ends = self._ends(support, points)
        is_cut, wide = np.isinf(support), _bulk(draws, layout.discrete, cover).clip(*ends)
        limits = np.where(is_cut, wide, support)
        # Simulators often cannot run on the very edge of the support, as with a scale of 0.
        limits += np.where(is_cut | layout.discrete, 0, [[1e-9], [-1e-9]] * np.ptp(limits, axis=0))
        limits = np.where(np.isnan(given), limits, given)
        if np.isnan(limits).any():
            label = layout.labels[np.isnan(limits).any(axis=0).argmax()]
            raise ValueError(f"The prior of {label} cannot be drawn from. Pass bounds for it.")
        limits = np.where(layout.discrete, [np.ceil(limits[0]), np.floor(limits[1])], limits)
        self._complete()
        low, high = limits[:, self.searched]
        may_give_way = is_cut & np.isnan(given)
        ends = np.array([np.minimum(ends[0], limits[0]), np.maximum(ends[1], limits[1])])
        ends = np.where(may_give_way, ends, limits)[:, self.searched]
        allows = self._constraints(bounds or {})
        self.box, self.support = Box(low, high, layout.discrete[self.searched], allows, ends), ends
        self.draws = draws[:, self.searched]
        is_chosen = np.zeros(layout.size, bool)
        is_chosen[
            layout.positions([x for x in layout.names if self._transform_name(x) == "interval"])
        ] = True
        self.chosen = (is_chosen & ~is_cut & np.isnan(given))[:, self.searched]
        if within is not None:
            inner = np.quantile(within[:, self.searched], [0.002, 0.998], axis=0, method="nearest")
            low, high = self.box.snap(inner)
            self.box = replace(self.box, low=low, high=high, support=None)
            self.chosen[:] = False

    def expand(self, searched: np.ndarray) -> np.ndarray:
        """θ from its searched coordinates, along the last axis."""
        return searched @ self.basis + self._offset

    def _read(self, bounds: Mapping[str, tuple]) -> np.ndarray:
        layout = self._problem.parameters
        limits = np.full((2, layout.size), np.nan)
        for name, pair in bounds.items():
            if name not in layout.names:
                raise ValueError(
                    f"bounds names {name!r}. Expected a free variable that feeds a simulator: "
                    f"{', '.join(layout.names)}."
                )
            shape = layout.shapes[layout.names.index(name)]
            try:
                low, high = (np.broadcast_to(np.asarray(x, float), shape).ravel() for x in pair)
                if not (np.isfinite([low, high]).all() and (low <= high).all()):
                    raise ValueError
            except (TypeError, ValueError):
                raise ValueError(
                    f"The bounds of {name} are {pair!r}. Expected (low, high), finite and in "
                    f"that order, each a number or of shape {shape}."
                ) from None
            limits[:, layout.slices[name]] = low, high
        return limits

    def _from_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws of θ, and the points of the prior that they are part of."""
        problem, prior = self._problem, self._problem.prior
        try:  # A seed of its own, so that the set depends on the model alone.
            points = prior.draw(
                _DRAWS if prior.draws_in_batches else 2000, np.random.default_rng(0)
            )
        except NotImplementedError:
            points = np.empty((0, prior.layout.size))
        points = points[np.isfinite(points[:, problem.positions]).all(axis=1)]
        return points[:, problem.positions], points

    def _ends(self, support: np.ndarray, points: np.ndarray) -> np.ndarray:
        """`support`, with the limits that no transform states, as those of integers are not."""
        problem, prior, ends = self._problem, self._problem.prior, support.copy()
        for name, part in problem.parameters.slices.items():
            if self._transform_name(name) is not None or not len(points):
                continue
            if isinstance(problem.model[name].owner.op, pm.Normal):
                continue  # By far the commonest, and it spares building the density.
            factor = prior.log_factor_graphs[prior.layout.names.index(name)]
            log_density = over_rows(prior.layout, prior.inputs, [factor])
            for j in range(part.start, part.stop):
                position, is_integer = problem.positions[j], problem.parameters.discrete[j]
                ends[:, j] = ends_of_support(log_density, points, position, is_integer)
        return ends

    def _support(self) -> np.ndarray:
        """The limits of each variable's transform, where they do not move with its parents."""
        model, layout = self._problem.model, self._problem.parameters
        support, fixed = np.empty((2, layout.size)), {}
        random = [rv for rv in model.basic_RVs if rv not in self._problem.prior.constants]
        for name, part in layout.slices.items():
            kind, rv = self._transform_name(name), model[name]
            support[:, part] = np.array(_SUPPORTS.get(kind or "", (-np.inf, np.inf)))[:, None]
            ends = (
                model.rvs_to_transforms[rv].args_fn(*rv.owner.inputs) if kind == "interval" else ()
            )
            for side, end in enumerate(ends):
                if end is not None and not depends_on(end := pt.as_tensor(end), random):
                    fixed[name, side] = end
        shapes = dict(zip(layout.names, layout.shapes, strict=True))
        for (name, side), end in zip(fixed, evaluate(list(fixed.values())), strict=True):
            support[side, layout.slices[name]] = np.broadcast_to(end, shapes[name]).ravel()
        return support

    def _transform_name(self, name: str) -> str | None:
        return transform_name(self._problem.model, self._problem.model[name])

    def _complete(self) -> None:
        """Set `searched`, and the affine map from those coordinates to θ."""
        layout, prior = self._problem.parameters, self._problem.prior
        basis, self._offset = np.eye(layout.size), np.zeros(layout.size)
        searched = np.ones(layout.size, bool)
        for name, shape in zip(layout.names, layout.shapes, strict=True):
            free_shape = prior.free_layout.shapes[prior.layout.names.index(name)]
            if free_shape == shape:
                continue
            if self._transform_name(name) not in _SUMS or free_shape[:-1] != shape[:-1]:
                raise ValueError(
                    f"{name} is constrained to fewer dimensions than it has elements, which a "
                    "search over a box cannot follow. Build it from unconstrained variables."
                )
            for row in layout.positions([name]).reshape(-1, shape[-1]):
                basis[row[:-1], row[-1]], searched[row[-1]] = -1, False
                self._offset[row[-1]] = _SUMS[self._transform_name(name) or ""]
        self.searched, self.basis = np.flatnonzero(searched), basis[searched]

    def _constraints(self, bounds: Mapping[str, tuple]) -> Callable[[np.ndarray], np.ndarray]:
        """Rules out points where a potential, or a prior that links parameters, is zero."""
        problem, prior = self._problem, self._problem.prior
        simplexes = [x for x in problem.parameters.names if self._transform_name(x) == "simplex"]
        cuts = [in_range(problem.model, problem.model[name]) for name in simplexes]
        checks = [x.sum() for x in prior.in_terms_of_inputs(prior.potentials + cuts)]
        for i, (rv, x) in enumerate(zip(prior.variables, prior.inputs, strict=True)):
            if x not in problem.inputs:
                continue
            parents = prior.in_terms_of_inputs(
                [p for p in rv.owner.inputs if isinstance(p, pt.TensorVariable)]
            )
            if x.name not in bounds and any(depends_on(p, problem.inputs) for p in parents):
                checks.append(prior.log_factor_graphs[i])
        foreign = [x for x in prior.inputs if x not in problem.inputs]
        checks = [x for x in checks if not depends_on(x, foreign)]
        function = over_rows(problem.parameters, problem.inputs, checks)

        def allows(points: np.ndarray) -> np.ndarray:
            return sum(function(self.expand(points)), np.zeros(len(points))) > -np.inf

        return allows


def _bulk(draws: np.ndarray, discrete: np.ndarray, cover: np.ndarray | None) -> np.ndarray:
    """Limits that hold nearly all of the prior's `draws`, and `cover` with a margin. Else NaN."""
    limits = np.full((2, len(discrete)), np.nan)
    if len(draws):
        tails = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
        limits = np.where(discrete, [draws.min(axis=0), draws.max(axis=0)], tails)
    if cover is None:
        return limits
    low, high = cover.min(axis=0), cover.max(axis=0)
    margin = 10 * np.abs(cover).max(axis=0) + 1
    if len(draws):
        is_beyond = (low < limits[0]) | (high > limits[1])
        margin = np.maximum(3 * (high - low), is_beyond * (limits[1] - limits[0]) / 2)
    return np.array([np.fmin(limits[0], low - margin), np.fmax(limits[1], high + margin)])
