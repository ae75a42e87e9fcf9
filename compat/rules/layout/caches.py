"""What each layer caches, by the build's own choice of cache and its definitions.

Mirrors `llama_model::create_memory` and the constructors of the caches that it makes.
"""

from functools import cache, partial
from typing import Any, NamedTuple

from ...header.facts import Summary
from ...memory.amounts import CacheLayout, Layer
from ...table.capabilities import Capabilities
from ...util.files import read_knowledge
from ..base import RuleContext
from .environment import MAX_LAYERS
from .outline import Evaluated, outcome_of


class _CacheClass(NamedTuple):
    """The parts that one of llama.cpp's classes of cache has."""

    attention: bool = False
    sliding_window: bool = False
    recurrent: bool = False


@cache
def _cache_classes() -> dict[str, _CacheClass]:
    entries = read_knowledge("cache_classes.json")
    return {entry["name"]: _CacheClass(**dict.fromkeys(entry["parts"], True)) for entry in entries}


# A layer filter's value is 0 if the build passes no filter, and otherwise one more than the filter's answer.
_NO_FILTER = 0
_FILTERED_OUT = 1


class _NotModelled(Exception):
    """Something that the cache's size depends on is unknown."""


def cache_layout(
    context: RuleContext, build: Capabilities, flash: bool, by_keys_alone: bool = False
) -> CacheLayout | None:
    """The model's caches. None if the layout is unknown, does not load, or has a cache that is not modelled.

    With `by_keys_alone` the tensors need not be right, as for a model that is known only from a log.
    """
    facts = context.facts
    evaluated = outcome_of(context, build)
    if not evaluated or evaluated.outcome.faults:
        return None
    sizes_known = facts.whole and all(tensor.type in facts.types for tensor in facts.tensors.values())
    if not by_keys_alone and not (evaluated.outcome.loads and sizes_known):
        return None
    try:
        return _CacheBuilder(evaluated, build).layout(facts.summary, flash)
    except _NotModelled:
        return None


class CacheParts(NamedTuple):
    """The parts of a model's cache, of "full", "sliding" and "recurrent"."""

    all: frozenset[str]
    unused: frozenset[str]
    """Those that hold no layer."""


def cache_parts(evaluated: Evaluated, build: Capabilities) -> CacheParts | None:
    """The parts of the cache that the build makes for a model. None if the cache is not modelled."""
    return build.shared(evaluated.evaluation, cache_parts, partial(_cache_parts, evaluated))


def _cache_parts(evaluated: Evaluated, build: Capabilities) -> CacheParts | None:
    try:
        return _CacheBuilder(evaluated, build).parts()
    except _NotModelled:
        return None


class _CacheBuilder:
    def __init__(self, evaluated: Evaluated, build: Capabilities) -> None:
        self._evaluation = evaluated.evaluation
        self._skipped_tensors = frozenset(evaluated.outcome.skipped_tensors)
        self._build = build
        self._class, self._filters = self._chosen_cache()
        if not self._class.recurrent and self._value("n_embd_k_s"):
            raise _NotModelled  # older builds keep a recurrent state in the cells of the KV cache

    def _chosen_cache(self) -> tuple[_CacheClass, list[str]]:
        """The class of cache, and a layer filter for each of its parts."""
        if not self._build.has("behaviour", "cache-per-architecture"):
            return _CacheClass(attention=True), []
        match self._evaluation.caches():
            case []:
                return _CacheClass(), []
            case [clause] if clause.subject in _cache_classes():
                return _cache_classes()[clause.subject], clause.filters
        raise _NotModelled

    def layout(self, summary: Summary, flash: bool) -> CacheLayout:
        count = self._evaluation.header.call("key", ".block_count")
        if not 0 < (count or 0) <= MAX_LAYERS:
            raise _NotModelled
        k_widths = [self._value("n_embd_k_gqa", "n_embd_gqa", layer=n) for n in range(count)]
        v_widths = [self._value("n_embd_v_gqa", "n_embd_gqa", layer=n) for n in range(count)]
        if not flash and self._build.has("behaviour", "widest-v"):
            v_widths = [max(v_widths)] * count
        if self._build.has("behaviour", "latent-cache-without-v") and self._value("is_mla"):
            v_widths = [0] * count
        layers = tuple(self._layer(n, k_widths[n], v_widths[n]) for n in range(count))
        first_mtp_layer = max(count - (summary.mtp_layers or 0), 0)
        return CacheLayout(
            layers=layers,
            kinds=frozenset(layers),
            mtp=tuple(Layer(k_widths[n], v_widths[n]) for n in range(first_mtp_layer, count)),
            window=self._value("n_swa"),
            heads=max(self._value("n_head", layer=n) for n in range(count)),
            head_width=self._value("n_embd_head_k", default=32),
            idle_tensors=self._skipped_tensors,
            rolls_back=self._build.has("state_rollback", summary.architecture or ""),
        )

    def parts(self) -> CacheParts:
        kind = self._class
        has_part = {"full": kind.attention, "sliding": kind.sliding_window, "recurrent": kind.recurrent}
        parts = frozenset(part for part in has_part if has_part[part])
        if len(parts) < 2:
            return CacheParts(all=parts, unused=frozenset())
        header = self._evaluation.header
        count = min(header.call("key", ".block_count") or 0, MAX_LAYERS)
        mtp_layers = header.call("key", ".nextn_predict_layers")
        if isinstance(mtp_layers, int):  # those are not in the model's own graph
            count -= mtp_layers
        unused = set(parts)
        for number in range(count):
            attends, has_state = self._parts_of(number)
            if has_state:
                unused.discard("recurrent")
            if attends and kind.sliding_window and self._value("is_swa", layer=number):
                unused.discard("sliding")
            elif attends:
                unused.discard("full")
            if not unused:
                break
        return CacheParts(all=parts, unused=frozenset(unused))

    def _parts_of(self, layer: int) -> tuple[bool, bool]:
        """Whether the attention part holds a layer, and whether the recurrent part does."""
        kind = self._class
        is_recurrent = kind.recurrent
        if kind.recurrent and kind.attention:
            is_recurrent = bool(self._value("is_recr", "is_recurrent", layer=layer))
        filters = iter(self._filters)  # the attention part's comes first
        attends = kind.attention and self._takes(next(filters, None), layer, by_default=not is_recurrent)
        has_state = kind.recurrent and self._takes(next(filters, None), layer, by_default=is_recurrent)
        return attends, has_state

    def _layer(self, layer: int, k_width: int, v_width: int) -> Layer:
        attends, has_state = self._parts_of(layer)
        if not attends or not self._value("has_kv", layer=layer, default=1):
            k_width = v_width = 0
        state = 0
        if has_state:
            state += self._value("n_embd_r", "n_embd_k_s", layer=layer)
            state += self._value("n_embd_s", "n_embd_v_s", layer=layer)
        slides = self._class.sliding_window and bool(self._value("is_swa", layer=layer))
        return Layer(k_width, v_width, int(state), slides)

    def _takes(self, layer_filter: str | None, layer: int, by_default: bool) -> bool:
        """Whether a part of the cache holds a layer."""
        if layer_filter is None:
            return by_default
        answer = self._evaluation.value(layer_filter, {"n": layer})
        if answer is None:
            raise _NotModelled
        if answer == _NO_FILTER:
            return by_default
        return bool(answer != _FILTERED_OUT)

    def _value(self, *names: str, layer: int = 0, default: int = 0) -> Any:
        """The value of the first of these names that the build defines: they were renamed over time."""
        header = self._evaluation.header
        for name in names:
            if name in header.definitions:
                value = header.call(name, layer)
                if value is None:
                    raise _NotModelled
                return value
        return default
