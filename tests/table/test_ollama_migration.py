"""A model of Ollama's engine that an earlier release wrote as numbered terms."""

import json
from pathlib import Path

import pytest

from ggufcheck.migrations.tables.ollama_formulas import convert_entries
from ggufcheck.rules.ollama.failures import first_hit
from ggufcheck.table.directory import DataDirectory
from support import CASES
from support.facts import read
from support.ollama_models import changed

WRITTEN = json.loads((CASES / "numbered_terms.json").read_text("utf-8"))
"""The second entry of ollama/engine/qwen3next.json, in format 2."""


def described(model, facts):
    hit = first_hit(model, facts)
    return hit and (hit.failure["cause"], hit.failure.get("prints"), *hit[1:])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"tensors": {"blk.1.attn_q.weight": None}}, "nil"),
        ({"tensors": {"blk.1.attn_k.weight": [128, 128]}}, "shape"),
        ({"metadata": {"qwen3next.attention.head_count_kv": [2, 2]}}, "error"),
    ],
)
def test_it_judges_as_a_newly_mined_one_does(write, change, cause):
    facts = read(Path(write(**changed("qwen3next", change))))
    (converted,) = convert_entries(WRITTEN)
    _, mined, *_ = DataDirectory.shipped("ollama").json("engine/qwen3next.json")
    found = described(converted["value"], facts)
    assert found == described(mined["value"], facts)
    assert (found and found[0]) == cause
    assert converted["value"]["keys"] == mined["value"]["keys"]


def test_only_the_value_changes_and_only_once():
    converted = convert_entries(WRITTEN)
    assert [entry | {"value": None} for entry in converted] == [entry | {"value": None} for entry in WRITTEN]
    assert convert_entries(converted) == converted


def test_layers_are_told_apart_by_what_the_turn_decides():
    terms = [
        ["variable", 0],
        ["tensor", "blk.%d.a|blk.%d.b", "#0"],
        ["has", "#1"],
        ["<", "#0", 3],
        ["and", "#2", "#3"],
    ]
    failure = {"stage": "forward", "cause": "nil", "fault": "#4", "reached": True, "loops": [5]}
    (entry,) = convert_entries([{"name": "text", "value": {"terms": terms, "failures": [failure]}}])
    formulas = {"fault": "(tensor('blk.{}.a|blk.{}.b', i) and (i < 3))", "reached": "1", "loops": ["5"]}
    assert entry["value"]["failures"] == [failure | formulas]
    assert entry["value"]["turns"] == {"5": ["(i < 3)", "shape('blk.{}.a|blk.{}.b', i)"]}
