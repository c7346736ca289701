"""A verdict on a result, and how a method stores and announces its own."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

_PACKAGE = (str(Path(__file__).parents[1]),)

# A posterior is wrong if a mean is off by this many sds, or an sd by this factor.
MOST_SHIFT, MOST_WIDENING = 0.25, 1.25


class Severity(IntEnum):
    PROBLEM = 0
    WARNING = 1
    NOTE = 2
    OK = 3


@dataclass(frozen=True)
class Finding:
    """One verdict of a report, with what to do about it."""

    severity: Severity
    text: str
    next_step: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.next_step}".strip()


def not_checked(what_and_why: str, next_step: str = "") -> Finding:
    """A check that could not be made. It must never read as passed."""
    return Finding(Severity.NOTE, f"Not checked: {what_and_why}.", next_step)


def as_settings(findings: Sequence[Finding]) -> dict[str, list[str]]:
    """For the settings of a group: every finding as a sentence, and those that are problems."""
    problems = [x for x in findings if x.severity == Severity.PROBLEM]
    return {"findings": list(map(str, findings)), "problems": list(map(str, problems))}


def stored_findings(settings: Mapping[str, Any]) -> list[Finding]:
    """The findings that `as_settings` stored."""
    problems = settings.get("problems", ())
    return [
        Finding(Severity.PROBLEM if text in problems else Severity.WARNING, text)
        for text in settings["findings"]
    ]


def warn(message: str | Finding) -> None:
    """A warning that points at the user's line."""
    warnings.warn(str(message), skip_file_prefixes=_PACKAGE)
