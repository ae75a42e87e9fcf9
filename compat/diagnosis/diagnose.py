"""`diagnose`: why did each start of a runtime in this log fail?"""

from collections.abc import Hashable, Sequence
from pathlib import Path

from .. import arguments
from ..arguments import PathArgument, RuntimeArgument, SizeArgument
from ..cells.report_builder import ReportBuilder
from ..errors import InputError
from ..memory.machine import machine
from ..results import Report, Result
from ..sources.text_files import read_log
from ..table.backends import parse_backend
from ..util.secrets import masked
from .runs import diagnose_text

MAX_LOG = 32 << 20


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
