"""Without options, a check is about the user's own build and their own machine."""

import json
import os
import sys
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.errors import InputError
from ggufcheck.probe import child
from ggufcheck.probe.install import Install, installed
from ggufcheck.table.backends import Gpus
from support import fake_runtime, ollama_models
from support.results import codes, only

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are scripts")

GIB = 1 << 30
NEWER = {"general.architecture": "smollm3"}
SIX_GIB = {
    "metadata": {"llama.feed_forward_length": 2**20},
    "tensors": {"blk.{0..1}.ffn_{gate,up}.weight": [256, 2**20], "blk.{0..1}.ffn_down.weight": [2**20, 256]},
}
FEW_TOKENS = ("-c", "256", "-b", "16", "-ub", "16")


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """A folder at the start of PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.fixture
def ollama(on_path):
    def install(version):
        (program := on_path / "ollama").write_text(f"#!/bin/sh\necho ollama version is {version}\n")
        program.chmod(0o755)

    return install


@pytest.fixture
def local_build(monkeypatch):
    """Make `b9222` a program on this machine, which finds GPUs with so many GiB free, of 8 each."""
    from ggufcheck.runtimes import resolver

    named_target = resolver.named_target

    def install(*free):
        gpus = Gpus(
            free=tuple(size * GIB for size in free),
            total=(8 * GIB,) * len(free),
            backend="cuda" if free else None,
        )

        def target(name, table):
            return named_target("b9222", table)._replace(
                find_gpus=lambda: gpus, backend=gpus.backend or "cpu"
            )

        monkeypatch.setattr(
            resolver, "_from_path", lambda path, name, table, _: lambda *_: target(name, table)
        )
        return "./llama-server"

    return install


def runtimes_of(report):
    return [result.runtime_name for result in report.results]


def test_the_default_is_the_variable_then_what_is_installed_then_the_latest(write, ollama, monkeypatch):
    model = write()
    assert runtimes_of(ggufcheck.check(model)) == runtimes_of(ggufcheck.check(model, "latest"))
    ollama("0.12.8")
    assert runtimes_of(ggufcheck.check(model)) == ["ollama:0.12.8"]
    monkeypatch.setenv("GGUFCHECK_RUNTIME", "b8606")
    assert runtimes_of(ggufcheck.check(model)) == ["b8606"]


@pytest.mark.slow
def test_a_model_that_the_installed_build_refuses_fails_by_default(
    write, on_path, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(Install, "is_wrapper", False)
    program = fake_runtime.install(on_path, {"architecture": ["llama"]}, ("llama-server", "llama-fit-params"))
    model = write(metadata=NEWER)
    first = run(model)
    assert first.exit_code == 1
    assert f"will not load on llama.cpp {program}" in first.output

    started = []
    start = child.Runner.run
    monkeypatch.setattr(
        child.Runner,
        "run",
        lambda self, command, **more: started.append(command) or start(self, command, **more),
    )
    assert run(model).output.splitlines()[:-1] == first.output.splitlines()[:-1]
    assert [command[1:] for command in started] == [["--list-devices"]]

    (tmp_path / "plan.toml").write_text('models = ["model.gguf"]')
    (tmp_path / "presets.ini").write_text(f"[a]\nmodel = {model}\n")
    for report in (ggufcheck.sweep(tmp_path / "plan.toml"), ggufcheck.check(tmp_path / "presets.ini")):
        assert (runtimes_of(report), report.verdict) == ([program], "fails")
    (comparison,) = ggufcheck.check(model, upgrade_to="b9222").comparisons
    assert comparison.before.runtime_name == program


def test_a_launch_file_takes_only_a_runtime_that_can_start_it(write, ollama, tmp_path):
    model = write()
    ollama("0.12.8")
    (tmp_path / "Modelfile").write_text(f"FROM {model}\n")
    (tmp_path / "presets.ini").write_text(f"[a]\nmodel = {model}\n")
    assert runtimes_of(ggufcheck.check(tmp_path / "Modelfile")) == ["ollama:0.12.8"]
    assert ggufcheck.check(tmp_path / "presets.ini").results[0].runtime.name == "llama.cpp"


def test_an_installed_runtime_that_cannot_be_used_is_named_as_the_cause(write, ollama):
    ollama("0.0.0")
    with pytest.raises(InputError, match=r"ollama was found on this machine.*-r latest"):
        ggufcheck.check(write())


def test_the_working_directory_is_not_searched(ollama, on_path, monkeypatch):
    ollama("0.12.8")
    assert installed() == [Path(on_path, "ollama")]
    monkeypatch.chdir(on_path)
    monkeypatch.setenv("PATH", f".{os.pathsep}")
    assert installed() == []


@pytest.mark.parametrize(
    ("machine", "flags", "effect"),
    [
        ({"ram": 16 * GIB}, (), None),
        ({"ram": 16 * GIB, "available": 2 * GIB}, ("--no-mmap",), "warns"),
        ({"ram": 4 * GIB}, (), "warns"),
        ({"ram": 4 * GIB}, ("--no-mmap",), "fails"),
        ({"ram": 4 * GIB, "swap": 8 * GIB}, ("--no-mmap",), "warns"),
    ],
)
def test_only_the_total_of_the_detected_ram_fails(
    write, judge, local_build, this_machine, machine, flags, effect
):
    this_machine(**machine)
    result = judge(write(**SIX_GIB), local_build(), *FEW_TOKENS, *flags)
    assert result.memory.devices[-1].capacity == machine["ram"]
    assert codes(result).get("out-of-memory") == effect


def test_only_the_total_of_a_detected_gpu_fails(write, judge, local_build):
    def effect(*flags, **sizes):
        result = judge(write(**SIX_GIB), local_build(2), "-ngl", "99", *FEW_TOKENS, *flags, **sizes)
        return codes(result).get("out-of-memory")

    assert effect() == effect(ram="64G") == "warns"
    assert effect("-c", "8000000") == effect(vram="2G") == "fails"
    assert effect(vram="24G") is None


def test_a_named_build_beside_a_local_one_gets_no_machine(write, local_build, this_machine):
    this_machine(4 * GIB)
    report = ggufcheck.check(write(**SIX_GIB), [local_build(), "b9222"], flags=[*FEW_TOKENS, "--no-mmap"])
    assert [result.verdict for result in report.results] == ["fails", "ok"]


def test_an_ollama_that_serves_on_another_host_gets_no_machine(write, ollama, monkeypatch):
    ollama("0.12.8")
    assert ggufcheck.check(write()).results[0].memory.fits == "cpu"
    monkeypatch.setenv("OLLAMA_HOST", "gpu-box.invalid:11434")
    assert ggufcheck.check(write()).results[0].memory is None


def test_a_named_build_gets_one_line_if_it_needs_more_than_this_machine(write, run, this_machine):
    model = write(**SIX_GIB)
    assert "this machine" not in run(model, "-r", "b9222", "--", *FEW_TOKENS).output
    this_machine(4 * GIB)  # The stored result must not hide it.
    result = run(model, "-r", "b9222", "--", *FEW_TOKENS)
    (line,) = (line for line in result.stdout.splitlines() if "this machine" in line)
    assert (result.exit_code, "4.0 GiB of RAM" in line) == (0, True)
    assert json.loads(run(model, "-r", "b9222", "--json", "--ram", "2G").stdout)["notes"] == []


def test_a_gpu_that_the_build_cannot_use(write, judge, local_build):
    assert codes(judge(write(), local_build())) == {}
    assert only(judge(write(), local_build(), vram="12G"), "gpu-not-in-build").effect == "warns"
    assert codes(judge(write(), local_build(), "-ngl", "0", vram="12G")) == {}


@pytest.mark.parametrize(("flags", "is_warned"), [((), False), (("-ngl", "99"), True)])
def test_llama_bench_asks_for_a_gpu_only_with_its_flag(write, flags, is_warned):
    from ggufcheck.run.check import check_command

    (result,) = check_command(["llama-bench", "-m", write(), *flags], "b9222", backend="cpu").report.results
    assert ("gpu-not-in-build" in codes(result)) == is_warned


@pytest.mark.parametrize(
    ("sizes", "flags", "expected"),
    [
        ({"vram": "2x12G"}, (), {"memory-unknown": "warns"}),
        ({"vram": "2x1G"}, (), {"out-of-memory": "warns"}),
        ({"vram": "2x1G"}, ("-ngl", "99"), {"out-of-memory": "fails"}),
        ({"vram": "2x1G", "ram": "2G"}, ("--no-mmap",), {"out-of-memory": "fails"}),
    ],
)
def test_the_weights_alone_settle_a_launch_that_is_not_modelled(write, judge, sizes, flags, expected):
    assert codes(judge(write(**SIX_GIB), "b9222", "-sm", "row", *flags, backend="cuda", **sizes)) == expected


def test_cuda_reserves_a_copy_of_a_quantised_cache_only_from_b9489(write, judge):
    def compute(build):
        flags = ("-c", "1000000", "-ub", "16", "-ctk", "q8_0", "-ctv", "q8_0", "-ngl", "99")
        return judge(write(), build, *flags, vram="80G", backend="cuda").memory.devices[0].compute

    keys_and_values = 2 * 128
    assert compute("b9489") - compute("b9488") == pytest.approx(2 * keys_and_values * 1_000_000, rel=0.05)


def test_layers_that_the_runtime_picks_are_not_doubted(write, judge):
    model = write(**SIX_GIB)
    for mib in range(8000, 14000, 500):
        result = judge(model, "ollama:0.24.0", vram=f"{mib}M", ram="64G")
        assert codes(result).get("out-of-memory") in (None, "note"), mib


def test_an_architecture_that_ollama_translates_does_not_fit_unseen(write, judge):
    model = write(**ollama_models.MODELS["gptoss"])
    assert codes(judge(model, "ollama:0.32.15", vram="16G")).get("memory-unknown") == "warns"
