"""Looks references up among the files that the database or a cache holds, without asking their source."""

import re
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from . import caches, choose, local
from .choose import select_in_repo
from .records import File, PresetsError, Selection
from .references import HubRef, Reference, format_ref

StoredFileLookup = Callable[[str], dict[str, File]]
"""Gives the stored files whose refs start with a prefix, by ref. An earlier revision's ref has an `@`."""


def earlier_revision(reference: Reference, lookup: StoredFileLookup, offline: bool) -> Selection | None:
    """Find a file that is pinned to a revision. It never changes, and its source may no longer have it."""
    ref = format_ref(reference)
    if not isinstance(reference, HubRef):
        if "@" in ref:
            return _exact(ref, lookup)
        return None
    if "@" in reference.path:
        selection = _exact(ref, lookup)
        if selection:
            return selection
    if reference.path and re.fullmatch(r"[0-9a-f]{7,40}", reference.revision):
        return _at_commit(reference, lookup, offline)
    return None


def select(reference: Reference, lookup: StoredFileLookup) -> Selection | None:
    """Select the stored files that a reference names. The result has no listing: it may be incomplete."""
    if isinstance(reference, HubRef):
        return _in_repo(reference, lookup(reference.prefix), holder="the database")
    selection = _exact(format_ref(reference), lookup)
    if selection is None and isinstance(reference, Path):
        return _in_folder(reference, lookup)
    return selection


def _exact(ref: str, lookup: StoredFileLookup) -> Selection | None:
    files = lookup(ref)
    if ref not in files:
        return None
    return Selection(files=(files[ref]._replace(projector=files.get(f"{ref}#projector")),))


def _at_commit(reference: HubRef, lookup: StoredFileLookup, offline: bool) -> Selection | None:
    pinned = re.compile(rf"hf:{re.escape(reference.repo)}@[0-9a-f]{{40}}/{re.escape(reference.path)}")
    current = f"hf:{reference.repo}/{reference.path}"
    for ref, file in lookup(f"hf:{reference.repo}").items():
        is_same_path = pinned.fullmatch(ref) or (offline and ref == current)
        if is_same_path and file.revision and file.revision.startswith(reference.revision):
            return Selection(files=(file,))
    return None


def _in_folder(folder: Path, lookup: StoredFileLookup) -> Selection | None:
    stored = lookup(local.folder_prefix(folder))
    current = tuple(file for ref, file in stored.items() if ref.lower().endswith(".gguf"))
    if not current:
        return None
    return Selection(files=current, listed=True)


def downloaded(reference: HubRef) -> Selection | None:
    """Select among the files of a repo that the download cache holds."""
    return _in_repo(
        reference, caches.snapshot(reference), holder="the download cache", is_all=reference.reads_cache
    )


def _in_repo(
    reference: HubRef, by_ref: dict[str, File], holder: str, is_all: bool = False
) -> Selection | None:
    """`is_all` says that the runtime too would choose among these files alone."""
    files = {ref.removeprefix(reference.prefix): file for ref, file in by_ref.items()}
    try:
        selection = select_in_repo(reference, sorted(files), files.__getitem__)
    except PresetsError:
        raise
    except InputError:
        return None
    if selection.listed:
        warning = f"Offline, only the files of hf:{reference.repo} that {holder} holds are known."
        return selection._replace(warnings=(warning,), listing=None)
    if reference.tag is None or is_all:
        return selection
    # A loose match may be standing in for an exact one that is not stored, so it does not count.
    (file,) = selection.files
    label = choose.label(file.name).lower()
    if reference.tag.lower() in (file.name.lower(), label, label.removeprefix("ud-")):
        return selection
    return None
