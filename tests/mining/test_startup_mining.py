"""The miner of the start-up, on an invented runtime that is laid out as llama.cpp is."""

import pytest

from ggufcheck.mining.extractors.projectors import images
from ggufcheck.mining.extractors.startup import Startup
from ggufcheck.mining.tree import Tree

HEADER = """
struct common_params {
    int32_t n_ubatch = 128;
    ggml_type cache_type_k = GGML_TYPE_F16;
};
"""
COMMON = """
llama_context_params to_context(const common_params & params) {
    auto made = llama_context_default_params();
    made.n_ubatch = params.n_ubatch;
    made.type_k = params.cache_type_k;
    return made;
}
result common_init_from_params(common_params & params) {
    llama_model * model = llama_model_load_from_file(params.path);
    return llama_init_from_model(model, to_context(params));
}
"""
CONTEXT = """
static void require_even(uint32_t count) {
    if (count % 2 != 0) {
        throw std::runtime_error("odd count " + std::to_string(count));
    }
}
llama_context * llama_init_from_model(llama_model * model, llama_context_params params) {
    @CHECKS@
    return model;
}
"""
UBATCH = "unsigned(setting('ubatch', 128))"


def tree_of(files):
    return Tree(files, read=str.encode)


def runtime(checks):
    context = CONTEXT.replace("@CHECKS@", checks)
    return tree_of({"common/common.h": HEADER, "common/common.cpp": COMMON, "src/llama-context.cpp": context})


def refusals(checks):
    clauses = Startup()(runtime(checks))["startup/context"]
    return {name: fields for name, fields in clauses.items() if name.startswith(("refuse", "opaque"))}


def test_a_logged_error_becomes_a_refusal_with_its_values():
    found = refusals("""
    if (params.n_ubatch > model->hparams.n_ctx_train) {
        LLAMA_LOG_ERROR("%s: %u is too many\\n", __func__, params.n_ubatch);
        return nullptr;
    }""")
    assert found == {
        "refuse %u is too many": {"when": f"{UBATCH} > model('n_ctx_train')", "values": [UBATCH]}
    }


def test_a_refusal_in_a_helper_is_found():
    found = refusals("require_even(params.n_ubatch);")
    assert found == {"refuse odd count %d": {"when": f"{UBATCH} % 2 != 0", "values": [UBATCH]}}


def test_a_test_of_each_layer_keeps_its_loop():
    (fields,) = refusals("""
    for (uint32_t il = 0; il < model->hparams.n_layer; ++il) {
        GGML_ASSERT(model->hparams.width(il) >= ggml_blck_size(params.type_k));
    }""").values()
    assert fields == {
        "over": [["0", "model('n_layer')"]],
        "when": "model('width', i) < block_size(setting('cache_k', 'f16'))",
    }


@pytest.mark.parametrize(
    "checks",
    [
        'if (!defined_elsewhere(params.type_k)) { throw std::runtime_error("no"); }',
        'while (params.type_k != next()) { throw std::runtime_error("no"); }',
    ],
)
def test_a_condition_that_is_not_understood_names_the_settings_that_it_reads(checks):
    (fields,) = refusals(checks).values()
    assert "unknown(setting('cache_k'))" in fields["when"]


@pytest.mark.parametrize(
    "checks",
    [
        'if (!device_is_up()) { throw std::runtime_error("no device"); }',
        'if (!reserve(params.n_ubatch)) { throw std::runtime_error("failed to allocate it"); }',
        "GGML_ASSERT(buffer != nullptr);",
    ],
)
def test_failures_of_the_machine_are_left_out(checks):
    assert refusals(checks) == {}


def test_a_start_up_that_never_makes_a_context_is_opaque():
    tree = tree_of({"common/common.cpp": COMMON.replace("llama_init_from_model", "start_anew")})
    assert Startup()(tree) == {"startup/context": {"opaque the start-up": True}}


def test_a_changed_helper_is_mined_again():
    extract = Startup()
    extract(runtime("require_even(params.n_ubatch);"))
    changed = runtime("require_even(params.n_ubatch + 1);")
    assert "+ 1" in extract(changed)["startup/context"]["refuse odd count %d"]["when"]


PROJECTORS = {
    "tools/mtmd/clip-impl.h": 'PROJECTOR_TYPE_NAMES = { { PROJECTOR_TYPE_A, "a" } };',
    "tools/mtmd/clip.cpp": """void load_hparams() { switch (model.proj_type) {
        case PROJECTOR_TYPE_A: hparams.set_limit_image_tokens(10, 700); break; } }""",
    "tools/mtmd/mtmd.cpp": """bool mtmd_decode_use_non_causal() { switch (type) {
        case PROJECTOR_TYPE_A: return n_embd != 96; default: return false; } }""",
}


def test_images_that_are_read_at_once():
    expected = {"a": {"max_tokens": 700, "merged_patches": 1, "except_widths": [96]}}
    assert images(tree_of(PROJECTORS)) == {"startup/images": expected}


def test_no_image_is_too_large_for_a_server_that_shrinks_them():
    tree = tree_of(PROJECTORS | {"tools/server/server-context.cpp": 'warn("cap image_max_tokens");'})
    assert images(tree) == {"startup/images": {}}


def test_a_formula_that_several_members_hold_is_always_named_after_the_same():
    """The names go into the table, so they must not follow the order of a set."""
    formula = " + ".join(f"params.n_ubatch / {divisor}" for divisor in range(2, 12))
    assignments = "".join(f"cparams.{member} = {formula};" for member in "hgfedcba")
    checks = f"if (params.n_ubatch > 1) {{ {assignments} }} GGML_ASSERT(cparams.h != 7);"
    clauses = Startup()(runtime(checks))["startup/context"]
    assert "define a_1" in clauses
