"""`diagnose` on what people post: a front end's message, a broken installation, an unknown line."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.diagnosis import places
from ggufcheck.util.files import read_knowledge
from support.logs import GAVE_UP, LOADED, UNKNOWN, opening
from support.results import codes, only

BLOB = f"sha256-{'0' * 64}"
RELAYED = "Error: 500 Internal Server Error: unable to load model: {}\n"
NEW_ARCHITECTURE = {"general.architecture": "smollm3"}


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(log, **options):
        path = tmp_path / "run.log"
        path.write_text(log, "utf-8")
        (result,) = ggufcheck.diagnose(path, **options).results
        return result

    return diagnose


@pytest.mark.parametrize(
    ("log", "where"),
    [
        (RELAYED.format(f"C:\\Users\\user\\.ollama\\models\\blobs\\{BLOB}"), "journalctl -u ollama"),
        ("ollama run m\nError: llama runner process has terminated: exit status 2", "server.log"),
        (
            "Error loading model.\n\n(Exit code: 18446744072635810000). Unknown error.",
            ".lmstudio/server-logs",
        ),
        ("Failed to load the model\n\nFailed to load model", ".lmstudio/server-logs"),
        ("Ollama: 500, message='Internal Server Error', url='http://localhost:11434/api/chat'", "server.log"),
        (
            "error loading model: llama_model_loader: failed to load model from /.lmstudio/models/m.gguf",
            "Developer Logs",
        ),
        ("ValueError: Failed to load model from file: absent.gguf", "verbose=True"),
        ("unable to start process: upstream command exited prematurely", "/logs/stream/upstream"),
    ],
)
def test_a_front_ends_message_leads_to_the_runtimes_log(diagnose, log, where):
    result = diagnose(log)
    assert codes(result) == {"front-end-only": "fails"}
    assert where in result.deciding_finding.fix
    assert "update" not in result.deciding_finding.fix.lower()


@pytest.mark.parametrize(
    ("log", "code"),
    [
        (UNKNOWN + RELAYED.format(BLOB), "unknown-architecture"),
        (opening() + "llama runner process has terminated: exit status 2", "runtime-refused"),
        ("Error: llama runner process has terminated: signal: killed", "out-of-memory"),
    ],
)
def test_what_the_runtime_tells_comes_before_a_front_ends_message(diagnose, log, code):
    assert codes(diagnose(log)) == {code: "fails"}


def test_the_named_file_is_checked_on_the_version_that_ran(diagnose, write):
    log = RELAYED.format(write(BLOB, metadata=NEW_ARCHITECTURE))
    result = diagnose(log, runtime="ollama:0.6.0")
    assert codes(result) == {"unknown-architecture": "fails", "front-end-only": "fails"}
    assert result.model.architecture == "smollm3"


def test_without_a_version_the_releases_that_load_the_named_file_are_given(diagnose, write):
    result = diagnose(RELAYED.format(write(BLOB, metadata=NEW_ARCHITECTURE)))
    assert codes(result) == {"front-end-only": "fails"}
    assert re.search(r"loads on ollama:0\.\d+", result.deciding_finding.message)


def test_without_a_version_a_refusal_of_the_newest_is_only_possible(diagnose, write):
    write(metadata={"general.architecture": "unheard-of"})
    result = diagnose("ValueError: Failed to load model from file: model.gguf")
    assert codes(result) == {"unknown-architecture": "unknown", "front-end-only": "fails"}
    assert "llama-cpp-python" in only(result, "unknown-architecture").message


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_named_file_that_is_cut_short_is_the_cause(diagnose, write, size):
    os.truncate(write(BLOB), size)
    assert diagnose(RELAYED.format(BLOB)).deciding_finding.code == "truncated-file"


def test_a_named_file_that_was_written_after_the_log_is_another(diagnose, write):
    path = write(BLOB)
    os.utime(path, (0, Path(path).stat().st_mtime + 3600))
    assert diagnose(RELAYED.format(BLOB)).model.architecture is None


def test_checking_the_named_file_starts_no_process(diagnose, write, monkeypatch):
    write(BLOB, metadata={"tokenizer.chat_template": "{{ messages }}"})
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *_, **__: pytest.fail("a process was started"))
    assert diagnose(RELAYED.format(BLOB)).model.architecture == "llama"


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe")
def test_only_a_regular_local_gguf_file_is_read(diagnose, write, tmp_path):
    write("folder.gguf/model.gguf")
    (tmp_path / "text.gguf").write_text("a secret")
    os.mkfifo(tmp_path / "pipe.gguf")
    pipe = os.open(tmp_path / "pipe.gguf", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"GGUF" * 100)
    try:
        for name in ("folder.gguf", "text.gguf", "pipe.gguf", f"/{write()}", "hf:owner/repo/model.gguf"):
            result = diagnose(RELAYED.format(name))
            assert (codes(result), result.model.architecture) == ({"front-end-only": "fails"}, None)
        assert os.read(pipe, 1000) == b"GGUF" * 100
    finally:
        os.close(pipe)


@pytest.mark.parametrize(
    "line",
    [
        "Error: [0] server metal not listed in available servers map[]",
        "bash: llama-server: command not found",
        "Error: fork/exec /usr/lib/ollama/runners/cpu/ollama_llama_server: no such file or directory",
        "llama.service: Main process exited, code=exited, status=203/EXEC",
        "/src/ggml/src/ggml.cpp:22: GGML_ASSERT(prev != ggml_uncaught_exception) failed",
        "AttributeError: /usr/lib/libllama.so: undefined symbol: llama_model_load_from_file",
    ],
)
def test_a_broken_installation(diagnose, line):
    assert codes(diagnose(line)) == {"runtime-broken": "fails"}


@pytest.mark.parametrize(
    ("line", "code", "file"),
    [
        ("error loading model: n_expert must be > 0", "runtime-refused", ".cpp"),
        (
            "llama_init_from_model: the backend samplers must be of type llama_sampler_chain",
            "invalid-flags",
            "llama-context.cpp",
        ),
        ("decode: could not reserve space for batch with 512 outputs", "out-of-memory", "llama-context.cpp"),
        (
            "Assertion failed: found, file F:\\src\\llama-sampler.cpp, line 1094",
            "runtime-refused",
            "llama-sampler.cpp",
        ),
        ("ggml_metal_graph_compute: error: too many buffers", "gpu-error", "ggml-metal"),
        ("D:\\a\\ggml\\src\\ggml-cuda\\new.cu:12: GGML_ASSERT(never_mined) failed", "gpu-error", "new.cu"),
    ],
)
def test_a_line_without_a_symptom_is_put_down_to_its_place(diagnose, line, code, file):
    finding = diagnose(f"{opening()}{line}\n{GAVE_UP}").deciding_finding
    assert (finding.code, finding.effect) == (code, "fails")
    assert file in finding.message
    assert finding.prints[:15] in line


def test_a_build_from_before_gguf_does_not_show_that_a_file_is_cut_short(diagnose):
    line = "error loading model: unexpectedly reached end of file\n"
    assert codes(diagnose(line)) == {"truncated-file": "fails"}
    assert codes(diagnose(f"llama.cpp: loading model from m.bin\n{line}")) == {
        "unsupported-gguf-version": "fails"
    }


def test_a_mined_line_fails_only_a_run_that_has_ended(diagnose):
    line = "llama_init_from_model: the backend samplers must be of type llama_sampler_chain\n"
    assert codes(diagnose(line)) == {"invalid-flags": "unknown"}
    assert codes(diagnose(line + LOADED)) == {}
    assert codes(diagnose("Error: no Modelfile or safetensors files found")) == {"invalid-flags": "fails"}


def test_the_mined_lines_are_not_read_if_a_symptom_matches(diagnose, monkeypatch):
    monkeypatch.setattr(places, "_parts", lambda: pytest.fail("they were read"))
    assert diagnose(UNKNOWN).verdict == "fails"
    assert diagnose(opening() + LOADED).verdict == "ok"


def test_each_part_has_mined_messages():
    parts = read_knowledge("message_places.json")["parts"]
    assert {part["name"] for part in parts} == set(read_knowledge("messages.json"))
