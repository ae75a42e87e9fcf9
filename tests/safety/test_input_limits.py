"""Input that would hang or swell is refused with one line. Without the limits, these tests would not end."""

import os
import sys

import pytest

import ggufcheck
from ggufcheck.util.secrets import masked

pytestmark = pytest.mark.slow

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it needs pipes, links or bytes in arguments")
SERVICE = "image: 'ghcr.io/ggml-org/llama.cpp:server-b9222'"


@pytest.fixture(autouse=True)
def in_folder_with_model(tmp_path, monkeypatch, write, db):
    write("m.gguf")
    monkeypatch.chdir(tmp_path)


def test_a_pattern_that_backtracks_for_ever_is_refused(monkeypatch):
    monkeypatch.setattr("ggufcheck.cells.pattern_limit.SECONDS", 0.0)
    with pytest.raises(ggufcheck.InputError, match=r"pattern '\(\.\*\.\*\)\*X' takes over the limit"):
        ggufcheck.check("m.gguf", "b9222", flags=["-ot", "(.*.*)*X=CPU"])


def test_an_ordinary_pattern_is_not():
    flags = ["-ot", r"blk\.(?!0)(\d+)\.ffn_.*=CPU"]
    assert ggufcheck.check("m.gguf", "b9222", flags=flags).verdict == "ok"


@pytest.mark.parametrize(
    "piece", ["-", "-a ", "http://", "://a:", "--api-key ", '"key":"', "\\", "A_KEY", "hf_", "a=", " "]
)
def test_masking_a_megabyte_ends(piece):
    assert masked(piece * (2**20 // len(piece)) + "\n -hft secret").endswith("***")


@posix_only
@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("a.yaml", "models: {a: {cmd: llama-server -m PATH}}", "check"),
        ("a.yaml", "models: {a: {cmd: llama-server -m m.gguf --mmproj PATH}}", "check"),
        ("a.yaml", "models: {a: {cmd: llama-server -m m.gguf --lora PATH}}", "check"),
        ("a.yaml", "models: {a: {cmd: llama-server -m m.gguf --chat-template-file PATH}}", "check"),
        ("a.yaml", "models: {a: {cmd: llama-server --models-preset PATH}}", "check"),
        ("a.yaml", "include: [PATH]", "check"),
        ("a.service", "[Service]\nEnvironmentFile=PATH\nExecStart=llama-server -m m.gguf", "check"),
        ("Modelfile", "FROM PATH", "check"),
        ("plan.toml", 'models = ["PATH"]', "sweep"),
        ("plan.toml", 'models = ["m.gguf"]\n[flags]\nchat-template-file = "PATH"', "sweep"),
        ("list.txt", "PATH", "scan"),
        *(("pipe", None, command) for command in ("check", "sweep", "diagnose", "scan", "inspect")),
    ],
)
def test_a_pipe_is_never_waited_for(tmp_path, run, name, text, command):
    os.mkfifo("pipe")
    reading, writing = os.pipe()
    for path in (tmp_path / "pipe", f"/dev/fd/{reading}"):
        if text:
            (tmp_path / name).write_text(text.replace("PATH", str(path)))
        result = run(command, name, *["-r", "b9222"] * (command == "check"))
        assert result.exit_code in (1, 2)
        assert "not a regular file" in " ".join(result.output.split())
    os.close(reading)
    os.close(writing)


@posix_only
def test_a_pipe_that_the_user_gave_is_read(run):
    reading, writing = os.pipe()
    os.write(writing, b'models = ["m.gguf"]')
    os.close(writing)
    assert run("sweep", f"/dev/fd/{reading}").exit_code == 0
    os.close(reading)


@posix_only
def test_a_glob_survives_links_that_loop(tmp_path):
    for name in "abc":
        (tmp_path / name).symlink_to(".")
    (tmp_path / "plan.toml").write_text('models = ["**/*.gguf"]')
    assert [model.ref for model in ggufcheck.sweep("plan.toml").models] == [str(tmp_path / "m.gguf")]


LONG = "x" * 60_000


@pytest.mark.parametrize(
    "files",
    [
        {"a.yaml": "services: {a: {}}", ".env": f"A={LONG}\n" + "".join(f"B{n}=$A\n" for n in range(50_000))},
        {"a.yaml": f"services: {{a: {{{SERVICE}, command: [{'$A,' * 50_000}]}}}}", ".env": f"A={LONG}"},
        {"a.yaml": f"services: {{a: {{env_file: [{'e,' * 50_000}]}}}}", "e": f"#{LONG}"},
        {"a.yaml": f"x: &x {LONG}\nmodels: {{a: {{cmd: p, env: [{'*x,' * 50_000}]}}}}"},
        {
            "a.yaml": f"macros: {{m: {LONG}}}\nmodels:\n"
            + "".join(f" a{n}: {{cmd: 'p ${{m}}'}}\n" for n in range(999))
        },
        {"a.yaml": f"models: {{a: {{cmd: llama-server -m m.gguf {'--zq ' * 2000}}}}}"},
    ],
    ids=["variables", "words", "env-files", "aliases", "macros", "flags"],
)
def test_what_multiplies_is_refused(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    errors = ggufcheck.check("a.yaml", "b9222", keep_going=True).errors
    assert 0 < len(errors) <= 2
    assert all("limit of" in error.message for error in errors)


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [
        ["m.gguf", "--", "--alias", "\udcff"],
        ["m.gguf", "--runtime=\udcff"],
        ["hf:owner/repo:\udcff"],
        ["query", "SELECT '\udcff'"],
        ["models", "\udcff"],
        ["run", "--dry-run", "-r", "b9222", "--", "llama-server", "-m", "m.gguf", "--alias", "\udcff"],
    ],
)
def test_an_argument_that_is_not_utf8_gets_one_line(run, arguments):
    result = run(*arguments)
    assert result.exit_code == 2
    (line,) = result.stderr.splitlines()
    assert "not UTF-8" in line
