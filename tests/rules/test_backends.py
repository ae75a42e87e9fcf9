"""Verdicts that depend on the back end, and how the back end is told.

The Vulkan cases are what real servers did. The others follow the back ends' sources at the named builds.
"""

import json
import sys

import pytest

import ggufcheck
from ggufcheck.probe.devices import installed_backend, list_devices
from ggufcheck.probe.install import Install
from support import CASES, small_models
from support.results import codes

OBSERVED = json.loads((CASES / "backends.json").read_text("utf-8"))
MIXED_CACHE = ("-ngl", "99", "-ctk", "q8_0", "-ctv", "q4_0")
TERNARY = {"blk.{0..1}.ffn_up.weight": "tq2_0"}


@pytest.fixture
def model(write):
    return write(base="tiny-llama")


def finding_of(result, code):
    (finding,) = (finding for finding in result.findings if finding.code == code)
    return finding


@pytest.mark.slow
@pytest.mark.parametrize("case", OBSERVED, ids=lambda case: case["id"])
def test_real_servers(case, write, judge):
    path = write(**case["recipe"])
    for build, seen in case["results"].items():
        result = judge(path, build, *case["flags"], backend=case["backend"])
        assert result.loads == seen["works"]
        if seen["works"]:
            assert ("cpu-fallback" in codes(result)) == (seen["splits"] > 2)
        else:
            assert any(finding.prints and finding.prints in seen["printed"] for finding in result.findings)


def test_a_refused_cache_has_working_flags(model, judge):
    result = judge(model, "b8646", *MIXED_CACHE, backend="vulkan")
    assert result.working_flags == ("-ngl", "99", "--cache-type-k", "q8_0", "--cache-type-v", "q8_0")


@pytest.mark.parametrize("flags", [("-ngl", "0"), ("--device", "none")])
def test_a_back_end_without_layers_refuses_nothing(model, judge, flags):
    assert judge(model, "b8646", *MIXED_CACHE, *flags, backend="vulkan").verdict == "ok"


def test_what_a_compile_option_decides_is_said(model, judge):
    result = judge(model, "b8646", *MIXED_CACHE, backend="cuda")
    assert result.verdict == "fails"
    assert "GGML_CUDA_FA_ALL_QUANTS" in finding_of(result, "invalid-flags").message


def test_another_runtime_may_have_other_compile_options(model, judge):
    result = judge(model, "koboldcpp:1.110", *MIXED_CACHE, backend="cuda")
    assert result.verdict != "fails"


def test_a_quantised_v_cache_forces_attention_onto_the_cpu_in_later_builds(model, judge):
    assert judge(model, "b10205", *MIXED_CACHE, backend="metal").verdict == "fails"
    assert codes(judge(model, "b10206", *MIXED_CACHE, backend="metal")) == {"cpu-fallback": "warns"}


def test_heads_without_a_kernel_are_cured_by_turning_flash_attention_off(write, judge):
    path = write(**small_models.attention(48, 48))
    result = judge(path, "b9222", "-fa", "on", backend="cuda")
    assert finding_of(result, "cpu-fallback").flags == ("--flash-attn", "off")
    assert judge(path, "b9222", "-fa", "on", backend="metal").verdict == "ok"


def test_metal_aborts_on_a_type_that_it_claims(write, judge):
    path = write(base="tiny-llama", tensors=TERNARY)
    result = judge(path, "b10413", backend="metal")
    assert finding_of(result, "backend-unsupported").prints == "Asserting on type 35"
    assert result.working_flags == ("--device", "none")
    assert result.loads_on[-1] == (10414, None)


def test_weights_that_are_kept_on_the_cpu_are_no_fallback(write, judge):
    path = write(base="tiny-llama", tensors=TERNARY)
    assert codes(judge(path, "b9222", backend="cuda")) == {"cpu-fallback": "warns"}
    assert judge(path, "b9222", "-ot", "ffn_up=CPU", backend="cuda").verdict == "ok"


def test_cuda_lost_the_split_by_rows(model, judge):
    assert judge(model, "b9889", "-sm", "row", backend="cuda").verdict == "ok"
    assert judge(model, "b9890", "-sm", "row", backend="cuda").working_flags == ("--split-mode", "layer")


@pytest.mark.parametrize(
    ("build", "backend", "given", "corrected"),
    [
        ("b9222", "rocm", ("--device", "CUDA0,CUDA1"), ("--device", "ROCm0,ROCm1")),
        ("b9222", "vulkan", ("-ot", "a=CPU,b=CUDA1"), ("-ot", "a=CPU,b=Vulkan1")),
        ("b7700", "metal", ("--device", "MTL0"), ("--device", "Metal")),
        ("b9222", "metal", ("--device", "Metal"), ("--device", "MTL0")),
        ("b9222", "cpu", ("--device", "CUDA0"), ()),
    ],
)
def test_another_back_ends_device_is_corrected(model, judge, build, backend, given, corrected):
    assert judge(model, build, *given, backend=backend).working_flags == corrected


def test_the_first_builds_that_split_tensors_refuse_some_architectures(write, judge):
    path = write(**small_models.latent_attention())
    finding = finding_of(judge(path, "b8987", "-sm", "tensor", backend="cuda"), "invalid-flags")
    assert finding.prints.startswith("LLAMA_SPLIT_MODE_TENSOR not implemented for architecture")


def test_the_main_gpu_must_be_one_of_the_machines(model, judge):
    flags = ("-sm", "none", "-mg", "1")
    assert judge(model, "b9222", *flags, backend="vulkan", vram="8G").verdict == "fails"
    assert judge(model, "b9222", *flags, backend="vulkan", vram="2x8G").verdict == "ok"


def test_an_unknown_back_end_fails_nothing(model, judge):
    result = judge(model, "b9222", *MIXED_CACHE)
    assert (result.verdict, result.backend) == ("ok", None)
    assert any("CUDA, ROCm and Metal" in reason for reason in result.unchecked)


def test_with_a_gpu_the_refusing_back_ends_are_named(model, judge):
    result = judge(model, "b9222", *MIXED_CACHE, vram="24G")
    assert result.verdict == "warns"
    assert finding_of(result, "invalid-flags").message.startswith("On CUDA, ROCm and Metal ")


def test_sycl_is_left_unchecked(model, judge):
    result = judge(model, "b9222", *MIXED_CACHE, backend="sycl")
    assert any("SYCL" in reason for reason in result.unchecked)


def test_the_cpus_refusal_of_a_type_does_not_settle_it_for_a_gpu(write, judge):
    path = write(base="tiny-llama", tensors={"blk.0.attn_norm.weight": "f16"})
    assert judge(path, "b9222", backend="cpu").verdict == "fails"
    assert judge(path, "b9222", backend="vulkan").verdict == "unknown"
    assert judge(path, "b9222", "-ngl", "0", backend="vulkan").verdict == "fails"


@pytest.mark.parametrize(
    ("runtime", "backend"),
    [
        ("ghcr.io/ggml-org/llama.cpp:server-cuda-b9222", "cuda"),
        ("ghcr.io/ggml-org/llama.cpp:server-b9222", "cpu"),
        ("llama-b9222-bin-macos-arm64.tar.gz", "metal"),
    ],
)
def test_a_package_tells_its_back_end_unless_the_user_does(model, judge, runtime, backend):
    assert judge(model, runtime).backend == backend
    assert judge(model, runtime, backend="Vulkan").backend == "vulkan"


def test_layers_for_a_gpu_that_the_image_lacks(model, judge):
    result = judge(model, "ghcr.io/ggml-org/llama.cpp:server-b9222", "-ngl", "99")
    assert codes(result) == {"gpu-not-in-build": "warns"}


def test_a_commands_image_tells_the_back_end_of_another_build_too(model, run):
    image = "ghcr.io/ggml-org/llama.cpp:server-vulkan"
    command = ["docker", "run", "-v", f"{model}:/m.gguf", image, "-m", "/m.gguf", *MIXED_CACHE]
    (result,) = json.loads(run("run", "--dry-run", "--json", "-r", "b8646", "--", *command).stdout)["results"]
    assert (result["backend"], result["verdict"]) == ("vulkan", "fails")


def test_a_plan_names_the_back_end(model, tmp_path):
    plan = tmp_path / "plan.toml"
    text = 'models = ["model.gguf"]\nruntimes = ["b9222"]\n[machine]\nbackend = "%s"\n[flags]\nctv = "q8_0"\n'
    plan.write_text(text % "cuda")
    assert ggufcheck.sweep(plan).verdict == "fails"
    assert ggufcheck.sweep(plan, backend="vulkan").verdict == "ok"
    plan.write_text(text % "opencl")
    with pytest.raises(ggufcheck.InputError, match="no back end 'opencl'"):
        ggufcheck.sweep(plan)


def test_a_wrong_name_is_refused(model):
    with pytest.raises(ggufcheck.InputError) as refusal:
        ggufcheck.check(model, backend="nvidia")
    assert refusal.value.code == "bad-backend"


def install_listing(folder, *lines):
    program = folder / "llama-server"
    listing = "\n".join(["Available devices:", *lines])
    program.write_text(f"#!{sys.executable}\nprint({listing!r})\n")
    program.chmod(0o755)
    return Install(given=program, programs={"llama-server": program})


def test_an_install_is_told_by_the_devices_that_it_lists(tmp_path):
    gpu = "  Vulkan0: llvmpipe (LLVM 23.1.1, 256 bits) (24102 MiB, 21584 MiB free)"
    blas = "  BLAS: MKL (0 MiB, 0 MiB free)"
    install = install_listing(tmp_path, gpu, blas)
    assert [(device.name, device.free >> 20) for device in list_devices(install)] == [("Vulkan0", 21584)]
    assert installed_backend(install, list_devices(install)) == ("vulkan", True)
    assert installed_backend(install, list_devices(install_listing(tmp_path, blas))).name == "cpu"
    several = install_listing(tmp_path, gpu, "  CUDA0: NVIDIA L4 (22563 MiB, 22369 MiB free)")
    assert installed_backend(several, list_devices(several)).name is None


def test_an_install_that_cannot_run_is_told_by_its_libraries(tmp_path):
    for name in ("llama.dll", "ggml-base.dll", "ggml-cpu-haswell.dll", "ggml-hip.dll"):
        (tmp_path / name).touch()
    install = Install(given=tmp_path, programs={}, library=tmp_path / "llama.dll")
    assert installed_backend(install, None) == ("rocm", False)
