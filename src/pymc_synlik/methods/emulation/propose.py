"""The next points to simulate, for a simulator that runs elsewhere."""

from concurrent.futures import Executor

import numpy as np
import pandas as pd
import pymc as pm
from pymc.util import RandomGenerator

from pymc_synlik.methods.emulation.rounds import Rounds, rows_to_learn_from
from pymc_synlik.methods.emulation.sampler import MUST_AGREE, refuse_unsuitable
from pymc_synlik.methods.emulation.space import ModelSpace
from pymc_synlik.methods.emulation.verdict import MOST_UNEXPLORED
from pymc_synlik.methods.run import Run
from pymc_synlik.methods.stored import read_table
from pymc_synlik.model.problem import Problem
from pymc_synlik.numerics.options import fits_in_memory, whole_number
from pymc_synlik.simulation.table import TableSource


def propose(
    n: int,
    table: TableSource | None = None,
    *,
    model: pm.Model | None = None,
    random_seed: RandomGenerator = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """The n points that are most worth simulating next. It simulates nothing itself.

    They are draws from the prior until `table` has 15 (p + 6) + 3 d rows, for p parameters and d
    statistics, and they span the prior. From then on they come from a region about 1.6 times as
    wide as the posterior that an emulator learns from it, as in a round of `sample_emulated`.

    Parameters
    ----------
    n : int
    table : Simulations, or what `Simulations.load` takes, optional
        All the simulations so far.

    Returns
    -------
    pandas.DataFrame
        A column for each parameter that feeds a simulator, labelled as `Simulations` takes them.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> sl.propose(3, model=sl.examples.sir.model(), random_seed=1).columns.tolist()
    ['beta', 'gamma']
    """
    problem, n = Problem(model, executor, with_gamma=True), whole_number("n", n)
    refuse_unsuitable(problem)
    fits_in_memory("The points", 20 * n * problem.prior.layout.size, "Ask for fewer.")
    run, rows = Run(problem, 0, random_seed), None
    if table is not None:
        rows = rows_to_learn_from(problem, read_table(problem, table, run.budget, MUST_AGREE).rows)
    # One seed must not give the same points twice, as the table grows.
    rng = np.random.default_rng([run.new_seed(), 0 if rows is None else len(rows)])
    with run.working("Proposing", progressbar=False):
        rounds = Rounds(ModelSpace(problem), rng)
        if rows is not None and (~rows.failed).sum() >= 3 * rounds.least:
            rounds.add(rows.arrays["parameters"], rows.arrays["statistics"])
            if rounds.share_unexplored() <= MOST_UNEXPLORED:
                rounds.close_in()
                if rounds.rows_in_cloud >= 10 * rounds.least:  # Enough for a curved posterior.
                    rounds.refit(rough=False)
        thetas = rounds.design(n)
    layout = problem.parameters
    dtypes = {
        label: int for label, is_int in zip(layout.labels, layout.discrete, strict=True) if is_int
    }
    return pd.DataFrame(thetas, columns=layout.labels).astype(dtypes)
