"""Reads a plan's file, and finds the files that the plan names."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..sources import choose
from ..sources.text_files import read_text
from ..table.current import current_table
from ..util.formatting import quote
from .plan import Plan, PlanModel, parse

MAX_PLAN_BYTES = 1 << 20
MAX_GLOB_FOLDERS = 50_000
_WILDCARD = r"[*?[]"
_SCHEME = r"\w{2,}:|(?:hf|huggingface)\.co/"


class PlannedRef(NamedTuple):
    """A reference that a plan's model stands for."""

    ref: str
    model: PlanModel
    is_globbed: bool = False


def read_plan(path: str) -> Plan:
    """Read and parse a plan. Raises InputError for any mistake in it."""
    return parse(read_text(path, "plan", MAX_PLAN_BYTES), current_table().timeline)


def resolve_path(folder: Path, text: str) -> str:
    """Make a path absolute: from the plan's folder if the file is there, else from the current one.

    Either slash will do. Text that names no file is left as it is, since it may be a URL or a repo.
    """
    for written in (text, text.replace("\\", "/")):
        path = Path(os.path.expanduser(written))  # noqa: PTH111 (Path.expanduser can raise)
        for candidate in (folder / path, path):
            if os.path.lexists(candidate):
                return str(candidate.absolute())
    return text


def planned_refs(plan: Plan, folder: Path) -> list[PlannedRef]:
    """List the plan's models in its order, with globs expanded.

    A glob leaves out the files that the plan names by themselves, and those that an earlier glob has found.
    """
    resolved = [resolve_path(folder, model.ref) for model in plan.models]
    taken = set(map(os.path.normpath, resolved))
    refs = []
    for model, ref in zip(plan.models, resolved, strict=True):
        if not _is_glob(ref):
            refs.append(PlannedRef(ref=ref, model=model))
            continue
        files = _matching_files(model.ref, folders=(folder, Path()))
        if not files:
            message = f"No .gguf file matches {quote(model.ref)}."
            fix = "A glob starts from the plan's folder; `**` also looks into subfolders."
            raise plan.toml.mistake("models", message, fix, about=model.ref)
        refs += [PlannedRef(ref=file, model=model, is_globbed=True) for file in files if file not in taken]
        taken.update(files)
    return refs


def _is_glob(ref: str) -> bool:
    return bool(re.search(_WILDCARD, ref)) and not re.match(_SCHEME, ref) and not os.path.lexists(ref)


def _matching_files(pattern: str, folders: Sequence[Path]) -> list[str]:
    """The models that match in the first folder that has any. A split model counts once."""
    pattern = os.path.expanduser(pattern.replace("\\", "/"))  # noqa: PTH111 (Path.expanduser can raise)
    for folder in folders:
        start = folder.absolute() / Path(pattern).anchor
        parts = Path(pattern).parts[bool(Path(pattern).anchor) :]
        paths = {os.path.normpath(path) for path in _walk_glob(start, parts, visited=set())}
        files = choose.ggufs(sorted(filter(os.path.isfile, paths)))
        if files:
            return list(files)
    return []


def _walk_glob(path: Path, parts: tuple[str, ...], visited: set[tuple[str, int]]) -> Iterator[Path]:
    """Like a recursive `glob`, but a folder to which several links lead is entered only once."""
    if not parts:
        yield path
        return
    place = (os.path.realpath(path), len(parts))
    if place in visited or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        return
    visited.add(place)
    if len(visited) > MAX_GLOB_FOLDERS:
        message = f"A glob looks into more than the limit of {MAX_GLOB_FOLDERS:,} folders."
        raise InputError("bad-plan", message, "Start it from a folder that is nearer to the models.")
    first, rest = parts[0], parts[1:]
    if first == "**":
        yield from _walk_glob(path, rest or ("*",), visited if rest else set())
        first, rest = "*", parts
    for name in sorted(glob.glob(first, root_dir=path)):  # noqa: PTH207 (Path.glob lists hidden files)
        yield from _walk_glob(path / name, rest, visited)
