"""data/symptoms.json and data/log_programs.json agree with the support table, the rules and each other."""

import ast
import json
import re
from fnmatch import filter as matching
from pathlib import Path

import pytest

import ggufcheck
from ggufcheck.diagnosis import places, symptoms
from ggufcheck.diagnosis.programs import worded
from ggufcheck.rules.engine.advisories import finding_of
from ggufcheck.rules.explanations import EXPLANATIONS
from ggufcheck.table import apps
from ggufcheck.table.current import current_table, downstream
from ggufcheck.util.files import read_knowledge
from support import ROOT

LISTED = [*symptoms.of_groups(*symptoms.SYMPTOMS), *(part.symptom for part in places._parts())]
PROGRAMS = read_knowledge("log_programs.json")
NOTHING_TO_SET = "Update the program, or try another file: it has no setting for this."


def names_a_flag(text):
    without_commands = re.sub(r"`[a-z][^`]*`", "", text)
    return re.search(r"(?<![\w-])--?[a-z]", without_commands) is not None


def test_each_code_is_explained_and_each_program_is_a_runtime():
    assert {symptom.code for symptom in LISTED} <= set(EXPLANATIONS)
    assert {program["name"] for program in PROGRAMS} <= set(apps.NAMES)


def test_each_mined_fact_is_in_the_table():
    table = current_table()
    timelines = [table.timeline, downstream("ollama", table).timeline]
    absent = []
    for symptom in LISTED:
        mined = [line for line in symptom.lines if isinstance(line, symptoms.Mined)]
        # A name that is asked of each back end need be in only one.
        known = [name for facts in mined for timeline in timelines for name in timeline.history(facts.kind)]
        absent += [name for facts in mined for name in facts.names if not matching(known, name)]
    assert absent == []


def test_each_shared_fix_is_word_for_word_a_rules_or_an_explanations():
    texts = {explanation.fix for explanation in EXPLANATIONS.values()}
    for file in Path(ggufcheck.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        texts |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    refusals = (ROOT / "data" / "startup_refusals.json").read_text("utf-8")
    fixes = [worded(advice, None) for advice in symptoms.SHARED_FIXES.values()]
    assert [fix for fix in fixes if fix not in texts and json.dumps(fix) not in refusals] == []


def test_no_flag_hides_in_the_text_of_a_fix():
    """Another program would be told of it. A rule's or an explanation's fix belongs in `shared_fixes`."""
    steps = {step for symptom in [*LISTED, *symptoms.fatal(current_table().timeline)] for step in symptom.fix}
    assert [step for step in steps if names_a_flag(step.say) and not step.only_llama_cpp] == []
    assert [step for step in steps if step.say.count("{}") != len(step.flags)] == []
    for advisory in current_table().advisories:
        if advisory.runtime == "llama.cpp":
            assert not names_a_flag(finding_of(advisory, takes_flags=False).fix or ""), advisory.id


@pytest.mark.parametrize(
    ("mark", "line", "fix"),
    [
        (
            "",
            "V cache quantization requires flash_attn",
            "Leave the V cache as f16. Or run with `--flash-attn on`.",
        ),
        (
            "ollama run m",
            "V cache quantization requires flash_attn",
            "Leave the V cache as f16. Or run with `OLLAMA_FLASH_ATTENTION=1`.",
        ),
        (
            "LM Studio",
            "V cache quantization requires flash_attn",
            "Leave the V cache as f16. Or run with `Flash Attention on`.",
        ),
        ("KoboldCpp", "V cache quantization requires flash_attn", "Leave the V cache as f16."),
        (
            "llama_cpp/llama.py",
            "encoder requires n_ubatch >= n_tokens",
            "Raise `n_ubatch` to the longest input.",
        ),
        ("LM Studio", "missing result_norm/result_embd tensor", NOTHING_TO_SET),
        ("LM Studio", "error: invalid argument: --ctx-sise", NOTHING_TO_SET),
        ("LM Studio", "ctx_dft: positions are decreasing", "The files are fine and need no new download."),
    ],
)
def test_a_fix_is_in_the_programs_words(tmp_path, mark, line, fix):
    log = tmp_path / "run.log"
    log.write_text(f"{mark}\n{line}\n", "utf-8")
    (result,) = ggufcheck.diagnose(log).results
    assert result.deciding_finding.fix == fix
