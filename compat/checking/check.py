"""`check`: will these models load on these runtimes?"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from .. import arguments
from ..arguments import FlagsArgument, PathArgument, RuntimeArgument, SizeArgument
from ..cells.launches import Options
from ..cells.session import Session
from ..errors import InputError
from ..launch.path_maps import parse_maps
from ..launch_files.formats import describes_launches
from ..results import Report, Result
from ..runtimes import registry
from ..util.concurrency import Progress
from ..util.formatting import format_list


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
    ignore: str | Iterable[str] = (),
    no_models: bool = False,
    map: Mapping[str, PathArgument] | Iterable[str] = (),
    database: PathArgument | None = None,
    offline: bool = False,
    exact: bool = True,
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Check every model that `ref` names on every runtime. Each may be one or several.

    A `ref` may be a launch file, or `-hf OWNER/REPO[:QUANT]`. Without `runtime`, a launch file's entries are
    checked on their own runtimes, and all else on `default_runtime`, $GGUFCHECK_RUNTIME, the runtimes
    that are installed, or failing all these the latest build.

    With `upgrade_to`, each launch is checked on that runtime too, and the report's `comparisons` tell what
    changes. A `ref` may then be a plan, and the latest build is no default.

    `flags` are llama-server's, as a list of words. The other values are written as on the command line.
    `source` is the repo or folder of the model that they were converted from, or "auto".
    `requests` are what each launch must serve: kinds such as "tools", or files with a request's body.
    With `no_models`, launch files and flags are judged, and no model is read. `map` has paths that launch
    files name, each with the folder or hf: repo from which to read them; or FROM=TO texts.
    `ignore` has the ids of advisories to leave out. Nothing is stored unless a `database` is given.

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
        no_models=no_models,
    )
    if mmproj is not None:
        options = options._replace(mmproj=arguments.path_text(mmproj, "mmproj"))
    if default_runtime is None:
        default_runtime = registry.chosen_runtime()
    if default_runtime is not None:
        options = options._replace(default_runtime=arguments.runtime_name(default_runtime))
    if upgrade_to is not None:
        upgrade_to = arguments.runtime_name(upgrade_to)
    session = Session(
        arguments.database_path(database),
        offline=offline,
        exact=exact,
        progress=progress,
        maps=parse_maps(map),
        typed={*refs, *words, *filter(None, [options.mmproj])},
    )

    with session, session.report.collecting_errors():
        session.checker.ignore(arguments.advisory_ids(ignore))
        options = options.with_requests(needed)
        if source is not None:
            session.compare_with(arguments.path_text(source, "source"))
        if upgrade_to is None:
            _check(session, refs, runtimes, words, options)
        else:
            from .upgrade import Upgrade

            Upgrade(session, options, flags=words, runtimes=runtimes, new_runtime=upgrade_to).compare(refs)
    report = session.build_report()
    if upgrade_to is None and ("all" in runtimes if runtimes else options.default_runtime == "all"):
        report = _without_unjudged(report, session, named=[name for name in runtimes if name != "all"])
    return report.settled(keep_going)


def _default_runtimes(session: Session, chosen: str | None) -> list[str]:
    """The default runtimes. One that was found but cannot be used is an error only if there is no other."""
    names = registry.default_runtimes(chosen)
    faults = {}
    for name in () if chosen else filter(registry.is_on_disk, names):
        try:
            session.runtimes.resolve(name)
        except InputError as error:
            faults[name] = f"{name} was found on this machine, but cannot be used. {error.message}"
    if len(faults) == len(names):
        raise InputError("unknown-runtime", " ".join(faults.values()), "Name a runtime, as in -r latest.")
    for fault in faults.values():
        session.report.warn(fault)
    return [name for name in names if name not in faults]


def _without_unjudged(report: Report, session: Session, named: Iterable[str]) -> Report:
    """Set aside each `unknown` that only `all` asked for, if another runtime could judge that launch."""
    if report.verdict in ("ok", "warns"):
        return report
    judged = {(result.entry, result.model.ref) for result in report.results if result.verdict != "unknown"}
    wanted = [session.runtimes.target(name).runtime for name in session.runtime_names(named)]

    def is_set_aside(result: Result) -> bool:
        is_wanted = any(result.runtime._replace(notes=own.notes) == own for own in wanted)
        return result.verdict == "unknown" and not is_wanted and (result.entry, result.model.ref) in judged

    results = tuple(result._replace(is_set_aside=is_set_aside(result)) for result in report.results)
    names = dict.fromkeys(result.runtime_name for result in results if result.is_set_aside)
    if not names:
        return report
    note = f"Not judged, and left out of the exit status: {format_list(names, shown=len(names))}."
    return replace(report, results=results, notes=(*report.notes, f"{note} Name one with -r to see why."))


def _check(
    session: Session, refs: Sequence[str], runtimes: Sequence[str], flags: Sequence[str], options: Options
) -> None:
    # A local file's cached result needs no support table, so its runtimes are resolved on first use.
    # For any other reference, a mistyped runtime should not cost a download.
    only_files = all(map(os.path.isfile, refs))
    for are_launches, group in groupby(refs, key=describes_launches):
        names = []
        if runtimes or not are_launches:
            given = runtimes or _default_runtimes(session, options.default_runtime)
            names = session.runtime_names(given, validate=False)
            if are_launches or not only_files or any(map(registry.is_on_disk, names)):
                names = session.runtime_names(names)
            if not names:
                return
        if are_launches or options.no_models:
            from ..cells.entries import EntryCells
            from ..cells.entry_finder import EntryFinder

            options.validate()
            finder = EntryFinder(session)
            entries = [entry for ref in group for entry in finder.of_reference(ref, flags)]
            EntryCells(session, options).check(entries, names or None)
        else:
            subjects = session.subjects(group, names, flags, options)
            if not only_files:
                session.checker.warm_up()
                session.loader.while_downloading = session.checker.load_rules
            session.check(subjects)
