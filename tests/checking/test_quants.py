"""The shortcut of --no-exact: that the quants of a repo share their tokens and merges."""

import re

import pytest

import ggufcheck
from support.outside import rows, stats

SIZE = 60_000


@pytest.fixture
def repo(hub, write):
    def repo(*recipes):
        for name, recipe in zip("abcd", ({}, *recipes), strict=False):
            vocab = {"size": SIZE, **recipe.get("vocab", {})}
            write(f"hub/o/r/{name}.gguf", **recipe | {"vocab": vocab})
        return hub()

    return repo


def assumed(report):
    said = [any("assumed" in reason for reason in result.unchecked) for result in report.results]
    assert said == [model.vocabulary_assumed for model in report.models]
    return said


def test_later_quants_are_jumped_over_and_say_so(repo):
    url = repo({"metadata": {"general.name": "a longer name"}}, {"metadata": {"quantize.imatrix.file": "x"}})
    quick, used = ggufcheck.check("hf:o/r", exact=False), stats(url, reset=True)["bytes"]
    exact = ggufcheck.check("hf:o/r")
    assert (assumed(quick), assumed(exact)) == ([False, True, True], [False] * 3)
    assert [r.findings for r in quick.results] == [r.findings for r in exact.results]
    assert used < stats(url)["bytes"] * 0.6


def test_token_types_and_ids_are_still_read(repo):
    repo(
        {
            "metadata": {
                "tokenizer.ggml.eos_token_id": 7,
                "tokenizer.ggml.token_type": {"type": "i32", "value": [3] * SIZE},
            }
        }
    )
    report = ggufcheck.check("hf:o/r", exact=False)
    assert assumed(report) == [False, True]
    assert report.models[1].tokenizer.special["eos"][::2] == (7, "control")


@pytest.mark.parametrize(
    "vocab",
    [
        {"size": SIZE + 1},
        {"tokens": [{"id": 30_000, "text": "a token that is longer than any other"}]},
        {"tokens": [{"id": SIZE - 1, "text": "<|im_end|>"}]},
    ],
)
def test_another_vocabulary_is_read(repo, vocab):
    repo({"vocab": vocab})
    assert assumed(ggufcheck.check("hf:o/r", exact=False)) == [False, False]


@pytest.mark.slow
def test_an_assumed_vocabulary_never_passes_for_a_read_one(repo, db):
    url = repo({}, {})
    ggufcheck.check("hf:o/r", database=db, exact=False)
    stats(url, reset=True)
    assert assumed(ggufcheck.check("hf:o/r", "b9000", database=db, exact=False)) == [False, True, True]
    assert stats(url)["cdn_requests"] == 0
    offline = ggufcheck.check("hf:o/r/c.gguf", database=db, offline=True)
    assert (offline.verdict, offline.results[0].deciding_finding.code) == ("unknown", "vocabulary-assumed")
    assert ggufcheck.check("hf:o/r/c.gguf", database=db, offline=True, exact=False).verdict == "ok"
    named = ggufcheck.check("hf:o/r/b.gguf", database=db)
    assert (assumed(named), named.bytes_read >= named.models[0].header_bytes) == ([False], True)
    assert rows(db, "SELECT file FROM models WHERE vocabulary_assumed") == [("c.gguf",)]
    assert assumed(ggufcheck.check("hf:o/r", database=db)) == [False] * 3


def test_a_damaged_first_file_holds_up_no_other(repo, tmp_path):
    repo({}, {})
    with (tmp_path / "hub/o/r/a.gguf").open("r+b") as file:
        file.truncate(1_200_000)
    report = ggufcheck.check("hf:o/r", keep_going=True, exact=False)
    assert ([error.code for error in report.errors], len(report.results)) == (["truncated-file"], 2)


def test_a_duplicate_token_in_a_later_file_fails_by_default(repo, tmp_path, db):
    repo({})
    with (tmp_path / "hub/o/r/b.gguf").open("r+b") as file:
        file.seek(len(start := file.read(600_000)) - 100_000)
        first, second = re.findall(rb"(?s)\x07\0{7}.{7}", start[-100_000:])[:2]
        file.write(start[-100_000:].replace(second, first, 1))
    assert ggufcheck.check("hf:o/r", "b9222", database=db, exact=False).verdict == "ok"
    _, damaged = ggufcheck.check("hf:o/r", "b9222", database=db).results
    assert damaged.deciding_finding.code == "duplicate-token"
