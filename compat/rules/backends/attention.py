"""What a GPU back end does with a model's attention and cache, and the flags that keep both on the GPU.

Mirrors `llm_graph_context::build_attn_mha`, and how `llama_context` resolves `--flash-attn auto`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from ...memory.amounts import CacheLayout, Layer
from ...memory.settings import CACHE_TYPES, cache_type, is_quantised, uses_flash
from ...results import Finding
from ...table.capabilities import Capabilities
from ..base import Findings, RuleContext, Unchecked, render, shared
from ..layout import outcome_of
from ..serving.trial import Trial, caches_by_keys, flash_settings, without_flags
from .support import LOADER, Answer, Gpu, gpu_of

Place = Literal["gpu", "cpu", "off"]
"""Where flash attention runs, or "off" if it is not used."""

_POSITION_BIAS = "attn_rel_b"

_BEST_QUANTISED = "q8_0"
_SUBJECTS = ("--flash-attn", "--cache-type-k", "--cache-type-v")


class Heads(NamedTuple):
    """The attention of one kind of layer, in the names that the back ends' formulas use."""

    k_size: int
    v_size: int
    heads: int
    kv_heads: int
    sinks: bool
    alibi: bool


class Cache(NamedTuple):
    """The types of the cache, as flags name them."""

    k: str
    v: str

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that ask for it."""
        return ("--cache-type-k", self.k, "--cache-type-v", self.v)


_PLAIN_CACHE = Cache(k="f16", v="f16")


def attention_of(context: RuleContext, build: Capabilities) -> Place | None:
    """Where the GPU's layers have flash attention. None if no GPU back end is known, or it cannot be told."""
    gpu = gpu_of(context, build)
    if gpu is None or not gpu.is_mined:
        return None
    attention = Attention(gpu)
    if not attention.kinds:
        return None
    return attention.place(attention.cache)


@shared
def _kinds_among(context: RuleContext, build: Capabilities, layers: range) -> frozenset[Heads]:
    evaluated = outcome_of(context, build)
    if not evaluated or not evaluated.outcome.loads:
        return frozenset()
    header = evaluated.evaluation.header
    names = ("n_embd_head_k", "n_embd_head_v", "n_head", "n_head_kv")
    alibi = bool(header.call("has", ".attention.max_alibi_bias"))
    layout = caches_by_keys(context, build)
    kinds = set()
    for layer, sizes in enumerate(zip(*map(header.by_layer, names), strict=False)):
        if layer in layers and all(sizes) and _attends(layer, layout):
            k_size, v_size, heads, kv_heads = sizes
            sinks = f"blk.{layer}.attn_sinks.weight" in context.facts.tensors
            kinds.add(
                Heads(k_size=k_size, v_size=v_size, heads=heads, kv_heads=kv_heads, sinks=sinks, alibi=alibi)
            )
    return frozenset(kinds)


def _attends(layer: int, layout: CacheLayout | None) -> bool:
    return layout is None or _has_no_cache(layout) or layout.layers[layer].k > 0


def _has_no_cache(layout: CacheLayout) -> bool:
    return layout.kinds == {Layer()}


@shared
def _allows_flash(context: RuleContext, build: Capabilities) -> bool:
    if any(_POSITION_BIAS in name for name in context.facts.tensors):
        return False
    trial = Trial(without_flags(context), build, flash_settings("on"))
    return bool(trial.value("flash_attn") != 0)


class Attention:
    """The attention of the layers that a launch puts on a GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._build = gpu.build
        self._context = gpu.context
        self._launch = gpu.context.launch
        self.cache = Cache(k=self._launch.cache_k, v=self._launch.cache_v)

    @cached_property
    def kinds(self) -> frozenset[Heads]:
        """The kinds of attention among those layers. Empty if they are not known."""
        if not set(self.cache).issubset(CACHE_TYPES):
            return frozenset()
        return _kinds_among(self._context, self._build, self._gpu.layers())

    @cached_property
    def _layout(self) -> CacheLayout | None:
        return caches_by_keys(self._context, self._build)

    @cached_property
    def _is_encoder(self) -> bool:
        """Whether it has no cache, and so attends to K and V as it has computed them."""
        return self._layout is not None and _has_no_cache(self._layout)

    @property
    def _has_cache_on_gpu(self) -> bool:
        return self._launch.kv_offload and not self._is_encoder

    def place(self, cache: Cache) -> Place | None:
        """Where flash attention runs with this cache. None if that is not known."""
        if not self.is_wanted:
            return "off"
        refused = self.refuses_flash(cache).refused
        if refused is None:
            return None
        if not refused:
            return "gpu"
        if self.is_forced(cache):
            return "cpu"
        return "off"

    @cached_property
    def is_wanted(self) -> bool:
        """Whether flash attention is on or "auto", and the start-up does not turn it off for this model."""
        return uses_flash(self._launch, self._build) and _allows_flash(self._context, self._build)

    def is_forced(self, cache: Cache) -> bool:
        """Whether it stays on even if the device refuses it."""
        if self._launch.flash in ("on", "bare") or self._launch.split_mode == "tensor":
            return True
        return is_quantised(cache.v) and self._build.has(LOADER, "quantised-v-forces-flash")

    def refuses_flash(self, cache: Cache) -> Answer:
        """Whether the back end declines flash attention on any of its layers."""
        types = self._types_in_flash(cache)
        return _worst([self._gpu.refuses("FLASH_ATTN_EXT", **types, **kind._asdict()) for kind in self.kinds])

    def lacks_kernel(self, cache: Cache) -> Answer:
        """Whether it has no kernel of flash attention for these types, though it claims to."""
        return self._gpu.aborts("FLASH_ATTN_EXT", **self._types_in_flash(cache))

    def _types_in_flash(self, cache: Cache) -> dict[str, str]:
        if self._is_encoder:
            return {"k_type": "F16", "v_type": "F16"}
        types = {"k_type": cache.k.upper(), "v_type": cache.v.upper()}
        if self._has_latent_cache:
            types["v_type"] = types["k_type"]
        for operand, type_name in types.items():
            if type_name == "F32" and self._build.has(LOADER, "flash-takes-f32-as-f16"):
                types[operand] = "F16"
        return types

    @cached_property
    def _has_latent_cache(self) -> bool:
        """Whether V is a part of the K cache, and so has its type."""
        return self._layout is not None and not any(layer.v for layer in self._layout.kinds)

    def unwritable_types(self, cache: Cache) -> list[str]:
        """The types that it cannot store. Builds write the cache with one of two operations."""
        if not self._has_cache_on_gpu:
            return []
        return [
            name
            for name in dict.fromkeys(cache)
            if all(self._gpu.refuses(write, type=name.upper()).refused for write in ("CPY", "SET_ROWS"))
        ]

    def product_on_cpu(self, cache: Cache) -> bool:
        """Whether it refuses to multiply with the K cache, of which a head's rows may lie apart."""
        if not self._has_cache_on_gpu:
            return False
        is_contiguous = all(kind.kv_heads == 1 for kind in self.kinds) and not self._has_latent_cache
        return bool(self._gpu.refuses("MUL_MAT", type=cache.k.upper(), contiguous=is_contiguous).refused)


def _worst(answers: list[Answer]) -> Answer:
    """A refusal for one kind of layer counts for all. One that nothing avoids comes first."""
    refusals = [answer for answer in answers if answer.refused]
    if refusals:
        return next((answer for answer in refusals if answer.unless is None), refusals[0])
    if any(answer.refused is None for answer in answers):
        return Answer(refused=None)
    return Answer(refused=False)


def attention_findings(gpu: Gpu) -> Findings:
    """Report the first thing that keeps the GPU from attending as the launch asks."""
    attention = Attention(gpu)
    cache = attention.cache
    if cache == _PLAIN_CACHE and not attention.is_forced(cache):  # at worst, flash attention is turned off
        return
    if not attention.kinds:
        return
    place = attention.place(cache)
    faults = _Faults(gpu, attention)
    if attention.unwritable_types(cache):
        yield faults.cannot_write()
    elif place is None:
        yield faults.undecided()
    elif place == "cpu":
        yield faults.flash_on_cpu()
    elif place == "gpu" and attention.lacks_kernel(cache).refused:
        yield faults.aborts()
    elif place == "off" and attention.is_wanted and is_quantised(cache.v):
        yield faults.needs_flash()
    elif place == "off" and attention.product_on_cpu(cache):
        yield faults.plain_attention_on_cpu()


class _Faults:
    """Makes the findings about one launch's attention."""

    def __init__(self, gpu: Gpu, attention: Attention) -> None:
        self._gpu = gpu
        self._build = gpu.build
        self._attention = attention
        self._cache = attention.cache
        self._backend = f"This build's {gpu.title} back end"

    def cannot_write(self) -> Finding:
        types = " or ".join(self._attention.unwritable_types(self._cache))
        wording = self._build.get(LOADER, "cannot-run")
        return self._failure(
            "backend-unsupported",
            f"{self._backend} cannot write a cache of type {types}.",
            prints=wording and render(self._build, wording),
        )

    def undecided(self) -> Finding | Unchecked:
        doubt = f"{self._gpu.title} has flash attention for these heads and cache types on your card"
        if not is_quantised(self._cache.v) or self._attention.is_forced(self._cache):
            return Unchecked(f"Whether {doubt}.", is_actionable=False)
        message = f"A quantised V cache needs flash attention, and it is not known whether {doubt}."
        finding = self._failure("invalid-flags", message, prints=self._build.get(LOADER, "quantised-v"))
        return finding.doubted()

    def flash_on_cpu(self) -> Finding:
        message = f"{self._no_flash_attention()}. The CPU computes it, which makes prompts many times slower."
        return self._gpu.qualified(self._fallback(message), self._attention.refuses_flash(self._cache))

    def aborts(self) -> Finding:
        message = f"{self._no_flash_attention()}, but claims to, and aborts on the first token."
        prints = self._gpu.fact("aborts FLASH_ATTN_EXT")["prints"]
        finding = self._failure("backend-unsupported", message, prints=prints)
        return self._gpu.qualified(finding, self._attention.lacks_kernel(self._cache))

    def needs_flash(self) -> Finding:
        message = f"{self._no_flash_attention()}. So it is turned off, but a quantised V cache needs it."
        finding = self._failure("invalid-flags", message, prints=self._build.get(LOADER, "quantised-v"))
        return self._gpu.qualified(finding, self._attention.refuses_flash(self._cache))

    def plain_attention_on_cpu(self) -> Finding:
        cause = "Flash attention is off."
        if self._attention.is_wanted:
            cause = f"{self._no_flash_attention()}."
        return self._fallback(
            f"{cause} Without it, {self._gpu.title} cannot multiply with a K cache in {self._cache.k}. "
            "The CPU does that, which makes prompts many times slower."
        )

    def _no_flash_attention(self) -> str:
        what = f"K in {self._cache.k} and V in {self._cache.v}"
        if self._attention.refuses_flash(_PLAIN_CACHE).refused:
            sizes = sorted({f"{kind.k_size} (K) and {kind.v_size} (V)" for kind in self._attention.kinds})
            what = f"this model's heads, whose sizes are {' or '.join(sizes)}"
        return f"{self._backend} has no flash attention for {what}"

    def _failure(self, code: str, message: str, *, prints: str | None) -> Finding:
        return self._fallback(message)._replace(code=code, effect="fails", prints=prints)

    def _fallback(self, message: str) -> Finding:
        finding = Finding(
            code="cpu-fallback",
            effect="warns",
            message=message,
            subjects=_SUBJECTS,
            blame="launch",
            flags=self._cure(),
        )
        if not finding.flags:
            return finding._replace(fix="Run without flash attention.")
        return finding

    def _cure(self) -> tuple[str, ...]:
        """The flags that keep attention on the GPU, and give up as little of the cache's saving as may be."""
        attention = self._attention
        for cache in self._other_caches():
            if attention.place(cache) == "gpu" and not attention.lacks_kernel(cache).refused:
                return cache.flags
        flags: tuple[str, ...] = ()
        if self._cache != _PLAIN_CACHE:
            flags = _PLAIN_CACHE.flags
        if attention.place(_PLAIN_CACHE) == "cpu":
            flags += self._flash_attention_off()
        return flags

    def _other_caches(self) -> Iterator[Cache]:
        """Caches with one type for both parts. A head must consist of whole blocks."""
        sizes = [size for kind in self._attention.kinds for size in (kind.k_size, kind.v_size)]
        quantised = [name for name in self._cache if is_quantised(name)]
        if quantised:
            quantised.append(_BEST_QUANTISED)
        for name in quantised:
            cache = Cache(k=name, v=name)
            block = cache_type(self._build.timeline, name).block_elements
            fits_heads = all(size % block == 0 for size in sizes)
            if fits_heads and not self._attention.unwritable_types(cache):
                yield cache

    def _flash_attention_off(self) -> tuple[str, ...]:
        """There are no such flags on builds whose --flash-attn takes no value."""
        launch = self._gpu.context.launch
        if launch.program == "bench":
            return ("--flash-attn", "0")
        if self._build.get("default", "flash_attn") != "auto":
            return ()
        if launch.split_mode == "tensor":  # which needs flash attention
            return ("--flash-attn", "off", "--split-mode", "layer")
        return ("--flash-attn", "off")
