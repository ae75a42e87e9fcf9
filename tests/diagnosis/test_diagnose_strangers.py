"""A stranger's log cannot make `diagnose` slow, or start or wait on anything. No test here is timed."""

import json
import os
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck import diagnosis
from ggufcheck.diagnosis import symptoms
from ggufcheck.diagnosis.marks import Marks
from ggufcheck.launch.flag_uses import FLAGS
from ggufcheck.table.current import current_table, downstream
from ggufcheck.util.files import read_knowledge
from support.backtracking import exceeds, hostile_texts
from support.logs import GAVE_UP, LOADED, NO_ROOM, opening
from support.outside import rows
from support.results import codes

pytestmark = pytest.mark.slow

LINE = 700
STEPS_PER_CHARACTER = 200
BUILD = "build: 9894 (a8cfdbb9e)\n"
LOADING = "main: loading model 'model.gguf'\n"
CONTEXT = "llama_context: n_ctx = 131072\n"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes and shell scripts")


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def diagnose(log, **options):
        Path("run.log").write_text(log, "utf-8")
        return ggufcheck.diagnose("run.log", **options).results

    return diagnose


def is_slow(pattern):
    return any(exceeds(pattern, text, STEPS_PER_CHARACTER * LINE) for text in hostile_texts(pattern, LINE))


def patterns_in(value):
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        yield value.pattern
    elif isinstance(value, Marks):
        yield from value.patterns
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(item)


def all_symptoms():
    table = current_table()
    return [
        *symptoms.of_groups(*symptoms.SYMPTOMS),
        *symptoms.fatal(table.timeline),
        symptoms.of_loaders(table.timeline, architecture=None),
        *symptoms.of_own_engine(downstream("ollama", table).timeline),
    ]


@pytest.mark.parametrize("pattern", [r"a+b", r"from +.{1,600}? \(", r"K:.*V(?![\s\S]*x)y", r"(?:a|aa)+b"])
def test_the_count_of_steps_finds_a_slow_pattern(pattern):
    assert is_slow(pattern)


def test_no_written_pattern_is_slow():
    patterns = {spec.log_pattern for spec in FLAGS}
    for module in pkgutil.iter_modules(diagnosis.__path__, f"{diagnosis.__name__}."):
        patterns.update(patterns_in(vars(import_module(module.name))))
    for symptom in all_symptoms():
        patterns |= {symptom.context, symptom.unless}
    patterns |= {part["places"] for part in read_knowledge("message_places.json")["parts"]}
    for advisory in current_table().advisories:
        patterns.update(advisory.in_logs)
    assert len(patterns) > 150
    assert [pattern for pattern in filter(None, patterns) if is_slow(pattern)] == []


def test_no_format_of_a_symptom_is_slow():
    table = current_table()
    finder = symptoms.Finder([table.timeline, downstream("ollama", table).timeline])
    lines = {line for symptom in all_symptoms() for line in finder.lines(symptom)}
    # Of the formats with the same kinds of values, that with the shortest opening is tried most often.
    by_kinds = {}
    for line in sorted(lines, key=lambda line: (line.find("%"), line), reverse=True):
        kinds = re.findall(r"%[\d.zl]*([a-z])", line)
        by_kinds[tuple(kind in "svq" for kind in kinds), line.startswith("assert: ")] = line
    assert len(by_kinds) > 10
    assert [line for line in by_kinds.values() if is_slow(symptoms.wording_of(line).pattern)] == []


def calls_of(work):
    calls = 0

    def count(_frame, event, _argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(
    ("repeated", "calls_for_each"),
    [
        ("got exception error ", 2),
        ("ValueError: unauthorized ", 2),
        (BUILD, 30),
        (BUILD + GAVE_UP, 30),
        ("- kv 1: key{} arr[str,512] = [\n", 10),
    ],
)
def test_a_repeated_text_costs_few_calls_each(diagnose, repeated, calls_for_each):
    def calls(times):
        first = "" if repeated.startswith("Value") else LOADED
        log = first + "".join(map(repeated.format, range(times)))
        return calls_of(lambda: diagnose(log))

    calls(1)  # reads the table
    assert calls(4000) - calls(2000) < 2000 * calls_for_each


def test_of_100_000_starts_the_last_is_diagnosed(diagnose):
    (*_, last) = diagnose((BUILD + "main: error: x\n") * 100_000 + BUILD + NO_ROOM + GAVE_UP)
    assert codes(last) == {"out-of-memory": "fails"}


@pytest.mark.parametrize("flag", ["-ot ", "--override_tensor="])
def test_a_logs_own_pattern_is_not_run(diagnose, flag):
    log = opening() + CONTEXT + NO_ROOM + GAVE_UP
    (plain,) = diagnose(f"llama-server -c 131072\n{log}")
    (with_pattern,) = diagnose(f"llama-server {flag}{'(.*)*' * 9}x=CPU\n{log}")
    assert (plain.memory is None, with_pattern.memory is None) == (False, True)
    assert codes(with_pattern) == {"out-of-memory": "fails"}


@pytest.mark.parametrize(("gpus", "is_searched"), [(8, True), (64, False)])
def test_flags_are_not_searched_for_very_many_gpus(diagnose, gpus, is_searched):
    devices = "".join(f"using device CUDA{gpu} (GPU) - {96000 // gpus} MiB free\n" for gpu in range(gpus))
    (result,) = diagnose(opening() + devices + CONTEXT + "offloaded 81/81 layers\n" + NO_ROOM + GAVE_UP)
    assert ("estimated to fit" in result.deciding_finding.fix) == is_searched


@pytest.mark.parametrize("architecture", ["../../llama.cpp/builds", "a" * 400], ids=["a path", "too long"])
def test_an_architecture_is_not_taken_for_a_files_name(diagnose, architecture):
    (result,) = diagnose(f"- kv 0: general.architecture str = {architecture}\nerror loading model: no reason")
    assert codes(result) == {"runtime-refused": "fails"}


def test_half_a_character_in_a_docker_record(diagnose, db):
    record = json.dumps({"log": "error loading model: \ud800\n"}, separators=",:")
    (result,) = diagnose(record, database=db)
    assert result.deciding_finding.prints == "error loading model: ?"


@needs_posix
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("build: 1 (zzzzzzz)", "build 1, commit zzzzzzz"),
        ("KoboldCpp - Version 0.1", "koboldcpp:0.1"),
        ("build: 9894 (abcdef0)", "llama.cpp:abcdef0"),
        ("LM Studio", "lm-studio:unknown"),
        ("", "llama.cpp:unknown"),
    ],
)
def test_an_install_named_like_the_logs_runtime_is_not_started(diagnose, write, db, tmp_path, line, name):
    write()
    program = tmp_path / name / "llama-server"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n: > '{tmp_path}/started'\n")
    program.chmod(0o755)
    (result,) = diagnose(f"{line}\n{LOADING}{LOADED}", database=db)
    assert (result.verdict, (tmp_path / "started").exists()) == ("ok", False)


@needs_posix
@pytest.mark.parametrize("flag", ["--lora", "--control-vector", "--mmproj", "-md", "--chat-template-file"])
def test_a_pipe_that_a_log_names_is_not_opened(diagnose, write, db, flag):
    write()
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"no model" * 100)  # so that a reader of a header would not wait for ever
    try:
        diagnose(f"{BUILD}llama-server {flag} pipe\n{LOADING}{LOADED}", database=db)
        assert os.read(pipe, 1000) == b"no model" * 100
    finally:
        os.close(pipe)
    assert rows(db, "SELECT predicted, outcome FROM runs") == [(None, "worked")]


def test_a_logged_launch_is_checked_only_with_local_regular_files(diagnose, write, db, tmp_path):
    write()
    write("draft.gguf")
    for flags in ("-md draft.gguf", f"-md /{tmp_path}/draft.gguf", "-md .", "-hfd owner/repo", "-ot x=CPU"):
        diagnose(f"{BUILD}llama-server {flags}\n{LOADING}{LOADED}", database=db)
    assert rows(db, "SELECT flags LIKE '-md draft.gguf%' FROM runs WHERE predicted IS NOT NULL") == [(1,)]
