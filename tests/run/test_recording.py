"""`run --record`: the command behaves as it would alone, and its outcome is stored."""

import os
import select
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ggufcheck.diagnosis import recording as outcomes
from ggufcheck.run.record import Transcript
from ggufcheck.store.runs import Ending
from support.outside import GGUFCHECK, dump, rows

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="the stand-in programs are scripts"),
]
READY = "main: server is listening on http://127.0.0.1:8080 - starting the main loop\n"
REFUSED = "llama_model_load: error loading model: unknown model architecture: 'smollm3'\n"
SERVES = f"print({READY!r}, end='', file=sys.stderr, flush=True); time.sleep(600)"
OUTCOMES = "SELECT predicted, outcome, code, exit_status FROM runs ORDER BY recorded_at"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@pytest.fixture
def start(tmp_path, monkeypatch, write, db):
    """Start a recorded command whose program runs the given Python code."""
    monkeypatch.chdir(tmp_path)
    write()
    started = []

    def start(code, words="llama-server -m model.gguf", options="-r b9222", **streams):
        program, *flags = words.split()
        Path(program).write_text(f"#!{sys.executable} -IS\nimport os, signal, sys, time\n{code}\n")
        Path(program).chmod(0o755)
        command = [*GGUFCHECK, "run", "--record", *options.split(), "--", f"./{program}", *flags]
        started.append(subprocess.Popen(command, **PIPES | streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def ended(process, typed=b""):
    out, err = process.communicate(typed)
    return process.returncode, out, err


def test_input_output_and_status_pass_unchanged(start, db):
    code = f"sys.stdout.buffer.write(sys.stdin.buffer.read() * 99_999); print({REFUSED!r}, file=sys.stderr)"
    typed = b"\xff\0\r\n\x1b[0m"
    assert ended(start(f"{code}; sys.exit(7)"), typed) == (7, typed * 99_999, f"{REFUSED}\n".encode())
    assert rows(db, OUTCOMES) == [("ok", "failed", "unknown-architecture", 7)]
    joined = "SELECT file, runtime FROM runs JOIN checks USING (ref, runtime, flags) JOIN models USING (ref)"
    assert rows(db, joined) == [("model.gguf", "b9222")]


def test_streams_that_go_to_one_place_keep_their_order(start):
    code = "for number in range(999): os.write(1 + number % 2, b'%d ' % number)"
    _, out, _ = ended(start(code, stderr=subprocess.STDOUT))
    assert [int(word) for word in out.split()] == list(range(999))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_ready_server_that_is_stopped_has_worked(start, db, number):
    process = start(f"signal.signal(signal.SIGINT, signal.SIG_DFL); {SERVES}")
    assert process.stderr.readline() == READY.encode()
    process.send_signal(number)
    assert ended(process) == (-number, b"", b"")
    assert rows(db, OUTCOMES) == [("ok", "worked", None, 128 + number)]


COUNTS_TERMINATIONS = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
print(os.getpid(), flush=True)
while signal.sigwait([signal.SIGTERM, signal.SIGUSR1]) == signal.SIGTERM:
    print("terminated", flush=True)
"""


@pytest.mark.parametrize("sender", ["kill", "group", "timeout", "systemd"])
def test_a_termination_arrives_once_however_it_is_sent(start, sender):
    process = start(COUNTS_TERMINATIONS, start_new_session=True)
    command = int(process.stdout.readline())
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    if sender == "systemd" and not children.exists():
        pytest.skip("the processes of the service cannot be listed")
    process.send_signal(signal.SIGSTOP)  # so that it cannot act between two of the sender's calls
    if sender != "group":
        process.terminate()
    if sender in ("group", "timeout"):
        os.killpg(process.pid, signal.SIGTERM)
    if sender == "systemd":
        assert str(command) in children.read_text().split()
        for child in children.read_text().split():
            os.kill(int(child), signal.SIGTERM)
    process.send_signal(signal.SIGCONT)
    assert process.stdout.readline() == b"terminated\n"
    process.send_signal(signal.SIGUSR1)  # signals are passed on in order, so none is still to come
    assert ended(process)[:2] == (0, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a process's first environment")
@pytest.mark.parametrize("options", [[], ["--record"]])
@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_command_gets_the_users_own_environment(db, options, locale):
    given = {
        name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))
    } | locale
    done = subprocess.run([*GGUFCHECK, "run", *options, "--", "env", "-0"], env=given, capture_output=True)
    assert dict(item.split("=", 1) for item in done.stdout.decode().split("\0")[:-1]) == given


@pytest.mark.skipif(sys.platform != "linux", reason="Linux lets a thread be chosen for a signal")
def test_a_signal_that_lands_on_another_thread_is_passed_on(start):
    process = start(SERVES)
    assert process.stderr.readline() == READY.encode()
    newest_thread = max(int(task.name) for task in Path(f"/proc/{process.pid}/task").iterdir())
    os.kill(newest_thread, signal.SIGTERM)
    assert ended(process) == (-signal.SIGTERM, b"", b"")


def test_a_crash_replaces_the_outcome_of_a_ready_server(start, db):
    process = start(f"os.write(2, {READY.encode()!r}); input(); os.kill(os.getpid(), signal.SIGSEGV)")
    assert process.stderr.readline() == READY.encode()
    while not rows(db, OUTCOMES):
        time.sleep(0.01)
    assert rows(db, OUTCOMES) == [("ok", "worked", None, None)]
    assert ended(process, b"\n") == (-signal.SIGSEGV, b"", b"")
    assert rows(db, OUTCOMES) == [("ok", "failed", None, 128 + signal.SIGSEGV)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can")
def test_the_command_is_killed_with_ggufcheck(start):
    alive, held = os.pipe()
    process = start(f"os.write({held}, b'!'); {SERVES}", pass_fds=[held])
    os.close(held)
    with os.fdopen(alive, "rb") as pipe:
        assert pipe.read(1) == b"!"
        process.kill()
        assert pipe.read() == b""


def test_a_terminal_stays_one_and_its_ctrl_c_arrives_once(start):
    import fcntl
    import termios

    code = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print(os.isatty(1), flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    print("interrupted", flush=True)
"""
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(PIPES, terminal)
    process = start(
        code, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY), **streams
    )
    with os.fdopen(keyboard, "r+b", buffering=0) as screen:
        assert screen.readline() == b"True\r\n"
        screen.write(b"\x03")
        assert screen.readline().endswith(b"interrupted\r\n")
        process.send_signal(signal.SIGUSR1)
        assert process.wait() == 0
        assert select.select([screen], [], [], 0) == ([], [], [])
    os.close(terminal)


def test_a_process_that_is_left_behind_is_not_waited_for(start):
    process = start("os.fork() or sys.stdin.read()")
    assert process.wait() == 0


def test_a_reader_that_goes_away_breaks_the_commands_pipe(start, db):
    process = start("signal.signal(signal.SIGPIPE, signal.SIG_DFL)\nwhile True: os.write(1, b'y' * 999)")
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE
    assert rows(db, "SELECT outcome FROM runs") == [("unknown",)]


def test_what_the_check_stops_is_skipped_unless_forced(start, write, db):
    write(metadata={"general.architecture": "smollm3"})
    assert ended(start("print('started')", options="-r b5649"))[:2] == (1, b"")
    assert ended(start("print('started')", options="-r b5649 --force"))[:2] == (0, b"started\n")
    assert ended(start("print('started')", options="-r b5649 --dry-run"))[0] == 1
    assert rows(db, OUTCOMES) == [
        ("fails", "skipped", "unknown-architecture", None),
        ("fails", "worked", None, 0),
    ]


def test_a_missing_model_is_recorded_too(start, db, tmp_path):
    ended(start("", "llama-server -m absent.gguf -c 512"))
    expected = (str(tmp_path / "absent.gguf"), "b9222", "-c 512", "fails", "skipped")
    assert rows(db, "SELECT ref, runtime, flags, predicted, outcome FROM runs") == [expected]


@pytest.mark.parametrize(("status", "outcome"), [(0, "worked"), (1, "unknown")])
def test_a_failure_is_not_blamed_on_every_cell_of_a_benchmark(start, db, status, outcome):
    ended(start(f"sys.exit({status})", "llama-bench -m model.gguf -ub 256,512"))
    assert rows(db, "SELECT program, outcome FROM runs") == [("bench", outcome)] * 2


@pytest.mark.parametrize(
    "model", ["-m model.gguf", "-m absent.gguf", "-mu http://me:sesame@127.0.0.1:1/m?sesame"]
)
def test_no_secret_is_stored(start, db, monkeypatch, model):
    monkeypatch.setenv("LLAMA_API_KEY", "sesame")
    monkeypatch.setenv("HF_TOKEN", "sesame")
    words = f"llama-server {model} --api-key sesame -hft sesame --api-key=sesame"
    ended(start("sys.exit(f'error: {sys.argv}')", words, options="-r b9222 --force --offline"))
    assert len(rows(db, OUTCOMES)) == 1
    assert "sesame" not in str(dump(db))
    assert b"sesame" not in db.read_bytes()


def test_no_secret_among_a_wrappers_words_is_stored(start, db):
    words = "wrapper HF_TOKEN=sesame --env=LLAMA_API_KEY=sesame llama-server -m model.gguf"
    ended(start("", words, options="-r b9222 --force"))
    assert rows(db, "SELECT program, outcome FROM runs") == [("unknown", "worked")]
    assert b"sesame" not in db.read_bytes()


def test_a_locked_database_does_not_hold_up_the_command(start, run, db):
    run("inspect", "model.gguf")
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        process = start("print('started', flush=True); input(); sys.exit(5)")
        assert process.stdout.readline() == b"started\n"
    assert ended(process, b"\n")[0] == 5
    assert "failed-before" in run("model.gguf", "-r", "b9222").stdout


def test_an_unusable_database_costs_only_warnings(start, db):
    db.write_text("not a database, but long enough to be looked at")
    status, out, err = ended(start("print('started'); sys.exit(5)"))
    assert (status, out, b"The outcome was not recorded" in err) == (5, b"started\n", True)


@pytest.mark.parametrize(
    ("log", "status", "was_stopped", "outcome"),
    [
        (READY + "srv  operator(): got exception: parse error\n", 0, True, "worked"),
        (READY + "Received second interrupt, terminating immediately.\n", 1, True, "worked"),
        (READY, 137, False, "unknown"),
        (READY, 134, False, "failed"),
        ("main: loading model\n", 143, True, "unknown"),
        ("main: loading model\n", 137, False, "failed"),
        (REFUSED, 143, True, "failed"),
        (REFUSED, 0, False, "failed"),
        ("", 0, False, "worked"),
        ("", 1, False, "failed"),
    ],
)
def test_the_outcome_follows_from_output_and_ending(log, status, was_stopped, outcome):
    transcript = Transcript()
    for byte in log.encode():
        transcript.add(2, bytes([byte]))
        transcript.add(1, b".")
    ending = Ending(status=status, was_stopped=was_stopped)
    assert outcomes.of_command(ending, transcript.text(), was_ready=transcript.shows_ready).outcome == outcome


@pytest.mark.parametrize("noise", [b"request\n" * 8192, b"." * 65_536], ids=["lines", "one line"])
def test_only_the_ends_of_a_long_output_are_kept(noise):
    transcript = Transcript()
    for chunk in (READY.encode(), *[noise] * 200, b"last words"):
        transcript.add(2, chunk)
    text = transcript.text()
    assert (text.startswith(READY), text.endswith("last words"), len(text) < 2 << 20) == (True, True, True)
