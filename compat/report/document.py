"""The JSON document. Its fields are a public contract: add freely, rename nothing."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from ..model import Finding, InputError, Report, Result, Runtime, Summary
from ..model.memory import PARTS, Memory

SCHEMA = 1
_FLAG = r"-(?!\d)"
_ALWAYS_SHOWN_TOKENS = ("bos", "eos")


def dumps(body: dict[str, Any]) -> str:
    return json.dumps({"schema": SCHEMA, **body}, indent=2)


def of_check(report: Report) -> str:
    return dumps(
        {
            "results": [{"model": _model(result.model), **_judgement(result)} for result in report.results],
            **_rest(report),
        }
    )


def of_sweep(report: Report) -> str:
    """A result on each line, and without the chat template: there may be very many."""
    from .causes import causes

    models = {id(model): json.dumps(_model(model) | {"chat_template": None}) for model in report.models}
    lines = (f'{{"model": {models[id(r.model)]}, {json.dumps(_judgement(r))[1:]}' for r in report.results)
    grouped = [
        _finding(cause.finding) | {"affects": cause.scope, "results": cause.cells} for cause in causes(report)
    ]
    rest = json.dumps({"causes": grouped, **_rest(report)})[1:]
    return f'{{"schema": {SCHEMA}, "results": [\n' + ",\n".join(lines) + f"\n], {rest}"


def runnable(results: Iterable[Result]) -> str:
    """JSON Lines. `model_args` and `args` are what a runtime's command line needs."""

    def line(result: Result) -> dict[str, Any]:
        model = result.model
        on_hub = model.repo and model.ref.startswith(f"hf:{model.repo}/")
        where = ["-mu" if model.ref.startswith(("http://", "https://")) else "-m", model.ref]
        where = (
            ["-hf", model.repo, "--hf-file", model.ref.split("/", 2)[2]] if on_hub and model.repo else where
        )
        named = not model.ref.startswith(("hf:", "ollama:")) or on_hub
        cell = {"model": model.ref, "runtime": result.runtime_name, "verdict": result.verdict}
        return cell | {
            "flags": dict(result.flags),
            "args": result.args,
            "model_args": where if named else None,
        }

    return "\n".join(json.dumps(line(result)) for result in results)


def of_inspect(report: Report, **more: Any) -> str:
    results = [{"model": {**_model(model), "metadata": model.metadata}} for model in report.models]
    return dumps({"results": results, **more, **_rest(report)})


def _rest(report: Report) -> dict[str, Any]:
    return {
        "companions": [_model(model) for model in report.companions],
        "errors": [error(item) for item in report.errors],
        "warnings": report.warnings,
        "bytes_read": report.bytes_read,
    }


def error(item: InputError) -> dict[str, Any]:
    return {"ref": item.ref, "code": item.code, "message": item.message, "fix": item.fix}


def runtime(item: Runtime) -> dict[str, Any]:
    return {name: getattr(item, name) for name in ("name", "version", "build", "commit", "notes")}


def _model(model: Summary) -> dict[str, Any]:
    body = {name: value for name, value in model._asdict().items() if name != "metadata"}
    body["tensor_types"] = {name: share.tensors for name, share in model.tensor_types.items()}
    body["tensor_type_bytes"] = {name: share.bytes for name, share in model.tensor_types.items()}
    if tokenizer := model.tokenizer:
        ids = {role: token.id for role, token in tokenizer.special.items()}
        body["tokenizer"] = {**dict.fromkeys(_ALWAYS_SHOWN_TOKENS), **ids, **tokenizer._asdict()}
        body["tokenizer"]["special"] = {role: token._asdict() for role, token in tokenizer.special.items()}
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


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        name: getattr(finding, name)
        for name in ("code", "effect", "subjects", "message", "prints", "fix", "flags")
    }


def _named(args: Sequence[str]) -> dict[str, object]:
    """Arguments as a plan would spell them."""

    def typed(value: str) -> object:
        if re.fullmatch(r"-?[0-9]{1,18}", value):
            return int(value)
        return True if re.match(_FLAG, value) else value

    return {
        flag.lstrip("-"): typed(value) for flag, value in pairwise([*args, "--"]) if re.match(_FLAG, flag)
    }


def _judgement(result: Result) -> dict[str, Any]:
    return {
        "runtime": runtime(result.runtime),
        "verdict": result.verdict,
        "findings": list(map(_finding, result.findings)),
        "flags": dict(result.flags) or _named(result.args),
        "args": result.args,
        "evidence": result.evidence,
        "unchecked": result.unchecked,
        "loads_on_releases": result.loads_on_releases,
        "loads_on": result.loads_on,
        "stop_tokens": result.stop_tokens,
        "mtp_drafting": result.mtp_drafting,
        "memory": result.memory and _memory(result.memory),
    }
