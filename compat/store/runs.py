"""The recorded runs."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ..util.secrets import masked
from .database import Database, OnConflict, Transaction

if TYPE_CHECKING:  # Every check asks `has_failures`, and few need more.
    from ..model.runs import Observation, Prediction, Run

_FIRST_FORMAT = "0003"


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


def has_failures(database: Database) -> bool:
    """Tell whether any run has failed."""
    if not database.has_format(_FIRST_FORMAT):
        return False
    return bool(database.rows("SELECT 1 FROM run WHERE outcome = 'failed' LIMIT 1"))


def conclusive(database: Database, identity: str) -> list["Run"]:
    """Return a model's runs that show whether their settings work, the latest first."""
    from ..model.runs import Observation, Prediction, Run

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
