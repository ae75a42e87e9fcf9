"""`run --skip-failing`: runs a llama-bench command cell by cell, without those that will fail."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..store.runs import Execution, Observation
from ..util import process
from .bench_command import JoinedOutput, cells_of
from .benchmark import CellRun, run_bench
from .check import CheckedCommand, read_command
from .record import RunWriter, is_skipped, predictions_of


def require_bench(command: Sequence[str]) -> None:
    """Raise InputError unless the command can be divided into cells."""
    call = read_command(command)
    if call.kind != "bench":
        message = "--skip-failing is for llama-bench, whose command has several cells."
        raise InputError("invalid-flags", message, "For a matrix of servers, use `ggufcheck sweep --run`.")
    if tuple(command[len(command) - len(call.bench_words) :]) != call.bench_words:
        message = "--skip-failing cannot change arguments that are inside a script."
        raise InputError("shell-script", message, "Give llama-bench's arguments as words of the command.")


class GoodCells:
    """The cells of a checked command: in `commands` those to run, and the others counted in `skipped`."""

    def __init__(
        self,
        command: Sequence[str],
        runtime: str | None,
        checked: CheckedCommand,
        database: Path,
        *,
        strict: bool,
    ) -> None:
        call = read_command(command)
        cells = cells_of(call)
        start = command[: len(command) - len(call.bench_words)]
        self._writer = RunWriter(database)
        self._output = JoinedOutput()
        self._good = []
        self.skipped = 0
        for cell, prediction in zip(cells, predictions_of(cells, call, runtime, checked), strict=True):
            words = [*start, *cell.words]
            if is_skipped(prediction.predicted, strict):
                self.skipped += 1
                self._writer.add(uuid.uuid4().hex, prediction, Observation("skipped"), Execution(words))
            else:
                self._good.append((words, prediction))
        self.commands = [words for words, _ in self._good]

    def run(self, index: int) -> tuple[CellRun, str]:
        """Run and store one of `commands`. Return the run, and its part of the output."""
        words, prediction = self._good[index]
        digest = uuid.uuid4().hex
        self._writer.add(digest, prediction, Observation("unknown"), Execution(words))
        self._writer.flush()
        run, output = run_bench(
            words, time_limit=None, environment=process.users_environment(), shows_log=True
        )
        self._writer.add(digest, prediction, run.observation, run.execution)
        self._writer.flush()
        return run, self._output.add(output)

    def finish(self) -> tuple[str, list[str]]:
        """Return the end of the output, and any warnings."""
        return self._output.end(), self._writer.flush()
