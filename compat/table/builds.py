"""The commit, date and release of each llama.cpp build."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TypedDict

from .capabilities import Timeline
from .current import current_table
from .directory import DATES, DataDirectory
from .upstream import UPSTREAM, SupportTable

Dates = list[tuple[int, str]]
"""For each run of builds that were committed on one day: the last of them, and that day as YYYY-MM-DD."""


class BuildRow(TypedDict):
    """A row of the view `builds`. What is not known is None."""

    build: int
    commit_id: str | None
    date: str | None
    release: str | None


def build_rows(table: SupportTable) -> Iterator[BuildRow]:
    """A row for each build that was analysed or reported, oldest first."""
    releases = {build: release for release, build in table.releases.items()}
    builds = {build for build, commit in enumerate(table.commits, 1) if commit}
    builds.update(table.timeline.snapshots, (reported["build"] for reported in table.reported))
    for build in sorted(builds):
        yield BuildRow(
            build=build,
            commit_id=table.commit_of(build),
            date=date_of(build, table),
            release=releases.get(build),
        )


def date_of(build: int, table: SupportTable) -> str | None:
    """The day on which a build was committed, if it is known."""
    dates = dates_of(table)
    run = bisect_left(dates, build, key=itemgetter(0))
    if run < len(dates):
        _, date = dates[run]
        return date
    return next((reported.get("date") for reported in table.reported if reported["build"] == build), None)


def with_date(fix: str, build: int, timeline: Timeline) -> str:
    """A fix, followed by the date of the build that it names, if that is known."""
    date = _date_on(timeline, build)
    if not date:
        return fix
    return f"{fix} b{build} is from {date}."


@lru_cache(maxsize=256)
def _date_on(timeline: Timeline, build: int) -> str | None:
    table = current_table()
    if timeline is not table.timeline:  # another runtime's, which counts releases
        return None
    return date_of(build, table)


@lru_cache(maxsize=1)
def dates_of(table: SupportTable) -> Dates:
    """A table's dates. One that an earlier ggufcheck mined has none, so the shipped ones stand in."""
    for folder in (table.folder, DataDirectory.shipped(UPSTREAM)):
        if folder.has(DATES):
            return list(folder.json(DATES))
    return []


def runs_of_days(builds: Iterable[tuple[int, str]]) -> Dates:
    """Shorten pairs of a build and its date, which ascend by build."""
    return [max(run) for _, run in groupby(builds, key=itemgetter(1))]
