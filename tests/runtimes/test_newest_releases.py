"""Runtimes whose data ends early, and those that are known only from reports."""

import json
from datetime import date

import pytest

from ggufcheck.probe import install as lm_studio
from support.results import codes, only

pytestmark = pytest.mark.usefixtures("frozen_table")


def test_a_name_without_a_version_is_not_failed_by_an_old_release(write, judge, recipes):
    path = write(**recipes["qwen35"])
    assert [judge(path, name).verdict for name in ("llamafile", "llamafile:0.9.3")] == ["unknown", "fails"]
    assert "llamafile:0.9.3" in only(judge(path, "llamafile"), "unknown-architecture").message


@pytest.mark.slow
def test_a_fault_that_the_newest_llama_cpp_has_too_still_fails(write, judge, recipes):
    assert judge(write(**recipes["no-output-norm"]), "llamafile").verdict == "fails"


def test_a_name_that_llama_cpp_never_had_may_be_a_later_releases_own(write, judge):
    path = write(metadata={"general.architecture": "acme"})
    assert [judge(path, name).verdict for name in ("ollama", "llama-cpp-python")] == ["unknown", "fails"]


def test_a_passing_verdict_says_how_far_the_data_goes(write, judge):
    assert "Releases after llamafile 0.9.3 (2025-10-31) were not analysed." in (
        judge(write(), "llamafile").unchecked
    )


def test_a_model_card_has_a_row_for_each_runtime(write, run, recipes):
    files = [write(name, **recipes["smollm3"]) for name in ("a.gguf", "b.gguf")]
    card = run(*files, "-r", "b9222", "-r", "llamafile", "-r", "ollama", "--format", "markdown").stdout
    rows = [line.strip("| ").split(" | ")[:4] for line in card.splitlines() if line.startswith("| ")]
    assert rows[1:4] == [
        ["llama.cpp", "b5847", "b9222", "✅ ok"],
        ["llamafile", "none known", "0.9.3", "❔ unknown"],
        ["ollama", "0.11.5", "0.32.15", "✅ ok"],
    ]
    assert ("a.gguf" in card, "b.gguf" in card) == (True, True)


@pytest.mark.parametrize(
    ("today", "architecture", "count"),
    [(date(2026, 12, 8), "acme", 1), (date(2027, 6, 1), "llama", 0), (date(2026, 12, 1), "acme", 0)],
)
def test_an_old_table_is_mentioned_once_where_it_matters(write, run, monkeypatch, today, architecture, count):
    monkeypatch.setattr("ggufcheck.cells.report_builder.today", lambda: today)
    path = write(metadata={"general.architecture": architecture})
    assert run(path, "-r", "latest", "-r", "b9222").stderr.count("runtimes update") == count


@pytest.mark.parametrize(
    ("engine", "verdict"),
    [("1.63.1", "fails"), ("2.0.0", "unknown"), ("2.27.1", "ok"), ("2.40.0", "ok"), ("99.0.0", "unknown")],
)
def test_lm_studios_engines(write, judge, recipes, engine, verdict):
    assert judge(write(**recipes["qwen35"]), f"lm-studio:{engine}").verdict == verdict


def engine_folder(folder, notes, encoding="utf-8"):
    releases = [{"version": version, "releaseNotes": text} for version, text in notes.items()]
    folder.mkdir()
    (folder / "backend-manifest.json").write_text('{"engine": "llama.cpp", "version": "2.27.1"}', encoding)
    (folder / "display-data.json").write_text(json.dumps([["en", {"releaseNotes": releases}]]), encoding)
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "stated"),
    [
        ("- Fixes\n- llama.cpp release b9894 (commit a8cfdbb)", "b9894"),
        ("llama.cpp updated to commit 7bed317", "7bed317"),
        ("Faster", None),
    ],
)
def test_an_engines_release_notes_name_its_build(tmp_path, encoding, text, stated):
    folder = engine_folder(tmp_path / "engine", {"2.0.0": "llama.cpp b8000", "2.27.1": text}, encoding)
    assert lm_studio.stated_build(folder) == stated


@pytest.mark.parametrize(("text", "build"), [("llama.cpp release b9894", 9894), ("Faster", 10099)])
def test_an_engines_folder_without_anything_to_probe(tmp_path, write, judge, text, build):
    folder = engine_folder(tmp_path / "engine", {"2.27.1": text})
    assert judge(write(), str(folder)).runtime.build == build


@pytest.mark.parametrize(
    ("runtime", "case", "effect"),
    [
        ("transformers:5.27.1", "smollm3", "fails"),
        ("transformers:99.0", "smollm3", "unknown"),
        ("vllm", "smollm3", "fails"),
        ("transformers", "qwen3moe", None),
        ("vllm", "gpt-oss", None),
    ],
)
def test_transformers_list_of_architectures(write, judge, recipes, runtime, case, effect):
    assert codes(judge(write(**recipes[case]), runtime)).get("unknown-architecture") == effect


def test_vllm_may_load_any_architecture_with_the_original_configuration(write, judge, recipes):
    assert judge(write(**recipes["smollm3"]), "vllm", "--hf-config-path", "o/r").verdict == "unknown"
