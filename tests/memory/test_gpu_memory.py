"""Memory on GPUs, on unified memory and on runtimes with their own defaults."""

import json
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.errors import InputError
from ggufcheck.memory.machine import machine
from ggufcheck.probe.install import find_install
from ggufcheck.table.backends import metal_share
from support import CASES, small_models
from support.results import codes, only

pytestmark = pytest.mark.slow

MIB = 2**20
GIB = 2**30
ON_VULKAN = json.loads((CASES / "gpu_memory.json").read_text("utf-8"))
LARGE_LAYERS = {
    "metadata": {"llama.feed_forward_length": 2**20, "llama.context_length": 65536},
    "tensors": {"blk.{0..1}.ffn_{gate,up}.weight": [256, 2**20], "blk.{0..1}.ffn_down.weight": [2**20, 256]},
}
"""Two layers of 3 GiB each."""
FEW_TOKENS = ("-c", "256", "-b", "16", "-ub", "16")


@pytest.mark.parametrize("case", ON_VULKAN, ids=lambda case: case["id"])
def test_what_a_vulkan_build_printed_for_each_device(case, write, judge):
    path = write(base=None, **case["recipe"])
    for launch in case["launches"]:
        *gpus, _host = launch["devices"]
        flags = launch["flags"].split()
        memory = judge(path, "b9222", *flags, vram=["20G"] * len(gpus), backend="vulkan").memory
        for device, (weights, cache, compute) in zip(memory.devices, launch["devices"], strict=True):
            assert (device.weights // MIB, device.kv // MIB) == (weights, cache), flags
            if device.capacity:
                assert device.compute / MIB == pytest.approx(compute, rel=0.3), flags


def test_weights_that_the_back_end_refuses_are_in_ram(write, judge):
    path = write(tensors={"blk.{0..1}.ffn_down.weight": "tq2_0"})
    refusing = judge(path, "b9222", vram="8G", backend="vulkan").memory
    unknown = judge(path, "b9222", vram="8G").memory
    assert refusing.devices[-1].weights - unknown.devices[-1].weights == 2 * 512 * 66
    assert (refusing.fits, unknown.fits) == ("partly", "gpu")


def test_a_gpu_without_layers_still_multiplies(write, judge):
    def compute(*flags):
        return judge(write(), "b9222", "-ngl", "0", *flags, vram="8G").memory.devices[0].compute

    assert compute() > MIB
    assert compute("--no-op-offload") == compute("--device", "none") == 0


def test_a_cpu_build_uses_no_gpu(write, judge):
    memory = judge(write(), vram="8G", ram="8G", backend="cpu").memory
    assert (memory.fits, [device.name for device in memory.devices]) == ("cpu", ["CPU"])
    assert codes(judge(write(), vram="8G", backend="cpu")) == {
        "gpu-not-in-build": "warns",
        "memory-unknown": "warns",
    }


def test_an_encoder_reserves_no_logits(write, judge):
    recipe = small_models.encoder()
    few = judge(write(base=None, **recipe), "b9222", "--embedding").memory
    recipe["vocab"]["size"] = 8000
    recipe["tensors"]["token_embd.weight"] = [256, "vocab"]
    many = judge(write(base=None, **recipe), "b9222", "--embedding").memory
    assert few.part("compute") == many.part("compute")


@pytest.mark.parametrize(
    ("build", "flags", "context"),
    [("b12651", "", 8192), ("b12651", "--fit off", 4096), ("b12651", "-kvu", 4096), ("b9222", "", 4096)],
)
def test_the_trained_context_for_each_stream(write, judge, build, flags, context):
    assert judge(write(), build, "-c", "0", "-np", "2", *flags.split()).memory.context == context


def test_fit_moves_experts_before_layers(write, judge, recipes):
    path = write(**recipes["llama-moe"])
    flags = (*FEW_TOKENS, "--fit-target", "0")
    needed = judge(path, "b9222", *flags, vram="8G").memory.devices[0].total
    result = judge(path, "b9222", *flags, vram=f"{needed - MIB}B")
    memory = result.memory
    assert (memory.fits, memory.gpu_layers, memory.cpu_expert_layers, result.fits) == ("partly", 3, 1, False)
    assert (
        "--n-cpu-moe 1"
        in only(judge(path, "b9222", *flags, "-ngl", "99", vram=f"{needed - MIB}B"), "out-of-memory").fix
    )


def test_layers_are_shared_out_where_neither_memory_holds_them_all(write, judge):
    result = judge(write(**LARGE_LAYERS), "b9222", *FEW_TOKENS, "-ngl", "99", ram="4G", vram="4G")
    assert only(result, "out-of-memory").flags == ("--gpu-layers", "2")


def test_unified_memory_holds_both_devices(write, judge):
    path = write(**LARGE_LAYERS)
    half = (*FEW_TOKENS, "-ngl", "2", "--no-mmap")
    assert judge(path, "b9222", *half, ram="5G", vram="5G").verdict == "ok"
    short = judge(path, "b9222", *half, unified="5G")
    assert (only(short, "out-of-memory").subjects, short.memory.fits) == (("unified",), "no")
    assert judge(path, "b9222", *FEW_TOKENS, unified="8G").memory.fits == "gpu"


def test_metal_gets_only_its_share_of_unified_memory(write, judge):
    path = write(**LARGE_LAYERS)
    assert judge(path, "b9222", *FEW_TOKENS, unified="8G", backend="metal").memory.fits == "partly"
    assert any(
        "--backend metal" in line for line in judge(path, "b9222", *FEW_TOKENS, unified="8G").unchecked
    )


def test_unified_memory_in_plans_commands_and_searches(write, run, tmp_path, db):
    path = write(**LARGE_LAYERS)
    plan = tmp_path / "plan.toml"
    plan.write_text(
        'models = ["model.gguf"]\n[machine]\nunified = "2G"\n[flags]\nctx-size = 256\nubatch-size = 16'
    )
    assert ggufcheck.sweep(plan).results[0].memory.fits == "no"
    assert json.loads(run("sweep", plan, "--unified", "16G", "--json").stdout)["best"] == path
    assert path in run("models", "--unified", "16G", "--", *FEW_TOKENS).stdout
    assert path not in run("models", "--unified", "2G", "--", *FEW_TOKENS).stdout
    command = ("llama-server", "-m", path, "-ngl", "99")
    assert run("run", "--dry-run", "-r", "b9222", "--unified", "2G", "--", *command).exit_code == 1


@pytest.mark.parametrize("sizes", [{"ram": "8G"}, {"vram": "2x4G"}])
def test_sizes_that_contradict_unified_memory(write, sizes):
    with pytest.raises(InputError, match="--unified"):
        ggufcheck.check(write(), unified="8G", **sizes)


@pytest.mark.parametrize(
    ("release", "vram", "context"),
    [("0.5.13", "8G", 2048), ("0.12.8", "24G", 4096), ("0.24.0", "8G", 4096), ("0.24.0", "24G", 32768)],
)
def test_ollamas_default_context(write, judge, release, vram, context):
    path = write(metadata={"llama.context_length": 65536})
    assert judge(path, f"ollama:{release}", vram=vram).memory.context == context


def test_ollama_offloads_what_fits_and_is_advised_in_its_own_words(write, judge):
    path = write(**LARGE_LAYERS)
    result = judge(path, "ollama:0.24.0", "-b", "16", vram="5G")
    assert (result.memory.fits, result.fits, codes(result)) == ("partly", False, {"out-of-memory": "note"})
    forced = judge(path, "ollama:0.24.0", "-b", "16", "-ngl", "99", vram="5G")
    assert "`PARAMETER num_gpu " in only(forced, "out-of-memory").fix


def test_a_model_in_ollamas_own_engine_must_fit_too(write, judge):
    result = judge(write(**small_models.pooled_decoder()), "ollama:0.24.0", ram="1MiB")
    assert only(result, "out-of-memory").effect == "fails"


def test_llama_cpp_python_offloads_nothing_by_default(write, judge):
    result = judge(write(**LARGE_LAYERS), "llama-cpp-python:0.3.16", "-b", "16", vram="4G")
    memory = result.memory
    assert (memory.context, memory.gpu_layers, memory.fits, result.fits) == (512, 0, "partly", False)


def test_a_launch_that_is_not_modelled_gets_no_tick_on_a_machine(write, judge):
    assert codes(judge(write(), "koboldcpp:1.110")) == {}
    assert codes(judge(write(), "koboldcpp:1.110", vram="8G")) == {"memory-unknown": "warns"}


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    answers = "case $1 in *uuid) echo GPU-aa11 GPU-bb22;; *) echo 1000 2000;; esac"
    program(tmp_path / "nvidia-smi", answers)


@pytest.mark.parametrize(
    ("visible", "mib"), [("1", [2000]), ("1,0", [2000, 1000]), ("0,7,1", [1000]), ("GPU-bb", [2000])]
)
def test_vram_auto_keeps_to_the_visible_cards(two_cards, monkeypatch, visible, mib):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    measured = machine(None, "auto")
    assert ([size // MIB for size in measured.vram], measured.backend) == (mib, "cuda")


def test_vram_auto_with_all_cards_hidden(two_cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="No NVIDIA"):
        machine(None, "auto")


def test_vram_auto_prefers_what_the_runtime_lists(two_cards, tmp_path):
    listing = "echo 'Available devices:'; echo '  ROCm0: AMD Radeon (16368 MiB, 16312 MiB free)'"
    measured = machine(
        None, "auto", installs=[find_install(Path(program(tmp_path / "llama-server", listing)))]
    )
    assert (measured.vram, measured.backend) == ((16312 * MIB,), "rocm")


def test_vram_auto_on_a_mac(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path / "sysctl", "echo 20000")
    measured = machine("32G", "auto")
    assert (measured.vram, measured.unified, measured.backend) == ((20000 * MIB,), 32 * GIB, "metal")


@pytest.mark.parametrize(("gib", "macos", "logged_mib"), [(32, 26, 25559), (24, 26, 18185), (32, 14, 21845)])
def test_metals_share_as_logged(gib, macos, logged_mib):
    assert metal_share(gib * GIB, macos) / MIB == pytest.approx(logged_mib, abs=2)
