"""Says in plain words what a refusal of the start-up means."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ...util.formatting import format_list
from ...util.knowledge import read_knowledge
from .cures import CacheFlags
from .settings import Settings, flash_settings
from .trial import Refusal, Trial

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
