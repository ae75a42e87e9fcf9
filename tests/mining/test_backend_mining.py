"""How a back end's test of support becomes a formula."""

import pytest

from ggufcheck.mining.extractors import backends
from ggufcheck.mining.tree import Tree
from ggufcheck.rules.backends.support import Answer, answer_of

HEADS = {"k_size": 64, "v_size": 64, "k_type": "F16", "v_type": "F16"}


def mined_cuda(cases, helpers=""):
    source = f"""{helpers}
static bool ggml_backend_cuda_device_supports_op(ggml_backend_dev_t dev, const ggml_tensor * op) {{
    switch (op->op) {{
        {cases}
        default:
            return false;
    }}
}}
"""
    tree = Tree({"ggml/src/ggml-cuda/ggml-cuda.cu": "id"}, lambda _: source.encode())
    return backends.cuda(tree)["backends/cuda"]


def flash_attention(code, helpers="", **operands):
    facts = mined_cuda(f"case GGML_OP_FLASH_ATTN_EXT: {{\n{code}\n        }} break;", helpers)
    return answer_of(facts["refuses FLASH_ATTN_EXT"], HEADS | operands)


def test_a_list_of_types_with_fall_through():
    facts = mined_cuda(
        """case GGML_OP_MUL_MAT:
        case GGML_OP_MUL_MAT_ID: {
            const ggml_tensor * weight = op->src[0];
            switch (weight->type) {
                case GGML_TYPE_Q8_0: if (op->op == GGML_OP_MUL_MAT_ID) { return false; }
                // case GGML_TYPE_TQ1_0:
                case GGML_TYPE_F16: break;
                default: return false;
            }
            return true;
        }"""
    )

    def refused(operation):
        condition = facts[f"refuses {operation}"]
        return [name for name in ("F16", "Q8_0", "TQ1_0") if answer_of(condition, {"type": name}).refused]

    assert refused("MUL_MAT") == ["TQ1_0"]
    assert refused("MUL_MAT_ID") == ["Q8_0", "TQ1_0"]
    assert refused("SET_ROWS") == ["F16", "Q8_0", "TQ1_0"]


def test_helpers_and_lambdas_are_followed():
    helper = "static bool head_supported(const ggml_tensor * t) {\n    return t->ne[0] % 32 == 0;\n}"
    code = """auto is_plain = [](ggml_type type) { return !ggml_is_quantized(type); };
        return head_supported(op->src[1]) && is_plain(op->src[2]->type);"""
    assert flash_attention(code, helper) == Answer(refused=False)
    assert flash_attention(code, helper, k_size=80).refused
    assert flash_attention(code, helper, v_type="Q4_0").refused


def test_a_variable_that_a_branch_sets_is_followed():
    code = "bool fine = true; if (op->src[1]->ne[0] > 128) { fine = false; } return fine;"
    assert [flash_attention(code, k_size=size).refused for size in (128, 256)] == [False, True]


def test_a_compile_option_is_named():
    code = """#ifndef GGML_CUDA_FA_ALL_QUANTS
        if (op->src[1]->type != op->src[2]->type) { return false; }
#endif
        return true;"""
    assert "GGML_CUDA_FA_ALL_QUANTS" in flash_attention(code, v_type="Q4_0").unless


@pytest.mark.parametrize(
    "code",
    [
        "return has_new_feature(dev);",
        "for (int i = 0; i < 3; i++) { if (op->src[i]->ne[0] == 7) return false; } return true;",
        "bool fine = true; if (is_old(dev)) { fine = false; } return fine;",
        "bool fine = true; find_out(&fine); return fine;",
        "bool fine = true; while (is_old(dev)) { find_out(&fine); } return fine;",
        "bool fine = true; switch (age(dev)) { case 1: fine = false; break; default: break; } return fine;",
        "if (is_old(dev)) { return true; } return false;",
        "return true +* ;",
    ],
)
def test_what_is_not_understood_is_unknown(code):
    assert flash_attention(code).refused is None


def test_a_tree_without_back_ends_has_no_facts():
    tree = Tree({}, bytes)
    for extract in (backends.cuda, backends.metal, backends.vulkan, backends.sycl, backends.backend_loader):
        assert not any(extract(tree).values())
