"""`run`, and the command lines that it reads."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ggufcheck.launch.command import Command, ModelArgument
from ggufcheck.launch.parse import parse_command
from support import fake_runtime
from support.facts import TABLE
from support.outside import GGUFCHECK

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="the stand-in programs are scripts"),
]
NEW = {"general.architecture": "smollm3"}
ECHO = """#!/bin/sh
echo $$ "$@"
cat
[ "$1" = --metrics ] && kill -PIPE $$
exit 7
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run ggufcheck in tmp_path, where the runtimes on PATH only repeat what they were given."""
    for name in ("llama-server", "llama-bench", "koboldcpp"):
        (tmp_path / name).write_text(ECHO)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def start(*words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([*GGUFCHECK, "run", *words], text=True, **pipes) as process:
            out, err = process.communicate("typed")
        return process.returncode, out.replace(str(process.pid), "PID", 1), err

    return start


@pytest.fixture
def judged(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def judged(command, runtime="b9222", *options):
        done = run("run", "--dry-run", "--json", "-r", runtime, *options, "--", *command.split())
        return done.exit_code, json.loads(done.stdout)["results"]

    return judged


def test_a_good_command_takes_over_the_process(write, start):
    write()
    done = start("-r", "b9222", "--", "llama-server", "-m", "model.gguf", "--offline", "-a", "a  *")
    assert done == (7, "PID -m model.gguf --offline -a a  *\ntyped", "")
    assert start("-r", "b9222", "llama-server", "--metrics", "-m", "model.gguf")[0] == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("llama-server -m new.gguf", "unknown model architecture: 'smollm3'"),
        ("env A=1 nice llama-server -m new.gguf", "unknown model architecture"),
        ("llama-bench -m model.gguf,new.gguf", "new.gguf"),
        ("llama-bench -m model.gguf -fa 0,1 -ctv q8_0", "1 of 2 cells will load"),
        ("llama-server -m model.gguf -md llama.gguf", "draft-mismatch"),
        ("llama-server -m model.gguf --ctx-sise 512", "--ctx-size"),
        ("llama-server --model=model.gguf", "invalid-flags"),
        ("llama-bench -m model.gguf --ctx-size 512", "invalid-flags"),
        ("llama-server -m absent.gguf", "No such file"),
        ("llama-server -m koboldcpp", "Not a GGUF file"),
    ],
)
def test_a_doomed_command_never_starts(write, start, words, said):
    write(), write("new.gguf", metadata=NEW), write("llama.gguf", base="tiny-llama")
    status, out, err = start("-r", "b5649", "--", *words.split())
    assert (status, out, said in err) == (1, "", True)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-r b99999 -- llama-server -m alien.gguf", 3),
        ("-r b9222 -- llama-server -hf o/r", 2),
        ("-r b9222 -- llama-server --port 1", 2),
        ("-r b9222 -- llama-server -m warns.gguf", 1),
    ],
)
def test_in_doubt_it_starts_unless_strict(write, start, words, status):
    write("alien.gguf", metadata={"general.architecture": "acme"})
    write("warns.gguf", metadata={"tokenizer.ggml.pre": None})
    started, _, said = start(*words.split())
    assert (started, bool(said)) == (7, True)
    assert start("--strict", *words.split())[:2] == (status, "")


def test_asking_for_help_loads_nothing(start):
    assert start("llama-server", "-m", "absent.gguf", "--help")[::2] == (7, "")
    assert start("no-such-program")[0] == 2


def test_the_runtime_is_the_commands_own_program(write, run, tmp_path):
    names = {"architecture": [*TABLE.timeline.features_at("architecture", 5649)[0]]}
    program = fake_runtime.install(tmp_path / "bin", names)
    done = run("run", "--dry-run", "--json", "--", program, "-m", write(metadata=NEW))
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, result["runtime"]["version"], result["evidence"]) == (1, program, "probes")


def test_a_stored_file_that_is_gone_stops_it(write, judged):
    path = write()
    assert judged("llama-server -m model.gguf")[0] == 0
    Path(path).unlink()
    assert judged("llama-server -m model.gguf --offline", "b9222", "--offline") == (1, [])


def test_it_takes_the_file_that_hf_would(hub, write, judged):
    for quant in ("BF16", "F16", "Q4_K_M", "Q8_0"):
        write(f"hub/o/r/m-{quant}.gguf")
    hub()
    taken = {
        "-hf o/r": "m-Q4_K_M.gguf",
        "-hf o/r:f16": "m-BF16.gguf",
        "--hf-repo o/r:F16 --hf-file m-Q8_0.gguf": "m-Q8_0.gguf",
    }
    assert {words: judged(f"llama-server {words}")[1][0]["model"]["files"][0] for words in taken} == taken
    assert judged("llama-server -hf o/r:Q2_K") == (1, [])


def test_a_repos_projector_counts_only_where_it_is_fetched(hub, write, judged):
    write("hub/o/r/m-Q8_0.gguf")
    clip = {"general.architecture": "clip", "clip.projector_type": "acme", "clip.has_vision_encoder": True}
    write("hub/o/r/mmproj-F16.gguf", base=None, metadata=clip, tensors={"v.patch_embd.weight": [32]})
    hub()
    commands = ("llama-server -hf o/r", "llama-server -hf o/r --no-mmproj", "llama-bench -hf o/r")
    assert [judged(command)[0] for command in commands] == [1, 0, 0]


def test_a_template_is_no_concern_of_the_benchmarks(write, judged):
    write(metadata={"tokenizer.chat_template": "{% if %}"})
    assert [judged(f"{program} -m model.gguf")[0] for program in ("llama-server", "llama-bench")] == [1, 0]


def test_arguments_outrank_variables(write, judged, monkeypatch):
    write()
    for name, value in {"MODEL": "model.gguf", "CTX_SIZE": "1024", "N_PARALLEL": "2"}.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    memory = judged("llama-server -c 2048")[1][0]["memory"]
    assert (memory["context"], memory["slots"]) == (2048, 2)


def test_the_benchmarks_lists_are_a_matrix(write, judged):
    write()
    status, results = judged(
        "llama-bench -m model.gguf -ub 128-512*2 -ctk f16,q8_0 -p 64,1024 -d 1024 -t 1,2"
    )
    cells = [(r["flags"]["ubatch-size"], r["flags"]["cache-type-k"], r["memory"]["context"]) for r in results]
    assert (status, cells) == (
        0,
        [(size, kind, 2048) for size in (128, 256, 512) for kind in ("f16", "q8_0")],
    )


@pytest.mark.parametrize(
    ("words", "model"),
    [
        ("koboldcpp-linux-x64 --model a.gguf --port 1", "a.gguf"),
        (r"C:\ai\KoboldCpp.exe --usecublas a.gguf 5001", "a.gguf"),
        (f"{sys.executable} koboldcpp.py --model=a.gguf", "a.gguf"),
        ("koboldcpp --config my.kcpps", "saved.gguf"),
        ("llama-cli -m a.gguf -p -m", "a.gguf"),
        ("llama serve -m a.gguf", "a.gguf"),
        ("docker run --rm -it -p 80:80 --gpus all ghcr.io/ggml-org/llama.cpp:full -s -m a.gguf", "a.gguf"),
    ],
)
def test_where_the_model_is_named(words, model):
    found = parse_command(Command(tuple(words.split()), {}), lambda file: '{"model_param": "saved.gguf"}')
    assert found.models == (ModelArgument(model),)


def test_koboldcpp_tells_its_version_in_its_source(write, run, tmp_path):
    (script := tmp_path / "koboldcpp.py").write_text('KcppVersion = "1.71"\n')
    done = run("run", "--dry-run", "--", sys.executable, script, write(metadata=NEW))
    assert (done.exit_code, "will not load on koboldcpp 1.71" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("llama serve -m a.gguf", "server"),
        ("nice llama server -m a.gguf", "server"),
        ("llama client -m a.gguf", "cli"),
        ("llama bench -m a.gguf", "bench"),
        ("llama batched-bench -m a.gguf", "tool"),
        ("llama complete -m a.gguf", "completion"),
        ("llama download -hf o/r", "utility"),
        ("llama quantize a.gguf b.gguf Q4_0", "utility"),
        ("ollama list", "utility"),
        ("docker run -h box ghcr.io/ggml-org/llama.cpp:light -m a.gguf", "cli"),
        ("docker run --entrypoint /app/llama-bench ghcr.io/ggml-org/llama.cpp:full -m a.gguf", "bench"),
    ],
)
def test_the_subcommand_or_the_image_tells_the_program(words, kind):
    assert parse_command(Command(tuple(words.split()), {}), str).kind == kind


@pytest.mark.parametrize(
    ("variable", "runtime", "status"),
    [
        ("LLAMA_ARG_DRAFT_MAX=8", "b8646", 0),
        ("LLAMA_ARG_DRAFT_MAX=8", "b9222", 1),  # It is declared only to be refused.
        ("LLAMA_ARG_FIT=off", "b5649", 0),  # A variable that a build lacks is ignored.
        ("LLAMA_ARG_FLASH_ATTN=1", "b5649", 0),
        ("LLAMA_ARG_CTX_SIZE=large", "b9222", 1),
        ("LLAMA_ARG_JINJA=yes", "b9222", 1),
    ],
)
def test_variables_are_read_as_the_build_reads_them(write, judged, variable, runtime, status):
    write()
    assert judged(f"env {variable} llama-server -m model.gguf", runtime)[0] == status


def test_config_ini_is_the_weakest_and_only_newer_builds_read_it(write, judged, tmp_path, monkeypatch):
    write()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    config = tmp_path / "llama.cpp/config.ini"
    config.parent.mkdir()
    config.write_text("np = 2\n[*]\nc = 1024\nnp = 3\nno-such-key = 1\n[other]\nc = 4096\n")

    def launched(command, runtime):
        (result,) = judged(f"{command} -m model.gguf", runtime)[1]
        return result["memory"]["context"], result["memory"]["slots"]

    assert launched("llama-server", "b10398") == (1024, 2)
    assert launched("env LLAMA_ARG_CTX_SIZE=2048 llama-server", "b10398") == (2048, 2)
    assert launched("llama-server -c 512", "b10397") == (512, 4)
    config.write_text("  c = 1024\n")
    assert [judged("llama-server -m model.gguf", build)[0] for build in ("b10397", "b10398")] == [0, 1]


def test_llama_cpp_does_not_read_the_saved_token(hub, write, judged, tmp_path, monkeypatch):
    write("hub/o/r/m-Q8_0.gguf")
    hub()
    (tmp_path / "hub/o/r/.gated").write_text("secret")
    (tmp_path / "HF_HOME").mkdir()
    (tmp_path / "HF_HOME/token").write_text("secret")
    assert judged("llama-server -hf o/r") == (1, [])
    assert judged("llama-server -hf o/r -hft secret")[0] == 0
    assert judged("env HF_TOKEN=secret llama-server -hf o/r")[0] == 0
    (tmp_path / "HF_HOME/hub/models--o--r").mkdir(parents=True)  # It need not download it.
    assert judged("llama-server -hf o/r")[0] == 0


def test_a_container_has_its_own_paths_variables_and_build(write, run, tmp_path, monkeypatch):
    write("models/new.gguf", metadata=NEW)
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "large")
    monkeypatch.chdir(tmp_path)

    def status(words):
        return run("run", "--dry-run", "--", "docker", "run", *words.split()).exit_code

    image = "ghcr.io/ggml-org/llama.cpp:server-cuda"
    assert status(f"-v ./models:/m:ro {image}-b9222 -m /m/new.gguf") == 0
    assert status(f"-v ./models:/m:ro {image}-b5649 -m /m/new.gguf") == 1
    assert status(f"--mount type=bind,src=models,dst=/m -e LLAMA_ARG_MODEL=/m/new.gguf {image}") == 0
    assert status(f"-itv./models:/m -e LLAMA_ARG_CTX_SIZE {image} -m /m/new.gguf") == 1
    assert status(f"-v models:/m {image} -m /m/new.gguf") == 2  # A named volume.


def test_ollama_run_takes_one_file_of_a_repo(hub, write, judged):
    write("hub/o/r/m-Q4_K_M.gguf", metadata=NEW), write("hub/o/r/m-Q8_0.gguf")
    hub()
    assert judged("ollama run --keepalive 5m hf.co/o/r:Q8_0 hello", "ollama:0.6.0")[0] == 0
    status, results = judged("ollama run hf.co/o/r", "ollama:0.6.0")
    assert (status, len(results)) == (1, 1)


def test_a_router_starts_while_one_of_its_models_loads(write, start, tmp_path):
    write("models/new.gguf", metadata={"general.architecture": "acme"})
    assert start("-r", "b9222", "llama-server", "--models-dir", "models")[:2] == (1, "")
    write("models/good.gguf")
    status, _, said = start("-r", "b9222", "llama-server", "--models-dir", "models")
    assert (status, "unknown-architecture" in said) == (7, True)
