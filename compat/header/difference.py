"""The differences between two models, for `inspect --diff`."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple
from zlib import crc32

from ..util.formatting import decode
from .facts import Facts, token_type
from .records import Strings, Value

_COMPARED_FACTS = ("revision", "size_bytes", "quant", "parameters", "tensor_count", "gguf_version")
_TOKEN_KEYS = ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type")


class Change(NamedTuple):
    """One difference. `topic` is fact, key, tensor or token. `old` or `new` is None if it is absent."""

    topic: str
    name: str
    old: Any
    new: Any


def changes(old: Facts, new: Facts) -> Iterator[Change]:
    """Yield the facts, keys, tensors and tokens that differ, in that order."""
    yield from _differences("fact", _facts(old), _facts(new))
    yield from _key_changes(old, new)
    yield from _differences("tensor", _tensors(old), _tensors(new))
    if any(_key_differs(old, new, key) for key in _TOKEN_KEYS):
        for token_id, (before, after) in enumerate(zip_longest(_tokens(old), _tokens(new))):
            if before != after:
                yield Change(topic="token", name=str(token_id), old=before, new=after)


def _differences(topic: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Change]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Change(topic=topic, name=name, old=old.get(name), new=new.get(name))


def _key_changes(old: Facts, new: Facts) -> Iterator[Change]:
    for key in old.header.metadata | new.header.metadata:
        if not _key_differs(old, new, key):
            continue
        before = old.summary.metadata.get(key)
        after = new.summary.metadata.get(key)
        if before == after:  # only the type differs, or an item of an array that is too long to list
            before = f"{before} ({_type_and_checksum(old.header.metadata[key])})"
            after = f"{after} ({_type_and_checksum(new.header.metadata[key])})"
        yield Change(topic="key", name=key, old=before, new=after)


def _key_differs(old: Facts, new: Facts, key: str) -> bool:
    return _comparable(old.header.metadata.get(key)) != _comparable(new.header.metadata.get(key))


def _comparable(value: Value | None) -> object:
    """Return a form of a value that compares its type and all its contents, and in which NaN equals NaN."""
    if value is None or value.type != "arr":
        return repr(value)
    if value.item_type == "arr":
        return [_comparable(item) for item in value.data]
    if isinstance(value.data, Strings):
        return value.item_type, value.data.encoded
    return value.item_type, bytes(value.data)


def _type_and_checksum(value: Value) -> str:
    if not value.item_type:
        return value.type
    checksum = crc32(repr(_comparable(value)).encode())
    return f"{value.item_type}, checksum {checksum:08x}"


def _facts(facts: Facts) -> dict[str, object]:
    return {name: getattr(facts.summary, name) for name in _COMPARED_FACTS}


def _tensors(facts: Facts) -> dict[str, str]:
    type_names = {type_id: tensor_type.name for type_id, tensor_type in facts.types.items()}
    descriptions = {}
    for tensor in facts.tensors.values():
        type_name = type_names.get(tensor.type, f"type {tensor.type}")
        descriptions[tensor.name] = f"{type_name} {list(tensor.shape)}"
    return descriptions


def _tokens(facts: Facts) -> Iterator[str]:
    for token_id, text in enumerate(facts.tokens):
        yield f"{decode(text)} ({token_type(facts.header, token_id)})"
