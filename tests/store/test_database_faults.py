"""A database that is locked or read-only costs a warning, and never the answer."""

import json
import sqlite3
from contextlib import closing

import pytest

import ggufcheck

NEW = {"general.architecture": "smollm3"}


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_check_does_not_wait_for_a_locked_database(write, db, monkeypatch, lock):
    monkeypatch.setattr("ggufcheck.store.cache.CHECK_LOCK_WAIT", 0.05)
    ggufcheck.check(write("a.gguf"), database=db)
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute(f"BEGIN {lock}")
        report = ggufcheck.check([write("b.gguf"), write("c.gguf", metadata=NEW)], "b5649", database=db)
    assert [result.verdict for result in report.results] == ["ok", "fails"]
    (warning,) = report.warnings
    assert "Nothing was stored" in warning


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--vram", "8G"], ["new.gguf", "old.gguf"]),
        (["--loads-on", "ollama:0.6.8"], ["old.gguf"]),
        (["--fails-on", "b5649"], ["new.gguf"]),
    ],
)
def test_models_searches_a_read_only_database(write, run, db, monkeypatch, options, expected):
    run("inspect", write("old.gguf"), write("new.gguf", metadata=NEW))  # which stores no build ranges
    connect = sqlite3.connect

    def read_only(*args, **kwargs):  # file permissions do not stop root
        connection = connect(*args, **kwargs)
        connection.execute("PRAGMA query_only = ON")
        return connection

    monkeypatch.setattr("sqlite3.connect", read_only)
    done = run("models", "--json", *options)
    assert done.exit_code == 0
    assert [row["model"]["file"] for row in json.loads(done.stdout)["results"]] == expected
    assert "Nothing was stored" in done.stderr
