"""Tries the miner on changed copies of a llama.cpp tree: python -m conformance.mutations TREE_OF_B12651.

A harmless refactoring must leave each model its verdict, or make it unknown. A real change must make the
model that it breaks fail, or be unknown.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ggufcheck.header.facts import Facts
from ggufcheck.mining.miner import single_build
from ggufcheck.mining.review.known_models import wrong_verdicts
from ggufcheck.mining.review.reviewer import TreeReviewer
from ggufcheck.mining.tree import Features, Tree
from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.engine.evaluator import Evaluator
from ggufcheck.table.capabilities import Runtime
from ggufcheck.table.target import Target
from support.facts import TABLE, facts_of

from .edits import HARMLESS, REAL, Edit, Files

_QWEN3 = {"general.architecture": "qwen3"}
_QWEN3_TENSORS = {"blk.{0..1}.attn_{q,k}_norm.weight": [64]}
HEALTHY = {
    "llama": {"base": "tiny-llama"},
    "tied": {"base": "tiny-llama", "tensors": {"output.weight": None}},
    "bpe": {"base": "tiny-bpe", "metadata": {"tokenizer.ggml.pre": "llama-bpe"}},
    "qwen3": {"base": "tiny-bpe", "metadata": _QWEN3, "tensors": _QWEN3_TENSORS},
}
BROKEN = {
    "no norm": {"base": "tiny-bpe", "metadata": _QWEN3},
    "stray tensor": {"base": "tiny-llama", "tensors": {"stray.weight": [64]}},
    "bad pre-tokenizer": {"base": "tiny-bpe", "metadata": {"tokenizer.ggml.pre": "none of them"}},
    "no merges": {"base": "tiny-bpe", "metadata": {"tokenizer.ggml.merges": None}},
}


def verdicts_on(files: Files, reviewer: TreeReviewer, models: dict[str, Facts]) -> dict[str, str]:
    """Mine the files, and return each model's verdict."""
    tree = Tree(files, str.encode)  # a text serves as its own content id
    return verdicts_with(reviewer.examine(tree), models)


def verdicts_with(features: Features, models: dict[str, Facts]) -> dict[str, str]:
    """Return each model's verdict on a build that has these features. A warning counts as ok."""
    timeline = single_build(features)
    runtime = Runtime(name="llama.cpp", version="changed", build=None, commit=None)
    target = Target(runtime=runtime, timeline=timeline, builds=(1, 1), evidence="source")
    verdicts = {}
    for name, facts in models.items():
        result = Evaluator(RuleContext(facts=facts), timeline, reported={}).result(target)
        verdicts[name] = result.verdict.replace("warns", "ok")
    return verdicts


def grade(verdicts: dict[str, str], expected: dict[str, str]) -> str:
    """Return "right" if all verdicts are as expected, "unknown" if the others are unknown, else "WRONG"."""
    unexpected = {verdicts[name] for name, verdict in expected.items() if verdicts[name] != verdict}
    if not unexpected:
        return "right"
    if unexpected == {"unknown"}:
        return "unknown"
    return "WRONG"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--only", default="", help="run only the edits whose names hold this text")
    arguments = parser.parse_args()
    on_disk = Tree.on_disk(arguments.tree)
    original = {path: on_disk.read(file).decode(errors="replace") for path, file in on_disk.files.items()}
    with tempfile.TemporaryDirectory() as folder:
        models = {name: facts_of(recipe, Path(folder, name)) for name, recipe in (HEALTHY | BROKEN).items()}
    as_before = dict.fromkeys(HEALTHY, "ok") | dict.fromkeys(BROKEN, "fails")
    reviewer = TreeReviewer(TABLE, judge=wrong_verdicts)
    if verdicts_on(original, reviewer, models) != as_before:
        print("The unchanged tree does not give the expected verdicts. Is it b12651?")
        return 1

    trials: list[tuple[str, Edit, dict[str, str]]] = [("harmless", edit, as_before) for edit in HARMLESS]
    trials += [("real", edit, {broken: "fails"}) for edit, broken in REAL]
    score: Counter[str] = Counter()
    for kind, edit, expected in trials:
        if arguments.only not in edit.__name__:
            continue
        files = dict(original)
        edit(files)
        verdicts = verdicts_on(files, reviewer, models)
        outcome = grade(verdicts, expected)
        score[f"{kind} {outcome}"] += 1
        changed = {name: verdict for name, verdict in verdicts.items() if verdict != as_before[name]}
        print(f"{outcome:8}{kind:9}{edit.__name__} {changed or ''}", flush=True)
    print(", ".join(f"{count} {label}" for label, count in sorted(score.items())))
    return int(any(label.endswith("WRONG") for label in score))


if __name__ == "__main__":
    sys.exit(main())
