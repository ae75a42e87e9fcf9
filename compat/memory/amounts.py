"""A machine's memory, and how much of it a model needs. Sizes are in bytes."""

from operator import attrgetter
from typing import Literal, NamedTuple

Fits = Literal["gpu", "partly", "cpu", "no"]

UNIFIED = "unified"
PARTS = {
    "weights": "weights",
    "kv": "KV cache",
    "recurrent": "recurrent state",
    "draft_kv": "draft cache",
    "compute": "compute (estimated)",
}
"""The fields of Device that add up to its total, and what reports call them."""


class Detected(NamedTuple):
    """What else was found when sizes were measured on this machine instead of given by the user."""

    ram_in_use: int | None = None
    """The RAM that other programs hold now. None if the RAM's size was given."""
    swap: int = 0
    vram_in_use: int | None = None
    """The most that other programs hold now on any one GPU. None if the GPUs' sizes were given."""
    is_unasked: bool = False
    """Whether the user gave no size at all, not even `auto`."""


class Machine(NamedTuple):
    """The memory that a model may use."""

    ram: int | None = None
    """None if it is not known."""
    vram: tuple[int, ...] = ()
    """The free memory of each GPU."""
    backend: str | None = None
    """The back end that suits the GPUs, if they were measured on this machine."""
    unified: int | None = None
    """The memory that the CPU and the one GPU share, if they do. `ram` is then the same size."""
    detected: Detected = Detected()

    @property
    def is_known(self) -> bool:
        """Whether the size of any memory was given."""
        return bool(self.ram or self.vram)


class Layer(NamedTuple):
    """What one layer caches, in elements."""

    k: int = 0
    """The elements of the K cache for each token."""
    v: int = 0
    """The elements of the V cache for each token."""
    state: int = 0
    """The elements of recurrent state for each sequence."""
    windowed: bool = False
    """Whether it attends to a sliding window only."""


class CacheLayout(NamedTuple):
    """What one build caches for a model, whatever the context's length."""

    layers: tuple[Layer, ...]
    mtp: tuple[Layer, ...]
    """The layers of the multi-token prediction block, as its own draft cache holds them."""
    window: int
    """The sliding window's length in tokens."""
    heads: int
    """The most attention heads of any layer."""
    head_width: int
    """The elements of one K head."""
    idle_tensors: frozenset[str]
    """The names of the tensors that the build does not load."""
    rolls_back: bool
    """Whether drafting keeps copies of the recurrent state, to undo rejected tokens."""
    kinds: frozenset[Layer]
    """The distinct ones among `layers`."""


class Device(NamedTuple):
    """The bytes that a launch needs on one device. `compute` is an estimate; the other parts are exact."""

    name: str
    """CPU, or GPU0, GPU1 and so on."""
    capacity: int | None
    """The memory that it has, or None if that is not known."""
    weights: int
    kv: int
    """The model's KV cache."""
    recurrent: int
    """The recurrent state of all slots."""
    draft_kv: int
    """The KV cache of the draft model or of the multi-token prediction block."""
    compute: int
    """The compute buffers."""
    mapped: int = 0
    """How much of `weights` is mapped from the file, and so can be paged out."""

    @property
    def total(self) -> int:
        """The sum of all parts."""
        return self.weights + self.kv + self.recurrent + self.draft_kv + self.compute


class Memory(NamedTuple):
    """The memory that a launch needs, and the settings that this figure is for."""

    devices: tuple[Device, ...]
    """The GPUs in order, then the CPU."""
    context: int
    """The tokens that the cache holds, for all slots together."""
    slots: int
    gpu_layers: int
    """The layers on GPUs. The output counts as one."""
    layers: int = 0
    """The model's layers, counted in the same way."""
    cpu_expert_layers: int = 0
    """How many of the layers on GPUs have their experts in RAM."""
    is_all_on_gpus: bool = False
    """Whether no weights are in RAM but the input's, which always are."""
    unified: int | None = None
    """The memory that the devices share, if they do."""
    fits: Fits | None = None
    """How it fits.

    "gpu": with all layers on GPUs. "partly": it runs, with layers or parts of them in RAM.
    "cpu": in RAM, and there is no GPU. "no": not at all, or only by paging. None without a machine.
    """
    max_context: int | None = None
    """The longest context that fits with all layers on GPUs, or in RAM if there is no GPU.

    It is at most the trained length, or what the launch asks for. None if none fits, or without a machine.
    """
    is_detected: bool = False
    """Whether the user gave no size, so that the capacities are those found on this machine."""

    @property
    def masked_fields(self) -> tuple[str, ...]:
        """The fields that can hold a secret of the user's: none, since all are numbers or our words."""
        return ()

    @property
    def pools(self) -> tuple[Device, ...]:
        """What must fit into each memory: the devices, or if it is unified the GPU's share and the sum."""
        if not self.unified:
            return self.devices
        sizes = {part: self.part(part) for part in (*PARTS, "mapped")}
        shared = Device(name=UNIFIED, capacity=self.unified, **sizes)
        return (*(device for device in self.devices if device.capacity != self.unified), shared)

    def part(self, name: str) -> int:
        """Add up one attribute of Device, such as "kv" or "total", over all devices."""
        return sum(map(attrgetter(name), self.devices))
