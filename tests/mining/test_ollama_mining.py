"""What is mined from Ollama's own code, on made-up sources."""

from pathlib import Path

import pytest

from ggufcheck.mining import Repository
from ggufcheck.mining.downstreams.base import DownstreamRepo
from ggufcheck.mining.downstreams.ollama import compatibility_features, engine_features
from ggufcheck.rules.ollama.failures import first_hit
from support import go_model
from support.facts import TABLE, read
from support.runtime_tree import commit


def mine(folder, last_statement=""):
    for path, text in go_model.sources(last_statement).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    commit(folder)
    repository = Repository.open(str(folder), folder / "unused")
    repo = DownstreamRepo(lambda: repository, lambda: repository, TABLE, known_versions=())
    return engine_features(repo, repository.blobs("HEAD"))


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return mine(tmp_path_factory.mktemp("ollama"))


def hit_of(features, write, keys=(), tensors=()):
    metadata = {"general.architecture": "acme"} | {f"acme.{key}": value for key, value in dict(keys).items()}
    return first_hit(
        features["engine/acme"]["text"], read(Path(write(metadata=metadata, tensors=dict(tensors))))
    )


def test_the_engine_runs_what_is_both_registered_and_required(features):
    assert list(features["engine_architecture"]) == ["acme"]


@pytest.mark.parametrize(
    ("keys", "tensors"),
    [
        ({}, {}),
        ({}, {"blk.0.attn_q.weight": None}),
        ({}, {"blk.0.extra.weight": [256, 256]}),
        ({}, {"blk.1.ffn_down.weight": None, "blk.1.ffn_out.weight": [512, 256]}),
        ({"first_late": 1}, {"blk.1.late.weight": [256, 256]}),
    ],
)
def test_a_file_with_all_that_is_used_passes(features, write, keys, tensors):
    assert hit_of(features, write, keys, tensors) is None


@pytest.mark.parametrize(
    ("keys", "tensors", "cause", "subject"),
    [
        ({}, {"blk.1.ffn_up.weight": None}, "nil", "blk.1.ffn_up.weight"),
        ({}, {"blk.0.extra.bias": [256]}, "nil", "blk.0.extra.weight"),
        ({"first_late": 1}, {}, "nil", "blk.1.late.weight"),
        ({"attention.head_count": None}, {}, "zero", "acme.attention.head_count"),
        ({"attention.head_count": {"type": "u64", "value": 4}}, {}, "zero", "acme.attention.head_count"),
        ({"embedding_length": 128}, {}, "shape", "acme.embedding_length"),
        ({}, {"blk.0.ffn_down.weight": [256, 256]}, "shape", "blk.0.ffn_down.weight"),
        ({"flavour": 2}, {}, "error", "acme.flavour"),
    ],
)
def test_a_fault_is_found_with_its_cause(features, write, keys, tensors, cause, subject):
    hit = hit_of(features, write, keys, tensors)
    assert (hit.failure["cause"], hit.is_certain) == (cause, True)
    assert subject in hit.keys + hit.tensors


@pytest.mark.parametrize(
    "condition",
    [
        "-7/2 == -3 && -7%2 == -1",
        "(n.heads-11)/2 == -3 && (n.heads-11)%2 == -1",
    ],
)
def test_a_negative_quotient_is_rounded_towards_zero(tmp_path, write, condition):
    features = mine(tmp_path / "ollama", f'if {condition} {{ panic("as in Go") }}')
    assert hit_of(features, write).failure["prints"] == "as in Go"


@pytest.mark.parametrize(
    "statement",
    [
        "goto end",
        "x = elsewhere.Apply(ctx, n.Blocks[0], x)",
        "x = elsewhere.Layers()[0].Forward(ctx, x)",
        "if elsewhere.Enabled() { x = n.Blocks[0].Late.Forward(ctx, x) }",
        "x = := (",
    ],
)
def test_source_that_is_not_understood_neither_passes_nor_fails(tmp_path, write, statement):
    assert hit_of(mine(tmp_path / "ollama", statement), write).is_certain is False


def test_a_repair_of_keys_is_told_from_a_translation():
    source = """
        bool is_unset(const gguf_context * meta, const char * key) { return same(text(meta, key), "none"); }
        bool detect_gap(const gguf_context * meta) {
            if (!token_at_equals(meta, 7, "<stop>")) return false;
            return token_at_equals(meta, 8, "<turn>") && is_unset(meta, "tokenizer.ggml.pre");
        }
        void handle_acme_metadata(gguf_context * meta) {
            if (!detect_gap(meta)) return;
            if (is_unset(meta, "tokenizer.ggml.pre")) { gguf_set_val_str(meta, "tokenizer.ggml.pre", "a"); }
        }
        bool translate_metadata(gguf_context * meta, std::string & arch_name) {
            if (arch_name == "acme") handle_acme_metadata(meta);
            if (arch_name == "other") handle_other(meta);
            if (arch_name == "unread") handle_unread_metadata(meta);
        }
    """
    found = compatibility_features(source)
    key = {
        "key": "tokenizer.ggml.pre",
        "type": "str",
        "value": "a",
        "replaces": ["none"],
        "triggers": True,
    }
    marks = {"tokens": {"7": "<stop>"}, "any_token": {"8": "<turn>"}, "any_in_template": []}
    assert found["key_repair"] == {"acme": {**marks, "keys": [key]}}
    assert list(found["translated_architecture"]) == ["other", "unread"]
