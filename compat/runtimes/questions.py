"""Questions about the support table, for `ggufcheck runtimes`. The answers are ready for JSON."""

from operator import itemgetter
from typing import NamedTuple

from ..errors import InputError
from ..launch.flag_uses import FlagSet
from ..launch.launch import Launch
from ..table import apps, queries
from ..table.capabilities import Runtime
from ..table.current import current_table, downstream
from ..table.profiles import downstream_names
from ..table.upstream import (
    UPSTREAM,
    DownstreamExtent,
    Extent,
    NamesByKind,
    RegisteredExtent,
    RegisteredRuntime,
    Release,
    Support,
    SupportedNames,
    SupportTable,
    UpstreamExtent,
)
from ..util.formatting import format_list
from ..util.secrets import masked
from . import resolver
from .registry import refuse_empty, registered


class RuntimeSupport(NamedTuple):
    """A runtime, and the names that it supports."""

    runtime: Runtime
    names: SupportedNames


class RuntimeDiff(NamedTuple):
    """Two runtimes, and the names that are 'added', 'removed' or 'unsettled' from the old to the new."""

    old: Runtime
    new: Runtime
    changes: dict[str, NamesByKind]


def extent(table: SupportTable) -> UpstreamExtent:
    """Which llama.cpp builds and releases a support table covers."""
    timeline = table.timeline
    releases = [
        Release(version=version, build=build, commit=table.commit_of(build))
        for version, build in table.releases.items()
    ]
    return UpstreamExtent(
        name=UPSTREAM,
        first_build=queries.first_gguf_build(timeline),
        history_end=timeline.history_end,
        history_date=timeline.date,
        snapshots=list(timeline.snapshots),
        newest=timeline.newest,
        releases=sorted(releases, key=itemgetter("build")),
    )


def registered_extent(name: str, entry: RegisteredRuntime) -> RegisteredExtent:
    """A registered runtime, as it is listed."""
    listed = RegisteredExtent(name=name, path=entry["path"])
    if "url" in entry:
        listed["url"] = masked(entry["url"])
    return listed


def list_runtimes(name: str | None = None) -> list[Extent]:
    """List llama.cpp, the runtimes based on it and the registered ones; or only the one named."""
    table = current_table()
    runtimes: list[Extent] = [extent(table)]
    runtimes += [
        DownstreamExtent(name=known, releases=downstream(known, table).releases)
        for known in downstream_names()
    ]
    runtimes += [registered_extent(own, entry) for own, entry in registered().items()]
    if name is None:
        return runtimes

    refuse_empty(name)
    wanted = name
    app = apps.split(name)
    if app:
        wanted = app.name
    chosen = [runtime for runtime in runtimes if runtime["name"] == wanted]
    if not chosen:
        names = format_list((runtime["name"] for runtime in runtimes), 20)
        raise InputError("unknown-runtime", f"The support table has no runtime {name}.", f"It has {names}.")
    return chosen


def show_runtime(name: str) -> RuntimeSupport:
    """Find every name that a runtime supports."""
    target = resolver.resolve_runtime(name, current_table())(None, Launch())
    if not target.timeline or not target.builds:
        raise InputError("unknown-runtime", " ".join(target.runtime.notes), target.fix)
    timeline = target.timeline
    first, last = target.builds
    below, _ = timeline.bracketing_builds(first)
    _, above = timeline.bracketing_builds(last)
    comparison = queries.compare_builds(timeline, below, above or below)
    used_instead = []
    if below != above:
        used_instead = [timeline.label(build) for build in (below, above) if build]
    names = SupportedNames(supports=comparison.common, unsettled=comparison.differing, judged_by=used_instead)
    return RuntimeSupport(runtime=target.runtime, names=names)


def diff_runtimes(old: str, new: str) -> RuntimeDiff:
    """Find the names and flags that are gained and lost from one runtime to another."""
    before = show_runtime(old)
    after = show_runtime(new)
    changes: dict[str, NamesByKind] = {"added": {}, "removed": {}, "unsettled": {}}
    kinds = list(queries.KINDS)
    # The flags of a fork may not be known, which does not mean that it has none.
    if before.names["supports"][queries.FLAG] and after.names["supports"][queries.FLAG]:
        kinds.append(queries.FLAG)
    for kind in kinds:
        unsettled = {*before.names["unsettled"].get(kind, ()), *after.names["unsettled"].get(kind, ())}
        had = set(before.names["supports"][kind]) - unsettled
        has = set(after.names["supports"][kind]) - unsettled
        for change, names in (("added", has - had), ("removed", had - has), ("unsettled", unsettled)):
            if names:
                changes[change][kind] = sorted(names)
    return RuntimeDiff(old=before.runtime, new=after.runtime, changes=changes)


def supports(name: str) -> list[Support]:
    """Find the builds of every runtime that support an architecture, tokenizer or other name."""
    table = current_table()
    others = {known: downstream(known, table).timeline for known in downstream_names()}
    return queries.supports({UPSTREAM: table.timeline, **others}, name)


def runtime_names(start: str) -> list[str]:
    """Names for a shell to complete. A runtime's releases are listed once its name has been typed."""
    table = current_table()
    name, colon, _ = start.partition(":")
    if colon and name in downstream_names():
        return [f"{name}:{release['version']}" for release in downstream(name, table).releases]
    builds = (f"b{build}" for build in (table.timeline.history_end, *table.timeline.snapshots))
    return ["latest", "all", "installed", *apps.NAMES, *registered(), *table.releases, *builds]


def is_runtime_flag(word: str) -> bool:
    """Tell whether llama-server has this flag on any build."""
    return bool(FlagSet.of_any_build(current_table().timeline).forms(word))
