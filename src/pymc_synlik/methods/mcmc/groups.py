"""Split the step's coordinates into groups that can move without simulating each other's terms."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.target import Target
from pymc_synlik.model.feeds import feeds

# Up to this many linked coordinates move together, since they may be strongly correlated.
_MOST_JOINT = 8


def make_kernels(target: Target, points: np.ndarray) -> list[Kernel]:
    """One kernel for each group, found by changing one coordinate at a time among `points`.

    A dependence missed here costs speed only: a move simulates whatever it really changes.
    """
    p, is_feeding = target.layout.size, feeds(target.arguments, points).T
    # Moving γ costs no simulation, so each of its elements gets a kernel, with no noise to renew.
    gammas = target.gamma_positions(target.sites)
    rest = np.setdiff1d(np.arange(p), gammas)
    groups = [rest[group] for group in _linked(is_feeding[rest])]
    groups.sort(key=lambda coords: is_feeding[coords].any(axis=0).sum())
    kernels = []
    for coords in [*groups, *gammas[:, None]]:
        terms = np.flatnonzero(is_feeding[coords].any(axis=0)).tolist()
        slots = [] if coords[0] in gammas else _slots(target, terms)
        kernels.append(Kernel(coords, terms, slots, is_feeding[np.ix_(coords, terms)].T))
    for i, is_fed in enumerate(is_feeding[rest].any(axis=0)):
        # New noise alone costs only its block's simulations, so a sweep is as cheap as one move.
        if (slots := _slots(target, [i])) and not is_fed:
            kernels.append(
                Kernel(np.array([], int), [i], slots, np.empty((1, 0), bool), n_moves=len(slots))
            )
    return kernels


def _linked(is_feeding: np.ndarray) -> list[np.ndarray]:
    """Coordinates that share a term stay together, unless they are many and differ in terms."""
    groups = []
    n_parts, part = (
        connected_components(is_feeding @ is_feeding.T) if len(is_feeding) else (0, None)
    )
    for coords in (np.flatnonzero(part == k) for k in range(n_parts)):
        if len(coords) <= _MOST_JOINT:
            groups.append(coords)
        else:
            kind = np.unique(is_feeding[coords], axis=0, return_inverse=True)[1]
            groups += [coords[kind == k] for k in np.unique(kind)]
    return groups


def _slots(target: Target, terms: list[int]) -> list[tuple[int, int]]:
    ours = [i for i in terms if target.sites[i].seed_name]
    return [(i, block) for i in ours for block in range(len(target.sites[i].term.block_sizes))]
