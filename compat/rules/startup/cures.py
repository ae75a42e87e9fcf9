"""Finds the least change of flags with which a refusal is avoided."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..layout.clauses import Clause
from .settings import Changes, flash_settings
from .trial import Refusal, Trial

_PLAIN_CACHE = "f16"
_USUAL_CONTEXT = 4096
_USUAL_BATCH = 512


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
