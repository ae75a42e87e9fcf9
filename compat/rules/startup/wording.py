"""Says what a refusal of the start-up means, and finds the least change of flags that avoids it."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ...util.formatting import format_list
from ...util.knowledge import read_knowledge
from ..layout.clauses import Clause
from ..serving.trial import Changes, Refusal, Settings, Trial, flash_settings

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
BY_LAYER = "Run with `--split-mode layer`."
FLASH_OR_PLAIN_V = "Leave the V cache as f16. Or run with `--flash-attn on`."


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
