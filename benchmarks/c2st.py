"""The classifier two-sample test, as Lueckmann et al. (2021) set it. 0.5 is exact, 1 useless."""

import numpy as np
from sklearn.neural_network import MLPClassifier

_TEST_SHARE = 0.3


def c2st(reference, draws, seed=0):
    """The accuracy of a network with two layers of 10 p units, on draws that it has not seen.

    It uses one split and stops early. Copies of a draw stay on one side of the split.
    """
    rng, n = np.random.default_rng(seed), min(len(reference), len(draws))
    x = np.concatenate([rng.permutation(reference)[:n], rng.permutation(draws)[:n]])
    x, is_ours = (x - reference.mean(axis=0)) / reference.std(axis=0), np.arange(2 * n) >= n
    distinct, which = np.unique(x, axis=0, return_inverse=True)
    is_test = (rng.random(len(distinct)) < _TEST_SHARE)[which]
    width = 10 * x.shape[1]
    network = MLPClassifier(
        (width, width), max_iter=1000, early_stopping=True, n_iter_no_change=30, random_state=seed
    )
    x = x.astype(np.float32)
    return network.fit(x[~is_test], is_ours[~is_test]).score(x[is_test], is_ours[is_test])
