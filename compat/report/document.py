"""The JSON document. Its fields are a public contract: add freely, rename nothing."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from ..errors import InputError
from ..header.facts import Summary
from ..launch.command import model_args
from ..launch.settings import flags_by_name
from ..memory.amounts import PARTS, Device, Memory
from ..results import Comparison, Finding, Report, Result
from ..table.capabilities import Runtime
from ..table.fetched import describe_table

SCHEMA = 1
_SIZES = (*PARTS, "total")
_DEVICE_FIELDS = ("name", "capacity", *_SIZES)
_sizes_of = attrgetter(*_SIZES)
_fields_of = attrgetter(*_DEVICE_FIELDS)
_ALWAYS_SHOWN_TOKENS = ("bos", "eos")
_encode = json.JSONEncoder(check_circular=False).encode  # like `json.dumps`, and quicker


def dumps(body: dict[str, Any]) -> str:
    """Encode a document, with the schema's number first."""
    return json.dumps({"schema": SCHEMA, **body}, indent=2)


def of_check(report: Report) -> str:
    """Return the document of `check`, `run` and `diagnose`."""
    return dumps(
        {
            "results": [{"model": _model(result.model), **_result(result)} for result in report.results],
            **_best(report.results),
            "upgrade": report.comparisons and _upgrade(report.comparisons),
            **_rest(report),
        }
    )


def of_sweep(report: Report) -> str:
    """Return the document of `sweep`. Results may be many, so each has one line and no chat template."""
    from .causes import causes

    # Each model is encoded once, and spliced into the lines of all its results.
    lines = []
    for model, results in groupby(report.results, key=attrgetter("model")):
        encoded = json.dumps(_model(model) | {"chat_template": None})
        lines += [f'{{"model": {encoded}, {_members(_result(result))}}}' for result in results]
    grouped = [
        finding(cause.finding) | {"affects": cause.scope, "results": cause.cells} for cause in causes(report)
    ]
    return _one_result_per_line(lines, {"causes": grouped, **_best(report.results), **_rest(report)})


def of_models(
    rows: Iterable[Mapping[str, Any]], warnings: Sequence[str], failures: Mapping[str, Sequence[Result]]
) -> str:
    """Return the document of `models`. `failures` are by ref."""
    lines = []
    for row in rows:
        body: dict[str, Any] = {"model": row}
        if row["ref"] in failures:
            body["failures"] = list(map(_result, failures[row["ref"]]))
        lines.append(json.dumps(body))
    return _one_result_per_line(lines, {"errors": [], "warnings": warnings})


def _members(body: Mapping[str, object]) -> str:
    """Encode an object without its braces."""
    return _encode(body)[1:-1]


def _one_result_per_line(lines: Iterable[str], rest: Mapping[str, object]) -> str:
    results = ",\n".join(lines)
    return f'{{"schema": {SCHEMA}, "results": [\n{results}\n], {_members(rest)}}}'


def runnable(results: Iterable[Result]) -> str:
    """Return JSON Lines, one for each cell. `model_args` and `args` are what its command line needs."""
    lines = []
    for result in results:
        cell = {
            "model": result.model.ref,
            "runtime": result.runtime_name,
            "verdict": result.verdict,
            "flags": dict(result.flags),
            "args": result.args,
            "model_args": model_args(result.model),
        }
        lines.append(json.dumps(cell))
    return "\n".join(lines)


def of_inspect(report: Report, **more: Any) -> str:
    """Return the document of `inspect`, with `more` as further fields."""
    results = [{"model": {**_model(model), "metadata": model.metadata}} for model in report.models]
    return dumps({"results": results, **more, **_rest(report)})


def _upgrade(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """`before` and `after` are indexes into the results, where each launch has two in a row."""
    from .advisories import changes_as_json
    from .upgrade import counts, request_changes

    changes = [
        {
            "change": comparison.change,
            "entry": comparison.after.entry,
            "ref": comparison.after.model.ref,
            "before": 2 * index,
            "after": 2 * index + 1,
            "findings": list(map(finding, comparison.reasons)),
            "working_flags": comparison.after.working_flags,
        }
        for index, comparison in enumerate(comparisons)
        if comparison.change != "unchanged"
    ]
    return {
        "to": runtime(comparisons[0].after.runtime),
        "changes": changes,
        "counts": counts(comparisons),
        "advisories": changes_as_json(comparisons),
        "requests": [change._asdict() for change in request_changes(comparisons)],
    }


def _best(results: Sequence[Result]) -> dict[str, Any]:
    if not any(result.memory and result.memory.fits for result in results):
        return {"best": None, "best_command": None, "best_settings": []}
    from .best import as_json

    return as_json(results)


def _rest(report: Report) -> dict[str, Any]:
    return {
        "companions": [_model(model) for model in report.companions],
        "errors": [error(item) for item in report.errors],
        "warnings": report.warnings,
        "notes": report.notes,
        "bytes_read": report.bytes_read,
        "table": describe_table(),
    }


def error(item: InputError) -> dict[str, Any]:
    """Return an error's JSON object."""
    return {"ref": item.ref, "code": item.code, "message": item.message, "fix": item.fix}


def runtime(item: Runtime) -> dict[str, Any]:
    """Return a runtime's JSON object."""
    return {name: getattr(item, name) for name in ("name", "version", "build", "commit", "notes")}


def _model(model: Summary) -> dict[str, Any]:
    body = {name: value for name, value in model._asdict().items() if name != "metadata"}
    body["tensor_types"] = {name: share.tensors for name, share in model.tensor_types.items()}
    body["tensor_type_bytes"] = {name: share.bytes for name, share in model.tensor_types.items()}
    tokenizer = model.tokenizer
    if tokenizer:
        ids = {role: token.id for role, token in tokenizer.special.items()}
        body["tokenizer"] = {**dict.fromkeys(_ALWAYS_SHOWN_TOKENS), **ids, **tokenizer._asdict()}
        body["tokenizer"]["special"] = {role: token._asdict() for role, token in tokenizer.special.items()}
    return body


def _memory(memory: Memory) -> dict[str, Any]:
    by_part = zip(*map(_sizes_of, memory.devices), strict=True)
    return {
        **dict(zip(_SIZES, map(sum, by_part), strict=True)),
        "estimated": ["compute"],
        **{name: getattr(memory, name) for name in ("context", "slots", "gpu_layers", "layers")},
        **{name: getattr(memory, name) for name in ("fits", "max_context", "cpu_expert_layers", "unified")},
        "devices": list(map(_device, memory.devices)),
    }


def _device(device: Device) -> dict[str, Any]:
    return dict(zip(_DEVICE_FIELDS, _fields_of(device), strict=True))


def finding(item: Finding) -> dict[str, Any]:
    """Return a finding's JSON object."""
    return {
        name: getattr(item, name)
        for name in ("code", "effect", "subjects", "message", "prints", "fix", "flags", "repairs")
    } | {"source": item.source and item.source._asdict()}


def _result(result: Result) -> dict[str, Any]:
    return {
        "runtime": runtime(result.runtime),
        "backend": result.backend,
        "entry": result.entry,
        "source": result.source and result.source._asdict(),
        "verdict": result.verdict,
        "findings": list(map(finding, result.findings)),
        "flags": dict(result.flags) or flags_by_name(result.args),
        "args": result.args,
        "working_flags": result.working_flags,
        "evidence": result.evidence,
        "unchecked": result.unchecked,
        "loads_on_releases": result.loads_on_releases,
        "loads_on": result.loads_on,
        "requests": dict(result.requests),
        "stop_tokens": result.stop_tokens,
        "mtp_drafting": result.mtp_drafting,
        "memory": result.memory and _memory(result.memory),
    }
