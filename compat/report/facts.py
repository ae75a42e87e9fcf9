"""A model's facts, and what differs between two models, for a person."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter

from ..header.difference import Change
from ..header.facts import Summary
from ..results import Report
from ..util.formatting import format_size, plural, quote
from .terminal import Page
from .verdicts import write_companions, write_traffic

_SHOWN = 12
_SHOWN_LINES = 60
_SHORT = 120
_LONGEST_LINE = 400
_MOST_LINES_COMPARED = 5000
_DIFF_HEADER_LINES = 2
_COLOURS = {"-": "red", "+": "green"}


def write(page: Page, report: Report, template: bool = False) -> None:
    """Write what each model's header says; with `template`, its whole chat template too."""
    for model in report.models:
        page.heading(model.ref)
        for label, value in _rows(model):
            if value not in (None, ""):
                page.line(str(value), f"  {label:<16}")
        if template and model.chat_template:
            for line in model.chat_template.splitlines():
                page.line(line.expandtabs(4), "    ", wrap=False)
    write_companions(page, report)
    write_traffic(page, report)


def _rows(model: Summary) -> Iterator[tuple[str, object]]:
    yield "kind", f"{model.kind}, GGUF version {model.gguf_version}"
    yield "name", model.name
    yield "revision", model.revision
    yield "architecture", model.architecture
    yield "projector type", ", ".join(model.projector_types)
    if model.quant:
        yield "quant", f"{model.quant} (as declared)"
    yield "tensors", _tensors(model)
    if model.size_bytes is not None:
        yield "size", f"{format_size(model.size_bytes)} in {plural(len(model.files), 'file')}"
    if model.parameters and model.bits_per_weight:
        yield "parameters", f"{model.parameters:,}, {model.bits_per_weight:.2f} bits per weight"
    elif model.parameters:
        yield "parameters", f"{model.parameters:,}"
    if model.active_parameters and model.active_parameters != model.parameters:
        yield "active", f"{model.active_parameters:,} parameters for each token"
    yield "layers", model.block_count
    yield "width", model.embedding_length
    yield "heads", _per_layer(model.head_count)
    yield "KV heads", _per_layer(model.head_count_kv)
    if model.expert_count:
        yield "experts", f"{model.expert_count}, {model.expert_used_count} used"
    yield "context", model.context_length
    if model.mtp_layers or model.mtp_layers_present:
        yield "MTP layers", f"{model.mtp_layers or 0} declared, {model.mtp_layers_present} in the tensors"
    yield from _tokenizer_rows(model)


def _tensors(model: Summary) -> str:
    """Count the tensors by type, starting with the type that takes the most space."""
    if not model.tensor_types:
        return "0"
    sizes = {name: share.bytes or 0 for name, share in model.tensor_types.items()}
    parts = []
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        part = f"{model.tensor_types[name].tensors} {name}"
        if sizes[name]:
            part += f" ({format_size(sizes[name])})"
        parts.append(part)
    return f"{model.tensor_count}: {', '.join(parts)}"


def _tokenizer_rows(model: Summary) -> Iterator[tuple[str, object]]:
    tokenizer = model.tokenizer
    if not tokenizer:
        return
    yield "tokenizer", tokenizer.model
    yield "pre-tokenizer", tokenizer.pre
    if tokenizer.vocab_size is not None:
        yield "vocabulary", plural(tokenizer.vocab_size, "token")
    for role, token in tokenizer.special.items():
        if token.text is None:
            yield f"{role} token", f"{token.id} (not in the vocabulary)"
        else:
            yield f"{role} token", f"{token.id} {quote(token.text)} ({token.type})"
    if model.chat_template:
        yield "chat template", plural(len(model.chat_template), "character")
    else:
        yield "chat template", "none"


def _per_layer(value: int | list[int] | None) -> object:
    if isinstance(value, list) and value:
        return f"{min(value)} to {max(value)}, by layer"
    return value


def write_changes(page: Page, report: Report, changes: Sequence[Change]) -> None:
    """Write the differences between the report's two models, by topic."""
    for model, label, colour in zip(report.models, ("--- ", "+++ "), ("red", "green"), strict=True):
        page.line(model.ref, label, colour, wrap=False)
    if not changes:
        page.line("The headers are the same. The weights are not compared.")
    for topic, group in groupby(changes, attrgetter("topic")):
        listed = list(group)
        page.heading(f"{plural(len(listed), topic)}:")
        shown = listed
        if topic in ("tensor", "token"):
            shown = listed[:_SHOWN]
        for change in shown:
            _change(page, change)
        if len(listed) > len(shown):
            page.line(f"and {len(listed) - len(shown):,} more; --json has them all", "  ", dim=True)


def _change(page: Page, change: Change) -> None:
    old = _shown(change.old)
    new = _shown(change.new)
    if max(len(old), len(new)) <= _SHORT:
        page.line(f"{change.name}: {old} -> {new}", "  ")
        return
    page.line(f"{change.name}:", "  ")
    diff = difflib.unified_diff(_lines(old), _lines(new), n=0, lineterm="")
    for line in islice(diff, _DIFF_HEADER_LINES, _SHOWN_LINES):
        sign, text = line[:1], line[1:].strip()
        if sign in _COLOURS:
            page.line(text[:_LONGEST_LINE], f"    {sign} ", _COLOURS[sign])


def _shown(value: object) -> str:
    if value is None:
        return "(absent)"
    return str(value)


def _lines(text: str) -> list[str]:
    """Split a long value for comparison. Templates are often one line, so they are also cut at their tags."""
    return text.replace("%}{", "%}\n{").splitlines()[:_MOST_LINES_COMPARED]
