"""Advisories, for a person and as JSON: their list, and those that an upgrade gains and loses."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..results import Comparison, Finding, Result
from ..table.advisories import Advisory, row_of
from ..util.formatting import format_build_ranges, format_list
from .terminal import COLOURS, Page


class Change(NamedTuple):
    """An advisory that applies to a launch on only one side of an upgrade."""

    change: Literal["gained", "lost"]
    finding: Finding
    launch: int
    """The position of its comparison."""


def as_json(advisory: Advisory) -> dict[str, Any]:
    """All fields of an advisory. Its builds are given as in the view `advisories`."""
    fields = row_of(advisory)._asdict() | advisory._asdict()
    del fields["builds"]
    return fields


def write_list(page: Page, advisories: Sequence[Advisory]) -> None:
    """Write each advisory, and a count."""
    for advisory in advisories:
        builds = format_build_ranges([advisory.builds]) if advisory.builds else "unknown builds"
        where = f"{advisory.runtime}, {builds}"
        page.line(f"{advisory.effect}; {where}", f"{advisory.id}  ", COLOURS[advisory.effect])
        page.line(advisory.summary, "  ")
        page.line(advisory.when or "a log shows it", "  when: ")
    run = sum(advisory.evidence == "run" for advisory in advisories)
    if advisories:
        page.line(f"In all {len(advisories):,}: {run:,} run, and {len(advisories) - run:,} only read.")
    else:
        page.line("No advisory names this build.")


def _changes(comparisons: Sequence[Comparison]) -> Iterator[Change]:
    for position, (before, after) in enumerate(comparisons):
        for finding in _only_of(after, other=before):
            yield Change(change="gained", finding=finding, launch=position)
        if _is_judged(after):
            for finding in _only_of(before, other=after):
                yield Change(change="lost", finding=finding, launch=position)


def _is_judged(result: Result) -> bool:
    """Advisories are not tried on an unknown build, or on a launch that fails anyway."""
    fails_anyway = any(item.effect == "fails" and item.code != "known-issue" for item in result.findings)
    return bool(result.runtime.build) and not fails_anyway


def _only_of(result: Result, other: Result) -> list[Finding]:
    shared = {finding.subjects for finding in other.findings if finding.code == "known-issue"}
    return [item for item in result.findings if item.code == "known-issue" and item.subjects not in shared]


def changes_as_json(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    """The advisories gained and lost. `before` and `after` are indexes into the results."""
    return [
        {
            "change": change,
            "id": finding.subjects[0],
            "effect": finding.effect,
            "before": 2 * launch,
            "after": 2 * launch + 1,
        }
        for change, finding, launch in _changes(comparisons)
    ]


def write_changes(page: Page, comparisons: Sequence[Comparison], names: Sequence[str]) -> None:
    """Write the advisories gained and lost, each with the names of its launches."""
    launches: dict[tuple[str, str, str], list[str]] = {}
    for change, finding, launch in _changes(comparisons):
        launches.setdefault((change, finding.effect, finding.message), []).append(names[launch])
    if launches:
        page.heading(f"Known bugs gained and lost on {comparisons[0].after.runtime_name}")
    for (kind, effect, message), affected in sorted(launches.items()):
        colour = COLOURS[effect if kind == "gained" else "ok"]
        page.line(f"{format_list(dict.fromkeys(affected))}: {message}", f"  {kind:<8}", colour)
