"""The shipped support tables match their schema, and the manual describes every kind of fact."""

import json

import pytest
from jsonschema_rs import Draft202012Validator

from ggufcheck.table.kinds import KINDS
from support import ROOT

SCHEMA = json.loads((ROOT / "docs/support-table.schema.json").read_text("utf-8"))


def validator(definition):
    return Draft202012Validator({**SCHEMA, "$ref": f"#/$defs/{definition}"})


def definition_of(file, folder):
    if file.parent == folder:
        return file.stem
    return file.parent.name if file.parent.name in ("layout", "engine") else "facts"


@pytest.mark.parametrize(
    "runtime", sorted(file.parent.name for file in ROOT.glob("data/*/*.json") if file.stem == "builds")
)
def test_the_shipped_table_matches_the_schema(runtime):
    folder = ROOT / "data" / runtime
    for file in set(folder.rglob("*.json")) - {folder / "profile.json"}:  # test_knowledge.py has that one
        errors = validator(definition_of(file, folder)).iter_errors(json.loads(file.read_text("utf-8")))
        assert [error.message for error in errors] == [], file


@pytest.mark.parametrize(
    "change", [{"spans": [[5]]}, {"name": "tensr x"}, {"value": {"shap": ["1"]}}, {"evidence": "guess"}]
)
def test_the_schema_refuses_a_malformed_entry(change):
    entry = {"name": "tensor x", "value": {"shape": ["1"]}, "spans": [[5, None]], "evidence": "history"}
    assert validator("layout").is_valid([entry])
    assert not validator("layout").is_valid([entry | change])


def test_every_kind_of_fact_is_described():
    files = ROOT.glob("data/*/support.json")
    kinds = {entry["kind"] for file in files for entry in json.loads(file.read_text("utf-8"))}
    assert kinds <= KINDS.keys()
