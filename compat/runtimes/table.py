"""The table of upstream builds: the one shipped, or a newer one from `runtimes update`."""

import json
from collections import defaultdict
from functools import cached_property
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from ..model import InputError, TensorType, Timeline
from ..model.capabilities import Changes
from . import entries

NAME = "llama.cpp"
FORMAT = 1
"""Raised whenever the miner records more or differently, so that an older user table is set aside."""


def shipped_folder() -> Traversable:
    return resources.files("ggufcheck.data") / NAME


class Table:
    def __init__(self, folder: Traversable) -> None:
        self.folder = folder
        self.builds: dict[str, Any] = self._json("builds.json")
        snapshots = tuple(self.builds["snapshots"])
        self.timeline = Timeline(self._load, self.builds["history_end"], snapshots)

    @cached_property
    def commits(self) -> list[str]:
        """Abbreviated commit ids; build N is at N - 1. Empty for a number that no commit has."""
        return list(self._json("commits.json"))

    @cached_property
    def reported(self) -> list[dict[str, Any]]:
        """Builds known from release notes and users' reports, which no mining can reproduce."""
        return list(json.loads((shipped_folder() / "reported.json").read_text("utf-8")))

    @cached_property
    def releases(self) -> dict[str, int]:
        reported = {build["release"]: build["build"] for build in self.reported if "release" in build}
        return {**reported, **self.builds["releases"]}

    @property
    def reported_to_run(self) -> dict[str, int]:
        return {name: build["build"] for build in reversed(self.reported) for name in build.get("runs", ())}

    def commit_of(self, build: int) -> str | None:
        if 0 < build <= len(self.commits):
            return self.commits[build - 1][:9] or None
        return next((str(known["commit"])[:9] for known in self.reported if known["build"] == build), None)

    def builds_of(self, commit: str) -> list[int]:
        """The builds whose commit id agrees with this one, as far as both are spelt out."""
        known = [*enumerate(self.commits, 1), *((b["build"], b["commit"]) for b in self.reported)]
        return sorted(
            {n for n, other in known if other and (other.startswith(commit) or commit.startswith(other))}
        )

    @cached_property
    def tensor_types(self) -> dict[int, TensorType]:
        """Each type id's last upstream meaning, retired ones included."""
        sizes = self._last("type_size")
        names = self._last("tensor_type").items()
        return {int(type_id): TensorType(name, *sizes[name]) for type_id, name in names if name in sizes}

    @cached_property
    def file_types(self) -> dict[int, str]:
        return {int(number): name for number, name in self._last("file_type").items()}

    def kinds(self) -> list[str]:
        folders = (folder for folder in self.folder.iterdir() if folder.is_dir())
        separate = [f"{d.name}/{file.name.removesuffix('.json')}" for d in folders for file in d.iterdir()]
        return [*self._support, *sorted(separate)]

    def _last(self, kind: str) -> dict[str, Any]:
        facts = self.timeline.kind(kind).items()
        return {name: next(v for _, v in reversed(changes) if v is not None) for name, changes in facts}

    @cached_property
    def _support(self) -> dict[str, list[entries.Entry]]:
        by_kind = defaultdict(list)
        for entry in self._json(entries.SUPPORT):
            by_kind[entry["kind"]].append(entry)
        return dict(by_kind)

    def _load(self, kind: str) -> dict[str, Changes]:
        file = entries.file_of(kind)
        try:
            if file == entries.SUPPORT:
                return entries.read(self._support.get(kind, []))
            return entries.read(self._json(file)) if self.folder.joinpath(file).is_file() else {}
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(file, error) from error

    def _json(self, name: str) -> Any:
        try:
            return json.loads(self.folder.joinpath(name).read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise self._damaged(name, error) from error

    def _damaged(self, name: str, error: Exception) -> InputError:
        message = f"The runtime table's {name} cannot be read: {error}."
        return InputError("table", message, f"Delete {self.folder} if an update made it; else reinstall.")


def load_table(updated: Path) -> Table:
    """The table in `updated` if there is one that is as new as the shipped table, else that."""
    shipped = Table(shipped_folder())
    if not (updated / "builds.json").is_file():
        return shipped
    try:
        own = Table(updated)
    except (KeyError, TypeError):
        return shipped
    ours, theirs = shipped.timeline, own.timeline
    current = theirs.history_end >= ours.history_end and theirs.newest >= ours.newest
    return own if own.builds.get("format") == FORMAT and current else shipped
