import json

import pytest

from ggufcheck.errors import InputError
from ggufcheck.mining import Repository
from ggufcheck.mining.miner import Miner
from ggufcheck.mining.tree import Tree
from ggufcheck.mining.update import update
from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.engine.evaluator import Evaluator
from ggufcheck.table.capabilities import Runtime
from ggufcheck.table.target import Target
from support.facts import facts_of
from support.runtime_tree import PLAIN, commit, git, write_tree

ONE, TWO = {"alpha": PLAIN}, {"alpha": PLAIN, "beta": PLAIN}


@pytest.fixture
def mine(tmp_path):
    def mine(base=None, source=tmp_path / "repo", snapshots=None):
        return update(
            base, Repository.open(str(source), tmp_path / "cache"), snapshots or {}, tmp_path / "table"
        )

    return mine


def test_names_need_a_loader_and_a_graph_and_comments_do_not_count(tmp_path):
    found = Miner().examine(Tree.on_disk(write_tree(tmp_path, TWO, without_graph=["beta"])))
    assert list(found["architecture"]) == ["alpha"]
    assert list(found["architecture_without_loader"]) == ["beta", "ghost"]
    assert found["tensor_type"] == {"0": "F32", "1": "F16", "8": "Q8_0"}
    assert (found["tokenizer"], list(found["pre_tokenizer"])) == (
        {"gpt2": {"type": "BPE", "ids": {"eos": 11}}},
        ["one"],
    )


def test_support_has_gaps_and_a_merge_skips_build_numbers(tmp_path, mine):
    repo = tmp_path / "repo"
    for loaders in (None, ONE, TWO, ONE):
        commit(repo, loaders)
    git(repo, "switch", "--create", "side")
    commit(repo, TWO)
    git(repo, "switch", "master")
    git(repo, "merge", "--no-ff", "--no-edit", "side")
    git(repo, "tag", "v1.0.0")
    table = mine()
    assert table.timeline.spans("architecture", "beta") == [(3, 4), (6, None)]
    assert table.builds_of(git(repo, "rev-parse", "HEAD").strip()) == [6]
    assert table.releases["v1.0.0"] == 6


def test_snapshots_keep_both_bounds_until_the_history_overtakes_them(tmp_path, mine):
    commit(tmp_path / "repo", ONE)
    first = mine(
        snapshots={3: write_tree(tmp_path / "a", TWO), 9: write_tree(tmp_path / "b", {**TWO, "gamma": PLAIN})}
    )
    entries = {
        e["name"]: e
        for e in json.loads((tmp_path / "table/support.json").read_text())
        if e["kind"] == "architecture"
    }
    assert (entries["beta"]["spans"], entries["beta"]["evidence"]) == ([[[2, 3], None]], "snapshot")
    for loaders in (TWO, None, None):
        commit(tmp_path / "repo", loaders)
    timeline = mine(first).timeline
    assert (timeline.history_end, timeline.snapshots) == (4, (9,))
    assert [timeline.spans("architecture", name) for name in ("beta", "gamma")] == [[(2, None)], [(9, None)]]


def test_from_a_git_url(tmp_path, mine):
    commit(repo := tmp_path / "repo", ONE)
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo, "config", "uploadpack.allowAnySHA1InWant", "true")
    first = mine(source=repo.as_uri())
    commit(repo, TWO)
    assert mine(first, repo.as_uri()).timeline.spans("architecture", "beta") == [(2, None)]


@pytest.mark.parametrize("kept", [0, 2])
def test_a_table_that_empties_or_shrinks_sharply_fails_and_leaves_the_old_one(tmp_path, mine, kept):
    many = {f"a{number}": PLAIN for number in range(12)}
    commit(tmp_path / "repo", many)
    first = mine()
    before = (tmp_path / "table/support.json").read_bytes()
    commit(tmp_path / "repo", dict(list(many.items())[:kept]))
    with pytest.raises(InputError, match=f"architecture table goes from 12 entries to {kept}"):
        mine(first)
    assert (tmp_path / "table/support.json").read_bytes() == before


def test_a_loader_that_cannot_be_followed_fails_the_update(tmp_path, mine, monkeypatch):
    commit(tmp_path / "repo", TWO)
    monkeypatch.setattr("ggufcheck.mining.extractors.loader.Loader.freeze_hparams", lambda run: [][0])
    with pytest.raises(InputError, match="cannot be followed"):
        mine()


def test_sources_that_are_not_upstream_are_refused(tmp_path, run):
    commit(repo := tmp_path / "repo", ONE)
    commit(repo)
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "shallow")
    commit(tmp_path / "other")
    write_tree(tmp_path / "taken/llama.cpp", ONE)
    for args, said in (
        ([repo], "not upstream's history"),
        ([tmp_path / "shallow"], "shallow"),
        ([tmp_path / "other", "--rebuild"], "not llama.cpp"),
        ([tmp_path / "absent"], "neither a folder nor"),
        ([repo, "--rebuild", "--output", tmp_path / "taken"], "something other than a support table"),
    ):
        done = run("runtimes", "update", *args)
        assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
        assert said in done.stderr


LAYERS = """
auto shape_of = [&](int il) { return hparams.head_width(il) * 2; };
GGML_ASSERT(hparams.experts <= 4);
for (int i = 0; i < hparams.depth; ++i) {
    auto & layer = model.layers[i];
    const int flags = hparams.local[i] ? TENSOR_NOT_REQUIRED : 0;
    layer.up = create_tensor(tn(LLM_TENSOR_UP, "weight", i), {shape_of(i)}, flags);
    if (hparams.experts == 0) { continue; }
    if (layer.up) { create_tensor(tn(LLM_TENSOR_GATE, "weight", i), {mystery(i)}, 0); }
}
"""


@pytest.fixture
def judge_with_loader(tmp_path, mine):
    """Mine a loader's code, and check a model that has one layer for each count of heads."""

    def judge(code, tensors, heads=(4, 8), experts=0):
        commit(tmp_path / "repo", {"alpha": code})
        metadata = {
            "general.architecture": "alpha",
            "tokenizer.ggml.model": "gpt2",
            "alpha.embedding_length": 64,
            "alpha.block_count": len(heads),
            "alpha.attention.head_count": list(heads),
            "alpha.expert_count": experts,
        }
        facts = facts_of({"metadata": metadata, "tensors": tensors}, tmp_path / "model.gguf")
        target = Target(Runtime("llama.cpp", "b1", 1, None), builds=(1, 1))
        return Evaluator(RuleContext(facts), mine().timeline, {}).result(target)

    return judge


@pytest.mark.parametrize(
    ("experts", "tensors", "expected", "doubtful"),
    [
        (0, {"blk.0.up.weight": [32]}, {}, False),
        (0, {"blk.0.up.weight": [32], "blk.1.up.weight": [16]}, {}, False),
        (
            0,
            {"blk.1.up.weight": [32]},
            {"missing-tensor": ("blk.0.up.weight",), "tensor-shape": ("blk.1.up.weight",)},
            False,
        ),
        (0, {"blk.0.{up,gate}.weight": [32]}, {"unused-tensor": ("blk.0.gate.weight",)}, False),
        (2, {"blk.0.up.weight": [32]}, {"missing-tensor": ("blk.0.gate.weight",)}, False),
        (2, {"blk.0.{up,gate}.weight": [32]}, {"not-modelled": ()}, True),
        (5, {"blk.0.{up,gate}.weight": [32]}, {"invalid-hyperparameter": ("alpha.expert_count",)}, False),
    ],
)
def test_a_mined_loader_judges_files_and_doubts_only_what_it_cannot_follow(
    judge_with_loader, experts, tensors, expected, doubtful
):
    result = judge_with_loader(LAYERS, tensors, experts=experts)
    assert {finding.code: finding.subjects for finding in result.findings} == expected
    assert any("the shape of blk.0.gate.weight" in finding.message for finding in result.findings) == doubtful


ONE_COMMON_VALUE = """
uint32_t common = 0;
for (uint32_t i = 0; i < hparams.depth; ++i) {
    const uint32_t own = hparams.heads[i];
    if (own == 0) { continue; }
    if (common != 0 && own != common) { throw std::runtime_error("they differ"); }
    common = own;
}
create_tensor(tn(LLM_TENSOR_EMBD, "weight"), {common}, 0);
"""
LISTED_LAYERS = """
std::bitset<8> listed;
listed.reset();
for (uint32_t i = 0; i < hparams.depth; ++i) { listed.set(hparams.heads[i]); }
for (uint32_t i = 0; i < hparams.depth; ++i) {
    if (listed[i] && hparams.width < INT32_MAX) { create_tensor(tn(LLM_TENSOR_UP, "weight", i), {1}, 0); }
}
"""


@pytest.mark.parametrize(
    ("code", "heads", "tensors", "codes"),
    [
        (ONE_COMMON_VALUE, (0, 4, 4, 0), {"token_embd.weight": [4]}, []),
        (ONE_COMMON_VALUE, (0, 4, 4, 0), {"token_embd.weight": [8]}, ["tensor-shape"]),
        (ONE_COMMON_VALUE, (4, 0, 8, 0), {"token_embd.weight": [8]}, ["invalid-hyperparameter"]),
        (LISTED_LAYERS, (2, 0, 2), {"blk.{0,2}.up.weight": [1]}, []),
        (LISTED_LAYERS, (2, 1, 2), {"blk.{0,2}.up.weight": [1]}, ["missing-tensor", "unused-tensor"]),
    ],
)
def test_values_that_a_loop_overwrites_are_followed(judge_with_loader, code, heads, tensors, codes):
    assert [finding.code for finding in judge_with_loader(code, tensors, heads).findings] == codes
