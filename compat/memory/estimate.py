"""Adds up the weights, caches and compute buffers of a model and its companions for each device."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ..header.facts import Facts
from ..launch.launch import Launch
from ..table.capabilities import Capabilities
from ..util.memo import Memo, memoize
from .allocator import AllocationPlan
from .amounts import Device, Layer, Machine, Memory
from .compute import Block, BlockReader, GraphShape, Product, allocation_plan
from .placement import (
    CPU,
    Placement,
    PlacementFlags,
    SizedModel,
    bytes_by_device,
    place,
    placement_flags,
    weights_of,
)
from .settings import (
    F32_BYTES,
    TRAITS,
    Settings,
    Sizing,
    cache_type,
    is_quantised,
    requested_context,
    resolve_settings,
    window_cells,
)

_SERVER = "drafting/server"
_HALVES = ("lora_a", "lora_b")

_FIRST_GPU = 0
_SMALLEST_OFFLOADED_BATCH = 32  # A GPU takes the products of weights in RAM only for so many tokens.
_ALL_BUT_LENGTH = [name for name in Launch._fields if name not in ("context", "flags", "paths")]
_all_but_length = attrgetter(*_ALL_BUT_LENGTH)


class SizedCompanions(NamedTuple):
    """The companions that take memory."""

    draft: SizedModel | None = None
    draft_is_mtp: bool = False
    """Whether only the draft's multi-token prediction block runs."""
    projector: Facts | None = None
    adapters: tuple[Facts, ...] = ()
    has_control_vector: bool = False


class DraftContexts(NamedTuple):
    """The contexts that the server creates for a draft model."""

    settings: Settings
    copies: int


def adapter_bytes(adapters: Sequence[Facts]) -> Counter[str]:
    """Add up the bytes that LoRA adapters hold for each of the model's tensors, by its name."""
    sizes: Counter[str] = Counter()
    for adapter in adapters:
        for name, size in weights_of(adapter).sizes.items():
            target, _, suffix = name.rpartition(".")
            if suffix in _HALVES:
                sizes[target] += size
    return sizes


def draft_launch(launch: Launch) -> Launch:
    """The flags as they apply to the draft, which has its own for placing layers and for its cache."""
    return launch._replace(
        gpu_layers=None,
        devices=None,
        placements=(),
        cache_k=launch.draft_cache_k,
        cache_v=launch.draft_cache_v,
        spec_type=None,
    )


def draft_contexts(
    launch: Launch, settings: Settings, draft: SizedModel, build: Capabilities
) -> DraftContexts:
    """Size the draft's contexts, given the model's settings. Mirrors the server's `load_model`."""
    requested = requested_context(launch, build.all("default"), settings.slots)
    lengths = {
        "trained": 0,
        "share-of-requested": requested // settings.slots,
        "slot": settings.cells,
        "requested": requested,
    }
    length = launch.draft_context or lengths.get(build.get(_SERVER, "context-length"), settings.context)
    own_launch = draft_launch(launch)._replace(context=length)
    if not build.has(_SERVER, "context-per-slot"):
        return DraftContexts(resolve_settings(own_launch, build, draft.trained_context), copies=1)
    one_slot = own_launch._replace(slots=1, kv_unified=True, batch=length or draft.trained_context)
    return DraftContexts(resolve_settings(one_slot, build, draft.trained_context), copies=settings.slots)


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
    """The running totals of each device, by its number. The CPU's are the last."""

    def __init__(self, device_count: int) -> None:
        self.kv = [0] * device_count
        self.recurrent = [0] * device_count
        self.draft_kv = [0] * device_count
        self.compute = [0] * device_count


class Estimator(Memo):
    """Estimates the memory of one model, on one build and machine, for any flags."""

    def __init__(
        self, model: SizedModel, companions: SizedCompanions, build: Capabilities, machine: Machine
    ) -> None:
        self.model = model
        self.companions = companions
        self.build = build
        self.machine = machine
        self.max_gpu_layers = len(model.layout.layers) + 1
        """The layers, and the output as one more."""

    def settings(self, launch: Launch) -> Settings:
        """Fill in the build's defaults for a launch."""
        return resolve_settings(launch, self.build, self.model.trained_context)

    def memory(self, launch: Launch) -> Memory:
        """Estimate a launch."""
        return self.footprint(launch).memory(launch.context)

    def footprint(self, launch: Launch) -> "Footprint":
        """What a launch needs at any length. Launches that differ in nothing else get the same object."""
        return self._footprint(_all_but_length(launch))

    @memoize
    def _footprint(self, values: tuple[Any, ...]) -> "Footprint":
        return Footprint(self, Launch(**dict(zip(_ALL_BUT_LENGTH, values, strict=True))))

    @memoize
    def placement(self, model: SizedModel, flags: PlacementFlags) -> Placement:
        """Place the model or its draft."""
        return place(model, flags, self.build, self.machine.vram)

    @memoize
    def blocks(
        self,
        model: SizedModel,
        flags: PlacementFlags,
        helper_device: int,
        kv_offload: bool,
        every_layer: bool,
    ) -> tuple[tuple[Block, ...], Product | None]:
        """Read the layers that decide the compute buffers, and the product that gives the logits."""
        reader = BlockReader(model, self.placement(model, flags), helper_device, kv_offload)
        if every_layer:
            return reader.all_blocks(), reader.logits()
        return reader.typical_blocks(), reader.logits()


class Footprint(Memo):
    """The memory of one launch, as a function of its context's length."""

    def __init__(self, estimator: Estimator, launch: Launch) -> None:
        self.estimator = estimator
        self.launch = launch
        self._model = estimator.model
        self._companions = estimator.companions
        self._build = estimator.build
        self._machine = estimator.machine
        self._sizing = Sizing(launch, self._build, self._model.trained_context)
        self._weights = self._placed_weights()
        self._hybrid_cache_is_undivided = self._build.has("behaviour", "hybrid-cache-undivided")
        gpus = [(gpu, f"GPU{gpu}", vram) for gpu, vram in enumerate(self._machine.vram)]
        self._devices = [*gpus, (CPU, "CPU", self._machine.ram)]
        self.is_pipelined = self._is_pipelined(self._model, launch)
        """Whether several GPUs work on different micro-batches at once."""

    def memory(self, context: int | None) -> Memory:
        """Estimate it for a value of --ctx-size, or without that flag."""
        settings = self._sizing.settings(context)
        usage = _Usage(len(self._devices))
        self._add_context(usage, self._model, settings)
        draft = self._companions.draft
        if draft and not self._companions.draft_is_mtp:
            contexts = draft_contexts(self.launch._replace(context=context), settings, draft, self._build)
            self._add_context(usage, draft, contexts.settings, copies=contexts.copies)
        elif draft or (self._model.layout.mtp and self.launch.drafts_with_mtp):
            self._add_mtp_block(usage, draft or self._model, settings)

        weights, mapped, placement = self._weights
        devices = [
            Device(
                name=name,
                capacity=capacity,
                weights=weights[device],
                kv=usage.kv[device],
                recurrent=usage.recurrent[device],
                draft_kv=usage.draft_kv[device],
                compute=usage.compute[device],
                mapped=mapped if device == CPU else 0,
            )
            for device, name, capacity in self._devices
        ]
        return Memory(
            devices=tuple(devices),
            context=settings.context,
            slots=settings.slots,
            gpu_layers=placement.gpu_layers,
            layers=self.estimator.max_gpu_layers,
            cpu_expert_layers=placement.cpu_expert_layers,
            is_all_on_gpus=placement.is_all_on_gpus,
            unified=self._machine.unified,
        )

    def _add_context(self, usage: _Usage, model: SizedModel, settings: Settings, copies: int = 1) -> None:
        """Add the caches and compute buffers of equal contexts."""
        context = self._context(model, settings._replace(cells=0))
        for device, size in context.state.items():
            usage.recurrent[device] += copies * size
        cells = settings.cells
        if self._hybrid_cache_is_undivided and model.is_recurrent:
            cells = settings.context  # These builds give each slot of a hybrid model the whole context.
        kv = usage.kv if model is self._model else usage.draft_kv
        for device, size in context.per_cell.items():
            kv[device] += copies * cells * size
        for device, size in context.per_window_cell.items():
            kv[device] += copies * self._window_cells(model, settings) * size
        self._add_compute(usage, context, model, settings, copies)

    def _add_mtp_block(self, usage: _Usage, model: SizedModel, settings: Settings) -> None:
        """Add the second context in which a model's multi-token prediction block drafts."""
        context = self._mtp_context(model, settings._replace(cells=0))
        for device, size in context.per_cell.items():
            usage.draft_kv[device] += settings.cells * size
        self._add_compute(usage, context, model, settings, copies=1)

    def _add_compute(
        self, usage: _Usage, context: _Context, model: SizedModel, settings: Settings, copies: int
    ) -> None:
        cells = settings.ubatch if model.is_encoder else settings.cells
        in_window = self._window_cells(model, settings) if context.compute.has_window else cells
        for device, size in context.compute.buffer_sizes(cells=cells, window_cells=in_window).items():
            usage.compute[device] += copies * size

    def _window_cells(self, model: SizedModel, settings: Settings) -> int:
        return window_cells(settings, model.layout.window, self.launch.swa_full, self._build)

    def _launch_of(self, model: SizedModel) -> Launch:
        return self.launch if model is self._model else draft_launch(self.launch)

    def _place(self, model: SizedModel, launch: Launch) -> Placement:
        return self.estimator.placement(model, placement_flags(launch))

    def _is_pipelined(self, model: SizedModel, launch: Launch) -> bool:
        """Mirrors `pipeline_parallel`."""
        placement = self._place(model, launch)
        if len(placement.gpus) < 2 or CPU in placement.layer_devices:
            return False
        if launch.placements or not launch.kv_offload or not launch.pipeline:
            return False
        return self._build.has(TRAITS, "vulkan-pipelines" if launch.backend == "vulkan" else "pipelines")

    def _placed_weights(self) -> _Weights:
        launch = self.launch
        placement = self._place(self._model, launch)
        sizes = Counter(placement.weights)
        draft, projector = self._companions.draft, self._companions.projector
        if draft:
            sizes.update(self._place(draft, draft_launch(launch)).weights)
        if projector:
            is_offloaded = self._machine.vram and launch.mmproj_offload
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
            for layer in range(1, len(self._model.layout.layers)):
                sizes[f"blk.{layer}.direction"] += self._model.embedding_length * F32_BYTES
        return bytes_by_device(sizes, placement)

    @memoize
    def _context(self, model: SizedModel, settings: Settings) -> _Context:
        """Mirrors `llama_model::create_memory`."""
        launch = self._launch_of(model)
        plan = allocation_plan(self._graph_shape(model, launch, settings))
        context = _Context(state=Counter(), per_cell=Counter(), per_window_cell=Counter(), compute=plan)
        state_copies = settings.slots
        if model.layout.rolls_back:
            state_copies *= 1 + settings.draft_depth
        for (layer_device, layer), count in self._place(model, launch).layers.items():
            device = layer_device if launch.kv_offload else CPU
            if layer.state:  # Mirrors the constructor of `llama_memory_recurrent`.
                context.state[device] += count * layer.state * F32_BYTES * state_copies
            if layer.k or layer.v:
                sizes = context.per_window_cell if layer.windowed else context.per_cell
                sizes[device] += count * settings.streams * self._cell_bytes(layer, launch)
        return context

    @memoize
    def _mtp_context(self, model: SizedModel, settings: Settings) -> _Context:
        launch = self.launch
        own_launch = self._launch_of(model)._replace(
            cache_k=launch.draft_cache_k, cache_v=launch.draft_cache_v
        )
        placement = self._place(model, own_launch)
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
        k_type = cache_type(self._build.timeline, launch.cache_k)
        v_type = cache_type(self._build.timeline, launch.cache_v)
        return k_type.bytes_of(layer.k) + v_type.bytes_of(layer.v)

    def _graph_shape(self, model: SizedModel, launch: Launch, settings: Settings) -> GraphShape:
        flags = placement_flags(launch)
        helper_device = self._helper_device(self._place(model, launch), launch, settings)
        is_pipelined = self._is_pipelined(model, launch)
        # A pipeline keeps its copies, so they add up over all layers that leave some work to the CPU.
        every_layer = is_pipelined and any(model.refusals)
        blocks, logits = self.estimator.blocks(model, flags, helper_device, launch.kv_offload, every_layer)
        outputs = settings.ubatch
        if launch.program != "library" and self._build.has("behaviour", "few-outputs"):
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
            cache_k=cache_type(self._build.timeline, launch.cache_k),
            cache_v=cache_type(self._build.timeline, launch.cache_v),
            flash=settings.flash,
            flash_on_cpu=model.refusals.flash_attention,
            masks_are_f16=self._build.has("behaviour", "half-precision-mask"),
            dequantises_cache=is_quantised(launch.cache_k) and self._reserves_f16_cache(launch.backend),
            rotates_cache=is_quantised(launch.cache_k) and self._build.has(TRAITS, "rotates-cache"),
            is_pipelined=is_pipelined,
        )

    def _reserves_f16_cache(self, backend: str | None) -> bool:
        """Mirrors `ggml_cuda_flash_attn_ext_get_alloc_size`. Earlier builds take the copy from a pool."""
        return backend != "vulkan" and self._build.has(TRAITS, "reserves-f16-cache")

    def _helper_device(self, placement: Placement, launch: Launch, settings: Settings) -> int:
        """Find the device that multiplies by the weights in RAM while a prompt is read."""
        if not placement.gpus or not launch.op_offload or settings.ubatch < _SMALLEST_OFFLOADED_BATCH:
            return CPU
        if not self._build.has(TRAITS, "offloads-operations"):
            return CPU
        return placement.gpus[0]
