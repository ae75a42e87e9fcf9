"""Markdown, JUnit, CSV and HTML."""

import csv
import io
import re
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "</code><script>document.title=1</script>|[a](//b)\x1b\n]]>"


@pytest.fixture
def report(write, run, tmp_path):
    models = (
        write("ok.gguf"),
        write("new.gguf", metadata={"general.architecture": "smollm3", "tokenizer.ggml.pre": None}),
        write("=odd.gguf", metadata={"general.architecture": HOSTILE}),
        tmp_path / "absent.gguf",
    )

    def report(name, *more):
        done = run(*models, "-r", "b5649", "-r", "b9222", "--vram", "2x2G", "--format", name, *more)
        assert (done.exit_code, "\x1b" in done.stdout) == (2, False)
        return done.stdout

    return report


def test_markdown(report):
    text = report("markdown")
    assert "| new.gguf |  | 5.5 MiB | ❌ fails | ⚠️ warns | b5847 and later |" in text.splitlines()
    assert (text.count("**unknown-architecture**"), text.count("**not-found**")) == (2, 1)
    assert not any(part in text for part in ("<script", "[a]", "\n]]"))


@pytest.mark.parametrize(("more", "failures"), [((), "3"), (("--strict",), "4")])
def test_junit(report, more, failures):
    root = ElementTree.fromstring(report("junit", *more))
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["7", failures, "1"]
    failure = root.find("testsuite/testcase[@name='b5649']/failure")
    assert (failure.get("type"), "it prints: unknown model" in failure.text) == ("unknown-architecture", True)


def test_csv(report):
    found = list(csv.DictReader(io.StringIO(report("csv"))))
    assert [row["verdict"] for row in found] == ["ok", "ok", "fails", "warns", "fails", "fails", "error"]
    assert (found[4]["file"], found[2]["loads_on"]) == ("'=odd.gguf", "b5847 and later")


def test_a_sweeps_axes_are_columns(write, run, tmp_path):
    write()
    (plan := tmp_path / "plan.toml").write_text('models = ["model.gguf"]\n[flags]\nparallel = [1, 2]')
    found = csv.DictReader(io.StringIO(run("sweep", plan, "--format", "csv").stdout))
    assert [row["parallel"] for row in found] == ["1", "2"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_html_in_a_browser(report, tmp_path):
    (file := tmp_path / "report.html").write_text(report("html"), "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched, complaints = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", complaints.append)
        page.goto(file.as_uri())
        assert (fetched, complaints, page.locator("script").count()) == ([file.as_uri()], [], 0)
        assert page.locator(".matrix b").all_inner_texts() == ["ok", "ok", "fails", "warns", "fails", "fails"]

        finding = page.locator("details", has=page.locator("summary", has_text="missing-pre-tokenizer"))
        assert not finding.locator("code").first.is_visible()
        finding.locator("summary").click()
        assert finding.locator("code").first.is_visible()

        page.get_by_text("ok.gguf on b9222").click()
        bar = page.locator("details[open] .bar").first
        assert 0 < bar.locator(".weights").bounding_box()["width"] < bar.bounding_box()["width"] / 10

        track = page.locator(".timeline tr", has_text="new.gguf")
        older, loading, newer = (
            part.bounding_box()["x"]
            for part in (track.get_by_title("b5649"), track.locator(".span"), track.get_by_title("b9222"))
        )
        assert older < loading < newer

        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_model_card_is_fit_to_paste(write, run):
    template = "{% for message in messages %}{{ message.role }}: {{ message.content }}\\n{% endfor %}"
    metadata = {"llama.context_length": 2**17, "tokenizer.chat_template": template}
    files = [write(name, metadata=metadata) for name in ("a.gguf", "b.gguf")]
    card = run(*files, "-r", "all", "--format", "markdown").stdout
    assert card.count("| Runtime | Least version that works |") == 1
    assert re.findall(r"(?m)^\| (\w\.gguf) \|.* MiB \| 16,384 \|$", card) == ["a.gguf", "b.gguf"]
    assert re.search(r"Checked on \d{4}-\d\d-\d\d", card)
    assert re.search(r"(?m)^On llama.cpp b\d+.* it serves: chat", card)
    assert not re.search("analysed|support table|unknown", card)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_no_verdict_of_many_runtimes_is_off_screen(write, run, tmp_path):
    files = [write(f"old-model-with-a-long-name-{number}.gguf") for number in (1, 2)]
    files.append(write("new.gguf", metadata={"general.architecture": "smollm3"}))
    runtimes = ("-r", "b9222", "-r", "ollama", "-r", "llama-cpp-python", "-r", "b5649")
    html = run(*files, *runtimes, "--vram", "2G", "--ram", "8G", "--format", "html").stdout
    (file := tmp_path / "report.html").write_text(html, "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(file.as_uri())
        assert re.search(r"Checked on \d{4}-.* 2.0 GiB on GPU0 and 8.0 GiB RAM", page.inner_text("body"))
        worst = page.locator(".outcomes tbody tr").first.inner_text()
        assert worst.split() == ["b5649", "fails", "unknown-architecture", "new.gguf"]
        assert page.locator(".timeline .track").count() == 2
        page.get_by_text("How each file fits").click()
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 700})
            edges = page.locator("td").evaluate_all("all => all.map(td => td.getBoundingClientRect().right)")
            assert max(edges) <= width
