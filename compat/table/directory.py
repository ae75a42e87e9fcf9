"""One runtime's folder of the support table: how its files are read and written.

A file has one JSON entry a line, with a fact's value and its build ranges. A boundary is a build number, or
[earliest, latest] where it falls between two analysed builds.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast
from urllib.parse import quote

from ..errors import InputError
from ..util.files import data_folder, fetched_tables
from .capabilities import BuildRange, Changes, Timeline

FORMAT = 3
"""Raised whenever the miner records more or differently. Each raise takes a step in migrations/tables/."""

BUILDS = "builds.json"
DATES = "dates.json"
_SUPPORT = "support.json"
_Boundary = int | list[int]


class Entry(TypedDict):
    """One line of a file: one value of one fact."""

    kind: NotRequired[str]
    """Left out where the kind has a file of its own."""
    name: str
    value: NotRequired[Any]
    """Left out if it is true."""
    spans: list[tuple[_Boundary, _Boundary | None]]
    """Pairs of the first build with the value and the first build without it."""
    evidence: str
    """'history', 'snapshot' or 'history+snapshot': where the value was seen."""


class BuildsInfo(TypedDict):
    """What builds.json says beside the format: which builds the folder covers."""

    history_end: int
    """Every build up to this one was analysed."""
    history_date: str
    snapshots: NotRequired[list[int]]
    """The later builds that were analysed. Only llama.cpp has these, and `releases`."""
    releases: NotRequired[dict[str, int]]


_Period = tuple[int, int | None, Any]
"""The first build with a value, the first without it, and the value. A check makes thousands."""
_first_build = itemgetter(0)


class DataDirectory:
    """A folder such as data/llama.cpp. Its files are read when they are first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def shipped(cls, name: str) -> "DataDirectory":
        """A runtime's folder in the shipped data, or in the fetched table that replaces it."""
        return cls(data_folder() / name)

    @cached_property
    def format(self) -> int:
        """The format of the table that it holds, or 0 if it holds none that this release knows."""
        if not self.has(BUILDS):
            return 0
        builds = self.json(BUILDS)
        if isinstance(builds, dict) and builds.get("format") in range(1, FORMAT + 1):
            return int(builds["format"])
        return 0

    def has(self, name: str) -> bool:
        """Whether it has a file of this name."""
        return os.path.isfile(self.path / name)  # noqa: PTH113 (Path.is_file raises for a long name)

    def files(self) -> list[str]:
        """The names of its files. What a file manager leaves there, such as .DS_Store, is none of them."""
        files = (*self.path.glob("[!.]*.json"), *self.path.glob("[!.]*/[!.]*.json"))
        return sorted(file.relative_to(self.path).as_posix() for file in files)

    def kinds(self) -> list[str]:
        """Every kind of fact: those in support.json, then those that have a file each."""
        in_own_file = [name.removesuffix(".json") for name in self.files() if "/" in name]
        return [*self._support, *sorted(in_own_file)]

    def load(self, kind: str) -> dict[str, Changes]:
        """The facts of one kind, by name. Raises InputError if their file is damaged."""
        file = _file_of(kind)
        try:
            if file == _SUPPORT:
                return read_entries(self._support.get(kind, []))
            # If the whole folder has gone, that does not mean that there are no such facts.
            if not self.has(file) and self.has(BUILDS):
                return {}
            return read_entries(self.json(file))
        except (KeyError, TypeError, ValueError) as error:
            raise self.damaged(file, error) from error

    def json(self, name: str) -> Any:
        """The content of one file. Raises InputError if it cannot be read."""
        try:
            return json.loads(self.path.joinpath(name).read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise self.damaged(name, error) from error

    def content(self, name: str) -> bytes:
        """One file as it is stored."""
        return (self.path / name).read_bytes()

    @cached_property
    def _support(self) -> dict[str, list[Entry]]:
        by_kind = defaultdict(list)
        for entry in self.json(_SUPPORT):
            by_kind[entry["kind"]].append(entry)
        return dict(by_kind)

    def damaged(self, name: str, error: Exception) -> InputError:
        """The error for a file that cannot be read."""
        message = f"The support table's {name} cannot be read: {error}."
        return InputError("table", message, self.fix)

    @property
    def fix(self) -> str:
        """What to do if it is damaged."""
        made = fetched_tables() if self.path.is_relative_to(fetched_tables()) else self.path
        return f"If `runtimes update` made {made}, delete it. Otherwise reinstall ggufcheck."


def update_error(message: str, fix: str = "The support table in use is unchanged.") -> InputError:
    """An error that stops a table from being mined, fetched or packed."""
    return InputError("update-failed", message, fix)


def _file_of(kind: str) -> str:
    """The file that holds a kind. Kinds such as 'layout/llama' have one each, so a check loads only those."""
    family, slash, name = kind.partition("/")
    if slash:  # the name may be a header's, and must not lead out of the folder
        return f"{family}/{quote(name, safe='')}.json"
    return _SUPPORT


def read_entries(entries: Iterable[Entry]) -> dict[str, Changes]:
    """Turn entries of one kind into changes by name. Raises ValueError if ranges overlap or are reversed."""
    periods: dict[str, list[_Period]] = {}
    for entry in entries:
        value = entry.get("value", True)
        for first, end in entry["spans"]:
            first_without = None if end is None else _latest(end)
            periods.setdefault(entry["name"], []).append((_latest(first), first_without, value))
    return {name: _changes(name, found) for name, found in periods.items()}


def _changes(name: str, periods: list[_Period]) -> Changes:
    changes: dict[int, Any] = {}
    previous_end: int | None = 0
    for first, first_without, value in sorted(periods, key=_first_build):
        overlaps = previous_end is None or first < previous_end
        if overlaps or (first_without is not None and first_without <= first):
            raise ValueError(f"the build ranges of {name!r} overlap or are reversed")
        changes[first] = value
        if first_without is not None:
            changes[first_without] = None
        previous_end = first_without
    return list(changes.items())


def write_folder(
    folder: Path,
    history: Mapping[str, dict[str, Changes]],
    builds: BuildsInfo,
    extra_files: Mapping[str, Sequence[object]],
) -> None:
    """Fill an empty folder with a table. `extra_files` holds more JSON lists to write, by file name."""
    timeline = Timeline(history.__getitem__, builds["history_end"], tuple(builds.get("snapshots", ())))
    files: dict[str, list[object]] = {name: list(items) for name, items in extra_files.items()}
    files[_SUPPORT] = []
    for kind in sorted(history):
        files.setdefault(_file_of(kind), []).extend(_entries(timeline, kind))
    for name, items in files.items():
        write_list(folder / name, items)
    write_builds(folder, builds)


def write_builds(folder: Path, builds: BuildsInfo) -> None:
    """Write builds.json, which marks the folder as a table of the present format."""
    text = json.dumps({"format": FORMAT, **builds}, indent=1) + "\n"
    (folder / BUILDS).write_text(text, "utf-8", newline="\n")


def write_list(file: Path, items: Iterable[object]) -> None:
    """Write a JSON array with one item a line, so that an update makes a small diff."""
    lines = (json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in items)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8", newline="\n")


def _entries(timeline: Timeline, kind: str) -> Iterator[Entry]:
    """The entries for all facts of one kind."""
    history = timeline.history(kind)
    in_support_file = _file_of(kind) == _SUPPORT
    names = list(history)
    if in_support_file:
        names.sort(key=_numbers_by_value)
    for name in names:
        for value, ranges in _ranges_by_value(history[name]):
            fields: dict[str, Any] = {}  # filled in the order in which they are written
            if in_support_file:
                fields["kind"] = kind
            fields["name"] = name
            if value is not True:
                fields["value"] = value
            fields["spans"] = [[_boundary(timeline, build) for build in span] for span in ranges]
            fields["evidence"] = _evidence(timeline, ranges)
            yield cast(Entry, fields)


def _numbers_by_value(name: str) -> tuple[int, str]:
    if name.isdecimal():
        return int(name), name
    return 0, name


def _ranges_by_value(changes: Changes) -> Iterable[tuple[Any, list[BuildRange]]]:
    by_json: dict[str, tuple[Any, list[BuildRange]]] = {}  # values may be lists, which cannot be keys
    ends = [*(build for build, _ in changes[1:]), None]
    for (first, value), first_without in zip(changes, ends, strict=True):
        if value is not None:
            _, ranges = by_json.setdefault(json.dumps(value), (value, []))
            ranges.append((first, first_without))
    return by_json.values()


def _evidence(timeline: Timeline, ranges: list[BuildRange]) -> str:
    first, _ = ranges[0]
    _, first_without = ranges[-1]
    last_seen, _ = timeline.bracketing_builds((first_without or timeline.newest + 1) - 1)
    sources = []
    if first <= timeline.history_end:
        sources.append("history")
    if last_seen > timeline.history_end:
        sources.append("snapshot")
    return "+".join(sources)


def _boundary(timeline: Timeline, build: int | None) -> _Boundary | None:
    if build is None:
        return None
    analysed_before, _ = timeline.bracketing_builds(build - 1)
    earliest = analysed_before + 1
    if earliest == build:
        return build
    return [earliest, build]


def _latest(boundary: _Boundary) -> int:
    if isinstance(boundary, int):
        return boundary
    _earliest, latest = boundary
    return latest
