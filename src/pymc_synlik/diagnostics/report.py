"""The verdict in plain words, read from the tree alone."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_synlik.diagnostics import fit_findings, method_findings
from pymc_synlik.diagnostics.fit_findings import estimate_findings
from pymc_synlik.diagnostics.mixing import mixing_findings
from pymc_synlik.results.finding import Finding, Severity
from pymc_synlik.results.groups import settings_of
from pymc_synlik.results.wording import (
    distances_of,
    elements,
    number,
    own_variables,
    printable,
    probability,
    roughly,
)

_WIDTH, _MOST_ROWS = 92, 20
_COLOURS = dict(zip(Severity, ("#c0392b", "#c77c02", "#3b7dd8", "#2e8b57"), strict=True))
# Among findings of one severity, causes come before their effects.
_CHECKS = (
    method_findings.emulator,
    method_findings.table,
    method_findings.normality,
    fit_findings.covariance,
    fit_findings.mismatch,
    fit_findings.prior_conflict,
    fit_findings.modes,
    fit_findings.identification,
    fit_findings.pseudo_true,
    fit_findings.robust,
    method_findings.abc,
    mixing_findings,
    method_findings.noise,
    method_findings.cut_off,
    method_findings.failures,
    method_findings.summary_quality,
)


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # The first is the header.


@dataclass(frozen=True, repr=False)
class Report:
    """Findings, worst first, and tables. Print it, or let a notebook show it as HTML."""

    findings: list[Finding]
    tables: list[Table]
    footer: str

    def __repr__(self) -> str:
        blocks = []
        for finding in self.findings:
            lines = [_wrap(finding.text, finding.severity.name)]
            lines += [_wrap(f"Next: {finding.next_step}", "")] if finding.next_step else []
            blocks.append("\n".join(lines))
        blocks = ["\n".join(blocks), *map(_as_text, self.tables), printable(self.footer)]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        parts = [*map(_finding_as_html, self.findings), *map(_as_html, self.tables)]
        parts.append(f"<p><small>{escape(self.footer)}</small></p>")
        # The classes keep MathJax from reading a statistic's name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def report(idata: xr.DataTree) -> Report:
    """A short verdict, worst finding first and each with its next step, then tables.

    It reads only the tree that `diagnose` or `calibrate` returned, so it works on a reloaded file
    without the model. On a result of `minimum_distance` alone it gives the coefficient table.

    Examples
    --------
    >>> import pymc_synlik as sl
    >>> with sl.examples.normal.model(3 * sl.examples.normal.data()):
    ...     fit = sl.minimum_distance(random_seed=1, progressbar=False)
    ...     fit = sl.diagnose(fit, random_seed=1, progressbar=False)
    >>> sl.report(fit).findings[0].text[:31]
    'The model cannot match the data'
    """
    if isinstance(idata, xr.DataTree) and "calibration" in idata:
        settings_of(idata["calibration"])
        return Report(list(method_findings.calibration(idata)), [_coverage_table(idata)], "")
    if isinstance(idata, xr.DataTree) and "interval" in idata and "diagnosis" not in idata:
        findings = sorted(estimate_findings(idata), key=lambda x: x.severity)
        return Report(findings, [_coefficient_table(idata)], "")
    require(idata, "diagnosis")
    findings = sorted((x for check in _CHECKS for x in check(idata)), key=lambda x: x.severity)
    tables = [_parameter_table(idata), _distance_table(idata), _statistic_table(idata)]
    if "interval" in idata:
        tables.insert(0, _coefficient_table(idata))
    footer = f"The diagnosis used {int(idata['diagnosis']['n_simulations']):,} simulations."
    if settings_of(idata["diagnosis"])["emulated"]:
        footer += " It sought θ* on the emulator, so only near the posterior."
    return Report(findings, tables, footer)


def require(idata: xr.DataTree, group: str, source: str = "sl.diagnose(idata)") -> xr.Dataset:
    """A group of the tree, or an error that says where it comes from."""
    if not isinstance(idata, xr.DataTree) or group not in idata.children:
        raise ValueError(f"This result has no group '{group}'. It comes from {source}.")
    settings_of(idata[group])  # Refuses a format from the future.
    return idata[group].to_dataset()


def _parameter_table(idata: xr.DataTree) -> Table:
    """The parameters, then the model's other free variables and its deterministics."""
    record, distances = idata["diagnosis"].to_dataset(), distances_of(idata["pseudo_true"])
    stars, errors = (
        elements(idata[name], leading=1) for name in ("pseudo_true", "pseudo_true_error")
    )
    columns = (record[x].values for x in ("parameter", "mean", "sd"))
    results = {label: (mean, sd) for label, mean, sd in zip(*columns, strict=True)}
    results |= {k: x for k, x in _means_and_sds(idata).items() if k not in results}
    rows = [["parameter", "this result", *distances]]
    for label, result in results.items():
        cells = ["–"] * len(distances)
        if label in stars:
            cells = [_with_error(*pair) for pair in zip(stars[label], errors[label], strict=True)]
        rows.append([label, _with_error(*result), *cells])
    return Table("This result ± its sd, and θ* under each distance ± Monte Carlo error", _cut(rows))


def _means_and_sds(idata: xr.DataTree) -> dict[str, tuple]:
    if "posterior" in idata:
        draws = own_variables(idata).astype(float)
        means, sds = draws.mean(["chain", "draw"]), draws.std(["chain", "draw"])
    else:
        means, sds = idata["estimate"], idata["standard_error"]
    errors = elements(sds)
    return {label: (mean, errors[label]) for label, mean in elements(means).items()}


def _coefficient_table(idata: xr.DataTree) -> Table:
    ends, level = elements(idata["interval"], leading=1), idata["interval"].attrs["ci_prob"]
    errors = elements(require(idata, "standard_error"))
    rows = [["parameter", "estimate", "standard error", f"{100 * level:g}% interval"]]
    for label, value in elements(idata["estimate"]).items():
        error = float(errors[label])
        interval = " to ".join(number(x, error) for x in ends[label])
        rows.append([label, number(value, error), number(error, error), interval])
    return Table(f"Minimum {settings_of(idata['fit'])['distance']} distance", _cut(rows))


def _distance_table(idata: xr.DataTree) -> Table:
    test, rows = (
        idata["misspecification"].to_dataset(),
        [["distance", "ε*", "unique", "on boundary"]],
    )
    for name in test["distance"].values:
        row = test.sel(distance=name)
        flags = ["yes" if row[flag] else "no" for flag in ("unique", "on_boundary")]
        rows.append(
            [name, _with_error(float(row["epsilon_star"]), float(row["epsilon_error"])), *flags]
        )
    return Table("The least distance", rows)


def _statistic_table(idata: xr.DataTree) -> Table:
    test, kinds = idata["misspecification"].to_dataset(), idata["summary_quality"]["kind"].values
    rows = [["statistic", "observed", "fitted", "z", "tail", "z given rest", "matched", "kind"]]
    order = np.arange(len(kinds))
    if len(kinds) > _MOST_ROWS:
        order = np.lexsort((-np.abs(test["z_score"].values), ~test["flagged"].values))
    for j in order:
        row = test.isel(statistic=j)
        numbers = [number(row["observed"]), number(row["fitted"]), roughly(row["z_score"])]
        verdicts = [
            probability(row["tail_probability"]),
            roughly(row["conditional_z"]),
            "NO" if row["flagged"] else "–" if np.isnan(row["p_value"]) else "yes",
            kinds[j],
        ]
        rows.append([row["statistic"].item(), *numbers, *verdicts])
    return Table("Statistics at the fit to those that can be matched", _cut(rows))


def _coverage_table(idata: xr.DataTree) -> Table:
    group = idata["calibration"]
    rows = [["parameter", *(f"{level:.0%}" for level in group["level"].values), "p"]]
    for label, coverage, p in zip(
        *(group[x].values for x in ("parameter", "coverage", "p_value")), strict=True
    ):
        rows.append([label, *(f"{x:.0%}" for x in coverage), probability(p)])
    return Table("Coverage of central intervals", _cut(rows))


def _with_error(value: float, error: float) -> str:
    if not 1e-6 * abs(value) < error < np.inf:
        return number(value)
    return f"{number(value, error)} ± {number(error, error)}"


def _cut(rows: list[list[str]]) -> list[list[str]]:
    extra = len(rows) - 1 - _MOST_ROWS
    more = [f"({extra} more)", *[""] * (len(rows[0]) - 1)]
    return [
        list(map(str, row)) for row in (rows if extra <= 0 else [*rows[: _MOST_ROWS + 1], more])
    ]


def _wrap(text: str, label: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=f"{label:<9}",
        subsequent_indent=" " * 9,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _as_text(table: Table) -> str:
    rows = [list(map(printable, row)) for row in table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([printable(table.title), *(f"  {line}" for line in lines)])


def _finding_as_html(finding: Finding) -> str:
    style = f"border-left:4px solid {_COLOURS[finding.severity]};padding-left:.6em;margin:.5em 0"
    text = f"<strong>{finding.severity.name}</strong> {escape(finding.text)}"
    if finding.next_step:
        text += f"<br><em>Next:</em> {escape(finding.next_step)}"
    return f'<p style="{style}">{text}</p>'


def _as_html(table: Table) -> str:
    style = 'style="padding:.1em .6em;text-align:left"'
    rows = "".join(
        "<tr>" + "".join(f"<{tag} {style}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for row, tag in zip(table.rows, ["th"] + ["td"] * len(table.rows), strict=False)
    )
    return f'<p><strong>{escape(table.title)}</strong></p><table class="dataframe">{rows}</table>'
