"""Each downstream's reader, on a small made-up repository beside a made-up llama.cpp."""

import io
import json
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from ggufcheck.mining import SOURCES
from ggufcheck.mining.downstreams import readers
from ggufcheck.mining.downstreams.base import MinedRelease
from ggufcheck.mining.downstreams.update import differences_from_upstream
from ggufcheck.runtimes import update as runtimes_update
from ggufcheck.table.builds import date_of
from ggufcheck.table.current import load_downstream, load_table
from ggufcheck.table.directory import DataDirectory
from ggufcheck.table.downstream import ABSENT
from ggufcheck.util import files as paths
from support import go_model
from support.runtime_tree import PLAIN, commit, git, write_tree

pytestmark = pytest.mark.slow

ONE = {"alpha": PLAIN}
TWO = {**ONE, "beta": PLAIN}
FORKED = {**ONE, "own": PLAIN}


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """The commit ids of builds 1 and 2. Their table is the shipped one, and no downstream has a release."""
    shipped = tmp_path / "shipped"
    ids = []
    for loaders in (ONE, TWO):
        commit(tmp_path / "upstream", loaders)
        ids.append(git(tmp_path / "upstream", "rev-parse", "HEAD").strip())
    runtimes_update.update_table({"llama.cpp": str(tmp_path / "upstream")}, output=shipped, rebuild=True)
    (shipped / "llama.cpp/reported.json").write_text("[]")
    for name in SOURCES:
        (shipped / name).mkdir()
        (shipped / name / "builds.json").write_text('{"history_date": "2020-01-01"}')
        for file in ("releases.json", "support.json"):
            (shipped / name / file).write_text("[]")
    monkeypatch.setattr(DataDirectory, "shipped", lambda name: DataDirectory(shipped / name))
    return ids


@pytest.fixture
def read(tmp_path):
    def read(name):
        sources = {"llama.cpp": str(tmp_path / "upstream"), name: str(tmp_path / "own")}
        assert not runtimes_update.update_table(sources).errors
        return load_downstream(name, paths.updated_tables(), load_table(paths.updated_tables()))

    return read


@pytest.fixture
def release(tmp_path):
    """Commit files and submodules to the downstream's repository."""

    def release(tag, files=(), submodules=()):
        repo = tmp_path / "own"
        for name, text in dict(files).items():
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).write_text(text)
        commit(repo)
        for path, commit_id in dict(submodules).items():
            git(repo, "rm", "-r", "--ignore-unmatch", path)
            git(repo, "update-index", "--add", "--cacheinfo", f"160000,{commit_id},{path}")
            git(repo, "commit", "--message", "pin")
        if tag:
            git(repo, "tag", tag)

    return release


def builds(downstream):
    return {release["version"]: release["build"] for release in downstream.releases}


def architectures(downstream):
    timeline = downstream.timeline
    return [
        sorted(timeline.features_at("architecture", position).features) for position in timeline.snapshots
    ]


def fork_at(tmp_path, commit_id):
    git(tmp_path, "clone", "upstream", "own")
    git(tmp_path / "own", "reset", "--hard", commit_id)
    return tmp_path / "own"


def test_llama_cpp_python(upstream, release, read):
    release("v0.9.0", submodules={"vendor/llama.cpp": upstream[0]})
    release("v0.10.0", submodules={"vendor/llama.cpp": upstream[1]})
    release("v0.10.0-cu121")
    binding = read("llama-cpp-python")
    assert (builds(binding), architectures(binding)) == (
        {"0.9.0": 1, "0.10.0": 2},
        [["alpha"], ["alpha", "beta"]],
    )


def test_docker_model_runner_prefers_its_images_build(upstream, release, read):
    submodule = {"llamacpp/native/vendor/llama.cpp": upstream[0]}
    release("v1.0.0", submodules=submodule)
    release("v1.1.0", {".versions": "GO_VERSION=1\nLLAMA_SERVER_VERSION=b2\n"}, submodule)
    assert read("docker-model-runner").releases == [
        {"version": "1.0.0", "build": 1},
        {"version": "1.1.0", "build": 2, "note": "Built from source, it has b1 instead."},
    ]


def test_lemonade_takes_vulkans_build(upstream, release, read):
    release("v8.0.0", {"src/lemonade/tools/llamacpp/utils.py": 'LLAMA_VERSION_VULKAN = "b1"'})
    backends = {"llamacpp": {"cpu": "b1", "rocm": "b1100", "vulkan": "b2"}}
    release("v9.0.0", {"src/cpp/resources/backend_versions.json": json.dumps(backends)})
    lemonade = read("lemonade")
    assert builds(lemonade) == {"8.0.0": 1, "9.0.0": 2}
    assert lemonade.releases[1]["note"].endswith("; cpu has b1.")


def test_node_llama_cpp_reads_each_package(upstream, read, monkeypatch):
    def get(url, **options):
        content = json.dumps({"release": url}).encode()
        member = tarfile.TarInfo("package/llama/binariesGithubRelease.json")
        member.size = len(content)
        package = io.BytesIO()
        with tarfile.open(fileobj=package, mode="w:gz") as archive:
            archive.addfile(member, io.BytesIO(content))
        package.seek(0)
        return nullcontext(SimpleNamespace(raw=package))

    monkeypatch.setattr(readers, "_node_tarballs", lambda: {"3.10.0": "b2", "3.9.0": "b1"})
    monkeypatch.setattr("requests.get", get)
    assert list(builds(read("node-llama-cpp")).items()) == [("3.9.0", 1), ("3.10.0", 2)]


def test_llamafile_as_a_copy_and_as_a_submodule(upstream, release, read, tmp_path):
    write_tree(tmp_path / "own/llama.cpp", FORKED)
    release("0.9.0", {"llama.cpp/README.llamafile": f"ORIGIN\n  {upstream[0]}\n"})
    release("0.10.0", submodules={"llama.cpp": upstream[1]})
    llamafile = read("llamafile")
    assert (builds(llamafile), architectures(llamafile)) == (
        {"0.9.0": 1, "0.10.0": 2},
        [["alpha", "own"], ["alpha", "beta"]],
    )


def test_a_diverged_fork_has_a_release_for_each_commit(upstream, read, tmp_path):
    fork = fork_at(tmp_path, upstream[0])
    for loaders in (FORKED, None, {"own": PLAIN}):
        commit(fork, loaders)
    downstream = read("ik_llama.cpp")
    assert architectures(downstream) == [["alpha", "own"], ["alpha", "own"], ["own"]]
    assert git(fork, "rev-parse", "HEAD").startswith(downstream.releases[-1]["version"])


def test_koboldcpp_without_tags_is_approximate_until_they_come(upstream, release, read, tmp_path):
    fork = fork_at(tmp_path, upstream[0])
    release("v1.9", {"koboldcpp.py": 'KcppVersion = "1.9"\n'})
    release(None, {"koboldcpp.py": 'KcppVersion = "1.10"\n'})
    raised = git(fork, "rev-parse", "HEAD").strip()
    git(fork, "merge", "--no-edit", upstream[1])
    write_tree(fork, FORKED)
    release(None, {"koboldcpp.py": 'KcppVersion = "1.11"\n'})
    kobold = read("koboldcpp")
    assert kobold.releases == [
        {"version": "1.9", "build": 1},
        {"version": "1.10", "build": 2, "approximate": True},
        {"version": "1.11", "build": 2, "approximate": True},
    ]
    assert architectures(kobold) == [["alpha"], ["alpha", "beta"], ["alpha", "own"]]
    git(fork, "tag", "v1.10", raised)
    assert read("koboldcpp").releases[1] == {"version": "1.10", "build": 1}


def test_ollama_as_a_submodule_and_as_a_copy_beside_its_engine(upstream, release, read, tmp_path):
    release("v0.1.0", submodules={"llm/llama.cpp": upstream[0]})
    write_tree(tmp_path / "own/llama/llama.cpp", FORKED)
    release("v0.6.0", {"Makefile.sync": f"FETCH_HEAD={upstream[1]}\n", **go_model.sources()})
    ollama = read("ollama")
    assert (builds(ollama), architectures(ollama)) == (
        {"0.1.0": 1, "0.6.0": 2},
        [["alpha"], ["alpha", "own"]],
    )
    assert ollama.timeline.spans("engine/acme", "text") == [(2, None)]


def test_a_release_whose_pin_was_past_the_table_is_mined_again(upstream, release, read, tmp_path):
    release("v0.1.0", {"LLAMA_CPP_VERSION": "b2\n"})
    scratch = tmp_path / "scratch"
    commit(scratch, TWO)
    write_tree(scratch, {**TWO, "patched": PLAIN})
    release("v0.2.0", {"LLAMA_CPP_VERSION": "b3\n", "llama/compat/models/a.patch": git(scratch, "diff")})
    assert read("ollama").releases[-1]["provisional"]
    commit(tmp_path / "upstream")
    ollama = read("ollama")
    assert ollama.releases[-1] == {"version": "0.2.0", "build": 3}
    assert architectures(ollama)[-1] == ["alpha", "beta", "patched"]


def test_a_copy_borrows_what_it_has_no_files_for_and_has_none_of_the_servers_flags(upstream, tmp_path):
    folder = tmp_path / "shipped/llama.cpp"
    for kind in ("arguments/server", "absent/one", "partial/one", "partial/two"):
        (folder / kind).parent.mkdir(exist_ok=True)
        (folder / f"{kind}.json").write_text('[{"name": "x", "spans": [[1, null]]}]')
    features = {"partial/one": {"y": True}}
    found = differences_from_upstream(MinedRelease(version="1", build=1, features=features), load_table(None))
    assert found["partial/one"] == {"x": ABSENT, "y": True}
    assert found["unmined"].keys() >= {"absent", "partial/two"}
    assert found.keys().isdisjoint({"arguments/server", "absent/one", "partial/two"})


def test_a_readers_crash_stops_no_other_runtime(upstream, release, tmp_path, run, monkeypatch):
    monkeypatch.setitem(SOURCES, "lemonade", lambda repo: {}["key"])
    release("v1.0.0", submodules={"vendor/llama.cpp": upstream[0]})
    own = tmp_path / "own"
    done = run("runtimes", "update", f"lemonade={own}", f"llama-cpp-python={own}")
    assert (done.exit_code, done.stderr.count("\n"), "KeyError" in done.stderr) == (2, 1, True)
    assert "llama-cpp-python: 1 versions" in done.stdout


def test_a_url_works_whatever_gits_default_branch_is(upstream, release, tmp_path, run, monkeypatch):
    (tmp_path / "gitconfig").write_text("[init]\ndefaultBranch = main\n[uploadpack]\nallowFilter = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    release("v1.0.0", submodules={"vendor/llama.cpp": upstream[0]})
    done = run("runtimes", "update", f"llama-cpp-python={(tmp_path / 'own').as_uri()}")
    assert (done.exit_code, done.stderr) == (0, "")


def test_the_summary_lists_what_began_and_what_ended(upstream, tmp_path, run, monkeypatch):
    monkeypatch.setattr(runtimes_update, "downstream_names", list)
    commit(tmp_path / "upstream", FORKED)
    write_tree(tmp_path / "trees/b9", {**FORKED, "later": PLAIN})
    summary = tmp_path / "summary.md"
    run("runtimes", "update", tmp_path / "upstream", "--snapshot", tmp_path / "trees", "--summary", summary)
    assert summary.read_text().splitlines()[-2:] == [
        "- Began, architecture: `later` (b9) and `own` (b3)",
        "- Ended, architecture: `beta` (b3)",
    ]


def test_an_update_of_the_shipped_data_keeps_the_files_that_are_kept_by_hand(upstream, tmp_path):
    folder = tmp_path / "shipped"
    (folder / "llama.cpp/profile.json").write_text("{}")
    assert not runtimes_update.update_table({"llama.cpp": str(tmp_path / "upstream")}, output=folder).errors
    assert {"profile.json", "reported.json"} <= {file.name for file in (folder / "llama.cpp").iterdir()}


def test_a_fork_says_that_it_needs_the_sources_of_llama_cpp_too(upstream, tmp_path, run):
    commit(tmp_path / "own", FORKED)
    done = run("runtimes", "update", f"ik_llama.cpp={tmp_path / 'own'}", f"llama.cpp={tmp_path / 'absent'}")
    assert "need llama.cpp's sources too" in done.stderr


def test_a_mined_build_has_the_date_of_its_commit(upstream, tmp_path, monkeypatch):
    commit(tmp_path / "upstream", FORKED)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2031-02-03T04:05:06Z")
    git(tmp_path / "upstream", "commit", "--amend", "--no-edit")
    assert not runtimes_update.update_table({"llama.cpp": str(tmp_path / "upstream")}).errors
    table = load_table(paths.updated_tables())
    assert date_of(2, table) != date_of(3, table) == "2031-02-03"
