"""What a user declares about simulating one term."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_synlik.numerics.options import between, one_of, whole_number
from pymc_synlik.simulation.data_form import DataForm
from pymc_synlik.simulation.errors import DeclarationError
from pymc_synlik.simulation.forms import Differentiable, ReadySummary
from pymc_synlik.simulation.gaps import GapsOption
from pymc_synlik.simulation.simulators import check_signature
from pymc_synlik.simulation.time_limit import require_alarm


@dataclass(frozen=True)
class NoSimulator:
    """Stands in for the simulator of a term that was declared with None."""

    name: str

    def refusal(self) -> DeclarationError:
        return DeclarationError(
            f"{self.name} has no simulator, so it can only learn from a table. Call "
            "sl.sample_emulated(0, table=...) or sl.sample_abc(table=...), or give it a simulator."
        )

    def __call__(self, *_: Any) -> None:
        raise self.refusal()


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a user declares about simulating one term. `SyntheticLikelihood` explains each."""

    name: str
    simulator: Callable
    labels: tuple[str, ...]
    summary: Callable | ReadySummary | None = None
    given: Callable | None = None
    catch: tuple[type[Exception], ...] = ()
    timeout: float | None = None
    batch_size: int | None = None
    ragged: bool = False
    gaps: GapsOption = None
    form: DataForm = field(default_factory=DataForm)

    @property
    def isolates_calls(self) -> bool:
        """Whether each simulation has a call of its own, so that a failure takes down no other."""
        return bool(self.catch) or self.timeout is not None

    @classmethod
    def declared(
        cls,
        name: str,
        simulator: Any,
        labels: tuple[str, ...],
        summary: Callable | ReadySummary | None = None,
        given: Callable | None = None,
        catch: type[Exception] | Sequence[type[Exception]] = (),
        timeout: float | None = None,
        batch_size: int | None = None,
        ragged: bool = False,
        gaps: GapsOption = None,
    ) -> "Recipe":
        """A recipe from a user's options, each checked."""
        if simulator is None:
            simulator = NoSimulator(name)
        elif not isinstance(simulator, Differentiable):
            check_signature(name, simulator, labels)
        for option, fn in (("summary", summary), ("given", given)):
            if not (fn is None or callable(fn) or isinstance(fn, ReadySummary)):
                raise TypeError(f"{name}: {option} is {fn!r}. Expected a function of one data set.")
        types = tuple(catch) if isinstance(catch, list | tuple) else (catch,)
        if not all(isinstance(t, type) and issubclass(t, Exception) for t in types):
            raise TypeError(f"catch is {catch!r}. Expected exception types, such as (ValueError,).")
        if timeout is not None:
            timeout = between("timeout", timeout, 0, np.inf)
            require_alarm()
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        one_of("ragged", ragged, (False, True))
        one_of("gaps", gaps, (None, "observed", "simulated"))
        if summary is None and (ragged or gaps == "simulated"):
            raise ValueError(
                f"{name}: with no summary the data are the statistics, so every simulation must "
                "have their shape and their gaps. Pass a summary, or leave out ragged and gaps."
            )
        return cls(
            name, simulator, labels, summary, given, types, timeout, batch_size, ragged, gaps
        )
