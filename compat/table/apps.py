"""Runtimes that are named as NAME:VERSION: those with mined releases, and those known from their profiles."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..errors import InputError
from ..util.formatting import closest_match, quote
from .capabilities import Runtime
from .directory import DataDirectory
from .downstream import Downstream, is_dated, version_key
from .profiles import downstream_names, profile_of
from .target import ArchitectureList, Target, TensorTypeList
from .upstream import Release, SupportTable

_NAME_AND_VERSION = re.compile(
    r"(?P<name>[A-Za-z][A-Za-z ._-]*?)"
    r"(?:\s*(?::|@|==| version is| version| )\s*v?(?P<version>\d[\w.+-]*|latest|[0-9a-f]{7,40}))?"
)
_DOTTED_NUMBERS = re.compile(r"[\d.]+")
_RELEASE_CANDIDATE = re.compile(r"(?P<version>[\d.]+)-?rc\.?\d+")
_SHORTEST_COMMIT = 7


def lm_studio(runtime: Runtime, table: SupportTable) -> Target:
    """LM Studio's engine of this version. The app's own version does not determine its engine."""
    wanted = version_key(runtime.version)
    engines = _reported(runtime.name)
    at_or_before = [engine for engine in engines if version_key(engine["engine"]) <= wanted]
    at_or_after = [engine for engine in engines if version_key(engine["engine"]) >= wanted]
    if not at_or_before or not at_or_after:
        return _unsettled(runtime, oldest=engines[0]["engine"], newest=engines[-1]["engine"])

    older = at_or_before[-1]
    newer = at_or_after[0]
    if older == newer:
        note = f"That engine {older['engine']} is b{older['build']} was {older['evidence']}."
        runtime = runtime._replace(build=older["build"])
    else:
        note = (
            f"This engine's build is not known. It lies between {older['engine']} (b{older['build']}) "
            f"and {newer['engine']} (b{newer['build']})."
        )
    return Target(
        runtime=runtime._replace(notes=(note,)),
        timeline=table.timeline,
        builds=(older["build"], newer["build"]),
        is_llama_server=False,
    )


def jan(runtime: Runtime, table: SupportTable) -> Target:
    """Jan, of which no release's build is known."""
    *_, pin = _reported(runtime.name)
    return _unsettled(runtime._replace(claimed=pin["build"]), build=pin["build"])


def unsloth_studio(runtime: Runtime, table: SupportTable) -> Target:
    """Unsloth Studio, whose version does not determine its engine."""
    return _unsettled(runtime)


def transformers(runtime: Runtime, table: SupportTable) -> Target:
    """Hugging Face transformers, which refuses an architecture that is not on its list."""
    *_, listed = _reported("transformers")
    architectures = _architectures_of_transformers(runtime.version, table)
    return _unsettled(runtime, source=listed["source"])._replace(only_architectures=architectures)


def vllm(runtime: Runtime, table: SupportTable) -> Target:
    """vLLM. transformers' list limits it only when it is given no config and tokenizer besides the file."""
    *_, plugin = _reported(runtime.name)
    architectures = _architectures_of_transformers("latest", table)
    return _unsettled(runtime)._replace(
        only_types=TensorTypeList(source=plugin["source"], names=tuple(plugin["tensor_types"])),
        only_architectures=architectures._replace(config_flag="--hf-config-path"),
    )


TARGETS: dict[str, Callable[[Runtime, SupportTable], Target]] = {
    "lm-studio": lm_studio,
    "jan": jan,
    "unsloth-studio": unsloth_studio,
    "transformers": transformers,
    "vllm": vllm,
}
"""For each runtime whose releases are not mined, the function that makes its target."""


def _unsettled(runtime: Runtime, **details: object) -> Target:
    """A target without builds, with its profile's note and fix. `details` fill their gaps."""
    profile = profile_of(runtime.name)
    note = profile.note.format(**details)
    return Target(runtime=runtime._replace(notes=(note,)), fix=profile.fix.format(**details))


def _architectures_of_transformers(version: str, table: SupportTable) -> ArchitectureList:
    *_, listed = _reported("transformers")
    architectures = ArchitectureList(source=listed["source"], names=tuple(listed["architectures"]))
    may_be_newer = version_key(version) > version_key(listed["source"])
    if version == "latest":
        may_be_newer = is_dated(listed["date"], table)
    if may_be_newer:
        return architectures
    return architectures._replace(refusal=listed["refusal"])


def _reported(name: str) -> list[dict[str, Any]]:
    return list(DataDirectory.shipped(name).json("reported.json"))


NAMES = (*downstream_names(), *TARGETS)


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
    candidate = _RELEASE_CANDIDATE.fullmatch(version.lower())
    if candidate:
        return _before(release_target(downstream, candidate["version"]), version)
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
    is_past_table = is_behind or position > len(downstream.releases)
    return Target(
        runtime=runtime,
        timeline=downstream.timeline,
        builds=(position, position),
        is_llama_server=downstream.profile.is_llama_server,
        is_behind=is_behind,
        based_on=downstream.releases[-1]["build"] if is_past_table else None,
    )


def _before(release: Target, candidate: str) -> Target:
    """The target for a release candidate, which lies between its release and the one before that."""
    runtime = Runtime(name=release.runtime.name, version=candidate, build=None, commit=None)
    _, position = release.builds or (1, 1)
    if release.based_on:
        return release._replace(runtime=runtime)
    return release._replace(runtime=runtime, builds=(max(position - 1, 1), position))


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
