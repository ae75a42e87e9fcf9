"""Verdicts against what real builds did, and against public bug reports."""

import json

import pytest

import ggufcheck
from support import CASES
from support.results import codes

LOADS = json.loads((CASES / "loads.json").read_text("utf-8"))
REPORTS = json.loads((CASES / "reports.json").read_text("utf-8"))
# The runtime names a symptom; these codes name a deeper cause of it.
DEEPER = {
    "unknown-architecture": {"not-a-model"},
    "missing-tensor": {"mtp-unsupported"},
    "tensor-shape": {"invalid-container"},
}
PRINTED = {
    "missing-pre-tokenizer",
    "special-token-mismatch",
    "special-token-out-of-range",
    "eos-not-eog",
    "eot-not-eog",
    "control-token-type",
}


@pytest.mark.parametrize("case", LOADS, ids=lambda case: case["id"])
def test_real_builds(case, write):
    report = ggufcheck.check(
        [write(**{"base": None, **case["recipe"]})], list(case["results"]), flags=case.get("flags", ())
    )
    for result, truth in zip(report.results, case["results"].values(), strict=True):
        build = result.runtime.build
        assert any(first <= build < (end or build + 1) for first, end in result.loads_on) == truth["loads"]
        if truth["loads"]:
            assert result.verdict in ("ok", "warns")
            assert {f.code for f in result.findings if f.prints} & PRINTED == set(truth["warnings"])
            assert not truth["printed"] or any(
                f.prints and f.prints in truth["printed"] for f in result.findings
            )
        else:
            assert result.verdict == "fails"
            fatal = {code for code, effect in codes(result).items() if effect == "fails"}
            assert truth["code"] == "other" or fatal & {truth["code"], *DEEPER.get(truth["code"], ())}


@pytest.mark.parametrize("case", REPORTS, ids=lambda case: case["id"])
def test_bug_reports(case, write, judge):
    path, wanted = write(**{"base": None, **case["recipe"]}), case["finding"]
    mmproj = write("mmproj.gguf", None, **case["mmproj"]) if "mmproj" in case else None

    def found(build):
        return any(
            (f.code, f.effect) == (wanted["code"], wanted["effect"])
            and wanted.get("subject") in (None, *f.subjects)
            for f in judge(path, build, mmproj=mmproj).findings
        )

    assert found(case["on"])
    assert not case["not_on"] or not found(case["not_on"])
