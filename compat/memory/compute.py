"""Estimates the compute buffers that `llama_context::sched_reserve` allocates.

It reads the shapes of a few typical layers, builds the large tensors of a usual graph for them, and allocates
those as ggml does.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

from ..util.files import read_knowledge
from .allocator import AllocationPlan, Graph, Node, Per
from .amounts import Layer
from .placement import CPU, Placement, SizedModel
from .settings import F16_BYTES, F32_BYTES, CacheType

CPU_ERROR = 0.15
GPU_ERROR = 0.3
"""How far the estimate may be off, as a fraction of it."""

_INDEX_BYTES = 8
_VALUES = 1  # the place of V among the projections of attention


class Product(NamedTuple):
    """The multiplication of each token's values by a matrix of weights."""

    inputs: int
    outputs: int
    """The values that go in, and come out, for one token."""
    device: int
    copied: int = 0
    """The bytes of the matrix, if it is in RAM and is copied to the GPU for each micro-batch."""


class FeedForward(NamedTuple):
    """A dense feed-forward block, or the experts of one."""

    gate: Product | None
    up: Product
    down: Product
    experts_used: int = 0


class Block(NamedTuple):
    """One layer of the graph."""

    cache: Layer
    cache_device: int
    device: int
    """Where its operations without weights run."""
    projections: tuple[Product, ...]
    """Those that lead into its attention or its recurrent part."""
    output: Product | None
    """The one that leads out of that part. None if the layer has no such part."""
    feed_forwards: tuple[FeedForward, ...]


_TOKEN_MIXING = read_knowledge("layer_parts.json")["token_mixing"]
_FEED_FORWARD_SUFFIXES = ("_exps", "_shexp", "")


class BlockReader:
    """Reads blocks from a model's tensors.

    `helper_device` runs the large products of weights in RAM: the first GPU, or the CPU if there is none.
    Mirrors `ggml_backend_sched_backend_id_from_cur`.
    """

    def __init__(self, model: SizedModel, placement: Placement, helper_device: int, kv_offload: bool) -> None:
        self._model = model
        self._placement = placement
        self._helper_device = helper_device
        self._kv_offload = kv_offload

    def all_blocks(self) -> tuple[Block, ...]:
        """Read every layer of the model's own graph."""
        layout = self._model.layout
        own_layers = layout.layers[: len(layout.layers) - len(layout.mtp)]
        return tuple(self.block(number, layer) for number, layer in enumerate(own_layers))

    def typical_blocks(self) -> tuple[Block, ...]:
        """Read the first two, the last and the largest of each sort of layer. The others need no more."""
        layers = self._model.layout.layers
        numbers_by_sort: defaultdict[Hashable, list[int]] = defaultdict(list)
        for number in range(len(layers) - len(self._model.layout.mtp)):
            down = self._largest_matrix(number)
            sort = (layers[number], self._placement.layer_devices[number], self._placement.forced.get(down))
            numbers_by_sort[(*sort, "_exps" in down)].append(number)
        typical: set[int] = set()
        for numbers in numbers_by_sort.values():
            typical.update(numbers[:2], numbers[-1:], [max(numbers, key=self._largest_matrix_bytes)])
        return tuple(self.block(number, layers[number]) for number in sorted(typical))

    def block(self, number: int, cache: Layer) -> Block:
        """Read one layer."""
        layer_device = self._placement.layer_devices[number]
        device = self._computing_device(layer_device)
        width = self._model.embedding_length
        output = next(iter(self._products(number, _TOKEN_MIXING["outputs"])), None)
        if output is None and (cache.k or cache.state):
            output = Product(inputs=width, outputs=width, device=device)
        feed_forwards = [self._feed_forward(number, suffix) for suffix in _FEED_FORWARD_SUFFIXES]
        return Block(
            cache=cache,
            cache_device=layer_device if self._kv_offload else CPU,
            device=device,
            projections=self._projections(number, cache, output),
            output=output,
            feed_forwards=tuple(filter(None, feed_forwards)),
        )

    def logits(self) -> Product | None:
        """Read the product that gives the logits. An encoder has none."""
        model = self._model
        if model.is_encoder:
            return None
        output_layer = len(model.layout.layers)
        product = self._product("output.weight", output_layer) or self._product(
            "token_embd.weight", output_layer
        )
        return product and product._replace(outputs=model.vocab_size)

    def _projections(self, number: int, cache: Layer, output: Product | None) -> tuple[Product, ...]:
        if output is None:
            return ()
        for names in _TOKEN_MIXING["projections"]:
            products = self._products(number, names)
            if len(products) == len(names):
                return products
        # Latent attention, and any other that is built otherwise: a query for each head, and the keys.
        layout = self._model.layout
        queries = max(layout.heads * layout.head_width, output.inputs)
        return output._replace(outputs=queries), output._replace(outputs=cache.k, copied=0)

    def _feed_forward(self, number: int, suffix: str) -> FeedForward | None:
        down = self._product(f"blk.{number}.ffn_down{suffix}.weight", number)
        ups = self._products(number, (f"ffn_up{suffix}", f"ffn_gate_up{suffix}"))
        if not down or not ups:
            return None
        gate = self._product(f"blk.{number}.ffn_gate{suffix}.weight", number)
        experts_used = self._model.experts_used if suffix == "_exps" else 0
        return FeedForward(gate=gate, up=ups[0], down=down, experts_used=experts_used)

    def _products(self, number: int, names: Iterable[str]) -> tuple[Product, ...]:
        return tuple(filter(None, (self._product(f"blk.{number}.{name}.weight", number) for name in names)))

    def _product(self, tensor: str, layer: int) -> Product | None:
        weights = self._model.weights
        if tensor not in weights.sizes:
            return None
        inputs, outputs, *_ = (*weights.shapes[tensor], 1, 1)
        stored_on = self._placement.forced.get(tensor, self._placement.layer_devices[layer])
        device = self._computing_device(stored_on)
        if tensor in self._model.refusals.tensors:
            device = CPU
        copied = weights.sizes[tensor] if device != stored_on else 0
        return Product(inputs=inputs, outputs=outputs, device=device, copied=copied)

    def _computing_device(self, stored_on: int) -> int:
        if stored_on == CPU:
            return self._helper_device
        return stored_on

    def _largest_matrix(self, number: int) -> str:
        experts = f"blk.{number}.ffn_down_exps.weight"
        if experts in self._model.weights.sizes:
            return experts
        return f"blk.{number}.ffn_down.weight"

    def _largest_matrix_bytes(self, number: int) -> int:
        return self._model.weights.sizes.get(self._largest_matrix(number), 0)


class GraphShape(NamedTuple):
    """All that the compute buffers of a context depend on, but for the lengths of its caches."""

    blocks: tuple[Block, ...]
    logits: Product | None
    width: int
    """The values of a token's hidden state."""
    heads: int
    is_encoder: bool
    tokens: int
    """Those of a micro-batch."""
    outputs: int
    """How many of them get logits."""
    streams: int
    cache_k: CacheType
    cache_v: CacheType
    flash: bool
    flash_on_cpu: bool
    masks_are_f16: bool
    """Whether flash attention gets its masks as f16, rather than converting them from f32."""
    dequantises_cache: bool
    """Whether a GPU's flash attention needs an f16 copy of a layer's quantised cache."""
    rotates_cache: bool
    """Whether keys and values are rotated before they are quantised, and with them queries and results."""
    is_pipelined: bool


@lru_cache(maxsize=256)  # The quants of a model, and the cells of a sweep, have many shapes in common.
def allocation_plan(shape: GraphShape) -> AllocationPlan:
    """Work out the compute buffers of a context, for caches of any length."""
    return _GraphBuilder(shape).build().allocation_plan()


class _GraphBuilder:
    """Mirrors `llm_graph_context`."""

    def __init__(self, shape: GraphShape) -> None:
        self._shape = shape
        self._graph = Graph(shape.is_pipelined)
        self._hidden = self._activations(shape.width)
        # The inputs of each cache, by whether it is that of the sliding window.
        self._masks: dict[bool, Node] = {}
        self._value_indexes: dict[bool, Node] = {}

    def build(self) -> Graph:
        shape = self._shape
        state = self._embeddings()
        for number, block in enumerate(shape.blocks, 1):
            if block.output:
                mixed = self._mix_tokens(block, block.output, self._norm(state, block))
                if number == len(shape.blocks) and not shape.is_encoder:  # It picks the rows of the outputs.
                    mixed = self._graph.add(self._hidden, block.device, mixed)
                    state = self._graph.add(self._hidden, block.device, state)
                state = self._graph.add(self._hidden, mixed.device, mixed, state, in_place=True)
            if block.feed_forwards:
                normed = self._norm(state, block)
                for feed_forward in block.feed_forwards:
                    result = self._feed_forward(feed_forward, normed)
                    state = self._graph.add(self._hidden, result.device, result, state, in_place=True)
        if shape.logits:
            size = F32_BYTES * shape.outputs * shape.logits.outputs
            self._graph.add(size, shape.logits.device, state, weights=shape.logits.copied)
        return self._graph

    def _activations(self, width: int) -> int:
        """Count the bytes of `width` f32 values for each token of a micro-batch."""
        return F32_BYTES * self._shape.tokens * width

    def _embeddings(self) -> Node:
        """Mirrors `build_inp_embd`, which also has an input for embeddings that the caller gives."""
        self._graph.input(self._hidden)
        tokens = self._graph.add(self._hidden, CPU)
        if not self._shape.is_encoder or not self._shape.blocks:
            return tokens
        first = self._shape.blocks[0]
        positions = self._graph.add(self._hidden, CPU)
        self._mask(first, Per.CELL)
        return self._graph.add(self._hidden, first.device, positions, tokens, in_place=True)

    def _norm(self, state: Node, block: Block) -> Node:
        if self._shape.is_encoder:  # It normalises each sum instead, in place.
            return state
        return self._graph.add(self._hidden, block.device, state)

    def _multiply(self, product: Product, source: Node, times: int = 1) -> Node:
        size = times * self._activations(product.outputs)
        return self._graph.add(size, product.device, source, weights=product.copied)

    def _mix_tokens(self, block: Block, output: Product, normed: Node) -> Node:
        if block.cache.state and not block.cache.k:
            projected = [self._multiply(product, normed) for product in block.projections]
            return self._multiply(output, self._recurrence(block, output, projected))
        projected = []
        for index, product in enumerate(block.projections):
            node = self._multiply(product, normed)
            if index != _VALUES and not self._shape.is_encoder:  # RoPE cannot overwrite a view of its source.
                node = self._graph.add(node.size, node.device, node)
            projected.append(self._rotate(node))
        return self._multiply(output, self._rotate(self._attention(block, output, projected)))

    def _rotate(self, node: Node) -> Node:
        if not self._shape.rotates_cache:
            return node
        return self._graph.add(node.size, node.device, node)

    def _recurrence(self, block: Block, output: Product, projected: list[Node]) -> Node:
        """Add a convolution and a scan, as in `build_mamba_layer` and the gated delta net."""
        first, *gates = projected
        with_history = self._graph.add(first.size, block.device, first)
        convolved = self._graph.add(first.size, block.device, with_history)
        size = self._activations(output.inputs)
        scanned = self._graph.add(size + F32_BYTES * block.cache.state, block.device, convolved)
        return self._graph.add(size, block.device, scanned, *gates)

    def _attention(self, block: Block, output: Product, projected: list[Node]) -> Node:
        """Mirrors `build_attn` and `build_attn_mha`."""
        shape = self._shape
        per_cell = Per.WINDOW_CELL if block.cache.windowed else Per.CELL
        queries, *keys_and_values = projected
        if not shape.is_encoder:
            keys_and_values = self._through_cache(block, keys_and_values, per_cell)
        elif shape.flash:
            keys_and_values = [self._graph.add(node.size // 2, node.device, node) for node in keys_and_values]
        size = self._activations(output.inputs)
        if shape.flash:
            device = CPU if shape.flash_on_cpu else block.device
            if shape.dequantises_cache and device != CPU:
                f16_size = F16_BYTES * shape.streams * (block.cache.k + block.cache.v)
                keys_and_values = [self._graph.add(f16_size, device, *keys_and_values, per=per_cell)]
            return self._graph.add(size, device, queries, *keys_and_values, self._mask(block, per_cell))
        scores = self._graph.add(self._activations(shape.heads), block.device, queries, per=per_cell)
        mask = self._mask(block, per_cell)
        scores = self._graph.add(scores.size, block.device, scores, mask, in_place=True, per=per_cell)
        by_head = self._graph.add(size, block.device, scores, *keys_and_values)
        return self._graph.add(size, block.device, by_head)

    def _through_cache(self, block: Block, keys_and_values: list[Node], per_cell: Per) -> list[Node]:
        """Store a micro-batch's keys and values, and return the layer's K and V caches."""
        shape = self._shape
        sources = list(keys_and_values)
        if not shape.flash and block.cache.v:  # V is transposed, so each of its values needs an index.
            if block.cache.windowed not in self._value_indexes:
                size = _INDEX_BYTES * shape.tokens * block.cache.v
                self._value_indexes[block.cache.windowed] = self._graph.input(size)
            sources.append(self._value_indexes[block.cache.windowed])
        self._graph.add(0, block.cache_device, *sources)
        return [
            Node(shape.streams * shape.cache_k.bytes_of(block.cache.k), block.cache_device, per=per_cell),
            Node(shape.streams * shape.cache_v.bytes_of(block.cache.v), block.cache_device, per=per_cell),
        ]

    def _mask(self, block: Block, per_cell: Per) -> Node:
        """Return the mask that all layers with this kind of cache share."""
        windowed = block.cache.windowed
        if windowed not in self._masks:
            f32_size = self._activations(1)
            if not self._shape.flash:
                self._masks[windowed] = self._graph.input(f32_size, per_cell)
            elif self._shape.masks_are_f16:
                self._masks[windowed] = self._graph.input(f32_size // 2, per_cell)
            else:
                f32_mask = self._graph.input(f32_size, per_cell)
                self._masks[windowed] = self._graph.add(f32_size // 2, block.device, f32_mask, per=per_cell)
        return self._masks[windowed]

    def _feed_forward(self, block: FeedForward, normed: Node) -> Node:
        """Mirrors `build_ffn` and `build_moe_ffn`."""
        times = block.experts_used or 1
        halves = [self._multiply(product, normed, times) for product in (block.gate, block.up) if product]
        size = times * self._activations(block.down.inputs)
        activated = self._graph.add(size, block.up.device, *halves, in_place=not block.gate)
        result = self._multiply(block.down, activated, times)
        if block.experts_used:
            return self._graph.add(self._hidden, result.device, result)  # their weighted sum
        return result
