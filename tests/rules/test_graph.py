"""Models that load and then die, and chat templates, against what real servers did with them."""

import json

import pytest

import ggufcheck
from ggufcheck.mining.extractors import graphs, kernels
from ggufcheck.mining.tree import Tree
from support import CASES, small_models
from support.recipe import build
from support.small_models import recurrent

RECORDED = json.loads((CASES / "graphs.json").read_text("utf-8"))
RECIPES = {case["id"]: case["recipe"] for case in RECORDED}


def tree_of(files):
    return Tree({path: path for path in files}, lambda path: files[path].encode())


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["id"])
def test_the_verdict_is_what_the_server_did(case, tmp_path):
    build(case["recipe"], tmp_path / "model.gguf")
    report = ggufcheck.check(tmp_path / "model.gguf", list(case["results"]), flags=case["flags"])
    for result, seen in zip(report.results, case["results"].values(), strict=True):
        assert result.verdict in (("ok", "warns") if seen["works"] else ("fails",))
        lines = [finding.prints for finding in result.findings if finding.blocks and finding.prints]
        if lines and "GGML_ASSERT" in seen["printed"]:
            assert any(line in seen["printed"] for line in lines)


def test_missing_byte_tokens_warn_while_letters_remain(write, judge):
    result = judge(write(**RECIPES["letters but no byte tokens"]))
    assert [(finding.code, finding.effect) for finding in result.findings] == [("cannot-tokenize", "warns")]


def test_an_optional_scale_of_an_unfit_type_is_unknown(write, judge):
    """b12651 dies of it with this architecture, and answers with others, whose graphs ignore the scale."""
    result = judge(write(tensors={"blk.0.ffn_up.scale": {"shape": [1], "type": "f16"}}), "b12651")
    assert [(finding.code, finding.effect) for finding in result.findings] == [
        ("wrong-tensor-type", "unknown")
    ]


def test_a_position_bias_gets_the_flags_that_worked(write, judge):
    path = write(base=None, **RECIPES["position bias"])
    working = judge(path, "b12651", "-np", "2").working_flags
    assert working == ("-np", "2", "--kv-unified", "--flash-attn", "off")


def test_a_name_run_as_jinja_warns(write, judge):
    """The real server's /apply-template gives the prompt "llama3"."""
    (finding,) = judge(write(), "b9222", "--chat-template", "llama3").findings
    assert (finding.effect, finding.flags) == ("warns", ("--no-jinja",))


def test_a_lacking_filter_is_no_proof_where_a_parse_error_would_hide_it(write, judge):
    """b7700 starts with this template, since it cannot parse the dictionary and falls back on ChatML."""
    template = "{% set half = 0.5 %}{{ half | float }}{{ {'a': 1,} }}"
    assert judge(write(), "b7700", "--chat-template", template).verdict == "unknown"


def test_the_first_jinja_builds_parse_the_template_without_the_flag(write, judge):
    path = write(
        metadata={"tokenizer.chat_template": "{% for m in messages %}<|im_start|>{% break %}{% endfor %}"}
    )
    verdicts = [judge(path, runtime).verdict for runtime in ("b4523", "b4563", "b4610")]
    assert verdicts == ["ok", "fails", "ok"]


def test_a_kernel_that_is_not_understood_refuses_nothing():
    files = {"ggml/src/ggml-cpu/binary-ops.cpp": "static void binary_op(int a) { look_up(a); }"}
    assert kernels.kernels(tree_of(files)) == {"graph/kernels": {}}


def test_only_an_unguarded_input_needs_a_layer():
    source = """void llm_graph_input_attn_kv_iswa::set_input(const llama_ubatch * ubatch) {
        if (self_k_idxs && self_k_idxs->buffer) { fill(self_k_idxs); }
        fill(self_k_idxs_swa);
    }"""
    checks = graphs.graph_checks(tree_of({"src/llama-graph.cpp": source}))
    assert checks == {"graph/checks": {"needs-layer window sliding": True}}


def test_a_tensor_that_the_graph_converts_need_not_be_f32():
    files = {
        "src/llama-arch.cpp": """
            { LLM_TENSOR_KERNEL, "blk.%d.kernel" },
            {LLM_TENSOR_KERNEL, {LLM_TENSOR_LAYER_REPEATING, GGML_OP_MUL}},
            { LLM_TENSOR_GAIN, "blk.%d.gain" },
            {LLM_TENSOR_GAIN, {LLM_TENSOR_LAYER_REPEATING, GGML_OP_MUL}},""",
        "src/models/alpha.cpp": """
            ggml_tensor * tap = ggml_cont(ctx0, ggml_view_2d(ctx0, model.layers[il].kernel, 1, n, stride, 0));
            tap = ggml_cast(ctx0, tap, GGML_TYPE_F32);""",
    }
    operations = kernels.operations(tree_of(files))["graph/operations"]
    assert operations == {"blk.#.kernel": ["GET_ROWS"], "blk.#.gain": ["MUL"]}


def test_rope_without_dimensions_is_not_ok_where_the_build_skips_it(write, judge):
    """b9222 answers, and b12651 aborts. A graph that uses the positions otherwise may still run there."""
    recipe = RECIPES["rope over 64 of 64"]
    model = write(**recipe | {"metadata": recipe["metadata"] | {"phi3.rope.dimension_count": 0}})
    assert [judge(model, build).verdict for build in ("b9222", "b12651")] == ["ok", "unknown"]


def test_a_recurrent_model_needs_no_kv_heads_in_the_shared_cache(write, judge):
    """From b2366, which added Mamba, to b5261 its state was kept in the class of the KV cache."""
    assert judge(write(**recurrent()), "b5000").loads_on == ((2366, None),)


def test_token_types_that_bert_cannot_add(write, judge):
    """b5649 and b9222 abort on them."""
    recipe = small_models.encoder()
    tensors = recipe["tensors"]
    tensors["token_types.weight"] = {"shape": tensors["token_types.weight"], "type": "f16"}
    finding = judge(write(base=None, **recipe), "b9222", "--embeddings").deciding_finding
    assert (finding.code, finding.effect) == ("wrong-tensor-type", "fails")
    assert finding.prints == "unsupported types: dst: f32, src0: f32, src1: f16"
