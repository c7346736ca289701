"""Split the step's coordinates into groups that can move without simulating each other's terms."""

from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_synlik.methods.mcmc.kernel import Kernel
from pymc_synlik.methods.mcmc.target import Target

# Up to this many linked coordinates move together, since they may be strongly correlated.
_MOST_JOINT = 8


def make_kernels(target: Target, points: np.ndarray) -> list[Kernel]:
    """One kernel for each group, found by changing one coordinate at a time among `points`.

    A dependence missed here costs speed only: a move simulates whatever it really changes.
    """
    p, n_terms = target.layout.size, len(target.sites)
    feeds = np.zeros((p, n_terms), bool)
    for base, other in pairwise(points[:4]):
        before = target.outputs(base.copy())
        for j in range(p):
            x = base.copy()
            x[j] = other[j] if abs(other[j] - x[j]) > 0.5 * target.layout.discrete[j] else x[j] + 1
            feeds[j, list(target.changed(before, target.outputs(x)))] = True
    # Moving γ costs no simulation, so each of its elements gets a kernel, with no noise to renew.
    names = [site.gamma_name for site in target.sites if site.gamma_name in target.layout.names]
    gammas = target.layout.positions([name for name in names if name])
    rest = np.setdiff1d(np.arange(p), gammas)
    groups = [rest[group] for group in _linked(feeds[rest])]
    groups.sort(key=lambda coords: feeds[coords].any(axis=0).sum())
    kernels = []
    for coords in [*groups, *gammas[:, None]]:
        terms = np.flatnonzero(feeds[coords].any(axis=0)).tolist()
        kernels.append(Kernel(coords, terms, [] if coords[0] in gammas else _slots(target, terms)))
    for i, is_fed in enumerate(feeds[rest].any(axis=0)):
        # New noise alone costs only its block's simulations, so a sweep is as cheap as one move.
        if (slots := _slots(target, [i])) and not is_fed:
            kernels.append(Kernel(np.array([], int), [i], slots, n_moves=len(slots)))
    return kernels


def _linked(feeds: np.ndarray) -> list[np.ndarray]:
    """Coordinates that share a term stay together, unless they are many and differ in terms."""
    groups = []
    n_parts, part = connected_components(feeds @ feeds.T) if len(feeds) else (0, None)
    for coords in (np.flatnonzero(part == k) for k in range(n_parts)):
        kind = np.unique(feeds[coords], axis=0, return_inverse=True)[1] * (
            len(coords) > _MOST_JOINT
        )
        groups += [coords[kind == k] for k in np.unique(kind)]
    return groups


def _slots(target: Target, terms: list[int]) -> list[tuple[int, int]]:
    ours = [i for i in terms if target.sites[i].seed_name]
    return [(i, block) for i in ours for block in range(len(target.sites[i].term.block_sizes))]
