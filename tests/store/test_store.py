import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import ggufcheck
from ggufcheck.migrations.__main__ import current_sql
from ggufcheck.store import access as formats
from ggufcheck.store import access as locks
from ggufcheck.store import engines, schema
from ggufcheck.store.access import StoreError
from ggufcheck.store.database import Database
from ggufcheck.store.models import retire, retire_missing
from support.outside import GGUFCHECK, dump, restored, rows


def test_a_check_fills_the_views_in_the_users_data_folder(write, run, tmp_path):
    name = "x'); DROP TABLE model; --"
    path = write(metadata={"general.architecture": "smollm3", "general.name": name})
    for _ in range(2):
        run(path, "-r", "b5649", "-r", "b9222")
    db = tmp_path / "XDG_DATA_HOME/ggufcheck/ggufcheck.db"
    assert rows(db, "SELECT ref, file, architecture, block_count, pre_tokenizer, vocab_size FROM models") == [
        (path, "model.gguf", "smollm3", 2, "gpt-2", 512)
    ]
    assert rows(db, "SELECT runtime, verdict FROM checks ORDER BY 1") == [
        ("b5649", "fails"),
        ("b9222", "ok"),
    ]
    assert rows(db, "SELECT ref, runtime, code, effect FROM findings") == [
        (path, "b5649", "unknown-architecture", "fails")
    ]
    assert rows(db, "SELECT type, tensors FROM tensor_types") == [("F32", 21)]
    assert rows(db, "SELECT value FROM metadata WHERE key = 'general.name'") == [(name,)]


def test_migrations_writer_and_schema_agree(write, run, db, tmp_path):
    huge = {"llama.context_length": {"type": "u64", "value": 2**64 - 1}}
    run(write(metadata={**huge, "general.description": "long " * 100}))
    run("scan", tmp_path / "absent.gguf")
    (log := tmp_path / "server.log").write_text("main: model loaded")
    run("diagnose", "--record", log)
    rows(db, "INSERT INTO measurement SELECT digest, 0, 'tg', 0, 1, 1.0, NULL FROM run")
    engine = create_engine(f"sqlite:///{db}")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == formats.FORMATS[-1]
        assert all(connection.execute(table.select()).first() for table in schema.metadata.sorted_tables)
    engine.dispose()


def test_current_sql_is_up_to_date():
    assert formats.CURRENT_SQL.read_text("utf-8") == current_sql(), "run: python -m ggufcheck.migrations"


def test_a_new_database_is_what_the_migrations_make(write, tmp_path):
    ggufcheck.check([write()], database=tmp_path / "new.db")
    engines.upgrade(tmp_path / "migrated.db")
    sql = "SELECT sql FROM sqlite_master WHERE sql NOT NULL UNION SELECT version_num FROM alembic_version"
    new, migrated = (
        sorted(text.split() for (text,) in rows(tmp_path / name, sql)) for name in ("new.db", "migrated.db")
    )
    assert new == migrated


@pytest.mark.parametrize("revision", formats.FORMATS)
def test_what_each_format_stored_opens_whole(run, tmp_path, revision):
    before, db = dump(restored(revision, tmp_path / "before.db")), restored(revision, tmp_path / "x.db")
    assert run("query", "SELECT 1", "--db", db).exit_code == 0
    after = dump(db)
    assert all(before[view] for view in ("models", "tensor_types", "metadata", "checks", "findings"))
    for view, stored in before.items():
        assert [
            {name: row[name] for name in old} for old, row in zip(stored, after[view], strict=True)
        ] == stored
    assert rows(db, "SELECT * FROM alembic_version") == [(formats.FORMATS[-1],)]
    assert rows(db, "PRAGMA foreign_key_check") == []


def test_headers_of_an_earlier_release_are_checked_without_their_files(run, tmp_path):
    db = restored("0002", tmp_path / "x.db")
    done = run("models", "--fails-on", "b5649", "--loads-on", "b9222", "--db", db)
    assert (done.stderr, "/models/new.gguf" in done.stdout, "1 model." in done.stdout) == ("", True, True)


def test_the_program_moves_out_of_an_earlier_releases_flags(run, tmp_path):
    db = restored("0002", tmp_path / "x.db")
    rows(db, "DELETE FROM verdict_finding")
    rows(db, "DELETE FROM verdict")
    for flags in ("-c 8192", "unknown: -c 8192", "server: -c 8192", "bench:", "-a 'cli: x'"):
        columns = "model_id, runtime, flags, verdict, checked_at"
        rows(db, f"""INSERT INTO verdict ({columns}) VALUES (1, 'b1', "{flags}", 'ok', '2026')""")
    run("query", "SELECT 1", "--db", db)
    assert rows(db, "SELECT program, flags FROM checks ORDER BY 1, 2") == [
        ("", "-a 'cli: x'"),
        ("", "-c 8192"),
        ("bench", ""),
        ("server", "-c 8192"),
        ("unknown", "-c 8192"),
    ]


@pytest.mark.parametrize("revision", ["0002", "0003"])
def test_an_earlier_releases_database_serves_though_it_is_read_only(run, tmp_path, revision):
    db = restored(revision, tmp_path / "x.db")
    data = bytearray(db.read_bytes())
    data[18] = 3  # SQLite only reads a file with a later write version, even as root
    db.write_bytes(data)
    assert "1 model." in run("models", "--fails-on", "b5649", "--loads-on", "b9222", "--db", db).stdout
    assert "/models/new.gguf" in run("query", "SELECT ref, 1 AS builds FROM checks", "--db", db).stdout
    done = run("/models/new.gguf", "--offline", "-r", "b5649", "--db", db)
    assert (done.exit_code, done.stderr.count("it is read-only")) == (1, 1)
    assert db.read_bytes() == data


def unusable(kind, db, fill):
    if kind == "foreign":
        rows(db, "CREATE TABLE mine (a)")
    elif kind == "another alembic":
        rows(db, "CREATE TABLE alembic_version AS SELECT '0001' AS version_num")
    elif kind == "text":
        db.write_text("not a database, but long enough to be looked at")
    else:
        fill()
    if kind == "newer":
        rows(db, "UPDATE alembic_version SET version_num = '9999'")
    elif kind == "cut short":
        db.write_bytes(db.read_bytes()[:20_000])
    return db.read_bytes()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("text", "not an SQLite"),
        ("foreign", "another program's"),
        ("another alembic", "another program's"),
        ("newer", "newer ggufcheck"),
        ("cut short", "damaged"),
    ],
)
def test_an_unusable_database_is_refused_and_left_alone(write, run, db, tmp_path, kind, cause):
    model, other = write(), tmp_path / "other.db"
    before = unusable(kind, db, lambda: run(model))
    done = run(model)
    assert (done.exit_code, "will load" in done.stdout, done.stderr.count("warning:")) == (0, True, 1)
    run(model, "--db", other)
    for command in (
        ("scan", model),
        ("models",),
        ("query", "SELECT * FROM models"),
        ("db", "forget", model),
        ("db", "merge", other, "--into", db),
        ("db", "merge", db, "--into", other),
    ):
        done = run(*command)
        assert (done.exit_code, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), command
    assert db.read_bytes() == before


def test_a_database_that_cannot_be_made_costs_a_warning(write, run):
    done = run(model := write(), "--db", f"{model}/inside.db")
    assert (done.exit_code, done.stderr.count("warning:")) == (0, 1)


def test_a_damaged_header_is_read_anew(write, run, db):
    run(model := write())
    rows(db, "UPDATE header SET data = x'00'")
    assert run(model, "-r", "b5649").exit_code == 0
    Path(model).unlink()
    assert run(model, "-r", "b6000", "--offline").exit_code == 0


@pytest.mark.parametrize("start", ["new", "0001"])
@pytest.mark.slow
def test_eight_processes_that_start_together(write, db, start):
    known = len(rows(restored(start, db), "SELECT * FROM checks")) if start != "new" else 0
    models = [write(f"{number}.gguf") for number in range(8)]
    started = [
        subprocess.Popen([*GGUFCHECK, model], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for model in models
    ]
    assert [(process.communicate()[1], process.returncode) for process in started] == [(b"", 0)] * 8
    assert rows(db, "SELECT count(*) FROM checks") == [(known + 8,)]


DIES_WHILE_WRITING = """
import os, sys
from ggufcheck.commands import main
from ggufcheck.store import cache

def save(transaction, *_, **__):
    transaction.run("UPDATE model SET name = randomblob(8000000)")  # too much to stay in SQLite's cache
    os._exit(9)

cache._save_result = save
main()
"""


def test_a_process_that_dies_while_writing_leaves_it_whole(write, run, db):
    run(write("a.gguf"))
    before = dump(db)
    assert subprocess.run([sys.executable, "-c", DIES_WHILE_WRITING, write("b.gguf")]).returncode == 9
    assert run("query", "PRAGMA integrity_check").stdout.split() == ["integrity_check", "ok"]
    assert dump(db) == before


@pytest.mark.slow
def test_a_stored_result_equals_a_fresh_one(recipes, write, db):
    flags = ["-c", "4096", "-ctk", "q8_0"]
    paths = [write(f"{name}.gguf", **recipe) for name, recipe in list(recipes.items())[::4]]
    fresh, _, again = (
        ggufcheck.check(paths, ["b6441", "ollama:0.12.8"], flags=flags, vram="8MiB,1G", database=place)
        for place in (None, db, db)
    )
    assert (again.results, again.bytes_read) == (fresh.results, 0)


def test_another_cache_version_checks_again_from_the_stored_header(write, run, db, monkeypatch):
    run(model := write())
    rows(db, "UPDATE verdict SET verdict = 'fails'")
    monkeypatch.setattr("ggufcheck.store.cache.cache_version", lambda: "later")
    assert "Read nothing" in run(model, "--verbose").stdout
    assert rows(db, "SELECT verdict FROM checks") == [("ok",)]


def test_secrets_among_the_flags_are_not_stored(write, run, db):
    done = run(write(), "--json", "--", "-c", "512", "--api-key", "sesame", "--hf-token", "sesame")
    assert rows(db, "SELECT flags FROM checks") == [("-c 512 --api-key '***' --hf-token '***'",)]
    assert "sesame" not in done.stdout + db.read_text("latin-1")


def test_forgetting(write, run, db, tmp_path):
    for name in ("old/a", "old/b", "older/c"):
        run(write(f"{name}.gguf"))
    assert run("db", "forget", tmp_path / "old", "absent").exit_code == 2
    assert run("db", "forget", tmp_path / "old").stdout == "Removed 2 models.\n"
    assert rows(db, "SELECT file FROM models JOIN checks USING (ref)") == [("c.gguf",)]


@pytest.mark.parametrize("blank", ["", " ", "\t\n"])
def test_a_blank_argument_is_refused_and_nothing_is_lost(write, run, db, blank):
    run(model := write())
    before = dump(db)
    for command in (
        ("db", "forget", blank),
        ("db", "forget", model, blank),
        ("db", "merge", blank, "--into", db),
        ("db", "merge", db, "--into", blank),
        ("query", blank),
    ):
        done = run(*command)
        assert (done.exit_code, "empty" in done.stderr) == (2, True), command
    assert dump(db) == before


def current_files(db):
    return [file for (file,) in rows(db, "SELECT file FROM models WHERE superseded_at IS NULL ORDER BY 1")]


def test_a_retired_model_keeps_its_checks_and_can_come_back(write, run, db, tmp_path):
    kept, gone, outside = (write(f"{name}.gguf") for name in ("old/a", "old/sub/b", "older/c"))
    run(kept, gone, outside)
    with closing(Database(db)) as database, database.transaction() as transaction:
        assert retire_missing(transaction, f"{tmp_path}/old/", lambda ref: ref != kept) == [gone]
        assert retire_missing(transaction, f"{tmp_path}/old/", lambda ref: ref != kept) == []
        assert retire(transaction, gone) is None
    assert current_files(db) == ["a.gguf", "c.gguf"]
    assert "b.gguf" not in run("models").stdout
    assert rows(db, "SELECT count(*) FROM checks") == [(3,)]
    run(gone)
    assert current_files(db) == ["a.gguf", "b.gguf", "c.gguf"]
    assert rows(db, "SELECT count(*) FROM models") == [(3,)]


def test_a_name_that_is_not_unicode_is_retired_only_when_gone(db):
    name = "/m/caf\udce9.gguf"
    with closing(Database(db)) as database, database.transaction() as transaction:
        transaction.insert("model", {"ref": name, "origin": name, "read_at": transaction.now})
        assert retire_missing(transaction, "/m/", lambda ref: ref != name) == []
        assert len(retire_missing(transaction, "/m/", lambda ref: True)) == 1


@pytest.mark.slow
def test_the_wait_for_a_lock_is_spent_once(write, run, db, monkeypatch):
    run(write())
    clock = iter(range(100))  # each attempt seems to take a second
    monkeypatch.setattr(locks, "time", SimpleNamespace(monotonic=partial(next, clock)))
    with closing(sqlite3.connect(db)) as other, closing(Database(db, lock_wait=3)) as database:
        other.execute("BEGIN EXCLUSIVE")
        for _ in range(2):
            with pytest.raises(StoreError, match="locked"):
                database.rows("SELECT 1")
        assert next(clock) == 2 * (3 + 1)  # three attempts, then one
        other.rollback()
        assert database.rows("SELECT count(*) FROM model") == [(1,)]


def test_a_write_goes_on_when_the_lock_is_released(write, run, db, monkeypatch):
    run(write())
    with closing(sqlite3.connect(db)) as other, closing(Database(db)) as database:
        other.execute("BEGIN")
        other.execute("SELECT * FROM model").fetchall()  # a reader holds up the commit
        monkeypatch.setattr(locks, "_log", SimpleNamespace(info=lambda *_: other.rollback()))
        with database.transaction() as transaction:
            transaction.run("DELETE FROM model")
    assert current_files(db) == []


def test_a_damaged_schema_is_a_database_error(write, run, db, tmp_path):
    run(model := write())
    intact = db.read_bytes()
    for text, byte in (
        (b"CREATE TABLE model ", 0xFF),
        (b"CREATE TABLE model ", 0x41),
        (b"summary BLOB", 0xFF),
    ):
        at = intact.index(text) + 2
        db.write_bytes(intact[:at] + bytes([byte]) + intact[at + 1 :])
        done = run(model)
        assert (done.exit_code, "will load" in done.stdout, "damaged" in done.stderr) == (0, True, True)
        for command in (("scan", model), ("db", "merge", db, "--into", tmp_path / "other.db")):
            done = run(*command)
            assert (done.exit_code, "damaged" in done.stderr) == (2, True), command


def test_a_read_only_database_serves_reads(write, run, db):
    run("scan", write())
    data = bytearray(db.read_bytes())
    data[18] = 3  # SQLite only reads a file with a later write version, even as root
    db.write_bytes(data)
    assert "1 model." in run("models", "--loads-on", "b9222").stdout
    assert run("query", "SELECT count(*) FROM runtime_support").exit_code == 0
    with (
        closing(Database(db)) as database,
        pytest.raises(StoreError) as raised,
        database.transaction() as writer,
    ):
        writer.run("DELETE FROM model")
    assert raised.value.is_read_only
