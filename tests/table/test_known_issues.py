"""The schema of data/known_issues.json refuses a malformed entry, and describes what the code reads."""

import json

import pytest
from jsonschema_rs import Draft202012Validator

from ggufcheck.table.known_issue import Circumstances, KnownIssue
from ggufcheck.util.files import read_knowledge

SCHEMA = read_knowledge("schemas/known_issues.json")
ENTRY = {"id": "x", "runtime": "llama.cpp", "message": "Wrong.", "source": "a commit", "builds": [10, 20]}


@pytest.mark.parametrize(
    "change",
    [
        {"wehn": {}},
        {"when": {"arch": ["llama"]}},
        {"unless": {"architecture": "llama"}},
        {"in_logs": "a pattern"},
        {"only_in_logs": True},
        {"builds": [10, None]},
    ],
    ids=json.dumps,
)
def test_a_malformed_entry_is_rejected(change):
    validator = Draft202012Validator(SCHEMA)
    assert (validator.is_valid([ENTRY]), validator.is_valid([ENTRY | change])) == (True, False)


def test_the_schema_has_the_fields_and_conditions_of_the_code():
    assert set(SCHEMA["items"]["properties"]) == set(KnownIssue._fields)
    assert set(SCHEMA["$defs"]["conditions"]["properties"]) == set(Circumstances._fields)
