"""An upgrade's report, in each format: only what changes, and a count of the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..chat.requests import TITLES
from ..results import CHANGE_KINDS, ChangeKind, Comparison, Report, Result
from ..util.formatting import command_line, format_list
from . import advisories, verdicts
from .causes import file_name, launch_name, main_finding_code
from .findings import Occurrence, write_grouped
from .terminal import COLOURS, Page

_HEADINGS: dict[ChangeKind, str] = {
    "breaks": "Breaks",
    "may-break": "May break",
    "starts-to-warn": "Starts to warn",
    "starts-to-work": "Starts to work",
    "may-start-to-work": "May start to work",
    "stops-warning": "Stops warning",
}
_ON_BOTH = {"ok": "ok", "warns": "with warnings", "unknown": "unknown on both", "fails": "failing on both"}
_MOST_ROWS = 50
_UNSERVED = ("fails", "ignored")


class Section(NamedTuple):
    """The launches that change in one way."""

    heading: str
    launches: list[tuple[str, Comparison]]
    """Each with the name that tells it from the report's other launches."""


def sections(comparisons: Sequence[Comparison]) -> Iterator[Section]:
    """Group the launches that change, the worst change first."""
    by_change: dict[ChangeKind, list[tuple[str, Comparison]]] = {}
    for name, comparison in zip(_names(comparisons), comparisons, strict=True):
        by_change.setdefault(comparison.change, []).append((name, comparison))
    for change, heading in _HEADINGS.items():
        if change in by_change:
            launches = by_change[change]
            runtime = launches[0][1].after.runtime_name
            yield Section(heading=f"{heading} on {runtime}: {len(launches):,}", launches=launches)


class RequestChange(NamedTuple):
    """The requests that one launch serves on only one of its runtimes."""

    launch: str
    before: int
    after: int
    """The indexes of its two results in the report."""
    lost: list[str]
    may_be_lost: list[str]
    gained: list[str]

    def describe(self) -> str:
        """Say what changes: "model.gguf loses tools; gains a JSON schema"."""
        groups = {"loses": self.lost, "may lose": self.may_be_lost, "gains": self.gained}
        parts = [
            f"{verb} {', '.join(TITLES.get(name, name) for name in names)}"
            for verb, names in groups.items()
            if names
        ]
        return f"{self.launch} {'; '.join(parts)}"


def request_changes(comparisons: Sequence[Comparison]) -> Iterator[RequestChange]:
    """List what each launch that starts on both runtimes gains and loses, whether or not it was named."""
    for index, (name, (before, after)) in enumerate(zip(_names(comparisons), comparisons, strict=True)):
        pairs = {kind: (before.requests.get(kind), status) for kind, status in after.requests.items()}
        change = RequestChange(
            launch=name,
            before=2 * index,
            after=2 * index + 1,
            lost=[kind for kind, (old, new) in pairs.items() if old == "works" and new in _UNSERVED],
            may_be_lost=[kind for kind, (old, new) in pairs.items() if old == "works" and new == "unknown"],
            gained=[kind for kind, (old, new) in pairs.items() if old in _UNSERVED and new == "works"],
        )
        if before.starts and after.starts and (change.lost or change.may_be_lost or change.gained):
            yield change


def counts(comparisons: Sequence[Comparison]) -> dict[ChangeKind, int]:
    """Count the launches by their change."""
    found = Counter(comparison.change for comparison in comparisons)
    return {change: found[change] for change in CHANGE_KINDS}


def summary(comparisons: Sequence[Comparison]) -> str:
    """Count the launches that do not change, in a sentence."""
    same = Counter(item.after.verdict for item in comparisons if item.change == "unchanged")
    text = f"Unchanged: {same.total():,} of {len(comparisons):,}"
    if same:
        parts = [f"{same[verdict]:,} {words}" for verdict, words in _ON_BOTH.items() if same[verdict]]
        text += f" ({', '.join(parts)})"
    present = format_list(dict.fromkeys(item.before.runtime_name for item in comparisons))
    return f"{text}, from {present} to {comparisons[0].after.runtime_name}."


def runtime_notes(report: Report) -> list[str]:
    """Return what is assumed about the runtimes, on which even an unchanged verdict rests."""
    notes: list[str] = []
    for result in report.results:
        notes += result.runtime.notes
        notes += [item.message for item in result.findings if item.code == "table-older-than-build"]
    return list(dict.fromkeys(notes))


def with_reasons_only(report: Report) -> Report:
    """Return the results on the new runtime, each with only the findings that the upgrade brings."""
    results = [item.after._replace(findings=tuple(item.reasons)) for item in report.comparisons or ()]
    return replace(report, results=tuple(results))


def write(page: Page, report: Report) -> None:
    """Write the report as text."""
    if not report.comparisons:
        return
    for section in sections(report.comparisons):
        _write_section(page, section)
    _write_request_changes(page, report.comparisons)
    advisories.write_changes(page, report.comparisons, _names(report.comparisons))
    for note in runtime_notes(report):
        page.line(note, "  runtime:  ")
    page.line(summary(report.comparisons))
    on_new_runtime = tuple(comparison.after for comparison in report.comparisons)
    verdicts.write_footer(page, replace(report, results=on_new_runtime))


def outcome(result: Result) -> str:
    """Describe one side of a comparison: "fails on b9222 (invalid-flags)"."""
    text = f"{result.verdict} on {result.runtime_name}"
    if result.verdict == "ok":
        return text
    return f"{text} ({main_finding_code(result)})"


def _write_request_changes(page: Page, comparisons: Sequence[Comparison]) -> None:
    changes = list(request_changes(comparisons))
    if changes:
        page.heading(f"Serves other requests on {comparisons[0].after.runtime_name}: {len(changes):,}")
    for change in changes[:_MOST_ROWS]:
        page.line(change.describe(), "  ", keep_whole=[change.launch])
    if changes[_MOST_ROWS:]:
        page.line(f"{len(changes) - _MOST_ROWS:,} more are in `--json`.", dim=True)


def _write_section(page: Page, section: Section) -> None:
    page.heading(section.heading)
    shown = section.launches[:_MOST_ROWS]
    rows = [
        [page.mark(item.after.verdict), name, outcome(item.before), "->", outcome(item.after)]
        for name, item in shown
    ]
    page.table(rows, [COLOURS[item.after.verdict] for _, item in shown], name_column=1)
    if len(shown) < len(section.launches):
        page.line(f"{len(section.launches) - len(shown):,} more are in `--format csv`.", dim=True)

    occurrences = [
        Occurrence(finding=finding, file=name, runtime="")
        for name, item in section.launches
        for finding in item.reasons
    ]
    names = list(dict.fromkeys(name for name, _ in section.launches))
    write_grouped(page, occurrences, files=names, runtimes=[""], noun="launches")
    verdicts.write_working_flags(page, [(name, item.after) for name, item in shown])


def _names(comparisons: Sequence[Comparison]) -> list[str]:
    """Name each launch by its entry or file. Where that is ambiguous, its path or its flags are added."""
    refs: dict[str, set[str]] = {}
    flags: dict[str, set[tuple[str, ...]]] = {}
    for before, _ in comparisons:
        refs.setdefault(launch_name(before), set()).add(before.model.ref)
        flags.setdefault(launch_name(before), set()).add(before.args)
    names = []
    for before, _ in comparisons:
        name = launch_name(before)
        words = [name]
        if len(refs[name]) > 1 and before.entry:
            words.append(f"({file_name(before.model)})")
        elif len(refs[name]) > 1:
            words = [before.model.ref]
        if len(flags[name]) > 1 and before.args:
            words.append(command_line(before.args))
        names.append(" ".join(words))
    return names
