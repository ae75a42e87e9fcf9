"""The corrected flags of a launch that fails."""

import json

import pytest

from ggufcheck.launch.flags import edit_flags

WRONG_KEY_TYPE = {"llama.context_length": {"type": "u64", "value": 4096}}


@pytest.mark.parametrize(
    ("words", "remove", "add", "edited"),
    [
        ("-c 8 --old 4 -np 2", "--old 4", "--new 4", "-c 8 --new 4 -np 2"),
        ("-c 8 stray", "stray", "", "-c 8"),
        ("-ctv q8_0 -c 8", "", "--cache-type-v f16", "-c 8 --cache-type-v f16"),
        ("-fa -c 8", "", "-fa off", "-c 8 -fa off"),
        ("--no-jinja -c 8", "", "--jinja", "-c 8 --jinja"),
        ("-ot a=CPU", "", "-ot b=CPU", "-ot a=CPU -ot b=CPU"),
        ("--alias --jinja -t 1 --jinja", "--jinja", "", "--alias --jinja -t 1"),
        ("--alias -c -t 1", "", "-c 8", "--alias -c -t 1 -c 8"),
        ("-c=4 -t 1", "", "-c 8", "-t 1 -c 8"),
        ("-c -t 1", "", "-c 8", "-t 1 -c 8"),
        ("-c 4 b.gguf", "", "-c 8", "b.gguf -c 8"),
    ],
)
def test_a_fix_is_applied_to_the_words(words, remove, add, edited):
    assert edit_flags(words.split(), remove=remove.split(), add=add.split()) == tuple(edited.split())


def test_the_other_flags_are_kept(write, judge):
    model = write(metadata=WRONG_KEY_TYPE)
    result = judge(model, "b9222", "-c", "512")
    assert result.working_flags[:3] == ("-c", "512", "--override-kv")
    assert judge(model, "b9222", *result.working_flags).loads


def test_a_launch_that_works_has_none(write, judge):
    assert judge(write(), "b9222", "-c", "512").working_flags is None


def test_none_is_offered_while_another_fault_remains(write, judge):
    model = write(metadata=WRONG_KEY_TYPE, tensors={"output_norm.weight": None})
    result = judge(model, "b9222")
    assert any(finding.flags for finding in result.findings)
    assert result.working_flags is None


def test_a_runtime_without_these_flags_has_none(write, judge):
    result = judge(write(metadata=WRONG_KEY_TYPE), "llama-cpp-python:0.3.16")
    assert (result.verdict, result.working_flags) == ("fails", None)


def test_they_are_shown_and_survive_the_database(write, run, db):
    model = write(metadata=WRONG_KEY_TYPE)
    assert "works with: -c 512 --override-kv" in run(model, "-r", "b9222", "--", "-c", "512").output
    (stored,) = json.loads(run(model, "-r", "b9222", "--json", "--", "-c", "512").output)["results"]
    assert stored["working_flags"][:3] == ["-c", "512", "--override-kv"]


def test_the_text_says_that_a_secret_must_be_put_back(write, run, db):
    model = write(metadata=WRONG_KEY_TYPE)
    output = run(model, "-r", "b9222", "--", "--api-key", "sesame").output
    assert "sesame" not in output
    assert "put your own key or token in the place of ***" in output
    assert "your own key" not in run(model, "-r", "b9222").output
