"""Adds up weights, caches and compute buffers for each device."""

from collections import Counter
from typing import NamedTuple

from ..model import Capabilities, Launch
from ..model.memory import Device, Layer, Machine, Memory
from ..util.memo import Memo, memoize
from .allocator import AllocationPlan
from .blocks import Block, BlockReader, Product
from .companions import SizedCompanions, adapter_bytes, draft_contexts, draft_launch
from .compute import GraphShape, allocation_plan
from .placement import CPU, Placement, PlacementFlags, bytes_by_device, place, placement_flags
from .settings import F32_BYTES, TRAITS, Settings, cache_type, is_quantised, resolve_settings, window_cells
from .sized_model import SizedModel, weights_of

_FIRST_GPU = 0
_SMALLEST_OFFLOADED_BATCH = 32  # A GPU takes the products of weights in RAM only for so many tokens.


class _Weights(NamedTuple):
    """Where the weights of a model and of its companions are."""

    by_device: Counter[int]
    mapped: int
    """How many of the bytes in RAM are mapped from files."""
    placement: Placement
    """That of the model itself."""


class _Context(NamedTuple):
    """The bytes that one of llama.cpp's contexts needs on each device, whatever its length."""

    state: Counter[int]
    per_cell: Counter[int]
    """For each cell of a stream of the full-attention layers."""
    per_window_cell: Counter[int]
    """Likewise, of the sliding-window layers."""
    compute: AllocationPlan


class _Usage:
    """The running totals of one device."""

    kv = recurrent = draft_kv = compute = 0


def at_any_length(launch: Launch) -> Launch:
    """A launch without its context's length and its words, so that the cells of a sweep have it in common."""
    return launch._replace(flags=(), paths=(), context=None)


class Estimator(Memo):
    """Estimates the memory of one model, on one build and machine, for any flags.

    All that does not depend on the context's length is worked out once for launches that differ only in that.
    """

    def __init__(
        self, model: SizedModel, companions: SizedCompanions, build: Capabilities, machine: Machine
    ) -> None:
        self.model = model
        self.build = build
        self.machine = machine
        self.max_gpu_layers = len(model.layout.layers) + 1
        """The layers, and the output as one more."""
        self._companions = companions
        self._hybrid_cache_is_undivided = build.has("behaviour", "hybrid-cache-undivided")
        gpus = [(gpu, f"GPU{gpu}", vram) for gpu, vram in enumerate(machine.vram)]
        self._devices = [*gpus, (CPU, "CPU", machine.ram)]

    def settings(self, launch: Launch) -> Settings:
        """Fill in the build's defaults for a launch."""
        return resolve_settings(launch, self.build, self.model.trained_context)

    def memory(self, launch: Launch) -> Memory:
        """Estimate a launch."""
        settings = self.settings(launch)
        common = at_any_length(launch)
        usage = {device: _Usage() for device, _, _ in self._devices}
        self._add_context(usage, self.model, common, settings)
        draft = self._companions.draft
        if draft and not self._companions.draft_is_mtp:
            contexts = draft_contexts(launch, settings, draft, self.build)
            self._add_context(usage, draft, draft_launch(common), contexts.settings, copies=contexts.copies)
        elif draft or (launch.drafts_with_mtp and self.model.layout.mtp):
            self._add_mtp_block(usage, draft or self.model, common, settings)

        weights = self._weights(common)
        devices = [
            Device(
                name=name,
                capacity=capacity,
                weights=weights.by_device.get(device, 0),
                kv=usage[device].kv,
                recurrent=usage[device].recurrent,
                draft_kv=usage[device].draft_kv,
                compute=usage[device].compute,
                mapped=weights.mapped if device == CPU else 0,
            )
            for device, name, capacity in self._devices
        ]
        return Memory(
            devices=tuple(devices),
            context=settings.context,
            slots=settings.slots,
            gpu_layers=weights.placement.gpu_layers,
            layers=self.max_gpu_layers,
            cpu_expert_layers=weights.placement.cpu_expert_layers,
            is_all_on_gpus=weights.placement.is_all_on_gpus,
            unified=self.machine.unified,
        )

    def is_pipelined(self, launch: Launch) -> bool:
        """Tell whether several GPUs work on different micro-batches at once. Mirrors `pipeline_parallel`."""
        return self._is_pipelined(self.model, launch)

    def _is_pipelined(self, model: SizedModel, launch: Launch) -> bool:
        placement = self._place(model, placement_flags(launch))
        if len(placement.gpus) < 2 or CPU in placement.layer_devices:
            return False
        if launch.placements or not launch.kv_offload or not launch.pipeline:
            return False
        return self.build.has(TRAITS, "vulkan-pipelines" if launch.backend == "vulkan" else "pipelines")

    def _add_context(
        self, usage: dict[int, _Usage], model: SizedModel, launch: Launch, settings: Settings, copies: int = 1
    ) -> None:
        """Add the caches and compute buffers of equal contexts."""
        context = self._context(model, launch, settings._replace(cells=0))
        cells = settings.cells
        if self._hybrid_cache_is_undivided and model.is_recurrent:
            cells = settings.context  # These builds give each slot of a hybrid model the whole context.
        in_window = window_cells(settings, model.layout.window, launch.swa_full, self.build)
        for device, size in context.state.items():
            usage[device].recurrent += copies * size
        for sizes, count in ((context.per_cell, cells), (context.per_window_cell, in_window)):
            for device, size in sizes.items():
                if model is self.model:
                    usage[device].kv += copies * count * size
                else:
                    usage[device].draft_kv += copies * count * size
        attended = settings.ubatch if model.is_encoder else settings.cells
        for device, size in context.compute.buffer_sizes(cells=attended, window_cells=in_window).items():
            usage[device].compute += copies * size

    def _add_mtp_block(
        self, usage: dict[int, _Usage], model: SizedModel, launch: Launch, settings: Settings
    ) -> None:
        """Add the second context in which a model's multi-token prediction block drafts."""
        context = self._mtp_context(model, launch, settings._replace(cells=0))
        for device, size in context.per_cell.items():
            usage[device].draft_kv += settings.cells * size
        attended = settings.ubatch if model.is_encoder else settings.cells
        in_window = window_cells(settings, model.layout.window, launch.swa_full, self.build)
        for device, size in context.compute.buffer_sizes(cells=attended, window_cells=in_window).items():
            usage[device].compute += size

    @memoize
    def _weights(self, launch: Launch) -> _Weights:
        placement = self._place(self.model, placement_flags(launch))
        sizes = Counter(placement.weights)
        draft, projector = self._companions.draft, self._companions.projector
        if draft:
            sizes.update(self._place(draft, placement_flags(draft_launch(launch))).weights)
        if projector:
            is_offloaded = self.machine.vram and launch.mmproj_offload
            sizes[_FIRST_GPU if is_offloaded else CPU] += weights_of(projector).total
        mapped = sizes[CPU] if launch.mmap and not launch.mlock else 0
        sizes.update(self._adapter_bytes(placement))  # Adapters are copied into memory, not mapped.
        return _Weights(by_device=sizes, mapped=mapped, placement=placement)

    def _adapter_bytes(self, placement: Placement) -> Counter[int]:
        """Place each LoRA pair with the tensor that it adapts, and a control vector's rows with their layers.

        Mirrors `llama_adapter_lora_init_impl` and `llama_adapter_cvec::init`.
        """
        sizes = adapter_bytes(self._companions.adapters)
        if self._companions.has_control_vector:
            for layer in range(1, len(self.model.layout.layers)):
                sizes[f"blk.{layer}.direction"] += self.model.embedding_length * F32_BYTES
        return bytes_by_device(sizes, placement)

    @memoize
    def _context(self, model: SizedModel, launch: Launch, settings: Settings) -> _Context:
        """Mirrors `llama_model::create_memory`."""
        plan = allocation_plan(self._graph_shape(model, launch, settings))
        context = _Context(state=Counter(), per_cell=Counter(), per_window_cell=Counter(), compute=plan)
        state_copies = settings.slots
        if model.layout.rolls_back:
            state_copies *= 1 + settings.draft_depth
        for (layer_device, layer), count in self._place(model, placement_flags(launch)).layers.items():
            device = layer_device if launch.kv_offload else CPU
            if layer.state:  # Mirrors the constructor of `llama_memory_recurrent`.
                context.state[device] += count * layer.state * F32_BYTES * state_copies
            sizes = context.per_window_cell if layer.windowed else context.per_cell
            sizes[device] += count * settings.streams * self._cell_bytes(layer, launch)
        return context

    @memoize
    def _mtp_context(self, model: SizedModel, launch: Launch, settings: Settings) -> _Context:
        own_launch = launch if model is self.model else draft_launch(launch)
        own_launch = own_launch._replace(cache_k=launch.draft_cache_k, cache_v=launch.draft_cache_v)
        placement = self._place(model, placement_flags(own_launch))
        reader = BlockReader(
            model, placement, self._helper_device(placement, launch, settings), launch.kv_offload
        )
        first = len(model.layout.layers) - len(model.layout.mtp)
        blocks = tuple(reader.block(number, layer) for number, layer in enumerate(model.layout.mtp, first))
        per_cell: Counter[int] = Counter()
        for block in blocks:
            per_cell[block.cache_device] += settings.streams * self._cell_bytes(block.cache, own_launch)
        shape = self._graph_shape(model, own_launch, settings)._replace(blocks=blocks, is_pipelined=False)
        return _Context(
            state=Counter(), per_cell=per_cell, per_window_cell=Counter(), compute=allocation_plan(shape)
        )

    def _cell_bytes(self, layer: Layer, launch: Launch) -> int:
        """Count the bytes that a layer caches for one token. Mirrors the constructor of `llama_kv_cache`."""
        k_type = cache_type(self.build.timeline, launch.cache_k)
        v_type = cache_type(self.build.timeline, launch.cache_v)
        return k_type.bytes_of(layer.k) + v_type.bytes_of(layer.v)

    def _graph_shape(self, model: SizedModel, launch: Launch, settings: Settings) -> GraphShape:
        flags = placement_flags(launch)
        helper_device = self._helper_device(self._place(model, flags), launch, settings)
        is_pipelined = self._is_pipelined(model, launch)
        # A pipeline keeps its copies, so they add up over all layers that leave some work to the CPU.
        every_layer = is_pipelined and any(model.refusals)
        blocks, logits = self._blocks(model, flags, helper_device, launch.kv_offload, every_layer)
        outputs = settings.ubatch
        if launch.program != "library" and self.build.has("behaviour", "few-outputs"):
            outputs = settings.slots * (1 + settings.draft_depth)
        return GraphShape(
            blocks=blocks,
            logits=logits,
            width=model.embedding_length,
            heads=model.layout.heads,
            is_encoder=model.is_encoder,
            tokens=settings.ubatch,
            outputs=outputs,
            streams=settings.streams,
            cache_k=cache_type(self.build.timeline, launch.cache_k),
            cache_v=cache_type(self.build.timeline, launch.cache_v),
            flash=settings.flash,
            flash_on_cpu=model.refusals.flash_attention,
            masks_are_f16=self.build.has("behaviour", "half-precision-mask"),
            dequantises_cache=is_quantised(launch.cache_k) and launch.backend != "vulkan",
            rotates_cache=is_quantised(launch.cache_k) and self.build.has(TRAITS, "rotates-cache"),
            is_pipelined=is_pipelined,
        )

    def _helper_device(self, placement: Placement, launch: Launch, settings: Settings) -> int:
        """Find the device that multiplies by the weights in RAM while a prompt is read."""
        if not placement.gpus or not launch.op_offload or settings.ubatch < _SMALLEST_OFFLOADED_BATCH:
            return CPU
        if not self.build.has(TRAITS, "offloads-operations"):
            return CPU
        return placement.gpus[0]

    @memoize
    def _place(self, model: SizedModel, flags: PlacementFlags) -> Placement:
        return place(model, flags, self.build, self.machine.vram)

    @memoize
    def _blocks(
        self,
        model: SizedModel,
        flags: PlacementFlags,
        helper_device: int,
        kv_offload: bool,
        every_layer: bool,
    ) -> tuple[tuple[Block, ...], Product | None]:
        reader = BlockReader(model, self._place(model, flags), helper_device, kv_offload)
        if every_layer:
            return reader.all_blocks(), reader.logits()
        return reader.typical_blocks(), reader.logits()
