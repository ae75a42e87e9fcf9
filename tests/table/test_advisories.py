"""Each file of data/advisories/ is well formed, agrees with the history, and is reported for its case."""

import ast
import inspect
import json
import re

import pytest
from jsonschema_rs import Draft202012Validator

from conformance import server
from conformance.advisories import CASES, is_reported, read_case
from ggufcheck.mining.advisories import index_of
from ggufcheck.rules.engine import conditions
from ggufcheck.table.advisories import INDEX, Advisories, Advisory
from ggufcheck.table.backends import BACKEND_TITLES
from ggufcheck.table.current import current_table
from support import ROOT

FOLDER = ROOT / "data" / "advisories"
ENTRIES = {file.stem: json.loads(file.read_bytes()) for file in sorted(FOLDER.glob("*.json"))}
SCHEMA = json.loads((ROOT / "data" / "schemas" / INDEX).read_bytes())
VALIDATOR = Draft202012Validator(SCHEMA)
KINDS = {"architecture": "architecture", "pre_tokenizer": "pre_tokenizer", "tokenizer": "tokenizer"}


def test_the_index_is_current():
    assert (FOLDER.parent / INDEX).read_text("utf-8") == index_of(FOLDER), "Run `make advisories`."


def term(name):
    """The method behind a name of the vocabulary, and the name without any companion's prefix."""
    if name in conditions.LAUNCH_NAMES:
        return getattr(conditions.LaunchTerms, name), name
    name = name if name in conditions.FILE_NAMES else name.partition("_")[2]
    return getattr(conditions.FileTerms, name), name


def mistakes(condition):
    """What would keep a condition from ever holding: a wrong number of arguments, or a misspelt value."""
    timeline = current_table().timeline
    values = {name: set(timeline.history(kind)) | {""} for name, kind in KINDS.items()}
    values |= {"backend": set(BACKEND_TITLES), "projector_is": set(timeline.history("projector"))}
    values |= dict.fromkeys(("flag", "flag_value"), frozenset(current_table().flags))
    values |= dict.fromkeys(("type", "has_type"), frozenset(timeline.history("type_size")))
    nodes = list(ast.walk(ast.parse(condition)))
    calls = {node.func: node.args for node in nodes if isinstance(node, ast.Call)}
    compared = {
        getattr(node.left, "func", node.left): node.comparators[0]
        for node in nodes
        if isinstance(node, ast.Compare)
    }
    for node in nodes:
        if not isinstance(node, ast.Name) or node.id not in conditions.formula(condition).names:
            continue
        method, name = term(node.id)
        arguments = calls.get(node, [])
        inspect.signature(method).bind(None, *arguments)
        named = arguments[0] if arguments and name != "type" else compared.get(node)
        if name in values and named:
            texts = {part.value for part in ast.walk(named) if isinstance(part, ast.Constant)}
            yield from texts - values[name]


@pytest.mark.parametrize("name", ENTRIES)
def test_an_advisory_is_sound(name):
    entry = ENTRIES[name]
    assert [error.message for error in VALIDATOR.iter_errors([entry])] == []
    assert entry["id"] == name
    first, first_without = entry.get("builds", (0, None))
    assert first_without is None or first < first_without
    for field, build in (("introduced_by", first), ("fixed_by", first_without)):
        if field in entry:
            assert current_table().commit_of(build) in (entry[field], None), field
    if "when" in entry:
        assert conditions.is_understood(entry["when"])
        assert list(mistakes(entry["when"])) == []
    for pattern in entry.get("in_logs", ()):
        assert not re.search(pattern, "")
    if entry["evidence"] == "run" and "source" not in entry:
        assert "shows" in read_case(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(file.stem for file in CASES.glob("*.json")))
def test_an_advisory_is_reported_for_its_case_until_the_fix(name, tmp_path, monkeypatch):
    (advisory,) = Advisories([ENTRIES[name]])
    case = read_case(name)
    monkeypatch.chdir(tmp_path)
    flags = server.prepare(case, tmp_path)
    first, first_without = advisory.builds
    assert is_reported(advisory, case, flags, first_without - 1 if first_without else first)
    assert not first_without or not is_reported(advisory, case, flags, first_without)


def test_a_misspelt_value_is_found():
    condition = "draft_architecture in ('llama', 'lama') and has_type('Q4K') and backend == 'cuda'"
    assert sorted(mistakes(condition)) == ["Q4K", "lama"]


@pytest.mark.parametrize(
    "change",
    [{"wehn": "recurrent"}, {"effect": "unknown"}, {"in_logs": "a pattern"}, {"builds": [10]}],
    ids=json.dumps,
)
def test_the_schema_rejects_a_malformed_entry(change):
    entry = ENTRIES["gemma-rope-type"]
    assert (VALIDATOR.is_valid([entry]), VALIDATOR.is_valid([entry | change])) == (True, False)


def test_the_schema_has_the_fields_of_the_code():
    assert set(SCHEMA["items"]["properties"]) == set(Advisory._fields)


def test_the_manual_has_the_whole_vocabulary():
    documented = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "advisories.md").read_text("utf-8")))
    assert (conditions.FILE_NAMES | conditions.LAUNCH_NAMES) - documented == set()
