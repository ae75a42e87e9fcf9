"""What the rule engine promises to the author of a rule."""

import re
import subprocess
import sys

import pytest

from ggufcheck.launch.launch import Launch
from ggufcheck.results import Finding
from ggufcheck.rules.base import RuleContext, SharedResults, shared
from ggufcheck.rules.engine.evaluator import load_facts
from ggufcheck.table.capabilities import Capabilities, Timeline
from ggufcheck.table.kinds import UnknownKindError
from ggufcheck.util.memo import Memo
from support.facts import TABLE


def results_for(work, *launches):
    """What some work gives for each launch, and how often it ran."""
    runs = []
    results = SharedResults(lambda context: runs.append(1) or work(context.launch))
    return [results.of(RuleContext(facts=None, launch=launch)) for launch in launches], len(runs)


def test_a_rule_runs_once_for_each_set_of_values_that_it_read():
    launches = [Launch(context=context, slots=slots) for context in (512, 1024) for slots in (1, 2)]
    assert results_for(lambda launch: launch.slots, *launches) == ([1, 2, 1, 2], 2)


def test_a_field_that_only_some_launches_lead_to_is_told_apart():
    launches = [Launch(embedding=embedding, slots=slots) for embedding in (False, True) for slots in (1, 2)]
    results, _ = results_for(lambda launch: launch.embedding and launch.slots, *launches, *launches)
    assert results == [False, False, 1, 2] * 2


@pytest.mark.parametrize(
    "work",
    [
        lambda launch: launch.cache_types[0],
        lambda launch: launch._replace(slots=2).cache_k,
        lambda launch: "f16" if launch == Launch() else "q8_0",
        lambda launch: {Launch(): "f16"}.get(launch, "q8_0"),
    ],
    ids=["property", "method", "comparison", "hash"],
)
def test_a_field_counts_as_read_however_it_is_reached(work):
    results, _ = results_for(work, Launch(), Launch(cache_k="q8_0"), Launch())
    assert results == ["f16", "q8_0", "f16"]


def test_what_a_shared_part_read_counts_as_read_by_each_rule_that_uses_it():
    @shared
    def part(context, build):
        return context.launch.slots, build.has("architecture", "gemma3")

    def rule(context):
        build = Capabilities(TABLE.timeline, 4000)
        return part(context, build), build.until

    direct = Capabilities(TABLE.timeline, 4000)
    direct.has("architecture", "gemma3")
    facts = Memo()
    for results in (SharedResults(rule), SharedResults(rule)):
        found = [results.of(RuleContext(facts=facts, launch=Launch(slots=slots))) for slots in (1, 2)]
        assert found == [((1, False), direct.until), ((2, False), direct.until)]


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("This build's loader lacks it.", "b7's loader lacks it. One. Two."),
        ("It is too large.", "On b7: It is too large. One. Two."),
    ],
)
def test_a_doubted_finding_names_the_build_and_gives_its_reasons(message, worded):
    doubted = Finding("code", "fails", message).doubted("One.", seen_on="b7").doubted("Two.")
    assert doubted.message == message
    assert doubted.worded() == Finding("code", "unknown", worded)


def test_a_plain_check_imports_no_rules_for_what_its_launch_lacks(write, tmp_path):
    program = "import ggufcheck, sys; ggufcheck.check(sys.argv[1], database=sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", program, write(), tmp_path / "new.db"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    rules = [module for module in modules if module.startswith("ggufcheck.rules.")]
    assert "ggufcheck.rules.registry" in rules
    rare = re.compile(
        "ollama|backends.(?!kernels)|companions|adapters|drafts|projector|source|arguments|router|diagnosis"
    )
    assert not list(filter(rare.search, rules))


@pytest.mark.parametrize(("architecture", "layouts"), [("llama", ["_shared", "llama"]), ("../acme", [])])
def test_only_a_known_architectures_layouts_are_loaded_ahead(architecture, layouts):
    upstream, loaded = TABLE.timeline, []
    timeline = Timeline(
        lambda kind: loaded.append(kind) or upstream.history(kind), upstream.history_end, upstream.snapshots
    )
    load_facts(timeline, architecture)
    assert sorted(kind.removeprefix("layout/") for kind in loaded if kind.startswith("layout/")) == layouts


def test_a_misspelt_kind_of_fact_raises():
    with pytest.raises(UnknownKindError, match="behavior"):
        Capabilities(TABLE.timeline, 9222).has("behavior", "reads-gguf")


def test_shared_work_is_done_once_and_still_counts_as_consulting():
    owner = Memo()
    calls = []

    def work(build):
        calls.append(build.build)
        return build.has("architecture", "gemma3")

    for number in (4000, 4000, 9222):
        direct = Capabilities(TABLE.timeline, number)
        sharing = Capabilities(TABLE.timeline, number)
        assert sharing.shared(owner, work, work) == direct.has("architecture", "gemma3")
        assert (sharing.until, sharing.asked) == (direct.until, direct.asked)
    assert calls == [4000, 9222]


class Forgetful(dict):
    """Keeps only the support table's own lookups, without which a check would take minutes."""

    def __setitem__(self, key, value):
        function, *_ = key
        if function.__module__.endswith((".capabilities", ".clauses")) and function.__name__ != "_work_done":
            super().__setitem__(key, value)


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"tensors": {"blk.1.ffn_up.weight": None}},
        {"metadata": {"llama.context_length": {"type": "u64", "value": 4096}}},
    ],
)
@pytest.mark.slow
def test_results_are_equal_without_memoizing(write, judge, monkeypatch, recipe):
    model = write(**recipe)
    launches = [("b5649",), ("b9222", "-ctv", "q8_0", "-fa", "off"), ("b9222", "-c", "512")]
    memoized = [judge(model, *launch) for launch in launches]
    forgetful = property(lambda owner: owner.__dict__.setdefault("_forgetful", Forgetful()))
    monkeypatch.setattr(Memo, "_memo", forgetful)
    assert [judge(model, *launch) for launch in launches] == memoized
