"""`convertible`. The build numbers are those of llama.cpp's commits that added each class or method."""

import json

import pytest

import ggufcheck
from ggufcheck.mining.extractors.converter import converter
from ggufcheck.mining.tree import Tree
from support.results import only
from support.source_models import write_source

QWEN3 = {"architectures": ["Qwen3ForCausalLM"]}


@pytest.fixture
def source(tmp_path):
    def source(config=QWEN3, tokenizer=None):
        return write_source(tmp_path / "source", config=config, tokenizer=tokenizer)

    return source


def conversion(folder, runtime="latest"):
    (result,) = ggufcheck.convertible(folder, runtime).results
    return result


def test_a_known_class_is_only_likely(source, run):
    outcome = run("convertible", source(), "-r", "b5092")
    assert outcome.exit_code == 0
    assert "is likely to convert" in " ".join(outcome.stdout.split())
    assert "Qwen3ForCausalLM, which becomes qwen3" in outcome.stdout


def test_an_older_build_is_told_the_first_that_works(source, run):
    outcome = run("convertible", source() / "config.json", "-r", "b5091", "--json")
    (result,) = json.loads(outcome.stdout)["results"]
    (finding,) = result["findings"]
    assert (outcome.exit_code, result["convertible"], result["first_build"]) == (1, "not-convertible", 5092)
    assert finding["prints"] == "Model Qwen3ForCausalLM is not supported"
    assert "b5092" in finding["fix"]


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"architectures": ["Wrapper"], "text_config": QWEN3}, "Qwen3ForCausalLM"),
        ({"architectures": ["Wrapper"], "llm_config": QWEN3}, "Qwen3ForCausalLM"),
        ({"architectures": ["Wrapper"], "thinker_config": {"text_config": QWEN3}}, "Qwen3ForCausalLM"),
        (
            {"architectures": ["StepVLForConditionalGeneration"], "text_config": QWEN3},
            "StepVLForConditionalGeneration",
        ),
        ({"architectures": None, "ssm_cfg": {"layer": "Mamba2"}}, "Mamba2ForCausalLM"),
    ],
)
def test_the_class_is_found_where_the_converter_looks(source, config, name):
    result = conversion(source(config), "b9222")
    assert (result.model_class, result.convertible) == (name, "likely")


@pytest.mark.parametrize(
    ("name", "settings", "runtime", "verdict"),
    [
        ("Qwen3ForCausalLM", {"quant_method": "fp8"}, "b6829", "fails"),
        ("Qwen3ForCausalLM", {"quant_method": "fp8"}, "b6830", "ok"),
        ("Qwen3ForCausalLM", {"quant_method": "awq"}, "b9222", "fails"),
        (
            "Qwen3ForCausalLM",
            {"quant_method": "compressed-tensors", "format": "pack-quantized"},
            "b9222",
            "ok",
        ),
        ("Qwen3ForCausalLM", {"quant_method": "compressed-tensors", "format": "marlin-24"}, "b9222", "fails"),
        ("GptOssForCausalLM", {"quant_method": "mxfp4"}, "b6402", "ok"),
        ("GptOssForCausalLM", {"quant_method": "mxfp4"}, "b9222", "ok"),
    ],
)
def test_quantised_weights(source, name, settings, runtime, verdict):
    folder = source({"architectures": [name], "quantization_config": settings})
    assert conversion(folder, runtime).verdict == verdict


def test_an_unknown_tokenizer_fails_unless_sentencepiece_is_read(source):
    folder = source(tokenizer={})
    assert only(conversion(folder), "not-convertible").prints == "BPE pre-tokenizer was not recognized"
    (folder / "tokenizer.model").touch()
    assert conversion(folder).verdict == "ok"


def test_what_the_table_does_not_settle_is_unknown(source, run):
    folder = source({"architectures": ["InventedForCausalLM"]})
    assert run("convertible", folder).exit_code == 1
    assert run("convertible", folder, "-r", "b99999").exit_code == 3
    assert conversion(source({}), "b2400").verdict == "unknown"  # convert.py took LLaMA then


def test_another_runtime_is_asked_whether_it_loads_the_result(source):
    result = conversion(source(), "ollama:0.5.7")
    assert (result.convertible, result.verdict) == ("likely", "fails")
    assert only(result, "unknown-architecture").subjects == ("qwen3",)


def test_a_repo_and_what_is_no_model(run, hub, tmp_path):
    write_source(tmp_path / "hub/maker/model", tokenizer=None)
    hub()
    assert run("convertible", "hf:maker/model").exit_code == 0
    for ref in ("hf:maker/absent", tmp_path / "hub", tmp_path / "absent", "ollama:model"):
        assert run("convertible", ref).exit_code == 2


def test_check_points_here(source, run, hub, db, tmp_path):
    write_source(tmp_path / "hub/maker/model")
    hub()
    for ref in (source(), source() / "config.json", "hf:maker/model", "hf:maker/model/config.json"):
        outcome = run(ref)
        assert outcome.exit_code == 2
        assert "ggufcheck convertible" in outcome.stderr


def test_supports_answers_for_a_class(run):
    assert "b5092 and later" in run("runtimes", "supports", "Qwen3ForCausalLM").stdout


SCRIPT = """
class TextModel(ModelBase):
    def set_vocab(self):
        self._set_vocab_gpt2()

    def get_vocab_base_pre(self, tokenizer):
        chktxt = 'a\\n3'
        if chkhsh == "ab12":
            # ref: somewhere
            res = "first"
        if chkhsh == "ab12":
            res = "second"

    def dequant_model(self):
        if settings:
            if quant_method == "one":
                pass
            elif quant_method in ("two", "three"):
                pass

@ModelBase.register(
    "OneForCausalLM",  # "Commented"
    "OneModel")
@ModelBase.example("maker/one")
class One(TextModel):
    model_arch = gguf.MODEL_ARCH.ONE

@ModelBase.register("ChildModel")
class Child(Mixin, One):
    def set_vocab(self):
        self._set_vocab_sentencepiece()

@ModelBase.register("OneForCausalLM")
class Vision(TextModel):
    model_arch = gguf.MODEL_ARCH.MMPROJ
"""


def test_the_converter_is_mined():
    files = {
        "convert_hf_to_gguf.py": SCRIPT,
        "gguf-py/gguf/constants.py": '\nMODEL_ARCH_NAMES = {\n    MODEL_ARCH.ONE: "one",\n}',
    }
    features = converter(Tree(files, str.encode))
    hashed = {"architectures": ["one"], "hashed": "always"}
    classes = {"OneForCausalLM": hashed, "OneModel": hashed, "ChildModel": {"architectures": ["one"]}}
    assert features["converter/classes"] == classes
    assert features["converter/projector-classes"] == {"OneForCausalLM": True}
    assert features["converter/hashes"] == {"ab12": "second"}
    assert features["converter/quantisation"].keys() == {"one", "two", "three"}
    assert features["converter/script"]["hashed-text"] == "a\n3"
    assert converter(Tree({}, str.encode)) == {}
