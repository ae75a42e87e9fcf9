"""Diagnoses each run in a log's text, on the runtime that the log names."""

from collections.abc import Hashable
from functools import cache, partial
from typing import NamedTuple

from ..errors import InputError
from ..memory.amounts import Machine
from ..results import Result
from ..runtimes.resolver import RuntimeResolver, named_target
from ..table import apps
from ..table.capabilities import Runtime
from ..table.current import current_table, downstream
from ..table.target import Target
from ..table.upstream import UPSTREAM, SupportTable
from .logged_run import LoggedRun, logged_facts, read_runs
from .named_file import with_file_checked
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
            result = result_of(run, facts, target, table.timeline, table.advisories)
            results[gist] = with_file_checked(result, target, log_path, table)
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
        if name in apps.TARGETS:
            return Target(unknown)
        releases = downstream(name, table)
        if version:
            return apps.release_target(releases, version)
        return Target(unknown, timeline=releases.timeline)
    except InputError as error:
        return Target(unknown._replace(notes=(error.message,)))
