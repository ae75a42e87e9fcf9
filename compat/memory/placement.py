"""The sizes of a model's weights, and which device gets each. Mirrors `llama_model_base::load_tensors`.

Nothing here keeps a reference to the Facts that it was made from, so it can be memoized on them.

A device is a GPU's number, or CPU.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..header.facts import Facts
from ..launch.launch import Launch, TensorOverride
from ..table.capabilities import Capabilities
from ..util.memo import Memo, memoize
from .amounts import CacheLayout, Layer

_LAYER_TENSOR = re.compile(r"(?:\w+\.)?blk\.(?P<layer>\d{1,9})\.")
_INPUT_TENSORS = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")

CPU = -1
_EMBEDDINGS = "token_embd.weight"
_SHARE_UNIT = 10**6  # Shares become whole numbers, so that rounding cannot move a boundary between GPUs.


class Refusals(NamedTuple):
    """What the GPUs' back end leaves to the CPU."""

    tensors: frozenset[str] = frozenset()
    """The names of the weights that stay in RAM."""
    flash_attention: bool = False


class Weights(Memo):
    """The sizes of a model's tensors."""

    def __init__(self, facts: Facts) -> None:
        self.sizes = {
            name: facts.types[tensor.type].bytes_of(tensor.shape)
            for name, tensor in facts.tensors.items()
            if tensor.type in facts.types
        }
        self.shapes = {name: tensor.shape for name, tensor in facts.tensors.items()}
        self.total = sum(self.sizes.values())
        self.tied_output = 0
        """The bytes of the token embeddings if they also serve as the output."""
        if "output.weight" not in facts.tensors:
            self.tied_output = self.sizes.get("token_embd.weight", 0)

    @memoize
    def by_layer(self, layer_count: int, skipped: frozenset[str]) -> Counter[int | None]:
        """Add up the bytes of each layer, without the tensors that the build skips."""
        sizes: Counter[int | None] = Counter()
        for name, size in self.sizes.items():
            if name not in skipped:
                sizes[layer_of(name, layer_count)] += size
        return sizes

    @memoize
    def matching(self, pattern: str) -> list[str]:
        """List the tensors that the pattern of a tensor override matches."""
        return list(filter(re.compile(pattern).search, self.sizes))


def layer_of(tensor: str, layer_count: int) -> int | None:
    """Return a tensor's layer. The output's is one after the last layer's, and the input's is None.

    Mirrors the choice in `llama_model_loader::create_tensor`.
    """
    match = _LAYER_TENSOR.match(tensor)
    if match:
        return min(int(match["layer"]), layer_count)
    if tensor.startswith(_INPUT_TENSORS):
        return None
    return layer_count


@memoize
def weights_of(facts: Facts) -> Weights:
    """Measure a model's tensors."""
    return Weights(facts)


_NO_REFUSALS = Refusals()


class SizedModel:
    """A model's sizes on one build."""

    def __init__(self, facts: Facts, layout: CacheLayout, refusals: Refusals = _NO_REFUSALS) -> None:
        summary = facts.summary
        self.layout = layout
        self.weights = weights_of(facts)
        self.trained_context = summary.context_length or 1
        self.embedding_length = summary.embedding_length or 0
        self.refusals = refusals
        self.experts_used = summary.expert_used_count or 1
        self.has_experts = bool(summary.expert_count)
        self.is_recurrent = any(layer.state for layer in layout.kinds)
        self.is_encoder = not any(layer.k or layer.state for layer in layout.kinds)
        self.vocab_size = 0
        if summary.tokenizer:
            self.vocab_size = summary.tokenizer.vocab_size or 0


class PlacementFlags(NamedTuple):
    """The fields of Launch that placement depends on. Launches that agree on them share a Placement."""

    gpu_layers: int | None
    tensor_split: tuple[float, ...]
    split_mode: str
    main_gpu: int
    devices: tuple[int, ...] | None
    placements: tuple[TensorOverride, ...]


def placement_flags(launch: Launch) -> PlacementFlags:
    """Pick the fields that placement depends on."""
    return PlacementFlags(
        gpu_layers=launch.gpu_layers,
        tensor_split=launch.tensor_split,
        split_mode=launch.split_mode,
        main_gpu=launch.main_gpu,
        devices=launch.devices,
        placements=launch.placements,
    )


class Placement(NamedTuple):
    """Where one model's layers and weights are."""

    layer_devices: list[int]
    """The device of each layer, and then that of the output."""
    forced: dict[str, int]
    """The device of each tensor that an override names, or that the back end refuses."""
    gpus: list[int]
    """The GPUs that the runtime may use, even if it puts no layer on them."""
    gpu_layers: int
    """The layers on GPUs. The output counts as one."""
    is_all_on_gpus: bool
    """Whether no weights are in RAM but the input's, which always are."""
    cpu_expert_layers: int
    """How many of the layers on GPUs have their experts in RAM."""
    weights: Counter[int]
    """The bytes of weights on each device."""
    layers: Counter[tuple[int, Layer]]
    """How many layers of each kind each device has."""


def place(model: SizedModel, flags: PlacementFlags, build: Capabilities, vram: tuple[int, ...]) -> Placement:
    """Spread a model over the CPU and the GPUs, which have `vram` bytes free."""
    layers = model.layout.layers
    devices = _layer_devices(len(layers), flags, build, vram)
    forced = _forced_devices(model, flags.placements, len(vram))

    weights: Counter[int] = Counter()
    for layer, size in model.weights.by_layer(len(layers), model.layout.idle_tensors).items():
        weights[CPU if layer is None else devices[layer]] += size
    moved_to_ram = []
    for name, device in forced.items():
        usual_device = _usual_device(name, devices)
        weights[usual_device] -= model.weights.sizes[name]
        weights[device] += model.weights.sizes[name]
        if device == CPU and usual_device != CPU:
            moved_to_ram.append(name)
    # A tied output needs a copy of the embeddings, unless both are on one device.
    output_device = forced.get(_EMBEDDINGS, devices[-1])
    if output_device != forced.get(_EMBEDDINGS, CPU) and not model.is_encoder:
        weights[output_device] += model.weights.tied_output

    return Placement(
        layer_devices=devices,
        forced=forced,
        gpus=_usable_gpus(flags, vram),
        gpu_layers=len(devices) - devices.count(CPU),
        is_all_on_gpus=CPU not in devices and not moved_to_ram,
        cpu_expert_layers=len({layer_of(name, len(layers)) for name in moved_to_ram if "_exps" in name}),
        weights=weights,
        layers=Counter(zip(devices, layers, strict=False)),
    )


def bytes_by_device(sizes: Mapping[str, int], placement: Placement) -> Counter[int]:
    """Add up bytes that go wherever the model's tensor of the same name is."""
    totals: Counter[int] = Counter()
    for name, size in sizes.items():
        totals[placement.forced.get(name, _usual_device(name, placement.layer_devices))] += size
    return totals


def _usual_device(tensor: str, layer_devices: list[int]) -> int:
    layer = layer_of(tensor, len(layer_devices) - 1)
    if layer is None:
        return CPU
    return layer_devices[layer]


def _forced_devices(model: SizedModel, overrides: Sequence[TensorOverride], gpu_count: int) -> dict[str, int]:
    """Find the device of each loaded tensor that does not simply go with its layer."""
    forced = {name: CPU for name in model.refusals.tensors if name in model.weights.sizes}
    for override in reversed(overrides):  # The first that matches counts.
        gpu = re.fullmatch(r"\D+(?P<number>\d{1,9})", override.device)
        device = int(gpu["number"]) if gpu else CPU
        if device < gpu_count:
            forced |= dict.fromkeys(model.weights.matching(override.pattern), device)
    return {name: device for name, device in forced.items() if name not in model.layout.idle_tensors}


def _usable_gpus(flags: PlacementFlags, vram: tuple[int, ...]) -> list[int]:
    """Mirrors the choice of devices in `llama_model_load_from_file_impl`."""
    gpus = list(range(len(vram)))
    if flags.devices is not None:
        gpus = [gpu for gpu in flags.devices if gpu in gpus]
    if flags.split_mode != "none":
        return gpus
    if flags.main_gpu < 0:
        return []
    return gpus[flags.main_gpu : flags.main_gpu + 1] or gpus[-1:]


def _layer_devices(
    layer_count: int, flags: PlacementFlags, build: Capabilities, vram: tuple[int, ...]
) -> list[int]:
    """List the device of each layer, and then that of the output. Mirrors `get_layer_buft_list`."""
    devices = [CPU] * (layer_count + 1)
    shares = _gpu_shares(flags, vram)
    if not any(shares):
        return devices

    requested = flags.gpu_layers
    if requested is None:
        requested = build.get("default", "n_gpu_layers") or 0
    if requested == -1:
        requested = len(devices)
    offloaded = min(requested, len(devices))

    # The last layers are offloaded. Older builds offload the output only after all of them.
    end = layer_count
    if build.has("behaviour", "output-offloaded-first"):
        end += 1
    first = max(end - requested, 0)

    boundaries = [share * offloaded for share in accumulate(shares)]
    total = sum(shares)
    for index in range(offloaded):
        devices[first + index] = bisect_right(boundaries, total * index)
    return devices


def _gpu_shares(flags: PlacementFlags, vram: tuple[int, ...]) -> Sequence[int]:
    """List each GPU's share of the offloaded layers. All are 0 if no GPU is used."""
    gpus = range(len(vram))
    split = [0] * len(vram)
    if flags.split_mode != "none":
        for gpu, share in zip(gpus, flags.tensor_split, strict=False):
            split[gpu] = round(share * _SHARE_UNIT)
    elif vram and flags.main_gpu >= 0:
        split[min(flags.main_gpu, len(vram) - 1)] = 1

    if flags.devices is None:
        return split if any(split) else vram
    if any(split):
        # The split counts only the devices that --device lists, in that order.
        shares = dict(zip(flags.devices, split, strict=False))
    else:
        shares = {gpu: vram[gpu] for gpu in flags.devices if gpu in gpus}
    return [shares.get(gpu, 0) for gpu in gpus]
