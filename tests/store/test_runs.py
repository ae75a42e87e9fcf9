import socket
from contextlib import closing

import pytest

from ggufcheck.store import runs
from ggufcheck.store.database import Database
from ggufcheck.store.runs import Execution, Measurement, Observation, Prediction
from support.outside import rows

LAUNCH = Prediction(origin="/m.gguf", runtime="b1", flags="", settings="", program="bench", predicted="ok")
SPEEDS = [
    Measurement(test="pp", prompt_tokens=512, generated_tokens=0, tokens_per_second=90.5, stddev=1.5),
    Measurement(test="tg", prompt_tokens=0, generated_tokens=128, tokens_per_second=12.25),
]


def save(db, execution, outcome="worked"):
    with closing(Database(db)) as database, database.transaction() as transaction:
        runs.save(transaction, "one", LAUNCH, Observation(outcome=outcome), execution, on_conflict="REPLACE")


def test_a_run_is_stored_with_its_command_and_speeds(db):
    command = ["llama-bench", "-m", "my model.gguf", "--hf-token", "sesame"]
    save(db, Execution(command=command, sweep="plan", seconds=2.5, measurements=SPEEDS))
    assert rows(db, "SELECT command, host, sweep, seconds FROM runs") == [
        ("llama-bench -m 'my model.gguf' --hf-token '***'", socket.gethostname(), "plan", 2.5)
    ]
    assert rows(db, "SELECT measurements.* FROM measurements JOIN runs ON id = run ORDER BY test") == [
        ("one", "pp", 512, 0, 90.5, 1.5),
        ("one", "tg", 0, 128, 12.25, None),
    ]
    with closing(Database(db)) as database:
        [stored] = runs.of_sweep(database, "plan")
        assert (stored.prediction, runs.measurements_of(database, stored)) == (LAUNCH, SPEEDS)
        assert runs.of_sweep(database, "another") == []


def test_speeds_go_with_their_run_when_it_is_replaced_merged_or_forgotten(run, db, tmp_path):
    late = tmp_path / "late.db"
    save(db, Execution(command=["bench"], measurements=SPEEDS))
    save(late, Execution(command=["bench"], measurements=SPEEDS))
    save(late, Execution(command=["bench"], measurements=SPEEDS[1:]))
    for _ in range(2):
        assert run("db", "merge", late, "--into", db).exit_code == 0
        assert rows(db, "SELECT test, command FROM measurements JOIN runs ON id = run") == [("tg", "bench")]
    run("db", "forget", "/m.gguf")
    assert rows(db, "SELECT * FROM measurements") == []


@pytest.mark.parametrize(
    ("observation", "code"),
    [
        (Observation(outcome="skipped"), "unknown-architecture"),
        (Observation(outcome="failed"), "unknown-architecture"),
        (Observation(outcome="failed", code="runtime-refused"), "unknown-architecture"),
        (Observation(outcome="failed", code="out-of-memory"), "out-of-memory"),
        (Observation(outcome="failed", incidental=True), None),
        (Observation(outcome="worked"), None),
        (Observation(outcome="unknown"), None),
    ],
)
def test_the_checks_cause_stands_in_where_the_log_names_none(observation, code):
    doomed = LAUNCH._replace(predicted="fails", cause="unknown-architecture")
    assert runs.cause_of(doomed, observation) == code
