import json
import re
import subprocess
import sys
from importlib import resources

import pytest

from ggufcheck.rules.explanations import EXPLANATIONS


@pytest.mark.slow
def test_the_json_document(real_header, run):
    document = json.loads(run(real_header("qwen36-40b-mtp"), "-r", "b9894", "--format", "json").stdout)
    (result,) = document["results"]
    assert (document["schema"], document["errors"], result["verdict"], result["loads_on"]) == (
        1,
        [],
        "ok",
        [[9180, None]],
    )
    assert result["runtime"] == {
        "name": "llama.cpp",
        "version": "b9894",
        "build": 9894,
        "commit": "a8cfdbb9e",
        "notes": [],
    }
    model = {
        "architecture": "qwen35",
        "quant": "Q6_K",
        "tensor_count": 1290,
        "block_count": 97,
        "mtp_layers": 1,
    }
    assert result["model"].items() >= model.items()
    assert result["model"]["tensor_types"] == {"F32": 536, "Q8_0": 145, "Q6_K": 601, "BF16": 8}
    tokenizer = {"model": "gpt2", "pre": "qwen35", "vocab_size": 248320, "bos": 248044, "eos": 248046}
    assert result["model"]["tokenizer"].items() >= tokenizer.items()


def test_results_are_ordered_by_model_then_runtime(write, run):
    results = json.loads(
        run(write("b.gguf"), write("a.gguf"), "-r", "b9000", "-r", "b8000", "--json").stdout
    )["results"]
    assert [(r["model"]["files"][0], r["runtime"]["build"]) for r in results] == [
        ("b.gguf", 9000),
        ("b.gguf", 8000),
        ("a.gguf", 9000),
        ("a.gguf", 8000),
    ]


def test_exit_codes(write, run):
    ok, warns = write("ok.gguf"), write("warns.gguf", metadata={"tokenizer.ggml.pre": None})
    alien = write("alien.gguf", metadata={"general.architecture": "acme"})
    commands = [
        (ok, warns),
        (warns, "--strict"),
        (alien, "-r", "b99999"),
        (alien, "-r", "b99999", "-r", "b9222"),
        (alien, "absent.gguf"),
        (ok, "--", "--override-kv", "x"),
    ]
    assert [run(*command).exit_code for command in commands] == [0, 1, 3, 1, 2, 1]


def test_the_default_runtime(write, run, monkeypatch):
    assert re.search(r"will load on llama.cpp b\d{5}", run(write()).stdout)
    monkeypatch.setenv("GGUFCHECK_RUNTIME", "b5000")
    assert "b5000" in run("check", write(), "--", "-ngl", "99", "--port", "1").stdout


def test_json_is_printed_even_when_everything_is_refused(run):
    document = json.loads(run("absent.gguf", "-r", "lastest", "--json").stdout)
    assert (document["results"], document["errors"][0]["code"]) == ([], "unknown-runtime")


@pytest.mark.parametrize("command", ["check", "inspect"])
def test_header_text_cannot_act_on_the_terminal(write, run, command):
    out = run(command, write(metadata={"general.architecture": "a\x1b]0;x\x07\u202e\nb"})).stdout
    assert r"a\x1b]0;x\x07\u202e\nb" in out
    assert not set("\x1b\x07\u202e") & set(out)


def test_inspect(real_header, run):
    out = run("inspect", real_header("qwen36-40b-mtp"), "--template").stdout
    for part in ("qwen35", "601 Q6_K", "1 declared, 1 in the tensors", "248046 '<|im_end|>' (control)", "{%"):
        assert part in out


def test_explain_covers_every_code_that_a_rule_gives(run):
    rules = resources.files("ggufcheck.rules")
    source = "".join(file.read_text("utf-8") for file in rules.rglob("*.py"))
    given = set(re.findall(r'\bcode="([a-z-]+)"', source))
    assert len(given) > 30
    assert given <= EXPLANATIONS.keys()
    assert "what to do" in run("explain", "double-bos").stdout
    assert "Did you mean missing-key?" in run("explain", "mising-key").stderr


def modules_after(*args):
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from ggufcheck.commands import cli; cli()"
    )
    done = subprocess.run([sys.executable, "-c", program, *args], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_a_first_local_check_imports_nothing_heavy(write, tmp_path):
    imported = modules_after(write(), "--db", tmp_path / "new.db")
    assert "ggufcheck.rules.registry" in imported
    assert not imported & {"requests", "sqlalchemy", "alembic", "gguf", "numpy", "rich", "tree_sitter"}


def test_a_first_local_check_imports_only_what_it_needs(write, tmp_path):
    imported = modules_after(write(), "-r", "b9222", "--db", tmp_path / "new.db")
    own = {name.removeprefix("ggufcheck.") for name in imported if name.startswith("ggufcheck")}
    assert not own & {"launch.flags", "launch.containers", "table.downstream", "store.runs", "sources.choose"}
    assert len(own) <= 138  # `make bench` has the target, which is lower


@pytest.mark.parametrize("option", ["--version", "--help"])
def test_help_and_version_import_little(option):
    imported = modules_after(option)
    assert "sqlalchemy" not in imported
    assert len([name for name in imported if name.startswith("ggufcheck")]) <= 25


def test_what_files_and_builds_share_is_said_once(write, run):
    files = [write(f"{name}.gguf", metadata={"general.architecture": name}) for name in ("acme", "bolt")]
    out = run(*files, "-r", "b5649", "-r", "b9222").stdout
    assert (out.count("unknown-architecture"), out.count("it prints"), "'bolt'" in out) == (1, 1, True)


def test_loads_on_leaves_out_old_history(write, run):
    assert re.search(r"loads on: b\d+ and later\n", run(write(), "-r", "b9222").stdout)


def test_a_pipe_wraps_prose_but_not_commands_or_paths():
    from ggufcheck.report.terminal import Page

    page = Page()
    page.line(
        "word " * 19 + "`a b c d` " + "word " * 17 + "my own model.gguf", keep_whole=["my own model.gguf"]
    )
    assert str(page).splitlines()[1:] == ["`a b c d`" + " word" * 17, "my own model.gguf"]
