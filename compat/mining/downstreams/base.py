"""What the reader of each downstream is given (`DownstreamRepo`) and yields (`MinedRelease`)."""

import posixpath
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from ...table.downstream import version_key
from ...table.upstream import SupportTable
from ..git import Blobs, Repository
from ..miner import Miner
from ..tree import MODELS, PATHS, Features, Tree


@dataclass(frozen=True, kw_only=True)
class MinedRelease:
    """One release of a downstream, as its reader found it."""

    version: str
    build: int
    """The llama.cpp build that it is based on."""
    features: Features | None = None
    """Those of its own llama.cpp sources. None if it uses the upstream build unchanged."""
    overrides: Features = field(default_factory=dict)
    """Features that come from its other code."""
    note: str | None = None
    aliases: tuple[str, ...] = ()
    approximate: bool = False
    """It has no tag, so the last commit that states its version was mined."""


class ReleaseTag(NamedTuple):
    """A git tag such as `v1.2.3`, the version that it names, and all its files."""

    name: str
    version: str
    blobs: Blobs


class _PatchedBuild(NamedTuple):
    build: int
    patches: list[str]
    model_sources: dict[str, str]


class DownstreamRepo:
    """A downstream's repository, with llama.cpp's repository and support table.

    Each repository is opened on first use, since that may mean cloning it.
    """

    def __init__(
        self,
        open_own: Callable[[], Repository],
        open_upstream: Callable[[], Repository],
        table: SupportTable,
        known_versions: Container[str],
    ) -> None:
        self._open_own = open_own
        self._open_upstream = open_upstream
        self._own: Repository | None = None
        self.table = table
        self.known_versions = known_versions
        self.miner = Miner()
        # Consecutive releases often have the same sources, so the last result is kept.
        self._last_sources: Blobs | _PatchedBuild = {}
        self._last_features: Features = {}

    @property
    def repository(self) -> Repository:
        """The downstream's own repository."""
        if self._own is None:
            self._own = self._open_own()
        return self._own

    @cached_property
    def upstream(self) -> Repository:
        """llama.cpp's repository."""
        return self._open_upstream()

    @property
    def date(self) -> str:
        """The date of the newest commit, or today's for a runtime that was not read from git."""
        if self._own is None:
            return datetime.now(UTC).date().isoformat()
        return self._own.date()

    def tag_names(self) -> dict[str, str]:
        """The tag of each release, by version, oldest first. Pre-releases are left out."""
        names = [name for name in self.repository.git("tag").split() if re.fullmatch(r"v?\d+(\.\d+)+", name)]
        return {name.removeprefix("v"): name for name in sorted(names, key=version_key)}

    def new_tags(self) -> Iterator[ReleaseTag]:
        """The tags of the releases that the table lacks, oldest first."""
        for version, name in self.tag_names().items():
            if version not in self.known_versions:
                yield ReleaseTag(name=name, version=version, blobs=self.repository.blobs(name))

    def text(self, blobs: Blobs, *paths: str) -> str:
        """The text of those of the files that exist, joined."""
        texts = [self.repository.git("cat-file", "blob", blobs[path]) for path in paths if path in blobs]
        return "\n".join(texts)

    def build_of(self, pin: str | None) -> int | None:
        """The llama.cpp build that a commit id, a build's name or a release's name stands for."""
        if not pin:
            return None
        if re.fullmatch(r"b\d{1,5}", pin):
            return int(pin.removeprefix("b"))
        return self.table.releases.get(pin) or min(self.table.builds_of(pin), default=None)

    def mine_copy(self, blobs: Blobs) -> Features:
        """Mine the downstream's own copy of llama.cpp. Its files are given under upstream's paths."""
        folders = tuple(f"{path}/" for path in PATHS)
        sources = {path: blob for path, blob in blobs.items() if path in PATHS or path.startswith(folders)}
        if sources != self._last_sources:
            with self.repository.open_tree(sources) as tree:
                self._last_features = self.miner.examine(tree)
            self._last_sources = sources
        return self._last_features

    def mine_patched(self, build: int, patches: list[str], model_sources: dict[str, str]) -> Features:
        """Mine an upstream build with patches applied, and with files (by name) added to src/models."""
        sources = _PatchedBuild(build=build, patches=patches, model_sources=model_sources)
        if sources != self._last_sources:
            with self.upstream.patched(self.table.commits[build - 1], patches) as folder:
                for name, text in model_sources.items():
                    (folder / MODELS / name).write_text(text, "utf-8", newline="\n")
                self._last_features = self.miner.examine(Tree.on_disk(folder))
            self._last_sources = sources
        return self._last_features


def unflatten(blobs: Blobs, folder: str) -> Blobs:
    """Give upstream's paths to the files of a copy that keeps all its sources in one folder."""

    def preference(path: str) -> tuple[int, bool]:
        return len(path), "mtmd" not in path

    # Where upstream has had one name in several places, the last in this order wins.
    path_by_name = {posixpath.basename(path): path for path in sorted(PATHS, key=preference)}
    path_by_name["clip.cpp"] = "examples/llava/clip.cpp"
    path_by_name["llama.cpp"] = "src/llama.cpp"
    return {
        path: blobs[f"{folder}/{name}"] for name, path in path_by_name.items() if f"{folder}/{name}" in blobs
    }
