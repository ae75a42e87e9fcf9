"""Runtimes on disk: programs, source trees, and forks by name."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ggufcheck.probe import child
from ggufcheck.probe import prober as cache
from ggufcheck.probe import trials as sparse_model
from ggufcheck.probe.install import find_install
from ggufcheck.probe.prober import Probe
from ggufcheck.util import files as paths
from support import fake_runtime
from support.facts import TABLE
from support.results import codes, only
from support.runtime_tree import PLAIN, commit, write_tree

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are scripts"),
]
WITH_FIT = ("llama-server", "llama-fit-params")
NEWER = {"general.architecture": "smollm3"}  # which b5649 lacks and b9222 has


@pytest.fixture
def runtime(tmp_path):
    def make(build=5649, extra=(), folder="bin", **options):
        names, _ = TABLE.timeline.features_at("architecture", build)
        return fake_runtime.install(tmp_path / folder, {"architecture": [*names, *extra]}, **options)

    return make


@pytest.fixture
def alpha(write):
    def make(name):
        keys = {"embedding_length": 8, "block_count": 1, "attention.head_count": 1}
        metadata = {
            "general.architecture": name,
            "tokenizer.ggml.model": "gpt2",
            **{f"{name}.{k}": v for k, v in keys.items()},
        }
        return write(
            base=None,
            metadata=metadata,
            vocab={"kind": "bpe", "size": 300},
            tensors={"token_embd.weight": [8, 300]},
        )

    return make


def calls(program):
    return [line.split() for line in Path(program).with_name("calls").read_text().splitlines()]


def script(file, body):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)
    return file


def ask(program, name="smollm3"):
    """A fresh probe's answer about one architecture, as a new command would get it."""
    probe = Probe(find_install(Path(program)), paths.cache_folder())
    return probe.answers({"architecture": [name]})["architecture"].get(name)


def test_a_binary_is_placed_by_its_names_and_its_answers_are_cached(runtime, write, judge):
    program = runtime()
    result = judge(write(metadata={"general.architecture": "smollm3"}), program)
    assert (result.evidence, codes(result)) == ("probes", {"unknown-architecture": "fails"})
    assert result.runtime.build <= 5649 < result.loads_on[0][0]
    asked = len(calls(program))
    assert (
        judge(write(metadata={"general.architecture": "smollm3"}), str(Path(program).parent)).verdict
        == "fails"
    )
    assert len(calls(program)) - asked < 10  # a script is asked again about the model's own names
    assert max(int(size) for _, _, size, _ in calls(program)) < 1 << 16  # never the model itself


def test_a_forks_own_architecture_and_a_folders_build_number(runtime, write, judge):
    result = judge(
        write(metadata={"general.architecture": "acme"}), runtime(extra=["acme"], folder="llama-b5649")
    )
    assert (result.runtime.build, result.loads_on) == (5649, ())
    assert [finding.code for finding in result.findings] == ["not-modelled"]  # it has the name, at least


def test_the_stand_in_is_full_size_but_sparse_and_is_removed(runtime, real_header, judge):
    program = runtime(9222, programs=WITH_FIT)
    result = judge(real_header("qwen36-40b-mtp"), program)
    ((_, path, size, on_disk),) = (call for call in calls(program) if call[0] == "llama-fit-params")
    assert (result.verdict, result.evidence, int(size)) == ("ok", "binary", result.model.size_bytes)
    assert int(on_disk) < 16 << 20
    assert not Path(path).parent.exists()


def test_the_cells_of_a_matrix_share_one_trial(runtime, write, run):
    program = runtime(9222, programs=("llama-bench", "llama-fit-params"))
    done = run("run", "--dry-run", "--", program, "-m", write(), "-ub", "64,128,256")
    assert "3 of 3 cells will load" in done.stdout
    assert [call[0] for call in calls(program)].count("llama-fit-params") == 1


def test_the_binary_overrides_the_rules_both_ways(runtime, write, judge, tmp_path, monkeypatch):
    program = runtime(9222, programs=WITH_FIT)

    def behave(**behaviour):
        fake_runtime.behave(tmp_path / "bin", **behaviour)

    assert judge(write(tensors={"extra.weight": [1]}), program).verdict == "ok"
    assert codes(judge(write(metadata={"tokenizer.chat_template": "{% x"}), program)) == {
        "chat-template": "fails"
    }
    behave(says="error loading model: missing tensor 'own.weight'")
    assert "own.weight" in only(judge(write(), program), "missing-tensor").prints
    behave(crashes=True)
    assert codes(judge(write(), program)) == {"runtime-refused": "unknown"}
    monkeypatch.setattr(sparse_model, "_supports_sparse_files", lambda folder: False)
    result = judge(write(), program)
    assert (result.verdict, result.evidence, "sparse" in " ".join(result.unchecked)) == ("ok", "probes", True)


def test_a_library_that_cannot_run_here_is_read(tmp_path, write, judge):
    names = ["general.architecture", "%s.block_count", *TABLE.timeline.features_at("architecture", 5649)[0]]
    (library := tmp_path / "llama.dll").write_bytes(b"MZ" + "\0".join([*names, ""]).encode())
    result = judge(write(metadata={"general.architecture": "smollm3"}), str(library))
    assert (result.evidence, result.findings[0].code) == ("strings", "unknown-architecture")
    assert judge(write(), str(library)).verdict == "ok"


def test_what_is_no_runtime_gets_one_clear_line(tmp_path, write, run, monkeypatch):
    monkeypatch.setattr(child, "SECONDS", 0.3)
    scripts = {
        "hangs/llama-server": "sleep 60",
        "mute/llama-cli": "true",
        "other/tool": f"touch {tmp_path}/ran",
    }
    for name, body in scripts.items():
        script(tmp_path / name, body)
    said = [
        "no answer within",
        "does not answer as llama.cpp",
        "is not a llama.cpp runtime",
        "is not a llama.cpp runtime",
        "no file or folder",
    ]
    for name, words in zip([*scripts, "other", "absent/x"], said, strict=True):
        done = run(write(), "-r", tmp_path / name)
        assert (done.exit_code, done.stderr.count("\n"), words in done.stderr) == (2, 1, True)
    assert not (tmp_path / "ran").exists()


def test_installed_looks_in_the_apps_folders(runtime, write, run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.delenv("LMSTUDIO_HOME", raising=False)
    assert "No runtime was found" in run(write(), "-r", "installed").stderr
    program = runtime(folder=".lmstudio/extensions/backends/llama.cpp-linux-1.0")
    (result,) = json.loads(run(write(), "-r", "installed", "--json").stdout)["results"]
    assert (result["runtime"]["version"], result["verdict"]) == (program, "ok")


def test_a_source_tree_with_an_invented_architecture(tmp_path, alpha, judge):
    tree = str(write_tree(tmp_path / "tree", {"alpha": PLAIN}))
    assert (judge(alpha("alpha"), tree).verdict, judge(alpha("alpha"), tree).evidence) == ("ok", "source")
    assert codes(judge(alpha("beta"), tree)) == {"unknown-architecture": "fails"}


def test_a_fork_gains_an_architecture_between_two_updates(tmp_path, alpha, judge, run):
    commit(repo := tmp_path / "fork", {"alpha": PLAIN})
    assert run("runtimes", "add", "mine", repo.as_uri()).exit_code == 0
    commit(repo, {"alpha": PLAIN, "beta": PLAIN})
    assert judge(alpha("beta"), "mine").verdict == "fails"
    assert run("runtimes", "update", "mine").exit_code == 0
    assert judge(alpha("beta"), "mine").verdict == "ok"
    assert "mine" in run("runtimes", "list").stdout
    assert [run("runtimes", "remove", "mine").exit_code for _ in range(2)] == [0, 2]


def test_what_cannot_be_added(tmp_path, run):
    commit(repo := tmp_path / "other")
    assert "not llama.cpp" in run("runtimes", "add", "mine", repo.as_uri()).stderr
    for taken in ("b9894", "ollama", "all", "../x"):
        assert "cannot be a runtime's name" in run("runtimes", "add", taken, repo).stderr


@pytest.mark.parametrize("versions", [("7 (aaaaaaa)", "8 (bbbbbbb)"), ("0 (unknown)", "0 (unknown)")])
def test_a_wrapper_follows_the_build_that_it_starts(runtime, tmp_path, versions):
    for build, version in zip((5649, 9222), versions, strict=True):
        runtime(build, folder=f"{build}/bin", version=version)
    current = tmp_path / "current"
    wrapper = script(tmp_path / "wrappers/llama-server", f'exec {current}/bin/llama-server "$@"')
    current.symlink_to("5649")
    assert ask(wrapper) is False
    current.unlink()
    current.symlink_to("9222")
    assert ask(wrapper) is True


def test_a_rebuild_behind_a_wrapper_is_noticed_for_the_models_own_names(runtime, write, judge, tmp_path):
    program = runtime()
    assert judge(write(metadata=NEWER), program).verdict == "fails"
    with (tmp_path / "bin/architectures").open("a") as names:
        names.write("smollm3\n")
    assert "unknown-architecture" not in codes(judge(write(metadata=NEWER), program))


@pytest.mark.parametrize("name", ["llama-server-new", "llama-server.new", "llama-new", "llama-cli"])
def test_the_file_that_is_named_is_the_one_asked(runtime, name):
    old = Path(runtime(5649, folder="old"))
    new = runtime(9222, folder="new", version="8 (bbbbbbb)")
    named = script(old.with_name(name), f'exec {new} "$@"')
    assert (ask(old), ask(named), ask(old)) == (False, True, False)


def test_the_cache_is_used_until_the_probing_code_changes(runtime, monkeypatch):
    program = runtime()
    ask(program)
    asked = len(calls(program))
    ask(program)
    assert len(calls(program)) == asked
    monkeypatch.setattr(cache, "code_version", lambda: ["another"])
    ask(program)
    assert len(calls(program)) == 2 * asked


@pytest.mark.parametrize("damage", ["", "[]", '{"version_line": "", "answers": {"architecture": 1}}'])
def test_a_damaged_cache_is_ignored(runtime, damage):
    program = runtime()
    ask(program)
    (file,) = paths.cache_folder().glob("*.json")
    file.write_text(damage)
    assert ask(program) is False


def test_a_runtime_that_could_not_start_is_tried_again(runtime, tmp_path, monkeypatch):
    real = runtime(9222)
    program = script(
        tmp_path / "needy/llama-server",
        f'[ "$1" = --version -o -n "$LIBRARIES" ] && exec {real} "$@"\nexit 127',
    )
    with program.open("a") as file:
        file.write("general.architecture\0%s.block_count\0")
    assert ask(program) is False  # from its strings
    monkeypatch.setenv("LIBRARIES", "found")
    assert ask(program) is True


def test_a_killed_probe_is_no_answer(runtime, tmp_path):
    program = runtime(9222)
    fake_runtime.behave(tmp_path / "bin", killed_on="smollm3")
    assert ask(program) is None
    fake_runtime.behave(tmp_path / "bin")
    assert ask(program) is True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("hangs_on", ["falcon", "acme"], ids=["probe", "trial"])
def test_a_signal_leaves_no_folder_or_process(runtime, write, tmp_path, stop, hangs_on):
    program = runtime(extra=["acme"], programs=WITH_FIT)
    hanging_program = {"falcon": "llama-server", "acme": "llama-fit-params"}[hangs_on]
    fake_runtime.behave(tmp_path / "bin", hangs_on=f"{hanging_program} {hangs_on}")
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    model = write(metadata={"general.architecture": "acme"})
    command = [Path(sys.executable).with_name("ggufcheck"), model, "-r", program]
    pid_file = tmp_path / "bin/hanging"
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(temporary)}) as check:
        while not pid_file.exists():
            assert check.poll() is None
            time.sleep(0.02)
        check.send_signal(stop)
    assert list(temporary.iterdir()) == []
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_a_stand_in_is_marked_sparse_before_it_grows(tmp_path, monkeypatch):
    marked_at = []
    monkeypatch.setattr(sparse_model, "_mark_sparse", lambda file: marked_at.append(file.tell()))
    sparse_model._write_sparse(tmp_path / "model", [b"GG", b"UF"], 10)
    assert (marked_at, (tmp_path / "model").read_bytes()) == ([0], b"GGUF" + bytes(6))
