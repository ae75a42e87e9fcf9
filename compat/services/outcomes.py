"""Decides whether a run worked, from its log and from how it ended."""

import re

from ..model import Finding
from ..model.runs import Ending, Observation
from ..parsing.settings import incidental_flags
from .log_diagnoser import DiagnosedRun, diagnose_text

_KILLED = 137  # SIGKILL, which an operator sends as well as a system that is out of memory
_CANNOT_LISTEN = re.compile(r"(?i)couldn't bind|address already in use|port is already allocated")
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
