"""What -hf and -hfd load. The expected files follow from `common_download_get_hf_plan` and its callers."""

import json
from pathlib import Path

import pytest

from ggufcheck.errors import InputError
from ggufcheck.sources import choose, local
from ggufcheck.sources.references import DownloadRules, HubRef
from ggufcheck.table.capabilities import Capabilities
from support.facts import TABLE

BAD = {"general.architecture": "nosucharch"}
SIDE = "m-Q4_K_M.gguf dflash-m-Q8_0.gguf dspark-m-Q8_0.gguf eagle3-m-Q8_0.gguf"
MTP = "m-Q4_K_M.gguf mtp-m-Q4_0.gguf mtp-m-Q4_K_M.gguf"


def selected(build, files, tag="latest", draft_types=None):
    rules = DownloadRules.of(Capabilities(TABLE.timeline, build))
    ref = HubRef("o/r", tag=tag, as_llama_cpp=True, download_rules=rules, draft_types=draft_types)
    (file,) = choose.select_in_repo(ref, files.split(), lambda path: local.file(Path(path))).files
    return file


@pytest.mark.parametrize(
    ("build", "files", "types", "draft"),
    [
        (12651, SIDE, (), "dspark-m-Q8_0.gguf"),
        (10200, SIDE, (), "dflash-m-Q8_0.gguf"),
        (10090, SIDE, (), "m-Q4_K_M.gguf"),
        (10090, SIDE, ("draft-eagle3",), "eagle3-m-Q8_0.gguf"),
        (12651, SIDE, ("draft-simple",), "m-Q4_K_M.gguf"),
        (12651, "dflash-m-Q8_0.gguf", ("draft-dflash2",), "dflash-m-Q8_0.gguf"),
        (9222, MTP, ("draft-mtp",), "m-Q4_K_M.gguf"),
    ],
)
def test_the_file_of_a_draft_repo(build, files, types, draft):
    assert selected(build, files, draft_types=types).name == draft


@pytest.mark.parametrize(("build", "draft"), [(10147, "mtp-m-Q4_0.gguf"), (10148, "mtp-m-Q4_K_M.gguf")])
def test_a_side_file_with_the_very_tag_wins(build, draft):
    assert [file.name for file in selected(build, MTP, "Q4_K_M").side_drafts] == [draft]


@pytest.mark.parametrize(("build", "files"), [(10147, "dflash-m-Q8_0.gguf"), (12651, "m-Q4_K_M.GGUF")])
def test_a_repo_in_which_the_build_finds_nothing(build, files):
    with pytest.raises(InputError, match="no file that this build would take"):
        selected(build, files, draft_types=("draft-dflash",))


@pytest.fixture
def verdict(run):
    def verdict(flags):
        done = run("run", "--dry-run", "--json", "-r", "b12651", "--", "llama-server", *flags.split())
        (result,) = json.loads(done.stdout)["results"]
        return result["verdict"], " ".join(finding["message"] for finding in result["findings"])

    return verdict


@pytest.mark.parametrize("flags", ["-hf o/side --spec-type draft-dflash", "-hf o/r -hfd o/side"])
def test_the_side_file_is_checked(hub, write, verdict, flags):
    write("hub/o/r/m-Q4_K_M.gguf")
    write("hub/o/side/m-Q4_K_M.gguf")
    write("hub/o/side/dflash-m-Q8_0.gguf", metadata=BAD)
    hub()
    outcome, messages = verdict(flags)
    assert outcome == "fails"
    assert "dflash-m-Q8_0.gguf" in messages


@pytest.fixture
def cached(write, tmp_path):
    write(f"HF_HOME/hub/models--o--cached/snapshots/{'a' * 40}/m-Q4_K_M.gguf", metadata=BAD)
    (refs := tmp_path / "HF_HOME/hub/models--o--cached/refs").mkdir()
    (refs / "main").write_text("a" * 40)


def test_offline_the_download_cache_is_read(cached, verdict, run):
    assert verdict("-hf o/cached --offline")[0] == "fails"
    assert run("hf:o/cached:Q4_K_M", "--offline", "-r", "b12651").exit_code == 1
    assert run("hf:o/cached:Q8_0", "--offline", "-r", "b12651").exit_code == 2


def test_it_is_also_read_when_the_hub_fails(cached, verdict, monkeypatch):
    def fail(*_):
        raise InputError("network", "The hub is down.")

    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setattr("ggufcheck.sources.hub.from_hub", fail)
    assert verdict("-hf o/cached")[0] == "fails"


@pytest.fixture
def swap(run, tmp_path):
    def swap(flags, build="b12651"):
        entry = {"cmd": f"llama-server --port ${{PORT}} {flags}"}
        (file := tmp_path / "config.yaml").write_text(json.dumps({"models": {"a": entry}}))
        return run(file, "-r", build).exit_code

    return swap


def test_config_ini_applies_to_launch_files_and_may_name_the_model(
    write, swap, verdict, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    model = write()
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text(f"[*]\ncache-type-k = q9_9\nmodel = {model}\n")
    assert (swap(f"-m {model}"), swap(f"-m {model}", "b9222")) == (1, 0)
    assert "q9_9" in verdict("-c 512")[1]


def test_a_launch_files_hf_asks_the_model_endpoint(hub, write, swap, monkeypatch):
    write("hub/o/r/m-Q4_K_M.gguf")
    url = hub()
    monkeypatch.setenv("MODEL_ENDPOINT", f"{url}/")
    monkeypatch.setenv("HF_ENDPOINT", f"{url}/elsewhere")
    assert swap("-hf o/r") == 0
