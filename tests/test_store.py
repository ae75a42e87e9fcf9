import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import ggufcheck
from ggufcheck.store import database, engines, schema


def query(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def test_a_check_fills_the_views_in_the_users_data_folder(write, run, tmp_path):
    name = "x'); DROP TABLE model; --"
    path = write(metadata={"general.architecture": "smollm3", "general.name": name})
    for _ in range(2):
        run(path, "-r", "b5649", "-r", "b9222")
    db = tmp_path / "XDG_DATA_HOME/ggufcheck/ggufcheck.db"
    assert query(
        db, "SELECT ref, file, architecture, block_count, pre_tokenizer, vocab_size FROM models"
    ) == [(path, "model.gguf", "smollm3", 2, "gpt-2", 512)]
    assert query(db, "SELECT runtime, verdict FROM checks ORDER BY 1") == [
        ("b5649", "fails"),
        ("b9222", "ok"),
    ]
    assert query(db, "SELECT ref, runtime, code, effect FROM findings") == [
        (path, "b5649", "unknown-architecture", "fails")
    ]
    assert query(db, "SELECT type, tensors FROM tensor_types") == [("F32", 21)]
    assert query(db, "SELECT value FROM metadata WHERE key = 'general.name'") == [(name,)]


def test_migrations_writer_and_schema_agree(write, tmp_path):
    db = tmp_path / "x.db"
    ggufcheck.check(
        [write(metadata={"llama.context_length": {"type": "u64", "value": 2**64 - 1}})], database=db
    )
    engine = create_engine(f"sqlite:///{db}")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == database.REVISIONS[-1]
        assert all(connection.execute(table.select()).first() for table in schema.metadata.sorted_tables)
    engine.dispose()


def test_a_new_database_is_what_the_migrations_make(write, tmp_path):
    ggufcheck.check([write()], database=tmp_path / "new.db")
    engines.upgrade(tmp_path / "migrated.db")
    sql = "SELECT sql FROM sqlite_master WHERE sql NOT NULL UNION SELECT version_num FROM alembic_version"
    new, migrated = (
        sorted(text.split() for (text,) in query(tmp_path / name, sql)) for name in ("new.db", "migrated.db")
    )
    assert new == migrated


@pytest.mark.parametrize("kind", ["text", "foreign", "newer", "under a file"])
def test_an_unusable_database_costs_a_warning_and_is_left_alone(write, run, tmp_path, kind):
    db = kept = tmp_path / "x.db"
    if kind == "foreign":
        query(db, "CREATE TABLE mine (a)")
    elif kind == "newer":
        run(write(), "--db", db)
        query(db, "UPDATE alembic_version SET version_num = '9999'")
    else:
        db.write_text("not a database, but long enough to be looked at")
        db = db if kind == "text" else db / "inside.db"
    before = kept.read_bytes()
    done = run(write(), "--db", db)
    assert (done.exit_code, "will load" in done.stdout, done.stderr.count("warning:")) == (0, True, 1)
    assert kept.read_bytes() == before


def store(job):
    return ggufcheck.check([job[0]], database=job[1]).warnings


def test_processes_that_start_together_on_a_new_database(write, tmp_path):
    jobs = [(write(f"{number}.gguf"), tmp_path / "x.db") for number in range(4)]
    with ProcessPoolExecutor(4) as pool:
        assert list(pool.map(store, jobs)) == [()] * 4
    assert query(tmp_path / "x.db", "SELECT count(*) FROM checks") == [(4,)]
