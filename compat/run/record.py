"""`run --record`: keeps a command's output, and stores the outcome with the launches that it belongs to."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import Lock

from ..diagnosis import recording
from ..diagnosis.marks import shows_ready
from ..errors import InputError
from ..launch.command import Command, FileView, ModelArgument, is_url, local_path
from ..launch.settings import settings_of
from ..results import Report
from ..sources.references import format_ref
from ..sources.text_files import decode_leniently
from ..store import runs
from ..store.access import CHECK_LOCK_WAIT, StoreError
from ..store.database import Database
from ..store.runs import Ending, Observation, Prediction
from ..util.concurrency import BackgroundTask
from ..util.formatting import command_line
from ..util.secrets import mask_secrets
from .check import CheckedCommand, read_command, will_fail

_START_BYTES = 1 << 20  # for the loading of the model
_END_BYTES = 1 << 18  # for whatever ended the run
_LONGEST_LINE = 1 << 16


class Transcript:
    """The start and the end of a command's output, however long that is. Threads may share one."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._unfinished_lines: defaultdict[int, bytes] = defaultdict(bytes)
        self._lock = Lock()
        self.shows_ready = False
        """Whether any of the output has said that the model is loaded."""

    def add(self, stream: int, chunk: bytes) -> None:
        """Add output of the stream with this descriptor. The lines of two streams are never mixed up."""
        with self._lock:
            output = self._unfinished_lines[stream] + chunk
            if not self.shows_ready:
                self.shows_ready = shows_ready(output.decode("utf-8", "replace"))
            lines_end = output.rfind(b"\n") + 1
            if len(output) - lines_end > _LONGEST_LINE:
                lines_end = len(output)
            self._unfinished_lines[stream] = output[lines_end:]
            self._keep(output[:lines_end])

    def text(self) -> str:
        """The output that was kept, as a log."""
        with self._lock:
            return decode_leniently(b"\n".join([self._start + self._end, *self._unfinished_lines.values()]))

    def _keep(self, lines: bytes) -> None:
        if len(self._start) < _START_BYTES:
            self._start += lines
        else:
            self._end += lines
            del self._end[:-_END_BYTES]


class RunRecorder:
    """Records one command, with a run for each of its launches. A database's fault costs only a warning.

    Unless `is_attributable`, the command's outcome says nothing of its launches, and theirs is unknown.
    """

    def __init__(self, database: Path, predictions: Sequence[Prediction], *, is_attributable: bool) -> None:
        self._database = database
        self._predictions = {uuid.uuid4().hex: prediction for prediction in predictions}
        self._is_attributable = is_attributable
        self._transcript = Transcript()
        self._saving_ready: BackgroundTask[list[str]] | None = None
        self._lock = Lock()

    def add_output(self, stream: int, chunk: bytes) -> None:
        """Take note of the command's output. It never waits for the database.

        A run is stored as soon as it is ready, since a server may go on for weeks.
        """
        self._transcript.add(stream, chunk)
        with self._lock:
            if self._transcript.shows_ready and self._is_one_launch and not self._saving_ready:
                self._saving_ready = BackgroundTask(partial(self._save, Observation(outcome="worked")))

    def skip(self) -> list[str]:
        """Record that the command was not started, and return any warnings."""
        return self._save(Observation(outcome="skipped"))

    def finish(self, ending: Ending) -> list[str]:
        """Record how the command ended, and return any warnings."""
        if self._saving_ready:
            self._saving_ready.result()
        observation = recording.of_command(
            ending, self._transcript.text(), was_ready=self._transcript.shows_ready
        )
        # The output of llama-bench does not tell which of its launches failed.
        ran_all = self._is_attributable and observation.outcome == "worked" and not ending.was_stopped
        if not self._is_one_launch and not ran_all:
            observation = observation._replace(outcome="unknown")
        return self._save(observation)

    @property
    def _is_one_launch(self) -> bool:
        return len(self._predictions) == 1 and self._is_attributable

    def _save(self, observation: Observation) -> list[str]:
        database = Database(self._database, lock_wait=CHECK_LOCK_WAIT)
        try:
            with closing(database), database.transaction() as transaction:
                for digest, prediction in self._predictions.items():
                    runs.save(transaction, digest, prediction, observation, on_conflict="REPLACE")
        except StoreError as error:
            return [f"The outcome was not recorded in {error.ref}: {error.cause}. {error.fix}"]
        return []


def recorder(
    command: Sequence[str], runtime: str | None, checked: CheckedCommand, database: Path
) -> RunRecorder:
    """Make what records the outcome of a command that has been checked."""
    report = checked.report
    if not checked.predictions:
        return RunRecorder(database, [_unchecked_launch(command, runtime, report)], is_attributable=True)
    # A router is ready without any of its models, and a model that could not be checked may be what fails.
    is_router = any(result.entry for result in report.results)
    return RunRecorder(database, checked.predictions, is_attributable=not is_router and not report.errors)


def _unchecked_launch(command: Sequence[str], runtime: str | None, report: Report) -> Prediction:
    """Describe a command that gave no result, as when its model is missing.

    The words of a command that cannot be read are left out, since nobody knows which of them are secret.
    """
    call = Command(program=command[0], kind="unknown")
    with suppress(InputError):
        call = read_command(command)
    origin = flags = ""
    if call.models:
        origin = _model_ref(call.models[0], call.files)
        flags = command_line(mask_secrets(call.launches[0]))
    program = call.image.name if call.image else call.program
    return Prediction(
        origin=origin,
        runtime=runtime or program,
        flags=flags,
        settings=settings_of(flags),
        program=call.kind,
        predicted="fails" if will_fail(report) else "unknown",
        cause=report.errors[0].code if report.errors and will_fail(report) else None,
    )


def _model_ref(model: ModelArgument, files: FileView) -> str:
    path = model.path or ""
    if model.repo:
        return f"hf:{model.repo}:{model.tag}" if model.tag else f"hf:{model.repo}"
    if not model.is_reference and not is_url(path):
        with suppress(InputError):  # it is a container's path, which we cannot see
            return format_ref(Path(local_path(files, path)))
    return path
