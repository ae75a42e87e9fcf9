"""Ollama's own conversions, as it rewrites them for llama.cpp. data/ollama_engine.json says how."""

from functools import cache
from itertools import islice
from typing import Any

from ...header.facts import Facts
from ...header.records import Header, Strings, Value
from ...util.files import read_knowledge
from ...util.memo import memoize
from ..file.tensor_table import extent

_TOKENS = "tokenizer.ggml.tokens"
_NUMBERS_BY_TOKEN = ("tokenizer.ggml.scores", "tokenizer.ggml.token_type")
_LENGTH_BYTES = 8


@cache
def _conversions() -> dict[str, Any]:
    return dict(read_knowledge("ollama_engine.json")["conversions"])


@memoize
def rewritten(facts: Facts) -> Facts:
    """The model that llama.cpp gets. Mirrors the handlers in Ollama's llama/compat."""
    conversion = _conversions().get(facts.summary.architecture or "")
    if not conversion:
        return facts
    metadata = facts.header.metadata
    hidden = tuple(conversion["hidden_tensors"])
    added = {
        key: Value("f32", value) for key, value in conversion["added_keys"].items() if key not in metadata
    }
    has_hidden = any(name.startswith(hidden) for name in facts.tensors)
    if not added and not has_hidden and metadata.keys().isdisjoint(conversion["known_by_keys"]):
        return facts

    def without_hidden(header: Header) -> Header:
        return header._replace(
            tensors=tuple(item for item in header.tensors if not item.name.startswith(hidden))
        )

    header = without_hidden(facts.header)._replace(metadata=metadata | added | _shortened_vocabulary(facts))
    shards = (shard._replace(header=shard.header and without_hidden(shard.header)) for shard in facts.shards)
    return Facts(facts.summary, header, tuple(shards), facts.types)


def _shortened_vocabulary(facts: Facts) -> dict[str, Value]:
    """The vocabulary's lists without the tokens for which the embedding has no row."""
    embedding = facts.tensors.get("token_embd.weight")
    rows = extent(embedding, axis=1) if embedding else len(facts.tokens)
    if rows >= len(facts.tokens):
        return {}
    metadata = facts.header.metadata
    end = sum(_LENGTH_BYTES + len(token) for token in islice(facts.tokens, rows))
    tokens = Strings(facts.tokens.encoded[:end], rows, order=">" if facts.header.big_endian else "<")
    lists = {_TOKENS: metadata[_TOKENS]._replace(data=tokens)}
    for key in metadata.keys() & _NUMBERS_BY_TOKEN:
        if metadata[key].item_type not in (None, "str", "arr"):
            lists[key] = metadata[key]._replace(data=metadata[key].data[:rows])
    return lists
