import pytest

import ggufcheck
from support import companions
from support.results import codes, only


@pytest.fixture
def projector(write):
    def make(kind="gemma3", width=256, name="mmproj.gguf"):
        return write(name, None, **companions.projector(kind, width))

    return make


def test_a_fitting_projector(write, projector, judge):
    assert codes(judge(write(), mmproj=projector())) == {}


def test_a_projector_of_another_width(write, projector, judge):
    finding = only(judge(write(), "b9222", "--mmproj", projector(width=512)), "projector-mismatch")
    assert finding.prints == "mismatch between text model (n_embd = 256) and mmproj (n_embd = 512)"


def test_a_model_given_as_the_projector(write, judge):
    assert codes(judge(write(), mmproj=write("other.gguf"))) == {"projector-mismatch": "fails"}


def test_a_repos_projector_only_warns_and_a_named_one_fails(hub, write, projector, judge):
    write("hub/o/r/m-F32.gguf")
    named = projector("acme", name="hub/o/r/mmproj-F16.gguf")
    hub()
    finding = only(judge("hf:o/r:F32"), "unknown-projector")
    assert (finding.effect, finding.flags) == ("warns", ("--no-mmproj",))
    assert codes(judge("hf:o/r:F32", "b9222", "--no-mmproj")) == {}
    assert codes(judge("hf:o/r:F32", mmproj=named)) == {"unknown-projector": "fails"}
    report = ggufcheck.check(["hf:o/r"])
    assert ([model.kind for model in report.companions], report.exit_code()) == (["projector"], 0)


@pytest.mark.parametrize(
    ("keys", "tensors", "verdict"),
    [
        ({"clip.vision.patch_size": 0}, {}, "fails"),
        ({"clip.vision.patch_size": 4}, {}, "fails"),
        ({"clip.vision.attention.head_count": 3}, {}, "fails"),
        ({}, {"v.blk.0.attn_q.weight": [96, 64]}, "fails"),
        ({}, {"v.blk.0.ffn_down.weight": [192, 64]}, "fails"),
        ({}, {"v.post_ln.weight": [96]}, "fails"),
        ({"clip.vision.image_size": 0}, {}, "fails"),
        ({}, {"v.position_embd.weight": [64, 96]}, "fails"),
        ({}, {"mm.soft_emb_norm.weight": [96]}, "fails"),
        ({}, {"mm.input_projection.weight": [256, 32]}, "fails"),
        ({}, {"v.blk.0.ffn_down.weight": [64, 64]}, "fails"),
        ({}, {"v.position_embd.weight": [64, 32]}, "ok"),
        ({}, {"v.blk.0.ln1.weight": [32]}, "ok"),
        ({}, {"v.blk.0.ffn_up.weight": [128, 64], "v.blk.0.ffn_down.weight": [64, 128]}, "ok"),
    ],
)
def test_the_sizes_of_the_encoder(write, judge, keys, tensors, verdict):
    """b9222 starts with those that are ok, and dies on the others."""
    recipe = companions.projector()
    file = write("mmproj.gguf", None, metadata=recipe["metadata"] | keys, tensors=recipe["tensors"] | tensors)
    assert judge(write(), mmproj=file).verdict == verdict
