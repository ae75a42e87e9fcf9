"""`check`: will these models load on these runtimes?"""

import os
from collections.abc import Iterable, Sequence
from itertools import groupby

from .. import arguments
from ..arguments import FlagsArgument, PathArgument, RuntimeArgument, SizeArgument
from ..cells.launches import Options
from ..cells.session import Session
from ..launch_files.formats import describes_launches
from ..results import Report
from ..util.concurrency import Progress


def check(
    ref: PathArgument | Iterable[PathArgument],
    runtime: RuntimeArgument | Iterable[RuntimeArgument] | None = None,
    *,
    default_runtime: RuntimeArgument | None = None,
    upgrade_to: RuntimeArgument | None = None,
    flags: FlagsArgument = (),
    mmproj: PathArgument | None = None,
    source: PathArgument | None = None,
    requests: PathArgument | Iterable[PathArgument] = (),
    ram: SizeArgument | None = None,
    vram: SizeArgument | Iterable[SizeArgument] | None = None,
    unified: SizeArgument | None = None,
    backend: str | None = None,
    database: PathArgument | None = None,
    offline: bool = False,
    exact: bool = True,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check every model that `ref` names on every runtime. Each may be one or several.

    A `ref` may be a launch file, or `-hf OWNER/REPO[:QUANT]`. Without `runtime`, a launch file's entries are
    checked on their own runtimes, and all else on `default_runtime`, or else on the latest build.

    With `upgrade_to`, each launch is checked on that runtime too, and the report's `comparisons` tell what
    changes. A `ref` may then be a plan, and the latest build is no default.

    `flags` are llama-server's, as a list of words. The other values are written as on the command line.
    `source` is the repo or folder of the model that they were converted from, or "auto".
    `requests` are what each launch must serve: kinds such as "tools", or files with a request's body.
    Nothing is stored unless a `database` is given.

    Raises InputError if something cannot be checked. With `keep_going`, the error goes into the report's
    `errors` instead.
    """
    refs = arguments.references(ref)
    runtimes = [] if runtime is None else arguments.runtime_names(runtime)
    words = arguments.flag_words(flags)
    needed = arguments.request_words(requests)
    options = Options(
        ram=arguments.size_text(ram, "ram"),
        vram=arguments.size_text(vram, "vram"),
        unified=arguments.size_text(unified, "unified"),
        backend=backend,
    )
    if mmproj is not None:
        options = options._replace(mmproj=arguments.path_text(mmproj, "mmproj"))
    if default_runtime is not None:
        options = options._replace(default_runtime=arguments.runtime_name(default_runtime))
    if upgrade_to is not None:
        upgrade_to = arguments.runtime_name(upgrade_to)
    session = Session(
        arguments.database_path(database),
        offline=offline,
        exact=exact,
        progress=progress,
        typed={*refs, *words, *filter(None, [options.mmproj])},
    )

    with session, session.report.collecting_errors():
        options = options.with_requests(needed)
        if source is not None:
            session.compare_with(arguments.path_text(source, "source"))
        if upgrade_to is None:
            _check(session, refs, runtimes, words, options)
        else:
            from .upgrade import Upgrade

            Upgrade(session, options, flags=words, runtimes=runtimes, new_runtime=upgrade_to).compare(refs)
    return session.build_report().settled(keep_going)


def _check(
    session: Session, refs: Sequence[str], runtimes: Sequence[str], flags: Sequence[str], options: Options
) -> None:
    # A local file's cached result needs no support table, so its runtimes are resolved on first use.
    # For any other reference, a mistyped runtime should not cost a download.
    only_files = all(map(os.path.isfile, refs))
    names = session.runtime_names(runtimes or [options.default_runtime or "latest"], validate=not only_files)
    for are_launches, group in groupby(refs if names else (), key=describes_launches):
        if are_launches:
            from ..cells.entries import EntryCells
            from ..cells.entry_finder import EntryFinder

            options.validate()
            finder = EntryFinder(session)
            entries = [entry for ref in group for entry in finder.of_reference(ref, flags)]
            replacements = session.runtime_names(names) if runtimes else None
            EntryCells(session, options).check(entries, replacements)
        else:
            subjects = session.subjects(group, names, flags, options)
            if not only_files:
                session.checker.warm_up()
                session.loader.while_downloading = session.checker.load_rules
            session.check(subjects)
