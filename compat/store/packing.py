"""Facts and results as bytes. Only the edition of ggufcheck that packed them reads them back."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import zstandard

from ..model import Finding, Result, Runtime, Summary, Token, Tokenizer, TypeShare
from ..model.memory import Device, Memory

Damage = (zstandard.ZstdError, ValueError, LookupError, TypeError)
_TEMPLATE = "tokenizer.chat_template"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    return digest(json.dumps(parts).encode())


def compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(data)


def expand(data: bytes) -> bytes:
    return zstandard.ZstdDecompressor().decompress(data)


def pack_summary(summary: Summary, shared: dict[str, str]) -> bytes:
    """`shared` gives the digests of the keys whose texts are stored apart."""
    apart = {
        "metadata": summary.metadata | dict.fromkeys(shared),
        "chat_template": summary.chat_template is not None,
    }
    return compress(json.dumps(summary._asdict() | apart | {"shared": shared}).encode())


def unpack_summary(data: bytes, text_of: Callable[[str], str]) -> Summary:
    body = json.loads(expand(data))
    body |= {name: tuple(body[name]) for name in ("files", "projector_types")}
    body["metadata"] |= {key: text_of(name) for key, name in body.pop("shared").items()}
    body["chat_template"] = body["metadata"][_TEMPLATE] if body["chat_template"] else None
    body["tensor_types"] = {name: TypeShare(*share) for name, share in body["tensor_types"].items()}
    if body["tokenizer"]:
        model, pre, count, special = body["tokenizer"]
        body["tokenizer"] = Tokenizer(
            model, pre, count, {role: Token(*token) for role, token in special.items()}
        )
    return Summary(**body)


def pack_result(result: Result) -> bytes:
    """Without the model and the flags, which the question gives."""
    return compress(json.dumps(result._asdict() | {"model": None, "flags": {}, "args": ()}).encode())


def unpack_result(data: bytes, model: Summary) -> Result:
    result = Result(*map(_frozen, json.loads(expand(data)).values()))
    memory = result.memory and Memory(*result.memory)
    return result._replace(
        model=model,
        runtime=Runtime(*result.runtime),
        findings=tuple(Finding(*finding) for finding in result.findings),
        memory=memory and memory._replace(devices=tuple(Device(*device) for device in memory.devices)),
    )


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
