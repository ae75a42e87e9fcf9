"""What a model's header says about it."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from ..util.memo import Memo
from .records import Header, Shard, Strings, Tensor


class TensorType(NamedTuple):
    """A ggml_type, which stores `block` weights in `block_bytes` bytes."""

    name: str
    block: int
    block_bytes: int

    def bytes_of(self, shape: tuple[int, ...]) -> int:
        """Return the size of a tensor of this type and shape."""
        return prod(shape) * self.block_bytes // self.block


class TypeShare(NamedTuple):
    """How many of a model's tensors have one type, and their size (None if the type is unknown)."""

    tensors: int
    bytes: int | None


class Token(NamedTuple):
    """A special token. `text` and `type` are None if its id is outside the vocabulary."""

    id: int
    text: str | None
    type: str | None


class Tokenizer(NamedTuple):
    """A model's tokenizer. `pre` is the pre-tokenizer; `special` has tokens by role, such as "eos"."""

    model: str | None
    pre: str | None
    vocab_size: int | None
    special: dict[str, Token]


class Summary(NamedTuple):
    """The facts of a model that are shown and stored. It is small enough to keep for each file of a repo.

    `mtp_layers` is what the metadata declares, and `mtp_layers_present` how many have tensors.
    `vocabulary_assumed` is True if the tokens or merges were copied from another file of the repo.
    """

    ref: str
    repo: str | None
    revision: str | None
    files: tuple[str, ...]
    kind: str
    name: str | None
    gguf_version: int
    architecture: str | None
    quant: str | None
    size_bytes: int | None
    header_bytes: int
    parameters: int
    bits_per_weight: float | None
    tensor_count: int
    tensor_types: dict[str, TypeShare]
    block_count: int | None
    context_length: int | None
    embedding_length: int | None
    head_count: int | list[int] | None
    head_count_kv: int | list[int] | None
    expert_count: int | None
    expert_used_count: int | None
    mtp_layers: int | None
    mtp_layers_present: int
    projector_types: tuple[str, ...]
    tokenizer: Tokenizer | None
    chat_template: str | None
    metadata: dict[str, Any]
    vocabulary_assumed: bool = False
    active_parameters: int | None = None

    @property
    def is_read(self) -> bool:
        """False if only the model's name is known, as with --no-models."""
        return self.kind != "unread"

    @property
    def masked_fields(self) -> tuple[str, ...]:
        """The fields that can hold a secret of the user's. The others are the header's own."""
        return "ref", "files"


class Facts(Memo):
    """A model's summary and its shards' headers. `header` is that of the file that the user gave."""

    def __init__(
        self, summary: Summary, header: Header, shards: tuple[Shard, ...], types: Mapping[int, TensorType]
    ) -> None:
        self.summary = summary
        self.header = header
        self.shards = shards
        self.types = types

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors of all shards, by name."""
        headers = [shard.header for shard in self.shards if shard.header]
        return {tensor.name: tensor for header in headers for tensor in header.tensors}

    @property
    def whole(self) -> bool:
        """Whether every shard's header was read, so that a tensor's absence means something."""
        count = self.header.integer("split.count") or 1
        return len([shard for shard in self.shards if shard.header]) >= count

    @cached_property
    def tokens(self) -> Strings:
        """The vocabulary, empty if there is none."""
        return self.header.strings("tokenizer.ggml.tokens")


# llama_token_type
TOKEN_TYPES = {1: "normal", 2: "unknown", 3: "control", 4: "user_defined", 5: "unused", 6: "byte"}


def token_type(header: Header, token_id: int) -> str:
    """Return a token's type. Like llama.cpp, take it as normal if the file gives none."""
    types = header.metadata.get("tokenizer.ggml.token_type")
    if not types or types.item_type in (None, "str", "arr") or not 0 <= token_id < len(types.data):
        return "normal"
    return TOKEN_TYPES.get(types.data[token_id], "undefined")
