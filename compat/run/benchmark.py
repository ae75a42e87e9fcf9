"""Runs one cell of a benchmark to its end, and tells what became of it."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..diagnosis import recording
from ..diagnosis.runs import diagnose_text
from ..launch.flag_uses import read_uses
from ..results import Finding
from ..store.runs import Ending, Execution, Measurement, Observation
from ..util import process
from . import speeds
from .record import Transcript
from .server_client import LOOPBACK, RefusedError, ServerClient, free_port
from .supervisor import Contained

TIMED_OUT = "timed-out"
# They would put the server where it is not asked, or lock it.
_SERVING_FLAGS = ("--host", "--port", "--api-prefix", "--api-key-file", "--ssl-key-file", "--ssl-cert-file")
_WITHOUT_COMPLETIONS = ("--embedding", "--embeddings", "--rerank", "--reranking")
_OFFLINE_VARIABLES = ("LLAMA_OFFLINE", "LLAMA_ARG_OFFLINE")
_SECONDS_TO_END = 10
_CANNOT_START = 126  # as in a shell


class CellRun(NamedTuple):
    """What became of one cell."""

    observation: Observation
    execution: Execution
    cause: Finding | None = None
    """Why it failed, as its log tells. It is not stored."""
    prints: str | None = None
    """Without such a cause, the last that the program said."""


def run_bench(
    command: Sequence[str],
    *,
    time_limit: float | None,
    environment: Mapping[str, str],
    shows_log: bool = False,
) -> tuple[CellRun, str]:
    """Run llama-bench. Return the run, and what it printed on stdout."""
    attempt = _Attempt(command)
    try:
        with Contained(command, attempt.transcript.add, environment, shows_log=shows_log) as child:
            ending = child.wait(time_limit)
    except OSError as error:
        return attempt.not_started(error), ""
    output = attempt.transcript.stdout()
    attempt.measurements = speeds.of_bench(output)
    if ending is None:
        return attempt.failed(TIMED_OUT), output
    if ending.status == 0:
        return attempt.worked(ending), output
    return attempt.ended_early(ending), output


def run_server(command: Sequence[str], *, time_limit: float, environment: Mapping[str, str]) -> CellRun:
    """Start llama-server on a free loopback port, measure it, and stop it."""
    program, *words = command
    uses = [use for use in read_uses(words) if use.name not in _SERVING_FLAGS]
    port = free_port()
    command = [
        program,
        *(word for use in uses for word in use.words),
        "--host",
        LOOPBACK,
        "--port",
        str(port),
    ]
    attempt = _Attempt(command)
    client = ServerClient(port, deadline=time.monotonic() + time_limit)
    try:
        with Contained(command, attempt.transcript.add, environment) as child:
            try:
                client.wait_until_ready(child.is_running)
                if not any(use.name in _WITHOUT_COMPLETIONS for use in uses):
                    attempt.measurements = client.measure()
            except ConnectionError:
                child.wait(_SECONDS_TO_END)  # so that the exit status is its own
                raise
    except TimeoutError:
        return attempt.failed(TIMED_OUT)
    except RefusedError as error:
        return attempt.failed("request-refused", prints=str(error))
    except ConnectionError:
        return attempt.ended_early(child.ending)
    except OSError as error:
        return attempt.not_started(error)
    return attempt.worked(child.ending)


def plans_environment(*, offline: bool) -> dict[str, str]:
    """Return the user's variables without those that stand for flags, which the check has not seen."""
    kept = {
        name: value
        for name, value in process.users_environment().items()
        if name in _OFFLINE_VARIABLES or not name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY"))
    }
    return kept | dict.fromkeys(_OFFLINE_VARIABLES, "1") if offline else kept


class _Attempt:
    """A cell that is being run. Each method makes its `CellRun` for one way to end."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._started = time.monotonic()
        self.transcript = Transcript()
        self.measurements: Sequence[Measurement] = ()

    def worked(self, ending: Ending) -> CellRun:
        return self._run(Observation(outcome="worked", exit_status=ending.status))

    def failed(self, code: str, *, prints: str | None = None, status: int | None = None) -> CellRun:
        """For a failure that lies in how the cell was run, and says nothing of its launch."""
        observation = Observation(outcome="failed", code=code, exit_status=status, incidental=True)
        return self._run(observation)._replace(prints=prints)

    def not_started(self, error: OSError) -> CellRun:
        return self.failed("runtime-broken", prints=error.strerror, status=_CANNOT_START)

    def ended_early(self, ending: Ending) -> CellRun:
        log = self.transcript.text()
        run = self._run(Observation(outcome="unknown", exit_status=ending.status))
        observation = recording.of_command(ending, log, was_ready=False)
        if observation.outcome != "failed":
            return run
        run = run._replace(observation=observation._replace(code=observation.code or "cause-not-found"))
        if observation.code:
            findings = [finding for diagnosed in diagnose_text(log) for finding in diagnosed.result.findings]
            return run._replace(
                cause=next(item for item in reversed(findings) if item.code == observation.code)
            )
        with suppress(IndexError):
            return run._replace(prints=log.strip().splitlines()[-1][:300])
        return run

    def _run(self, observation: Observation) -> CellRun:
        seconds = round(time.monotonic() - self._started, 3)
        execution = Execution(command=self._command, seconds=seconds, measurements=self.measurements)
        return CellRun(observation=observation, execution=execution)
