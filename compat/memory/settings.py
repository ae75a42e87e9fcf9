"""A launch's flags with the build's defaults filled in, and the cache sizes that follow from them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..header.facts import Summary
from ..launch.launch import Launch
from ..table.capabilities import Capabilities, Timeline
from ..util.memo import memoize
from .amounts import Machine

F16_BYTES = 2
F32_BYTES = 4
TRAITS = "memory/traits"
_CONTEXT_PADDING = 256
_OLD_CONTEXT_PADDING = 32
_PLAIN_TYPES = ("f32", "f16", "bf16")
CACHE_TYPES = (*_PLAIN_TYPES, "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
"""The types that `kv_cache_type_from_str` accepts."""

FRONT_END = "memory/front-end"
_ALL_LAYERS = -1


class CacheType(NamedTuple):
    """A ggml type, which stores its elements in blocks."""

    block_elements: int
    block_bytes: int

    def bytes_of(self, elements: int) -> int:
        """Count the bytes of so many elements. Mirrors `ggml_row_size`."""
        return elements * self.block_bytes // self.block_elements


@memoize
def cache_type(timeline: Timeline, name: str) -> CacheType:
    """The blocks of one of CACHE_TYPES. A type that no build has counts as f16, since it is refused."""
    sizes = [size for _, size in timeline.history("type_size").get(name.upper(), ()) if size]
    if not sizes:
        return CacheType(block_elements=1, block_bytes=F16_BYTES)
    return CacheType(*sizes[-1])


def is_quantised(name: str) -> bool:
    """Tell whether one of CACHE_TYPES is quantised."""
    return name not in _PLAIN_TYPES


def unknown_cache_types(launch: Launch) -> list[str]:
    """List the cache types that the launch asks for and that do not exist."""
    return [name for name in launch.cache_types if name not in CACHE_TYPES]


def uses_flash(launch: Launch, build: Capabilities) -> bool:
    """Tell whether flash attention is on, by a flag or by default. "auto" counts as on."""
    if launch.flash:
        return launch.flash != "off"
    default = build.get("default", "flash_attn")  # None on builds without flash attention.
    if default and launch.program == "bench":
        default = build.get("default", "bench_flash_attn")
    return default not in ("off", None)


def is_fitting(launch: Launch, build: Capabilities) -> bool:
    """Tell whether --fit is on, by a flag or by default."""
    if launch.fit is None:
        return bool(build.get("default", "fit_params"))
    return launch.fit


def _trained_contexts(launch: Launch, build: Capabilities, slots: int, streams: int) -> int:
    """Count the trained lengths that a context of length 0 holds. Mirrors `common_params_fit_impl`."""
    if slots == 1 or not is_fitting(launch, build):
        return 1
    if build.has(TRAITS, "fit-context-per-slot"):
        return slots
    if build.has(TRAITS, "fit-context-per-stream"):
        return streams
    return 1


class Settings(NamedTuple):
    """The sizes that a context is created with. Compare `llama_cparams`."""

    slots: int
    streams: int
    """The separate parts of the KV cache: one if it is unified, and otherwise one for each slot."""
    cells: int
    """The tokens that each stream holds."""
    ubatch: int
    flash: bool
    padding: int
    """The multiple to which numbers of cells are rounded up."""
    draft_depth: int
    """The tokens that multi-token prediction drafts in one step, or 0 if it is off."""

    @property
    def context(self) -> int:
        """The tokens that all streams hold together."""
        return self.cells * self.streams


class Sizing:
    """Fills in a build's defaults for a launch, with any length of the context.

    Mirrors the constructor of `llama_context`.
    """

    def __init__(self, launch: Launch, build: Capabilities, trained_context: int) -> None:
        defaults = build.all("default")
        self._slots, unified = _slots(launch, defaults)
        self.streams = 1
        if not unified and "kv_unified" in defaults:  # Builds without that setting have a single stream.
            self.streams = self._slots

        self._flash = uses_flash(launch, build)
        self._padding = _OLD_CONTEXT_PADDING
        if self._flash or build.has("behaviour", "context-padded-256"):
            self._padding = _CONTEXT_PADDING
        self._pads_each_slot = build.has("behaviour", "context-per-slot")

        self._default_context = _default_context(launch, defaults, self._slots)
        self._trained_context = trained_context * _trained_contexts(launch, build, self._slots, self.streams)
        batch = max(launch.batch or defaults.get("n_batch", 512), 1)
        self._ubatch = min(max(launch.ubatch or defaults.get("n_ubatch", batch), 1), batch)
        self._draft_depth = _draft_depth(launch, defaults)

    def settings(self, asked: int | None) -> Settings:
        """The sizes for a value of --ctx-size, or without that flag."""
        context = self._default_context if asked is None else max(asked, 0)
        context = context or self._trained_context
        if self._pads_each_slot:
            cells = _round_up(_round_up(context, self._padding) // self.streams, _CONTEXT_PADDING)
        else:
            cells = _round_up(_round_up(context, self.streams) // self.streams, self._padding)
        return Settings(
            slots=self._slots,
            streams=self.streams,
            cells=cells,
            ubatch=min(self._ubatch, context),
            flash=self._flash,
            padding=self._padding,
            draft_depth=self._draft_depth,
        )


def resolve_settings(launch: Launch, build: Capabilities, trained_context: int) -> Settings:
    """Fill in the build's defaults for a launch."""
    return Sizing(launch, build, trained_context).settings(launch.context)


def _slots(launch: Launch, defaults: Mapping[str, Any]) -> tuple[int, bool]:
    """Return the number of slots, and whether they share one cache. Mirrors tools/server/server.cpp."""
    automatic = defaults.get("auto_slots")
    if automatic:
        if automatic["also_for_one"]:
            # These builds cannot tell `--parallel 1` from their default.
            server_chooses = launch.slots in (None, 1) and not launch.kv_unified and not launch.draft
        else:
            server_chooses = launch.slots in (None, -1)
        if server_chooses:
            return automatic["slots"], True
    slots = launch.slots or defaults.get("n_parallel", 1)
    return max(slots, 1), bool(launch.kv_unified)


def requested_context(launch: Launch, defaults: Mapping[str, Any], slots: int) -> int:
    """Return the context's length, where 0 stands for the length that the model was trained on."""
    if launch.context is not None:
        return max(launch.context, 0)
    return _default_context(launch, defaults, slots)


def _default_context(launch: Launch, defaults: Mapping[str, Any], slots: int) -> int:
    if launch.slot_context and launch.slot_context > 0:
        return slots * launch.slot_context
    return max(int(defaults.get("n_ctx", 0)), 0)


def _draft_depth(launch: Launch, defaults: Mapping[str, Any]) -> int:
    if not launch.drafts_with_mtp:
        return 0
    if launch.draft_depth is None:
        return int(defaults.get("draft_n_max", 0))
    return max(launch.draft_depth, 0)


def window_cells(settings: Settings, window: int, swa_full: bool, build: Capabilities) -> int:
    """Count the cells of a sliding-window layer. Mirrors the constructor of `llama_kv_cache_iswa`."""
    if swa_full:
        return settings.cells
    slots_per_stream = settings.slots // settings.streams
    needed = window * slots_per_stream + settings.ubatch
    if build.has("behaviour", "window-padded-last"):
        return _round_up(min(settings.cells, needed), _CONTEXT_PADDING)
    return min(settings.cells, _round_up(needed, settings.padding))


def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def with_front_end_defaults(launch: Launch, build: Capabilities, model: Summary, machine: Machine) -> Launch:
    """Fill in what the user left open. Mirrors Ollama's `NewLlamaServer`, and `Llama.__init__` in Python."""
    defaults = build.all(FRONT_END)
    runs_server = "runs-server" in defaults
    has_own_engine = build.has("engine_architecture", model.architecture or "")
    slots = launch.slots or 1
    batch = launch.batch or defaults.get("n_batch")
    gpu_layers = launch.gpu_layers
    if gpu_layers is None:
        gpu_layers = defaults.get("n_gpu_layers", _ALL_LAYERS)
    return launch._replace(
        program="server" if runs_server else "library",
        context=_context(launch, defaults, model, machine),
        slots=slots,
        batch=batch,
        ubatch=launch.ubatch or defaults.get("n_ubatch") or batch,
        flash=launch.flash or _flash(defaults, model),
        gpu_layers=gpu_layers,
        fit="fits-layers" in defaults,
        # Unlike llama-server, the library caches the whole context for sliding-window layers.
        swa_full=launch.swa_full or not (runs_server or has_own_engine),
    )


def _context(launch: Launch, defaults: Mapping[str, Any], model: Summary, machine: Machine) -> int:
    trained = model.context_length or 1
    context = launch.context
    if context is None:
        context = defaults["n_ctx"]
        for least_vram, longer in defaults.get("n_ctx_by_vram", ()):
            if sum(machine.vram) >= least_vram:
                context = max(context, longer)
    if "caps-context" in defaults:
        context = min(context, trained)
    return context or trained


def _flash(defaults: Mapping[str, Any], model: Summary) -> str:
    if "runs-server" in defaults or model.architecture in defaults.get("flash-architectures", ()):
        return "auto"
    return "off"
