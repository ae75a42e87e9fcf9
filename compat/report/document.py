"""The JSON document. Its fields are a public contract: add freely, rename nothing."""

import json
from dataclasses import asdict, fields
from typing import Any

from ..model import InputError, Report, Result, Runtime, Summary
from ..model.memory import PARTS, Memory

SCHEMA = 1
_ALWAYS_SHOWN_TOKENS = ("bos", "eos")


def dumps(body: dict[str, Any]) -> str:
    return json.dumps({"schema": SCHEMA, **body}, indent=2)


def of_check(report: Report) -> str:
    return _document(report, [_result(result) for result in report.results])


def of_inspect(report: Report) -> str:
    return _document(
        report, [{"model": {**_model(model), "metadata": model.metadata}} for model in report.models]
    )


def _document(report: Report, results: list[dict[str, Any]]) -> str:
    return dumps(
        {
            "results": results,
            "companions": [_model(model) for model in report.companions],
            "errors": [error(item) for item in report.errors],
            "warnings": report.warnings,
            "bytes_read": report.bytes_read,
        }
    )


def error(item: InputError) -> dict[str, Any]:
    return {"ref": item.ref, "code": item.code, "message": item.message, "fix": item.fix}


def runtime(item: Runtime) -> dict[str, Any]:
    return {name: getattr(item, name) for name in ("name", "version", "build", "commit", "notes")}


def _model(model: Summary) -> dict[str, Any]:
    body = {field.name: getattr(model, field.name) for field in fields(model) if field.name != "metadata"}
    body["tensor_types"] = {name: share.tensors for name, share in model.tensor_types.items()}
    body["tensor_type_bytes"] = {name: share.bytes for name, share in model.tensor_types.items()}
    if tokenizer := model.tokenizer:
        ids = {role: token.id for role, token in tokenizer.special.items()}
        body["tokenizer"] = {**dict.fromkeys(_ALWAYS_SHOWN_TOKENS), **ids, **asdict(tokenizer)}
    return body


def _memory(memory: Memory) -> dict[str, Any]:
    parts = (*PARTS, "total")
    return {
        **{part: memory.part(part) for part in parts},
        "estimated": ["compute"],
        **{name: getattr(memory, name) for name in ("context", "slots", "gpu_layers")},
        "devices": [
            {name: getattr(device, name) for name in ("name", "capacity", *parts)}
            for device in memory.devices
        ],
    }


def _result(result: Result) -> dict[str, Any]:
    shown = ("code", "effect", "subjects", "message", "prints", "fix", "flags")
    return {
        "model": _model(result.model),
        "runtime": runtime(result.runtime),
        "verdict": result.verdict,
        "findings": [{name: getattr(finding, name) for name in shown} for finding in result.findings],
        "evidence": result.evidence,
        "unchecked": result.unchecked,
        "loads_on_releases": result.loads_on_releases,
        "loads_on": result.loads_on,
        "stop_tokens": result.stop_tokens,
        "mtp_drafting": result.mtp_drafting,
        "memory": result.memory and _memory(result.memory),
    }
