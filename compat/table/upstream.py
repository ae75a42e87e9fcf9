"""Upstream llama.cpp's support table, and which build a number, commit, release or version line names."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict

from ..errors import InputError
from ..util.formatting import closest_match, quote
from .advisories import Advisories
from .capabilities import BuildRange, Capabilities, Runtime, Timeline
from .directory import BUILDS, BuildsInfo, DataDirectory

if TYPE_CHECKING:
    from ..header.facts import TensorType

NamesByKind = dict[str, list[str]]
"""For example {"architecture": ["llama", "qwen3"]}."""

UPSTREAM = "llama.cpp"
_COMMIT_DIGITS = 9

_SEMVER = r"v?(?P<semver>\d{1,4}\.\d{1,4}\.\d{1,4})(?P<dev>-dev)?"
_COMMIT = r"(?P<commit>[0-9a-f]{7,40})"
_NUMBER = r"(?P<number>\d{1,6})"
# Pasted lines may come with their neighbours; a bare name must be the whole text.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:{_SEMVER}\s*)?\(?\bbuild {_NUMBER}, commit (?:{_COMMIT}|unknown)\b",
        rf"\b(?:version|build)\s*[:=]?\s*b?{_NUMBER}\s*\((?:{_COMMIT}|unknown)\)",
        rf"^b?{_NUMBER}\s*\((?:{_COMMIT}|unknown)\)$",
        rf"\bb{_NUMBER}-{_COMMIT}\b",
        rf"^(?:master-)?{_COMMIT}$",
        rf"^(?:(?:version|build)\s*[:=]?\s*)?b?{_NUMBER}$",
        rf"^(?:version:?\s*)?{_SEMVER}$",
    )
]
_PLACEHOLDER_NUMBERS = (0, 1)  # what a build made without git, or from a squashed tree, calls itself
_FORMS = "Give a build (b9894), a commit, a release (v0.9.0), `latest`, or the line that --version prints."


class Support(NamedTuple):
    """A name, and the builds of one runtime that support it."""

    kind: str
    name: str
    spans: tuple[BuildRange, ...]
    """The builds known to support it. For a llama.cpp-based runtime these count its releases from 1."""
    unsettled: tuple[BuildRange, ...]
    """The builds between two analysed ones that disagree."""
    runtime: str
    builds: str
    """`spans` and `unsettled` in words."""


class Release(TypedDict):
    """A release of a runtime, and the upstream build that it is based on."""

    version: str
    build: int
    note: NotRequired[str]
    aliases: NotRequired[list[str]]
    """For a runtime that is versioned by commit, other commit ids that stand for this release."""
    commit: NotRequired[str | None]
    approximate: NotRequired[bool]
    """It has no tag, so the last commit that states its version was mined."""
    provisional: NotRequired[bool]
    """It could not be mined in full, so the next update mines it again."""


class ReportedBuild(TypedDict):
    """An upstream build that is known from release notes or users' reports."""

    build: int
    commit: NotRequired[str]
    evidence: str
    date: NotRequired[str]
    compared: NotRequired[str]
    """How its sources compare with a third party's snapshots of the builds around it."""
    release: NotRequired[str]
    source: NotRequired[str]
    """The package that ships its sources, as 'NAME VERSION'."""
    runs: NotRequired[list[str]]
    """Names that it is reported to support."""


class RegisteredRuntime(TypedDict):
    """An entry of runtimes.json."""

    path: str
    url: NotRequired[str]
    """The git repository that `path` was copied from."""


class UpstreamExtent(TypedDict):
    """Which llama.cpp builds the support table covers."""

    name: str
    first_build: int
    history_end: int
    history_date: str | None
    snapshots: list[int]
    newest: int
    releases: list[Release]


class DownstreamExtent(TypedDict):
    """Which releases of a llama.cpp-based runtime the support table covers."""

    name: str
    releases: list[Release]


class RegisteredExtent(RegisteredRuntime):
    """A registered runtime with its name."""

    name: str


Extent = UpstreamExtent | DownstreamExtent | RegisteredExtent


class SupportedNames(TypedDict):
    """What one build supports."""

    supports: NamesByKind
    unsettled: NamesByKind
    """Names on which the analysed builds around it disagree."""
    judged_by: list[str]
    """The analysed builds that were used in its place; empty if it was analysed itself."""


class SupportTable:
    """What each upstream build supports, and which commits and releases the builds are."""

    def __init__(self, folder: DataDirectory) -> None:
        self.folder = folder
        self.builds: BuildsInfo = folder.json(BUILDS)
        self.timeline = Timeline(
            folder.load,
            history_end=self.builds["history_end"],
            snapshots=tuple(self.builds["snapshots"]),
            date=self.builds["history_date"],
            newest_date=lambda: self.date,
        )

    @cached_property
    def commits(self) -> list[str]:
        """Abbreviated commit ids; build N is at N - 1. Empty for a number that no commit has."""
        return list(self.folder.json("commits.json"))

    @cached_property
    def reported(self) -> list[ReportedBuild]:
        """Builds known from release notes and users' reports, which no mining can reproduce."""
        return list(DataDirectory.shipped(UPSTREAM).json("reported.json"))

    @cached_property
    def date(self) -> str:
        """The date of the newest analysed build whose date is known, as YYYY-MM-DD."""
        dates = [build.get("date", "") for build in self.reported if self.has_analysed(build["build"])]
        return max([self.builds["history_date"], *dates])

    def has_analysed(self, build: int) -> bool:
        """Whether a build's own sources were mined."""
        return self.timeline.bracketing_builds(build) == (build, build)

    def covers(self, other: "SupportTable") -> bool:
        """Whether this table has analysed every build that the other has."""
        if self.timeline.history_end < other.timeline.history_end:
            return False
        return all(map(self.has_analysed, other.timeline.snapshots))

    @cached_property
    def releases(self) -> dict[str, int]:
        """The build of each release, such as 'v0.9.0'."""
        reported = {build["release"]: build["build"] for build in self.reported if "release" in build}
        return {**reported, **self.builds["releases"]}

    @cached_property
    def reported_to_run(self) -> dict[str, int]:
        """For a name, the first build that users report to support it."""
        return {name: build["build"] for build in reversed(self.reported) for name in build.get("runs", ())}

    @cached_property
    def advisories(self) -> Advisories:
        """Reported faults of runtimes, which mining cannot find."""
        return Advisories.read()

    @property
    def flags(self) -> Collection[str]:
        """The flags that llama-server has on any build."""
        return self.timeline.history("arguments/server").keys()

    def commit_of(self, build: int) -> str | None:
        """A build's abbreviated commit id, if it is known."""
        if 0 < build <= len(self.commits):
            return self.commits[build - 1][:_COMMIT_DIGITS] or None
        for reported in self.reported:
            if reported["build"] == build:
                return reported.get("commit", "")[:_COMMIT_DIGITS] or None
        return None

    def builds_of(self, commit: str) -> list[int]:
        """The builds whose commit id matches this one. Either id may be abbreviated."""
        candidates = list(enumerate(self.commits, 1))
        candidates += [(reported["build"], reported.get("commit", "")) for reported in self.reported]
        builds = set()
        for build, known in candidates:
            if known and (known.startswith(commit) or commit.startswith(known)):
                builds.add(build)
        return sorted(builds)

    @cached_property
    def tensor_types(self) -> dict[int, "TensorType"]:
        """Each type id's last upstream meaning, retired ones included."""
        from ..header.facts import TensorType  # --version does not need it

        sizes = self._last_values("type_size")
        names = self._last_values("tensor_type").items()
        return {int(type_id): TensorType(name, *sizes[name]) for type_id, name in names if name in sizes}

    @cached_property
    def file_types(self) -> dict[int, str]:
        """The name of each value of general.file_type."""
        return {int(number): name for number, name in self._last_values("file_type").items()}

    def _last_values(self, kind: str) -> dict[str, Any]:
        values = {}
        for name, changes in self.timeline.history(kind).items():
            for _, value in changes:
                if value is not None:
                    values[name] = value
        return values


def resolve(text: str, table: SupportTable) -> Runtime:
    """Find the upstream build that a text names. Raises InputError if it names none."""
    name = re.sub(r"^llama[.-]?cpp[:@ ]\s*", "", text.strip().lower())
    if name == "latest":
        newest = table.timeline.newest
        note = f"b{newest}, of {table.date}, is the newest build in the support table."
        return _upstream(newest, table)._replace(notes=(note,))
    parts = _parse(name)
    if not parts:
        raise _unknown(f"{quote(text)} is not a runtime that ggufcheck knows.", _suggest(name, table))
    number = None
    if "number" in parts:
        number = int(parts["number"])
    if "commit" in parts:
        return _by_commit(parts["commit"], number, parts.get("semver"), table)
    if number is None:
        return _by_release(f"v{parts['semver']}{parts.get('dev', '')}", table)
    if number in _PLACEHOLDER_NUMBERS:
        raise _unknown(
            f"Build {number} is what llama.cpp calls itself when built without its git history.",
            "Give the build that the package was made from, such as its package version.",
        )
    return _upstream(number, table)


def _parse(name: str) -> dict[str, str]:
    """The named groups that are present in the first pattern that matches."""
    for pattern in _PATTERNS:
        match = pattern.search(name)
        if match:
            return {group: text for group, text in match.groupdict().items() if text}
    return {}


def _upstream(build: int, table: SupportTable) -> Runtime:
    return Runtime(name=UPSTREAM, version=f"b{build}", build=build, commit=table.commit_of(build))


def _by_commit(commit: str, number: int | None, semver: str | None, table: SupportTable) -> Runtime:
    builds = table.builds_of(commit)
    if not builds:
        return _unknown_commit(commit, number, table)
    if number is not None and number in builds:
        build = number
    elif len(builds) == 1:
        (build,) = builds
    else:
        raise _unknown(f"Commit {commit} is the start of several upstream commits.", "Give more digits.")
    notes = []
    if number not in (None, build):
        notes.append(f"It says build {number}, but commit {commit} is b{build}: a shallow clone miscounts.")
    if semver and build <= table.timeline.history_end:
        stated = Capabilities(table.timeline, build).get("behaviour", "release-number")
        if not stated or _numbers(semver) > _numbers(stated):
            notes.append(
                f"Version {semver} is newer than commit {commit}, so the source tree may have been "
                f"changed since; the verdict is for b{build} as upstream has it."
            )
    return _upstream(build, table)._replace(notes=tuple(notes))


def _unknown_commit(commit: str, number: int | None, table: SupportTable) -> Runtime:
    """A commit that the table lacks is upstream's build of its number, unless that has another commit."""
    end = table.timeline.history_end
    if number is None:
        raise _unknown(
            f"Commit {commit} is not in upstream's history up to b{end}: a fork's, a newer one, or a typo.",
            "Run `ggufcheck runtimes update`, or give a build number.",
        )
    runtime = Runtime(name=UPSTREAM, version=commit, build=None, commit=commit)
    if number in _PLACEHOLDER_NUMBERS:
        note = (
            f"Commit {commit} is not upstream's, and {number} is not a real build number: it was repackaged."
        )
        return runtime._replace(notes=(note,))
    upstream_commit = table.commit_of(number)
    if not upstream_commit and number > end:
        note = f"Commit {commit} is past the support table. If it is a fork's, give the program's path."
        return _upstream(number, table)._replace(commit=commit, notes=(note,))
    which = f", which is {upstream_commit}" if upstream_commit else ""
    note = f"Commit {commit} is not upstream's b{number}{which}: a fork or a changed tree."
    return runtime._replace(notes=(note,), claimed=number)


def _by_release(version: str, table: SupportTable) -> Runtime:
    if version in table.releases:
        return _upstream(table.releases[version], table)._replace(version=version)
    if version.endswith("-dev"):
        raise _unknown(f"{version} covers many builds.", "Paste the whole line that --version prints.")
    last = max(table.releases, key=_numbers, default=version)
    if _numbers(version) > _numbers(last):
        note = f"{version} is newer than {last}, the last release in the support table."
        newest = table.timeline.newest
        return Runtime(name=UPSTREAM, version=version, build=None, commit=None, notes=(note,), claimed=newest)
    raise _unknown(f"{version} is not a llama.cpp release in the support table.", _suggest(version, table))


def _suggest(name: str, table: SupportTable) -> str:
    names = ["latest", *table.releases]
    digits = re.search(r"\d{3,6}", name)
    if digits:
        names.append(f"b{digits.group()}")
    close = closest_match(name, names)
    if close:
        return f"Did you mean {close}? {_FORMS}"
    return _FORMS


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def _unknown(message: str, fix: str) -> InputError:
    return InputError("unknown-runtime", message, fix)
