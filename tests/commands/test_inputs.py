"""Ordinary, damaged and wrong files, through the command line."""

import json

import pytest

from support import make_inputs


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs.main([str(folder)])
    return folder, json.loads((folder / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("number", range(56))
def test_outcome_and_wording(inputs, run, number):
    folder, cases = inputs
    case = cases[number]
    done = run(folder / case["file"], "--runtime=b9222", "--json")
    document = json.loads(done.stdout)
    notices = document["errors"] + [
        finding for result in document["results"] for finding in result["findings"]
    ]
    said = " ".join(f"{notice['message']} {notice['fix']}" for notice in notices).lower()
    assert not case["says"] or any(word in said for word in case["says"]), case["what"]
    if case["outcome"] == "reads":
        model = document["results"][0]["model"]
        assert (model["architecture"], model["tensor_count"]) == (case["architecture"], case["tensor_count"])
        assert done.exit_code == (1 if case["says"] else 0)
    else:
        assert done.exit_code == {"fails": 1, "refused": 2}[case["outcome"]]
    assert done.stderr.count("\n") == (case["outcome"] == "refused")


@pytest.mark.parametrize(
    ("file", "last_tolerant"), [("key-again.gguf", 4435), ("spaced.gguf", 4435), ("arm.gguf", 4281)]
)
def test_older_builds_check_less(inputs, judge, file, last_tolerant):
    result = judge(inputs[0] / file)
    assert result.verdict == "fails"
    assert result.loads_on[-1][1] == last_tolerant + 1


def test_shards_need_a_build_that_knows_them(inputs, judge):
    result = judge(inputs[0] / "set-a" / "tiny-00001-of-00003.gguf", "b2504")
    assert result.findings[0].code == "sharded-unsupported"
    assert result.loads_on[0][0] >= 2505


def test_an_absent_shard_is_not_also_reported_as_missing_tensors(inputs, judge):
    result = judge(inputs[0] / "set-d" / "tiny-00001-of-00003.gguf")
    assert [(f.code, f.subjects) for f in result.findings] == [
        ("missing-shard", ("tiny-00002-of-00003.gguf",))
    ]
