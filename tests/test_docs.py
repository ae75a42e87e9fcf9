"""Runs every fenced example of the manual, among the files and the hub that they take for granted."""

import doctest
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT, fake_benchmark, runtime_tree
from support.logs import UNKNOWN
from support.outside import GGUFCHECK, dump
from support.samples import MATRICES
from support.source_models import write_source

pytestmark = pytest.mark.slow

PAGES = {path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
needs_shell = pytest.mark.skipif(not all(map(shutil.which, ("bash", "jq"))), reason="needs bash and jq")


def examples(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page])]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def desk(hub, write, db, tmp_path, monkeypatch):
    for name in ("model", "models/local"):
        write(f"{name}.gguf", metadata={"general.name": name})
    for name, quant in (
        ("hub/OWNER/REPO/m-Q4_K_M", "q4_k"),
        ("hub/OWNER/REPO/m-Q8_0", "q8_0"),
        ("mislabelled-Q4_K_M", "q8_0"),
    ):
        write(f"{name}.gguf", metadata={"general.name": name}, tensors={MATRICES: quant})
    write_source(tmp_path / "hub/OWNER/SOURCE", config={"architectures": ["Qwen3ForCausalLM"]})
    (tmp_path / "hub/OWNER/SOURCE/tokenizer.model").touch()
    for name, plan in zip(("bench.toml", "plan.toml"), examples("toml"), strict=True):
        (tmp_path / name).write_text(plan)
    (tmp_path / "config.yaml").write_text(*examples("yaml", ["launch-files.md"]))
    (tmp_path / "logs").mkdir()
    for name in ("server.log", "logs/first.log"):
        (tmp_path / name).write_text(UNKNOWN)
    script(tmp_path / "bin/nvidia-smi", "echo 24000")
    runtime_tree.write_tree(tmp_path / "llama.cpp", {"alpha": runtime_tree.PLAIN})
    script(tmp_path / "bin/ggufcheck", "exec '" + "' '".join(GGUFCHECK) + '\' "$@"')
    script(tmp_path / "bin/llama-server", "true")
    for build in (5649, 9222):
        fake_benchmark.install(tmp_path / f"builds/b{build}", build, "llama-bench")
    hub()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GGUFCHECK_RUNTIME", "latest")  # the llama-server on PATH only takes notes
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(text):
    """Exits 1 and 3 are verdicts; any other that is not 0 ends the script."""
    guarded = f"trap '[[ $? = [13] ]] || exit 99' ERR\n{text}\ntrue"
    done = subprocess.run(["bash", "-c", guarded], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, "error:" in done.stderr, "Traceback" in done.stderr) == (0, False, False), (
        done.stderr
    )
    return done.stdout


@needs_shell
@pytest.mark.parametrize("page", [page for page in PAGES if examples("sh", [page])])
def test_shell_examples(desk, page):
    assert shell("".join(examples("sh", [page])))


@needs_shell
def test_the_github_step(desk, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    shell(re.search(r"run: (.*)", *examples("yaml", ["sweeps.md"]))[1])
    assert "| local.gguf |" in (desk / "summary.md").read_text("utf-8")


@needs_shell
def test_the_plan_with_fewer_combinations(desk):
    assert "10 of 10 cells will load." in shell("ggufcheck sweep plan.toml")


def comparable(text):
    """The words, without the count of bytes read, which depends on timing and on what is cached."""
    return re.sub(r"(?m)^Read .*", "", text).split()


@needs_shell
@pytest.mark.parametrize("page", [page for page in PAGES if examples("console", [page])])
def test_the_output_shown_is_real(desk, real_header, request, page):
    """`pytest tests/test_docs.py --update-docs` writes the present output into the pages."""
    readme_model = desk / "hub/PiehSoft/Qwen3.6-40B-Deckard-MTP/Qwen3.6-40B-Deckard-MTP-Q6_K.gguf"
    readme_model.parent.mkdir(parents=True)
    readme_model.hardlink_to(real_header("qwen36-40b-mtp"))
    for example in examples("console", [page]):
        present = ""
        for command in re.findall(r"(?m)^\$ (.*)", example):
            printed = shell(f"COLUMNS=100; export COLUMNS; {command} 2>&1").replace(f"{desk}/", "")
            present += f"$ {command}\n{printed}"
        if request.config.getoption("--update-docs"):
            path = ROOT / ("" if page == "README.md" else "docs") / page
            path.write_text(path.read_text("utf-8").replace(example, present), "utf-8")
        else:
            assert comparable(example) == comparable(present)


def test_the_python_session_is_real(desk):
    (session,) = examples("pycon")
    test = doctest.DocTestParser().get_doctest(session, {}, "python.md", None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_each_query_finds_something(write, run, db, recipes, tmp_path):
    write("m/mtp.gguf", **recipes["qwen35-mtp"])
    write("m/old.gguf", **recipes["llama-moe-split-experts"])
    write("m/plain.gguf")
    run("scan", tmp_path / "m")
    queries = "".join(examples("sql", ["database.md"])).split("\n\n")
    assert len(queries) == 7
    for query in queries:
        assert json.loads(run("query", query, "--json").stdout), query


def test_the_views_are_as_documented(write, run, db, tmp_path):
    run(write(metadata={"general.architecture": "acme"}))
    run("scan", "absent.gguf")
    (tmp_path / "server.log").write_text(UNKNOWN)
    run("diagnose", "--record", tmp_path / "server.log")
    fake_benchmark.install(tmp_path / "b9222", 9222, "llama-bench")
    command = [tmp_path / "b9222/llama-bench", "-m", write(), "-o", "json"]
    subprocess.run([*GGUFCHECK, "run", "--record", "--db", db, "--", *command], check=True)
    for view, rows in dump(db).items():
        assert f"| `{view}` | {', '.join(rows[0])} |" in PAGES["database.md"]


def test_the_findings_page_is_current(run):
    assert run("explain", "--format", "markdown").stdout == PAGES["findings.md"]


@pytest.mark.parametrize("page", [page for page in PAGES if "](" in PAGES[page]])
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (ROOT / ("" if page == "README.md" else "docs") / name).exists()
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(Path(name or page).name, ""))
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)]
