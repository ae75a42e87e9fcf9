"""Each hand-kept file of data/ matches the schema of the same name."""

import json

import pytest
from jsonschema_rs import Draft202012Validator

from support import ROOT

DATA = ROOT / "data"


def read(file):
    return json.loads(file.read_text("utf-8"))


@pytest.mark.parametrize("name", sorted(file.name for file in DATA.glob("schemas/*.json")))
def test_hand_kept_data_matches_its_schema(name):
    validator = Draft202012Validator(read(DATA / "schemas" / name))
    files = [file for file in DATA.rglob(name) if file.parent.name != "schemas"]
    assert files
    for file in files:
        assert [error.message for error in validator.iter_errors(read(file))] == [], file
