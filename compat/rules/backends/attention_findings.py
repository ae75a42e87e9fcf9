"""Reports attention that a GPU back end cannot compute, with the flags that keep it on the GPU."""

from collections.abc import Iterator

from ...memory import cache_type, is_quantised
from ...model import Finding
from ..base import Findings, Unchecked, render
from .attention import Attention, Cache
from .support import LOADER, Gpu

_PLAIN_CACHE = Cache(k="f16", v="f16")
_BEST_QUANTISED = "q8_0"
_SUBJECTS = ("--flash-attn", "--cache-type-k", "--cache-type-v")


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
            return Unchecked(f"Whether {doubt}.")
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
