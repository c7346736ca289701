"""The simulation engine: every method gets its simulations here."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import numpy as np

from pymc_synlik.numerics.options import fits_in_memory
from pymc_synlik.simulation.dispatch import Pickled, run_jobs
from pymc_synlik.simulation.errors import DeclarationError
from pymc_synlik.simulation.gaps import find_gaps
from pymc_synlik.simulation.mistakes import ShapeGuard, check_simulator, no_noise
from pymc_synlik.simulation.pipeline import Pipeline
from pymc_synlik.simulation.recipe import Recipe
from pymc_synlik.simulation.seeds import SeedRange, split_runs
from pymc_synlik.simulation.simulators import Params, rows_of

# Numbers simulated before they are summarised and dropped: 2 MB, which stays in the cache.
_PIECE_NUMBERS = 2**18
# A simulator that loops over time needs some rows to vectorise over, up to this many numbers.
_LEAST_ROWS, _MOST_NUMBERS = 128, 2**22
# What a data set that has no shape is taken to hold.
_OBJECT_NUMBERS = 2**12
# A call is shared out in about this many pieces.
_PIECES = 32
# A simulator may be deterministic at some point, but not at this many in a row.
_SILENT_POINTS = 5


class Engine:
    """Simulates one term's summaries, as a pure function of parameters and seeds.

    Attributes
    ----------
    names : list of str
        The statistics.
    observed : ndarray of shape (d,)
        Their values on the observed data.
    n_simulations, n_failed : int
        Counts since the engine was made, its checks on the simulator included.
    n_checks : int
        The simulations that those checks took.
    is_noisy : bool
        Whether the simulator has drawn from its generator yet.
    has_own_covariance : bool
        Whether the observed statistics come with a covariance. The simulations then need not show
        their noise, so they may be deterministic, or of another size.
    progress : callable, optional
        Told of each piece's count of simulations as it finishes.
    """

    def __init__(
        self, recipe: Recipe, data: np.ndarray, raw: bool = False, has_own_covariance: bool = False
    ) -> None:
        self.name, self.data = recipe.name, data
        self.n_simulations = self.n_failed = self.n_checks = 0
        self.progress: Callable[[int], None] | None = None
        self._checked, self.is_noisy, self._silent_points = False, False, 0
        self.has_own_covariance = has_own_covariance
        self._bind(recipe, raw)

    def __getstate__(self) -> dict:
        return self.__dict__ | {"progress": None, "_pickled": None}

    def refresh(self) -> None:
        """Summarise the data again and have workers sent a new pickle, as globals may differ."""
        self._bind(self.pipeline.recipe, self.pipeline.raw)
        self.progress = None

    def _bind(self, recipe: Recipe, raw: bool) -> None:
        self.pipeline = Pipeline(recipe, self.data, raw)
        self.names = self.pipeline.statistics.names
        self.observed = self.pipeline.statistics.observed
        if recipe.form.are_new_statistics(self.data):
            self.observed = self.data.astype(float)
        self._shapes = ShapeGuard(self.pipeline, is_off=recipe.ragged or self.has_own_covariance)
        self._pickled: Pickled | None = None
        if not (finite := np.isfinite(self.observed)).all():
            bad = ", ".join(f"'{name}'" for name in np.array(self.names)[~finite][:8])
            remedy = "Change the summary so that it exists for these data."
            if find_gaps(self.pipeline.data) is not None:
                remedy = "The data have gaps, so use a summary that skips NaN, such as np.nanmean."
            raise DeclarationError(
                f"{self.name}: the statistic {bad} is not finite on the observed data. {remedy}"
            )

    def simulate(
        self, params: Params, runs: list[SeedRange], executor: Executor | None = None
    ) -> np.ndarray:
        """One row of statistics for each seed in `runs`, with NaN where a simulation failed.

        The result is the same for any executor, and for none.
        """
        total = sum(n for _, n in runs)
        fits_in_memory(
            f"{self.name}: {total:,} summaries",
            total * self.pipeline.width,
            "Use fewer simulations or fewer statistics.",
        )
        if not self._checked:
            self.n_checks = check_simulator(self.pipeline, params, runs[0][0])
            self.n_simulations += self.n_checks
            self._checked = True
        jobs = self._pieces(params, runs, total if executor is None else -(-total // _PIECES))
        pieces = []
        for piece in run_jobs(executor, self.pipeline.run, jobs, self._for_workers):
            pieces.append(piece.rows)
            self._count(piece.rows)
            self.is_noisy |= piece.drew_noise
            self._shapes.add(piece.shapes, self.n_simulations - self.n_checks - self.n_failed)
        out = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if not self.is_noisy and not self.has_own_covariance and np.isfinite(out).any():
            self._silent_points += max(map(len, params), default=1)
            if self._silent_points >= _SILENT_POINTS:
                raise no_noise(self.name)
        return out

    def _for_workers(self) -> Pickled:
        if self._pickled is None:
            self._pickled = Pickled.named(self.name, self.pipeline.run)
        return self._pickled

    def batch_size(self, params: Params) -> int:
        """How many simulations share one call of the simulator, and so one stream of noise."""
        in_batches = self.pipeline.simulator.is_batched and not self.pipeline.recipe.isolates_calls
        return self._most_rows(params) if in_batches else 1

    def _most_rows(self, params: Params) -> int:
        size = self.pipeline.simulator.size
        numbers = _OBJECT_NUMBERS if size is None else math.prod(size)
        row = max(numbers, 1) + sum(p.size // len(p) for p in params)
        most = max(_PIECE_NUMBERS // row, min(_LEAST_ROWS, _MOST_NUMBERS // row), 1)
        return self.pipeline.recipe.batch_size or most

    def _count(self, piece: np.ndarray) -> None:
        self.n_simulations += len(piece)
        self.n_failed += self.pipeline.count_failed(piece)
        if self.progress is not None:
            self.progress(len(piece))

    def _pieces(
        self, params: Params, runs: list[SeedRange], wanted: int
    ) -> Iterator[tuple[Params, list[SeedRange]]]:
        """Cut the work into pieces of about `wanted` rows, and never more than memory allows.

        A batched simulator's noise depends on where its batches begin, so for it the cuts
        depend only on the recipe and the size of the data.
        """
        wanted = min(wanted, self._most_rows(params))
        piece: list[SeedRange] = []
        start = stop = 0
        for run in split_runs(runs, max(self.batch_size(params), wanted)):
            if piece and stop - start + run[1] > wanted:
                yield rows_of(params, start, stop), piece
                piece, start = [], stop
            piece.append(run)
            stop += run[1]
        yield rows_of(params, start, stop), piece
