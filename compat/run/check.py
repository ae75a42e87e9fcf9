"""`run`: will this command line load its model?"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..arguments import advisory_ids
from ..cells.entries import EntryCells
from ..cells.entry_finder import EntryFinder, read_settings
from ..cells.launches import Options
from ..cells.session import Session
from ..errors import CORRUPT_FILE_CODES, MISSING_FILE_CODES, InputError
from ..launch.command import Command
from ..launch.parse import parse_command
from ..launch_files.scripts import only_launch
from ..results import Report
from ..sources import caches
from ..sources.locate import HubAccess
from ..store.runs import Prediction
from ..util.concurrency import Progress

_MAX_RATE_LIMIT_WAIT = 10  # seconds; it is short because the user's command is waiting
_MAX_LOCK_WAIT = 0.5  # likewise, for a database that another process is writing
_CERTAIN_FAILURES = ("cannot-load", "no-such-quant", "no-gguf")
_CACHE_VARIABLES = ("LLAMA_CACHE", "HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME")
_TOLERATED_CODES = {
    "unknown": MISSING_FILE_CODES,  # it may be a wrapper, whose paths are those of a container
    "koboldcpp": frozenset({"not-gguf"}),  # it reads the formats before GGUF too
}
"""By the kind of program, the errors that do not show that it will fail."""


class CheckedCommand(NamedTuple):
    """The check of a command: for the user, and for the record of its run."""

    report: Report
    predictions: Sequence[Prediction] = ()


def loads_nothing(command: Sequence[str]) -> bool:
    """Tell whether the command runs no model, as when it only prints its help."""
    with suppress(InputError):
        return read_command(command).kind == "utility"
    return False


def check_command(
    command: Sequence[str],
    runtime: str | None,
    *,
    requests: Sequence[str] = (),
    ram: str | None = None,
    vram: str | None = None,
    unified: str | None = None,
    backend: str | None = None,
    ignore: Sequence[str] = (),
    database: Path | None = None,
    offline: bool = False,
    progress: Progress | None = None,
) -> CheckedCommand:
    """Check what a command would load, on `runtime` or else on the command's own program or image.

    What could not be checked is in the report's `errors`. Only a bad `runtime` or option raises.
    """
    try:
        call = read_command(command)
    except InputError as error:
        return CheckedCommand(report=Report(errors=(error,)))
    must_download = _must_download(call)
    hub = HubAccess(
        endpoint=call.environment.get("MODEL_ENDPOINT") or call.environment.get("HF_ENDPOINT"),
        token=call.token or call.environment.get("HF_TOKEN"),
        uses_saved_token=not must_download,
        max_rate_limit_wait=_MAX_RATE_LIMIT_WAIT,
        offline=offline or call.offline,
    )
    options = Options(ram=ram, vram=vram, unified=unified, backend=backend).with_requests(requests)
    with Session(database, progress=progress, hub=hub, lock_wait=_MAX_LOCK_WAIT) as session:
        session.checker.ignore(advisory_ids(ignore))
        predictions = session.history.watch()
        # Mistakes in ggufcheck's own options stop the command, so these two may raise.
        own = runtime or shutil.which(call.program) or "latest"
        session.launches.resolve((), options, runtimes=[own])
        if runtime:
            session.runtimes.resolve(runtime)
        cells = EntryCells(session, options)
        try:
            entries = EntryFinder(session).of_command(call) or cells.with_configured_model(call, own)
            if not entries and not session.report.errors:
                raise InputError("no-model", "The command names no model with -m, -hf or a URL.")
            cells.check(entries, [runtime] if runtime else None)
        except InputError as error:
            session.report.errors.append(error)
        except Exception as error:  # a bug of ours must not keep a good command from starting
            bug = InputError("internal", f"ggufcheck itself failed: {error!r}.", "Please report it.")
            session.report.errors.append(bug)
    report = session.build_report()
    if call.models and not cells.repo_presets:  # a router starts without the models that it cannot read
        errors = tuple(_mark_if_fatal(error, call, must_download) for error in report.errors)
        report = replace(report, errors=errors)
    return CheckedCommand(report=report, predictions=predictions)


def will_fail(report: Report) -> bool:
    """Whether the report of `check_command` shows that the command cannot work.

    A router or llama-swap is of use for as long as one of its models may be.
    """
    if any(result.entry for result in report.results):
        return not report.errors and all(result.verdict == "fails" for result in report.results)
    return report.verdict == "fails" or any(error.code in _CERTAIN_FAILURES for error in report.errors)


def read_command(command: Sequence[str]) -> Command:
    """Read a command as it would run in this process's environment."""
    call = parse_command(Command(words=tuple(command), environment=os.environ), read_settings)
    return only_launch(call, read_settings)


def _must_download(call: Command) -> bool:
    """Whether the program has to fetch its repos, with no token but that of --hf-token or HF_TOKEN."""
    repos = [model.repo for model in call.models if model.repo]
    if not repos or call.files.mounts or call.kind == "unknown":  # its cache may be anywhere
        return False
    if call.image:
        return True
    has_own_cache = any(call.environment.get(name) != os.environ.get(name) for name in _CACHE_VARIABLES)
    return not has_own_cache and not any(map(caches.has_repo, repos))


def _mark_if_fatal(error: InputError, call: Command, must_download: bool) -> InputError:
    """Give the code `cannot-load` to an error that will stop the program too."""
    if must_download and error.code == "gated":
        fix = error.fix
        if not call.token and not call.environment.get("HF_TOKEN"):
            fix = "Accept its terms, and set HF_TOKEN. llama.cpp does not read the token of `hf auth login`."
        return InputError("cannot-load", error.message, fix, error.ref)
    fatal = CORRUPT_FILE_CODES - {"unsupported-gguf-version"}  # a newer build may read a newer version
    is_local = Path(error.ref or "").is_absolute()
    if is_local:
        fatal |= MISSING_FILE_CODES
    tolerated = _TOLERATED_CODES.get(call.kind, frozenset())
    if error.code in fatal - tolerated:
        return InputError("cannot-load", error.message, error.fix, error.ref)
    return error
