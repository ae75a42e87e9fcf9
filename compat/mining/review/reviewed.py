"""The refusals that the extractors and the rules are known to account for: data/reviewed.json."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...table.directory import DataDirectory
from ...util.files import shipped_data
from ..git import Repository
from ..tree import Tree
from .loading_path import fingerprints

_FILE = "reviewed.json"


class Reviewed(NamedTuple):
    """The newest reviewed build, and the fingerprints of the refusals in all builds up to it."""

    build: int
    refusals: frozenset[str]


@cache
def reviewed() -> Reviewed:
    """Read the shipped list."""
    document = DataDirectory.shipped("").json(_FILE)
    return Reviewed(build=document["build"], refusals=frozenset(document["refusals"]))


def accept(build: int, folders: list[Path]) -> None:
    """Add to the shipped list the refusals of source trees, and of bare repositories up to a build."""
    refusals = set(reviewed().refusals)
    for folder in folders:
        for tree in _trees(folder, build):
            refusals |= fingerprints(tree)
    document = {"build": max(build, reviewed().build), "refusals": sorted(refusals)}
    file = shipped_data() / _FILE
    file.write_text(json.dumps(document, indent=0) + "\n", "utf-8", newline="\n")


def _trees(folder: Path, last_build: int) -> Iterator[Tree]:
    """Yield a folder's own tree, or each tree in the history of a bare repository."""
    tree = Tree.on_disk(folder)
    if tree["main"]:
        yield tree
        return
    repository = Repository(folder)
    for step in repository.steps([commit for commit in repository.commits() if commit.build <= last_build]):
        yield step.tree
