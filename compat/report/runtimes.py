"""Answers about the runtime table, for a person."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..model import Runtime, Support
from ..model.text import builds, some
from .terminal import Page
from .verdicts import runtime_name


def extent(page: Page, table: Mapping[str, Any]) -> None:
    every = f"every build from b{table['first_build']} to b{table['history_end']} ({table['history_date']})"
    later = (
        f", then the sources of {some((f'b{build}' for build in table['snapshots']), 20)}"
        if table["snapshots"]
        else ""
    )
    page.line(f"{every}{later}. `latest` is b{table['newest']}.", f"{table['name']}: ", "blue")


def releases(page: Page, table: Mapping[str, Any]) -> None:
    rows = [
        [
            release["version"],
            f"b{release['build']}",
            release["commit"] or "-",
            "yes" if release["examined"] else "no",
        ]
        for release in table["releases"]
    ]
    page.table([["release", "build", "commit", "examined"], *rows])


def show(page: Page, runtime: Runtime, answer: Mapping[str, Any]) -> None:
    page.line(
        f" (commit {runtime.commit})" if runtime.commit else "", runtime_name(runtime), "blue", wrap=False
    )
    for note in runtime.notes:
        page.line(note)
    if answer["examined"] != [runtime.build]:
        page.line(
            "This build was not examined; shown is what "
            f"{some(f'b{build}' for build in answer['examined'])} can do."
        )
    _names(page, answer["supports"])
    _names(page, answer["unsettled"], "unsettled ")


def diff(page: Page, old: Runtime, new: Runtime, changes: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    page.line("", f"From {runtime_name(old)} to {runtime_name(new)}", "blue")
    for change, by_kind in changes.items():
        _names(page, by_kind, f"{change} ")
    if not any(changes.values()):
        page.line("  They support the same names.")


def supports(page: Page, found: Sequence[Support]) -> None:
    for support in found:
        doubt = f" (not known for {builds(support.unsettled)})" if support.unsettled else ""
        page.line(builds(support.spans) + doubt, f"{support.kind} {support.name}: ", "blue")


def _names(page: Page, by_kind: Mapping[str, Sequence[str]], prefix: str = "") -> None:
    for kind, names in by_kind.items():
        if names:
            page.line(", ".join(names), f"  {prefix}{kind} ({len(names)}): ".ljust(24))
