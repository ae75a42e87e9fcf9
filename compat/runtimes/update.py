"""Updates the support table, and registers the user's own runtimes."""

import hashlib
import os
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError
from ..launch.launch import Launch
from ..table import apps, queries
from ..table.capabilities import Runtime
from ..table.current import load_downstream, load_table
from ..table.profiles import downstream_names, profile_of
from ..table.upstream import UPSTREAM, DownstreamExtent, Extent, RegisteredRuntime, resolve
from ..util import files
from ..util.concurrency import Progress, no_progress
from ..util.formatting import format_list, quote
from ..util.log import get_logger
from . import registry, resolver
from .questions import extent, registered_extent
from .registry import refuse_empty, registered

if TYPE_CHECKING:
    from ..mining import Repository

_log = get_logger(__name__)


class Updates(NamedTuple):
    """The runtimes that were updated, and an error for each that was not."""

    done: list[Extent]
    errors: list[InputError]


def _open(source: str) -> "Repository":
    from ..mining import Repository

    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    return Repository.open(source, files.cache_folder() / "git" / digest)


def update_table(
    sources: Mapping[str, str | None] | None = None,
    *,
    snapshots: Mapping[int, Path] | None = None,
    output: Path | None = None,
    rebuild: bool = False,
    progress: Progress | None = None,
    summary: Path | None = None,
) -> Updates:
    """Mine what the support table lacks, or with `rebuild` everything.

    `sources` maps runtimes (by default, all) to a git URL or checkout, or to None for the usual one.
    Each runtime's folder is replaced whole or not at all, and one that fails does not stop the others.
    The file `summary` gets the names whose support began or ended, in Markdown.
    """
    chosen = _choose_sources(sources, registered())
    updater = _Updater(
        folder=output or files.updated_tables(),
        open_upstream=cache(partial(_open, chosen.get(UPSTREAM) or profile_of(UPSTREAM).source)),
        snapshots=snapshots or {},
        rebuild=rebuild,
        progress=progress or no_progress,
    )
    before = {}
    if summary:
        before = updater.states()
    updates = Updates(done=[], errors=[])
    for name, source in chosen.items():
        try:
            updates.done.append(updater.update(name, source))
        except InputError as error:
            updates.errors.append(error.about(name))
        except Exception as error:  # a reader can fail in any way on source that it has never seen
            _log.info("%s", traceback.format_exc())
            updates.errors.append(_crash(error).about(name))
    if summary:
        _write_summary(summary, queries.news_as_markdown(before, updater.states()), updates.errors)
    return updates


@dataclass(frozen=True, kw_only=True)
class _Updater:
    """Updates the runtimes' tables in one folder."""

    folder: Path
    open_upstream: Callable[[], "Repository"]
    snapshots: Mapping[int, Path]
    rebuild: bool
    progress: Progress

    def update(self, name: str, source: str | None) -> Extent:
        """Update one runtime, from its usual source if none is given."""
        if name == UPSTREAM:
            return self._update_upstream()
        entry = registered().get(name)
        if entry:
            add_runtime(name, source or entry.get("url") or entry["path"])
            return registered_extent(name, registered()[name])
        return self._update_downstream(name, source)

    def states(self) -> dict[str, queries.State]:
        """The present state of each runtime's table."""
        table = load_table(self.folder)
        states = {UPSTREAM: queries.state_of(table.timeline)}
        for name in downstream_names():
            states[name] = queries.state_of(load_downstream(name, self.folder, table).timeline)
        return states

    def _update_upstream(self) -> Extent:
        from ..mining import update
        from ..mining.review.known_models import wrong_verdicts

        base = None
        if not self.rebuild:
            base = load_table(self.folder)
        output = self.folder / UPSTREAM
        repository = self.open_upstream()
        return extent(update(base, repository, self.snapshots, output, self.progress, wrong_verdicts))

    def _open_upstream_too(self) -> "Repository":
        """llama.cpp's repository, for a runtime that patches or copies it."""
        try:
            return self.open_upstream()
        except InputError as error:
            message = f"Its new releases need llama.cpp's sources too. {error.message}"
            raise InputError(error.code, message, "Name a clone as well: llama.cpp=FOLDER.") from error

    def _update_downstream(self, name: str, source: str | None) -> Extent:
        from ..mining import update_downstream

        table = load_table(self.folder)
        base = None
        if not self.rebuild:
            base = load_downstream(name, self.folder, table)
        repositories = partial(_open, source or profile_of(name).source), self._open_upstream_too
        update_downstream(name, base, table, repositories, self.folder / name, self.progress)
        return DownstreamExtent(name=name, releases=load_downstream(name, self.folder, table).releases)


def _crash(error: Exception) -> InputError:
    message = f"The miner stopped on {type(error).__name__}: {quote(str(error))}."
    fix = "This runtime's table is unchanged. Update ggufcheck, or report the output of --verbose."
    return InputError("update-failed", message, fix)


def _write_summary(file: Path, changes: str, errors: list[InputError]) -> None:
    """Write the summary. If that fails, it adds an error, since the update itself stands."""
    failures = [f"\nNot updated: {error}\n" for error in errors]
    try:
        file.write_text("".join([changes, *failures]), "utf-8")
    except OSError as error:
        errors.append(
            InputError("update-failed", f"The summary cannot be written to {file}: {error.strerror}.")
        )


def _choose_sources(
    sources: Mapping[str, str | None] | None, own: Mapping[str, RegisteredRuntime]
) -> Mapping[str, str | None]:
    """Validate the runtimes to update, and put llama.cpp first, since the others build on it."""
    if not sources:
        forks = [name for name, entry in own.items() if "url" in entry]
        return dict.fromkeys((UPSTREAM, *downstream_names(), *forks))
    known = (UPSTREAM, *downstream_names(), *own)
    for name, source in sources.items():
        refuse_empty(name)
        if source is not None:
            refuse_empty(source, "runtime or source to update from")
        if name not in known:
            fix = f"There are {format_list(known, 20)}."
            raise InputError("unknown-runtime", f"There is no runtime {name} to update.", fix)
    if UPSTREAM in sources:
        return {UPSTREAM: sources[UPSTREAM], **sources}
    return sources


def add_runtime(name: str, source: str) -> Runtime:
    """Register a program, library, folder or source tree; or a git URL, whose sources are copied."""
    from ..mining import copy_sources

    refuse_empty(name)
    refuse_empty(source, "runtime's path or URL")
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,63}", name) or _is_taken(name):
        fix = "Choose a word that names no other runtime."
        raise InputError("unknown-runtime", f"{name} cannot be a runtime's name.", fix)
    registered()  # a damaged list is reported before any slow work

    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (never raises)
    entry = RegisteredRuntime(path=str(path))
    if not path.exists() and ("://" in source or "@" in source):
        path = files.registry_file().with_name("forks") / name
        copy_sources(_open(source), path)
        entry = RegisteredRuntime(path=str(path), url=source)
    factory = resolver.resolve_runtime(str(path), load_table(files.updated_tables()))
    runtime = factory(None, Launch()).runtime
    registry.save({**registered(), name: entry})
    return runtime


def remove_runtime(name: str) -> None:
    """Forget a registered runtime."""
    own = registered()
    if name not in own:
        refuse_empty(name)
        fix = "`ggufcheck runtimes list` has them."
        raise InputError("unknown-runtime", f"No runtime is registered as {name}.", fix)
    del own[name]
    registry.save(own)


def _is_taken(name: str) -> bool:
    try:
        resolve(name, load_table(files.updated_tables()))
    except InputError:
        return name in ("all", "installed", UPSTREAM) or apps.split(name) is not None
    return True
