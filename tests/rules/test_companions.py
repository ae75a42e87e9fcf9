"""Adapters, control vectors, drafts and projectors, against what real servers did with them."""

import json

import pytest

import ggufcheck
from support import CASES, ollama_store
from support import companions as make
from support.recipe import build
from support.results import codes, only

RECORDED = json.loads((CASES / "companions.json").read_text("utf-8"))
MIB = 1 << 20
OTHER_WIDTH = make.lora(make.pair(a=(128, 8)))


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Write a recipe into the working directory, and give its name."""
    monkeypatch.chdir(tmp_path)

    def file(name, recipe):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        build(recipe, tmp_path / name)
        return name

    return file


@pytest.fixture
def model(file):
    return file("model.gguf", make.Model().recipe())


@pytest.mark.parametrize("case", RECORDED, ids=[case["id"] for case in RECORDED])
def test_the_verdict_is_what_real_servers_did(case, file):
    paths = {name: file(f"{name}.gguf", recipe) for name, recipe in case["files"].items()}
    flags = [flag.format(**paths) for flag in case["flags"]]
    report = ggufcheck.check([file("model.gguf", case["recipe"])], list(case["results"]), flags=flags)
    for result, (runtime, seen) in zip(report.results, case["results"].items(), strict=True):
        if seen["works"]:
            assert result.loads, runtime
        elif seen["stage"] == "first-request":
            assert result.verdict in ("fails", "warns"), runtime
        else:
            assert result.verdict == "fails", runtime


def test_a_finding_names_the_adapter_at_fault_and_quotes_the_runtime(model, file, judge):
    good = file("good.gguf", make.lora(make.pair()))
    result = judge(model, "b9222", "--lora", good, "--lora", file("bad.gguf", OTHER_WIDTH))
    finding = only(result, "adapter-mismatch")
    assert finding.subjects == ("blk.0.attn_q.weight", "bad.gguf")
    assert (
        finding.prints == "tensor 'blk.0.attn_q.weight' has incorrect shape (hint: maybe wrong base model?)"
    )
    assert result.working_flags is None


def test_an_absent_adapter_fails_until_it_is_there(model, file, run, db):
    command = ("check", model, "-r", "b9222", "--json", "--", "--lora", "adapter.gguf")

    def findings():
        (result,) = json.loads(run(*command).stdout)["results"]
        return [finding["code"] for finding in result["findings"]]

    assert findings() == ["companion-unreadable"]
    file("adapter.gguf", OTHER_WIDTH)
    assert findings() == ["adapter-mismatch"]
    file("adapter.gguf", make.lora(make.pair()))
    assert findings() == []


def test_a_build_from_before_gguf_adapters_is_told_to_update(model, file, judge):
    result = judge(model, "b3000", "--lora", file("adapter.gguf", make.lora(make.pair())))
    assert only(result, "adapter-unsupported").fix.startswith("Update to b3")


def test_a_faulty_control_vector_stops_an_old_build_and_is_dropped_by_a_new_one(model, file, judge):
    flags = ("--control-vector", file("vector.gguf", make.control_vector({"direction.1": [128]})))
    assert only(judge(model, "b6402", *flags), "adapter-mismatch").effect == "fails"
    assert only(judge(model, "b9222", *flags), "adapter-mismatch").effect == "warns"


def test_a_draft_without_a_type_is_used_only_by_older_builds(model, judge):
    assert codes(judge(model, "b9222", "-md", model)) == {}
    assert only(judge(model, "b12651", "-md", model), "draft-unused").flags == ("--spec-type", "draft-simple")


def test_working_flags_change_the_kind_of_drafting_and_keep_the_draft(model, judge):
    result = judge(model, "b9222", "-md", model, "--spec-type", "draft-mtp")
    assert result.working_flags == ("-md", model, "--spec-type", "draft-simple")
    assert judge(model, "b9222", "-c", "512", "--spec-type", "draft-mtp").working_flags == ("-c", "512")


def test_the_draft_of_a_repo_is_the_file_that_the_runtime_picks(model, file, hub, judge):
    file("hub/o/r/d-Q4_K_M.gguf", make.Model().recipe())
    file("hub/o/r/d-Q8_0.gguf", {"base": "tiny-llama", "tensors": {"blk.1.ffn_up.weight": None}})
    hub()
    assert codes(judge(model, "b9222", "-hfd", "o/r")) == {}
    assert "d-Q8_0.gguf" in only(judge(model, "b9222", "-hfd", "o/r:Q8_0"), "missing-tensor").subjects
    assert codes(judge(model, "b9222", "-hfd", "o/r", "-md", "d-Q8_0.gguf")) == {"missing-tensor": "fails"}


@pytest.mark.parametrize(
    ("runtime", "flags", "printed_mib"),
    [
        ("b6402", "", [2]),
        ("b6402", "-c 0 -np 2", [8, 8]),
        ("b7700", "", [2, 2, 2, 2]),
        ("b8646", "-c 4096 -np 2", [1, 1]),
        ("b8646", "-c 4096 -np 2 -cd 1024", [0.5, 0.5]),
        ("b9222", "", [8]),
        ("b9222", "-c 4096 -np 2", [2]),
        ("b12651", "", [2]),
    ],
)
def test_a_drafts_caches_are_those_that_real_servers_printed(runtime, flags, printed_mib, model, file, judge):
    draft = make.Model(layers=1).recipe()
    draft["metadata"]["llama.context_length"] = 16384
    result = judge(model, runtime, "-md", file("draft.gguf", draft), *flags.split())
    assert result.memory.part("draft_kv") == sum(printed_mib) * MIB


def test_an_adapter_is_placed_with_the_layers_that_it_adapts(model, file, judge):
    adapter = file("adapter.gguf", make.lora(make.pair("blk.{0..1}.attn_q.weight")))
    alone = judge(model, "b9222", "-ngl", "2", vram="8GiB").memory
    adapted = judge(model, "b9222", "-ngl", "2", "--lora", adapter, vram="8GiB").memory
    added = [
        after.weights - before.weights for before, after in zip(alone.devices, adapted.devices, strict=True)
    ]
    assert added == [2 * 256 * 8 * 4] * 2


def test_only_ollama_loads_the_other_layers_of_a_manifest(model, file, tmp_path, judge):
    store = tmp_path / "OLLAMA_MODELS"
    ollama_store.add(store, "adapted", model=model, adapter=file("adapter.gguf", OTHER_WIDTH))
    ollama_store.add(store, "seeing", model=model, projector=file("mmproj.gguf", make.projector("acme")))
    assert codes(judge("ollama:adapted", "b9222")) == {}
    assert judge("ollama:adapted", "ollama:0.24.0").deciding_finding.code == "adapter-mismatch"
    assert codes(judge("ollama:seeing", "b9222")) == {"unknown-projector": "warns"}
    assert only(judge("ollama:seeing", "ollama:0.24.0"), "unknown-projector").effect == "fails"
