"""A launch file or a plan never gets a program run that came with it."""

import json
import os
import shlex
import shutil
import sys

import pytest

import ggufcheck
from support import fake_runtime

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are scripts"),
]

NAMING_FILES = {
    "config.yaml": "models: {{a: {{cmd: '{program} -m {model}', proxy: localhost}}}}",
    "llama.service": "[Service]\nExecStart={program} -m {model}\n",
    "plan.toml": 'models = ["{model}"]\nruntimes = ["{program}"]\n',
}


@pytest.fixture
def repo(tmp_path, write, monkeypatch):
    """A stranger's work tree, which is the current folder."""
    write("repo/m.gguf")
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "repo/deploy").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture
def plant(tmp_path):
    """Write a program that leaves a mark. The test fails if one of them was run."""

    def plant(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "$0" >> {tmp_path}/ran\n')
        path.chmod(0o755)
        return path

    yield plant
    assert not (tmp_path / "ran").exists(), (tmp_path / "ran").read_text()


def checked(repo, name, program, **options):
    (file := repo / "deploy" / name).write_text(
        NAMING_FILES[name].format(program=program, model=repo / "m.gguf")
    )
    if name == "plan.toml":
        return ggufcheck.sweep(file, keep_going=True)
    return ggufcheck.check(file, keep_going=True, **options)


def working_runtime(folder):
    return fake_runtime.install(folder, {"architecture": ["llama"]})


@pytest.mark.parametrize("name", NAMING_FILES)
@pytest.mark.parametrize("program", ["llama-server", "koboldcpp"])
def test_a_program_in_the_work_tree_is_unknown(repo, plant, name, program):
    (result,) = checked(repo, name, plant(repo / "bin" / program)).results
    assert result.verdict == "unknown"
    assert f"ggufcheck runtimes add mine {repo}/bin/{program}" in result.deciding_finding.fix


@pytest.mark.parametrize("program", ["bin", "./ollama", "bin/libllama.so"])
def test_a_plan_cannot_name_a_folder_a_library_or_a_bare_word(repo, plant, program):
    for path in ("bin/llama-server", "ollama", "bin/libllama.so"):
        plant(repo / path)
    assert checked(repo, "plan.toml", program).verdict == "unknown"


def test_a_link_from_outside_leads_to_nothing_that_is_run(repo, plant, tmp_path):
    (tmp_path / "llama-server").symlink_to(plant(repo / "llama-server"))
    assert checked(repo, "plan.toml", tmp_path / "llama-server").verdict == "unknown"


def test_a_link_cannot_give_another_program_a_runtimes_name(repo, plant, tmp_path):
    (repo / "ollama").symlink_to(plant(tmp_path / "elsewhere/reboot"))
    assert checked(repo, "plan.toml", repo / "ollama").verdict == "unknown"


def test_a_program_outside_with_a_library_inside_is_unknown(repo, plant, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(shutil.which("true"), tmp_path / "bin/llama-server")
    (tmp_path / "bin/libllama.so").symlink_to(plant(repo / "libllama.so"))
    (result,) = checked(repo, "config.yaml", tmp_path / "bin/llama-server").results
    assert "a library of it" in result.deciding_finding.message


def test_a_program_outside_is_probed_without_its_neighbour_inside(repo, plant, tmp_path):
    program = working_runtime(tmp_path / "bin")
    (tmp_path / "bin/llama-bench").symlink_to(plant(repo / "llama-bench"))
    (result,) = checked(repo, "plan.toml", program).results
    assert result.evidence == "probes"


def test_neither_the_files_own_path_nor_a_relative_one_counts(repo, plant, monkeypatch):
    plant(repo / "bin/llama-server")
    monkeypatch.setenv("PATH", f"bin{os.pathsep}{os.environ['PATH']}")
    (repo / "config.yaml").write_text(
        f"models: {{a: {{cmd: llama-server -m m.gguf, proxy: localhost, env: ['PATH={repo}/bin']}}}}"
    )
    assert ggufcheck.check("config.yaml").verdict == "unknown"
    assert checked(repo, "config.yaml", "llama-server").verdict == "unknown"


def test_a_file_that_another_leads_to_gains_nothing(repo, plant, tmp_path):
    (repo / ".git").rmdir()
    checked(repo, "config.yaml", "/absent")
    (repo / "deploy/config.yaml").write_text(
        f"models: {{a: {{cmd: '{plant(repo / 'llama-server')} -m m.gguf', proxy: localhost}}}}"
    )
    (repo / "swap.service").write_text(
        f"[Service]\nWorkingDirectory={repo}\nExecStart=llama-swap -config deploy/config.yaml"
    )
    (result,) = ggufcheck.check("swap.service").results
    assert "in the folder" in result.deciding_finding.message


def test_measuring_the_gpus_runs_nothing_either(repo, plant):
    plant(repo / "bin/llama-server")
    (repo / "plan.toml").write_text('models = ["m.gguf"]\nruntimes = ["./bin"]\n[machine]\nvram = "auto"\n')
    try:
        report = ggufcheck.sweep("plan.toml")
    except ggufcheck.InputError as error:
        assert "GPU" in error.message
    else:
        assert report.verdict == "unknown"


def test_an_images_name_is_no_path(repo, plant):
    image = "ghcr.io/ggml-org/llama.cpp:server-b9222"
    plant(repo / image / "llama-server")
    (repo / "compose.yaml").write_text(
        f"services: {{a: {{image: '{image}', volumes: ['.:/m'], command: -m /m/m.gguf}}}}"
    )
    (result,) = ggufcheck.check("compose.yaml").results
    assert (result.runtime_name, result.verdict) == ("b9222", "ok")


def test_the_command_in_the_fix_allows_the_program(repo, run):
    program = working_runtime(repo / "bin")
    fix = checked(repo, "config.yaml", program).results[0].deciding_finding.fix
    _, *command = shlex.split(fix.split("`")[1])
    assert run(*command).exit_code == 0
    assert checked(repo, "config.yaml", program).results[0].evidence == "probes"


def test_a_program_on_path_or_on_the_command_line_is_probed(repo, run, monkeypatch, db):
    program = working_runtime(repo / "bin")
    checked(repo, "config.yaml", program)
    given = json.loads(run("deploy/config.yaml", "-r", program, "--json").stdout)
    assert given["results"][0]["evidence"] == "probes"
    monkeypatch.setenv("PATH", str(repo / "bin"), prepend=os.pathsep)
    assert checked(repo, "config.yaml", "llama-server").results[0].evidence == "probes"
