"""What an upgrade changes. b8606 has --draft-max, which b9222 has removed; b5649 has no loader for NEW."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

import ggufcheck
from ggufcheck import Comparison, Finding, Report

NEW = {"general.architecture": "smollm3"}
CONFIG = """
models:
  chat: {cmd: llama-server -m old.gguf, proxy: localhost}
  coder: {cmd: llama-server -m old.gguf -c 512 --draft-max 16, proxy: localhost}
  recent: {cmd: llama-server -m new.gguf, proxy: localhost}
  alien: {cmd: llama-server -m alien.gguf, proxy: localhost}
"""
COMPOSE = """
services:
  chat:
    image: ghcr.io/ggml-org/llama.cpp:server-vulkan-b8606
    command: -m /m/old.gguf --draft-max 16
    volumes: [".:/m"]
  other: {image: "ollama/ollama:0.12.8", command: run some-model}
"""


@pytest.fixture
def save(write, tmp_path):
    write("old.gguf"), write("new.gguf", metadata=NEW)
    write("alien.gguf", metadata={"general.architecture": "acme"})

    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def changes(report):
    return [(item.after.entry or item.after.model.files[0], item.change) for item in report.comparisons]


def test_each_entry_is_compared(save):
    report = ggufcheck.check(save("config.yaml", CONFIG), "b5649", upgrade_to="b9222")
    assert changes(report) == [
        ("chat", "unchanged"),
        ("coder", "breaks"),
        ("recent", "starts-to-work"),
        ("alien", "unchanged"),
    ]
    assert [result.runtime_name for result in report.results] == ["b5649", "b9222"] * 4
    assert report.comparisons[1].after.working_flags == ("-c", "512", "--spec-draft-n-max", "16")


def test_the_text_shows_only_what_changes(save, run):
    done = run(save("config.yaml", CONFIG), "-r", "b5649", "--upgrade-to", "b9222")
    assert done.exit_code == 1
    assert "works with: -c 512 --spec-draft-n-max 16" in done.stdout
    assert "Unchanged: 2 of 4 (1 ok, 1 failing on both), from b5649 to b9222." in done.stdout
    assert ("chat" in done.stdout, "alien" in done.stdout) == (False, False)


def test_a_lone_launch_that_breaks_shows_every_reason(write, run):
    text = run(write(), "-r", "b5649", "--upgrade-to", "b9222", "--", "-fa", "--draft-max", "8").stdout
    assert "- This build's -fa takes a value." in text
    assert "--draft-max." in text


def test_a_folder_in_which_nothing_breaks_passes_though_a_model_fails(save, run, tmp_path):
    done = run(tmp_path, "-r", "b5649", "--upgrade-to", "b9222", "--json")
    body = json.loads(done.stdout)
    (change,) = body["upgrade"]["changes"]
    verdicts = [body["results"][change[side]]["verdict"] for side in ("before", "after")]
    assert (done.exit_code, change["change"], verdicts) == (0, "starts-to-work", ["fails", "ok"])
    assert body["upgrade"]["counts"]["unchanged"] == 2


def test_the_other_formats_blame_only_what_breaks(save, run):
    def output(name):
        return run(save("c.yaml", CONFIG), "-r", "b5649", "--upgrade-to", "b9222", "--format", name).stdout

    failed = ElementTree.fromstring(output("junit")).findall(".//testcase[failure]")
    assert [case.get("classname") for case in failed] == ["coder"]
    assert output("github").count("::error") == 1
    rows = csv.DictReader(io.StringIO(output("csv")))
    assert [(row["entry"], row["change"]) for row in rows][1] == ("coder", "breaks")
    assert ("coder" in output("markdown"), "alien" in output("markdown")) == (True, False)
    assert "b5649" in output("html")


def test_an_image_gives_the_present_runtime_and_back_end_and_ollama_is_left_alone(save):
    report = ggufcheck.check(save("compose.yaml", COMPOSE), upgrade_to="b9222")
    assert changes(report) == [("chat", "breaks")]
    assert [(result.runtime_name, result.backend) for result in report.results] == [
        ("b8606", "vulkan"),
        ("b9222", "vulkan"),
    ]
    assert "skipped other, not run by llama.cpp." in report.warnings[0]


@pytest.mark.parametrize(
    ("new", "backend"), [("b9222", "cuda"), ("llama-b9222-bin-win-vulkan-x64.zip", "vulkan")]
)
def test_a_models_back_end_stays_unless_the_new_runtime_tells_another(write, new, backend):
    report = ggufcheck.check(write(), "ghcr.io/ggml-org/llama.cpp:server-cuda-b8606", upgrade_to=new)
    assert [result.backend for result in report.results] == ["cuda", backend]


def test_a_modelfile_moves_to_llama_cpp_only_from_a_named_runtime(save):
    modelfile = save("Modelfile", "FROM old.gguf")
    with pytest.raises(ggufcheck.InputError, match=r"None of its entries runs on llama\.cpp"):
        ggufcheck.check(modelfile, upgrade_to="b9222")
    report = ggufcheck.check(modelfile, "ollama:0.12.8", upgrade_to="b9222")
    assert [result.runtime_name for result in report.results] == ["ollama:0.12.8", "b9222"]


@pytest.mark.parametrize(
    ("name", "text"), [("old.gguf", None), ("p.ini", "[a]\nm = old.gguf"), ("p.toml", 'models = "old.gguf"')]
)
def test_the_present_runtime_is_never_guessed(save, run, tmp_path, monkeypatch, name, text):
    if text:
        save(name, text)
    done = run(tmp_path / name, "--upgrade-to", "b9222")
    assert (done.exit_code, "Nothing tells the present runtime" in done.stderr) == (2, True)
    monkeypatch.setenv("GGUFCHECK_RUNTIME", "b8606")
    assert "from b8606 to b9222" in run(tmp_path / name, "--upgrade-to", "b9222").stdout


def test_a_plans_cells_are_written_as_each_build_wants_them(save):
    text = 'models = "old.gguf"\nruntimes = 5649\nflags = {flash-attn = true, draft-max = [false, 16]}'
    unchanged, broken = ggufcheck.check(save("plan.toml", text), upgrade_to="b9222").comparisons
    assert (unchanged.before.args, unchanged.after.args) == (("--flash-attn",), ("--flash-attn", "on"))
    assert (unchanged.change, broken.change) == ("unchanged", "breaks")


def test_a_missing_model_hides_no_other_entry(save, run):
    config = save("config.yaml", CONFIG.replace("new.gguf", "gone.gguf"))
    done = run(config, "-r", "b8606", "--upgrade-to", "b9222")
    assert (done.exit_code, "coder" in done.stdout, "Entry 'recent'" in done.stderr) == (2, True, True)


@pytest.mark.parametrize("new", ["all", "nonsense", " "])
def test_the_new_runtime_is_one_that_exists(write, run, new):
    done = run(write(), "-r", "b8606", "--upgrade-to", new)
    assert (done.exit_code, done.stderr.count("error:")) == (2, 1)


@pytest.mark.parametrize(
    ("before", "after", "change", "exit_codes"),
    [
        ("", "fails", "breaks", (1, 1)),
        ("warns", "fails", "breaks", (1, 1)),
        ("", "unknown", "may-break", (3, 3)),
        ("unknown", "fails", "may-break", (3, 3)),
        ("unknown", "unknown", "unchanged", (3, 3)),
        ("", "warns", "starts-to-warn", (0, 1)),
        ("warns:a", "warns:a warns:b", "starts-to-warn", (0, 1)),
        ("warns:a warns:b", "warns:a", "unchanged", (0, 0)),
        ("warns", "", "stops-warning", (0, 0)),
        ("fails", "warns", "starts-to-work", (0, 0)),
        ("fails", "unknown", "may-start-to-work", (0, 0)),
        ("fails:a", "fails:b", "unchanged", (0, 0)),
    ],
)
def test_changes_and_exit_codes(write, judge, before, after, change, exit_codes):
    result = judge(write())

    def with_findings(text):
        pairs = [word.partition(":") for word in text.split()]
        findings = [Finding("code", effect, "Text.", subjects=(subject,)) for effect, _, subject in pairs]
        return result._replace(findings=tuple(findings))

    comparison = Comparison(with_findings(before), with_findings(after))
    report = Report(comparisons=(comparison,))
    assert (comparison.change, (report.exit_code(), report.exit_code(strict=True))) == (change, exit_codes)


def test_a_search_for_what_breaks_gives_the_reasons(save, run, db, tmp_path):
    run("scan", tmp_path)
    search = ("models", "--loads-on", "b9222", "--fails-on", "b5649")
    assert "This build has no loader for 'smollm3'." in run(*search).stdout
    (found,) = json.loads(run(*search, "--json").stdout)["results"]
    assert found["failures"][0]["findings"][0]["code"] == "unknown-architecture"
    assert run(*search, "--format", "csv").stdout.endswith(",b5649: unknown-architecture\n")


def test_a_build_beyond_the_table_is_said_to_be_so(write, run):
    assert "  runtime: " in run(write(), "-r", "b9222", "--upgrade-to", "b99999").stdout
