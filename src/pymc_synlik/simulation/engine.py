"""The simulation engine: every method gets its simulations here."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from pymc_synlik.numerics.options import fits_in_memory
from pymc_synlik.simulation.data import as_data_set
from pymc_synlik.simulation.dispatch import Pickled, gather
from pymc_synlik.simulation.errors import DeclarationError
from pymc_synlik.simulation.mistakes import check_simulator, no_noise
from pymc_synlik.simulation.pickling import pickled
from pymc_synlik.simulation.pipeline import Pipeline, Recipe
from pymc_synlik.simulation.seeds import SeedRange, split_runs
from pymc_synlik.simulation.simulators import Params, rows_of

# Numbers simulated before they are summarised and dropped: 2 MB, which stays in the cache.
_PIECE_NUMBERS = 2**18
# A simulator that loops over time needs some rows to vectorise over, up to this many numbers.
_LEAST_ROWS, _MOST_NUMBERS = 128, 2**22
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
    progress : callable, optional
        Told of each piece's count of simulations as it finishes.
    """

    def __init__(self, recipe: Recipe, data: np.ndarray, raw: bool = False) -> None:
        self.name, self.data = recipe.name, data
        self.n_simulations = self.n_failed = self.n_checks = 0
        self.progress: Callable[[int], None] | None = None
        self._checked, self._noisy, self._silent_points = False, False, 0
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
        self._pickled: Pickled | None = None
        if not (finite := np.isfinite(self.observed)).all():
            bad = ", ".join(f"'{name}'" for name in np.array(self.names)[~finite][:8])
            remedy = "Change the summary so that it exists for these data."
            if self.pipeline.gaps is not None:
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
            data = as_data_set(self.data)
            self.n_checks = check_simulator(self.pipeline, params, data, runs[0][0])
            self.n_simulations += self.n_checks
            self._checked = True
        jobs = self._pieces(params, runs, total if executor is None else -(-total // _PIECES))
        if executor is None:
            results: Iterator = (self.pipeline.run(*job) for job in jobs)
        else:
            is_local = isinstance(executor, ThreadPoolExecutor)
            results = gather(executor, self.pipeline.run if is_local else self._for_workers(), jobs)
        pieces = []
        for piece, drew_noise in results:
            pieces.append(piece)
            self._count(piece)
            self._noisy |= drew_noise
        out = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if not self._noisy and np.isfinite(out).any():
            self._silent_points += max(map(len, params), default=1)
            if self._silent_points >= _SILENT_POINTS:
                raise no_noise(self.name)
        return out

    def _for_workers(self) -> Pickled:
        if self._pickled is None:
            self._pickled = Pickled.of(pickled(self.name, self.pipeline.run))
        return self._pickled

    def batch_size(self, params: Params) -> int:
        """How many simulations share one call of the simulator, and so one stream of noise."""
        in_batches = self.pipeline.simulator.is_batched and not self.pipeline.isolates_calls
        return self._most_rows(params) if in_batches else 1

    def _most_rows(self, params: Params) -> int:
        row = self.data.size + sum(p.size // len(p) for p in params)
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
