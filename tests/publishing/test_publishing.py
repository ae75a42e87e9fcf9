"""Faults that load in silence: foreign templates, a wrong EOS, a wrong quant label; and their repairs."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.results import codes, only
from support.samples import MATRICES

pytestmark = pytest.mark.slow

TURNS = "{% for m in messages %}BODY{% endfor %}"
CHATML = TURNS.replace("BODY", "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n")
HEADERS = TURNS.replace("BODY", "<|start_header_id|>{{ m.role }}<|end_header_id|>{{ m.content }}<|eot_id|>")
PLAIN_ROLES = TURNS.replace("BODY", "<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n")
INST = TURNS.replace("BODY", "[INST] {{ m.content }} [/INST]{{ eos_token }}")
TOKENS = {500: "<|im_start|>", 501: "<|im_end|>", 502: "<jupyter_code>", 503: "<SPECIAL_12>"}


@pytest.fixture
def chat_model(write):
    def chat_model(template=CHATML, eos=501, name="model.gguf", **metadata):
        vocab = {"tokens": [{"id": token, "text": text} for token, text in TOKENS.items()]}
        keys = {"tokenizer.chat_template": template, "tokenizer.ggml.eos_token_id": eos, **metadata}
        return write(name, vocab=vocab, metadata=keys)

    return chat_model


def repair(finding, folder):
    """Run a finding's commands with the real tools, which ask for confirmation."""
    for command in finding.repairs:
        tool, *arguments = shlex.split(command)
        module = f"gguf.scripts.{tool.replace('-', '_')}"
        subprocess.run([sys.executable, "-m", module, *arguments], input=b"YES\n", cwd=folder, check=True)


def test_another_models_template_is_named(chat_model, judge):
    finding = only(judge(chat_model(HEADERS)), "template-token-missing")
    assert finding.effect == "warns"
    assert finding.subjects == ("<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>")


@pytest.mark.parametrize("template", [CHATML, PLAIN_ROLES, INST])
def test_matching_and_plain_text_formats_pass(chat_model, judge, template):
    assert judge(chat_model(template)).verdict == "ok"


@pytest.mark.parametrize(
    ("template", "eos"), [(CHATML, 502), (CHATML, 500), (CHATML, 503), (PLAIN_ROLES, 502), (None, 502)]
)
def test_an_eos_that_ends_nothing_warns(chat_model, judge, template, eos):
    assert only(judge(chat_model(template, eos)), "eos-not-eog").effect == "warns"


@pytest.mark.parametrize(
    "template", [PLAIN_ROLES, None, TURNS.replace("BODY", "{{ m.content }}<SPECIAL_12>")]
)
def test_a_numbered_token_may_be_a_true_eos(chat_model, judge, template):
    assert judge(chat_model(template, 503)).verdict == "ok"


def test_a_wrong_eos_is_cured_by_its_override_and_in_place(chat_model, judge, tmp_path):
    model = chat_model(eos=502)
    finding = only(judge(model), "eos-not-eog")
    assert finding.flags == ("--override-kv", "tokenizer.ggml.eos_token_id=int:501")
    assert judge(model, "b9222", *finding.flags).verdict == "ok"
    repair(finding, tmp_path)
    assert judge(model).verdict == "ok"


def test_a_file_of_the_hubs_cache_is_repaired_in_a_copy(chat_model, judge, tmp_path):
    model = Path(chat_model(eos=502, name="models--o--r/snapshots/abc/m.gguf"))
    before = model.read_bytes()
    repair(only(judge(model), "eos-not-eog"), tmp_path)
    assert model.read_bytes() == before
    assert judge(tmp_path / "m-fixed.gguf").verdict == "ok"


def test_a_flag_is_turned_off_in_place(chat_model, judge, tmp_path):
    model = chat_model("{{ bos_token }}" + CHATML, **{"tokenizer.ggml.add_bos_token": True})
    repair(only(judge(model, "b4600", "--jinja"), "double-bos"), tmp_path)
    assert "double-bos" not in codes(judge(model, "b4600", "--jinja"))


def test_a_remote_file_gets_no_command(chat_model, hub, run):
    chat_model(eos=502, name="hub/o/r/m.gguf")
    hub()
    output = run("hf:o/r/m.gguf").output
    assert "--override-kv" in output
    assert "gguf-set-metadata" not in output


@pytest.mark.parametrize(("key", "value"), [("llama.embedding_length", 256), ("llama.block_count", 2)])
def test_a_missing_key_that_the_tensors_settle(write, judge, key, value):
    assert judge(write(metadata={key: None})).working_flags == ("--override-kv", f"{key}=int:{value}")


@pytest.mark.parametrize(
    ("name", "tensors", "is_wrong"),
    [
        ("m-Q4_K_M", {MATRICES: "q8_0"}, True),
        ("m.q6_k", {MATRICES: "q4_k", "blk.{0..1}.ffn_down.weight": "q6_k"}, True),
        ("m-F16", {MATRICES: "q4_0"}, True),
        ("m-Q4_K_M", {MATRICES: "q4_k", "blk.{0..1}.ffn_down.weight": "q6_k"}, False),
        ("m-f16-Q8_0", {MATRICES: "q8_0"}, False),
        ("m-IQ2_M", {MATRICES: "iq2_s"}, False),
        (
            "m-UD-Q2_K_XL",
            {MATRICES: "iq2_s", "blk.0.ffn_up.weight": "iq3_s", "blk.0.attn_v.weight": "q4_k"},
            False,
        ),
        ("m-Q8_K_XL", {MATRICES: "q8_0"}, False),
        ("m-Q4_K_M", {MATRICES: {"shape": [576, 576], "type": "q5_0"}}, False),
        ("m-Q6_K", {MATRICES: {"shape": [576, 576], "type": "q8_0"}}, False),
        ("m-Q4_K_M", {MATRICES: {"shape": [576, 576], "type": "q8_0"}}, True),
        ("m-F16", {"blk.{0..1}.ffn_up.weight": "mxfp4"}, False),
    ],
)
def test_the_quant_in_the_name(write, judge, name, tensors, is_wrong):
    result = judge(write(f"{name}.gguf", tensors=tensors, metadata={"general.file_type": None}))
    assert ("quant-label-mismatch" in codes(result)) == is_wrong


def test_the_file_type_is_repaired(write, judge, tmp_path):
    model = write(tensors={MATRICES: "q8_0"}, metadata={"general.file_type": 15})
    finding = only(judge(model), "quant-label-mismatch")
    assert finding.message == "general.file_type says Q4_K_M, but most weights are Q8_0."
    repair(finding, tmp_path)
    assert judge(model).model.quant == "Q8_0"


def test_annotations_for_github(chat_model, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chat_model(eos=502, name="a,b: 100%.gguf")
    outcome = run("a,b: 100%.gguf", "absent.gguf", "-r", "b9222", "--strict", "--format", "github")
    finding, error, _summary = outcome.stdout.splitlines()
    assert finding.startswith(
        "::error file=a%2Cb%3A 100%25.gguf,title=eos-not-eog on b9222::a,b: 100%25.gguf"
    )
    assert "%0Agguf-set-metadata " in finding
    assert error.startswith("::error ")
