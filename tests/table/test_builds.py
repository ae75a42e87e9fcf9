"""Each build's commit, date and release. The expected values are from llama.cpp's git history."""

from ggufcheck.table.builds import build_rows, date_of, runs_of_days
from ggufcheck.table.current import current_table


def test_a_build_has_its_commit_date_and_release(frozen_table):
    rows = {row["build"]: row for row in build_rows(current_table())}
    assert rows[10566] == {
        "build": 10566,
        "commit_id": "bb4caa754",
        "date": "2026-08-21",
        "release": "v0.2.0",
    }
    assert rows[12651] == {"build": 12651, "commit_id": "f5e6915c2", "date": "2026-11-23", "release": None}
    assert date_of(999_999, current_table()) is None


def test_a_day_is_stored_once_for_each_run_of_builds():
    assert runs_of_days(enumerate("aabbba", 1)) == [(2, "a"), (5, "b"), (6, "a")]


def test_a_fix_gives_the_date_of_a_build_but_not_of_another_runtimes_release(write, judge):
    path = write(metadata={"tokenizer.ggml.pre": "deepseek-r1-qwen"})
    assert "b4514 is from 2025-01-20." in judge(path, "b4500").findings[0].fix
    assert " is from " not in judge(path, "llama-cpp-python:0.3.2").findings[0].fix
