"""Brings llama.cpp's support table up to date with a git repository and source snapshots."""

from collections.abc import Mapping
from pathlib import Path

from ..table.builds import dates_of, runs_of_days
from ..table.directory import DATES, BuildsInfo, DataDirectory, update_error
from ..table.kinds import UNMINED
from ..table.upstream import SupportTable
from ..util.concurrency import Progress
from .git import Commit, Repository
from .miner import History, Recorder, check_plausible, recorded_features
from .review.reviewer import BuildMiner, Judge, check_verdicts
from .tree import Features, Tree
from .writing import check_output, write_table

_COMMIT_DIGITS = 12


def update(
    base: SupportTable | None,
    repository: Repository,
    snapshots: Mapping[int, Path],
    output: Path,
    progress: Progress | None = None,
    judge: Judge | None = None,
) -> SupportTable:
    """Mine what `base` lacks (everything, if it is None), and write the whole table to `output`.

    `snapshots` holds the source trees, by build number, of builds that are newer than the repository.
    Nothing is written if `judge` finds that the newest build's facts give wrong verdicts.
    """
    for folder in snapshots.values():
        if not Tree.on_disk(folder)["main"]:
            raise update_error(f"{folder} is not a llama.cpp source tree.")
    check_output(output)
    commits = repository.commits()
    newest = commits[-1]

    old_end = 0
    history: History = {}
    new_end = newest.build
    snapshot_builds = set(snapshots)
    if base:
        _check_same_history(base, commits)
        old_end = _last_fully_mined(base)
        new_end = max(new_end, base.timeline.history_end)
        history = _history_up_to(base, old_end)
        snapshot_builds.update(base.timeline.snapshots)
    new_commits = [commit for commit in commits if commit.build > old_end]
    # The history overrides a snapshot, whose build number is only what someone reported.
    later_builds = sorted(build for build in snapshot_builds if build > new_end)

    miner = BuildMiner(base)
    recorder = Recorder(history)
    for step in repository.steps(new_commits):
        build = step.commit.build
        _record(recorder, build, miner.examine(build, step.tree, step.changed, recorder.latest))
        if progress:
            progress(step.commit.build - old_end, newest.build - old_end)
    beyond_repository = range(max(old_end, newest.build) + 1, new_end + 1)
    for build in (*beyond_repository, *later_builds):
        if build in snapshots:
            tree = Tree.on_disk(snapshots[build])
            _record(recorder, build, miner.examine(build, tree, None, recorder.latest))
        elif base:
            _record(recorder, build, recorded_features(base.timeline, base.folder.kinds(), build))
    if not recorder.history:
        raise update_error("No commit there reads GGUF: it is not llama.cpp.")
    if judge:
        check_verdicts(f"b{max([new_end, *later_builds])}", recorder.latest, judge)

    builds = BuildsInfo(
        history_end=new_end,
        history_date=repository.date(newest.id),
        snapshots=later_builds,
        releases=repository.releases(commits),
    )
    dates = runs_of_days(repository.dates(commits))
    if base:
        dates += [(build, date) for build, date in dates_of(base) if build > newest.build]
        builds["releases"] = base.builds["releases"] | builds["releases"]
        if newest.build <= base.timeline.history_end:
            builds["history_date"] = base.builds["history_date"]
    write_table(
        output, recorder.history, builds, {"commits.json": _commit_ids(base, new_commits), DATES: dates}
    )
    return SupportTable(DataDirectory(output))


def _last_fully_mined(base: SupportTable) -> int:
    """The end of the history, or the build before the first that an older miner left unfinished."""
    last = base.timeline.history_end
    for (first_unmined, _), *_ in base.timeline.history(UNMINED).values():
        last = min(last, first_unmined - 1)
    return last


def _record(recorder: Recorder, build: int, features: Features) -> None:
    check_plausible(f"b{build}", recorder.latest, features)
    recorder.record(build, features)


def _commit_ids(base: SupportTable | None, new_commits: list[Commit]) -> list[str]:
    """The abbreviated commit id of each build in turn. It is empty for a number that a merge skipped."""
    ids: list[str] = []
    if base:
        ids += base.commits
    for commit in new_commits:
        while len(ids) < commit.build - 1:
            ids.append("")
        if len(ids) < commit.build:
            ids.append(commit.id[:_COMMIT_DIGITS])
    return ids


def _check_same_history(base: SupportTable, commits: list[Commit]) -> None:
    *_, last_shared = (commit for commit in commits if commit.build <= len(base.commits))
    if last_shared.id[:_COMMIT_DIGITS] != base.commits[last_shared.build - 1]:
        raise update_error(
            f"This is not upstream's history: its commit number {last_shared.build} is "
            f"{last_shared.id[:9]}, where upstream has {base.commit_of(last_shared.build)}.",
            "Give upstream's repository, or a clone whose master follows it.",
        )


def _history_up_to(base: SupportTable, last_build: int) -> History:
    """The table's history without what came from snapshots after `last_build`."""
    history: History = {}
    for kind in base.folder.kinds():
        history[kind] = {}
        for name, changes in base.timeline.history(kind).items():
            kept = [(build, value) for build, value in changes if build <= last_build]
            if kept:
                history[kind][name] = kept
    return history
