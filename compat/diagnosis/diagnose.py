"""`diagnose`: why did each start of a runtime in this log fail?"""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from .. import arguments
from ..arguments import PathArgument, RuntimeArgument, SizeArgument
from ..cells.report_builder import ReportBuilder
from ..errors import InputError
from ..memory.amounts import Machine
from ..memory.machine import machine
from ..results import Report, Result
from ..runtimes.resolver import RuntimeResolver, named_target
from ..sources.text_files import read_log
from ..table import apps
from ..table.apps import TARGETS
from ..table.backends import parse_backend
from ..table.capabilities import Runtime
from ..table.current import current_table, downstream
from ..table.target import Target
from ..table.upstream import UPSTREAM, SupportTable
from ..util.secrets import masked
from .logged_run import LoggedRun, logged_facts, read_runs
from .outcome import result_of
from .text import without_digits

_ANY_MACHINE = Machine()
_UNKNOWN_BUILD = Runtime(
    name=UPSTREAM,
    version="unknown",
    build=None,
    commit=None,
    notes=("The log does not say which build wrote it; name it with --runtime.",),
)

MAX_LOG = 32 << 20


class DiagnosedRun(NamedTuple):
    """One start of a runtime: what the log says, and what follows from that."""

    logged: LoggedRun
    result: Result


def diagnose_text(
    text: str,
    *,
    log_path: str = "-",
    runtime: str | None = None,
    hardware: Machine = _ANY_MACHINE,
    backend: str | None = None,
) -> list[DiagnosedRun]:
    """Diagnose every run in a log, in order. `runtime`, `hardware` and `backend` override what it says."""
    target = Target(_UNKNOWN_BUILD)
    if runtime is not None:
        target = RuntimeResolver().target(runtime)
    table = current_table()
    results: dict[Hashable, Result] = {}
    target_named = cache(partial(_logged_target, table=table))
    diagnosed = []
    for logged in read_runs(text):
        # A run that does not print its build is taken to have that of the run before it.
        if logged.runtime and runtime is None and logged.runtime != f"{target.runtime.name}:":
            target = target_named(logged.runtime)
        run = _overridden(logged, target, hardware, backend)
        # A service that keeps failing repeats its log, but for times and sizes.
        gist = (without_digits(run.text), run.file, run.launch, run.machine, target.runtime)
        if gist not in results:
            facts = logged_facts(run, log_path, table)
            results[gist] = result_of(run, facts, target, table.timeline, table.known_issues)
        diagnosed.append(DiagnosedRun(logged=logged, result=results[gist]))
    return diagnosed


def _overridden(run: LoggedRun, target: Target, hardware: Machine, backend: str | None) -> LoggedRun:
    """Put what the user says in the place of what the log says."""
    machine = Machine(ram=hardware.ram or run.machine.ram, vram=hardware.vram or run.machine.vram)
    launch = run.launch._replace(backend=backend or run.launch.backend or target.backend or hardware.backend)
    program = run.program
    if target.runtime.name != UPSTREAM:
        program = target.runtime.name
    return run._replace(machine=machine, launch=launch, program=program)


def _logged_target(text: str, table: SupportTable) -> Target:
    """The runtime that a log names: llama.cpp's version line, `NAME:VERSION`, or just `NAME:`.

    Only the support table is asked. `RuntimeResolver` would start a runtime on disk that has such a name.
    """
    name, colon, version = text.partition(":")
    unknown = _UNKNOWN_BUILD._replace(name=name) if colon else _UNKNOWN_BUILD
    try:
        if not colon:
            return named_target(text, table)
        if name in TARGETS:
            return Target(unknown)
        releases = downstream(name, table)
        if version:
            return apps.release_target(releases, version)
        return Target(unknown, timeline=releases.timeline)
    except InputError as error:
        return Target(unknown._replace(notes=(error.message,)))


def diagnose(
    log: PathArgument,
    runtime: RuntimeArgument | None = None,
    *,
    ram: SizeArgument | None = None,
    vram: SizeArgument | None = None,
    backend: str | None = None,
    database: PathArgument | None = None,
) -> Report:
    """Find the outcome of each run in a log file. Runs with the same outcome give one result.

    `runtime`, `ram`, `vram` and `backend` override what the log says. With a `database`, each run is
    recorded in it. Raises InputError if the log cannot be read.
    """
    path = arguments.file_path(log, "log")
    hardware = machine(arguments.size_text(ram, "ram"), arguments.size_text(vram, "vram"))
    if runtime is not None:
        runtime = arguments.runtime_name(runtime)
    backend = parse_backend(backend)
    text = read_log(path, MAX_LOG)
    runs = diagnose_text(text, log_path=path, runtime=runtime, hardware=hardware, backend=backend)
    if not runs:
        raise InputError("unreadable", "The log is empty.", "llama.cpp logs to stderr: add 2>&1.", path)

    warnings: tuple[str, ...] = ()
    database_path = arguments.database_path(database)
    if database_path:
        from .recording import record_log

        warnings = record_log(database_path, runs, log_path=path, runtime=runtime)

    by_outcome: dict[Hashable, Result] = {}
    for run in runs:
        by_outcome.setdefault(_outcome(run.result), run.result)
    results = masked(_without_cut_off_runs(list(by_outcome.values())))
    return Report(results=tuple(results), models=tuple(result.model for result in results), warnings=warnings)


def diagnose_all(
    logs: Sequence[str],
    runtime: str | None,
    *,
    ram: str | None,
    vram: str | None,
    backend: str | None,
    database: Path | None,
) -> Report:
    """Diagnose logs in order. Of several, one that cannot be read goes into the report's `errors`."""
    report = ReportBuilder()
    for log in logs:
        try:
            diagnosis = diagnose(log, runtime, ram=ram, vram=vram, backend=backend, database=database)
        except InputError as error:
            if len(logs) == 1:
                raise
            report.errors.append(error)
            continue
        for result in diagnosis.results:
            report.add_model(result.model, [result])
        for warning in diagnosis.warnings:
            report.warn(warning)
    return report.build(bytes_read=0)


def _outcome(result: Result) -> Hashable:
    causes = tuple((finding.code, finding.subjects) for finding in result.findings if finding.blocks)
    return causes, result.runtime.version, result.model.ref, result.args


def _without_cut_off_runs(results: list[Result]) -> list[Result]:
    """Drop the runs whose log ends before it shows anything, unless there are no others."""
    informative = [result for result in results if not _shows_nothing(result)]
    return informative or results[-1:]


def _shows_nothing(result: Result) -> bool:
    return any(finding.code == "cause-not-found" and not finding.prints for finding in result.findings)
