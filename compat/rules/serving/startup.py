"""Rules for flags with which a build cannot make a context for this model, and the flags that avoid that.

They apply the mined conditions of `llama_init_from_model`, of the constructors that it calls, and of the
server's code around it.
"""

import math
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.files import read_knowledge
from ...util.formatting import format_list
from ..base import Findings, RuleContext, Unchecked, render, shared
from ..graph import CHECKS, failed_check
from ..layout.clauses import Clause
from .trial import (
    CACHE_SETTINGS,
    POOLING_TYPES,
    Changes,
    Refusal,
    Settings,
    Trial,
    draft_settings,
    flash_settings,
    gpus_of,
    position_of,
    uses_of,
    without_flags,
)

_PLAIN_CACHE = "f16"
_USUAL_CONTEXT = 4096
_USUAL_BATCH = 512

_FLAGS = {
    "context": "--ctx-size",
    "batch": "--batch-size",
    "ubatch": "--ubatch-size",
    "slots": "--parallel",
    "kv_unified": "--kv-unified",
    "swa_full": "--swa-full",
    "flash": "--flash-attn",
    "flash_is_on": "--flash-attn",
    "embedding": "--embeddings",
    "reranking": "--reranking",
    "pooling": "--pooling",
    "split_mode": "--split-mode",
    "main_gpu": "--main-gpu",
}
_QUANTISED_V = re.compile(r"V cache.*requires")

_DEFAULT_CACHE_TYPES = ("f16", "f16")
_PLAIN_CACHES = dict.fromkeys(CACHE_SETTINGS)
_NEEDS_GPU = "gpus()"
_HAS_CACHE = "has_cache()"
_POOLING_SETTINGS = frozenset({"embedding", "reranking", "pooling"})

_EXPERT_CACHE = "--moe-cache-mib"


class Cure(NamedTuple):
    """A change of settings, and the flags that make it."""

    changes: Changes
    flags: tuple[str, ...]


class CacheFlags(NamedTuple):
    """The flags that set the types of one context's cache."""

    k: str
    v: str


MODEL_CACHE_FLAGS = CacheFlags(k="--cache-type-k", v="--cache-type-v")
DRAFT_CACHE_FLAGS = CacheFlags(k="--cache-type-k-draft", v="--cache-type-v-draft")


def find_cure(trial: Trial, refusal: Refusal, clauses: list[Clause], cache_flags: CacheFlags) -> Cure | None:
    """Return the cheapest change that passes all these tests, or else one that passes the failed one."""
    involved = trial.startup.settings_in(refusal.clause.when)
    partial_cure = None
    for cure in _candidates(trial, refusal, cache_flags):
        if involved.isdisjoint(cure.changes):
            continue
        remaining = [failed.clause for failed in trial.with_settings(cure.changes).refusals(clauses)]
        if not remaining:
            return cure
        if refusal.clause not in remaining and partial_cure is None:
            partial_cure = cure
    return partial_cure


def _candidates(trial: Trial, refusal: Refusal, cache_flags: CacheFlags) -> Iterator[Cure]:
    """Yield changes, beginning with those that give up the least of what the user asked for."""
    settings = trial.settings
    yield Cure(flash_settings("on"), _flash_attention_on(trial))

    cache_k = settings.get("cache_k", _PLAIN_CACHE)
    yield Cure({"cache_v": cache_k}, (cache_flags.v, cache_k))
    yield Cure({"cache_v": _PLAIN_CACHE}, (cache_flags.v, _PLAIN_CACHE))
    yield Cure({"cache_k": _PLAIN_CACHE}, (cache_flags.k, _PLAIN_CACHE))
    yield Cure(
        {"cache_k": _PLAIN_CACHE, "cache_v": _PLAIN_CACHE},
        (cache_flags.k, _PLAIN_CACHE, cache_flags.v, _PLAIN_CACHE),
    )

    yield Cure({"split_mode": "layer"}, ("--split-mode", "layer"))
    yield Cure({"batch": _USUAL_BATCH}, ("--batch-size", str(_USUAL_BATCH)))
    yield Cure({"context": _USUAL_CONTEXT}, ("--ctx-size", str(_USUAL_CONTEXT)))
    # A micro-batch that the slots share evenly.
    slots = trial.value("n_seq_max") or 1
    ubatch = math.ceil(max(settings.get("ubatch", 0), _USUAL_BATCH) / slots) * slots
    sizes = {"batch": ubatch, "ubatch": ubatch}
    yield Cure({"ubatch": ubatch}, ("--ubatch-size", str(ubatch)))
    yield Cure(sizes, ("--batch-size", str(ubatch), "--ubatch-size", str(ubatch)))

    limits = [value for value in refusal.values if isinstance(value, int) and value > 1]
    for slots in (*limits, 1):
        yield Cure({"slots": slots}, ("--parallel", str(slots)))


def _flash_attention_on(trial: Trial) -> tuple[str, ...]:
    if trial.context.launch.program == "bench":
        return ("--flash-attn", "1")
    if trial.build.get("default", "flash_attn") == "auto":  # the flag got its value together with "auto"
        return ("--flash-attn", "on")
    return ("--flash-attn",)


class Meaning(NamedTuple):
    """What a refusal means. The values of the runtime's message fill the sentence."""

    sentence: str
    fix: str
    """The cure for most launches. Where the model and the flags are known, `find_cure` finds the best one."""


def flags_for(names: Iterable[str], settings: Settings, cache_flags: CacheFlags) -> tuple[str, ...]:
    """Return the flags that give some of a launch's settings."""
    flag_of = {**_FLAGS, "cache_k": cache_flags.k, "cache_v": cache_flags.v}
    if "reranking" in settings:
        flag_of |= {"embedding": "--reranking", "pooling": "--reranking"}
    flags = [flag_of[name] for name in sorted(names) if name in flag_of]
    return tuple(dict.fromkeys(flags))


def describe(trial: Trial, refusal: Refusal, flags: tuple[str, ...], of_draft: bool) -> str:
    """Return the message of a finding."""
    sentence = _meaning(trial, refusal)
    if sentence is None:
        sentence = f"This build cannot start this model with {format_list(flags) or 'its default settings'}."
    if of_draft:
        return f"For the draft: {sentence}"
    return sentence


def _meaning(trial: Trial, refusal: Refusal) -> str | None:
    message = refusal.clause.subject
    if _QUANTISED_V.search(message) and not trial.with_settings(flash_settings("on")).passes(refusal.clause):
        return "A quantised V cache needs flash attention, which this build turns off for this model."
    if not message and "token(" in refusal.clause.when:
        return "This build ranks only with BOS, EOS and separator tokens, and the vocabulary lacks one."
    meaning = meaning_of(message, value_count=len(refusal.values))
    if meaning is None:
        return None
    return meaning.sentence.format(*refusal.values)


def meaning_of(message: str, value_count: int) -> Meaning | None:
    """Say what one of the start-up's messages means, in a sentence that so many values fill."""
    for known in _meanings():
        if re.search(known["pattern"], message) and known["sentence"].count("{") <= value_count:
            return Meaning(sentence=known["sentence"], fix=known["fix"])
    return None


@cache
def _meanings() -> list[dict[str, str]]:
    return list(read_knowledge("startup_refusals.json"))


def cache_types(context: RuleContext, build: Capabilities) -> Findings:
    """Make the start-up's tests that read a cache type which the launch gives."""
    launch = context.launch
    if (launch.cache_k, launch.cache_v) != _DEFAULT_CACHE_TYPES:
        yield from _judge_cache(Trial(context, build), MODEL_CACHE_FLAGS)
    if (launch.draft_cache_k, launch.draft_cache_v) != _DEFAULT_CACHE_TYPES:
        yield from _draft_cache(context, build)


def other_settings(context: RuleContext, build: Capabilities) -> Findings:
    """Make the start-up's other tests. Programs other than the server choose their sizes in other ways."""
    if context.launch.program != "server" or context.facts.summary.kind != "model":
        return
    # If all tests pass with plain caches, the launch's own cache types make no difference to this rule.
    trial = Trial(context, build, _PLAIN_CACHES)
    if trial.startup.is_opaque:
        yield from _not_understood(trial, trial.settings, MODEL_CACHE_FLAGS)
        return
    findings = []
    if trial.refusals(_other_tests(context, build, frozenset())):
        trial = Trial(context, build)
        tests = _other_tests(context, build, trial.settings.among(CACHE_SETTINGS))
        findings = list(_judge(trial, tests, MODEL_CACHE_FLAGS))
    yield from findings or _impossible_sizes(trial)


@shared
def _other_tests(context: RuleContext, build: Capabilities, cache_settings: frozenset[str]) -> list[Clause]:
    """The tests that read none of some settings."""
    trial = Trial(context, build)
    cache_tests = trial.startup.refusals_reading(cache_settings)
    tests = [clause for clause in trial.startup.refusals if clause not in cache_tests]
    if trial.value("embeddings") and trial.model.has_cache() is False:
        return [_on_first_run(trial, clause) for clause in tests]
    return tests


def _on_first_run(trial: Trial, test: Clause) -> Clause:
    """Make a test of the pooling apply to a model without a cache.

    Some builds reserve a graph only if there is a cache. The warm-up builds one in any case.
    """
    settings = trial.startup.settings_in(test.when)
    if _HAS_CACHE not in test.when or not settings <= _POOLING_SETTINGS:
        return test
    return Clause(f"refuse {test.subject}", {"when": test.when.replace(_HAS_CACHE, "1")})


def main_gpu(context: RuleContext, build: Capabilities, gpu_count: int) -> Findings:
    """Make the tests that the launch alone leaves open, now that the machine's GPUs are counted."""
    launch = context.launch
    if launch.main_gpu > 0 and gpus_of(launch) is None and not uses_of(launch, "--rpc"):
        trial = Trial(context, build, {"gpus": gpu_count})
        tests = [clause for clause in trial.startup.refusals if _NEEDS_GPU in clause.when]
        yield from _judge(trial, tests, MODEL_CACHE_FLAGS)


def _draft_cache(context: RuleContext, build: Capabilities) -> Findings:
    launch = context.launch
    settings = draft_settings(launch, Settings(launch, build, {}))
    if context.draft:
        # Overrides are for the main model alone.
        of_draft = RuleContext(facts=context.draft, launch=Launch(program="draft"))
        trial = Trial(of_draft, build, settings)
    else:
        trial = Trial(without_flags(context), build, settings)
        if not launch.drafts_with_mtp or not trial.value("mtp_has_draft_cache"):
            return
    for finding in _judge_cache(trial, DRAFT_CACHE_FLAGS):
        if not isinstance(finding, Finding) or _stops_server(finding, trial):
            yield finding
        elif finding.effect == "fails":
            message = f"{finding.message} The server goes on without the draft."
            yield finding._replace(effect="warns", message=message)


def _stops_server(of_draft: Finding, trial: Trial) -> bool:
    """Some servers survive a refusal of the draft's context, but none survives a failed assertion."""
    return "GGML_ASSERT" in (of_draft.prints or "") or not trial.value("goes_on_without_draft")


def _judge_cache(trial: Trial, cache_flags: CacheFlags) -> Findings:
    given = trial.settings.among(CACHE_SETTINGS)
    if trial.startup.is_opaque or not trial.startup.is_mined:
        yield from _not_understood(trial, given, cache_flags)
    else:
        yield from _judge(trial, list(trial.startup.refusals_reading(given)), cache_flags)


def _judge(trial: Trial, tests: list[Clause], cache_flags: CacheFlags) -> Findings:
    """Report the first test that fails, or else the first that the launch's flags may make fail."""
    refusals = trial.refusals(tests)
    if len(refusals) > 1:
        refusals.sort(key=lambda refusal: position_of(refusal.clause, trial.build))
    doubts = []
    for refusal in refusals:
        if refusal.certain:
            yield _refused(trial, refusal, tests, cache_flags)
            return
        if _NEEDS_GPU in refusal.clause.when:
            yield Unchecked(
                "Whether you have the GPU that this split mode needs. Name its kind with --backend."
            )
        elif trial.given_to(refusal.clause):
            doubts.append(refusal)
    if doubts and trial.model.loads:
        yield _undecided(trial, doubts[0], cache_flags)


def _refused(trial: Trial, refusal: Refusal, tests: list[Clause], cache_flags: CacheFlags) -> Finding:
    cure = find_cure(trial, refusal, tests, cache_flags)
    subjects = _flags_involved(trial, refusal, cache_flags)
    finding = Finding(
        code="invalid-flags",
        effect="fails",
        message=describe(trial, refusal, subjects, of_draft=cache_flags is DRAFT_CACHE_FLAGS),
        subjects=subjects,
        prints=_printed_line(trial, refusal),
        fix=f"Run without {format_list(subjects)}, or with another model or build.",
        blame="launch",
    )
    if cure is None:
        return finding
    return finding._replace(flags=cure.flags, fix=f"Run with `{shlex.join(cure.flags)}`.")


def _printed_line(trial: Trial, refusal: Refusal) -> str | None:
    values = [value for value in refusal.values if value is not None]
    if len(values) < len(refusal.values):
        values = []
    return render(trial.build, refusal.clause.subject, *values) or None


def _flags_involved(trial: Trial, refusal: Refusal, cache_flags: CacheFlags) -> tuple[str, ...]:
    """Return the flags without which a test would turn out otherwise, or else all those that it reads."""
    given = trial.given_to(refusal.clause)
    decisive = [name for name in given if trial.with_settings({name: None}).passes(refusal.clause)]
    return flags_for(decisive or given, trial.settings, cache_flags)


def _undecided(trial: Trial, doubt: Refusal, cache_flags: CacheFlags) -> Finding:
    subjects = _flags_involved(trial, doubt, cache_flags)
    return Finding(
        code="invalid-flags",
        effect="unknown",
        message=f"This build refuses {format_list(subjects)} for some models, perhaps also for this one.",
        subjects=subjects,
        prints=render(trial.build, doubt.clause.subject) or None,
        fix="Start it once to see.",
        blame="launch",
    )


def _not_understood(trial: Trial, doubted: Iterable[str], cache_flags: CacheFlags) -> Findings:
    """Doubt some settings, because the table has no clauses for this build."""
    subjects = flags_for(doubted, trial.settings, cache_flags)
    if subjects:
        yield Finding(
            code="invalid-flags",
            effect="unknown",
            message=f"It is not known for which models this build takes {format_list(subjects)}.",
            subjects=subjects,
            fix="Run `ggufcheck runtimes update`, or start it once to see.",
            blame="launch",
        )


def _impossible_sizes(trial: Trial) -> Findings:
    """Report the sizes that a build does not test, but dies of."""
    launch = trial.context.launch
    if launch.slots == 0:  # it divides the context by them
        yield _bad_size("The server needs at least one slot.", flag="--parallel", better_value="1")
    elif launch.context is not None and launch.context < 0 and trial.model.attends(0):
        message = "A negative context is read as four billion tokens. For the model's own length, give 0."
        yield _bad_size(message, flag="--ctx-size", better_value="0")


def _bad_size(message: str, *, flag: str, better_value: str) -> Finding:
    return Finding(
        code="invalid-flags",
        effect="fails",
        message=message,
        subjects=(flag,),
        blame="launch",
        flags=(flag, better_value),
    )


def reranking(context: RuleContext, build: Capabilities) -> Findings:
    """Check that no later --pooling undoes --reranking. Mirrors the server's handler of /rerank."""
    launch = context.launch
    if launch.program != "server" or not launch.reranking or not launch.pooling:
        return
    if Trial(context, build).value("pooling_type") not in (None, POOLING_TYPES["rank"]):
        *_, pooling = uses_of(launch, "--pooling")
        yield Finding(
            code="invalid-flags",
            effect="warns",
            message="--pooling replaces the pooling that --reranking sets, so /rerank gives no scores.",
            subjects=(pooling.word,),
            fix=f"Drop `{shlex.join(pooling.words)}`.",
            replaces=pooling.words,
            blame="launch",
        )


def expert_cache(context: RuleContext, build: Capabilities) -> Findings:
    """Check what the cache needs of the machine and the model. Mirrors `llama_moe_cache`'s constructor."""
    launch = context.launch
    if not launch.expert_cache or not build.has(CHECKS, "expert-cache-needs-gpu"):
        return
    unmet = {}
    if gpus_of(launch) == 0:
        unmet["expert-cache-needs-gpu"] = "needs a GPU"
    if launch.split_mode == "tensor":
        unmet["expert-cache-needs-whole-tensors"] = "does not work with --split-mode tensor"
    if not context.facts.summary.expert_count:
        unmet["expert-cache-needs-experts"] = "needs a mixture of experts, and this model is none"
    for check, reason in unmet.items():
        line = failed_check(build, check)
        if line:
            yield Finding(
                code="invalid-flags",
                effect="fails",
                message=f"The cache of {_EXPERT_CACHE} {reason}.",
                subjects=(_EXPERT_CACHE,),
                prints=line,
                flags=(_EXPERT_CACHE, "0"),
                blame="launch",
            )
            return
    yield Unchecked(
        f"Whether a GPU holds the cache of {_EXPERT_CACHE}, and that the experts of one token fit in it.",
        is_actionable=False,
    )
