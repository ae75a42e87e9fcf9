"""The shapes of the layers that decide a compute buffer's size, and where each of their products runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ..model.memory import Layer
from ..util.knowledge import read_knowledge
from .placement import CPU, Placement
from .sized_model import SizedModel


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
