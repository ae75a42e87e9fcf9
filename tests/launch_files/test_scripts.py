"""Scripts and wrappers, from the file to the report. test_shell_against_bash.py has the shell's syntax."""

import json
import os
import socket
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.cells.entry_finder import read_settings
from ggufcheck.errors import InputError
from ggufcheck.launch_files import scripts
from ggufcheck.launch_files.base import LaunchFile
from ggufcheck.launch_files.formats import launch_file_format

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the scripts' paths are not those of Windows")

GOOD = "llama-server -m old.gguf"
BAD = "llama-server -m alien.gguf"


@pytest.fixture
def save(write, tmp_path):
    write("old.gguf"), write("alien.gguf", metadata={"general.architecture": "acme"})

    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def launches(path):
    file = LaunchFile(Path(path), read_settings)
    (entry,) = launch_file_format(path).entries(file)
    return scripts.launches(entry.make_command(), file)


def read(path):
    """Each launch's arguments, or why they are not known."""
    folder = str(Path(path).parent)
    return [
        launch.doubt.message if launch.doubt else "|".join(launch.words[1:]).replace(folder, "HERE")
        for launch in launches(path)
    ]


def verdicts(path, **options):
    return [(result.entry, result.verdict) for result in ggufcheck.check(path, "b9222", **options).results]


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("./bad.sh ${PORT}", "fails"),
        ("nice -n 5 bash -eo pipefail bad.sh", "fails"),
        (f"bash -c 'source more.sh && exec {BAD} $MORE'", "fails"),
        (f"toolbox run -c llama-server {GOOD}", "ok"),
        (f"distrobox enter llama -- {BAD}", "fails"),
        (f"distrobox-enter -n llama -e {GOOD}", "ok"),
        (f"sudo -u llama {GOOD}", "ok"),
        (f"timeout -s kill 5 {BAD}", "fails"),
        (f"ggufcheck run -r b9222 -- {BAD}", "fails"),
        ("./absent.sh", "unknown"),
        ("my-wrapper --port 1", "unknown"),
        ("python3 serve.py", "unknown"),
        ("systemctl start chat", "unknown"),
        (f"ssh box {GOOD}", "unknown"),
        (f"docker exec box {GOOD}", "unknown"),
        (f"env -C /elsewhere {GOOD}", "unknown"),
        ("docker run acme/tool -m /a.gguf", "unknown"),
        ("llama-server --docker-repo ai/model", "unknown"),
        ("vllm serve a/b", None),
        ("python3 -m vllm.entrypoints.openai.api_server --model a/b", None),
        ("whisper-server -m a.bin", None),
        ("docker run nginx", None),
    ],
)
def test_only_what_plainly_starts_something_else_is_skipped(save, command, verdict):
    save("bad.sh", f"#!/bin/sh\nexec {BAD}\n"), save("more.sh", "MORE='-c 512'")
    path = save(
        "config.yaml",
        f"models:\n a:\n  cmd: {GOOD} --port ${{PORT}}\n b:\n  proxy: http://b\n  cmd: {command}\n",
    )
    assert verdicts(path) == [("a", "ok"), *[("b", verdict)] * bool(verdict)]


def test_a_toolbox_has_its_own_program(save):
    with pytest.raises(InputError, match="tells no build"):
        ggufcheck.check(save("a.sh", f"toolbox run {GOOD}"))


@pytest.mark.parametrize("form", ["text", "json", "markdown", "csv", "html", "junit", "github"])
def test_an_unknown_entry_is_in_every_report(save, run, form):
    done = run(save("a.sh", f"{GOOD}\nllama-server -m $WEIGHTS"), "-r", "b9222", "--format", form)
    assert (done.exit_code, "WEIGHTS" in done.stdout or form == "csv") == (3, True)


def test_an_unknown_entry_does_not_pass_an_upgrade(save, run):
    assert (
        run(save("a.sh", "llama-server -m $WEIGHTS"), "-r", "b8606", "--upgrade-to", "b9222").exit_code == 3
    )


@pytest.mark.parametrize(
    "start",
    [
        "",
        "WEIGHTS=$(find . | head -1)",
        "read -rp 'Which? ' WEIGHTS",
        '# WEIGHTS=a.gguf ./a.sh\necho "WEIGHTS=$WEIGHTS"; case $1 in -m) WEIGHTS=$2;; esac',
        ': "${WEIGHTS:?}"; [ -z "$WEIGHTS" ] && exit 1',
        "if nvidia-smi; then WEIGHTS=old.gguf; else WEIGHTS=b.gguf; fi",
        "WEIGHTS=old.gguf; while curl x; do WEIGHTS=b.gguf; done",
    ],
)
def test_a_variable_that_is_named_can_be_set(save, monkeypatch, start):
    path = save("a.sh", f'{start}\nllama-server -m "$WEIGHTS"')
    (result,) = ggufcheck.check(path, "b9222").results
    assert (result.verdict, "Set WEIGHTS" in result.findings[0].fix) == ("unknown", True)
    monkeypatch.setenv("WEIGHTS", "alien.gguf")
    assert verdicts(path) == [("a", "fails")]


def test_a_script_takes_arguments_and_flags(save):
    path = save("a.sh", '[ $# -gt 0 ] || exit 2\nllama-server -m "$1.gguf"')
    assert (verdicts(path), verdicts(path, flags=["alien"])) == ([("a", "unknown")], [("a", "fails")])
    assert verdicts(save("b.sh", GOOD), flags=["--no-such-flag"]) == [("b", "fails")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[ -f no.gguf ] || { echo no; exit 1; }\nllama-server -m no.gguf", ["-m|no.gguf"]),
        ("M=a; if [ ! -f $M ]; then [ -f b ] || exit; M=b; fi; llama-server -m $M", ["-m|a"]),
        ("[ -f no ] && X=--jinja\nllama-server -m a $X", ["-m|a"]),
        ("if pgrep x; then llama-server -m a; else llama-server -m b; fi", ["-m|a", "-m|b"]),
        ("n=0; while true; do llama-server -m a; n=$((n+1)); done", ["-m|a"]),
        ("llama-server -m a\nfor _ in $(seq 900); do curl x && break; done", ["-m|a"]),
        ("llama-server -m a \\\n\n-c 1", ["-m|a"]),
        ("llama-server -m a \\\n# -c 1 \\\n-c 2", ["-m|a"]),
        ("llama-server -m a \\ \n-c 1", ["-m|a| "]),
        ("X=false; pgrep x && X=true; if $X; then :; fi; llama-server -m a", ["-m|a"]),
        ("pkill llama-server; sudo cp llama-server a.gguf /x; llama-server --version", []),
        ('[ "$(id -u)" = 0 ] || bash "$0"; llama-server -m a', ["-m|a"]),
        ("\ufeffA=é\r\nllama-server \\\r\n -m $A\r\n", ["-m|é"]),
    ],
)
def test_shell(save, text, expected):
    assert read(save("a.sh", text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        f"if true; then\n{GOOD}",
        f"{GOOD} 'open",
        f"export $(cat .env | xargs)\n{GOOD}",
        f"cd $(mktemp -d)\n{GOOD}",
        f"source <(tool)\n{GOOD}",
        f"ssh box <<END\n{GOOD}\nEND",
        f'tmux new -d "{GOOD}"',
        'nohup "$(tool)" -m "$(other)"',
        'eval "$(tool)"',
        f"#!/bin/zsh\nA='-c 1'; {GOOD} $A",
        "find . -exec llama-bench -m {} ';'",
    ],
)
def test_what_is_not_read_is_unknown(save, text):
    assert [bool(launch.doubt) for launch in launches(save("a.sh", text))] == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('set "M=a b"\nllama-server.exe -m "%m%" ^\n -c 1 > log 2>&1', ["-m|a b|-c|1"]),
        ("set A=-m x\nif not defined C set C=2\nllama-server %A% -c %C%", ["-m|x|-c|2"]),
        ('start "t" /min llama-server -m "%~dp0a" -j "{\\"k\\":1}"', ['-m|HERE/a|-j|{"k":1}']),
        ('start "t" cmd /k "llama-server -m a"', ["-m|a"]),
        ("if not exist x (\n echo no\n exit /b 1\n)\nllama-server -m a & pause", ["-m|a"]),
        ('set G=1\nif "%G%"=="1" (set N=9) else (set N=0)\nllama-server -m a -ngl %N%', ["-m|a|-ngl|9"]),
        ("set M=a\ngoto run\nset M=b\n:run\nllama-server -m %M%\n:: llama-server -m c", ["-m|a"]),
        ("set M=a\n(\nset M=b\nllama-server -m %M%\n)", ["-m|a"]),
        ("set M=a\n:again\nllama-server -m %M%\ngoto again", ["-m|a"]),
    ],
)
def test_batch(save, text, expected):
    assert read(save("a.bat", text.replace("\n", "\r\n"))) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bat", "set /p M=Which?\nllama-server -m %M%"),
        ("a.bat", "set M=a\nif errorlevel 1 set M=b\nllama-server -m %M%"),
        ("a.bat", "set M=a\nif errorlevel 1 goto run\nset M=b\n:run\nllama-server -m %M%"),
        ("a.bat", "for %%f in (*.gguf) do set M=%%f\nllama-server -m %M%"),
        ("a.ps1", "$M = Read-Host\nllama-server -m $M"),
        ("a.ps1", "$M = 'a'\nif ($x -gt 1) { $M = 'b' }\nllama-server -m $M"),
        ("a.ps1", "$M = 'a'\nswitch ($x) { 1 { $M = 'b' } }\nllama-server -m $M"),
        ("a.ps1", "$M = 'a'.Trim()\nllama-server -m $M"),
    ],
)
def test_on_windows_too_an_unknown_value_is_named(save, name, text):
    (reason,) = read(save(name, text))
    assert "the variable M," in reason


POWERSHELL = """param([string]$Model = "m one.gguf", [int]$Ctx = 4096, [switch]$Fast, [string[]]$Extra = @())
$exe = Join-Path $PSScriptRoot 'llama-server'
$a = @("-m", $Model, '-c', $Ctx)
if ($Fast) { $a += "--fast" } else { $a += @('--slow', "x$Ctx") }
"starting llama-server with $Model"
& $exe @a --k=$Ctx 'it''s' "q`"r" -ot "blk\\.(1|2)\\.=CPU" -ts 1,2 `
   --x "${Model}:y" a#b # note
foreach ($n in 1, 2) { & $exe -m "m$($n).gguf" | Out-Null }
function Go($p = "usual") { & $exe -m $p 2>&1 > $null }
Go
<# & $exe no #>
Start-Process $exe -ArgumentList "-m `"a b`" -c 1", "-x" -Wait -NoNewWindow
"""


def test_powershell(save):
    """The expected words are those that PowerShell 7 gives a program."""
    assert read(save("a.ps1", POWERSHELL, "utf-16")) == [
        "-m|m one.gguf|-c|4096|--slow|x4096|--k=4096|it's|q\"r|-ot|blk\\.(1|2)\\.=CPU"
        "|-ts|1,2|--x|m one.gguf:y|a#b",
        "-m|m1.gguf",
        "-m|m2.gguf",
        "-m|usual",
        "-m|a b|-c|1|-x",
    ]


def test_the_paths_of_a_windows_file(save):
    assert verdicts(save("a.bat", "bin\\llama-server.exe -m .\\alien.gguf")) == [("a", "fails")]
    report = ggufcheck.check(save("b.bat", "llama-server -m D:\\a.gguf"), "b9222", keep_going=True)
    assert [error.code for error in report.errors] == ["not-mounted"]


def test_koboldcpps_settings(save, tmp_path):
    path = save("story.kcpps", json.dumps({"model": [], "model_param": str(tmp_path / "old.gguf")}))
    (result,) = ggufcheck.check(path, "koboldcpp:latest").results
    assert (result.entry, result.model.files, result.loads) == ("story", ("old.gguf",), True)


@pytest.mark.parametrize(
    ("name", "text", "places"),
    [
        ("a.sh", '# é\nF=\'-c 512\'\nA=(-m "a")\nllama-server "${A[@]}" $F', ["-m", "a", "-c", "512"]),
        ("a.sh", 'D=x\nM="$D/a"\nllama-server -m "$M" ${C:-1}', ["-m", "x", "/a", "1"]),
        ("a.sh", "bash -c 'llama-server -m \"a\"'", ["-m", "a"]),
        ("a.bat", 'set "F=-m a"\nllama-server %F% ^\n -c "1"', ["-m", "a", "-c", "1"]),
        ("a.ps1", "$f = @('-m', \"a\")\nllama-server @f -c", ["-m", "a", "-c"]),
    ],
)
def test_each_word_knows_where_it_is_written(save, name, text, places):
    path = save(name, text)
    (launch,) = launches(path)
    found = [place for word in launch.words[1:] for place in word.places]
    assert [text[place.start : place.end] for place in found] == places
    assert {place.file for place in found} == {path}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("pod.yaml", "apiVersion: v1\nkind: Pod", "Kubernetes"),
        ("chat.container", "[Container]\nImage=a\n[Service]\nRestart=always", "quadlet"),
        ("Makefile", f"serve:\n\t{GOOD}", "make -n"),
        ("Dockerfile.cuda", "FROM a", "Dockerfile"),
        ("image", "FROM a\nCMD b", "Dockerfile"),
        ("serve", "#!/usr/bin/env python3", "another language"),
        ("a.sh", "f() { f; }; f", "limit"),
        ("a.sh", "source a.sh", "limit"),
        ("a.sh", 'bash a.sh x "$@"', "limit"),
        ("a.sh", "A=x; while :; do A=$A$A; done", "limit"),
        ("a.sh", "echo {1..9}{1..9}{1..9}{1..9}", "limit"),
        ("a.sh", "echo {1..999999999}", "limit"),
        ("a.sh", "for a in {1..999}; do for b in {1..999}; do : $a $b; done; done", "limit"),
        ("a.bat", "set A=xx\n" + "set A=%A%%A%\n" * 40, "limit"),
        ("a.bat", "(" * 100, "limit"),
        ("a.ps1", "$a = 'xx'\n" + '$a = "$a$a"\n' * 40, "limit"),
        ("a.ps1", "(" * 100, "limit"),
        ("a.ps1", "function f { f }\nf", "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_refused_gets_one_line(save, run, name, text, said):
    done = run(save(name, text))
    assert (done.exit_code, said in " ".join(done.stderr.split())) == (2, True)


def test_a_script_runs_nothing_and_sends_nothing(save, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "something")
    save("more.sh", f"touch {tmp_path}/ran")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/${{PRIVATE:1:4}}.gguf"
        text = f"source more.sh; X=$(touch {tmp_path}/ran)\nllama-server -mu {address}"
        report = ggufcheck.check(save("a.sh", text), "b9222", keep_going=True)
    assert [error.code for error in report.errors] == ["private-address"]
    assert not (tmp_path / "ran").exists()


def test_the_secrets_of_a_sourced_file_are_masked(save):
    save(".env", "HF_TOKEN=abcdefghijkl")
    assert read(save("a.sh", "source .env; llama-server -m a --alias ${HF_TOKEN:0:9}")) == [
        "-m|a|--alias|***"
    ]


def test_only_a_regular_file_is_sourced(save, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="regular file"):
        launches(save("a.sh", f"source pipe\n{GOOD}"))
