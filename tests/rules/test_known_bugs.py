"""How advisories are applied, with made-up entries."""

import json
import sqlite3

import pytest

import ggufcheck
from ggufcheck.table.advisories import Advisories
from ggufcheck.table.current import current_table
from support.results import codes, only

BUG = {
    "id": "bug",
    "builds": [6000, 9300],
    "evidence": "read",
    "part": "library",
    "when": "True",
    "effect": "warns",
    "summary": "It goes wrong.",
}
QWEN3 = {
    "metadata": {"general.architecture": "qwen3"},
    "tensors": {"blk.{0..1}.attn_{q,k}_norm.weight": [64]},
}


@pytest.fixture
def advise(monkeypatch):
    def advise(*changes):
        monkeypatch.setattr(current_table(), "advisories", Advisories(BUG | change for change in changes))

    return advise


def reported(result):
    return {finding.subjects[0] for finding in result.findings if finding.code == "known-issue"}


def test_the_vocabulary(advise, write, judge):
    true = [
        "architecture in ('llama', 'phi3') and 'lam' in architecture and architecture not in ('phi3',)",
        "key('.block_count') == 2 and key('.expert_count', 0) == 0 and not has('.expert_count')",
        "key('.context_length') == 777",
        "not listed('.block_count') and item('.block_count', 1) == 2 and most('.block_count') == 2",
        "count('tokenizer.ggml.tokens') == tokens and least('tokenizer.ggml.token_type') == 1",
        "head_size == 64 and not recurrent",
        "tensor('blk.*.attn_q.weight') and not tensor('*.bias') and extent(0, '*ffn_down*') == 512",
        "type('output.weight') == 'Q8_0' and has_type('Q8_0') and not has_type('Q8_0', 'blk.*')",
        "uneven(0, 512, 'Q8_0') and not uneven(0, 256)",
        "tokenizer == 'llama' and pre_tokenizer == '' and token_id('eos') == 2 and token_id('mask') == -1",
        "token_type('</s>') == 'control' and token_type('no such token') == '' and template == ''",
        "draft and draft_key('.block_count') == 2 and draft_key('.x', 5) == 5 and not draft_has_type('Q8_0')",
        "not projector and not projector_is('gemma3') and adapters + control_vectors == 0",
        "slots == 4 and streams == 1 and context == 1024 and batch == 2048 and ubatch == 512",
        "flash and jinja and fit and mmap and not swa_full and cache_k == 'q8_0' and cache_v == 'f16'",
        "not embeddings and pooling == 'none' and not speculates('draft-mtp') and program == 'server'",
        "flag('--threads') and flag_value('--threads', 0) == 3 and flag_value('--keep', 7) == 7",
        "split_mode == 'layer' and not placements and not request('tools')",
    ]
    unsettled = ["backend == 'cuda'", "gpu_layers > 0", "key('.x') == 1", "projector_has('x')", "1 / 0"]
    unknown = ["tomorrow", "x", "1 < 2 < 3", "((", "key()", "architecture in (tokenizer,)"]
    silent = [*unsettled, *unknown]
    conditions = [*true, *silent, *(f"not ({text})" for text in silent)]
    advise(*({"id": text, "when": text} for text in conditions), {"effect": "burns"}, {"part": "new"})
    model = write(base="tiny-llama", tensors={"output.weight": "q8_0"})
    draft = write("draft.gguf", base="tiny-llama")
    flags = ["-md", str(draft), "-c", "1024", "-ctk", "q8_0", "-t", "3"]
    result = judge(model, "b9222", *flags, "--override-kv", "llama.context_length=int:777")
    assert reported(result) == set(true)


def test_a_bug_of_a_back_end_needs_layers_on_it(advise, write, judge):
    advise({"when": "backend == 'cuda' and gpu_layers > 0"})
    assert reported(judge(write(), backend="cuda")) == {"bug"}
    assert not reported(judge(write(), "b9222", "-ngl", "0", backend="cuda"))
    assert not reported(judge(write(), backend="vulkan"))


def test_a_failing_advisory_leaves_loads_on_and_its_flags_are_tried(advise, write, judge):
    advise({"effect": "fails", "when": "flash", "flags": ["--flash-attn", "off"]})
    result = judge(write())
    assert (result.verdict, result.working_flags) == ("fails", ("--flash-attn", "off"))
    # Flash attention is the default from b6325.
    assert [result.loads_on[-2][1], result.loads_on[-1]] == [6325, (9300, None)]


@pytest.mark.parametrize(
    ("builds", "effect", "fix"),
    [
        ([5000, 5200], "warns", "Update to b5200 or later."),
        ([5000, 5200], "fails", "Update to b5200 or later."),
        ([5000, 5200], "note", "Update to b5092 or later."),
        ([6000, 6100], "warns", "Update to b5092 or later; to avoid every known bug with it, take b5092 "),
        ([6000, None], "warns", "Update to a build that loads it: b5092 to b5999."),
        ([5000, None], "warns", "Later builds load it, but each has a known bug"),
    ],
)
def test_an_update_avoids_builds_with_bugs(advise, write, judge, builds, effect, fix):
    advise({"builds": builds, "effect": effect})
    assert only(judge(write(**QWEN3), "b4900"), "unknown-architecture").fix.startswith(fix)


def test_the_fix_of_one_advisory_avoids_the_next(advise, write, judge):
    advise({"effect": "note", "workaround": "Wait."}, {"id": "next", "builds": [9290, 9400]})
    assert (
        only(judge(write()), "known-issue").fix
        == "Update to b9400 or later. b9400 is from 2026-05-28. Or: Wait."
    )


def test_a_downstream_has_the_bugs_of_the_parts_that_it_runs(advise, write, judge):
    advise(*({"id": part, "part": part, "builds": [5000, 9000]} for part in ("ggml", "library", "server")))
    result = judge(write(), "llama-cpp-python:0.3.16")
    assert reported(result) == {"ggml", "library"}
    release = result.findings[-1].fix.removeprefix("Update to ").removesuffix(" or later.")
    assert release.startswith("llama-cpp-python:")
    assert not reported(judge(write(), release))
    assert reported(judge(write(**QWEN3), "ollama:0.17.7")) == {"ggml"}


def test_an_open_range_fails_no_build_after_the_table(advise, write, judge):
    advise({"effect": "fails", "builds": [9000, None]})
    assert [judge(write(), build).verdict for build in ("b9222", "b99999")] == ["fails", "unknown"]


def test_ignoring_changes_no_stored_result(advise, write, run, db, tmp_path):
    advise({"effect": "fails"})
    check = ("check", write(), "-r", "b9222")
    statuses = [run(*check, *more).exit_code for more in (["--ignore", "Bug"], [], ["--ignore", "bug"], [])]
    assert statuses == [0, 1, 0, 1]
    with sqlite3.connect(db) as connection:
        assert connection.execute("select verdict from checks").fetchall() == [("fails",)]
    assert "No advisory has the id bog" in run(*check, "--ignore", "bog").output
    plan = tmp_path / "plan.toml"
    plan.write_text(f"models = ['{write()}']\nruntimes = ['b9222']\n")
    assert [run("sweep", plan, *more).exit_code for more in ([], ["--ignore", "bug"])] == [1, 0]
    command = ("--dry-run", "-r", "b9222", "--", "llama-server", "-m", write())
    assert [run("run", *more, *command).exit_code for more in ([], ["--ignore", "bug"])] == [1, 0]


def test_an_upgrade_shows_those_gained_and_lost(advise, write, run, db):
    advise({"id": "kept"}, {"id": "old", "builds": [6000, 8000]}, {"id": "new", "builds": [9000, 9300]})
    upgrade = ("check", write(), "-r", "b7000", "--upgrade-to", "b9222")
    changes = json.loads(run(*upgrade, "--json").stdout)["upgrade"]["advisories"]
    assert [(item["change"], item["id"]) for item in changes] == [("gained", "new"), ("lost", "old")]
    assert "lost    model.gguf: It goes wrong. (Advisory old.)" in run(*upgrade).stdout


def test_the_list(advise, run):
    advise({}, {"id": "new", "builds": [9400, None]}, {"id": "later", "when": "tomorrow"})

    def listed(*runtime):
        document = json.loads(run("runtimes", "advisories", *runtime, "--json").stdout)
        return [(item["id"], item["first_build_without"]) for item in document["advisories"]]

    assert listed() == [("new", None), ("bug", 9300)]
    assert listed("b9222") == listed("ollama:0.17.7") == [("bug", 9300)]
    assert "b6000 to b9299" in run("runtimes", "advisories").stdout


@pytest.mark.parametrize(
    ("build", "architecture", "matches"),
    [(7000, "phi3", True), (9400, "phi3", False), (7000, "llama", False)],
)
def test_a_log_matches_unless_its_build_or_model_rules_that_out(
    advise, tmp_path, build, architecture, matches
):
    advise({"when": "architecture == 'phi3' and adapters > 1", "in_logs": ["odd thing"]})
    log = tmp_path / "server.log"
    log.write_text(
        f"build: {build} ({current_table().commit_of(build)})\n"
        f"llama_model_loader: - kv   0:    general.architecture str   = {architecture}\n"
        "llama.cpp:1: odd thing failed\n"
    )
    (result,) = ggufcheck.diagnose(log).results
    assert ("known-issue" in codes(result)) == matches
    assert not matches or only(result, "known-issue").fix.startswith("Update to b9300 or later.")


@pytest.mark.parametrize(("runtime", "matches"), [("b7000", True), (None, False)])
def test_a_common_line_counts_only_with_the_build(advise, tmp_path, runtime, matches):
    advise({"in_logs": ["Segmentation fault"], "log_needs_build": True})
    log = tmp_path / "server.log"
    log.write_text("srv    load_model: loading model 'a.gguf'\nSegmentation fault (core dumped)\n")
    (result,) = ggufcheck.diagnose(log, runtime).results
    assert ("known-issue" in codes(result)) == matches
