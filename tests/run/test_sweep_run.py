"""`sweep --run` and `run --skip-failing`, on programs that stand in for llama-bench and llama-server."""

import csv
import io
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from ggufcheck.runtimes.resolver import named_target
from support import fake_benchmark
from support.outside import GGUFCHECK, rows

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="the stand-ins are scripts")]
OUTCOMES = "SELECT outcome, code FROM runs ORDER BY command"
SPEEDS = """SELECT test, prompt_tokens, generated_tokens, tokens_per_second, stddev
    FROM measurements JOIN runs ON run = id ORDER BY test, tokens_per_second"""
WORKED = ("worked", None)
both_programs = pytest.mark.parametrize("program", ["llama-bench", "llama-server"])


class Probed:
    """Spares each command in this process the hundred starts of a probe."""

    def __init__(self, install, name, table):
        self._target = named_target("b9222", table)

    def target(self, facts, launch):
        return self._target


@pytest.fixture
def plan(tmp_path, monkeypatch, write, db):
    """Write plan.toml, with a program beside it."""
    monkeypatch.chdir(tmp_path)
    write()
    monkeypatch.setattr("ggufcheck.runtimes.installed.InstalledRuntime", Probed)

    def plan(program="llama-bench", flags="threads = [1, 2, 3]", more="", trouble=""):
        if not Path("bin").exists():
            fake_benchmark.install(tmp_path / "bin", 9222, program)
        Path("bin/trouble").write_text(trouble)
        head = f'program = "{program}"\nmodels = ["model.gguf"]\nruntimes = ["./bin"]\n{more}'
        Path("plan.toml").write_text(f"{head}\n[flags]\n{flags}\n")

    return plan


def started():
    return Path("bin/started").read_text().splitlines()


def until(condition):
    while not condition():
        time.sleep(0.02)


def have_ended():
    """Whether the hanging program and its child are gone, or only wait to be reaped."""
    for number in Path("bin/hanging").read_text().split():
        try:
            os.kill(int(number), 0)
            if not Path("/proc").exists() or ") Z " not in Path(f"/proc/{number}/stat").read_text():
                return False
        except (ProcessLookupError, FileNotFoundError):
            continue
    return True


def test_the_good_cells_are_measured_and_every_format_has_them(plan, run, db):
    plan(flags='threads = [1, 2]\nflash-attn = false\ncache-type-v = ["f16", "q8_0"]')
    done = run("sweep", "plan.toml", "--run")
    assert (done.exit_code, len(started())) == (1, 2)
    assert "--flash-attn 0 --cache-type-v f16" in started()[0]
    assert "[2/2] model.gguf" in done.stderr
    for part in ("200.0 ± 2.5", "2 of 4 cells (cache-type-v = q8_0)", "4 cells: 2 worked, 2 skipped."):
        assert part in done.stdout
    assert rows(db, OUTCOMES) == [WORKED, ("skipped", "invalid-flags")] * 2
    assert rows(db, SPEEDS)[1:3] == [("pp", 512, 0, 200, 2.5), ("tg", 0, 128, 100, 2.5)]

    def report(name):
        return run("sweep", "plan.toml", "--run", "--resume", "--format", name).stdout

    document = json.loads(report("json"))
    assert document["results"][2]["run"]["measurements"][0]["tokens_per_second"] == 200
    assert [(cause["code"], cause["results"]) for cause in document["skipped"]] == [("invalid-flags", [1, 3])]
    lines = [(row["code"], row["tokens_per_second"]) for row in csv.DictReader(io.StringIO(report("csv")))]
    assert lines[:4] == [("", "100.0"), ("", "100.0"), ("invalid-flags", ""), ("", "200.0")]
    assert "| 2 | f16 | 200.0 ± 2.5 | 200.0 ± 2.5 |" in report("markdown")
    for part in ("By threads", '<rect width="49.38%"', 'x1="48.15%" x2="50.62%"', "<h2>Skipped</h2>"):
        assert part in report("html")
    assert (len(started()), len(rows(db, OUTCOMES))) == (2, 4)

    run("sweep", "plan.toml", "--run")
    assert rows(db, "SELECT count(*) FROM runs GROUP BY sweep") == [(4,), (4,)]


def test_a_server_is_measured_on_loopback_as_it_was_checked(plan, run, db, monkeypatch):
    plan("llama-server", 'threads = 2\nhost = "localhost"\nport = 1')
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "1")
    assert run("sweep", "plan.toml", "--run").exit_code == 0
    *words, port = started()[0].split()
    assert (words[2:], int(port) > 1) == (["--threads", "2", "--host", "127.0.0.1", "--port"], True)
    assert rows(db, SPEEDS) == [("pp", 128, 0, 200, 0), ("tg", 0, 64, 20, 0)]


@pytest.mark.parametrize(
    ("program", "trouble", "code", "shown"),
    [
        ("llama-bench", "crashes", "cause-not-found", "the last words"),
        ("llama-server", "crashes", "cause-not-found", "exit status 1"),
        ("llama-server", "dies", "cause-not-found", "exit status 9"),
        ("llama-server", "refuses", "request-refused", "HTTP 500"),
    ],
)
def test_a_cell_that_fails_stops_no_other(plan, run, db, program, trouble, code, shown):
    plan(program, trouble=f"2 {trouble}")
    done = run("sweep", "plan.toml", "--run")
    assert (done.exit_code, rows(db, OUTCOMES)) == (1, [WORKED, ("failed", code), WORKED])
    assert shown in done.stdout


@both_programs
def test_a_hang_is_ended_and_tried_again_only_with_more_time(plan, run, db, program):
    plan(program, "threads = 1", more="time-limit = 0.3", trouble="1 hangs")
    assert "timed-out" in run("sweep", "plan.toml", "--run").stdout
    assert rows(db, "SELECT outcome, code, incidental FROM runs") == [("failed", "timed-out", 1)]
    until(lambda: not Path("bin/hanging").exists() or have_ended())
    assert "Running 0 of 1" in run("sweep", "plan.toml", "--run", "--resume").stderr
    plan(program, "threads = 1")
    assert run("sweep", "plan.toml", "--run", "--resume").exit_code == 0
    assert rows(db, OUTCOMES) == [WORKED]


@pytest.mark.parametrize(
    ("program", "number"),
    [("llama-bench", signal.SIGINT), ("llama-server", signal.SIGTERM), ("llama-bench", signal.SIGKILL)],
)
def test_an_interrupted_sweep_leaves_no_process_and_is_resumed(plan, run, db, program, number):
    plan(program, trouble="2 hangs")
    with subprocess.Popen(
        [*GGUFCHECK, "sweep", "plan.toml", "--run"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until(Path("bin/hanging").exists)
        process.send_signal(number)
        out, _ = process.communicate()
    until(have_ended)
    if number != signal.SIGKILL:
        assert (process.returncode, b"1 worked, 2 not finished" in out) == (128 + number, True)
    assert rows(db, OUTCOMES) == [WORKED, ("unknown", None)]
    plan(program)
    assert "3 cells: 3 worked." in run("sweep", "plan.toml", "--run", "--resume").stdout
    assert [line.split()[3] for line in started()] == ["1", "2", "2", "3"]
    assert rows(db, OUTCOMES) == [WORKED] * 3


def test_a_changed_model_is_measured_anew(plan, run, write):
    plan(flags="threads = 1")
    assert "no run of this plan" in run("sweep", "plan.toml", "--run", "--resume").stderr
    write(metadata={"general.name": "another"})
    run("sweep", "plan.toml", "--run", "--resume")
    assert len(started()) == 2


def test_without_run_a_plans_own_program_is_not_started(plan, run):
    plan()
    assert run("sweep", "plan.toml").exit_code == 3
    assert not Path("bin/started").exists()


@pytest.mark.parametrize(
    ("runtime", "message"), [("b9222", "only names a build"), ("./bin", "has no llama-server")]
)
def test_a_runtime_without_the_program_is_an_error(plan, run, runtime, message):
    plan()
    Path("plan.toml").write_text(f'models = "model.gguf"\nruntimes = "{runtime}"')
    done = run("sweep", "plan.toml", "--run")
    assert (done.exit_code, "Line 2" in done.stderr, message in done.stderr) == (2, True, True)


def test_skip_failing_prints_one_document(plan, db):
    plan()
    words = "-r b9222 -- bin/llama-bench -m model.gguf,absent.gguf -fa 0,1 -ctv f16 -ctv q8_0 -t 1,2 -o json"
    done = subprocess.run(
        [*GGUFCHECK, "run", "--skip-failing", *words.split()], capture_output=True, check=True
    )
    assert len(json.loads(done.stdout)) == len(rows(db, SPEEDS)) == 6
    cells = ("0 -ctv f16", "1 -ctv f16", "1 -ctv q8_0")
    assert started() == [f"-m model.gguf -fa {cell} -t 1,2 -o json" for cell in cells]
    skipped = [("skipped", "cannot-load")] * 4
    assert rows(db, OUTCOMES) == [*skipped, WORKED, ("skipped", "invalid-flags"), WORKED, WORKED]


def test_skip_failing_is_only_for_llama_bench(plan, run):
    plan("llama-server")
    done = run("run", "--skip-failing", "--", "bin/llama-server", "-m", "model.gguf")
    assert (done.exit_code, "is for llama-bench" in done.stderr) == (2, True)


def test_record_stores_the_speeds(plan, db):
    plan()
    words = "run --record -r b9222 -- bin/llama-bench -m model.gguf -o json"
    subprocess.run([*GGUFCHECK, *words.split()], capture_output=True, check=True)
    assert rows(db, SPEEDS) == [("pp", 512, 0, 100, 2.5), ("tg", 0, 128, 100, 2.5)]
    assert rows(db, "SELECT command, seconds > 0 FROM runs") == [("bin/llama-bench -m model.gguf -o json", 1)]
