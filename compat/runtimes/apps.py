"""Runtimes that are named as NAME:VERSION: llama.cpp-based runtimes, desktop apps and libraries."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..model import InputError, Runtime, Target
from ..model.profiles import downstream_names, profile_of
from ..model.support import Release
from ..util.formatting import closest_match, quote
from .downstream import Downstream, version_key
from .reported_apps import TARGETS

NAMES = (*downstream_names(), *TARGETS)

_NAME_AND_VERSION = re.compile(
    r"(?P<name>[A-Za-z][A-Za-z ._-]*?)"
    r"(?:\s*(?::|@|==| version is| version| )\s*v?(?P<version>\d[\w.+-]*|latest|[0-9a-f]{7,40}))?"
)
_DOTTED_NUMBERS = re.compile(r"[\d.]+")
_SHORTEST_COMMIT = 7


class App(NamedTuple):
    """One of NAMES, and a version or 'latest'."""

    name: str
    version: str


def split(text: str) -> App | None:
    """Parse NAME:VERSION, or what such a runtime's --version prints. None if it is not one of NAMES."""
    match = _NAME_AND_VERSION.fullmatch(text.strip())
    if not match or match["name"] == "latest":
        return None
    wanted = _letters(match["name"])
    name = next((name for name in NAMES if _letters(name) == wanted), None)
    if not name:  # only now are the profiles read
        name = next((name for name in NAMES if wanted in profile_of(name).aliases), None)
    if not name:
        return None
    return App(name=name, version=match["version"] or "latest")


def release_target(downstream: Downstream, version: str) -> Target:
    """The target for a release. One that is newer than the support table comes after its last position."""
    is_behind = version == "latest" and downstream.is_behind
    if version == "latest":
        position = len(downstream.releases)
    elif downstream.profile.by_commit:
        position = _position_of_commit(downstream, version.lower())
    else:
        position = _position_of_version(downstream, version.lower())

    runtime = Runtime(name=downstream.name, version=version, build=None, commit=None)
    if position <= len(downstream.releases):
        release = downstream.release_at(position)
        if downstream.profile.by_commit:
            runtime = runtime._replace(version=release["version"], commit=release["version"])
        else:
            runtime = runtime._replace(version=release["version"], build=release["build"])
        runtime = runtime._replace(notes=tuple(_notes(downstream, release, is_behind)))
    return Target(
        runtime=runtime,
        timeline=downstream.timeline,
        builds=(position, position),
        is_llama_server=downstream.profile.is_llama_server,
        is_behind=is_behind,
    )


def _notes(downstream: Downstream, release: Release, is_behind: bool) -> Iterator[str]:
    name = f"{downstream.name} {release['version']}"
    if is_behind:
        yield f"Releases after {name} ({downstream.date}) were not analysed."
    if release.get("approximate"):
        yield f"The release point of {name} is approximate: the last commit with that version was analysed."
    if release.get("note"):
        yield release["note"]


def _position_of_commit(downstream: Downstream, commit: str) -> int:
    if len(commit) >= _SHORTEST_COMMIT:
        for position, release in enumerate(downstream.releases, 1):
            ids = (release["version"], *release.get("aliases", ()))
            if any(known.startswith(commit) or commit.startswith(known) for known in ids):
                return position
    message = f"The support table has no commit {quote(commit)} of {downstream.name}."
    fix = "Run `ggufcheck runtimes update`, or give the path of its program or sources."
    raise InputError("unknown-runtime", message, fix)


def _position_of_version(downstream: Downstream, version: str) -> int:
    versions = [release["version"] for release in downstream.releases]
    *_, newest = versions
    if _DOTTED_NUMBERS.fullmatch(version):
        wanted = _numbers(version)
        if wanted > _numbers(newest):
            return len(versions) + 1
        for position, known in enumerate(versions, 1):
            if _numbers(known) == wanted:
                return position
    name = downstream.name
    close = closest_match(version, versions, 0.3) or newest
    fix = f"Did you mean {name}:{close}? `ggufcheck runtimes list {name}` has them all."
    raise InputError("unknown-runtime", f"The support table has no release {quote(version)} of {name}.", fix)


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _numbers(version: str) -> list[int]:
    """Major, minor and patch; a missing one is 0."""
    return [*version_key(version), 0, 0, 0][:3]
