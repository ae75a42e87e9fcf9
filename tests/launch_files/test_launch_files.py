"""Launch files, from the file to the report. test_launch_formats.py has each format's syntax."""

import json
import os

import pytest

import ggufcheck
from ggufcheck.cells.headers import HeaderReader

NEW = {"general.architecture": "smollm3"}
FILES = {
    "config.yaml": """
macros:
  server: /opt/llama-server --port ${PORT}
models:
  old:
    cmd: ${server} -m models/old.gguf -c 512
  alien:
    cmd: ${server} -m models/alien.gguf
""",
    "presets.ini": "[*]\nc = 512\n[old]\nm = models/old.gguf\n[alien]\nmodel = models/alien.gguf\n",
    "compose.yaml": """
x-base: &base
  image: ghcr.io/ggml-org/llama.cpp:server-b9222
  volumes: ["./models:/m"]
services:
  old: {<<: *base, command: -m /m/old.gguf -c 512}
  web: {image: nginx}
  pull: {image: ollama/ollama, entrypoint: [sh, -c, "ollama serve & curl llama-server:80; wait"]}
  alien: {<<: *base, environment: [LLAMA_ARG_MODEL=/m/alien.gguf]}
""",
    "old.service": "[Service]\nWorkingDirectory=%Y\nExecStart=llama-server \\\n -m models/old.gguf -c 512\n",
    "old.Modelfile": "FROM models/old.gguf\nPARAMETER num_ctx 512\n",
}


@pytest.fixture
def save(write, tmp_path):
    write("models/old.gguf"), write("models/new.gguf", metadata=NEW)
    write("models/alien.gguf", metadata={"general.architecture": "acme"})

    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def verdicts(file, runtime="b9222", **options):
    report = ggufcheck.check(file, runtime, **options)
    return [(result.entry, result.verdict) for result in report.results]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_each_entry_is_checked_with_its_flags(save, name, encoding, newline):
    report = ggufcheck.check(save(name, FILES[name].replace("\n", newline), encoding), "b9222")
    expected = [("old", "ok"), ("alien", "fails")][: 1 + ("alien" in FILES[name])]
    assert [(result.entry, result.verdict) for result in report.results] == expected
    assert report.results[0].memory.context == 512


@pytest.mark.parametrize("name", FILES)
def test_the_text_tells_the_format_where_the_name_does_not(save, name):
    assert verdicts(save("old.txt", FILES[name]))[0] == ("old", "ok")


def test_there_is_one_row_for_each_entry(save, run):
    done = run(save("config.yaml", FILES["config.yaml"]), "-r", "b8606", "-r", "b9222")
    assert [line.split()[-5:] for line in done.stdout.splitlines()[:3]] == [
        ["entry", "model", "b8606", "b9222"],
        ["✓", "old", "old.gguf", "ok", "ok"],
        ["alien", "alien.gguf", "fails", "fails", "unknown-architecture"],
    ]


@pytest.mark.parametrize("format_name", ["json", "markdown", "junit", "csv", "html"])
def test_every_format_names_the_entries(save, run, format_name):
    file = save("a.ini", "[first]\nm = models/old.gguf\n[second]\nm = models/old.gguf\n")
    done = run(file, "--format", format_name)
    assert (done.exit_code, "first" in done.stdout, "second" in done.stdout) == (0, True, True)


def test_an_entry_has_its_own_runtime_unless_one_is_given(save, run, monkeypatch):
    service = "  b{0}:\n    image: ghcr.io/ggml-org/llama.cpp:server-b{0}\n    volumes: [.:/app/x]\n"
    service += "    command: -m x/models/new.gguf\n"
    file = save("compose.yaml", "services:\n" + service.format(5649) + service.format(9222))
    monkeypatch.setenv("GGUFCHECK_RUNTIME", "b8606")
    results = json.loads(run(file, "--json").stdout)["results"]
    assert [(result["runtime"]["version"], result["verdict"]) for result in results] == [
        ("b5649", "fails"),
        ("b9222", "ok"),
    ]
    assert verdicts(file, "b8606") == [("b5649", "ok"), ("b9222", "ok")]


def test_a_bad_entry_is_named_and_hides_no_other(save):
    commands = {"gone": "-m gone.gguf", "folder": "-m models", "good": "-m models/old.gguf"}
    lines = [
        f"  {name}:\n    cmd: llama-server --port ${{PORT}} {flags}\n" for name, flags in commands.items()
    ]
    file = save("config.yaml", "models:\n" + "".join(lines))
    report = ggufcheck.check(file, "b9222", keep_going=True)
    assert [result.entry for result in report.results] == ["good"]
    assert {(error.ref, error.message.split("'")[1]) for error in report.errors} == {
        (file, name) for name in ("gone", "folder")
    }


def test_fifty_entries_read_each_header_once(save, monkeypatch):
    reads = []
    read = HeaderReader.read
    monkeypatch.setattr(
        HeaderReader,
        "read",
        lambda self, file, **options: reads.append(file.name) or read(self, file, **options),
    )
    sections = [f"[m{number}]\nm = models/old.gguf\nmd = models/old.gguf\n" for number in range(50)]
    assert len(verdicts(save("presets.ini", "".join(sections)))) == 50
    assert reads == ["old.gguf"]


def test_a_containers_companions_are_found_through_its_volumes_and_its_flags_stay(save):
    text = FILES["compose.yaml"].replace("-c 512", "-md /m/old.gguf --draft-max 4")
    result, _ = ggufcheck.check(save("compose.yaml", text)).results
    assert result.verdict == "fails"
    assert result.working_flags[:4] == ("-md", "/m/old.gguf", "--spec-draft-n-max", "4")


def test_a_shell_that_only_starts_the_server_is_seen_through(save):
    command = """bash -lc 'exec llama-server -m models/alien.gguf -ot "a|b=CPU"'"""
    assert verdicts(save("a.service", f"[Service]\nWorkingDirectory=%Y\nExecStart={command}")) == [
        ("a", "fails")
    ]


def test_a_unit_is_followed_into_llama_swap_and_a_router(save):
    save("config.yaml", FILES["config.yaml"]), save("presets.ini", "[old]\nc = 512\n")
    unit = "[Service]\nWorkingDirectory=%Y\nExecStart=/usr/bin/"
    assert verdicts(save("a.service", unit + "llama-swap --config=config.yaml")) == [
        ("old", "ok"),
        ("alien", "fails"),
    ]
    router = save("b.service", unit + "llama-server --models-preset presets.ini --models-dir models")
    assert verdicts(router) == [("old", "ok"), ("alien", "fails"), ("new", "ok")]
    assert {verdict for _, verdict in verdicts(router, "b6999")} == {"fails"}


@pytest.mark.parametrize(
    ("line", "runtime", "expected"),
    [
        ("ctx_size = 512", "b9222", ["fails", "fails"]),
        ("ctx_size = 512", "b7423", ["ok", "ok"]),
        ("  c = 512", "b9222", ["fails", "fails"]),
        ("draft-max = 8", "b9222", ["ok", "fails"]),  # The router knows the key, and the model refuses it.
        ("load-on-startup = true", "b9222", ["ok", "ok"]),
    ],
)
def test_one_line_of_the_presets_can_stop_every_model(save, line, runtime, expected):
    file = save("presets.ini", f"[a]\nm = models/old.gguf\n[b]\nm = models/old.gguf\n{line}\n")
    assert [verdict for _, verdict in verdicts(file, runtime)] == expected


@pytest.mark.parametrize(
    ("value", "limit", "runtime", "verdict"),
    [
        ("true", 2, "b9222", "fails"),
        ("true", 3, "b9222", "ok"),
        ("0", 2, "b9222", "ok"),
        ("0", 2, "b7880", "fails"),
    ],
)
def test_the_router_loads_no_more_at_start_up_than_its_limit(save, value, limit, runtime, verdict):
    save("presets.ini", f"[*]\nload-on-startup = {value}\nm = models/old.gguf\n[a]\n[b]\n[c]\n")
    command = f"llama-server --models-preset presets.ini --models-max {limit}"
    unit = save("a.service", f"[Service]\nWorkingDirectory=%Y\nExecStart={command}")
    assert verdicts(unit, runtime) == [(name, verdict) for name in "abc"]


@pytest.mark.skipif(os.name != "posix", reason="the stand-in programs are scripts")
@pytest.mark.parametrize(
    "command", ["./llama-server", "./koboldcpp", "./start.sh", "sh -c './llama-server; true' --"]
)
def test_nothing_in_a_file_is_executed(save, tmp_path, command):
    for name in ("llama-server", "koboldcpp", "start.sh"):
        os.chmod(save(name, f"#!/bin/sh\ntouch {tmp_path}/ran\n"), 0o755)  # noqa: PTH101
    file = save("config.yaml", f"models:\n  a:\n    cmd: {command} -m models/old.gguf\n    proxy: http://a\n")
    report = ggufcheck.check(file, keep_going=True)
    assert report.exit_code() in (2, 3)
    assert not (tmp_path / "ran").exists()


def laughs(line, first):
    return first + "".join(line.replace("N", str(level + 1)).replace("M", str(level)) for level in range(40))


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("plan.toml", 'models = ["a.gguf"]', "ggufcheck sweep"),
        ("a.yaml", "name: other", "neither"),
        ("a.yaml", "", "empty"),
        ("a.yaml", "models:\n\ta: --api-key SECRET", "Line 2"),
        ("a.yaml", "```yaml\nmodels:\n```", "Remove the ```"),
        ("a.ini", '[a]\nm = "models/old.gguf"', "quotes are part"),
        ("a.ini", "[a]\nMODEL = models/old.gguf", "lower case"),
        ("a.yaml", "models: {a: {}, a: {}}", "repeats"),
        ("a.yaml", "models: &a {b: *a}", "refers to itself"),
        ("a.yaml", "[" * 5000, "nest"),
        ("a.yaml", "#" * (2 << 20), "limit"),
        ("a.yaml", laughs("aN: &aN [*aM, *aM]\n", "a0: &a0 x\n"), "limit"),
        ("a.yaml", laughs("  aN: ${aM}${aM}\n", "models: {a: {cmd: '${a40}'}}\nmacros:\n  a0: x\n"), "limit"),
        ("a.yaml", "services:\n" + "".join(f"  s{n}: {{}}\n" for n in range(5000)), "limit"),
        (
            "a.yaml",
            "models:\n"
            + "".join(f"  m{n}: {{cmd: p}}\n" for n in range(900))
            + f"matrix: {{sets: {{s: {'m0|' * 9000}m1}}}}",
            "limit",
        ),
        ("a.yaml", "include: [a.yaml]", "includes itself"),
        ("a.yaml", "services: {a: {extends: a}}", "circle"),
        ("a.yaml", "services: {web: {image: nginx}}", "No entry"),
        ("a.yaml", "models: {a: {cmd: llama-swap -config a.yaml, proxy: a}}", "another llama-swap"),
        ("a@.service", "[Service]\nExecStart=llama-server -m %i.gguf", "template"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_one_line(save, run, name, text, said):
    done = run(save(name, text))
    message = " ".join(done.stderr.split())
    assert (done.exit_code, name in message, said in message, "SECRET" in message) == (2, True, True, False)


def service(command, more=""):
    image = "ghcr.io/ggml-org/llama.cpp:server-b9222"
    return f'services:\n  a: {{image: "{image}", volumes: ["./models:/m"], command: "{command}", {more}}}\n'


@pytest.mark.parametrize("flag", ["--grammar-file", "--api-key-file", "--chat-template-file"])
def test_a_file_that_only_the_container_has_is_not_checked(save, flag):
    (result,) = ggufcheck.check(save("compose.yaml", service(f"-m /m/old.gguf {flag} /app/own"))).results
    assert (result.verdict, any("/app/own" in reason for reason in result.unchecked)) == ("ok", True)
    mapped = ggufcheck.check(save("compose.yaml", service(f"-m /m/old.gguf {flag} /m/no")), keep_going=True)
    assert mapped.exit_code() in (1, 2)


@pytest.mark.parametrize(
    ("command", "entrypoint", "content"),
    [
        ("-config /c", "llama-swap", "models: {old: {cmd: 'llama-server --port $${PORT} -m /m/old.gguf'}}"),
        ("--models-preset /c", "llama-server", r"[old]\nmodel = /m/old.gguf"),
    ],
)
def test_a_file_that_compose_spells_out_is_followed(save, command, entrypoint, content):
    text = (
        service(command, f"entrypoint: {entrypoint}, configs: [c]")
        + f'configs: {{c: {{content: "{content}"}}}}'
    )
    assert verdicts(save("compose.yaml", text)) == [("old", "ok")]


@pytest.mark.parametrize("end", ["", " > /var/log/llama.log 2>&1", " &>>log"])
def test_a_shell_may_change_the_folder_and_redirect_the_output(save, end):
    text = service(f"'cd /m && exec llama-server -m old.gguf -c 512{end}'", "entrypoint: [sh, -c]")
    (result,) = ggufcheck.check(save("compose.yaml", text)).results
    assert (result.verdict, result.args) == ("ok", ("-c", "512"))


def test_llama_serve_warns_on_a_build_that_has_only_llama_server(save):
    config = save("config.yaml", "models: {a: {cmd: 'llama serve --port ${PORT} -m models/old.gguf'}}")
    old, new = ggufcheck.check(config, ["b8606", "b9894"]).results
    assert (old.deciding_finding.code, new.verdict) == ("program-missing", "ok")


def test_a_presets_working_flags_are_those_for_its_section(save):
    presets = save("presets.ini", "[a]\nmodel = models/old.gguf\ndraft-max = 8\n")
    without_router, with_router = ggufcheck.check(presets, ["b6999", "b9222"]).results
    assert (without_router.working_flags, with_router.working_flags) == (None, ("--spec-draft-n-max", "8"))


def test_a_router_that_a_variable_asks_for_needs_a_build_that_has_one(save):
    compose = save("compose.yaml", service("-c 512", "environment: {LLAMA_ARG_MODELS_DIR: /m}"))
    assert (dict(verdicts(compose, "b6999"))["old"], dict(verdicts(compose))["old"]) == ("fails", "ok")


@pytest.mark.skipif(os.name == "nt", reason="systemd's paths are not those of Windows")
@pytest.mark.parametrize(
    ("flag", "verdict"),
    [
        ("--api-key-file %d/key", "ok"),
        ("--api-key-file ${CREDENTIALS_DIRECTORY}/key", "ok"),
        ("--slot-save-path %t/slots", "ok"),
        ("--slot-save-path ${STATE_DIRECTORY}", "ok"),
        ("--slot-save-path /var/lib/made-for-this-unit", "ok"),
        ("--slot-save-path /var/lib/made-by-nothing", "fails"),
    ],
)
def test_what_systemd_makes_as_it_starts_a_unit_need_not_exist(save, flag, verdict):
    unit = FILES["old.service"].replace("-c 512", flag) + "StateDirectory=made-for-this-unit\n"
    assert verdicts(save("old.service", unit)) == [("old", verdict)]
