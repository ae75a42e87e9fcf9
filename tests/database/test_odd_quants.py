import json

import pytest

OTHER_TEMPLATE = {"tokenizer.chat_template": "{{ messages[0].content }}"}


def warnings(run, *words):
    return json.loads(run(*words, "--json").stdout)["warnings"]


@pytest.mark.parametrize(
    ("change", "trait"),
    [
        ({"vocab": {"tokens": [{"id": 400, "text": "<x>"}]}}, "vocabulary"),
        ({"vocab": {"size": 544}}, "vocabulary"),
        ({"metadata": OTHER_TEMPLATE}, "chat template"),
        ({"metadata": {"llama.context_length": 77}}, "context length"),
        ({"metadata": {"llama.rope.freq_base": 5.0}}, "rope settings"),
    ],
)
def test_the_odd_quant_of_a_repo_is_named(hub, write, run, db, change, trait):
    write("hub/o/r/m-IQ2_M.gguf", **change)
    write("hub/o/r/Q8_0/M.i1-Q8_0.gguf")
    write("hub/o/r/m-UD-Q4_K_XL.gguf")
    hub()
    for command in ("scan", "inspect", "check"):  # the first reads the files, the others the database
        [warning] = warnings(run, command, "hf:o/r")
        assert warning.startswith(f"hf:o/r/m-IQ2_M.gguf differs in {trait} from")


def test_other_models_and_companions_may_differ(hub, write, run, db):
    write("hub/o/r/m-Q8_0.gguf")
    write("hub/o/r/m-F16.gguf", tensors={"output.weight": "f16"})
    write("hub/o/r/m-chat-Q8_0.gguf", metadata=OTHER_TEMPLATE)
    write("hub/o/r/m-Q4_0.gguf", metadata={**OTHER_TEMPLATE, "llama.block_count": 1})
    write("hub/o/r/m-Q8_0-lora.gguf", metadata={**OTHER_TEMPLATE, "general.type": "adapter"})
    write("hub/o/other/m-Q8_0.gguf", metadata=OTHER_TEMPLATE)
    hub()
    assert warnings(run, "scan", "hf:o") == []


def test_in_a_folder_only_names_with_a_quant_are_compared(write, run, db, tmp_path):
    write("m/a.gguf"), write("m/b.gguf", metadata=OTHER_TEMPLATE)
    assert warnings(run, "scan", tmp_path / "m") == []
    write("m/c-F16.gguf"), write("m/c-Q8_0.gguf", metadata=OTHER_TEMPLATE)
    [warning] = warnings(run, "scan", tmp_path / "m")
    assert ("c-F16.gguf" in warning, "c-Q8_0.gguf" in warning) == (True, True)
