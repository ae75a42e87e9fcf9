"""A report for a model card or a CI summary."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from ..results import Comparison, Report, Result
from ..util.formatting import command_line, format_build_ranges, format_list
from ..util.secrets import FILL_IN_SECRETS, MASK
from . import causes, upgrade
from .causes import relevant_ranges, shown_size
from .terminal import safe

if TYPE_CHECKING:
    from .speed_table import SpeedTable

_MARKS = {"ok": "✅", "warns": "⚠️", "unknown": "❔", "fails": "❌"}
# An underscore inside a word is plain text. What could become a link or a mention is broken up too.
_ACTIVE = re.compile(r"[\\`*\[\]|~#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def of_report(report: Report) -> str:
    """Return the report as Markdown: a table, then each cause once.

    A report on several kinds of runtime has a row for each runtime instead, as a model card needs it.
    """
    programs = {result.runtime.name for result in report.results}
    if len(programs) > 1 and report.axes is None:
        return "\n".join([*_model_card(report), *_errors(report)])
    return "\n".join(_lines(report))


def of_upgrade(report: Report) -> str:
    """Return an upgrade's report as Markdown: each launch that changes, and a count of the rest."""
    comparisons = report.comparisons or ()
    lines = []
    for section in upgrade.sections(comparisons):
        lines.append(f"**{_text(section.heading)}**\n")
        for name, comparison in section.launches:
            lines += _changed_launch(name, comparison)
        lines.append("")
    lines.append(_text(" ".join([upgrade.summary(comparisons), *upgrade.runtime_notes(report)])))
    return "\n".join([*lines, *_errors(report)])


def _changed_launch(name: str, comparison: Comparison) -> Iterator[str]:
    before, after = comparison
    outcomes = f"{upgrade.outcome(before)}, {upgrade.outcome(after)}"
    yield f"- {_MARKS[after.verdict]} {_text(name)}: {_text(outcomes)}"
    for finding in comparison.reasons:
        yield f"  - **{finding.code}**: {_text(finding.message)} {_prose(finding.fix or '')}".rstrip()
    if after.working_flags is not None:
        flags = command_line(after.working_flags) or "(no flags)"
        yield f"  - Works with: {_text(flags)}"
        if MASK in flags:
            yield f"  - {_text(FILL_IN_SECRETS)}"


def of_explanations(explanations: Iterable[tuple[str, str, str, str]]) -> str:
    """Return the manual's page on finding codes."""
    sections = (
        f"## {code}\n\n{_prose(what)}\n\n- Why it matters: {_prose(why)}\n- What to do: {_prose(fix)}"
        for code, what, why, fix in explanations
    )
    return "\n\n".join(
        ("# Findings", "This page is the output of `ggufcheck explain --format markdown`.", *sections)
    )


def _text(text: str) -> str:
    escaped = _ACTIVE.sub(r"\\\g<0>", safe(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _prose(text: str) -> str:
    """Escape text, but keep its code spans where they hold nothing but flags."""
    parts = re.split(r"(`[\w =:.,+/-]+`)", text)
    parts[::2] = map(_text, parts[::2])  # split leaves the code spans at the odd positions
    return "".join(parts)


def _table_row(row: causes.Row, runtimes: Iterable[str]) -> str:
    cells = [_text(row.name), _text(row.model.quant or ""), shown_size(row.model)]
    for runtime in runtimes:
        results = row.cells.get(runtime)
        if results:
            cells.append(f"{_MARKS[causes.worst_verdict(results)]} {causes.tally(results)}")
        else:
            cells.append("")
    ranges = relevant_ranges(row.results[0].loads_on, row.results)
    cells.append(format_build_ranges(ranges) or "none known")
    return f"| {' | '.join(cells)} |"


def _lines(report: Report) -> Iterator[str]:
    names = causes.runtimes(report)
    if names:
        yield f"| Model | Quant | Size | {' | '.join(map(_text, names))} | Loads on |"
        yield "|---|---|--:|" + "---|" * (len(names) + 1)
    for row in causes.rows(report):
        yield _table_row(row, names)
    found = causes.causes(report)
    if found:
        yield ""
    yield from _cause_lines(found, with_scope=len(report.results) > 1)
    yield from _errors(report)
    if report.unchecked:
        yield f"\nNot checked: {_text(' '.join(report.unchecked))}"


def _cause_lines(found: Iterable[causes.Cause], with_scope: bool = True) -> Iterator[str]:
    for finding, _, scope in found:
        yield f"- **{finding.code}** ({finding.effect}): {_text(finding.message)}"
        if with_scope:
            yield f"  - Affects: {_prose(scope)}"
        if finding.prints:
            yield f"  - It prints: {_text(finding.prints)}"
        if finding.fix:
            yield f"  - Fix: {_prose(finding.fix)}"


def of_speeds(
    report: Report, table: "SpeedTable", sections: Mapping[str, list[causes.Cause]], summary: str
) -> str:
    """Return a sweep that was run as Markdown: its speeds, and the causes under their headings."""
    lines = []
    if table.rows:
        heading, *rows = (f"| {' | '.join(map(_text, row))} |" for row in table.as_text())
        lines += [heading, "|" + "---|" * len(table.axes) + "--:|" * len(table.tests), *rows, ""]
    for heading, found in sections.items():
        lines += [f"**{heading}**\n", *_cause_lines(found), ""]
    return "\n".join([*lines, summary, *_errors(report)])


def _errors(report: Report) -> Iterator[str]:
    if report.errors:
        yield "\nCould not be checked:\n"
        yield from (f"- **{error.code}**: {_text(str(error))}" for error in report.errors)


def _model_card(report: Report) -> Iterator[str]:
    """A table with a row for each runtime. Files that fare alike share one."""
    names_by_table: dict[str, list[str]] = {}
    for row in causes.rows(report):
        table = "\n".join(_runtime_row(result) for result in row.results)
        names_by_table.setdefault(table, []).append(f"{_text(row.name)} ({shown_size(row.model)})")
    for table, names in names_by_table.items():
        yield f"**{format_list(names, shown=len(names))}**\n"
        yield "| Runtime | Least version that works | Checked on | Verdict | Notes |"
        yield "|---|---|---|---|---|"
        yield f"{table}\n"
    yield "Checked with ggufcheck, from the header alone. The weights were not run."


def _runtime_row(result: Result) -> str:
    notes = result.runtime.notes
    if result.deciding_finding:
        notes = (result.deciding_finding.message,)
    cells = [
        _text(result.runtime.name),
        _text(_least_version(result)),
        _text(result.runtime.version),
        f"{_MARKS[result.verdict]} {result.verdict}",
        _text(" ".join(notes)),
    ]
    return f"| {' | '.join(cells)} |"


def _least_version(result: Result) -> str:
    """The version since which the runtime has loaded the file, or the last range if that has ended."""
    ranges = result.loads_on_releases
    if result.runtime.name == "llama.cpp" and result.evidence == "table":
        ranges = format_build_ranges(result.loads_on)
    if not ranges:
        return "none known"
    *_, last_range = ranges.split(", ")
    return last_range.replace(f"{result.runtime.name}:", "").removesuffix(" and later")
