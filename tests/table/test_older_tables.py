"""A table that a user updated with an earlier release still serves, and an update completes it."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from ggufcheck.migrations import tables as migration
from ggufcheck.results import Finding
from ggufcheck.rules.base import Unchecked
from ggufcheck.rules.doubt import doubting_unmined
from ggufcheck.runtimes import update as runtimes_update
from ggufcheck.table.capabilities import Capabilities, Timeline
from ggufcheck.table.current import load_downstream, load_table
from ggufcheck.table.directory import FORMAT, DataDirectory
from ggufcheck.util import files as paths
from support import CASES
from support.results import codes
from support.runtime_tree import PLAIN, commit, write_tree

pytestmark = pytest.mark.slow

TABLES = CASES / "tables"
OWN_BUILD = "b90000"
ONE, TWO = {"alpha": PLAIN}, {"alpha": PLAIN, "beta": PLAIN}


@pytest.fixture
def migrated_once(tmp_path_factory, monkeypatch):
    """Tests of the same stored table share its migration, which takes a second or two."""
    monkeypatch.setattr(migration, "_places", lambda: [tmp_path_factory.getbasetemp() / "migrated"])


@pytest.fixture
def format1(frozen_table, migrated_once):
    shutil.copytree(TABLES / "format1", paths.updated_tables())


@pytest.fixture
def format2(frozen_table, migrated_once):
    shutil.copytree(TABLES / "format2", paths.updated_tables())


@pytest.fixture(params=["format1", "format2"])
def older(request):
    request.getfixturevalue(request.param)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def test_its_own_build_has_its_own_names(older, write, judge):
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
def test_a_plain_launch_still_fails_there(older, write, judge, recipes, case, code):
    assert codes(judge(write(**recipes[case]), OWN_BUILD))[code] == "fails"


def test_flags_are_certain_only_where_the_shipped_table_has_them(format1, write, judge):
    assert [judge(write(), name, "--draft-max", "4").verdict for name in ("b12651", OWN_BUILD)] == [
        "fails",
        "unknown",
    ]
    passing = judge(write(), OWN_BUILD, "--threads", "4")
    assert passing.verdict == "ok"
    assert any("as in another build" in reason for reason in passing.unchecked)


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


def test_a_forks_own_release_follows_the_shipped_ones(older, write, judge):
    path = write(metadata={"tokenizer.ggml.pre": "acme"})
    verdicts = [judge(path, f"koboldcpp:{version}").verdict for version in ("1.71", "1.76", "9.0")]
    assert verdicts == ["fails", "fails", "ok"]


@pytest.mark.parametrize(("table", "mined_again"), [("format1", True), ("format2", False)])
def test_only_a_release_that_lacks_facts_is_mined_again(request, table, mined_again):
    request.getfixturevalue(table)
    *_, shipped, own = load_downstream("koboldcpp", paths.updated_tables(), load_table(None)).releases
    assert ("provisional" in shipped, "provisional" in own) == (False, mined_again)


def test_a_model_of_ollamas_engine_is_still_judged(format2, write, judge):
    """The model is that of support/go_model.py, which uses `ffn_up` and not `attn_q`."""

    def verdict(missing):
        path = write(metadata={"general.architecture": "acme"}, tensors={missing: None})
        return judge(path, "ollama:9.0.0").verdict

    assert (verdict("blk.0.attn_q.weight"), verdict("blk.1.ffn_up.weight")) == ("ok", "fails")


@pytest.mark.parametrize(("mapping", "verdict"), [([-1, 1], "ok"), ([-1, 2], "fails")])
def test_a_deepstack_mapping_is_judged_on_its_own_build(format2, write, judge, mapping, verdict):
    """These are the verdicts of b12651's server, in cases/graphs.json."""
    metadata = {
        "general.architecture": "granite",
        "granite.logit_scale": 8.0,
        "granite.deepstack_mapping": {"type": "i32", "value": mapping},
    }
    assert judge(write(metadata=metadata), OWN_BUILD).verdict == verdict
    layout = load_table(paths.updated_tables()).timeline.features_at("layout/granite", 90000).features
    assert "unknown" not in layout["define n_deepstack_layers"]


def test_a_table_that_covers_the_shipped_one_is_only_converted():
    own = paths.updated_tables() / "llamafile"
    shutil.copytree(DataDirectory.shipped("llamafile").path, own)
    before = DataDirectory(own)
    releases = [*before.json("releases.json"), {"version": "99.0", "build": 9222}]
    save(own, {"releases.json": releases, "builds.json": before.json("builds.json") | {"format": 2}})
    after = load_downstream("llamafile", paths.updated_tables(), load_table(None)).folder
    assert (after.format, after.files()) == (FORMAT, before.files())
    changed = [name for name in before.files() if after.json(name) != before.json(name)]
    assert changed == ["builds.json"]


def test_a_table_of_this_format_is_joined_with_a_later_shipped_one():
    own = paths.updated_tables() / "koboldcpp"
    shutil.copytree(TABLES / "format2/koboldcpp", own)
    save(own, {"builds.json": DataDirectory(own).json("builds.json") | {"format": FORMAT}})
    assert own_versions()[-1] == "9.0"
    assert "1.76" in own_versions()


@pytest.fixture
def fork():
    """One small table, for the tests of how a migration is stored."""
    shutil.copytree(TABLES / "format1/koboldcpp", paths.updated_tables() / "koboldcpp")


def own_versions():
    return list(load_downstream("koboldcpp", paths.updated_tables(), load_table(None)).positions)


def migrated_folders():
    return list(paths.updated_tables().parent.glob("migrated-tables/koboldcpp/*"))


def command(*lines):
    """A process that runs some lines, and then lists the releases of KoboldCpp."""
    code = "\n".join([*lines, "from ggufcheck.commands import main", "main()"])
    return [sys.executable, "-c", code, "runtimes", "list", "koboldcpp", "--json"]


def test_it_is_migrated_once_and_the_original_stays(fork, monkeypatch):
    stored = contents(paths.updated_tables())
    versions = own_versions()
    monkeypatch.delattr(migration, "convert")
    assert own_versions() == versions
    assert (contents(paths.updated_tables()), len(migrated_folders())) == (stored, 1)


def test_it_is_migrated_again_when_an_earlier_release_has_updated_it(fork):
    own_versions()
    (earlier,) = migrated_folders()
    os.utime(earlier, (0, 0))
    save(paths.updated_tables(), {"koboldcpp/releases.json": [{"version": "10.0", "build": 10587}]})
    assert own_versions()[-1] == "10.0"
    assert not earlier.exists()


@pytest.mark.parametrize("step", ["formats.write_builds", "join", "_flush"])
def test_a_process_that_dies_while_migrating_loses_nothing(fork, step):
    stored = contents(paths.updated_tables())
    die = ("import os", "from ggufcheck.migrations import tables", f"tables.{step} = lambda *_: os._exit(9)")
    assert subprocess.run(command(*die)).returncode == 9
    assert (own_versions()[-1], contents(paths.updated_tables())) == ("9.0", stored)


def test_another_process_may_finish_the_migration_first(fork, monkeypatch):
    outputs = []
    monkeypatch.setattr(migration, "_flush", lambda _: outputs.append(subprocess.check_output(command())))
    assert own_versions()[-1] == "9.0"
    (output,) = outputs
    assert (b'"9.0"' in output, len(migrated_folders())) == (True, 1)


@pytest.mark.parametrize("has_cache", [True, False])
def test_it_opens_where_nothing_can_be_written(fork, has_cache, write, judge):
    """Files stand where the folders would be made, since no mode stops root from writing."""
    paths.updated_tables().with_name("migrated-tables").touch()
    if not has_cache:
        paths.cache_folder().parent.touch()
    path = write(metadata={"tokenizer.ggml.pre": "acme"})
    assert [judge(path, f"koboldcpp:{version}").verdict for version in ("1.76", "9.0")] == ["fails", "ok"]


def test_a_damaged_table_is_named_and_left_alone(fork, run):
    own = paths.updated_tables() / "koboldcpp"
    save(own, {"support.json": [{"kind": "pre_tokenizer", "name": "acme"}]})
    stored = contents(own)
    done = run("runtimes", "list", "koboldcpp")
    assert (done.exit_code, str(own) in done.stderr) == (2, True)
    assert (contents(own), migrated_folders()) == (stored, [])


def test_a_fork_that_an_earlier_release_registered_still_serves(run):
    """Both earlier releases kept a copy of its sources, and wrote this entry."""
    copy = write_tree(paths.registry_file().with_name("forks") / "mine", TWO)
    save(copy.parent.parent, {"runtimes.json": {"mine": {"path": str(copy), "url": "file:///gone"}}})
    assert "alpha, beta" in run("runtimes", "show", "mine").stdout
