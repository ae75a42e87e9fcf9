"""The lines that findings point at, and what `--diff` and `--write` change and leave alone."""

import json
import os
from pathlib import Path

import pytest

import ggufcheck

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the files name POSIX paths")

OLD, NEW = "--draft-max 16", "--spec-draft-n-max 16"
IMAGE = "ghcr.io/ggml-org/llama.cpp:server-b"
CONFIG = f"""# é
macros:
  server: llama-server --port=${{PORT}}
  more: >-
    --jinja
    {OLD}
models:
  a:
    cmd: ${{server}} -m a.gguf ${{more}}
  b:
    cmd: llama-server --port ${{PORT}} -m b.gguf
"""


@pytest.fixture(autouse=True)
def save(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    monkeypatch.chdir(tmp_path / "own")

    def save(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, "utf-8")
        return next(iter(files))

    return save


@pytest.fixture
def rewrite(save, run):
    def rewrite(files, options=("-r", "b9222", "--no-models")):
        outcome = run(save(files), "--write", *options)
        return outcome, {name: Path(name).read_text("utf-8") for name in files}

    return rewrite


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"a.ini": "[*]\nc = 512\ndraft-max = 4\n[a]\nm = a.gguf"}, "a.ini:3"),
        ({"a.sh": "T=q9_9\nllama-server -m a.gguf \\\n -ctk $T"}, "a.sh:1"),
        ({"a.sh": ". ./b.sh\nllama-server -m a.gguf", "b.sh": "\nexport LLAMA_ARG_DRAFT_MAX=4"}, "b.sh:2"),
        ({"a.bat": f"\nset A={OLD}\nllama-server -m a.gguf %A%"}, "a.bat:2"),
        ({"a.ps1": f"llama-server -m a.gguf `\n {OLD}"}, "a.ps1:2"),
        (
            {
                "compose.yaml": f"services: {{a: {{image: {IMAGE}1, command: -m /a $A}}}}",
                ".env": f"\nA={OLD}",
            },
            ".env:2",
        ),
        (
            {"compose.yaml": f"services:\n a:\n  image: {IMAGE}1\n  comand: x\n  command: -m /a"},
            "compose.yaml:4",
        ),
        ({"a.service": f"[Service]\nExecStart=llama-server -m /a \\\n# so\n {OLD}"}, "a.service:4"),
        (
            {
                "a.service": "[Service]\nExecStart=llama-server -m /a",
                "a.service.d/b.conf": "[Service]\nExecStart=llama-server -m /b",
            },
            "a.service.d/b.conf:2",
        ),
        (
            {"config.yaml": "models:\n a:\n  cmd: |\n   llama-server --port ${PORT} -m a\n   ${nosuch}"},
            "config.yaml:5",
        ),
        ({"Modelfile": "FROM ./a.gguf\n\nPARAMETER num_context 8"}, "Modelfile:3"),
    ],
)
def test_a_finding_points_at_the_line_of_its_word(save, files, place):
    result, *_ = ggufcheck.check(save(files), "b9222", no_models=True).results
    assert f"{os.path.relpath(result.source.file)}:{result.source.line}" == place
    assert result.deciding_finding.source == result.source


def test_each_format_shows_the_line_and_the_entry(save, run):
    arguments = (save({"config.yaml": CONFIG}), "-r", "b9222", "--no-models")
    text = run(*arguments).stdout
    assert "config.yaml:3 and config.yaml:6" in text
    assert "works with: --port '${PORT}' --jinja --spec-draft-n-max 16" in text
    assert "5800" not in text.replace("invalid argument: --port=5800", "")
    results = json.loads(run(*arguments, "--json").stdout)["results"]
    assert [result["source"]["line"] for result in results] == [3, 10]
    assert (
        "::error file=config.yaml,line=6,title=invalid-flags on b9222::a: "
        in run(*arguments, "--format", "github").stdout
    )


def test_a_fault_of_the_model_points_at_its_path(save, write):
    write("own/a.gguf", metadata={"general.architecture": "nosuch"})
    (result,) = ggufcheck.check(save({"a.sh": "\nM=a.gguf\nllama-server -m $M"}), "b9222").results
    assert result.source.line == 2


def test_a_port_and_a_secret_stay_as_they_are_written(rewrite, monkeypatch):
    monkeypatch.setenv("MY_KEY", "s3cr3t-k3y")
    text = CONFIG.replace("--jinja", "--api-key=${env.MY_KEY} --hf-token=hf_" + "a" * 30)
    outcome, files = rewrite({"config.yaml": text})
    assert (outcome.exit_code, files) == (0, {"config.yaml": text.replace("=", " ").replace(OLD, NEW)})


@pytest.mark.parametrize(
    "other",
    [
        f"docker run {IMAGE}7126 -m /b.gguf",
        "whisper-server",
        "./absent.sh",
    ],
)
def test_a_macro_is_left_if_another_entry_needs_it_otherwise(rewrite, other):
    text = (
        f"macros: {{more: {OLD}}}\nmodels:\n"
        f" a:\n  cmd: docker run {IMAGE}9222 -m /a ${{more}} --port ${{PORT}} -c=8\n"
        f" b:\n  cmd: {other} --port ${{PORT}} ${{more}}\n"
    )
    outcome, files = rewrite({"config.yaml": text}, ["--no-models"])
    assert (outcome.exit_code != 0, files) == (True, {"config.yaml": text.replace("-c=8", "-c 8")})
    assert f"config.yaml:1: a: did not change `{OLD}` to `{NEW}`" in outcome.stderr


def test_a_flag_that_one_model_needs_is_added_to_that_entry(rewrite, write):
    write("own/a.gguf", metadata={"llama.context_length": {"type": "u64", "value": 512}}), write("own/b.gguf")
    override = "llama.context_length=int:512"
    text = "macros: {s: 'llama-server --port ${PORT}'}\nmodels:\n"
    text += " a:\n  cmd: ${s} -m a.gguf\n b:\n  cmd: ${s} -m b.gguf"
    _, files = rewrite({"config.yaml": text}, ["-r", "b9222"])
    assert files == {"config.yaml": text.replace("-m a", f"--override-kv {override} -m a")}
    _, files = rewrite({"a.ini": "[a]\nm = a.gguf\n[b]\nm = b.gguf"}, ["-r", "b9222"])
    assert files == {"a.ini": f"[a]\noverride-kv = {override}\nm = a.gguf\n[b]\nm = b.gguf"}


def test_an_upgrade_corrects_for_the_new_runtime(rewrite):
    options = ["-r", "b8606", "--upgrade-to", "b9222", "--no-models"]
    outcome, files = rewrite({"a.sh": f"for m in a b; do llama-server -m $m.gguf {OLD}; done"}, options)
    assert (outcome.exit_code, files) == (
        0,
        {"a.sh": f"for m in a b; do llama-server -m $m.gguf {NEW}; done"},
    )


def test_a_key_that_the_build_has_lost_is_renamed(rewrite):
    _, files = rewrite({"a.ini": "[a]\nm = a.gguf\nno-mmap = true ; so"}, ["-r", "b12651", "--no-models"])
    assert files == {"a.ini": "[a]\nm = a.gguf\nload-mode = none ; so"}


def test_a_number_in_a_compose_command_gets_quotes(rewrite):
    text = f"services:\n a:\n  image: {IMAGE}9222\n  command: [-m, /a, --draft-max, 16]"
    _, files = rewrite({"compose.yaml": text})
    assert files == {"compose.yaml": text.replace("--draft-max, 16", '--spec-draft-n-max, "16"')}


def test_only_advice_changes_nothing(rewrite, write):
    write("own/a.gguf", metadata={"general.architecture": "nosuch"})
    outcome, files = rewrite({"a.sh": "llama-server -m a.gguf"}, ["-r", "b9222"])
    assert (outcome.exit_code, files) == (1, {"a.sh": "llama-server -m a.gguf"})
    assert "no edit corrects unknown-architecture" in outcome.stderr


@pytest.mark.parametrize("name", ["../outer.sh", "./link.sh"])
def test_a_file_outside_its_folder_is_not_written(rewrite, name):
    Path("link.sh").symlink_to("../outer.sh")
    before = {"a.sh": f". {name}\nllama-server -m a.gguf $A", "../outer.sh": f"A='{OLD}'"}
    outcome, files = rewrite(before)
    assert (outcome.exit_code, files) == (1, before)
    assert "outside" in outcome.stderr


def test_a_value_of_the_users_environment_is_not_written(rewrite, monkeypatch):
    monkeypatch.setenv("MORE", OLD)
    outcome, files = rewrite({"a.sh": "llama-server -m a.gguf $MORE"})
    assert (outcome.exit_code, files) == (1, {"a.sh": "llama-server -m a.gguf $MORE"})


def test_the_mode_and_a_link_stay(save, run):
    real = Path(save({"../elsewhere/a.sh": f"llama-server -m a.gguf {OLD}"}))
    real.chmod(0o750)
    Path("a.sh").symlink_to(real)
    assert run("a.sh", "--write", "-r", "b9222", "--no-models").exit_code == 0
    assert (Path("a.sh").is_symlink(), real.stat().st_mode & 0o777) == (True, 0o750)
    assert ([path.name for path in real.parent.iterdir()], real.read_text()) == (
        ["a.sh"],
        f"llama-server -m a.gguf {NEW}",
    )


UNIT = "[Service]\nExecStart=llama-server -m /a\n"
GONE = "LLAMA_ARG_CACHE_TYPE_K=zzqq"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.sh", "llama-server --model=$HOME/a.gguf -fa", "llama-server --model $HOME/a.gguf -fa on"),
        ("a.sh", 'N=1\nllama-server --zzqq "$N" -m a', "N=1\nllama-server -m a"),
        ("a.sh", "A='--zzqq 1' B=2; llama-server -m a $A", "A='' B=2; llama-server -m a $A"),
        (
            "a.sh",
            "A=(\n -m a\n --zzqq # so\n)\nllama-server ${A[@]}",
            "A=(\n -m a\n # so\n)\nllama-server ${A[@]}",
        ),
        ("a.sh", "bash -c 'llama-server -m a \"-fa\"'", 'bash -c \'llama-server -m a "-fa" "on"\''),
        ("a.sh", f"export {GONE}\nllama-server -m a", "llama-server -m a"),
        ("a.sh", f"export {GONE} B=1\nllama-server -m a", "export B=1\nllama-server -m a"),
        ("a.sh", f"{GONE} llama-server -m a", "llama-server -m a"),
        ("a.sh", f"docker run -e {GONE} {IMAGE}1 -m /a", f"docker run {IMAGE}1 -m /a"),
        ("a.sh", f"if true; then\n export {GONE}\nfi\nllama-server -m a", None),
        ("a.sh", f"true && export {GONE}\nllama-server -m a", None),
        ("a.bat", f'set "{GONE}"\nllama-server -m a', "llama-server -m a"),
        ("a.service", f'{UNIT}Environment="{GONE}" B=1\n', f"{UNIT}Environment=B=1\n"),
        ("a.service", f"{UNIT}Environment=B=1\nEnvironment={GONE}\n", f"{UNIT}Environment=B=1\n"),
    ],
)
def test_an_edit_fits_the_text_around_it(rewrite, name, before, after):
    outcome, files = rewrite({name: before})
    assert (outcome.exit_code, files) == (0 if after else 1, {name: after or before}), outcome.output


@pytest.mark.parametrize("words", ["'--api-key' 'opensesame'", "--api-key $A", "--api-key=opensesame"])
def test_a_diff_shows_no_key(save, run, words):
    script = save({"a.sh": f"A=opensesame; llama-server -m a {words} {OLD}\n"})
    diff = run(script, "--diff", "-r", "b9222", "--no-models").stdout
    assert (NEW in diff, "opensesame" in diff) == (True, False)


def test_a_model_is_no_launch_file(run, write):
    assert run(write(), "--write").exit_code == 2
