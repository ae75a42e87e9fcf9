"""The miner's doubt, on a made-up runtime. tests/conformance/mutations.py tries it on a real tree."""

import pytest

from ggufcheck.errors import InputError
from ggufcheck.mining import Repository, miner
from ggufcheck.mining.review import reviewer
from ggufcheck.mining.review.known_models import wrong_verdicts
from ggufcheck.mining.review.loading_path import fingerprints
from ggufcheck.mining.review.reviewed import Reviewed
from ggufcheck.mining.review.reviewer import TreeReviewer, WrongVerdict
from ggufcheck.mining.tree import Tree
from ggufcheck.mining.update import update
from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.engine.evaluator import Evaluator
from ggufcheck.table.capabilities import Runtime
from ggufcheck.table.target import Target
from support.facts import TABLE, facts_of
from support.runtime_tree import PLAIN, commit, write_tree

pytestmark = pytest.mark.slow

UP = 'create_tensor(tn(LLM_TENSOR_UP, "weight", 0), {hparams.width}, %s);'
OPTIONAL_UP = UP % "TENSOR_NOT_REQUIRED"
VOCAB_START = "ml.get_key(LLM_KV_MODEL, tokenizer_model);"
REFUSE = 'throw std::runtime_error("no");'
# What the reviewed runtime has besides the usual: it reads the pre-tokenizer, and refuses an unknown one.
PRE_TOKENIZERS = {
    "{ LLM_KV_MODEL,": '{ LLM_KV_PRE, "tokenizer.ggml.pre" }, { LLM_KV_MODEL,',
    "if (tokenizer_pre.empty())": "ml.get_key(LLM_KV_PRE, tokenizer_pre); if (tokenizer_pre.empty())",
    '"dead" */) { }': '"dead" */) { } else if (tokenizer_pre == "two") { }'
    ' else { throw std::runtime_error(format("unknown pre-tokenizer type: %s")); }',
}


def no_wrong_verdicts(timeline):
    return []


class Project:
    """A reviewed runtime with its table, and ways to mine a changed copy of it."""

    def __init__(self, folder):
        self.folder = folder
        self.original = self.write(folder / "repo", {})
        commit(self.original)
        self.table = update(None, Repository(self.original), {}, folder / "table")

    def write(self, folder, replacements, new_files=None):
        write_tree(folder, {"alpha": PLAIN + OPTIONAL_UP, "beta": PLAIN, "gamma": PLAIN})
        source = (folder / "llama.cpp").read_text()
        for old, new in (*PRE_TOKENIZERS.items(), *replacements.items()):
            assert old in source
            source = source.replace(old, new)
        (folder / "llama.cpp").unlink()
        (folder / "src").mkdir()
        for name, text in {"llama.cpp": source, **(new_files or {})}.items():
            (folder / "src" / name).write_text(text)
        return folder

    def as_tree(self, *change, judge=no_wrong_verdicts):
        tree = Tree.on_disk(self.write(self.folder / "changed", *change))
        return miner.single_build(TreeReviewer(self.table, judge).examine(tree))

    def as_update(self, *change, judge=no_wrong_verdicts):
        snapshots = {9: self.write(self.folder / "changed", *change)}
        repository = Repository(self.original)
        return update(self.table, repository, snapshots, self.folder / "updated", judge=judge).timeline

    def verdict(self, timeline, architecture="alpha", pre_tokenizer="one", tensors=None, keys=None):
        keys = {"embedding_length": 32, "block_count": 1, "attention.head_count": 1, **(keys or {})}
        metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
        metadata["general.architecture"] = architecture
        metadata["tokenizer.ggml.model"] = "gpt2"
        metadata["tokenizer.ggml.pre"] = pre_tokenizer
        recipe = {
            "metadata": metadata,
            "vocab": {"kind": "bpe", "size": 300},
            "tensors": {"token_embd.weight": [32, "vocab"], **(tensors or {})},
        }
        facts = facts_of(recipe, self.folder / "model.gguf")
        builds = (timeline.newest, timeline.newest)
        target = Target(runtime=Runtime("r", "r", None, None), timeline=timeline, builds=builds)
        return Evaluator(RuleContext(facts=facts), timeline, {}).result(target).verdict.replace("warns", "ok")


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    known = Reviewed(build=1, refusals=frozenset(fingerprints(Tree.on_disk(project.original))))
    monkeypatch.setattr(reviewer, "reviewed", lambda: known)
    return project


@pytest.fixture(params=["as_tree", "as_update"])
def mine(project, request):
    return getattr(project, request.param)


def in_vocabulary(code):
    return {VOCAB_START: VOCAB_START + code}


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "ok"),
        ({"TENSOR_NOT_REQUIRED": "TENSOR_OPTIONAL"}, "unknown"),
        ({"create_tensor": "make_weight"}, "unknown"),
        ({OPTIONAL_UP: "ADD_THE_REST;"}, "unknown"),
        ({"ml.get_key(LLM_KV_WIDTH": "ml.read(LLM_KV_WIDTH"}, "unknown"),
        ({'tokenizer_pre == "one"': "is_first(tokenizer_pre)"}, "unknown"),
        (in_vocabulary("ml.get_key(LLM_KV_EXPERTS, count);"), "unknown"),
        (in_vocabulary("ml.get_key(LLM_KV_DEPTH, count);"), "ok"),
        (in_vocabulary("GGML_ASSERT(hparams.depth > 1);"), "unknown"),
        (in_vocabulary("GGML_ASSERT(hparams.depth > 0);"), "ok"),
        (in_vocabulary(f'if (tokenizer_model == "gpt2") {{ {REFUSE} }}'), "unknown"),
        (in_vocabulary(f'if (tokenizer_model == "other") {{ {REFUSE} }}'), "ok"),
        (in_vocabulary(f"if (is_full_moon()) {{ {REFUSE} }}"), "unknown"),
        (in_vocabulary(f"if (buffer == nullptr) {{ {REFUSE} }}"), "ok"),
        ({OPTIONAL_UP: "GGML_ASSERT(hparams.depth > 1);"}, "fails"),
    ],
)
def test_a_change_gives_a_healthy_model_the_right_verdict_or_unknown(project, mine, change, verdict):
    assert project.verdict(mine(change)) == verdict


def test_a_helper_in_a_new_file_is_followed(project, mine):
    helper = {"extra.cpp": f"namespace {{\n  void add_up() {{ {UP % 0} }}\n}}"}
    timeline = mine({OPTIONAL_UP: "add_up();"}, helper)
    assert project.verdict(timeline) == "fails"
    assert project.verdict(timeline, tensors={"blk.0.up.weight": [32]}) == "ok"


def test_doubt_is_only_about_the_architecture_that_is_touched(project, mine):
    timeline = mine({OPTIONAL_UP: "out_of_sight();"})
    assert [project.verdict(timeline, name) for name in ("alpha", "beta")] == ["unknown", "ok"]


def test_a_reworded_error_has_not_ended_its_check(project, mine):
    timeline = mine({"unknown pre-tokenizer type": "no such splitter"})
    assert [project.verdict(timeline, pre_tokenizer=name) for name in ("one", "six")] == ["ok", "unknown"]


def test_an_architecture_has_ended_only_if_its_name_is_gone(project, mine):
    timeline = mine({'{ LLM_ARCH_ALPHA, "alpha" },': "", "case LLM_ARCH_BETA: break;": ""})
    assert [project.verdict(timeline, name) for name in ("alpha", "beta")] == ["fails", "unknown"]


def test_a_layer_that_is_a_copy_has_the_tensors_of_its_original(project):
    copies = f"layers[0].up = {UP % 0} for (int i = 1; i < 3; ++i) {{ layers[i] = layers[i % 1]; }}"
    gates = 'if (layers[i].up) { create_tensor(tn(LLM_TENSOR_GATE, "scale", i), {1}, TENSOR_NOT_REQUIRED); }'
    timeline = project.as_tree({OPTIONAL_UP: f"{copies} for (int i = 0; i < 4; ++i) {{ {gates} }}"})
    up = {"blk.0.up.weight": [32]}
    assert project.verdict(timeline, tensors=up | {"blk.2.gate.scale": [1]}) == "ok"
    assert project.verdict(timeline, tensors=up | {"blk.3.gate.scale": [1]}) == "fails"


def test_a_count_that_a_loop_makes_can_be_a_size(project):
    count = "int count = 1; for (int i = 0; i < 4; ++i) { count += i > hparams.depth; }"
    timeline = project.as_tree({OPTIONAL_UP: count + (UP % 0).replace("hparams.width", "count")})
    verdicts = [project.verdict(timeline, tensors={"blk.0.up.weight": [size]}) for size in (3, 4)]
    assert verdicts == ["ok", "fails"]


SET_OF_ITEMS = """
std::array<int32_t, 8> slots;
slots.fill(-1);
ml.get_arr(LLM_KV_SLOTS, slots, false);
std::set<int> used;
for (const auto slot : slots) { if (slot >= 0) { used.insert(slot); } }
for (const auto slot : used) { if (slot > used.size()) { throw std::runtime_error("a gap"); } }
"""


def verdicts_on_items(project, code, *item_lists):
    new_key = '{ LLM_KV_SLOTS, "%s.slots" }, { LLM_KV_HEADS,'
    timeline = project.as_tree({OPTIONAL_UP: code, "{ LLM_KV_HEADS,": new_key})
    keys = [{"slots": {"type": "i32", "value": items}} if items else {} for items in item_lists]
    return [project.verdict(timeline, keys=own_keys) for own_keys in keys]


def test_a_set_counts_the_different_items_of_a_key(project):
    verdicts = verdicts_on_items(project, SET_OF_ITEMS, [], [-1, 2, 1], [-1, 2, 2])
    assert verdicts == ["ok", "ok", "fails"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("slot >= 0", "slot >= 2"),
        ("fill(-1)", "fill(0)"),
        ("<int32_t", "<uint32_t"),
        ("used;", "used; used.insert(5);"),
        ("insert(slot)", "insert(slot + 1)"),
    ],
)
def test_a_set_that_is_filled_in_another_way_is_unknown(project, old, new):
    assert verdicts_on_items(project, SET_OF_ITEMS.replace(old, new), [-1, 2, 2]) == ["unknown"]


def test_what_an_unknown_method_of_the_loader_may_have_read_is_unknown(project):
    optional_up = OPTIONAL_UP.replace("hparams.width", "hparams.experts")
    timeline = project.as_tree(
        {"get_key(LLM_KV_EXPERTS": "read_key(LLM_KV_EXPERTS", OPTIONAL_UP: optional_up}
    )
    layout, _ = timeline.features_at("layout/alpha", 1)
    assert layout["tensor blk.{}.up.weight"]["shape"] == ["unknown"]


def test_an_extractor_that_raises_is_doubt_for_a_tree_and_an_error_for_an_update(project, monkeypatch):
    def projectors(tree):
        raise KeyError("LLM_KV_NEW")

    monkeypatch.setattr("ggufcheck.mining.extractors.projectors.projectors", projectors)
    assert project.verdict(project.as_tree({})) == "unknown"
    with pytest.raises(InputError, match="'projectors' fails on this source, with KeyError"):
        update(None, Repository(project.original), {}, project.folder / "updated")


def fails_a_plain_model_if_changed(timeline):
    if "refuse assert: false" in timeline.history("layout/alpha"):
        return [WrongVerdict("a plain model", "fails")]
    return []


def test_an_update_that_gets_a_known_model_wrong_is_refused(project):
    with pytest.raises(InputError, match=r"At b9: .* 'fails' for a plain model"):
        project.as_update({OPTIONAL_UP: "GGML_ASSERT(false);"}, judge=fails_a_plain_model_if_changed)
    assert not (project.folder / "updated").exists()


def test_a_tree_that_fails_a_known_model_has_no_certain_failures(project):
    timeline = project.as_tree({OPTIONAL_UP: "GGML_ASSERT(false);"}, judge=fails_a_plain_model_if_changed)
    assert [project.verdict(timeline, name) for name in ("alpha", "beta")] == ["unknown", "ok"]


def test_the_known_models_pass_the_shipped_table_and_catch_a_damaged_one():
    features = miner.recorded_features(TABLE.timeline, TABLE.folder.kinds(), 12651)
    assert wrong_verdicts(miner.single_build(features)) == []

    layout = features["layout/llama"]
    too_strict = layout | {"tensor cls.weight": {"shape": ["1"]}}
    wrong = wrong_verdicts(miner.single_build(features | {"layout/llama": too_strict}))
    assert WrongVerdict("a plain model", "fails") in wrong
    too_lax = features["layout/_shared"] | {"key .context_length": {"required": "0"}}
    wrong = wrong_verdicts(miner.single_build(features | {"layout/_shared": too_lax}))
    assert wrong == [WrongVerdict("a model that lacks a key", "ok")]
