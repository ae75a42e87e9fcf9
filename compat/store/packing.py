"""Facts and results as bytes. They are read back only under the cache version that packed them."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import zstandard

from ..header.facts import Facts, Summary, Token, Tokenizer, TypeShare
from ..memory.amounts import Device, Memory
from ..results import Finding, Result, Start
from ..table.capabilities import Runtime

DECODE_ERRORS = (zstandard.ZstdError, ValueError, LookupError, TypeError, MemoryError, OverflowError)
"""What unpacking a damaged value raises. The last two come from a damaged length."""
_TEMPLATE_KEY = "tokenizer.chat_template"
_LAYER_NUMBER = r"\.(0|[1-9][0-9]{0,5})\."
_LAYERS_IN_A_GROUP = 63  # the bits of a positive 64-bit integer, through which the view `tensors` counts


class TensorGroup(NamedTuple):
    """Tensors that differ only in the number of their layer. The fields are columns of `model_tensor`.

    Bit n of `layers` stands for the tensor named `prefix`, then `first_layer` + n, then `suffix`. A tensor
    of no layer is named `prefix`, and has bit 0.
    """

    prefix: str
    suffix: str
    first_layer: int | None
    type: str
    shape: str
    bytes: int | None
    layers: int


def digest(data: bytes) -> str:
    """Return the hash by which the database names these bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    """Return a hash of values that JSON can hold."""
    return digest(json.dumps(parts).encode())


def compress(data: bytes) -> bytes:
    """Compress quickly, with a checksum so that damage is noticed."""
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(data)


def decompress(data: bytes) -> bytes:
    """Undo `compress`."""
    return zstandard.ZstdDecompressor().decompress(data)


def pack_summary(summary: Summary, shared_digests: dict[str, str]) -> bytes:
    """Pack a summary without its long texts. `shared_digests` maps their keys to rows of shared_text."""
    fields = summary._asdict()
    fields["metadata"] = summary.metadata | dict.fromkeys(shared_digests)
    fields["chat_template"] = summary.chat_template is not None  # the text is in the metadata too
    fields["shared"] = shared_digests
    return compress(json.dumps(fields).encode())


def unpack_summary(data: bytes, shared_text: Callable[[str], str]) -> Summary:
    """Undo `pack_summary`. `shared_text` returns the text with a digest."""
    fields = json.loads(decompress(data))
    for key, text_digest in fields.pop("shared").items():
        fields["metadata"][key] = shared_text(text_digest)
    if fields["chat_template"]:
        fields["chat_template"] = fields["metadata"][_TEMPLATE_KEY]
    else:
        fields["chat_template"] = None
    fields["files"] = tuple(fields["files"])
    fields["projector_types"] = tuple(fields["projector_types"])
    fields["tensor_types"] = {name: TypeShare(*share) for name, share in fields["tensor_types"].items()}
    if fields["tokenizer"]:
        tokenizer = Tokenizer(*fields["tokenizer"])
        special = {role: Token(*token) for role, token in tokenizer.special.items()}
        fields["tokenizer"] = tokenizer._replace(special=special)
    return Summary(**fields)


def group_tensors(facts: Facts) -> list[TensorGroup]:
    """Reduce a model's tensors to a few dozen groups. A row for each would take more than all the rest."""
    layers_by_kind: defaultdict[tuple[str, str, int | None, int, tuple[int, ...]], int] = defaultdict(int)
    find_number = re.compile(_LAYER_NUMBER).search
    for name, shape, type_id, _ in facts.tensors.values():
        number = find_number(name)
        if number:
            layer = int(number[1])
            bit = layer % _LAYERS_IN_A_GROUP
            prefix, suffix = name[: number.start(1)], name[number.end(1) :]
            layers_by_kind[prefix, suffix, layer - bit, type_id, shape] |= 1 << bit
        else:
            layers_by_kind[name, "", None, type_id, shape] = 1
    groups = []
    for (prefix, suffix, first_layer, type_id, shape), layers in layers_by_kind.items():
        known = facts.types.get(type_id)
        group = TensorGroup(
            prefix=prefix,
            suffix=suffix,
            first_layer=first_layer,
            type=known.name if known else f"type {type_id}",
            shape=json.dumps(shape),
            bytes=known.bytes_of(shape) if known else None,
            layers=layers,
        )
        groups.append(group)
    return groups


def pack_result(result: Result) -> bytes:
    """Pack a result without the model and the flags, which whoever looks it up has already."""
    fields: dict[str, object] = result._asdict() | {"model": None, "flags": {}, "args": ()}
    return compress(json.dumps(fields).encode())


def unpack_result(data: bytes, summary: Summary) -> Result:
    """Undo `pack_result`."""
    fields = json.loads(decompress(data))
    result = Result(**{name: _lists_to_tuples(value) for name, value in fields.items()})
    return result._replace(
        model=summary,
        runtime=Runtime(*result.runtime),
        findings=tuple(Finding(*finding) for finding in result.findings),
        memory=result.memory and _unpack_memory(result.memory),
        start=result.start and Start(_unpack_memory(result.start[0]), *result.start[1:]),
    )


def _unpack_memory(fields: Any) -> Memory:
    memory = Memory(*fields)
    return memory._replace(devices=tuple(Device(*device) for device in memory.devices))


def _lists_to_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_lists_to_tuples(item) for item in value)
    return value
