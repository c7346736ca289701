import numpy as np
import pytest
import xarray as xr

import pymc_synlik as sl


@pytest.fixture
def diagnose_at():
    """Diagnose a model from a made-up posterior, since no verdict on the model rests on a chain."""

    def run(model, random_seed=1, sd=0.01, budget=None, **centre):
        rng = np.random.default_rng(0)
        draws = {
            name: (
                ("chain", "draw", f"{name}_dim")[: 2 + np.ndim(x)],
                x + sd * rng.standard_normal((2, 50, *np.shape(x))),
            )
            for name, x in centre.items()
        }
        idata = xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})
        return sl.diagnose(
            idata, budget=budget, model=model, random_seed=random_seed, progressbar=False
        )

    return run
