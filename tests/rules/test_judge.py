"""Advice, and builds that were not examined."""

import pytest

from support.facts import TABLE
from support.results import codes, only

NEWEST = TABLE.timeline.newest


def test_update_the_file_is_fine(write, judge):
    result = judge(write(metadata={"tokenizer.ggml.pre": "deepseek-r1-qwen"}), "b3680")
    fix = only(result, "unknown-pre-tokenizer").fix
    assert fix.startswith("Update to b4514 or later.")
    assert "The file is fine" in fix
    assert result.loads_on[-1] == (4514, None)


def test_go_back_support_was_removed(write, judge):
    result = judge(write(tensors={"blk.0.ffn_up.weight": "q4_0_4_4"}))
    assert only(result, "unknown-tensor-type").fix.startswith("Go back to b3365 to b4281")
    assert result.loads_on == ((3365, 4282),)


@pytest.mark.parametrize("key", ["general.architecture", "tokenizer.ggml.pre"])
def test_no_upstream_build_has_it(write, judge, key):
    (finding,) = judge(write(metadata={key: "acme"})).findings
    assert finding.fix.startswith("No upstream build has this")


def test_the_file_is_at_fault(write, judge):
    result = judge(write(tensors={"output_norm.weight": None}))
    assert only(result, "missing-tensor").fix.startswith("The file is at fault")
    assert result.loads_on == ()


def test_an_update_that_cures_one_cause_does_not_call_the_file_fine(write, judge):
    result = judge(
        write(metadata={"general.architecture": "smollm3"}, tensors={"output_norm.weight": None}), "b5649"
    )
    assert "no build loads the file as it is" in only(result, "unknown-architecture").fix


def test_a_forks_type_id_is_not_taken_for_upstreams_later_one(write, judge):
    path = write(tensors={"blk.0.ffn_up.weight": 42})
    assert "fork" in only(judge(path, "b4726"), "unknown-tensor-type").fix
    assert codes(judge(path, "latest")) == {"invalid-container": "fails"}


def test_a_name_without_a_loader_is_unknown_too(write, judge):
    assert (
        "knows the name"
        in only(judge(write(metadata={"general.architecture": "gptj"})), "unknown-architecture").message
    )


def test_every_cause_is_listed_in_the_loaders_order(write, judge):
    path = write(
        metadata={"llama.context_length": None, "tokenizer.ggml.pre": "acme"},
        tensors={"blk.0.ffn_up.weight": 137, "output_norm.weight": None},
    )
    assert list(codes(judge(path))) == [
        "unknown-tensor-type",
        "missing-key",
        "unknown-pre-tokenizer",
        "missing-tensor",
    ]


@pytest.mark.parametrize(
    ("build", "verdict"),
    [(9894, "fails"), (11000, "fails"), (12110, "fails"), (12150, "unknown"), (12174, "unknown")],
)
def test_between_snapshots_only_what_both_agree_on_holds(frozen_table, real_header, judge, build, verdict):
    assert codes(judge(real_header("xing4-29b"), f"b{build}")) == {"unknown-architecture": verdict}


def test_the_first_snapshot_with_an_architecture_loads_it(frozen_table, real_header, judge):
    result = judge(real_header("xing4-29b"), "b12651")
    assert (result.verdict, result.loads_on, result.mtp_drafting) == ("ok", ((12651, None),), True)


def test_past_the_newest_build(write, judge, tmp_path):
    later = f"b{NEWEST + 100}"
    assert codes(judge(write(), later)) == {"table-older-than-build": "note"}
    assert judge(write(metadata={"general.architecture": "acme"}), later).verdict == "unknown"
    with open(path := write(), "r+b") as file:  # noqa: PTH123
        file.truncate(100_000)
    assert judge(path, later).verdict == "fails"


def test_a_foreign_commit_is_not_taken_for_upstreams_build(write, judge):
    result = judge(write(), "version: 9894 (0123456)")
    assert (result.verdict, result.runtime.build) == ("unknown", None)
    assert "Upstream's b9894 loads this file" in only(result, "unknown-runtime").message


def test_a_small_alignment_loads_only_without_mmap(tmp_path, judge):
    from support.make_inputs import PAIRS, STR, TENSORS, U32, gguf, header

    pairs = next(
        pairs
        for length in range(32)
        if len(
            header(
                pairs := [*PAIRS, ("general.alignment", U32, 8), ("x", STR, "x" * length)], TENSORS, align=8
            )[0]
        )
        % 32
    )
    (path := tmp_path / "model.gguf").write_bytes(gguf(pairs, TENSORS, align=8))
    assert only(judge(path), "invalid-container").flags == ("--no-mmap",)
    assert judge(path, "b9222", "--no-mmap").verdict == "ok"
