"""Checks that LoRA adapters and control vectors load, and what the build does if one does not."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...header.facts import Facts, Summary
from ...header.records import Tensor
from ...launch.launch import CompanionRole
from ...results import Finding
from ...table.capabilities import Capabilities
from ..base import Findings, RuleContext, render
from ..serving.speculation import SERVER, draft_context
from . import about, container_findings, file_name, lora, not_analysed, unreadable

VECTOR_FACTS = "adapters/control-vector"
OWN_VECTOR = "Use a control vector that was made for this model."
_DIRECTION = re.compile(r"direction\.\s*\+?(?P<layer>\d{1,9})(?!\d)")
_F32 = 0  # GGML_TYPE_F32


class _Fault(NamedTuple):
    check: str
    """The name of the build's check that finds it. A build without that check does not mind."""
    description: str
    subjects: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()
    """Those that the check's message has."""


def _check_vector(vector: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Report the first fault that the build finds in a control vector."""
    for fault in _faults(vector, context.facts.summary):
        wording = build.get(VECTOR_FACTS, fault.check)
        if wording:
            yield Finding(
                code="adapter-mismatch",
                effect="fails",
                message=fault.description,
                subjects=fault.subjects,
                prints=render(build, wording, file_name(vector), *fault.numbers),
                fix=OWN_VECTOR,
                blame="file",
            )
            return


def _faults(vector: Facts, model: Summary) -> Iterator[_Fault]:
    if not vector.tensors:
        yield _Fault("empty", "It has no tensors.")
        return
    first, *_ = vector.tensors.values()
    layer_count = (model.block_count or 0) - (model.mtp_layers or 0)
    for tensor in vector.tensors.values():
        yield from _tensor_faults(tensor, layer_count)
        if tensor.elements != first.elements:
            yield _Fault("mixed-widths", f"{first.name} and {tensor.name} differ in width.", (tensor.name,))
    width = model.embedding_length
    if width and first.elements != width:
        yield _Fault("width", f"Its width is {first.elements}, but the model's is {width}.")


def _tensor_faults(tensor: Tensor, layer_count: int) -> Iterator[_Fault]:
    subjects = (tensor.name,)
    direction = _DIRECTION.match(tensor.name)
    if not direction:
        yield _Fault("name", f"This is not a control vector: it has the tensor {tensor.name}.", subjects)
        return
    layer = int(direction["layer"])
    if layer == 0:
        yield _Fault("layer-zero", "It has a direction for layer 0, which cannot take one.", subjects)
    if layer_count and layer > layer_count:
        description = f"It has a direction for layer {layer}, but the model has {layer_count} layers."
        yield _Fault("layer-count", description, subjects, numbers=(layer, layer_count))
    if tensor.type != _F32:
        yield _Fault("type", f"{tensor.name} is not stored as f32.", subjects)
    if any(length > 1 for length in tensor.shape[1:]):
        yield _Fault("axes", f"{tensor.name} has more than one axis.", subjects)


class _Kind(NamedTuple):
    """A kind of adapter."""

    role: CompanionRole
    facts: str
    """The kind of fact that describes a build's checks on it."""
    check: Callable[[Facts, RuleContext, Capabilities], Findings]
    """Checks one file against a model."""


_LORA = _Kind(role="adapter", facts=lora.FACTS, check=lora.check)
_CONTROL_VECTOR = _Kind(role="control vector", facts=VECTOR_FACTS, check=_check_vector)


def lora_adapters(context: RuleContext, build: Capabilities) -> Findings:
    """Check the files of --lora. Mirrors `common_init_from_params`.

    A server that goes on after an adapter has failed crashes on the first request.
    """
    yield from _check_all(_LORA, context.adapters, context, build)
    if context.adapters and context.has_model_keys:
        yield from lora.graph_size(context, build)


def control_vectors(context: RuleContext, build: Capabilities) -> Findings:
    """Check the files of --control-vector. Mirrors `common_init_from_params`."""
    for item in _check_all(_CONTROL_VECTOR, context.control_vectors, context, build):
        if isinstance(item, Finding) and item.effect == "fails" and not _stops(_CONTROL_VECTOR, build):
            message = f"{item.message} This build logs an error, and then runs without any control vector."
            yield item._replace(effect="warns", message=message)
        else:
            yield item


def _stops(kind: _Kind, build: Capabilities) -> bool:
    return bool(build.get(kind.facts, "on-failure") == "stops")


def _check_all(kind: _Kind, files: Sequence[Facts], context: RuleContext, build: Capabilities) -> Findings:
    has_unreadable = any(companion.role == kind.role for companion in context.unreadable_companions)
    if not (files or has_unreadable) or not context.has_model_keys:
        return
    if not build.has(kind.facts, "on-failure"):
        yield not_analysed(f"{kind.role}s")
        return
    yield from unreadable(context, kind.role, prints=build.get(kind.facts, "unreadable"))
    for file in dict.fromkeys(files):
        items = [*container_findings(file, build), *kind.check(file, context, build)]
        yield from about(kind.role, file_name(file), items or _on_the_draft(kind, file, context, build))


def _on_the_draft(kind: _Kind, file: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Older servers set up their draft with all of the model's flags, so it gets the adapters too."""
    if not context.draft or not build.has(SERVER, "gets-adapters") or not _stops(kind, build):
        return
    for item in kind.check(file, draft_context(context, context.draft, build), build):
        if isinstance(item, Finding):
            message = f"This build applies it to the draft {file_name(context.draft)} too. {item.message}"
            yield item._replace(code="adapter-unsupported", message=message, fix=None, blame="build")
