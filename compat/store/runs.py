"""The recorded runs: what became of launches that were really started."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from ..util.formatting import command_line
from ..util.secrets import masked
from .database import Database, OnConflict, Transaction

RunOutcome = Literal["worked", "failed", "skipped", "unknown"]

_FORMAT_WITH_SWEEPS = "0004"
_SAYS_ONLY_THAT_IT_FAILED = (None, "runtime-refused", "front-end-only")


class Prediction(NamedTuple):
    """A launch, and what was expected of it. All fields but `cause` are columns of the table `run`."""

    origin: str
    """The ref that the model was read by."""
    runtime: str
    flags: str
    """The launch in words, as in the view `checks`."""
    settings: str
    """The flags that bear on the outcome, in one spelling and order."""
    program: str
    """The kind of program, as in `Command.kind`. It is empty if none was named."""
    predicted: str | None
    """The verdict, or None if the launch was not checked."""
    identity: str | None = None
    """A hash of the model's content, or None if it could not be read."""
    companions: str | None = None
    """A hash of the content of the other files that the flags name."""
    build: int | None = None
    """The build of llama.cpp, if the runtime is one."""
    backend: str | None = None
    cause: str | None = None
    """The code of the finding by which it fails, if that is the verdict."""


class Ending(NamedTuple):
    """How a command ended."""

    status: int
    """As a shell reports it: 128 + n for the signal n."""
    was_stopped: bool
    """Whether it was asked to stop, as by Ctrl-C or SIGTERM."""


class Observation(NamedTuple):
    """What a run showed. The fields are columns of the table `run`."""

    outcome: RunOutcome
    code: str | None = None
    """The cause of a failure, if the run itself shows one."""
    exit_status: int | None = None
    """As a shell reports it. None for a log, and for a command that was not started or has not ended."""
    incidental: bool = False
    """Whether it failed for a reason that is not in its settings, such as a port that was taken."""


class Measurement(NamedTuple):
    """One speed that a run measured. The fields are columns of the table `measurement`."""

    test: Literal["pp", "tg", "pp+tg"]
    """Prompt processing, text generation, or both together."""
    prompt_tokens: int
    generated_tokens: int
    tokens_per_second: float
    stddev: float | None = None
    """The standard deviation of the speed, or None if it was measured once."""


class Execution(NamedTuple):
    """What is known of a run that this machine started or skipped, and not of one that a log shows."""

    command: Sequence[str]
    """Its words, as typed. Their secrets are masked when they are stored."""
    sweep: str | None = None
    """The name of the sweep that it belongs to."""
    seconds: float | None = None
    """How long it ran. None if it was not started, or has not ended."""
    measurements: Sequence[Measurement] = ()


class Run(NamedTuple):
    """A recorded run."""

    id: str
    prediction: Prediction
    observation: Observation
    recorded_at: str
    seconds: float | None = None


_PREDICTION_COLUMNS = Prediction._fields[: Prediction._fields.index("cause")]


def save(
    transaction: Transaction,
    digest: str,
    prediction: Prediction,
    observation: Observation,
    execution: Execution | None = None,
    *,
    on_conflict: OnConflict,
) -> None:
    """Store a run. `digest` tells it from all others, in any database, and is its `id` in the view `runs`."""
    # Many runs may end within a second, and their order decides which is the last.
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    row = dict(zip(_PREDICTION_COLUMNS, masked(prediction), strict=False)) | observation._asdict()
    row |= {"digest": digest, "recorded_at": now, "code": cause_of(prediction, observation)}
    measurements = []
    if execution:
        import socket  # a check does not need it

        row |= {
            "command": command_line(masked(list(execution.command))),
            "host": socket.gethostname(),
            "sweep": masked(execution.sweep),
            "seconds": execution.seconds,
        }
        for position, measurement in enumerate(execution.measurements):
            measurements.append({"run": digest, "position": position} | measurement._asdict())
    transaction.insert("run", row, on_conflict)
    transaction.insert_all("measurement", measurements, on_conflict)


def cause_of(prediction: Prediction, observation: Observation) -> str | None:
    """Return why a run failed or was skipped: the log's cause, or the check's if the log names none."""
    is_unexplained = observation.code in _SAYS_ONLY_THAT_IT_FAILED and not observation.incidental
    if is_unexplained and observation.outcome in ("failed", "skipped"):
        return prediction.cause or observation.code
    return observation.code


def conclusive(database: Database, identity: str) -> list[Run]:
    """Return a model's runs that show whether their settings work, the latest first."""
    return _select(database, "identity = ? AND outcome IN ('worked', 'failed') AND NOT incidental", identity)


def of_sweep(database: Database, sweep: str) -> list[Run]:
    """Return the runs of the sweep with this name, the latest first."""
    if not database.has_format(_FORMAT_WITH_SWEEPS):
        return []
    return _select(database, "sweep = ?", masked(sweep))


def last_sweep(database: Database, ending: str) -> str | None:
    """Return the name of the sweep that ran last, among those whose names end like this."""
    if not database.has_format(_FORMAT_WITH_SWEEPS):
        return None
    query = "SELECT sweep FROM run WHERE substr(sweep, -length(?)) = ? ORDER BY recorded_at DESC LIMIT 1"
    return next((name for (name,) in database.rows(query, *masked((ending, ending)))), None)


def measurements_of(database: Database, run: Run) -> list[Measurement]:
    """Return the speeds of a sweep's run, in the order in which they were measured."""
    query = f"SELECT {', '.join(Measurement._fields)} FROM measurement WHERE run = ? ORDER BY position"
    return [Measurement(*values) for values in database.rows(query, run.id)]


def _select(database: Database, condition: str, value: str) -> list[Run]:
    columns = ", ".join((*_PREDICTION_COLUMNS, *Observation._fields))
    seconds = "seconds" if database.has_format(_FORMAT_WITH_SWEEPS) else "NULL"
    query = f"""SELECT digest, recorded_at, {seconds}, {columns} FROM run
        WHERE {condition} ORDER BY recorded_at DESC, rowid DESC"""
    split = len(_PREDICTION_COLUMNS)
    return [
        Run(
            id=digest,
            prediction=Prediction(*values[:split]),
            observation=Observation(*values[split:]),
            recorded_at=recorded_at,
            seconds=duration,
        )
        for digest, recorded_at, duration, *values in database.rows(query, value)
    ]
