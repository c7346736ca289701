"""The result of an estimate that does not exist."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Unavailable:
    """The simulations do not determine a density, most often through a singular covariance.

    Attributes
    ----------
    cause : str
        What was found and what to do. ``{statistics}`` stands for the statistics at fault.
    statistics : tuple of int
        Positions of the statistics at fault, if any are.
    """

    cause: str
    statistics: tuple[int, ...] = ()

    @property
    def reason(self) -> str:
        """The cause in words, with statistics given by position."""
        return self.explain()

    def explain(self, names: Sequence[str] | None = None) -> str:
        """The cause in words, with statistics given by `names`."""
        labels = [str(j) if names is None else f"'{names[j]}'" for j in self.statistics]
        if len(labels) > 8:
            labels[8:] = [f"and {len(labels) - 8} more"]
        return self.cause.replace("{statistics}", ", ".join(labels))
