import json
import re
import subprocess
import uuid
from collections import Counter
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import MetaData

from ggufcheck.database import merge
from ggufcheck.database import merge as db_api
from ggufcheck.database.merge_models import insert_rows
from ggufcheck.database.views import VIEWS
from ggufcheck.store import engines, runs
from ggufcheck.store.access import FORMATS
from ggufcheck.store.database import Database
from ggufcheck.store.models import retire
from ggufcheck.store.runs import Observation, Prediction
from support import postgres
from support.outside import GGUFCHECK, dump, queries_of, restored, rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    if not postgres.programs():
        pytest.skip("needs PostgreSQL")
    with postgres.serve() as url:
        yield url


@pytest.fixture
def postgresql(server):
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
    return f"{server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def target(request, tmp_path):
    return tmp_path / "all/target.db" if request.param == "sqlite" else request.getfixturevalue("postgresql")


@pytest.fixture
def sources(write, run, tmp_path):
    odd = {"general.architecture": "smollm3", "general.name": "a\0'b", "k" * 9000: "v" * 9000}
    shared, one, other = write("shared.gguf", metadata=odd), tmp_path / "one.db", tmp_path / "other.db"
    run(shared, write("one.gguf"), "-r", "b5649", "--db", one)
    run(shared, write("other.gguf"), "-r", "b5649", "-r", "b9222", "--db", other)
    run("scan", tmp_path / "absent.gguf", "--db", other)
    return one, other


def asked(run, place, sql):
    return [tuple(row.values()) for row in json.loads(run("query", sql, "--json", "--db", place).stdout)]


def test_merging_makes_no_duplicates(sources, target, run):
    before = [source.read_bytes() for source in sources]
    assert run("db", "merge", *sources, "--into", target).stdout == "Added 3 models and 5 checks.\n"
    assert run("db", "merge", *sources, "--into", target).stdout == "Added 0 models and 0 checks.\n"
    sql = "SELECT file, runtime, code FROM models JOIN findings USING (ref)"
    assert asked(run, target, sql) == [("shared.gguf", "b5649", "unknown-architecture")]
    assert asked(run, target, "SELECT code FROM errors") == [("not-found",)]
    assert [source.read_bytes() for source in sources] == before


def test_runs_are_merged_once_and_as_they_ended(target, run, tmp_path):
    launch = Prediction(origin="/m.gguf", runtime="b1", flags="", settings="", program="", predicted="ok")
    crashed = Observation(outcome="failed", exit_status=0xC0000005)
    early, late = tmp_path / "early.db", tmp_path / "late.db"
    for source, observation in ((early, Observation(outcome="worked")), (late, crashed)):
        with closing(Database(source)) as database, database.transaction() as transaction:
            runs.save(transaction, "one run", launch, observation, on_conflict="ABORT")
    assert run("db", "merge", early, "--into", target).stdout == "Added 0 models, 0 checks and 1 run.\n"
    assert run("db", "merge", late, early, "--into", target).stdout == "Added 0 models and 0 checks.\n"
    wrong_predictions, to_run_again = queries_of("sweeps.md")
    assert asked(run, target, wrong_predictions) == [("/m.gguf", "b1", "", "ok", "failed", None)]
    assert asked(run, target, to_run_again) == []
    run("db", "merge", target, "--into", back := tmp_path / "back.db")
    assert dump(back)["runs"] == dump(late)["runs"]


def test_an_older_server_can_be_a_source_and_then_a_target(postgresql, run, tmp_path):
    engines.upgrade(postgresql, version="0002")
    with psycopg.connect(postgresql) as connection:
        connection.execute(
            """INSERT INTO model (ref, origin, read_at) VALUES ('/m.gguf', '/m.gguf', '2026');
            INSERT INTO verdict (model_id, runtime, flags, verdict, checked_at)
                VALUES (1, 'b1', 'cli: -c 9', 'fails', '2026');
            INSERT INTO verdict_finding VALUES (1, 0, 'invalid-flags', 'fails', 'No.')"""
        )
    sql = "SELECT program, flags, code FROM findings"
    run("db", "merge", postgresql, "--into", copy := tmp_path / "copy.db")
    assert asked(run, postgresql, "SELECT * FROM alembic_version") == [("0002",)]
    assert run("db", "merge", copy, "--into", postgresql).stdout == "Added 0 models and 0 checks.\n"
    assert asked(run, copy, sql) == asked(run, postgresql, sql) == [("cli", "-c 9", "invalid-flags")]


@pytest.mark.parametrize("revision", FORMATS[:-1])
def test_a_server_of_each_earlier_format_is_upgraded_whole(postgresql, run, tmp_path, revision):
    old = restored(revision, tmp_path / "old.db")
    engines.upgrade(postgresql, version=revision)
    with engines.transaction(old) as reader, engines.transaction(postgresql, write=True) as writer:
        (tables := MetaData()).reflect(reader)
        for table in tables.sorted_tables:
            if table.name != "alembic_version":
                insert_rows(writer, table, reader.execute(table.select()).mappings().all())
    engines.upgrade(postgresql)
    engines.upgrade(old)
    for view in VIEWS:
        sql = f"SELECT * FROM {view}"
        assert Counter(asked(run, postgresql, sql)) == Counter(rows(old, sql)), view


def test_an_earlier_releases_copy_of_a_model_does_not_replace_a_fuller_one(run, target, tmp_path):
    old, new = restored("0003", tmp_path / "old.db"), restored("0003", tmp_path / "new.db")
    run("scan", "--offline", "/models/new.gguf", "--db", new)
    rows(old, "UPDATE model SET read_at = '2999-01-01T00:00:00Z'")
    run("db", "merge", new, old, "--into", target)
    sql = "SELECT count(*), count(vocab_digest) FROM tensors JOIN models USING (ref)"
    assert asked(run, target, sql) == [(21, 21)]


def test_all_comes_back_whole_and_can_be_checked(sources, target, run, tmp_path):
    run("db", "merge", sources[1], "--into", target)
    run("db", "merge", target, "--into", back := tmp_path / "back.db")
    assert dump(back) == dump(sources[1])
    for view, stored in dump(back).items():
        assert len(asked(run, target, f"SELECT * FROM {view}")) == len(stored)
    (model := tmp_path / "shared.gguf").unlink()
    assert run(model, "-r", "b5000", "--offline", "--db", back).exit_code == 1


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_revisions_the_later_has_the_plain_ref(write, run, target, tmp_path, order):
    places = [tmp_path / "early.db", tmp_path / "late.db"]
    for place, year in zip(places, ("2025", "2026"), strict=True):
        run(model := write(metadata={"general.name": year}), "--db", place)
        rows(place, f"UPDATE model SET read_at = '{year}-01-01T00:00:00Z'")
    run("db", "merge", *places[::order], "--into", target)
    found = asked(run, target, "SELECT name, ref, superseded_at FROM models ORDER BY name")
    assert [(name, ref == model, bool(gone)) for name, ref, gone in found] == [
        ("2025", False, True),
        ("2026", True, False),
    ]


def test_a_merge_names_the_model_that_became_a_revision(write, run, tmp_path):
    for base in ("tiny-llama", "tiny-bpe"):
        model = write(base=base)
        run("scan", model, "--db", tmp_path / f"{base}.db")
    command = [
        "db",
        "merge",
        tmp_path / "tiny-llama.db",
        tmp_path / "tiny-bpe.db",
        "--into",
        tmp_path / "all.db",
    ]
    (earlier,) = re.findall(r"its revision (\S+)\.", run(*command).stderr)
    assert rows(tmp_path / "all.db", "SELECT ref FROM models ORDER BY 1") == [(model,), (earlier,)]
    assert run(*command).stderr == ""


def test_a_source_in_an_older_format_stays_in_it(run, target, tmp_path):
    before = (old := restored("0001", tmp_path / "old.db")).read_bytes()
    assert run("db", "merge", old, old, "--into", target).exit_code == 0
    sql = "SELECT ref, runtime, verdict FROM checks ORDER BY 1, 2"
    assert (asked(run, target, sql), old.read_bytes()) == (rows(old, sql), before)


def test_machines_that_merge_at_once(sources, target, run):
    command = [*GGUFCHECK, "db", "merge", "--into", target]
    started = [subprocess.Popen([*command, source], stdout=subprocess.DEVNULL) for source in sources * 2]
    assert [process.wait() for process in started] == [0] * 4
    assert asked(run, target, "SELECT count(*) FROM checks") == [(5,)]


def test_an_unusable_source_is_refused_before_anything_is_written(sources, target, run, tmp_path):
    run("db", "merge", sources[0], "--into", target)
    (empty := tmp_path / "empty.db").touch()
    assert run("db", "merge", sources[1], empty, "--into", target).exit_code == 2
    assert asked(run, target, "SELECT count(*) FROM models") == [(2,)]


def test_a_merge_frees_the_lock_between_batches_and_a_rerun_completes_it(sources, tmp_path, monkeypatch):
    whole, resumed = tmp_path / "whole.db", tmp_path / "resumed.db"
    db_api.merge(sources, whole)
    monkeypatch.setattr(merge, "_BATCH", 1)

    def interrupt(done, total):
        for path in (resumed, *sources):
            rows(path, "BEGIN EXCLUSIVE")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        db_api.merge(sources, resumed, interrupt)
    assert rows(resumed, "SELECT count(*) FROM models JOIN checks USING (ref)") == [(1,)]
    assert db_api.merge(sources, resumed).added == {"models": 2, "checks": 4, "runs": 0}
    assert dump(resumed) == dump(whole)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("read_in", "is_current"), [("2001", False), ("2999", True)])
def test_a_retired_file_is_current_only_if_read_since(
    write, run, target, tmp_path, order, read_in, is_current
):
    model, places = write(), [tmp_path / "gone.db", tmp_path / "read.db"]
    for place, year in zip(places, ("2000", read_in), strict=True):
        run(model, "--db", place)
        rows(place, f"UPDATE model SET read_at = '{year}-01-01T00:00:00Z'")
    with closing(Database(places[0])) as database, database.transaction() as transaction:
        retire(transaction, model)
    run("db", "merge", *places[::order], "--into", target)
    [(ref, superseded_at)] = asked(run, target, "SELECT ref, superseded_at FROM models")
    assert (ref == model, superseded_at is None) == (is_current, is_current)


def test_postgresql_is_only_read_by_a_query(sources, postgresql, run):
    run("db", "merge", *sources, "--into", postgresql)
    for sql in ("DELETE FROM model", "COMMIT; DELETE FROM model", "SELECT * FROM nowhere"):
        done = run("query", sql, "--db", postgresql)
        assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert "are ref, name, type," in run("query", "SELECT size FROM tensors", "--db", postgresql).stderr
    assert asked(run, postgresql, "SELECT count(*) FROM models WHERE ref LIKE '%.gguf'") == [(3,)]


def test_a_refusal_keeps_the_password_to_itself(sources, server, postgresql, run):
    with psycopg.connect(postgresql) as connection:
        connection.execute("CREATE TABLE theirs (a int)")
    for place, cause in ((f"{server}/absent", "does not exist"), (postgresql, "another program's")):
        done = run("db", "merge", *sources, "--into", place)
        assert (done.exit_code, cause in done.stderr, "sesame" in done.stderr) == (2, True, False)
