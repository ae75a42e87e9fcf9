"""Flags that do not suit a model. cases/startup.json has what real servers did."""

import json
import re

import pytest

import ggufcheck
from ggufcheck.launch.launch import Launch
from ggufcheck.mining.extractors.loader import ALWAYS_DEFINED
from ggufcheck.rules.base import RuleContext
from ggufcheck.rules.serving.startup import cache_types, other_settings
from ggufcheck.table.capabilities import Capabilities, Timeline
from support import CASES
from support.facts import TABLE, facts_of
from support.small_models import MODELS

RECORDED = json.loads((CASES / "startup.json").read_text("utf-8"))


@pytest.fixture
def command(write):
    """Split a launch such as "head-64 -md head-80" into words. The names of models stand for their files."""

    def path_of(word):
        if word not in MODELS:
            return word
        return write(f"{word}.gguf", **{"base": None, **MODELS[word]})

    return lambda words: [path_of(word) for word in words.split()]


@pytest.fixture
def launch(command, judge):
    def launch(words, runtime="b9222", **options):
        model, *flags = command(words)
        return judge(model, runtime, *flags, **options)

    return launch


def about_flags(result):
    return [finding for finding in result.findings if finding.code == "invalid-flags"]


@pytest.mark.parametrize("case", RECORDED, ids=[case["launch"] for case in RECORDED])
def test_agrees_with_real_servers(command, case):
    model, *flags = command(case["launch"])
    report = ggufcheck.check(model, list(case["results"]), flags=flags)
    for (runtime, observed), result in zip(case["results"].items(), report.results, strict=True):
        if observed == "works":
            assert result.verdict in ("ok", "warns"), runtime
            continue
        stage, _, printed = observed.partition(": ")
        assert result.verdict == {"load": "fails", "first-request": "warns"}[stage], runtime
        pieces = about_flags(result)[0].prints.split("...")
        assert all(piece in printed for piece in pieces), runtime


@pytest.mark.parametrize(
    ("words", "runtime", "cure"),
    [
        ("head-64 -ctv q8_0 -fa off", "b9222", "--flash-attn on"),
        ("head-64 -ctv q8_0", "b5649", "--flash-attn"),
        ("without-flash-attention -ctv q8_0", "b9222", "--cache-type-v f16"),
        ("head-80 -ctk q8_0 -ctv q8_0", "b9222", "--cache-type-k f16 --cache-type-v f16"),
        ("latent -ctk q8_0", "b12651", "--cache-type-v q8_0"),
        ("head-64 -md head-80 -ctkd q8_0", "b9222", "--cache-type-k-draft f16"),
        ("head-64 -np 100", "b6402", "--parallel 64"),
        ("head-64 -np 0", "b6402", "--parallel 1"),
        ("head-64 -c -1", "b6402", "--ctx-size 0"),
        ("encoder --embedding -np 3", "b12651", "--ubatch-size 513"),
    ],
)
def test_the_cheapest_cure_is_offered(launch, words, runtime, cure):
    result = launch(words, runtime)
    assert " ".join(about_flags(result)[0].flags) == cure
    assert result.working_flags is not None


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("encoder", "--embeddings"),
        ("encoder-without-pooling", "--embeddings --pooling mean"),
        ("reranker", "--reranking"),
        ("head-64 --embedding", "--pooling last"),
        ("encoder --embedding -ub 64", "--batch-size 512 --ubatch-size 512"),
    ],
)
def test_a_server_that_would_refuse_requests_warns(launch, words, advice):
    result = launch(words)
    assert result.verdict == "warns"
    assert " ".join(about_flags(result)[0].flags) == advice


def test_working_flags_also_cure_what_would_refuse_requests(launch):
    assert launch("head-64 --embedding -np 300").working_flags[-2:] == ("--pooling", "last")


def test_a_runtime_with_a_server_of_its_own_needs_no_flag_for_an_encoder(launch):
    assert about_flags(launch("encoder", "llama-cpp-python")) == []


def test_a_draft_that_the_server_drops_is_a_warning(launch):
    (finding,) = about_flags(launch("head-64 -md head-80 -ctkd q8_0", "b8646"))
    assert finding.effect == "warns"


def test_a_split_mode_that_needs_a_gpu_fails_only_without_one(launch):
    assert any("split mode needs" in reason for reason in launch("head-64 -sm none").unchecked)
    assert launch("head-64 -sm none -dev none").verdict == "fails"
    assert launch("head-64 -sm none", "b12651", backend="cpu").verdict == "ok"
    assert launch("head-64 -sm tensor", backend="cpu").working_flags == ("--split-mode", "layer")


@pytest.mark.parametrize(
    ("flags", "runtime", "warns"),
    [
        ("", "b10840", True),
        ("-ub 1120", "b10840", False),
        ("--image-max-tokens 512", "b10840", False),
        ("", "b12651", False),
    ],
)
def test_an_image_must_fit_in_the_micro_batch(launch, write, flags, runtime, warns):
    metadata = {
        "general.architecture": "clip",
        "clip.has_vision_encoder": True,
        "clip.vision.projector_type": "gemma4uv",
    }
    projector = write("mmproj.gguf", base=None, metadata=metadata, tensors={"v.patch_embd.weight": [16, 16]})
    assert bool(about_flags(launch(f"head-64 {flags}", runtime, mmproj=projector))) is warns


@pytest.mark.parametrize("flags", ["", "-c 8192 -np 4 -b 1024 -ub 256", "-ctk q8_0"])
def test_ordinary_flags_leave_no_doubt(command, flags):
    model, *words = command(f"head-64 {flags}")
    builds = ["b3300", "b4563", "b5649", "b7000", "b9000", "b10587", "latest"]
    assert [about_flags(result) for result in ggufcheck.check(model, builds, flags=words).results] == [[]] * 7


def test_layouts_define_every_hyperparameter_that_the_start_up_reads():
    formulas = json.dumps(TABLE.timeline.history("startup/context"))
    assert set(re.findall(r"model\('(\w+)'", formulas)) <= set(ALWAYS_DEFINED)


@pytest.mark.parametrize(
    ("clauses", "settings", "effects"),
    [
        ({"refuse no": {"when": "unknown(setting('slots'))"}}, {"slots": 2}, ["unknown"]),
        ({"refuse no": {"when": "unknown(setting('slots'))"}}, {"context": 64}, []),
        ({"opaque the start-up": True}, {"context": 64}, ["unknown"]),
        ({"opaque the start-up": True}, {}, []),
        ({}, {"cache_k": "q8_0"}, ["unknown"]),
        ({}, {"context": 64}, []),
    ],
)
def test_doubt_arises_only_from_settings_that_the_launch_gives(tmp_path, clauses, settings, effects):
    def history(kind):
        if kind == "startup/context":
            return {name: [(1, stated)] for name, stated in clauses.items()}
        return TABLE.timeline.history(kind)

    build = Capabilities(Timeline(history, history_end=9222, snapshots=()), 9222)
    context = RuleContext(
        facts=facts_of(MODELS["head-64"], tmp_path / "model.gguf"), launch=Launch(**settings)
    )
    findings = [*cache_types(context, build), *other_settings(context, build)]
    assert [finding.effect for finding in findings] == effects


@pytest.mark.parametrize(
    ("model", "runtime", "answers"),
    [
        ("head-64", "b5649", False),
        ("recurrent", "b5649", False),
        ("encoder", "b5649", True),
        ("recurrent", "b6402", True),
    ],
)
def test_some_builds_cannot_pool_a_decoder(launch, model, runtime, answers):
    result = launch(f"{model} --embedding --pooling mean", runtime)
    assert (result.verdict == "ok") == answers


def test_ranking_without_a_head_warns_where_the_build_allows_it(launch):
    def effects(words, runtime):
        return [finding.effect for finding in launch(words, runtime).findings if finding.effect != "note"]

    assert effects("encoder --reranking", "b9222") == ["warns"]
    assert effects("encoder --reranking", "b6402") == ["fails"]
    assert effects("reranker --reranking", "b9222") == []


def test_the_cache_of_experts_needs_a_gpu_and_experts(launch):
    """The first line is what b12651's CPU build printed. The second is from its source."""
    on_cpu = launch("latent --moe-cache-mib 300", "b12651", backend="cpu")
    dense = launch("head-64 --moe-cache-mib 300", "b12651", backend="cuda")
    assert [about_flags(result)[0].prints for result in (on_cpu, dense)] == [
        "MoE cache requires a GPU backend",
        "MoE cache requires a MoE model",
    ]
    assert dense.working_flags == ("--moe-cache-mib", "0")
    assert launch("latent --moe-cache-mib 300", "b12651", backend="cuda").loads
