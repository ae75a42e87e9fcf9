"""`run --record`: keeps a command's output, and stores the outcome with the launches that it belongs to."""

import time
import uuid
from collections import defaultdict, deque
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
from ..store.runs import Ending, Execution, Measurement, Observation, Prediction
from ..util.concurrency import BackgroundTask
from ..util.formatting import command_line
from ..util.secrets import mask_secrets
from . import speeds
from .bench_command import BenchCell, cells_of
from .check import CheckedCommand, read_command, will_fail

_START_BYTES = 1 << 20  # for the loading of the model
_END_BYTES = 1 << 18  # for whatever ended the run
_LONGEST_LINE = 1 << 16
_STDOUT = 1
_STDOUT_BYTES = 32 << 20  # for the results of llama-bench


class Transcript:
    """The start and the end of a command's output, however long that is. Threads may share one."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._stdout = bytearray()
        self._unfinished_lines: defaultdict[int, bytes] = defaultdict(bytes)
        self._lock = Lock()
        self.shows_ready = False
        """Whether any of the output has said that the model is loaded."""

    def add(self, stream: int, chunk: bytes) -> None:
        """Add output of the stream with this descriptor. The lines of two streams are never mixed up."""
        with self._lock:
            if stream == _STDOUT and len(self._stdout) < _STDOUT_BYTES:
                self._stdout += chunk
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

    def stdout(self) -> str:
        """What was written to stdout, with stderr if the two lead to one place."""
        with self._lock:
            return self._stdout.decode("utf-8", "replace")

    def _keep(self, lines: bytes) -> None:
        if len(self._start) < _START_BYTES:
            self._start += lines
        else:
            self._end += lines
            del self._end[:-_END_BYTES]


class RunWriter:
    """Stores runs. A database's fault costs only a warning, and the runs are kept for the next try."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._pending: dict[str, tuple[Prediction, Observation, Execution]] = {}

    def add(
        self, digest: str, prediction: Prediction, observation: Observation, execution: Execution
    ) -> None:
        """Take a run, which replaces any other with this digest."""
        self._pending[digest] = (prediction, observation, execution)

    def flush(self) -> list[str]:
        """Store the runs that were added, and return any warnings."""
        if not self._pending:
            return []
        database = Database(self._database, lock_wait=CHECK_LOCK_WAIT)
        try:
            with closing(database), database.transaction() as transaction:
                for digest, run in self._pending.items():
                    runs.save(transaction, digest, *run, on_conflict="REPLACE")
        except StoreError as error:
            return [f"The outcome was not recorded in {error.ref}: {error.cause}. {error.fix}"]
        self._pending.clear()
        return []


class RunRecorder:
    """Records one command that has been checked, with a run for each of its launches."""

    def __init__(
        self, command: Sequence[str], runtime: str | None, checked: CheckedCommand, database: Path
    ) -> None:
        self._call = Command(program=command[0], kind="unknown")
        self._command = command[:1]  # nobody knows which words are secret in a command that cannot be read
        with suppress(InputError):
            self._call = read_command(command)
            self._command = command
        report = checked.report
        self._cells = cells_of(self._call) if self._call.kind == "bench" else []
        predictions = predictions_of(self._cells, self._call, runtime, checked) or checked.predictions
        # A router is ready without any of its models, and a model that was not checked may be what fails.
        is_router = any(result.entry for result in report.results)
        self._is_attributable = not checked.predictions or not (is_router or report.errors)
        if not predictions:
            predictions = [
                _unchecked_launch(self._call, runtime, report, next(iter(self._call.models), None))
            ]
        self._predictions = {uuid.uuid4().hex: prediction for prediction in predictions}
        self._writer = RunWriter(database)
        self._transcript = Transcript()
        self._started = time.monotonic()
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
        seconds = round(time.monotonic() - self._started, 3)
        if self._saving_ready:
            self._saving_ready.result()
        log = self._transcript.text()
        observation = recording.of_command(ending, log, was_ready=self._transcript.shows_ready)
        # The output of llama-bench does not tell which of its launches failed.
        ran_all = self._is_attributable and observation.outcome == "worked" and not ending.was_stopped
        if not self._is_one_launch and not ran_all:
            observation = observation._replace(outcome="unknown")
        measured: list[list[Measurement]] = []
        if self._cells:
            measured = speeds.of_bench_cells(
                self._transcript.stdout(), self._cells, is_whole=ending.status == 0
            )
        elif self._is_one_launch:
            measured = [speeds.of_log(log)]
        return self._save(observation, seconds, measured)

    @property
    def _is_one_launch(self) -> bool:
        return len(self._predictions) == 1 and self._is_attributable

    def _save(
        self,
        observation: Observation,
        seconds: float | None = None,
        measured: Sequence[Sequence[Measurement]] = (),
    ) -> list[str]:
        by_digest = dict(zip(self._predictions, measured, strict=False))
        for digest, prediction in self._predictions.items():
            execution = Execution(
                command=self._command, seconds=seconds, measurements=by_digest.get(digest, ())
            )
            self._writer.add(digest, prediction, observation, execution)
        return self._writer.flush()


def is_skipped(verdict: str | None, strict: bool) -> bool:
    """Tell whether a cell with this verdict is left out of a benchmark."""
    return verdict != "ok" if strict else verdict == "fails"


def predictions_of(
    cells: Sequence[BenchCell], call: Command, runtime: str | None, checked: CheckedCommand
) -> list[Prediction]:
    """Find what was expected of each cell of llama-bench.

    The check has one prediction for each launch of each model that it could read, in the command's order.
    """
    count = len(call.launches)
    read_models = deque(
        checked.predictions[start:][:count] for start in range(0, len(checked.predictions), count)
    )
    were_all_read = len(read_models) == len(call.models)
    by_model = {}
    for model in call.models:
        origin = read_models[0][0].origin if read_models else ""
        if were_all_read or origin == _model_ref(model, call.files) or origin.startswith(f"hf:{model.repo}/"):
            by_model[model] = read_models.popleft()
    return [
        by_model[cell.model][cell.launch]
        if cell.model in by_model
        else _unchecked_launch(call, runtime, checked.report, cell.model, cell.launch)
        for cell in cells
    ]


def _unchecked_launch(
    call: Command, runtime: str | None, report: Report, model: ModelArgument | None, launch: int = 0
) -> Prediction:
    """Describe a launch that gave no result, as when its model is missing."""
    origin = flags = ""
    if model:
        origin = _model_ref(model, call.files)
        flags = command_line(mask_secrets(call.launches[launch]))
    if call.models[1:]:
        report = Report(errors=tuple(error for error in report.errors if error.ref == origin))
    fails = will_fail(report)
    return Prediction(
        origin=origin,
        runtime=runtime or (call.image.name if call.image else call.program),
        flags=flags,
        settings=settings_of(flags),
        program=call.kind,
        predicted="fails" if fails else "unknown",
        cause=report.errors[0].code if fails and report.errors else None,
    )


def _model_ref(model: ModelArgument, files: FileView) -> str:
    path = model.path or ""
    if model.repo:
        return f"hf:{model.repo}:{model.tag}" if model.tag else f"hf:{model.repo}"
    if not model.is_reference and not is_url(path):
        with suppress(InputError):  # it is a container's path, which we cannot see
            return format_ref(Path(local_path(files, path)))
    return path
