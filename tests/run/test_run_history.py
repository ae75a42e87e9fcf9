"""Recorded runs: those of logs, and what they mean for later checks."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from textwrap import indent

import pytest

import ggufcheck
from ggufcheck.launch.settings import settings_of
from ggufcheck.run import check as run_api
from ggufcheck.run import record as run_record
from ggufcheck.store.runs import Ending
from support.outside import queries_of, rows

NEW = {"general.architecture": "smollm3"}
LOADING = "main: loading model 'model.gguf'\n"
REFUSED = "llama_model_load: error loading model: unknown model architecture: 'smollm3'\n"


@pytest.fixture
def record(write, db, tmp_path, monkeypatch):
    """Record a command as if it had printed `log` and ended with `status`. With None, it was skipped."""
    monkeypatch.chdir(tmp_path)
    write()

    def record(words, status, *, log="", runtime="b9222", backend=None):
        command = words.split()
        checked = run_api.check_command(command, runtime, backend=backend, database=db)
        recorder = run_record.RunRecorder(command, runtime, checked, db)
        if status is None:
            assert recorder.skip() == []
            return
        recorder.add_output(2, log.encode())
        assert recorder.finish(Ending(status=status, was_stopped=False)) == []

    return record


@pytest.fixture
def warns(db):
    def warns(flags="", model="model.gguf", runtime="b9222", **options):
        (result,) = ggufcheck.check(model, runtime, flags=flags.split(), database=db, **options).results
        return "failed-before" in [finding.code for finding in result.findings]

    return warns


def test_a_failure_warns_until_a_run_works(record, warns, run, db):
    assert not warns("-c 512")  # from here on, its result comes from the cache
    record("llama-server -m model.gguf -c 512", 1, log=REFUSED)
    (result,) = json.loads(run("model.gguf", "-r", "b9222", "--json", "--", "-c", "512").stdout)["results"]
    assert (result["verdict"], result["findings"][-1]["subjects"]) == ("warns", ["unknown-architecture"])
    record("llama-server -m model.gguf -c 512", None)
    assert warns("-c 512")
    record("llama-server -m model.gguf -c 512", 0)
    assert not warns("-c 512")
    assert rows(db, "SELECT DISTINCT predicted, flags FROM runs") == [("ok", "-c 512")]
    assert rows(db, "SELECT DISTINCT verdict, flags FROM checks") == [("ok", "-c 512")]


def test_only_the_same_launch_warns(record, warns, write):
    record("llama-server -m model.gguf -np 2 -c 512 --port 8081", 1, backend="cpu")
    same = "--ctx-size 512 --parallel 2 --host 0.0.0.0"
    assert warns(same, ram="64G")
    assert warns(same, model=shutil.copy("model.gguf", "copy.gguf"))
    assert not warns("-c 512")
    assert not warns(same, runtime="b8606")
    assert not warns(same, backend="cuda")
    write(metadata={"general.name": "another"})
    assert not warns(same)


def test_another_programs_failure_does_not_warn(record, warns):
    record("llama-bench -m model.gguf", 1)
    assert not warns()


def test_a_companion_counts_by_its_content(record, warns, write):
    draft = write("draft.gguf")
    record("llama-server -m model.gguf -md draft.gguf", 1)
    assert warns(f"--model-draft {draft}")
    write("draft.gguf", metadata={"general.name": "another"})
    assert not warns("-md draft.gguf")


@pytest.mark.parametrize(
    "log",
    [
        "start: couldn't bind HTTP server socket, hostname: 127.0.0.1, port: 80",
        "error: invalid argument: --metrics",
    ],
)
def test_a_failure_that_lies_outside_the_settings_does_not_warn(record, warns, db, log):
    record("llama-server -m model.gguf --port 80 --metrics", 1, log=log)
    assert rows(db, "SELECT outcome, incidental FROM runs") == [("failed", 1)]
    assert not warns()


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("-c 1 -ngl -1", "--gpu_layers -1 --ctx-size=1", True),
        ("-c 1 -c 2", "-c 2", True),
        ("-fa", "--flash-attn on", True),
        ("--vram=8G --api-key '***' -t 4 -v", "", True),
        ("-ot a=CPU -ot b=CPU", "-ot b=CPU", False),
        ("--forks-own 1", "--forks-own 2", False),
        ("--no-mmap --mmap", "--mmap --no-mmap", False),
        ("--alias --embedding", "", True),
        ("--alias -c 512", "", False),
        ("--alias my model", "--alias 'my model'", True),
    ],
)
def test_settings(one, other, are_same):
    assert (settings_of(one) == settings_of(other)) == are_same


@pytest.mark.parametrize(
    ("flags", "stored"),
    [
        ("--ram=8G -np 2 -c 512 --port 1 -fa", "--ctx-size 512 --flash-attn on --parallel 2"),
        ("--lora-scaled a.gguf 0.5 -mm /x/y.gguf", "--lora-scaled a.gguf 0.5 --mmproj y.gguf"),
        ("--chat-template 'a b' --forks_own=1 2", "--chat-template 'a b' --forks-own 1 2"),
    ],
)
def test_settings_are_those_that_earlier_releases_stored(flags, stored):
    assert settings_of(flags) == stored


def test_a_run_matches_though_its_release_read_the_flags_otherwise(record, warns, db):
    record("llama-server -m model.gguf --alias --embedding", 1)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE run SET settings = '--embedding'")
    assert warns("--alias --embedding")
    assert not warns("--embedding")


def test_runs_stay_with_their_revision_until_it_is_forgotten(record, write, run, db, tmp_path):
    record("llama-server -m model.gguf", 1)
    record("llama-server -m absent.gguf", None)
    write(metadata=NEW)
    run("scan", tmp_path)
    record("llama-server -m model.gguf", 0)
    sql = "SELECT architecture, outcome FROM runs LEFT JOIN models USING (ref) ORDER BY recorded_at"
    assert rows(db, sql) == [("llama", "failed"), (None, "skipped"), ("smollm3", "worked")]
    ((pinned,),) = rows(db, "SELECT ref FROM runs WHERE outcome = 'failed'")
    assert run("db", "forget", pinned, "absent.gguf").stdout == "Removed 1 model.\n"
    assert rows(db, sql) == [("smollm3", "worked")]


def test_the_manuals_queries(record, write, run, db, tmp_path):
    new = write("new.gguf", metadata=NEW)
    record("llama-server -m model.gguf -c 256", 1, runtime="b5649")
    for context in (256, 512):
        record(f"llama-server -m new.gguf -c {context} --port 81", None, runtime="b5649")
    record("llama-server -m new.gguf -c 256", 0)
    plan = 'models = ["model.gguf", "new.gguf"]\nruntimes = ["b9222"]\n[flags]\nctx-size = [256, 512]'
    Path("plan.toml").write_text(plan)
    run("sweep", "plan.toml")
    wrong_predictions, to_run_again = queries_of("sweeps.md")
    model = str(tmp_path / "model.gguf")
    assert rows(db, wrong_predictions) == [(model, "b5649", "-c 256", "ok", "failed", None)]
    assert sorted(rows(db, to_run_again)) == [(model, "--ctx-size 256"), (new, "--ctx-size 512")]


def test_a_sweeps_cell_warns_too(record, db):
    record("llama-server -m model.gguf -c 512", 1)
    Path("plan.toml").write_text(
        'models = ["model.gguf"]\nruntimes = ["b9222"]\n[flags]\nctx-size = [256, 512]'
    )
    assert [result.verdict for result in ggufcheck.sweep("plan.toml", database=db).results] == ["ok", "warns"]


def test_logs_are_recorded_once_and_only_on_request(record, warns, write, run, db):
    model = write(metadata=NEW)
    Path("bad.log").write_text(LOADING + REFUSED)
    Path("good.log").write_text("main: loading model '/elsewhere/m.gguf'\nmain: model loaded\n")
    run("diagnose", "bad.log", "-r", "b5649")
    assert not db.exists()
    for _ in range(2):
        assert run("diagnose", "--record", "bad.log", "absent.log", "good.log", "-r", "b5649").exit_code == 2
    assert rows(db, "SELECT ref, runtime, predicted, outcome, code FROM runs ORDER BY recorded_at") == [
        (model, "b5649", "fails", "failed", "unknown-architecture"),
        ("/elsewhere/m.gguf", "b5649", None, "worked", None),
    ]
    assert warns(runtime="b5649")


BEGINS = f"build: 5649 (0123abcd)\n{LOADING}"
FAILS = f"{BEGINS}{REFUSED}main: exiting due to model loading error\n"
WORKS = f"{BEGINS}main: model loaded\n"


@pytest.mark.parametrize(
    ("starts", "outcomes"),
    [
        ([FAILS] * 3, ["failed"]),
        (["I got this:\n" + FAILS, "and again:\n" + FAILS], ["failed"]),
        (["ggml_cuda_init: found 1 CUDA devices\n" + FAILS] * 2, ["failed"]),
        ([FAILS, WORKS, FAILS], ["worked", "failed"]),
        (
            [indent(FAILS, f"May 01 10:00:0{second} box llama[7]: ") for second in (1, 2)],
            ["failed"] * 2,
        ),
    ],
)
def test_each_start_of_a_log_is_recorded_once(record, run, db, starts, outcomes):
    Path("pasted.log").write_text("".join(starts))
    run("diagnose", "--record", "pasted.log")
    assert rows(db, "SELECT outcome FROM runs ORDER BY recorded_at") == [(outcome,) for outcome in outcomes]


def test_a_run_has_the_checks_cause_if_its_log_names_none(record, write, run, db):
    write(metadata=NEW)
    Path("bad.log").write_text(LOADING + "main: exiting due to model loading error\n")
    run("diagnose", "--record", "bad.log", "-r", "b5649")
    assert rows(db, "SELECT outcome, code FROM runs") == [("failed", "unknown-architecture")]


def test_a_log_says_nothing_of_a_file_that_was_written_later(record, warns, run, db):
    Path("bad.log").write_text(LOADING + REFUSED)
    os.utime("bad.log", (0, 0))
    run("diagnose", "--record", "bad.log", "-r", "b9222")
    assert rows(db, "SELECT predicted, outcome FROM runs") == [(None, "failed")]
    assert not warns()
