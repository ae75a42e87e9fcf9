"""`sweep --run`: checks a plan's cells, runs those that do not fail one at a time, and stores each."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ..arguments import advisory_ids
from ..cells.checker import Subject
from ..cells.session import Session
from ..errors import InputError
from ..launch.command import model_args
from ..results import Report
from ..store import runs
from ..store.database import Database
from ..store.packing import fingerprint
from ..store.runs import Execution, Observation, Prediction
from ..sweeps.matrix import Matrix, open_plan
from ..sweeps.plan import all_axes
from ..sweeps.plan_flags import BENCH
from ..util.concurrency import Progress
from ..util.secrets import masked
from . import benchmark
from .benchmark import TIMED_OUT, CellRun
from .record import RunWriter, is_skipped

_BENCH_OUTPUT = ("--output", "json", "--verbose")  # without its log, a failure has no cause
_NOT_RUN = Observation(outcome="unknown")


@dataclass(frozen=True)
class Outcomes:
    """A sweep's check, and what became of its cells."""

    name: str
    """As in the column `sweep` of the view `runs`."""
    report: Report
    runs: Sequence[CellRun]
    """One for each of the report's results."""

    def exit_code(self) -> int:
        """Return 2 for an error, else 1 if a cell failed or was skipped, else 3 if one has not ended."""
        outcomes = {run.observation.outcome for run in self.runs}
        if self.report.errors:
            return 2
        if outcomes & {"failed", "skipped"}:
            return 1
        return 3 if "unknown" in outcomes else 0


class _Cell(NamedTuple):
    command: Sequence[str]
    prediction: Prediction
    program_version: object
    """It changes when the program is built anew."""


class SweepRun:
    """One run of a plan. Making it checks the cells, and raises InputError for a mistake in the plan.

    With `resume`, it is the plan's last run, and keeps the cells that have ended.
    """

    def __init__(
        self,
        path: str,
        database: Path,
        *,
        resume: bool,
        strict: bool,
        unified: str | None,
        backend: str | None,
        ignore: Sequence[str],
        offline: bool,
        exact: bool,
        progress: Progress | None,
    ) -> None:
        self._plan = open_plan(path, unified=unified, backend=backend)
        self._environment = benchmark.plans_environment(offline=offline)
        self._cells: list[_Cell] = []
        with Session(database, offline=offline, exact=exact, progress=progress) as session:
            session.checker.ignore(advisory_ids(ignore))
            try:
                matrix = Matrix(session, self._plan, path, is_trusted=True)
                programs = matrix.programs()
                for subject in matrix.subjects():
                    with session.report.collecting_errors():
                        self._check(session, subject, programs)
            except InputError as error:
                raise error.about(path) from None
        self.report = replace(session.build_report(), axes=masked(all_axes(self._plan.models)))
        self._writer = RunWriter(database)
        self._runs = [
            CellRun(observation=_NOT_RUN, execution=Execution(cell.command)) for cell in self._cells
        ]
        self._name = ""
        name_suffix = f" {path if path == '-' else Path(path).resolve()}"
        if resume:
            with closing(Database(database)) as opened:
                self._resume_last_run(opened, name_suffix)
        self.is_resumed = bool(self._name)
        self._name = self._name or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}{name_suffix}"
        for index, result in enumerate(self.report.results):
            finding = result.deciding_finding
            if finding and self._has_not_ended(index) and is_skipped(result.verdict, strict):
                self._set(index, self._runs[index]._replace(observation=Observation("skipped", finding.code)))

    @property
    def outcomes(self) -> Outcomes:
        """What is known so far."""
        return Outcomes(name=masked(self._name), report=self.report, runs=masked(self._runs))

    def waiting(self) -> list[int]:
        """Return the indexes of the results whose cells are still to be run."""
        return list(filter(self._has_not_ended, range(len(self._cells))))

    def run(self, index: int) -> CellRun:
        """Run one cell. It is stored as it starts too, so that even a run which is killed can be resumed."""
        self._set(index, self._runs[index])
        self._writer.flush()
        command = self._cells[index].command
        if self._plan.program == BENCH:
            run, _ = benchmark.run_bench(
                command, time_limit=self._plan.time_limit, environment=self._environment
            )
        else:
            run = benchmark.run_server(
                command, time_limit=self._plan.time_limit, environment=self._environment
            )
        self._set(index, run)
        return run

    def save(self) -> list[str]:
        """Store all that is not stored yet, and return any warnings."""
        return self._writer.flush()

    def _check(self, session: Session, subject: Subject, programs: dict[str, Path]) -> None:
        """Check one model's cells, and make the command of each."""
        cells = [cell for runtime in subject.runtimes for cell in subject.cells(runtime, runtime, None)]
        model = cells[0].model.summary
        naming_model = model_args(model)
        if naming_model is None:
            message = "llama.cpp cannot be given a model by such a reference."
            raise InputError("bad-reference", message, "Name its file on this machine.", model.ref)
        predictions = session.history.watch()
        results = session.checker.check(cells)
        output = _BENCH_OUTPUT if self._plan.program == BENCH else ()
        versions = {name: list(_versions(session, name, file)) for name, file in programs.items()}
        session.report.add_results(results)
        self._cells += [
            _Cell(
                command=[str(programs[cell.runtime]), *naming_model, *result.args, *output],
                prediction=prediction,
                program_version=versions[cell.runtime],
            )
            for cell, result, prediction in zip(cells, results, predictions, strict=True)
        ]

    def _resume_last_run(self, database: Database, name_suffix: str) -> None:
        self._name = runs.last_sweep(database, name_suffix) or ""
        stored = {run.id: run for run in runs.of_sweep(database, self._name)}
        for index, cell in enumerate(self._cells):
            run = stored.get(self._id(cell))
            if run and self._is_final(run):
                measurements = runs.measurements_of(database, run)
                execution = Execution(command=cell.command, seconds=run.seconds, measurements=measurements)
                self._runs[index] = CellRun(observation=run.observation, execution=execution)

    def _is_final(self, run: runs.Run) -> bool:
        """Whether another try would tell nothing new."""
        if run.observation.code == TIMED_OUT:
            return (run.seconds or 0) >= self._plan.time_limit
        return run.observation.outcome in ("worked", "failed") and not run.observation.incidental

    def _has_not_ended(self, index: int) -> bool:
        return self._runs[index].observation.outcome == "unknown"

    def _id(self, cell: _Cell) -> str:
        """Tell a cell of this sweep from any other, and from itself once its files or its program change."""
        files = cell.prediction.identity, cell.prediction.companions, cell.program_version
        return fingerprint(self._name, cell.command, files)

    def _set(self, index: int, run: CellRun) -> None:
        self._runs[index] = run
        cell = self._cells[index]
        execution = run.execution._replace(sweep=self._name)
        self._writer.add(self._id(cell), cell.prediction, run.observation, execution)


def _versions(session: Session, runtime: str, program: Path) -> Iterator[int]:
    install = session.runtimes.install(runtime)
    for file in sorted((program, *(install.libraries if install else ()))):
        if file.exists():
            yield file.stat().st_mtime_ns
