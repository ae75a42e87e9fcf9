"""Launch files in CI, where their models are absent or elsewhere."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml

import ggufcheck

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the files name POSIX paths")

ROOT = Path(__file__).parents[2]
CONFIG = """
macros: {s: "/opt/llama-server --port ${PORT} -m /srv/m/model.gguf"}
models:
  good: {cmd: "${s} --mmproj /srv/m/mmproj.gguf --chat-template-file /srv/m/t.jinja --lora /srv/m/l.gguf"}
  bad: {cmd: "${s} --draft-max 8"}
  variable: {cmd: "${s}", env: [LLAMA_ARG_CACHE_TYPE_K=q9_9]}
  remote: {cmd: "/opt/llama-server --port ${PORT} -hf owner/repo -hfd owner/draft"}
"""


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


def verdicts(report):
    return {result.entry: result.verdict for result in report.results}


def test_an_absent_model_hides_no_bad_flag(save):
    report = ggufcheck.check(save("config.yaml", CONFIG), "b9222", offline=True, keep_going=True)
    assert (verdicts(report), len(report.errors)) == ({"bad": "fails", "variable": "fails"}, 4)
    assert report.results[0].working_flags[-2:] == ("--spec-draft-n-max", "8")


def test_an_absent_folder_of_models_hides_no_bad_key(save):
    save("p.ini", "[a]\ndraft-max = 8\n[b]\nc = 512\n")
    unit = save("a.service", "[Service]\nExecStart=llama-server --models-dir /srv/m --models-preset %Y/p.ini")
    assert verdicts(ggufcheck.check(unit, "b9222", no_models=True)) == {
        "a": "fails",
        "b": "ok",
        "/srv/m": "ok",
    }


def test_no_models_judges_the_file_alone(save):
    report = ggufcheck.check(save("config.yaml", CONFIG), "b9222", no_models=True)
    assert verdicts(report) == {"good": "ok", "bad": "fails", "variable": "fails", "remote": "ok"}
    assert (report.models, report.bytes_read, {result.loads_on for result in report.results}) == ((), 0, {()})


def test_the_headline_says_that_no_model_was_read(save, run, write):
    broken = write(metadata={"general.architecture": "acme"})
    done = run(save("a.ini", f"[a]\nm = {broken}\n"), "--no-models", "-r", "b9222")
    assert (done.exit_code, "No model was read" in done.stdout.splitlines()[0]) == (0, True)


@pytest.mark.parametrize("format_name", ["json", "markdown", "junit", "csv", "html", "github"])
def test_every_format_shows_the_fault(save, run, format_name):
    done = run(save("config.yaml", CONFIG), "--no-models", "-r", "b9222", "--format", format_name)
    assert (done.exit_code, "invalid-flags" in done.stdout) == (1, True)


def test_an_upgrade_needs_no_models(save, run):
    done = run(save("config.yaml", CONFIG), "--no-models", "-r", "b8606", "--upgrade-to", "b9222", "--json")
    changes = json.loads(done.stdout)["upgrade"]["changes"]
    assert (done.exit_code, [(change["entry"], change["change"]) for change in changes]) == (
        1,
        [("bad", "breaks")],
    )


COMPOSE = """
services:
  a: {image: "ghcr.io/ggml-org/llama.cpp:server-b9222", volumes: ["%s:/m"], command: -m /m/a.gguf}
volumes: {named: }
"""


@pytest.mark.parametrize(
    ("name", "text", "source"),
    [
        ("a.ini", "[a]\nm = /srv/m/a.gguf\nmd = /srv/m/a.gguf", "/srv/m/"),
        ("a.ini", "[a]\nm = D:\\m\\a.gguf", "D:\\m"),
        ("a.Modelfile", "FROM /srv/m/a.gguf", "/srv/m"),
        ("compose.yaml", COMPOSE % "/srv/m", "/srv/m"),
        ("compose.yaml", COMPOSE % "named", "/m"),
    ],
)
@pytest.mark.parametrize("target", ["hub/o/r", "hf:o/r"])
def test_a_map_finds_the_models(save, write, hub, tmp_path, monkeypatch, name, text, source, target):
    monkeypatch.chdir(tmp_path)
    write("hub/o/r/a.gguf")
    hub()
    (result,) = ggufcheck.check(save(name, text), "b9222", map={source: target, "/": "."}).results
    assert (result.loads, result.model.ref.endswith(f"{target}/a.gguf")) == (True, True)


def test_a_map_finds_the_files_that_a_unit_names(save, run, write, tmp_path):
    write("a.gguf"), save("env", "FLAGS=-c 512"), save("p.ini", "[a]\nm = /etc/x/a.gguf")
    unit = "[Service]\nEnvironmentFile=/etc/x/env\nExecStart=llama-server --models-preset /etc/x/p.ini $FLAGS"
    done = run(save("a.service", unit), "-r", "b9222", "--map", f"/etc/x={tmp_path}", "--json")
    assert json.loads(done.stdout)["results"][0]["memory"]["context"] == 512


@pytest.mark.parametrize("text", ["/srv/m", "=.", "/srv/m=absent"])
def test_a_bad_map_gets_one_line(save, run, text):
    done = run(save("config.yaml", CONFIG), "--map", text)
    assert (done.exit_code, "map" in done.stderr) == (2, True)


def test_the_hook_checks_launch_files_and_passes_over_others(save, run):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    _, *words = shlex.split(hook["entry"])
    others = [save("config.yml", "theme: dark"), save("compose.yaml", "services: {web: {image: nginx}}")]
    files = [*others, save("llama-swap.yaml", CONFIG)]
    assert all(re.search(hook["files"], file) for file in files)
    assert [run(*words, "-r", "b9222", *chosen).exit_code for chosen in (others, files)] == [0, 1]
