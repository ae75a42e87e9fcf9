"""Adds a downstream's new releases to its folder of the support table, as differences from llama.cpp."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...table.directory import BuildsInfo, update_error
from ...table.downstream import ABSENT, Downstream, is_about_server, version_key
from ...table.kinds import UNMINED, family_of
from ...table.profiles import profile_of
from ...table.upstream import Release, SupportTable
from ...util.concurrency import Progress
from ..git import Repository
from ..miner import Recorder, check_plausible, recorded_features
from ..tree import Features
from ..writing import check_output, write_table
from . import readers
from .base import DownstreamRepo, MinedRelease
from .front_ends import FRONT_END
from .ollama import ollama

SOURCES: dict[str, Callable[[DownstreamRepo], Iterator[MinedRelease]]] = {
    "ollama": ollama,
    "llama-cpp-python": readers.llama_cpp_python,
    "node-llama-cpp": readers.node_llama_cpp,
    "koboldcpp": readers.koboldcpp,
    "ik_llama.cpp": readers.diverged_fork,
    "llamafile": readers.llamafile,
    "docker-model-runner": readers.docker_model_runner,
    "lemonade": readers.lemonade,
}
"""For each downstream, the function that reads its new releases from the `source` in its profile."""

# Most of these describe upstream's tools, whose sources a downstream's copy may leave out.
_NOT_COMPARED = {
    UNMINED,
    "template_feature",
    "builtin_template",
    "speculative_type",
    "default",
    "file_type",
    "type_size",
}
# Another loader's tensors say nothing about this one's, so a layout that was not found is not borrowed.
_NEVER_BORROWED = {"layout"}


class _Row(NamedTuple):
    """One release in the table: its entry in releases.json, and how it differs from its llama.cpp build."""

    release: Release
    differences: Features

    @property
    def is_final(self) -> bool:
        """Whether mining it again could not improve it."""
        return not self.release.get("provisional") and not self.release.get("approximate")


def update_downstream(
    name: str,
    base: Downstream | None,
    table: SupportTable,
    repositories: tuple[Callable[[], Repository], Callable[[], Repository]],
    output: Path,
    progress: Progress,
) -> None:
    """Mine the releases that `base` lacks (all, if it is None), and write the whole folder to `output`.

    `repositories` holds two functions, which open the downstream's repository and llama.cpp's.
    """
    check_output(output)
    rows: dict[str, _Row] = {}
    if base:
        rows = {row.release["version"]: row for row in _stored_rows(base)}
    open_own, open_upstream = repositories
    final_versions = {version for version, row in rows.items() if row.is_final}
    repo = DownstreamRepo(open_own, open_upstream, table, known_versions=final_versions)
    for count, row in enumerate(_mined_rows(name, repo), 1):
        rows[row.release["version"]] = row
        progress(count, count + 1)  # the total is not known in advance
    defaults = _newest_defaults(rows)
    for row in _reported_rows(name, table):
        rows.setdefault(row.release["version"], row._replace(differences=defaults))

    versions = list(rows)
    if not profile_of(name).by_commit:
        versions.sort(key=version_key)
    ordered = [rows[version] for version in versions if _reads_gguf(table, rows[version].release["build"])]
    if not ordered:
        raise update_error(f"No release of {name} was found there: it is not that project's repository.")

    # A downstream's history counts releases from 1, where upstream's counts builds.
    recorder = Recorder({})
    for position, row in enumerate(ordered, 1):
        recorder.record(position, row.differences)
    builds = BuildsInfo(history_end=len(ordered), history_date=repo.date)
    if base:
        builds["history_date"] = max(base.date, repo.date)
    write_table(output, recorder.history, builds, {"releases.json": [row.release for row in ordered]})


def _newest_defaults(rows: dict[str, _Row]) -> Features:
    """The front end's defaults in the newest release, which stand in for those of unread releases."""
    for version in sorted(rows, key=version_key, reverse=True):
        defaults = rows[version].differences.get(FRONT_END)
        if defaults:
            return {FRONT_END: defaults}
    return {}


def _stored_rows(base: Downstream) -> Iterator[_Row]:
    kinds = base.folder.kinds()
    for position, release in enumerate(base.releases, 1):
        yield _Row(release=release, differences=recorded_features(base.differences, kinds, position))


def _mined_rows(name: str, repo: DownstreamRepo) -> Iterator[_Row]:
    previous: MinedRelease | None = None
    differences: Features = {}
    for release in SOURCES[name](repo):
        if previous is None or not _has_same_sources(previous, release):
            if previous and previous.features and release.features is not None:
                check_plausible(f"{name}:{release.version}", previous.features, release.features)
            differences = differences_from_upstream(release, repo.table)
        previous = release
        yield _Row(release=_entry(name, release, repo.table), differences=differences)


def _entry(name: str, release: MinedRelease, table: SupportTable) -> Release:
    """A release as releases.json has it."""
    entry = Release(version=release.version, build=release.build)
    if release.note:
        entry["note"] = release.note
    if release.aliases:
        entry["aliases"] = list(release.aliases)
    if release.approximate:
        entry["approximate"] = True
    if profile_of(name).patches_upstream and release.build > table.timeline.history_end:
        entry["note"] = "Its own patches to llama.cpp are not analysed yet."
        entry["provisional"] = True
    return entry


def _reported_rows(name: str, table: SupportTable) -> Iterator[_Row]:
    """The releases of this downstream that llama.cpp's source snapshots were taken from."""
    for reported in table.reported:
        runtime, _, version = reported.get("source", "").partition(" ")
        if runtime == name and version:
            yield _Row(release=Release(version=version, build=reported["build"]), differences={})


def _has_same_sources(one: MinedRelease, other: MinedRelease) -> bool:
    # Unchanged sources give the very same object, which saves comparing all features.
    return one.build == other.build and one.overrides == other.overrides and one.features is other.features


def _reads_gguf(table: SupportTable, build: int) -> bool:
    return bool(recorded_features(table.timeline, ["architecture"], build)["architecture"])


def differences_from_upstream(release: MinedRelease, table: SupportTable) -> Features:
    """The facts that a release has otherwise than its llama.cpp build, or lacks (ABSENT)."""
    differences: Features = {}
    if release.features is not None:
        kinds = sorted({*table.folder.kinds(), *release.features})
        compared = [kind for kind in kinds if kind not in _NOT_COMPARED and not is_about_server(kind)]
        differences = _compare(release.features, recorded_features(table.timeline, compared, release.build))
    for kind, values in release.overrides.items():
        differences[kind] = differences.get(kind, {}) | values
    return differences


def _compare(own_features: Features, upstream_features: Features) -> Features:
    """The differences in each kind. If a FAMILY/NAME kind was not found at all, upstream's is borrowed.

    The copy may lack its files or have rewritten them, which does not mean that it lacks the checks.
    """
    found_families = {family_of(kind) for kind, facts in own_features.items() if facts}
    differences: Features = {}
    unmined = {}
    for kind, upstream in upstream_features.items():
        own = own_features.get(kind, {})
        if own == upstream:
            continue
        family = family_of(kind)
        if own or family == kind or family in _NEVER_BORROWED:
            differing = [name for name in own | upstream if own.get(name) != upstream.get(name)]
            differences[kind] = {name: own.get(name, ABSENT) for name in differing}
        elif family in found_families:
            unmined[kind] = True
        else:
            unmined[family] = True
    if unmined:
        differences[UNMINED] = differences.get(UNMINED, {}) | unmined
    return differences
