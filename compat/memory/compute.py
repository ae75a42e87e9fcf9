"""Estimates the compute buffers that `llama_context::sched_reserve` allocates.

It builds the large tensors of a usual graph, for a few typical layers, and allocates them as ggml does.
"""

from functools import lru_cache
from typing import NamedTuple

from .allocator import AllocationPlan, Graph, Node, Per
from .blocks import Block, FeedForward, Product
from .placement import CPU
from .settings import F16_BYTES, F32_BYTES, CacheType

CPU_ERROR = 0.15
GPU_ERROR = 0.3
"""How far the estimate may be off, as a fraction of it."""

_INDEX_BYTES = 8
_VALUES = 1  # the place of V among the projections of attention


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
