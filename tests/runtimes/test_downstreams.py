import json

import pytest

from ggufcheck.mining import SOURCES
from ggufcheck.runtimes import update as runtimes_update
from ggufcheck.table import profiles
from ggufcheck.table.profiles import all_profiles, downstream_names
from ggufcheck.util import files as paths
from ggufcheck.util.files import data_folder, read_knowledge
from support import make_inputs, ollama_models, ollama_store
from support.facts import TABLE
from support.results import codes, only
from support.runtime_tree import commit, git


@pytest.mark.parametrize(
    ("name", "version", "build"),
    [
        ("ollama:0.12.8", "0.12.8", 6752),
        ("ollama version is 0.12.8", "0.12.8", 6752),
        ("llama_cpp_python==0.3.38", "0.3.38", 12651),
        ("node-llama-cpp@3.22.3", "3.22.3", 12110),
        ("KoboldCpp:v1.76", "1.76", 3906),
        (
            "ik_llama.cpp:ab7f694b",
            "8db70379a",
            None,
        ),  # the id that it had before the fork rewrote its history
    ],
)
def test_spellings(write, judge, name, version, build):
    runtime = judge(write(), name).runtime
    assert (runtime.version, runtime.build) == (version, build)


def test_all_gives_a_row_for_each_runtime(write, run):
    results = json.loads(run(write(), "-r", "all", "--json").stdout)["results"]
    verdicts = {result["runtime"]["name"]: result["verdict"] for result in results}
    assert list(verdicts) == ["llama.cpp", *downstream_names()]
    assert verdicts == {**dict.fromkeys(verdicts, "ok"), "ik_llama.cpp": "unknown"}  # its loader is not mined
    assert run(write(), "-r", "all").stdout.count("  ok") == len(results) - 1


def test_a_loader_that_is_not_modelled_is_not_said_to_refuse(write, judge, recipes):
    (finding,) = judge(write(**recipes["qwen35"]), "ik_llama.cpp").findings
    assert finding.code == "not-modelled"
    assert "--runtime PATH/TO/llama-server" in finding.fix


def test_the_fix_names_a_release_of_the_users_runtime(frozen_table, write, judge, recipes):
    result = judge(write(**recipes["llama-rope-freqs"]), "ollama:0.3.0")
    assert only(result, "unused-tensor").fix.startswith("Update to ollama:0.3.1 or later")
    assert result.loads_on_releases == "ollama:0.3.1 and later"
    assert (
        "llama.cpp loads the file as it is"
        in judge(write(**recipes["smollm3"]), "llamafile:0.9.3").findings[0].fix
    )


def test_ollamas_own_engine_and_its_fallback(write, judge):
    path = write(**ollama_models.MODELS["qwen3vl"])
    assert judge(path, "ollama:0.12.8").verdict == "ok"
    assert "unknown-architecture" in codes(
        judge(path, "ollama:0.12.8", mmproj=write("p.gguf", None, metadata={"general.architecture": "clip"}))
    )


def test_an_architecture_that_only_ollama_translates(write, judge):
    path = write(**ollama_models.MODELS["gptoss"])
    assert [judge(path, name).verdict for name in ("ollama:0.32.15", "b10488")] == ["ok", "fails"]


def test_ollama_takes_shards_only_by_joining_them(tmp_path, judge):
    path = tmp_path / make_inputs.Inputs(tmp_path).put_shards("set", make_inputs.shards())
    assert [codes(judge(path, f"ollama:{v}"))["sharded-unsupported"] for v in ("0.24.0", "0.30.5")] == [
        "fails",
        "warns",
    ]


def test_a_forks_own_tensor_type(write, judge):
    path = write(tensors={"blk.0.ffn_up.weight": 139})
    assert [judge(path, name).verdict for name in ("ik_llama.cpp", "latest")] == ["unknown", "fails"]


def test_an_approximate_release_point_is_said(write, judge):
    folder = paths.updated_tables() / "koboldcpp"
    folder.mkdir(parents=True)
    (folder / "builds.json").write_text('{"format": 2, "history_end": 1, "history_date": "2026-01-01"}')
    (folder / "releases.json").write_text('[{"version": "9.0", "build": 9222, "approximate": true}]')
    (folder / "support.json").write_text("[]")
    unchecked = [" ".join(judge(write(), f"koboldcpp:{version}").unchecked) for version in ("1.76", "9.0")]
    assert ["approximate" in text for text in unchecked] == [False, True]


def test_a_release_newer_than_the_table(write, judge):
    result = judge(write(metadata={"general.architecture": "acme"}), "ollama:99.0.0")
    assert codes(result) == {"unknown-architecture": "unknown", "table-older-than-build": "note"}
    assert "runtimes update" in result.findings[-1].fix


@pytest.mark.parametrize("name", ["lmstudio:0.3.20", "Jan", "unsloth-studio:1.0", "vllm:0.19.0"])
def test_where_the_version_does_not_decide_it(write, judge, name):
    assert codes(judge(write(), name)) == {"unknown-runtime": "unknown"}


def test_vllms_plugin_lists_its_tensor_types(write, judge):
    assert only(
        judge(write(tensors={"blk.0.ffn_up.weight": "tq1_0"}), "vllm"), "unknown-tensor-type"
    ).subjects == ("TQ1_0",)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("olama:0.5.7", "mean ollama"),
        ("ollama:0.12.99", "mean ollama:0.12.9"),
        ("ik_llama.cpp:0123456", "no commit"),
    ],
)
def test_mistakes(write, run, name, said):
    done = run(write(), "-r", name)
    assert (done.exit_code, said in done.stderr) == (2, True)


def test_a_model_in_ollamas_store_needs_no_network(write, judge, tmp_path):
    ollama_store.add(tmp_path / "OLLAMA_MODELS", "tiny", model=write())
    assert judge("ollama:tiny", "ollama:0.24.0").model.ref == "ollama:tiny:latest"


def test_an_update_adds_a_release_and_a_failed_one_stops_no_other(tmp_path, write, judge):
    commit(repo := tmp_path / "binding")
    git(
        repo,
        "update-index",
        "--add",
        "--cacheinfo",
        f"160000,{TABLE.commits[5648].ljust(40, '1')},vendor/llama.cpp",
    )
    git(repo, "commit", "--message", "pin")
    git(repo, "tag", "v9.0.0")
    done, errors = runtimes_update.update_table(
        {"koboldcpp": str(tmp_path / "absent"), "llama-cpp-python": str(repo)}
    )
    assert ([runtime["name"] for runtime in done], [error.ref for error in errors]) == (
        ["llama-cpp-python"],
        ["koboldcpp"],
    )
    assert [
        judge(write(), f"llama-cpp-python:{version}").runtime.build for version in ("9.0.0", "0.3.38")
    ] == [5649, 12651]


def test_each_mined_runtime_has_a_profile_a_reader_and_a_table():
    with_source = {name for name, profile in all_profiles().items() if profile.source} - {"llama.cpp"}
    with_table = {file.parent.name for file in data_folder().glob("*/releases.json")}
    assert set(downstream_names()) == with_source == with_table == set(SOURCES)


def test_a_plain_check_reads_only_llama_cpps_profile(write, judge, monkeypatch):
    read = []
    monkeypatch.setattr(profiles, "read_knowledge", lambda name: read.append(name) or read_knowledge(name))
    profiles.profile_of.cache_clear()
    profiles.all_profiles.cache_clear()
    for runtime in ("latest", "b9222"):
        judge(write(), runtime)
    assert set(read) <= {"llama.cpp/profile.json"}
