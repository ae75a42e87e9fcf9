"""Checks one control vector against a model.

Mirrors `common_control_vector_load_one` and `llama_adapter_cvec::apply`. Any range of layers is accepted.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..model import Capabilities, Facts, Finding, Summary, Tensor
from .base import Findings, RuleContext, render
from .companions import file_name

FACTS = "adapters/control-vector"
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


def check_vector(vector: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Report the first fault that the build finds in a control vector."""
    for fault in _faults(vector, context.facts.summary):
        wording = build.get(FACTS, fault.check)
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
