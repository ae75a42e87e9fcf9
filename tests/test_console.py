"""Real processes: terminals, encodings, pipes, signals and completion."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import click
import pytest

from ggufcheck.commands import cli
from support.outside import GGUFCHECK, dump, stats

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def commands(group=cli, path=()):
    for name in group.list_commands(None):
        yield (*path, name)
        if isinstance(command := group.get_command(None, name), click.Group):
            yield from commands(command, (*path, name))


def on_a_terminal(*args, **variables):
    ours, theirs = os.openpty()
    environment = {**os.environ, "COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen([*GGUFCHECK, *args], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that the other side has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("command", [*commands()], ids=" ".join)
def test_every_help_has_an_example_and_fits(run, command):
    shown = run(*command, "--help").stdout
    assert re.search(r"\n {4}ggufcheck ", shown)
    assert max(map(len, shown.splitlines())) <= 80


def test_the_version_tells_how_new_the_table_is(run):
    assert re.search(r"newest build b\d{5}.* \d{4}-\d\d-\d\d", run("--version").stdout)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sw", "sweep"),
        ("explain unknown-a", "unknown-architecture"),
        ("x.gguf -r ol", "ollama"),
        ("check -r ollama:0.12.8", "ollama:0.12.8"),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": f"ggufcheck {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = {**os.environ, "_GGUFCHECK_COMPLETE": "bash_complete", **words}
    assert f"plain,{offered}\n" in subprocess.check_output(GGUFCHECK, env=environment, text=True)


@posix
def test_a_terminal_gets_colour_and_wrapped_lines(write):
    model = write(metadata={"general.architecture": "acme"})
    assert "\x1b[31m" in on_a_terminal(model)
    plain = on_a_terminal(model, NO_COLOR="1")
    assert ("\x1b" in plain, max(map(len, plain.splitlines())) <= 80) == (False, True)


@posix
def test_long_names_are_shortened_to_fit_a_terminal(write, tmp_path):
    for quant in ("Q4_0", "Q8_0"):
        write(f"m/{'A-Very-Long-Name-' * 5}{quant}.gguf")
    table = on_a_terminal(str(tmp_path / "m"), NO_COLOR="1").splitlines()[:3]
    assert (max(map(len, table)), "-Q8_0.gguf " in table[2]) == (80, True)


def test_a_mistyped_command(run):
    done = run("swep", "plan.toml")
    assert (done.exit_code, "Did you mean sweep?" in done.stderr) == (2, True)


@posix
def test_a_long_read_shows_progress(hub, write):
    write("hub/o/r/m.gguf", vocab={"size": 60_000})
    hub(mbit=20)
    assert "Reading headers" in on_a_terminal("hf:o/r")


@pytest.mark.parametrize("encoding", ["ascii", "cp437"])
def test_a_console_that_is_not_utf8(write, encoding):
    model = write(metadata={"general.architecture": "模型"})
    done = subprocess.run(
        [*GGUFCHECK, model], capture_output=True, env={**os.environ, "PYTHONIOENCODING": encoding}
    )
    assert (done.returncode, done.stderr, done.stdout[:7]) == (1, b"", b"x model")
    assert rb"\u6a21" in done.stdout


@posix
def test_a_closed_pipe_ends_quietly(write):
    reading, writing = os.pipe()
    os.close(reading)
    for args in ([write()], ["--help"], ["--version"]):
        done = subprocess.run([*GGUFCHECK, *args], stdout=writing, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (2, b""), args
    os.close(writing)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_for_the_output(write):
    with Path("/dev/full").open("w") as full:
        for args in ([write(), "--json"], ["absent.gguf", "--json"], ["--version"]):
            done = subprocess.run([*GGUFCHECK, *args], stdout=full, stderr=subprocess.PIPE, text=True)
            assert (done.returncode, "No space left" in done.stderr, "Traceback" in done.stderr) == (
                2,
                True,
                False,
            )


@posix
@pytest.mark.parametrize(("command", "status"), [("check", 0), ("scan", 2)])
def test_a_full_disk_for_the_database(write, run, db, command, status):
    import resource

    run("scan", write())
    before, size = dump(db), db.stat().st_size
    done = subprocess.run(
        [*GGUFCHECK, command, write("large.gguf", vocab={"size": 60_000})],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n"), "database" in done.stderr) == (status, 1, True)
    assert dump(db) == before


@posix
def test_ctrl_c_in_a_stalled_read(hub, write, db):
    write("hub/o/r/m.gguf", vocab={"size": 60_000})
    url = hub(fault="stall")
    with subprocess.Popen([*GGUFCHECK, "hf:o/r"], stderr=subprocess.PIPE) as process:
        while not stats(url)["faults"]:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=8)[1], process.returncode, db.exists()) == (b"", 130, False)
