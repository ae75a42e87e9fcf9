"""Asking about the runtime table, and bringing it up to date. Answers are ready for JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..model import Runtime, Support
from ..runtimes import Table, load_table, resolve, survey
from ..runtimes.table import NAME
from . import places
from .reading import Progress

UPSTREAM = "https://github.com/ggml-org/llama.cpp"


def _table() -> Table:
    return load_table(places.updated_table())


def _extent(table: Table) -> dict[str, Any]:
    timeline = table.timeline
    releases = sorted(table.releases.items(), key=lambda release: release[1])
    return {
        "name": NAME,
        "first_build": timeline.spans("behaviour", "reads-gguf")[0][0],
        "history_end": timeline.history_end,
        "history_date": table.builds["history_date"],
        "snapshots": list(timeline.snapshots),
        "newest": timeline.newest,
        "releases": [
            {
                "version": version,
                "build": build,
                "commit": table.commit_of(build),
                "examined": timeline.neighbours(build) == (build, build),
            }
            for version, build in releases
        ],
    }


def list_runtimes() -> list[dict[str, Any]]:
    return [_extent(_table())]


def show_runtime(name: str) -> tuple[Runtime, dict[str, Any]]:
    """The names that a build has, those that are `unsettled` for it, and the examined builds consulted."""
    table = _table()
    runtime = resolve(name, table)
    has, unsettled = survey.supported(table.timeline, runtime)
    examined = sorted(set(filter(None, table.timeline.neighbours(runtime.build or 0))))
    return runtime, {"supports": has, "unsettled": unsettled, "examined": examined}


def diff_runtimes(old: str, new: str) -> tuple[Runtime, Runtime, dict[str, dict[str, list[str]]]]:
    (before, was), (after, now) = show_runtime(old), show_runtime(new)
    changes: dict[str, dict[str, list[str]]] = {"added": {}, "removed": {}, "unsettled": {}}
    for kind in survey.KINDS:
        unsettled = {*was["unsettled"].get(kind, ()), *now["unsettled"].get(kind, ())}
        had, has = set(was["supports"][kind]) - unsettled, set(now["supports"][kind]) - unsettled
        for change, names in (("added", has - had), ("removed", had - has), ("unsettled", unsettled)):
            if names:
                changes[change][kind] = sorted(names)
    return before, after, changes


def supports(name: str) -> list[Support]:
    return survey.supports(_table().timeline, name)


def update_table(
    source: str | None = None,
    *,
    snapshots: Mapping[int, Path] | None = None,
    output: Path | None = None,
    rebuild: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Mine the builds that the table lacks, or with `rebuild` all of them, into the user's data folder."""
    from ..harvest import update

    base = None if rebuild else _table()
    target = output or places.updated_table()
    table = update(
        base,
        source or UPSTREAM,
        snapshots or {},
        target,
        places.clone(),
        progress or (lambda done, total: None),
    )
    return {**_extent(table), "folder": str(target), "in_use": _table().folder == target}
