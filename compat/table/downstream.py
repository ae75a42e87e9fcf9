"""A downstream: a llama.cpp-based runtime. Each release is an upstream build plus its differences."""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from .capabilities import Changes, Timeline
from .directory import BUILDS, DataDirectory
from .kinds import family_of
from .profiles import profile_of
from .upstream import Release, SupportTable

ABSENT = "absent"
"""As a difference: upstream has this fact, and the release does not."""

SERVER_FAMILIES = (
    "override_type",
    "arguments",
    "command_line",
    "sources",
    "drafting",
    "converter",
    "requests",
)
"""The families or single kinds of fact that describe upstream's programs, which other front ends lack."""

_BUILDS_BEHIND = 1000
_TIME_BEHIND = timedelta(days=45)


def version_key(version: str) -> list[int]:
    """A version's numbers, for sorting."""
    return [int(part) for part in re.findall(r"\d{1,9}", version)]


def is_about_server(kind: str) -> bool:
    """Whether a kind of fact describes llama-server, not the library."""
    return kind in SERVER_FAMILIES or family_of(kind) in SERVER_FAMILIES


def is_dated(last_read: str, upstream: SupportTable) -> bool:
    """Whether what was read on a date is much older than the table's data on llama.cpp."""
    return date.fromisoformat(upstream.date) - date.fromisoformat(last_read) > _TIME_BEHIND


def _apply(upstream: Mapping[str, Any], differences: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**upstream, **differences}.items() if value != ABSENT}


class Downstream:
    """One downstream's part of the support table. A release's position in it counts from 1."""

    def __init__(self, name: str, folder: DataDirectory, upstream: SupportTable) -> None:
        self.name = name
        self.folder = folder
        self.profile = profile_of(name)
        self.releases: list[Release] = folder.json("releases.json")
        self.differences = Timeline(folder.load, history_end=len(self.releases), snapshots=())
        self.date: str = folder.json(BUILDS)["history_date"]
        self._upstream = upstream

    @cached_property
    def timeline(self) -> Timeline:
        """What each release supports. Its "builds" are positions of releases."""
        analysed = []
        for position, release in enumerate(self.releases, 1):
            if self._upstream.has_analysed(release["build"]):
                analysed.append(position)
        return Timeline(
            self._load,
            history_end=0,
            snapshots=tuple(analysed),
            label=self.label,
            noun=f"release of {self.name}",
            date=self.date,
            pins=[release["build"] for release in self.releases],
        )

    @property
    def is_behind(self) -> bool:
        """Whether its data ends so long before llama.cpp's that users probably have a later release."""
        builds_behind = self._upstream.timeline.newest - self.releases[-1]["build"]
        return builds_behind > _BUILDS_BEHIND and is_dated(self.date, self._upstream)

    @property
    def positions(self) -> dict[str, int]:
        """The position of each release, by its version."""
        return {release["version"]: position for position, release in enumerate(self.releases, 1)}

    def covers(self, other: "Downstream") -> bool:
        """Whether this table has every release that the other has."""
        return self.positions.keys() >= other.positions.keys()

    def release_at(self, position: int) -> Release:
        """The release at a position of the timeline."""
        return self.releases[position - 1]

    def label(self, position: int) -> str:
        """NAME:VERSION for a position of the timeline."""
        return f"{self.name}:{self.release_at(position)['version']}"

    def _load(self, kind: str) -> dict[str, Changes]:
        if is_about_server(kind) and not self.profile.is_llama_server:
            return {}
        history: dict[str, Changes] = {}
        previous: dict[str, Any] = {}
        previous_upstream = previous_differences = None
        for position in self.timeline.snapshots:
            upstream, _ = self._upstream.timeline.features_at(kind, self.release_at(position)["build"])
            differences, _ = self.differences.features_at(kind, position)
            # A timeline returns the same dictionary for as long as nothing changes.
            if upstream is previous_upstream and differences is previous_differences:
                continue
            previous_upstream, previous_differences = upstream, differences
            current = _apply(upstream, differences)
            for name in {**history, **current}:
                changes = history.setdefault(name, [])
                if current.get(name) != previous.get(name):
                    changes.append((position, current.get(name)))
            previous = current
        return history
