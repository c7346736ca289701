"""How the files in this folder were made. It needs the package as of commit e831394."""

from pathlib import Path

import pymc_synlik as sl
from pymc_synlik.simulation.engine import Engine

QUIET = {"random_seed": 1, "progressbar": False}


def interrupted(after, method, *args, **options):
    """Run `method`, and press Ctrl-C at the first call past `after` simulations."""
    simulate, count = Engine.simulate, [0]

    def counting(self, params, runs, executor=None):
        if count[0] > after:
            raise KeyboardInterrupt
        count[0] += sum(n for _, n in runs)
        return simulate(self, params, runs, executor)

    Engine.simulate = counting
    try:
        method(*args, **options, **QUIET)
    finally:
        Engine.simulate = simulate


if __name__ == "__main__":
    here = Path(__file__).parent
    with sl.examples.normal.model(batch_size=100):
        interrupted(1500, sl.sample_abc, 60, 3000, checkpoint=here / "rejection.npz")
        interrupted(2000, sl.sample_abc_smc, 100, 4000, checkpoint=here / "sequential.npz")
        interrupted(600, sl.sample_emulated, 1500, 200, checkpoint=here / "emulator.npz")
        options = {"draws": 30, "budget": 1500, "checkpoint": here / "calibration.npz"}
        interrupted(7000, sl.calibrate, sl.sample_abc, 10, **options)
        # The migration of the emulator's checkpoint: finish a copy of it, and keep the result.
        (copy := here / "copy.npz").write_bytes((here / "emulator.npz").read_bytes())
        sl.sample_emulated(1500, 200, checkpoint=copy, **QUIET).to_netcdf(here / "emulated.nc")
        copy.unlink()
        sl.sample_abc(60, 3000, keep_table=True, **QUIET).to_netcdf(here / "table.nc")
