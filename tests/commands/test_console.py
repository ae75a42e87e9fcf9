"""Real processes: terminals, encodings, pipes, signals and completion."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import pytest

from ggufcheck.commands import cli, console, options
from ggufcheck.util import process
from support.outside import GGUFCHECK, dump, stats

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def commands(group=cli, path=()):
    for name in group.list_commands(None):
        yield (*path, name)
        if isinstance(command := group.get_command(None, name), click.Group):
            yield from commands(command, (*path, name))


def on_a_terminal(*args, stream="stdout", **variables):
    """What one stream shows. The other is dropped, since a slow machine draws a progress bar on stderr."""
    ours, theirs = os.openpty()
    environment = {**os.environ, "COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "", **variables}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: theirs}
    with subprocess.Popen([*GGUFCHECK, *args], env=environment, **streams):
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
    assert "Reading headers" in on_a_terminal("hf:o/r", stream="stderr")


@pytest.mark.parametrize("encoding", ["ascii", "cp437"])
def test_a_console_that_is_not_utf8(write, encoding):
    model = write(metadata={"general.architecture": "模型"})
    done = subprocess.run(
        [*GGUFCHECK, model], capture_output=True, env={**os.environ, "PYTHONIOENCODING": encoding}
    )
    assert (done.returncode, b"Traceback" in done.stderr, done.stdout[:7]) == (1, False, b"x model")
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
        assert (process.communicate()[1], process.returncode, db.exists()) == (b"", 130, False)


def text_parameters():
    """(command, parameter) for everything that takes text, but the few for which "" has a meaning."""
    for path in commands():
        command = cli
        for name in path:
            command = command.get_command(None, name)
        for parameter in command.params:
            is_text = isinstance(parameter.type, click.types.StringParamType | click.Path)
            if is_text and (*path, parameter.name) not in {("models", "text"), ("models", "name")}:
                yield path, parameter


def test_no_parameter_takes_empty_text():
    assert [(path, p.name) for path, p in text_parameters() if not isinstance(p.type, options.NotEmpty)] == []


@pytest.mark.parametrize(
    ("words", "name"),
    [("db forget", "REF"), ("x.gguf -r", "--runtime"), ("db merge a --into", "--into"), ("query", "SQL")],
)
def test_an_empty_argument_is_refused(run, words, name):
    done = run(*words.split(), "")
    assert (done.exit_code, done.stderr.count("\n"), f"{name} is empty" in done.stderr) == (2, 1, True)


def test_verbose_is_everywhere_and_escaped(run, monkeypatch):
    from ggufcheck.util.log import get_logger

    assert all("--verbose" in run(*command, "--help").stdout for command in commands())
    log = get_logger("ggufcheck.test")
    monkeypatch.setattr("ggufcheck.commands.console.wants_json", lambda: log.info("%s", "a\x1b\n"))
    for words in ("--verbose explain", "explain --verbose", "--verbose explain --verbose"):
        assert re.fullmatch(r"\[.*\] test: a\\x1b\\n\n", run(*words.split()).stderr)
    assert run("explain").stderr == ""


@posix
@pytest.mark.parametrize("closed", [0, 1, 2])
def test_run_keeps_a_closed_stream_closed(tmp_path, closed):
    seen = tmp_path / "seen"
    script = f'if (true 9<&{closed}); then state=open; else state=closed; fi; echo $state > "$0"'
    command = [*GGUFCHECK, "run", "--", "sh", "-c", script, seen]
    subprocess.run(["sh", "-c", f'exec "$@" {closed}>&-', "sh", *command], check=True)
    assert seen.read_text() == "closed\n"


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_removes_temporary_folders(tmp_path, name):
    program = tmp_path / "llama-server"
    program.write_text(f"#!/bin/sh\nkill -{name[3:]} $(cat {tmp_path}/pid)\n")
    program.chmod(0o755)
    (temporary := tmp_path / "tmp").mkdir()
    start = ["sh", "-c", f'echo $$ > {tmp_path}/pid; exec "$@"', "sh", *GGUFCHECK]
    done = subprocess.run(
        [*start, "runtimes", "show", program],
        env={**os.environ, "TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.Signals[name], signal.SIG_DFL),
    )
    assert (done.returncode, list(temporary.iterdir())) == (128 + signal.Signals[name], [])


@posix
def test_run_passes_on_an_ignored_signal():
    done = subprocess.run(
        [*GGUFCHECK, "run", "--", "sh", "-c", "kill -HUP $$; kill -TERM $$"],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert done.returncode == -signal.SIGTERM


def test_a_device_that_only_claims_to_be_a_terminal(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    with Path(os.devnull).open("w") as null:
        monkeypatch.setattr(null, "isatty", lambda: True)
        monkeypatch.setattr(sys, "stdout", null)
        with console.page() as page:
            assert page.terminal_width is None


def test_a_windows_crash_status_fits_a_signed_int(monkeypatch):
    statuses = []
    monkeypatch.setattr(os, "_exit", statuses.append)
    monkeypatch.setattr("atexit._run_exitfuncs", list)
    process.exit_now(0xC0000005)
    assert statuses == [-1073741819]
