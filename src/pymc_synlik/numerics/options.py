"""Checks on the options that users pass."""

import numbers
from collections.abc import Collection
from typing import Any

# No single array of results may exceed this many float64 numbers, which is 8 GB.
MAX_NUMBERS = 10**9


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. A float such as 1e6 is welcome if it is whole."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and value >= least and value % 1 == 0):
        raise ValueError(f"{name} is {value!r}. Expected a whole number of at least {least}.")
    return int(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    """`value` as a float strictly between `low` and `high`."""
    if not (isinstance(value, numbers.Real) and low < float(value) < high):
        raise ValueError(f"{name} is {value!r}. Expected a number above {low} and below {high}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection) -> None:
    """Refuse a `value` that is not among `choices`."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} is {value!r}. Expected one of {', '.join(map(repr, choices))}.")


def fits_in_memory(what: str, count: int, remedy: str) -> None:
    """Refuse a request whose result would hold more than `MAX_NUMBERS` numbers."""
    if count > MAX_NUMBERS:
        raise ValueError(
            f"{what} would hold {count:,} numbers ({8 * count / 1e9:,.0f} GB of memory). "
            f"The limit is {MAX_NUMBERS:,} numbers. {remedy}"
        )


def optional_budget(budget: Any, least: int) -> int | None:
    return None if budget is None else whole_number("budget", budget, least)
