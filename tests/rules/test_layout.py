import re
from itertools import permutations
from pathlib import Path

import pytest

from ggufcheck.launch.launch import Launch
from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.layout import outline
from ggufcheck.table import current as support_tables
from ggufcheck.table.capabilities import Capabilities, Timeline
from ggufcheck.table.formulas import formula
from support.facts import TABLE, read
from support.results import codes, only

NO_MTP_TENSORS = {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}


def changed(recipe, metadata):
    return {**recipe, "metadata": {**recipe["metadata"], **metadata}}


def test_every_formula_in_the_table_parses():
    def texts(value):
        if isinstance(value, dict):
            return [t for name, item in value.items() if name not in ("form", "type") for t in texts(item)]
        return (
            [t for item in value for t in texts(item)]
            if isinstance(value, list)
            else [value] * isinstance(value, str)
        )

    kinds = [kind for kind in TABLE.folder.kinds() if kind.startswith("layout/")]
    found = {
        t
        for kind in kinds
        for changes in TABLE.timeline.history(kind).values()
        for _, value in changes
        for t in texts(value)
    }
    assert len(found) > 1000
    assert all(formula(text) for text in found)


def test_newer_is_not_always_safer(write, judge, recipes):
    path = write(**changed(recipes["phi3"], {"phi3.attention.sliding_window": None}))
    assert [judge(path, f"b{build}").verdict for build in (3455, 3456, 3563)] == ["ok", "fails", "fails"]
    # The later builds fall back on a default only for the layer counts of published models.
    assert "missing-key" not in codes(
        judge(
            write(
                **changed(recipes["phi3"], {"phi3.attention.sliding_window": None, "phi3.block_count": 32})
            ),
            "b3564",
        )
    )


def test_the_line_is_that_builds_own(write, judge):
    path = write(tensors={"blk.0.attn_k.weight": [256, 256]})
    start = "tensor 'blk.0.attn_k.weight' has wrong shape; expected"
    assert (
        only(judge(path, "b5649"), "tensor-shape").prints
        == f"{start}   256,   128, got   256,   256,     1,     1"
    )
    assert (
        only(judge(path, "b8606"), "tensor-shape").prints
        == f"{start}    256,    128, got    256,    256,      1,      1"
    )


def test_subjects_are_complete(write, judge):
    finding = only(judge(write(tensors={"blk.{0..1}.ffn_down.weight": None})), "missing-tensor")
    assert finding.subjects == ("blk.0.ffn_down.weight", "blk.1.ffn_down.weight")


@pytest.mark.parametrize(
    "metadata",
    [
        {"llama.block_count": 1},
        {"llama.context_length": {"type": "u64", "value": 4096}},
        {"general.name": "phi3 merge"},
    ],
)
def test_the_flags_that_a_finding_gives_cure_it(write, judge, metadata):
    path = write(metadata=metadata)
    (finding,) = judge(path).findings
    assert finding.effect == "fails"
    assert " ".join(finding.flags) in finding.fix
    assert judge(path, "b9222", *finding.flags).verdict == "ok"


def test_dropping_layers_is_never_advised(write, judge):
    assert only(judge(write(metadata={"llama.block_count": 3})), "missing-tensor").flags == ()


def test_an_override_counts_only_on_builds_that_have_its_type(write, judge):
    result = judge(
        write(metadata={"tokenizer.ggml.pre": "acme"}),
        "b9222",
        "--override-kv",
        "tokenizer.ggml.pre=str:qwen2",
    )
    assert result.verdict == "ok"
    assert (
        judge(
            write(metadata={"llama.context_length": None}),
            "b9222",
            "--override-kv",
            "llama.context_length=int:8",
        ).loads_on[0][0]
        == 1613
    )


def test_an_assertion_of_the_graph_is_a_failure_too(write, judge, recipes):
    finding = only(
        judge(write(**changed(recipes["qwen2"], {"qwen2.rope.dimension_count": 32}))),
        "invalid-hyperparameter",
    )
    assert finding.prints == "GGML_ASSERT(n_embd_head == n_rot) failed"


def test_a_check_loads_only_its_own_architecture(write, judge, monkeypatch):
    loaded, load = [], type(TABLE.folder).json
    monkeypatch.setattr(
        type(TABLE.folder), "json", lambda table, name: loaded.append(name) or load(table, name)
    )
    support_tables._load_table.cache_clear()
    judge(write())
    assert {name for name in loaded if name.startswith("layout/")} == {
        "layout/_shared.json",
        "layout/llama.json",
    }


class TestMtp:
    def test_the_build_drafts(self, real_header, judge):
        result = judge(real_header("qwen36-40b-mtp"), "b9894", "--spec-type", "draft-mtp")
        assert (result.verdict, result.mtp_drafting, result.loads_on) == ("ok", True, ((9180, None),))

    def test_the_build_mistakes_the_block_for_a_layer(self, real_header, judge):
        result = judge(real_header("qwen36-40b-mtp"), "b9179")
        assert codes(result) == {"mtp-unsupported": "fails"}
        assert result.findings[0].prints == "missing tensor 'blk.96.ssm_conv1d.weight'"
        assert result.findings[0].fix.startswith("Update to b9180 or later.")

    def test_the_build_ignores_the_block(self, write, judge):
        tensors = {
            "blk.{0..1}.{post_attention,post_ffw}_norm.weight": [256],
            "blk.{0..1}.ffn_gate.weight": None,
            "blk.{0..1}.ffn_up.weight": [256, 1024],
            "blk.1.nextn.eh_proj.weight": [512, 256],
            "blk.1.nextn.{enorm,hnorm}.weight": [256],
        }
        result = judge(
            write(metadata={"general.architecture": "glm4", "glm4.nextn_predict_layers": 1}, tensors=tensors)
        )
        assert (codes(result), result.mtp_drafting) == ({"mtp-unsupported": "note"}, False)

    def test_the_file_lacks_the_block(self, write, judge, recipes):
        path = write(**changed(recipes["qwen35"], NO_MTP_TENSORS))
        finding = only(judge(path), "mtp-tensors-missing")
        assert finding.effect == "fails"
        assert judge(path, "b9222", *finding.flags).verdict == "ok"

    def test_drafting_is_asked_of_a_model_without_one(self, write, judge, recipes):
        assert codes(judge(write(**recipes["qwen35"]), "b9222", "--spec-type", "draft-mtp")) == {
            "mtp-not-in-model": "fails"
        }

    @pytest.mark.parametrize(("build", "effect"), [("b5649", "fails"), ("b9222", "warns")])
    def test_a_draft_with_another_vocabulary(self, write, judge, build, effect):
        assert codes(judge(write(), build, "-md", write("draft.gguf", "tiny-llama"))) == {
            "draft-mismatch": effect
        }
        assert codes(judge(write(), build, "-md", write("draft.gguf"))) == {}

    def test_a_kind_of_drafting_that_the_build_lacks(self, write, judge):
        assert codes(judge(write(), "b8606", "--spec-type", "draft-simple"))["invalid-flags"] == "fails"


def test_no_clause_depends_on_a_key_that_outlines_leave_out():
    text = "".join(file.read_text("utf-8") for file in (TABLE.folder.path / "layout").iterdir())
    mentioned = set(re.findall(r"(?:key |\(')([a-z][\w.]*)", text))
    assert len(mentioned) > 3
    assert {key for key in mentioned if key.startswith(outline.IGNORED)} <= {"general.name"}


@pytest.mark.parametrize("builds", [(1, 2), (2, 1)])
def test_a_refusal_names_the_keys_that_its_own_build_reads(write, builds):
    metadata = {"llama.old_name": 7, "llama.new_name": 7}
    context = RuleContext(facts=read(Path(write(metadata=metadata))), launch=Launch())
    layout = {
        "define width": [(1, "key('.old_name')"), (2, "key('.new_name')")],
        "refuse bad width": [(1, {"when": "width == 7"})],
    }
    timeline = timeline_of(layout, builds=2)

    keys = {}
    for build in builds:
        (fault,) = outline.outcome_of(context, Capabilities(timeline, build)).outcome.faults
        keys[build] = fault.keys

    assert keys == {1: ("llama.old_name",), 2: ("llama.new_name",)}


def timeline_of(layout, builds):
    kinds = {"architecture": {"llama": [(1, True)]}, "layout/llama": layout}
    return Timeline(lambda kind: kinds.get(kind, {}), history_end=builds, snapshots=())


@pytest.mark.parametrize("builds", list(permutations((1, 2, 3))))
def test_a_clause_follows_a_definition_that_it_uses_through_another(write, builds):
    context = RuleContext(facts=read(Path(write())), launch=Launch())
    layout = {
        "define width": [(1, "256"), (2, "256 if n == 0 else 128"), (3, None)],
        "define inner": [(1, "width(n)")],
        "tensor blk.{}.attn_norm.weight": [(1, {"over": [["0", "2"]], "shape": ["inner(i)"]})],
    }
    timeline = timeline_of(layout, builds=3)

    found = {}
    for build in builds:
        outcome = outline.outcome_of(context, Capabilities(timeline, build)).outcome
        found[build] = ([tensor.layer for tensor in outcome.misshapen], len(outcome.unmodelled))

    assert found == {1: ([], 0), 2: ([1], 0), 3: ([], 2)}


def test_an_outcome_does_not_depend_on_the_builds_evaluated_before(write, recipes):
    facts = read(Path(write(**changed(recipes["qwen35"], NO_MTP_TENSORS))))
    context = RuleContext(facts=facts, launch=Launch())
    history = TABLE.timeline.history("layout/qwen35")
    builds = sorted({build for changes in history.values() for build, _ in changes})

    def outcome(timeline, build):
        return vars(outline.outcome_of(context, Capabilities(timeline, build)).outcome)

    def new_timeline():
        return Timeline(TABLE.timeline.history, TABLE.timeline.history_end, TABLE.timeline.snapshots)

    alone = [outcome(new_timeline(), build) for build in builds]
    shared = new_timeline()
    assert [outcome(shared, build) for build in builds] == alone
    assert len({repr(found) for found in alone}) > 2
