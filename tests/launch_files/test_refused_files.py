"""A file that its own program refuses fails, and one that it takes is read as it reads it."""

import os

import pytest

import ggufcheck
from support import file_variants

IMAGE = "ghcr.io/ggml-org/llama.cpp:server-b9222"
ALIEN = {"general.architecture": "acme"}
on_posix = pytest.mark.skipif(os.name == "nt", reason="systemd's paths are not those of Windows")


@pytest.fixture
def check(write, tmp_path):
    """Save some files, and check the first."""
    write("good.gguf"), write("bad.gguf", metadata=ALIEN)

    def check(files, runtime="b9222"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("IMAGE", IMAGE))
        return ggufcheck.check(tmp_path / next(iter(files)), runtime)

    return check


def verdicts(report):
    return {result.entry: result.verdict for result in report.results}


@on_posix
@pytest.mark.parametrize(
    "variant", file_variants.VARIANTS, ids=lambda variant: variant.inner or variant.outer
)
def test_every_entry_of_a_refused_file_fails(variant, tmp_path, monkeypatch):
    for name, value in file_variants.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    report = ggufcheck.check(file_variants.save(variant, tmp_path), "b9222", no_models=True)
    causes = {result.deciding_finding and result.deciding_finding.code for result in report.results}
    assert causes == {"invalid-launch-file" if variant.is_refused else None}
    assert report.exit_code() == variant.is_refused


def test_a_modelfile_needs_a_from(check):
    (result,) = check({"Modelfile": "SYSTEM hello"}).results
    assert (result.verdict, result.deciding_finding.prints) == ("fails", "no FROM line")


def test_a_refusal_needs_no_program(check):
    report = check({"config.yaml": "models: {a: {cmd: /absent/llama-server --port 1 -m good.gguf}}"}, None)
    assert (verdicts(report), report.errors) == ({"a": "fails"}, ())


@on_posix
def test_a_refused_unit_stops_the_models_of_its_llama_swap(check):
    unit = "[Service]\nWorkingDirectory=%Y\nExecStart=./llama-swap"
    config = "models: {m: {cmd: 'llama-server --port ${PORT} -m good.gguf'}}"
    assert verdicts(check({"a.service": unit, "config.yaml": config})) == {"m": "fails"}


@on_posix
@pytest.mark.parametrize(("second", "expected"), [("b", {"a": "ok", "b": "ok"}), ("a", {"a": "fails"})])
def test_a_folder_of_configurations_is_merged(check, second, expected):
    files = {
        "a.service": "[Service]\nWorkingDirectory=%Y\nExecStart=llama-swap -config-dir d",
        "d/1.yaml": "macros: {s: 'llama-server --port ${PORT} -m good.gguf'}\nmodels: {a: {cmd: '${s}'}}",
        "d/2.yaml": f"models: {{{second}: {{cmd: '${{s}}'}}}}",
        "d/3.yaml": "",
    }
    assert verdicts(check(files)) == expected


@on_posix
@pytest.mark.parametrize("gap", ["\n", " \\\n\n"])
def test_a_lost_backslash_warns(check, gap):
    unit = f"[Service]\nExecStart=llama-server -m %Y/good.gguf{gap}  --draft-max 8 \\\n  --api-key=hidden"
    (result,) = check({"a.service": unit}).results
    assert (result.verdict, result.args) == ("warns", ())
    assert "'--draft-max'" in result.deciding_finding.message


@on_posix
def test_a_units_bound_folders_are_followed(check):
    unit = "[Service]\nBindReadOnlyPaths=%Y:/srv/m\nExecStart=llama-server -m /srv/m/%j.gguf"
    assert verdicts(check({"llama-bad.service": unit})) == {"llama-bad": "fails"}


GOOD = "services: {a: {image: 'IMAGE', volumes: ['./:/m'], command: -m /m/good.gguf}}\n"
BAD = "services: {a: {command: -m /m/bad.gguf}}\n"


@pytest.mark.parametrize(
    "files",
    [
        {"docker-compose.yml": GOOD, "compose.override.yaml": BAD},
        {"compose.override.yaml": BAD, "compose.yaml": GOOD},
        {"compose.yaml": GOOD, "gpu.yaml": BAD, ".env": f"COMPOSE_FILE=compose.yaml{os.pathsep}gpu.yaml"},
        {"gpu.yaml": BAD, "compose.yaml": GOOD, ".env": f"COMPOSE_FILE=compose.yaml{os.pathsep}gpu.yaml"},
        {"compose.yaml": f"{GOOD}---\n{BAD}"},
        {
            "compose.yaml": "name: bad\n"
            + GOOD.replace("-m /m/good.gguf", "'-m /m/${COMPOSE_PROJECT_NAME}.gguf'")
        },
        {
            "compose.yaml": "services: {store: {image: x, volumes: ['./:/m']}, "
            "a: {image: 'IMAGE', volumes_from: ['store:ro'], command: -m /m/bad.gguf}}"
        },
    ],
)
def test_what_compose_merges(check, files):
    (result,) = check(files).results
    assert result.deciding_finding.code == "unknown-architecture"


def test_a_service_whose_profile_is_off_is_not_started(check, monkeypatch):
    idle = "  b: {image: 'IMAGE', volumes: ['./:/m'], command: -m /m/bad.gguf, profiles: [rare]}\n"
    both = "services:\n  a: {image: 'IMAGE', volumes: ['./:/m'], command: -m /m/good.gguf}\n" + idle
    report = check({"compose.yaml": both})
    assert (verdicts(report), "'rare'" in report.warnings[0]) == ({"a": "ok"}, True)
    assert verdicts(check({"compose.yaml": f"services:\n{idle}"})) == {"b": "fails"}
    monkeypatch.setenv("COMPOSE_PROFILES", "x,rare")
    assert verdicts(check({"compose.yaml": both})) == {"a": "ok", "b": "fails"}


@pytest.mark.parametrize(
    ("build", "dockerfile", "expected"),
    [
        (".", "# FROM no\nfrom --platform=linux/amd64 IMAGE\nLABEL a=b", ("b9222", ())),
        (".", "FROM IMAGE AS base\nFROM alpine AS tools\nFROM base", ("b9222", ())),
        ("{target: base}", "FROM IMAGE AS base\nFROM alpine", ("b9222", ())),
        ("{args: {B: '8606'}}", "ARG B=9222\nFROM ghcr.io/ggml-org/llama.cpp:server-b${B}", ("b8606", ())),
        ("{dockerfile_inline: 'FROM IMAGE'}", "FROM alpine", ("b9222", ())),
        (".", 'FROM IMAGE\nENTRYPOINT ["/app/llama-server", \\\n "-c", "512"]', ("b9222", ("-c", "512"))),
        (".", "FROM IMAGE\nENV LLAMA_ARG_CTX_SIZE=512", ("b9222", ("--ctx-size", "512"))),
    ],
)
def test_a_built_image_has_the_runtime_of_its_from(check, build, dockerfile, expected):
    compose = GOOD.replace("image: 'IMAGE'", f"image: mine, build: {build}")
    (result,) = check({"compose.yaml": compose, "Dockerfile": dockerfile}, None).results
    assert (result.runtime_name, result.args) == expected
