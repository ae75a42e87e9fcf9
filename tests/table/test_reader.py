"""READER rises whenever data/ gains what the code of an earlier release would misread."""

import ast
import hashlib
import inspect
import json
import re

from ggufcheck.runtimes.published.archive import OF_THE_CODE
from ggufcheck.table import formulas, kinds
from ggufcheck.table.fetched import READER
from support import ROOT

VOCABULARIES = {1: "3a8ec881c7c37250"}
"""The digest of `vocabulary()` for each reader. Once a reader is released, its line stays as it is."""


def without_prose(schema):
    if isinstance(schema, dict):
        prose = [key for key in ("title", "description", "examples") if not isinstance(schema.get(key), dict)]
        return {key: without_prose(value) for key, value in schema.items() if key not in prose}
    if isinstance(schema, list):
        return list(map(without_prose, schema))
    return schema


def vocabulary():
    """The kinds of fact and their fields, the syntax and functions of formulas, schemas, and codes in use."""
    schemas = [ROOT / "docs/support-table.schema.json", *sorted(ROOT.glob("data/schemas/*.json"))]
    tree = ast.parse(inspect.getsource(kinds))
    return {
        "kinds": sorted([*kinds.KINDS, *kinds.FAMILIES]),
        "fields": sorted(ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)),
        "syntax": sorted([*formulas._SIGNS.values(), *formulas._OWN_FUNCTIONS]),
        "functions": sorted(functions_in_use()),
        "schemas": [
            without_prose(json.loads(file.read_bytes())) for file in schemas if file.name not in OF_THE_CODE
        ],
        "codes": sorted(
            set(re.findall(r'"code":\s*"([\w-]+)"', (ROOT / "data/symptoms.json").read_text("utf-8")))
        ),
    }


def functions_in_use():
    """The functions that mined formulas call and that the rules define, as opposed to the table itself."""
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("compat/rules/**/*.py"))
    defined = set(re.findall(r'"(\w+)"', source)) | set(re.findall(r"def _?(\w+)", source))
    called = set()
    for family in ("layout", "engine", "startup"):
        for file in ROOT.glob(f"data/*/{family}/*.json"):
            called.update(re.findall(r"\b([a-z_]+)\(", file.read_text("utf-8")))
    return called & defined


def test_the_reader_rises_with_the_vocabulary():
    digest = hashlib.sha256(json.dumps(vocabulary(), sort_keys=True).encode()).hexdigest()[:16]
    assert VOCABULARIES.get(READER) == digest, f"Raise READER, and list {digest} for it."
