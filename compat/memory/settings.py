"""The user's flags with a build's defaults filled in, and the cache sizes that follow."""

from typing import NamedTuple

from ..model import Capabilities, Launch

CACHE_TYPES = {
    "f32": (1, 4),
    "f16": (1, 2),
    "bf16": (1, 2),
    "q8_0": (32, 34),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "iq4_nl": (32, 18),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
}
"""Elements and bytes in a block."""


def padded(count: int, step: int) -> int:
    return count + -count % step


def cache_bytes(elements: int, cache_type: str) -> int:
    block, size = CACHE_TYPES[cache_type]
    return elements * size // block


def uses_flash(launch: Launch, build: Capabilities) -> bool:
    """Unless a flag says, it goes by the program's default, which is None on builds without it."""
    if launch.flash:
        return launch.flash != "off"
    usual = build.get("default", "flash_attn")
    if usual and launch.program == "bench":
        usual = build.get("default", "bench_flash_attn")
    return usual not in ("off", None)


def unknown_cache_types(launch: Launch) -> list[str]:
    return [name for name in launch.cache_types if name not in CACHE_TYPES]


class Settings(NamedTuple):
    """The cache has `streams` parts of `cells` tokens each: one for all slots if unified, else one a slot."""

    slots: int
    streams: int
    cells: int
    ubatch: int
    flash: bool
    padding: int
    draft_depth: int

    @classmethod
    def of(cls, launch: Launch, build: Capabilities, trained_context: int) -> "Settings":
        defaults = build.all("default")
        slots, unified = launch.slots, launch.kv_unified
        automatic = defaults.get("auto_slots")
        if automatic and (
            slots in (None, 1) and not unified and not launch.draft
            if automatic["also_for_one"]
            else slots in (None, -1)
        ):
            slots, unified = automatic["slots"], True
        slots = max(slots or defaults.get("n_parallel", 1), 1)
        streams = 1 if unified or "kv_unified" not in defaults else slots
        flash = uses_flash(launch, build)
        padding = 256 if flash or build.has("behaviour", "context-padded-256") else 32
        usual = slots * max(launch.slot_context or 0, 0) or defaults.get("n_ctx", 0)
        context = max(usual if launch.context is None else launch.context, 0) or trained_context
        if build.has("behaviour", "context-per-slot"):
            cells = padded(padded(context, padding) // streams, 256)
        else:
            cells = padded(-(-context // streams), padding)
        batch = min(max(launch.batch or defaults.get("n_batch", 512), 1), context)
        ubatch = min(batch, max(launch.ubatch or defaults.get("n_ubatch", batch), 1))
        depth = defaults.get("draft_n_max", 0) if launch.draft_depth is None else max(launch.draft_depth, 0)
        return cls(slots, streams, cells, ubatch, flash, padding, depth if launch.drafts_with_mtp else 0)

    def window_cells(self, window: int, launch: Launch, build: Capabilities) -> int:
        """The cells of a layer that attends to a sliding window."""
        if launch.swa_full:
            return self.cells
        needed = window * (self.slots if self.streams == 1 else 1) + self.ubatch
        if build.has("behaviour", "window-padded-last"):
            return padded(min(self.cells, needed), 256)
        return min(self.cells, padded(needed, self.padding))
