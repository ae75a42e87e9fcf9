"""Joins a user's support table with the shipped one, where each covers builds that the other lacks.

The shipped facts hold wherever the shipped table has any. On the other builds the user's hold, except for
what its miner did not record as today's does. That is borrowed from the nearest shipped build before, and
listed as "unmined", so that no failure is certain which rests on it.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ggufcheck.table.capabilities import Changes, covers, value_at
from ggufcheck.table.directory import DATES, BuildsInfo, DataDirectory, write_folder
from ggufcheck.table.downstream import Downstream, version_key
from ggufcheck.table.kinds import UNMINED, family_of, labels_of
from ggufcheck.table.upstream import SupportTable

Table = TypeVar("Table", SupportTable, Downstream)


class _Origin(NamedTuple):
    """A build of the joined table, and its number in each table that has it."""

    build: int
    shipped: int | None
    own: int | None


class _Plan(NamedTuple):
    """All of the joined table but its facts."""

    origins: list[_Origin]
    """In order. Builds that have the origin of both their neighbours may be left out."""
    builds: BuildsInfo
    extra_files: dict[str, Sequence[object]]


class _Stretch(NamedTuple):
    """Consecutive builds of the joined table that come from one table."""

    is_own: bool
    first: int
    """In that table's numbers, as is `first_without`."""
    first_without: int
    shift: int
    """What to add to that table's numbers."""


def join(own: Table, shipped: Table, output: Path) -> None:
    """Write one table with the builds of both to a new folder. Both must have the present format."""
    if isinstance(own, SupportTable):
        plan = _plan_for_builds(own, shipped)
    else:
        plan = _plan_for_releases(own, shipped)
    stretches = _stretches(plan.origins)
    unmined = _unmined(own.folder, shipped.folder, plan.origins)

    history: dict[str, dict[str, Changes]] = {}
    for kind in {*shipped.folder.kinds(), *own.folder.kinds(), UNMINED}:
        shipped_facts = shipped.folder.load(kind)
        own_facts = own.folder.load(kind)
        if kind == UNMINED:
            own_facts |= {label: [(0, True)] for label in sorted(unmined)}
        for name in shipped_facts | own_facts:
            is_mined = unmined.isdisjoint(labels_of(kind, name))
            own_changes = own_facts.get(name, []) if is_mined else None
            changes = _joined_changes(own_changes, shipped_facts.get(name, []), stretches)
            if changes:
                history.setdefault(kind, {})[name] = changes
    write_folder(output, history, plan.builds, plan.extra_files)


def _plan_for_builds(own: SupportTable, shipped: SupportTable) -> _Plan:
    shorter, longer = sorted((own, shipped), key=attrgetter("timeline.history_end"))
    history_end = longer.timeline.history_end
    later = {build for table in (shipped, own) for build in table.timeline.snapshots if build > history_end}
    snapshots = sorted(later)
    origins = [
        _Origin(
            build=build,
            shipped=build if shipped.has_analysed(build) else None,
            own=build if own.has_analysed(build) else None,
        )
        for build in (1, *range(shorter.timeline.history_end, history_end + 1), *snapshots)
    ]
    builds = BuildsInfo(
        history_end=history_end,
        history_date=longer.builds["history_date"],
        snapshots=snapshots,
        releases=own.builds["releases"] | shipped.builds["releases"],
    )
    extra_files: dict[str, Sequence[object]] = {"commits.json": longer.commits}
    for table in (shorter, longer):
        if table.folder.has(DATES):
            extra_files[DATES] = table.folder.json(DATES)
    return _Plan(origins=origins, builds=builds, extra_files=extra_files)


def _plan_for_releases(own: Downstream, shipped: Downstream) -> _Plan:
    releases = {release["version"]: release for release in shipped.releases}
    for release in own.releases:
        releases.setdefault(release["version"], release)
    versions = list(releases)
    if not shipped.profile.by_commit:
        versions.sort(key=version_key)
    shipped_positions = shipped.positions
    own_positions = own.positions
    origins = [
        _Origin(build=position, shipped=shipped_positions.get(version), own=own_positions.get(version))
        for position, version in enumerate(versions, 1)
    ]
    return _Plan(
        origins=origins,
        builds=BuildsInfo(history_end=len(versions), history_date=max(shipped.date, own.date)),
        extra_files={"releases.json": [releases[version] for version in versions]},
    )


def _unmined(own: DataDirectory, shipped: DataDirectory, origins: Sequence[_Origin]) -> set[str]:
    """The labels of the families, kinds and facts that the user's table does not hold as it should."""
    own_kinds = set(own.kinds())
    own_families = {family_of(kind) for kind in own_kinds}
    labels = set()
    for kind in shipped.kinds():
        if kind == UNMINED:
            continue
        if family_of(kind) not in own_families:
            labels.add(family_of(kind))
        elif kind not in own_kinds and _disagreements(own, shipped, origins, kind):
            labels.add(kind)
        elif family_of(kind) == kind:
            # A file of a family is not mixed with another, since its facts refer to each other.
            labels.update(f"{kind} {name}" for name in _disagreements(own, shipped, origins, kind))
    return labels


def _disagreements(
    own: DataDirectory, shipped: DataDirectory, origins: Sequence[_Origin], kind: str
) -> list[str]:
    """The facts that the user's table has otherwise, on the last build that both tables have."""
    shared = [(origin.shipped, origin.own) for origin in origins if origin.shipped and origin.own]
    if not shared:
        return []
    shipped_build, own_build = shared[-1]
    own_facts = own.load(kind)
    names = []
    for name, changes in shipped.load(kind).items():
        value, _ = value_at(changes, shipped_build)
        own_value, _ = value_at(own_facts.get(name, []), own_build)
        if value is not None and value != own_value:
            names.append(name)
    return names


def _stretches(origins: Sequence[_Origin]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for origin in origins:
        number = origin.shipped or origin.own or 0
        stretch = _Stretch(
            is_own=origin.shipped is None, first=number, first_without=number + 1, shift=origin.build - number
        )
        if stretches and stretches[-1].is_own == stretch.is_own and stretches[-1].shift == stretch.shift:
            stretch = stretch._replace(first=stretches.pop().first)
        stretches.append(stretch)
    return stretches


def _joined_changes(own: Changes | None, shipped: Changes, stretches: Sequence[_Stretch]) -> Changes:
    """One fact's changes. Without `own`, a stretch of the user's table keeps the value before it."""
    if own in (None, shipped) and not any(stretch.shift for stretch in stretches):
        return shipped
    joined: Changes = []
    previous = None
    for stretch in stretches:
        changes = own if stretch.is_own else shipped
        if changes is None:
            continue
        for build, value in _within(changes, stretch):
            if value != previous:
                joined.append((build + stretch.shift, value))
            previous = value
    return joined


def _within(changes: Changes, stretch: _Stretch) -> Iterator[tuple[int, Any]]:
    """A fact's value at the start of a stretch, and its later changes in it."""
    first_value, _ = value_at(changes, stretch.first)
    yield stretch.first, first_value
    for build, value in changes:
        if covers((stretch.first + 1, stretch.first_without), build):
            yield build, value
