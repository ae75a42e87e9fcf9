"""A report for a model card or a CI summary."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from .. import __version__
from ..chat.requests import describe
from ..results import Comparison, Report, Result
from ..util.formatting import command_line, format_build_ranges, format_list, format_size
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
    for change in upgrade.request_changes(comparisons):
        lines += [_text(f"{change.describe()}."), ""]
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
        f"## {code}\n\n{_prose(what)} {_prose(why)}\n\n**Fix:** {_prose(fix)}"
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
    if report.caveats:
        yield f"\nNot checked: {_text(' '.join(report.caveats))}"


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
    """A table with a row for each runtime, which files that fare alike share, and then the memory."""
    rows = sorted(causes.rows(report), key=lambda row: row.model.size_bytes or 0)
    files_by_table: dict[str, list[causes.Row]] = {}
    for row in rows:
        judged = [result for result in row.results if not result.is_set_aside]
        table = "\n".join([*map(_runtime_row, judged), *_served(judged)])
        files_by_table.setdefault(table, []).append(row)
    for table, files in files_by_table.items():
        if len(files_by_table) > 1:
            yield f"**{_text(format_list((row.name for row in files), shown=len(files)))}**\n"
        yield "| Runtime | Least version that works | Checked on | Verdict | Notes |"
        yield "|---|---|---|---|---|"
        yield f"{table}\n"
    yield from _memory_table(rows)
    today = datetime.now(UTC).date()
    yield f"Checked on {today} with ggufcheck {__version__}, from headers alone. The weights were not run."


def _served(results: Iterable[Result]) -> Iterator[str]:
    """A paragraph for each set of requests that is known to be served, or not to be."""
    runtimes: dict[str, list[str]] = {}
    for result in results:
        known = {kind: status for kind, status in result.requests.items() if status != "unknown"}
        if known and result.starts:
            runtime = f"{result.runtime.name} {result.runtime.version}"
            runtimes.setdefault(describe(known) or "nothing", []).append(runtime)
    for served, names in runtimes.items():
        yield f"\nOn {_text(format_list(names, shown=len(names)))} it serves: {_prose(served)}."


def _memory_table(rows: Sequence[causes.Row]) -> Iterator[str]:
    """What each file needs with a usual context, or with the user's."""
    yield "| File | Quant | Size | Memory | With a context of |"
    yield "|---|---|--:|--:|--:|"
    for row in rows:
        cells = [_text(row.name), _text(row.model.quant or ""), shown_size(row.model), "not known", ""]
        estimates = (result.start.memory if result.start else result.memory for result in row.results)
        memory = next(filter(None, estimates), None)
        if memory:
            cells[-2:] = [format_size(memory.part("total")), f"{memory.context:,}"]
        yield f"| {' | '.join(cells)} |"
    yield "\nMemory is an estimate of the weights, the cache and the compute buffers together.\n"


def _runtime_row(result: Result) -> str:
    """Only a fault gets a note: why ggufcheck cannot tell is nothing to the card's reader."""
    finding = result.deciding_finding
    cells = [
        _text(result.runtime.name),
        _text(_least_version(result)),
        _text(result.runtime.version),
        f"{_MARKS[result.verdict]} {result.verdict}",
        _text(finding.message) if finding and finding.effect != "unknown" else "",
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
