"""Verdicts on Ollama: its own engine, its repairs, and the layers of its store."""

import json
from itertools import chain

import pytest

from ggufcheck.errors import InputError
from ggufcheck.sources.locate import Locator
from ggufcheck.table.directory import DataDirectory
from ggufcheck.table.formulas import formula
from support import CASES, ollama_store
from support.ollama_models import MODELS, changed
from support.results import codes, only

ENGINE = "ollama:0.24.0"
ANSWERS = json.loads((CASES / "ollama.json").read_text("utf-8"))
"""What real servers answered, as `conformance.ollama --record` writes it."""


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: f"{answer['model']}-{answer['change']}")
def test_the_verdict_is_the_real_servers(write, judge, answer):
    result = judge(write(**changed(answer["model"], answer["change"])), f"ollama:{answer['version']}")
    assert result.verdict in (("ok", "warns") if answer["works"] else ("fails",))


@pytest.mark.parametrize(
    ("model", "change", "code", "subject", "prints"),
    [
        (
            "qwen3",
            {"tensors": {"output_norm.weight": None}},
            "missing-tensor",
            "output_norm.weight",
            "nil pointer",
        ),
        (
            "qwen3",
            {"metadata": {"qwen3.attention.head_count_kv": None}},
            "missing-key",
            "qwen3.attention.head_count_kv",
            "GGML_ASSERT(ggml_nelements(a) == ne0*ne1*ne2) failed",
        ),
        (
            "qwen3",
            {"tensors": {"blk.0.attn_k.weight": [256, 256]}},
            "tensor-shape",
            "blk.0.attn_k.weight",
            "ne0",
        ),
        (
            "gemma3",
            {"metadata": {"tokenizer.ggml.scores": None}},
            "missing-key",
            "tokenizer.ggml.scores",
            "slice bounds out of range [:5] with capacity 0",
        ),
        (
            "qwen35",
            {"tensors": {"blk.0.attn_gate.weight": None}},
            "missing-tensor",
            "blk.0.attn_gate.weight",
            "qwen3next: layer 0 missing attn_qkv/attn_gate projections",
        ),
    ],
)
def test_a_failure_names_its_cause_and_the_servers_line(write, judge, model, change, code, subject, prints):
    finding = only(judge(write(**changed(model, change)), ENGINE), code)
    assert subject in finding.subjects
    assert prints in finding.prints


def test_every_formula_of_the_engine_parses_and_has_its_definitions():
    built_in = {"key", "has", "count", "item", "per_layer", "tensor", "extent", "shape", "unknown"}
    files = sorted(DataDirectory.shipped("ollama").path.glob("engine/*.json"))
    assert files
    for file in files:
        for model in (entry["value"] for entry in json.loads(file.read_text("utf-8"))):
            texts = [*model["define"].values(), *chain(*model["turns"].values())]
            for failure in model["failures"]:
                texts += [failure["fault"], failure.get("reached", "1")]
                texts += [*failure.get("loops", []), *failure.get("values", [])]
            names = {name for text in texts for name in formula(text).names}
            assert names - built_in == model["define"].keys(), file


def test_an_absent_vision_encoder_is_named_behind_its_absent_keys(write, judge):
    """A user's trace shows the nil pointer. A file without the keys divides by zero before it."""
    path = write(**changed("gemma3", {"metadata": {"gemma3.vision.block_count": 2}}))
    assert list(codes(judge(path, "ollama:0.9.6"))) == ["missing-key", "missing-tensor"]


def test_a_model_that_the_engine_declines_goes_to_llama_cpp(write, judge):
    path = write(**changed("laguna", {"metadata": {"laguna.attention.qk_norm": False}}))
    assert (
        codes(judge(path, ENGINE)).items()
        >= {"engine-fallback": "note", "unknown-architecture": "fails"}.items()
    )


def test_a_renamed_architecture_in_another_layout_is_unknown(write, judge):
    assert judge(write(metadata={"general.architecture": "gptoss"}), "ollama:0.32.15").verdict == "unknown"


def test_llama_3s_missing_pre_tokenizer_is_supplied(write, judge):
    def check(marker, runtime):
        tokens = [{"id": 128006, "text": "<|start_header_id|>"}, {"id": 128009, "text": marker}]
        vocab = {
            "size": 128010,
            "merges": 100,
            "tokens": [{"id": 512, "count": 127498, "text": "t{id}"}, *tokens],
        }
        return judge(write(vocab=vocab, metadata={"tokenizer.ggml.pre": None}), runtime)

    repaired = check("<|eot_id|>", "ollama:0.32.15")
    unrepaired = check("<|other|>", "ollama:0.32.15")
    assert "missing-pre-tokenizer" in codes(unrepaired).keys() - codes(repaired).keys()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "OLLAMA_MODELS"


def locate(reference):
    (file,) = Locator(offline=True).locate(reference).files
    return file


@pytest.mark.parametrize(
    "reference",
    [
        "ollama:hf.co/Acme/Tiny:Q4_K_M",
        "ollama:hf.co/acme/tiny:q4_k_m",
        "ollama://huggingface.co/Acme/Tiny:Q4_K_M",
    ],
)
def test_a_pull_from_the_hub_is_found_in_any_case(write, store, reference):
    manifest = ollama_store.add(store, "tiny", model=write())
    (store / "manifests/hf.co/Acme/Tiny").mkdir(parents=True)
    manifest.rename(store / "manifests/hf.co/Acme/Tiny/Q4_K_M")
    assert not locate(reference).remote


def test_all_layers_come_with_the_model(write, store, tmp_path):
    (tmp_path / "params").write_text('{"num_ctx": 8192, "num_gpu": -1, "stop": ["x"]}')
    layers = {role: write(f"{role}.gguf") for role in ("model", "projector", "adapter", "draft")}
    ollama_store.add(store, "tiny", params=tmp_path / "params", **layers)
    file = locate("ollama:TINY:Latest")
    roles = [layer.ref.partition("#")[2] for layer in (file.projector, *file.adapters, file.draft)]
    assert (roles, file.flags) == (["projector", "adapter", "draft"], ("-c", "8192"))


def test_damaged_parameters_get_a_message(write, store, tmp_path):
    (tmp_path / "params").write_text("[")
    ollama_store.add(store, "tiny", model=write(), params=tmp_path / "params")
    with pytest.raises(InputError, match="params is not a JSON object"):
        locate("ollama:tiny")


def test_the_engine_takes_no_adapter(write, judge, store):
    metadata = {"general.architecture": "qwen3", "general.type": "adapter", "adapter.type": "lora"}
    ollama_store.add(
        store, "tiny", model=write(**MODELS["qwen3"]), adapter=write("a.gguf", None, metadata=metadata)
    )
    assert only(judge("ollama:tiny", ENGINE), "adapter-unsupported").prints == "loras are not yet implemented"


def test_its_own_conversion_is_judged_as_it_is_rewritten(write, judge):
    """`handle_gemma3` adds the epsilon, hides the encoder and drops the tokens that have no embedding."""
    change = {
        "metadata": {"gemma3.attention.layer_norm_rms_epsilon": None},
        "tensors": {"{token_embd,output}.weight": [256, 511]},
    }
    model = write(**changed("gemma3-vision", change))
    assert (judge(model, "ollama:0.32.15").verdict, judge(model, "b9222").verdict) == ("ok", "fails")
    change["tensors"]["blk.0.attn_q.weight"] = None
    assert judge(write(**changed("gemma3-vision", change)), "ollama:0.32.15").verdict == "unknown"
