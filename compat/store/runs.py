"""The recorded runs: what became of launches that were really started."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from ..util.secrets import masked
from .database import Database, OnConflict, Transaction

RunOutcome = Literal["worked", "failed", "skipped", "unknown"]


class Prediction(NamedTuple):
    """A launch, and what ggufcheck expected of it. The fields are columns of the table `run`."""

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
    """The diagnosed cause of a failure."""
    exit_status: int | None = None
    """As a shell reports it. None for a log, and for a command that was not started or has not ended."""
    incidental: bool = False
    """Whether it failed for a reason that is not in its settings, such as a port that was taken."""


class Run(NamedTuple):
    """A recorded run."""

    prediction: Prediction
    observation: Observation
    recorded_at: str


def save(
    transaction: Transaction,
    digest: str,
    prediction: "Prediction",
    observation: "Observation",
    *,
    on_conflict: OnConflict,
) -> None:
    """Store a run. `digest` tells it from all others, in any database."""
    # Many runs may end within a second, and their order decides which is the last.
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    row = {"digest": digest, "recorded_at": now} | masked(prediction)._asdict() | observation._asdict()
    transaction.insert("run", row, on_conflict)


def conclusive(database: Database, identity: str) -> list["Run"]:
    """Return a model's runs that show whether their settings work, the latest first."""

    columns = ", ".join((*Prediction._fields, *Observation._fields))
    query = f"""SELECT recorded_at, {columns} FROM run
        WHERE identity = ? AND outcome IN ('worked', 'failed') AND NOT incidental
        ORDER BY recorded_at DESC, rowid DESC"""
    split = len(Prediction._fields)
    return [
        Run(
            prediction=Prediction(*values[:split]),
            observation=Observation(*values[split:]),
            recorded_at=recorded_at,
        )
        for recorded_at, *values in database.rows(query, identity)
    ]
