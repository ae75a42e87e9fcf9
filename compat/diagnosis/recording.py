"""Decides whether a run worked, from its log and from how it ended, and stores the runs that a log shows."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..cells.checker import Cell
from ..cells.history import upstream_build
from ..cells.launches import Options
from ..cells.session import Session
from ..errors import InputError
from ..header.facts import Summary
from ..launch.settings import incidental_flags, settings_of
from ..results import Finding
from ..store import runs
from ..store.packing import fingerprint
from ..store.runs import Ending, Observation, Prediction
from ..util.formatting import command_line
from ..util.secrets import mask_secrets
from .named_file import NETWORK_PATH
from .runs import DiagnosedRun, diagnose_text

_KILLED = 137  # SIGKILL, which an operator sends as well as a system that is out of memory
_CANNOT_LISTEN = re.compile(r"(?i)couldn't bind|address already in use|port is already allocated")
_DIGIT = re.compile(r"\d")
_REFUSED_FLAG = re.compile(r'(?:invalid|unknown|handling) argument:? "?(?P<flag>-[\w-]+)')


def of_log(run: DiagnosedRun) -> Observation:
    """What a log alone shows."""
    if run.result.loads:
        return Observation(outcome="worked")
    cause = _cause(run)
    if cause:
        return Observation(outcome="failed", code=cause.code, incidental=_is_incidental(run.logged.text))
    return Observation(outcome="unknown")


def of_command(ending: Ending, log: str, *, was_ready: bool) -> Observation:
    """What a command's output and its ending show together."""
    ended_well = ending.was_stopped or ending.status == 0
    if was_ready and ended_well:
        return Observation(outcome="worked", exit_status=ending.status)

    failure = Observation(outcome="failed", exit_status=ending.status, incidental=_is_incidental(log))
    causes = [cause for cause in map(_cause, diagnose_text(log)) if cause]
    if ended_well:  # a cause that is only inferred would explain why the log stops, which is known
        causes = [cause for cause in causes if cause.prints]
    if causes:
        return failure._replace(code=causes[-1].code)
    if ending.was_stopped or (was_ready and ending.status == _KILLED):
        return Observation(outcome="unknown", exit_status=ending.status)
    if ending.status == 0:
        return Observation(outcome="worked", exit_status=ending.status)
    return failure


def _cause(run: DiagnosedRun) -> Finding | None:
    if run.result.verdict == "fails":
        return run.result.deciding_finding
    return None


def _is_incidental(log: str) -> bool:
    """Tell whether a failure lies in a flag that is no part of the launch's settings, such as the port."""
    refused = _REFUSED_FLAG.search(log)
    if refused and refused["flag"] in incidental_flags():
        return True
    return _CANNOT_LISTEN.search(log) is not None


def record_log(
    database: Path, diagnosed: Sequence[DiagnosedRun], *, log_path: str, runtime: str | None
) -> tuple[str, ...]:
    """Store each run that the database does not have yet, and return any warnings.

    `runtime` is the one that the user named, if any.
    """
    with Session(database, offline=True) as session:
        for run in _without_repeats(diagnosed):
            # The 1 is part of the digests that earlier releases stored.
            digest = fingerprint(run.logged.text, 1, run.result.runtime_name)
            prediction = _checked(session, run, Path(log_path), runtime) or _unchecked(run)
            session.cache.write(
                partial(
                    runs.save,
                    digest=digest,
                    prediction=prediction,
                    observation=of_log(run),
                    on_conflict="IGNORE",
                )
            )
    return session.build_report().warnings


def _without_repeats(diagnosed: Sequence[DiagnosedRun]) -> list[DiagnosedRun]:
    """Keep the last copy of each start, in order.

    Starts of one launch differ only in their numbers, such as times and process ids. A copy has no numbers
    of its own, though it may have gained the lines that stand between it and the next.
    """
    kept = []
    seen: defaultdict[Hashable, list[set[str]]] = defaultdict(list)
    for run in reversed(diagnosed):
        lines = set(filter(_DIGIT.search, run.logged.text.split("\n")))
        result = run.result
        alike = seen[run.logged.file, result.runtime_name, result.args, result.deciding_finding]
        if not any(lines <= other or other <= lines for other in alike):
            alike.append(lines)
            kept.append(run)
    return kept[::-1]


def _checked(session: Session, run: DiagnosedRun, log: Path, runtime: str | None) -> Prediction | None:
    """Check the logged launch. None unless its runtime is known, and its file is still on this machine."""
    file = _logged_file(run, log) if _is_safe_to_check(run, runtime) else None
    if file is None:
        return None
    with suppress(InputError):
        model = session.loader.open(session.loader.locate(file).files[0])
        if not _agrees(model.summary, logged=run.result.model):
            return None
        config = session.launches.resolve(run.result.args, Options(backend=run.result.backend))
        config = config._replace(launch=config.launch._replace(as_typed=False))
        predictions = session.history.watch()
        session.checker.check([Cell(model=model, runtime=runtime or _build_name(run), config=config)])
        return next(iter(predictions), None)
    return None


def _is_safe_to_check(run: DiagnosedRun, runtime: str | None) -> bool:
    """Whether a logged launch can be checked without starting, or waiting on, anything that the log names."""
    logged = run.logged
    launch = logged.launch
    is_in_table = (run.result.runtime.build or 0) > 1  # any other runtime's name is looked for on disk
    if (runtime is None and not is_in_table) or logged.has_own_patterns or launch.draft_repo:
        return False
    named = (launch.mmproj, launch.draft, launch.template_file, *launch.adapters, *launch.control_vectors)
    files = [file for file in named if file]
    if any(map(NETWORK_PATH.match, (logged.file or "", *launch.flags, *files))):
        return False
    return all(map(os.path.isfile, files))


def _build_name(run: DiagnosedRun) -> str:
    build = upstream_build(run.result)
    if build:
        return f"b{build}"
    runtime = run.result.runtime
    return f"{runtime.name}:{runtime.version}"


def _logged_file(run: DiagnosedRun, log: Path) -> Path | None:
    """Find the model beside the log or in the current folder, unless it was written after the log."""
    if not run.logged.file:
        return None
    for folder in (log.parent, Path()):
        file = folder / run.logged.file
        with suppress(OSError, ValueError):
            is_newer = log.is_file() and file.stat().st_mtime > log.stat().st_mtime
            if file.is_file() and not is_newer:
                return file
    return None


def _agrees(summary: Summary, *, logged: Summary) -> bool:
    """Tell whether a file has the architecture and the number of tensors that the log prints, if it does."""
    has_architecture = logged.architecture in (None, summary.architecture)
    return has_architecture and logged.tensor_count in (0, summary.tensor_count)


def _unchecked(run: DiagnosedRun) -> Prediction:
    result = run.result
    flags = command_line(mask_secrets(result.args))
    return Prediction(
        origin=result.model.ref,
        runtime=result.runtime_name,
        flags=flags,
        settings=settings_of(flags),
        program="",
        predicted=None,
        build=upstream_build(result),
        backend=result.backend,
    )
