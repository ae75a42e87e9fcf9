"""A table that a user updated with an earlier release still serves, and an update completes it."""

import json
import shutil
from pathlib import Path

import pytest

from ggufcheck.api import runtimes_update
from ggufcheck.model import Capabilities, Finding, Timeline
from ggufcheck.rules.base import Unchecked
from ggufcheck.rules.engine.doubt import doubting_unmined
from ggufcheck.runtimes import load_table
from ggufcheck.runtimes.data_directory import FORMAT, DataDirectory
from ggufcheck.runtimes.downstream import load_downstream
from ggufcheck.util import paths
from support.results import codes
from support.runtime_tree import PLAIN, commit, write_tree

OWN_BUILD = "b90000"
ONE, TWO = {"alpha": PLAIN}, {"alpha": PLAIN, "beta": PLAIN}


@pytest.fixture
def format1(frozen_table):
    shutil.copytree(Path(__file__).parent / "tables/format1", paths.updated_tables())


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def test_its_own_build_has_its_own_names(format1, write, judge):
    path = write(metadata={"tokenizer.ggml.pre": "acme"})
    assert [judge(path, name).verdict for name in (OWN_BUILD, "latest", "b12651")] == ["ok", "ok", "fails"]


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("no-output-norm", "missing-tensor"),
        ("arch-capitalised", "unknown-architecture"),
        ("type-137", "unknown-tensor-type"),
    ],
)
def test_a_plain_launch_still_fails_there(format1, write, judge, recipes, case, code):
    assert codes(judge(write(**recipes[case]), OWN_BUILD))[code] == "fails"


def test_flags_are_certain_only_where_the_shipped_table_has_them(format1, write, judge):
    assert [judge(write(), name, "--draft-max", "4").verdict for name in ("b12651", OWN_BUILD)] == [
        "fails",
        "unknown",
    ]
    passing = judge(write(), OWN_BUILD, "--threads", "4")
    assert passing.verdict == "ok"
    assert any("another build's were used" in reason for reason in passing.unchecked)


def test_the_shipped_facts_hold_on_the_shipped_builds(format1):
    timeline = load_table(paths.updated_tables()).timeline
    assert timeline.spans("architecture", "t5encoder") == [(3563, 4881), (4976, None)]
    assert timeline.spans("unmined", "arguments") == [(90000, None)]


def test_only_a_failure_after_an_unmined_fact_is_doubted():
    facts = {"unmined": {"limit dimensions": [(2, True)]}, "limit": {"dimensions": [(1, 4)]}}
    timeline = Timeline(lambda kind: facts.get(kind, {}), 2, ())

    def rule(build):
        build.get("limit", "other")
        yield Finding("before", "fails", "")
        build.get("limit", "dimensions")
        yield Finding("after", "fails", "")

    def outcome(number):
        build = Capabilities(timeline, number)
        items = doubting_unmined(rule(build), build)
        return ["unchecked" if isinstance(item, Unchecked) else item.effect for item in items]

    assert (outcome(1), outcome(2)) == (["fails", "fails"], ["fails", "unknown", "unchecked"])


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    """A shipped table of build 1 and snapshot 3, and a user's of 1 to 4 without pre-tokenizers."""
    repo = tmp_path / "repo"
    commit(repo, ONE)
    snapshots = {3: write_tree(tmp_path / "b3", TWO)}
    sources = {"llama.cpp": str(repo)}
    runtimes_update.update_table(sources, snapshots=snapshots, output=tmp_path / "shipped", rebuild=True)
    shutil.copytree(repo, tmp_path / "stale")
    for loaders in (TWO, TWO, ONE):
        commit(repo, loaders)
    runtimes_update.update_table(sources, rebuild=True)

    folder = DataDirectory(paths.updated_tables() / "llama.cpp")
    support = [entry for entry in folder.json("support.json") if entry["kind"] != "pre_tokenizer"]
    save(folder.path, {"support.json": support, "builds.json": folder.json("builds.json") | {"format": 1}})
    save(tmp_path / "shipped/llama.cpp", {"reported.json": []})
    monkeypatch.setattr(DataDirectory, "shipped", lambda name: DataDirectory(tmp_path / "shipped" / name))


def spans(*facts):
    timeline = load_table(paths.updated_tables()).timeline
    return [timeline.spans(*fact.split()) for fact in facts]


def test_the_two_tables_interleave(made_up):
    assert spans("architecture beta", "pre_tokenizer one", "unmined pre_tokenizer") == [
        [(2, 4)],
        [(1, None)],
        [(2, 3), (4, None)],
    ]


def test_an_update_mines_what_the_older_miner_left_out(made_up, tmp_path):
    assert not runtimes_update.update_table({"llama.cpp": str(tmp_path / "repo")}).errors
    assert spans("architecture beta", "pre_tokenizer one", "unmined pre_tokenizer") == [
        [(2, 4)],
        [(1, None)],
        [],
    ]
    table = load_table(paths.updated_tables())
    assert (table.folder.format, len(table.commits)) == (FORMAT, 4)


def test_an_update_from_a_stale_checkout_loses_nothing(made_up, tmp_path):
    assert not runtimes_update.update_table({"llama.cpp": str(tmp_path / "stale")}).errors
    assert spans("architecture beta", "unmined pre_tokenizer") == [[(2, 4)], [(2, 3), (4, None)]]
    runtimes_update.update_table({"llama.cpp": str(tmp_path / "repo")})
    assert spans("unmined pre_tokenizer") == [[]]


def test_a_downstreams_own_release_follows_the_shipped_ones(write, judge):
    files = {
        "builds.json": {"format": 1, "history_end": 2, "history_date": "2026-01-01"},
        "releases.json": [{"version": "1.76", "build": 3906}, {"version": "9.0", "build": 9222}],
        "support.json": [{"kind": "pre_tokenizer", "name": "acme", "spans": [[2, None]]}],
    }
    save(paths.updated_tables() / "koboldcpp", files)
    path = write(metadata={"tokenizer.ggml.pre": "acme"})
    assert [judge(path, f"koboldcpp:{version}").verdict for version in ("1.71", "1.76", "9.0")] == [
        "fails",
        "fails",
        "ok",
    ]
    *_, own = load_downstream("koboldcpp", paths.updated_tables(), load_table(None)).releases
    assert own["provisional"]
