"""Facts and results as bytes. Only the edition of ggufcheck that packed them reads them back."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, fields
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


def _shallow(item: Any, *without: str) -> dict[str, Any]:
    return {field.name: getattr(item, field.name) for field in fields(item) if field.name not in without}


def _tuples(body: dict[str, Any], *names: str) -> dict[str, Any]:
    return body | {name: tuple(body[name]) for name in names if body[name] is not None}


def pack_summary(summary: Summary, shared: dict[str, str]) -> bytes:
    """`shared` gives the digests of the keys whose texts are stored apart."""
    body = _shallow(summary) | {"metadata": summary.metadata | dict.fromkeys(shared), "shared": shared}
    body["chat_template"] = summary.chat_template is not None
    return compress(json.dumps(body, default=asdict).encode())


def unpack_summary(data: bytes, text_of: Callable[[str], str]) -> Summary:
    body = _tuples(json.loads(expand(data)), "files", "projector_types")
    body["metadata"] |= {key: text_of(name) for key, name in body.pop("shared").items()}
    body["chat_template"] = body["metadata"][_TEMPLATE] if body["chat_template"] else None
    body["tensor_types"] = {name: TypeShare(*share) for name, share in body["tensor_types"].items()}
    if tokenizer := body["tokenizer"]:
        special = {role: Token(**token) for role, token in tokenizer["special"].items()}
        body["tokenizer"] = Tokenizer(**tokenizer | {"special": special})
    return Summary(**body)


def pack_result(result: Result) -> bytes:
    return compress(json.dumps(_shallow(result, "model", "flags", "args"), default=asdict).encode())


def unpack_result(data: bytes, model: Summary) -> Result:
    body = _tuples(json.loads(expand(data)), "unchecked", "stop_tokens")
    body["runtime"] = Runtime(**_tuples(body["runtime"], "notes"))
    body["findings"] = tuple(Finding(**_tuples(finding, "subjects", "flags")) for finding in body["findings"])
    body["loads_on"] = tuple(map(tuple, body["loads_on"]))
    if memory := body["memory"]:
        body["memory"] = Memory(
            **memory | {"devices": tuple(Device(**device) for device in memory["devices"])}
        )
    return Result(model, **body)
