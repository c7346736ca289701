"""What a checkpoint of a million rows and 50 statistics costs to write and to load.

The simulator is instant here, and its 1 ms is added to the clock that the checkpoint reads. So the
saves are as many and as large as in a run of 1,000 seconds.

    python benchmarks/table.py
"""

import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pymc as pm
from timing import QUIET, on_one_core

import pymc_synlik as sl

ROWS, STATISTICS, SECONDS_EACH = 10**6, 50, 0.001


def checkpointing(path):
    """The seconds that the checkpoint adds, as a share of the simulator's."""
    simulated, clock, seconds = [0], time.monotonic, []

    @sl.batched
    def simulate(rng, theta, size):
        simulated[0] += size[0]
        return theta[:, None] + rng.standard_normal(size)

    with pm.Model(), patch("time.monotonic", lambda: clock() + SECONDS_EACH * simulated[0]):
        data = np.zeros(STATISTICS)
        sl.SyntheticLikelihood("y", simulate, pm.Normal("theta"), observed=data, batch_size=100)
        for checkpoint in (None, path):
            start = clock()
            sl.sample_abc(1000, ROWS, checkpoint=checkpoint, **QUIET)
            seconds.append(clock() - start)
    return (seconds[1] - seconds[0]) / (SECONDS_EACH * ROWS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        share = on_one_core(checkpointing, path := Path(folder) / "run.npz")
        tracemalloc.start()
        table = sl.Simulations.load(path)
        peak, size = tracemalloc.get_traced_memory()[1], 8 * len(table) * (STATISTICS + 1)
    print(f"Checkpointing {len(table):,} rows took {share:.1%} of the simulator's time.")
    print(f"Loading took {peak / size:.2f} times the {size / 1e6:.0f} MB of its numbers.")
