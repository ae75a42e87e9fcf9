"""Stores what becomes of a command that ggufcheck starts."""

import uuid
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Lock

from ..model.runs import Ending, Observation, Prediction
from ..store import CHECK_LOCK_WAIT, Database, StoreError, runs
from ..util.concurrency import BackgroundTask
from . import outcomes
from .transcript import Transcript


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
        observation = outcomes.of_command(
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
