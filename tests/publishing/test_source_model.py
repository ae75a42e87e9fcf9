"""--source: what is a fault against the source model, what is normal, and how the source is found."""

import json

import pytest

import ggufcheck
from ggufcheck.sources.source_model import TokenizerHashes
from support.results import codes, only
from support.source_models import CHATML, KEYS, VOCAB, tokenizer_json, write_source

pytestmark = pytest.mark.slow

GPT2_HASH = "3ce83efda5659b07b1ad37ca97ca5797ea4285d9b9ab0dc679e4a720c9da7454"
WITH_BOS = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<|startoftext|>"}}, {"Sequence": {"id": "A"}}],
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
YARN_KEYS = {
    "llama.rope.scaling.type": "yarn",
    "llama.rope.scaling.factor": 4.0,
    "llama.rope.scaling.original_context_length": 1024,
}


@pytest.fixture
def model(write):
    def model(keys=None, tokens=(), name="gguf/model.gguf"):
        return write(name, vocab={"tokens": [*VOCAB["tokens"], *tokens]}, metadata=KEYS | (keys or {}))

    return model


@pytest.fixture
def source(tmp_path):
    return lambda **changes: write_source(tmp_path / "source", **changes)


@pytest.fixture
def as_gpt2(monkeypatch):
    """No converter knows the tiny tokenizer, so it is given the hash of GPT-2's."""
    hashes = TokenizerHashes(values=(GPT2_HASH,))
    monkeypatch.setattr("ggufcheck.publishing.parse.tokenizer_hashes", lambda *_: hashes)


def mismatches(result):
    return [finding for finding in result.findings if finding.code == "source-mismatch"]


@pytest.mark.parametrize(
    ("keys", "changes", "key", "values"),
    [
        (
            {"tokenizer.ggml.eos_token_id": 503},
            {},
            "eos_token_id",
            ("503 ('<|other|>')", "501 ('<|im_end|>')"),
        ),
        ({"tokenizer.ggml.eos_token_id": None}, {}, "eos_token_id", ("absent", "501")),
        ({"tokenizer.ggml.bos_token_id": 503}, {}, "bos_token_id", ("503", "510")),
        ({"tokenizer.ggml.add_bos_token": True}, {}, "add_bos_token", ("true", "false")),
        ({"tokenizer.ggml.add_eos_token": True}, {}, "add_eos_token", ("true", "false")),
        ({}, {"tokenizer": {"post_processor": WITH_BOS}}, "add_bos_token", ("absent", "has true")),
        ({}, {"generation_config": {"eos_token_id": [501, 502]}}, "eos_token_id", ("501", "<|invoke|>")),
        ({"tokenizer.ggml.pre": "qwen2"}, {}, "pre", ("'qwen2'", "'gpt-2'")),
        ({"tokenizer.ggml.pre": None}, {}, "pre", ("absent", "'gpt-2'")),
        ({"llama.rope.freq_base": 5e5}, {}, "freq_base", ("500000", "10000")),
        (
            {},
            {"config": {"text_config": {"rope_parameters": {"rope_theta": 1e6}}}},
            "freq_base",
            ("1000000",),
        ),
        ({}, {"config": {"rope_scaling": {"type": "linear", "factor": 8}}}, "factor", ("no scaling", "8")),
        (
            YARN_KEYS | {"llama.rope.scaling.type": "linear"},
            {"config": {"rope_scaling": YARN}},
            "type",
            ("yarn",),
        ),
        ({"llama.rope.scaling.factor": 2.0}, {}, "factor", ("linear scaling by 2", "no scaling")),
        ({"tokenizer.chat_template": None}, {}, "chat_template", ("absent",)),
        (
            {"tokenizer.chat_template": CHATML.replace("}}\n", "}}: ")},
            {},
            "chat_template",
            ("user: ", "user\\n"),
        ),
        (
            {"tokenizer.chat_template": CHATML.replace("<|invoke|>", "")},
            {},
            "chat_template",
            ("a tool call",),
        ),
    ],
)
@pytest.mark.usefixtures("as_gpt2")
def test_a_fault_is_named_and_its_flags_cure_it(model, source, judge, keys, changes, key, values):
    path, folder = model(keys), source(**changes)
    (finding,) = mismatches(judge(path, source=folder))
    assert finding.effect == "warns"
    assert finding.subjects[0].endswith(f".{key}")
    assert all(text in finding.message for text in (finding.subjects[0], *values))
    assert finding.flags
    assert not mismatches(judge(path, "b9222", *finding.flags, source=folder))


@pytest.mark.parametrize(
    ("keys", "changes"),
    [
        ({}, {}),
        ({"tokenizer.ggml.eos_token_id": 511}, {"generation_config": {"eos_token_id": [501, 511]}}),
        ({}, {"config": {"eos_token_id": 2, "bos_token_id": 1}}),
        ({"tokenizer.ggml.padding_token_id": 503}, {"tokenizer_config": {"pad_token": "<|im_end|>"}}),
        ({"tokenizer.ggml.pre": "olmo"}, {}),
        ({"tokenizer.chat_template": "{# mended #}" + CHATML}, {}),
        ({}, {"tokenizer_config": {"chat_template": None}}),
        ({}, {"tokenizer_config": {"chat_template": [{"name": "default", "template": CHATML}]}}),
        ({}, {"tokenizer_config": {"add_bos_token": True}}),
        (
            {"tokenizer.ggml.add_bos_token": True},
            {
                "tokenizer": {"post_processor": WITH_BOS},
                "tokenizer_config": {"chat_template": "{{ bos_token }}" + CHATML},
            },
        ),
        ({"llama.rope.freq_base": 1234567.1}, {"config": {"rope_theta": 1234567.1}}),
        ({}, {"config": {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}}),
        (YARN_KEYS, {"config": {"rope_parameters": {"full_attention": YARN, "sliding_attention": {}}}}),
    ],
)
@pytest.mark.usefixtures("as_gpt2")
def test_a_normal_difference_is_no_finding(model, source, judge, keys, changes):
    assert not mismatches(judge(model(keys), source=source(**changes)))


@pytest.mark.parametrize(
    ("keys", "changes"), [(YARN_KEYS, {}), ({}, {"generation_config": {"eos_token_id": [501, 503]}})]
)
def test_added_yarn_and_an_idle_stop_token_are_notes(model, source, judge, keys, changes):
    assert only(judge(model(keys), source=source(**changes)), "source-mismatch").effect == "note"


def test_another_text_or_type_is_named(model, source, judge):
    renamed = only(judge(model(tokens=[{"id": 503, "text": "<|new|>"}]), source=source()), "source-mismatch")
    assert "'<|new|>' at id 503, but the source has '<|other|>'" in renamed.message
    plain = model(tokens=[{"id": 503, "text": "<|other|>", "type": "normal"}])
    assert only(judge(plain, source=source()), "source-mismatch").subjects == ("tokenizer.ggml.token_type",)


def test_padding_tokens_and_normalised_spaces_are_normal(model, source, judge):
    tokenizer = tokenizer_json()
    del tokenizer["model"]["vocab"]["<|other|>"]
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["id"] != 503]
    padded = model(tokens=[{"id": 503, "text": "[PAD503]", "type": "unused"}])
    assert not mismatches(judge(padded, source=source(tokenizer=tokenizer)))
    tokenizer["added_tokens"].append({"id": 503, "content": "▁▁x"})
    spaced = model(tokens=[{"id": 503, "text": "  x", "type": "user_defined"}])
    assert not mismatches(judge(spaced, source=source(tokenizer=tokenizer)))


def test_wordpiece_has_its_own_spelling_and_needs_no_eos(write, source, judge):
    texts = {"[CLS]": "[CLS]", "[SEP]": "[SEP]", "play": "▁play", "##ing": "ing"}
    tokenizer = {
        "model": {"type": "WordPiece", "vocab": {text: token for token, text in enumerate(texts)}},
        "added_tokens": [],
    }
    settings = dict.fromkeys(("bos_token", "eos_token", "chat_template")) | {"sep_token": "[SEP]"}
    folder = source(tokenizer=tokenizer, tokenizer_config=settings, generation_config=None)
    keys = {"model": "bert", "tokens": list(texts.values()), "seperator_token_id": 1}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    path = write(base=None, metadata={"general.architecture": "bert", **metadata})
    result = judge(path, source=folder)
    assert not mismatches(result)
    assert not [reason for reason in result.unchecked if "against the source" in reason]


def test_an_unrelated_source_gives_one_finding(model, source, judge):
    vocabulary = {"type": "BPE", "vocab": {f"word{token}": token for token in range(512)}}
    result = judge(model(), source=source(tokenizer={"model": vocabulary}))
    assert "probably not this file's source" in only(result, "source-mismatch").message


@pytest.mark.usefixtures("as_gpt2")
def test_the_source_supplies_what_is_missing(model, source, judge):
    folder = source(config={"rms_norm_eps": 1e-6})
    result = judge(model({"tokenizer.ggml.pre": None}), source=folder)
    assert only(result, "missing-pre-tokenizer").flags[1] == "tokenizer.ggml.pre=str:gpt-2"
    result = judge(model({"llama.attention.layer_norm_rms_epsilon": None}), source=folder)
    assert result.working_flags == ("--override-kv", "llama.attention.layer_norm_rms_epsilon=float:1e-06")


def test_a_stored_result_follows_the_sources_content(model, source, judge, db):
    path = model()
    assert not mismatches(judge(path, source=source(), database=db))
    assert mismatches(judge(path, source=source(config={"rope_theta": 20000}), database=db))
    assert not mismatches(judge(path, database=db))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(model, source, judge, encoding):
    folder = source()
    (folder / "chat_template.jinja").write_text(CHATML, "utf-8")
    for file in (*folder.glob("*.json"), folder / "chat_template.jinja"):
        file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert not mismatches(judge(model(), source=folder))


@pytest.mark.parametrize("junk", [None, 7, -1, "text", [], [[7]], {"type": 1}, 1e400])
def test_fields_of_any_type_give_a_result(model, source, judge, junk):
    folder = source()
    more = ("rope_scaling", "text_config", "eos_token_id", "added_tokens_decoder", "add_bos_token")
    for file in folder.glob("*.json"):
        file.write_text(json.dumps(dict.fromkeys([*json.loads(file.read_bytes()), *more], junk)))
    assert judge(model(), source=folder).loads
    assert ggufcheck.convertible(folder).verdict == "fails"


@pytest.mark.parametrize(
    ("content", "cause"), [("{", "not valid JSON"), ("[]", "object"), ("version https://git-lfs", "LFS")]
)
def test_a_damaged_file_is_named(model, source, run, db, content, cause):
    folder = source()
    (folder / "tokenizer.json").write_text(content)
    outcome = run(model(), "--source", folder)
    assert outcome.exit_code == 2
    assert "tokenizer.json" in outcome.stderr
    assert cause in outcome.stderr


def test_a_repo_is_kept_for_offline_use(model, judge, hub, tmp_path):
    write_source(tmp_path / "hub/maker/model", config={"rope_theta": 20000})
    with pytest.raises(ggufcheck.InputError, match="not been read before"):
        judge(model(), source="hf:maker/model", offline=True)
    hub()
    assert mismatches(judge(model(), source="hf:maker/model"))
    write_source(tmp_path / "hub/maker/model")
    assert mismatches(judge(model(), source="hf:maker/model", offline=True))
    assert not mismatches(judge(model(), source="hf:maker/model"))


def test_auto_takes_the_repos_card_and_says_so(model, judge, hub, tmp_path):
    write_source(tmp_path / "hub/maker/model")
    parent = {"general.base_model.0.repo_url": "https://huggingface.co/maker/parent"}
    model(parent, name="hub/other/model-GGUF/model.gguf")
    (tmp_path / "hub/other/model-GGUF/README.md").write_text("---\nbase_model:\n- maker/model\n---\n")
    hub()
    result = judge("hf:other/model-GGUF", source="auto")
    assert only(result, "source-chosen").subjects == ("hf:maker/model",)
    assert not mismatches(result)


def test_auto_takes_the_model_beside_the_file_and_not_its_parent(model, source, judge):
    folder = source()
    (folder / "README.md").write_text("---\nbase_model: maker/parent\n---\n")
    assert only(judge(model(name="source/model.gguf"), source="auto"), "source-chosen").subjects == (
        str(folder),
    )


@pytest.mark.parametrize(
    "card", ["", "base_model: [a/b, c/d]", "base_model: a/b\nbase_model_relation: finetune", "base_model: {"]
)
def test_auto_does_not_guess(model, tmp_path, card):
    path = model()
    (tmp_path / "gguf/README.md").write_text(f"---\n{card}\n---\n")
    report = ggufcheck.check(path, source="auto", keep_going=True)
    assert [error.code for error in report.errors] == ["no-source"]
    assert "source-chosen" not in codes(report.results[0])
