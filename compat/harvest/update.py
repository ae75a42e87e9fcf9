"""Brings the table up to date with a repository and source snapshots, and writes it whole or not at all."""

import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..model import Timeline
from ..runtimes import Table, entries
from ..runtimes.table import FORMAT
from .git import Commit, Repository, failed
from .miner import History, Miner, Recorder
from .tree import Found, Tree

_COMMIT_DIGITS = 12


def update(
    base: Table | None,
    source: str,
    snapshots: Mapping[int, Path],
    output: Path,
    cache: Path,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Table:
    """Mine what `base` lacks (everything, if it is None) and write the table to `output`."""
    for folder in snapshots.values():
        if not Tree.on_disk(folder)["main"]:
            raise failed(f"{folder} is not a llama.cpp source tree.")
    _check_output(output)
    repository = Repository.open(source, cache)
    commits = repository.commits()
    known = base.timeline.history_end if base else 0
    if base:
        _check_same_history(base, commits)
    new = [commit for commit in commits if commit.build > known]
    end = max(known, commits[-1].build)

    miner, recorder = Miner(), Recorder(_history_up_to(base, known))
    for commit, tree, changed in repository.trees(new) if new else ():
        recorder.record(commit.build, miner.examine(tree, changed))
        progress(commit.build - known, end - known)
    # The history outranks a snapshot, whose build number is only reported.
    later = sorted(build for build in {*snapshots, *(base.timeline.snapshots if base else ())} if build > end)
    for build in later:
        found = miner.examine(Tree.on_disk(snapshots[build])) if build in snapshots else _state(base, build)
        recorder.record(build, found)
    if not recorder.history:
        raise failed(f"No commit of {source} reads GGUF: it is not llama.cpp.")

    ids = [*(base.commits if base else ()), *[""] * (end - known)]
    for commit in new:
        ids[commit.build - 1] = commit.id[:_COMMIT_DIGITS]
    builds = {
        "format": FORMAT,
        "history_end": end,
        "history_date": base.builds["history_date"] if base and not new else repository.date(commits[-1]),
        "snapshots": later,
        "releases": {**(base.builds["releases"] if base else {}), **repository.releases(commits)},
    }
    _write(output, recorder.history, builds, ids)
    return Table(output)


def _check_output(output: Path) -> None:
    """The folder is replaced, so it must hold a table or nothing."""
    if output.exists() and not (
        output.is_dir()
        and ((output / "builds.json").exists() or {f.name for f in output.iterdir()} <= {"reported.json"})
    ):
        raise failed(f"{output} holds something other than a runtime table.", "Name a new or empty folder.")


def _check_same_history(base: Table, commits: list[Commit]) -> None:
    shared = [commit for commit in commits if commit.build <= len(base.commits)][-1]
    if shared.id[:_COMMIT_DIGITS] != base.commits[shared.build - 1]:
        raise failed(
            f"This is not upstream's history: its commit number {shared.build} is {shared.id[:9]}, "
            f"where upstream has {base.commit_of(shared.build)}.",
            "Give upstream's repository, or a clone whose master follows it.",
        )


def _history_up_to(base: Table | None, end: int) -> History:
    if not base:
        return {}
    return {
        kind: {
            name: kept
            for name, changes in base.timeline.kind(kind).items()
            if (kept := [change for change in changes if change[0] <= end])
        }
        for kind in base.kinds()
    }


def _state(base: Table | None, build: int) -> Found:
    return {kind: base.timeline.state(kind, build)[0] for kind in base.kinds()} if base else {}


def _write(output: Path, history: History, builds: dict[str, Any], commits: list[str]) -> None:
    timeline = Timeline(history.__getitem__, builds["history_end"], tuple(builds["snapshots"]))
    files: dict[str, list[Any]] = defaultdict(list, {"commits.json": commits})
    for kind in sorted(history):
        files[entries.file_of(kind)] += entries.write(timeline, kind)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as work:
            fresh, old = Path(work, "new"), Path(work, "old")
            for name, items in files.items():
                (fresh / name).parent.mkdir(parents=True, exist_ok=True)
                (fresh / name).write_text(entries.dumps(items), "utf-8")
            (fresh / "builds.json").write_text(json.dumps(builds, indent=1) + "\n", "utf-8")
            if (output / "reported.json").exists():
                shutil.copy(output / "reported.json", fresh)
            try:
                if output.exists():
                    output.rename(old)
                fresh.rename(output)
            finally:
                if old.exists() and not output.exists():
                    old.rename(output)
    except OSError as error:
        raise failed(f"The table cannot be written to {output}: {error.strerror}.") from error
