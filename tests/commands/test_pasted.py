"""What people paste: -hf, the names of images and archives, and arguments in the wrong place."""

import json

import pytest

from ggufcheck.launch import containers as packages
from support.facts import TABLE

NEWEST = f"b{TABLE.timeline.newest}"


@pytest.mark.parametrize(
    ("name", "version", "backend"),
    [
        ("ghcr.io/ggml-org/llama.cpp:server-cuda-b9894", "b9894", "cuda"),
        ("ghcr.io/ggml-org/llama.cpp:full-cuda13-b9222@sha256:00ff", "b9222", "cuda"),
        ("ghcr.io/ggerganov/llama.cpp:light-b4563", "b4563", "cpu"),
        ("ghcr.io/ggml-org/llama.cpp:server-intel", NEWEST, "sycl"),
        ("ghcr.io/ggml-org/llama.cpp:server-musa-b9222", "b9222", None),
        ("ghcr.io/mostlygeek/llama-swap:v166-vulkan-b6795-non-root", "b6795", "vulkan"),
        ("ollama/ollama:0.12.8", "0.12.8", None),
        ("docker.io/ollama/ollama:0.12.8-rocm", "0.12.8", "rocm"),
        ("llama-b9894-bin-ubuntu-x64.tar.gz", "b9894", "cpu"),
        ("llama-b9894-bin-macos-arm64.tar.gz", "b9894", "metal"),
        (r"C:\Downloads\llama-b7880-bin-win-cuda-12.4-x64.zip", "b7880", "cuda"),
        ("llama-b7880-bin-win-hip-radeon-x64", "b7880", "rocm"),
    ],
)
def test_an_image_or_an_archive_is_a_runtime(write, judge, name, version, backend):
    assert judge(write(), name).runtime.version == version
    assert packages.runtime_package(name).backend == backend


def test_a_floating_tag_is_said_to_be_one(write, run):
    assert "floating tag" in run(write(), "-r", "ghcr.io/ggml-org/llama.cpp:server").stdout
    assert "floating tag" not in run(write(), "-r", "ghcr.io/ggml-org/llama.cpp:server-b9222").stdout


@pytest.mark.parametrize(
    "name", ["local/llama.cpp:server-cuda", "ghcr.io/ggml-org/llama.cpp:server@sha256:00ff"]
)
def test_an_image_of_an_unknown_build_is_not_taken_for_the_newest(write, run, name):
    done = run(write(), "-r", name)
    assert (done.exit_code, "tells no build" in done.stderr) == (2, True)


def test_hf_takes_the_file_that_each_build_would(hub, write, run):
    write("hub/o/r/m-Q4_0.gguf"), write("hub/o/r/m-Q8_0.gguf")
    hub()
    arguments = ("-hf", "o/r", "-r", "b8646", "-r", "b9222")
    results = json.loads(run(*arguments, "--json").stdout)["results"]
    assert [result["model"]["files"] for result in results] == [["m-Q4_0.gguf"], ["m-Q8_0.gguf"]]
    rows = [line.split() for line in run(*arguments).stdout.splitlines()]
    assert [row[1:3] for row in rows[1:3]] == [["m-Q4_0.gguf", "b8646"], ["m-Q8_0.gguf", "b9222"]]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["model.gguf", "-ngl", "99"], "-- -ngl"),
        (["model.gguf", "--ctx-size", "512"], "-- --ctx-size"),
        (["-m", "model.gguf"], "without -m"),
        (["model.gguf", "--dry-run"], "ggufcheck run"),
        (["model.gguf", "--", "-c 512 -fa on"], "as one word"),
        (["model.gguf", "--", ""], "is empty"),
        (["model.gguf", "--", "-c", "512", "--vram", "24G"], "--vram is an option of ggufcheck"),
        (["model.gguf", "--", "--json"], "--json is an option of ggufcheck"),
        (["model.gguf", "--", "-r", "b9222"], "-r is an option of ggufcheck"),
        (["qwen3:8b"], "ollama:qwen3:8b"),
        (["run", "--dry-run", "--", "-m", "model.gguf"], "must start with its program"),
        (["run", "--dry-run", "--", "absent/llama-server", "-m", "model.gguf"], "with -r"),
        (["run", "--", "llama-server -m model.gguf"], "as one word"),
    ],
)
def test_a_near_miss_gets_its_hint(write, run, tmp_path, monkeypatch, arguments, hint):
    write()
    monkeypatch.chdir(tmp_path)
    done = run(*arguments)
    assert (done.exit_code, hint in " ".join(done.stderr.split())) == (2, True)


def test_a_value_may_look_like_several_flags(write, run):
    assert run(write(), "-r", "b9222", "--", "--alias", "-my model").exit_code == 0
