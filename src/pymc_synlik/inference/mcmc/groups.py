"""Split the step's coordinates into groups that can move without simulating each other's terms."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_synlik.inference.mcmc.kernel import Kernel
from pymc_synlik.inference.mcmc.target import Target

# Up to this many linked coordinates move together, since they may be strongly correlated.
_MOST_JOINT = 8


def make_kernels(target: Target, points: np.ndarray) -> list[Kernel]:
    """One kernel for each group, found by changing one coordinate at a time among `points`.

    A dependence missed here costs speed only: a move simulates whatever it really changes.
    """
    p, n_terms = target.layout.size, len(target.sites)
    feeds = np.zeros((p, n_terms), bool)
    for base, other in zip(points[:3], points[1:4], strict=False):
        before = target.outputs(base.copy())
        for j in range(p):
            x = base.copy()
            x[j] = other[j] if abs(other[j] - x[j]) > 0.5 * target.layout.discrete[j] else x[j] + 1
            feeds[j, list(target.changed(before, target.outputs(x)))] = True
    groups: list[np.ndarray] = []
    if p:
        n_parts, part = connected_components(feeds @ feeds.T)
        for coords in (np.flatnonzero(part == k) for k in range(n_parts)):
            kind = np.unique(feeds[coords], axis=0, return_inverse=True)[1]
            kind *= len(coords) > _MOST_JOINT
            groups += [coords[kind == k] for k in np.unique(kind)]
    groups.sort(key=lambda coords: feeds[coords].any(axis=0).sum())
    kernels = [_kernel(target, g, np.flatnonzero(feeds[g].any(axis=0)).tolist()) for g in groups]
    unfed = np.flatnonzero(~feeds.any(axis=0)).tolist()
    return kernels + [_kernel(target, np.array([], int), [i]) for i in unfed]


def _kernel(target: Target, coords: np.ndarray, terms: list[int]) -> Kernel:
    ours = [i for i in terms if target.sites[i].seed_name]
    slots = [(i, block) for i in ours for block in range(len(target.sites[i].term.block_sizes))]
    kernel = Kernel(coords, terms, slots)
    kernel.reset()
    return kernel
