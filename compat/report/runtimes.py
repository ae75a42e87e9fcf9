"""Answers about the support table, for a person."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from ..table.capabilities import Runtime
from ..table.upstream import Support
from ..util.formatting import format_list
from .causes import runtime_name
from .terminal import Page

_SNAPSHOTS_SHOWN = 5


def extent(page: Page, table: Mapping[str, Any]) -> None:
    """Write which builds or releases of one runtime are known."""
    if "path" in table:
        text = table.get("url") or table["path"]
    elif "history_end" in table:
        text = (
            f"every build from b{table['first_build']} to b{table['history_end']} ({table['history_date']})"
        )
        snapshots = [f"b{build}" for build in table["snapshots"]]
        if len(snapshots) > _SNAPSHOTS_SHOWN:
            newest = format_list(snapshots[-_SNAPSHOTS_SHOWN:], _SNAPSHOTS_SHOWN)
            text += f", then only {len(snapshots)} snapshots, the last being {newest}"
        elif snapshots:
            text += f", then only {format_list(snapshots, _SNAPSHOTS_SHOWN)}"
        text += f". `latest` is b{table['newest']}."
    else:
        first, last = table["releases"][0], table["releases"][-1]
        text = f"{len(table['releases']):,} versions, from {first['version']} to {last['version']}"
    page.line(text, f"{table['name']}: ", "blue")


def releases(page: Page, table: Mapping[str, Any]) -> None:
    """Write a runtime's releases, each with its llama.cpp build."""
    if "releases" in table:
        rows = [["  version", "build"]]
        for release in table["releases"]:
            build = f"b{release['build']}"
            if release.get("approximate"):
                build += " (approximate)"
            rows.append([f"  {release['version']}", build])
        page.table(rows)


def show(page: Page, runtime: Runtime, answer: Mapping[str, Any]) -> None:
    """Write the names that one build supports."""
    commit = ""
    if runtime.commit:
        commit = f" (commit {runtime.commit})"
    page.line(commit, runtime_name(runtime), "blue", wrap=False)
    for note in runtime.notes:
        page.line(note)
    if answer["judged_by"]:
        page.line(
            f"This build has not been analysed. This is what {format_list(answer['judged_by'])} can load."
        )
    _names(page, answer["supports"])
    _names(page, answer["unsettled"], "undetermined ")


def diff(page: Page, old: Runtime, new: Runtime, changes: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    """Write the names that were added and removed between two builds."""
    page.heading(f"From {runtime_name(old)} to {runtime_name(new)}")
    for change, by_kind in changes.items():
        _names(page, by_kind, f"{change.replace('unsettled', 'undetermined')} ")
    if not any(changes.values()):
        page.line("  They support the same names.")


def supports(page: Page, found: Sequence[Support]) -> None:
    """Write the builds of each runtime that support a name."""
    by_name = attrgetter("kind", "name")
    for (kind, name), group in groupby(sorted(found, key=by_name), by_name):
        page.heading(f"{kind} {name}")
        for support in group:
            page.line(support.builds.replace(f"{support.runtime}:", ""), f"  {support.runtime:<21}")


def _names(page: Page, by_kind: Mapping[str, Sequence[str]], prefix: str = "") -> None:
    for kind, names in by_kind.items():
        if names:
            page.line(", ".join(names), f"  {prefix}{kind} ({len(names)}): ".ljust(24))
