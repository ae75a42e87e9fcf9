"""A runtime that is newer than the support table gets no certain answer that may be wrong."""

import sys

import pytest

import ggufcheck
from ggufcheck.errors import InputError
from ggufcheck.launch.containers import runtime_package
from support import companions, fake_runtime
from support.facts import TABLE
from support.results import codes, only

FLOATING = "ghcr.io/ggml-org/llama.cpp:server"
UNHEARD_OF = {"general.architecture": "unheard-of"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in programs are scripts")
def test_a_program_that_fits_the_newest_build_may_be_any_later_one(write, judge, tmp_path):
    names, _ = TABLE.timeline.features_at("architecture", TABLE.timeline.newest)
    program = fake_runtime.install(tmp_path / "bin", {"architecture": names}, version="1 (aaaaaaa)")
    projector = write("mmproj.gguf", **{"base": None, **companions.projector("unheard-of")})
    assert codes(judge(write(), "latest", mmproj=projector))["unknown-projector"] == "fails"
    assert codes(judge(write(), program, mmproj=projector))["unknown-projector"] == "unknown"
    assert codes(judge(write(metadata=UNHEARD_OF), program)) == {"unknown-architecture": "fails"}


def test_a_floating_tag_may_know_an_architecture_that_no_build_has_had(write, judge):
    model = write(metadata=UNHEARD_OF)
    assert (judge(model, FLOATING).verdict, judge(model, "latest").verdict) == ("unknown", "fails")


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--unheard-of 3", "unknown"),
        ("-ctk q7_7", "unknown"),
        ("--spec-type unheard-of", "unknown"),
        ("--draft-max 3", "fails"),
        ("--ctx-size many", "fails"),
        ("--ctx-size=512", "fails"),
    ],
)
def test_a_floating_tag_may_know_a_flag_that_no_build_has_had(write, judge, flags, verdict):
    assert judge(write(), FLOATING, *flags.split()).verdict == verdict


def test_a_version_line_past_the_history_is_that_build(write, judge, frozen_table):
    result = judge(write(), "version: 1.3.0 (build 13500, commit abcdef123)")
    assert (result.verdict, result.runtime.build) == ("ok", 13500)
    assert "abcdef123" in result.runtime.notes[0]
    assert "b12651, of 2026-11-23" in only(result, "table-older-than-build").message
    assert judge(write(), "version: 12651 (abcdef123)").verdict == "unknown"  # b12651 is another commit


def test_latest_gives_its_date(write, judge, frozen_table):
    assert "2026-11-23" in judge(write(), "latest").runtime.notes[0]


def test_a_release_past_the_table_is_unknown(write, judge):
    assert codes(judge(write(), "v99.0.0")) == {"unknown-runtime": "unknown"}
    with pytest.raises(InputError, match=r"not a llama\.cpp release"):
        ggufcheck.check(write(), "v0.2.77")


def test_a_downstream_past_its_table_may_have_a_later_refusal(write, judge):
    """llama.cpp refused scores that are integers from b10443 to b10473."""
    scores = {"tokenizer.ggml.scores": {"type": "i32", "value": [0] * 512}}
    model = write("scores.gguf", metadata=scores)
    assert [judge(model, name).verdict for name in ("b10442", "b10443", "b10474")] == ["ok", "fails", "ok"]
    assert judge(model, "koboldcpp:1.115.1").verdict == judge(write(), "koboldcpp:99.0").verdict == "ok"
    assert "llama.cpp b10443" in judge(model, "koboldcpp:99.0").deciding_finding.message
    assert judge(model, "koboldcpp:99.0").verdict == "unknown"


def test_the_former_owners_floating_tag_is_frozen(write, judge):
    result = judge(
        write(metadata={"general.architecture": "qwen3"}), "ghcr.io/ggerganov/llama.cpp:server-cuda"
    )
    assert (result.runtime.build, result.verdict) == (4722, "fails")
    assert "ggml-org" in result.runtime.notes[0]


@pytest.mark.parametrize(
    ("name", "runtime", "backend"),
    [
        ("ghcr.io/ggerganov/llama.cpp:server-b4000", "b4000", "cpu"),
        ("ghcr.io/mostlygeek/llama-swap:v250-cuda-v0.5.0", "v0.5.0", "cuda"),
        ("ghcr.io/mostlygeek/llama-swap:v99-cpu-v0.5.0-non-root", "v0.5.0", "cpu"),
        ("llama-b12651-bin-linux-arm64-snapdragon.tar.gz", "b12651", None),
        ("llama-b12651-bin-ubuntu-zdnn-s390x.tar.gz", "b12651", None),
    ],
)
def test_names_of_images_and_archives(name, runtime, backend):
    package = runtime_package(name)
    assert (package.runtime, package.backend, package.is_floating) == (runtime, backend, False)


@pytest.mark.parametrize("version", ["99.0.0-rc2", "0.12.8-rc0"])
def test_a_release_candidate(write, judge, version):
    result = judge(write(), f"ollama/ollama:{version}")
    assert (result.verdict, result.runtime_name) == ("ok", f"ollama:{version}")


@pytest.mark.slow
def test_all_exits_by_the_runtimes_that_it_could_judge(write, run):
    result = run(write(), "-r", "all")
    (line,) = (line for line in result.stdout.splitlines() if "Not judged" in line)
    assert (result.exit_code, "ik_llama.cpp" in line) == (0, True)
    assert run(write(), "-r", "all", "-r", "ik_llama.cpp").exit_code == 3
    assert run(write(metadata=UNHEARD_OF), "-r", "all").exit_code == 1
