"""Whether the quant in a file's name and in `general.file_type` is the one that its tensors have."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from ...header.facts import Facts, TensorType
from ...header.records import Tensor
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.memo import memoize
from ..base import Findings, RuleContext
from ..keys import repair_commands

_FILE_TYPE = "general.file_type"
_LABEL = re.compile(
    r"(?<![A-Z0-9])(?P<family>IQ\d(?=_)|Q\d_K|T?Q\d_\d|B?F16|F32|(?:MX|NV)FP4)(?:_[A-Z]{1,3})?(?![A-Z0-9])"
)
_LEAST_SHARE = 0.25  # of the matrices or of their weights; llama-quantize gives over half the label's type
_LEAST_TYPES_IN_A_MIX = 3
_MIX_BITS_BELOW = 0.75  # how far a mix's bits per weight may lie from those of its label
_MIX_BITS_ABOVE = 2.0
_LARGEST_BLOCK = 256
_SMALLEST_BLOCK = 32
# Models are published in these types, and llama-quantize leaves such tensors as they are.
_NATIVE_TYPES = ("MXFP4", "NVFP4")
# Mirrors `tensor_type_fallback` in src/llama-quant.cpp. Other families fall back on Q4_0 or IQ4_NL.
_FALLBACKS = {"Q4_K": ("Q5_0",), "Q5_K": ("Q5_1",), "Q6_K": ("Q8_0",)}


class _Matrix(NamedTuple):
    """A weight matrix of a layer."""

    tensor: Tensor
    type: TensorType


def label(context: RuleContext, build: Capabilities) -> Findings:
    """Warn if a quant's label is not what `llama_model_quantize_impl` would have made of these tensors."""
    facts = context.facts
    if facts.summary.kind != "model" or not facts.whole:
        return
    in_name = PurePath(facts.summary.ref).name
    if _contradicts(facts, in_name):
        named, *_ = (match[0] for match in _LABEL.finditer(in_name.upper()))
        yield Finding(
            code="quant-label-mismatch",
            effect="warns",
            message=f"The name says {named}, but most weights are {_main_type(facts)}.",
            subjects=(named,),
            fix="Rename the file, or quantise the model again.",
            blame="file",
        )
    declared = facts.summary.quant
    if declared and _contradicts(facts, declared):
        yield Finding(
            code="quant-label-mismatch",
            effect="warns",
            message=f"{_FILE_TYPE} says {declared}, but most weights are {_main_type(facts)}.",
            subjects=(_FILE_TYPE, declared),
            fix="Correct the key, or quantise the model again.",
            blame="file",
            repairs=_file_type_repair(facts, build),
        )


def _file_type_repair(facts: Facts, build: Capabilities) -> tuple[str, ...]:
    for number, name in build.all("file_type").items():
        if name == _main_type(facts):
            return repair_commands(facts, _FILE_TYPE, "int", number)
    return ()


@memoize
def _contradicts(facts: Facts, text: str) -> bool:
    """Whether the text names quants, and none of them fits the tensors."""
    families = [match["family"] for match in _LABEL.finditer(text.upper())]
    if not families or not _matrices(facts):
        return False
    return not any(_fits(facts, family) for family in families)


def _fits(facts: Facts, family: str) -> bool:
    matrices = _matrices(facts)
    family_types = [known for known in facts.types.values() if known.name.startswith(family)]
    if not family_types or family == "Q8_K":  # a fork's label, or that of a mix around Q8_0
        return True
    if family not in _NATIVE_TYPES:
        matrices = [matrix for matrix in matrices if matrix.type.name not in _NATIVE_TYPES]
        if len(matrices) < len(_matrices(facts)):
            return True
    expected = [matrix for matrix in matrices if _is_expected(matrix, family)]
    if len(expected) >= _LEAST_SHARE * len(matrices):
        return True
    if _weights(expected) >= _LEAST_SHARE * _weights(matrices):
        return True
    return _is_mix_around(matrices, family_types)


def _is_expected(matrix: _Matrix, family: str) -> bool:
    if matrix.type.name.startswith(family):
        return True
    if family in ("F32", "F16", "BF16"):
        return False
    row_length, *_ = matrix.tensor.shape
    if row_length % _SMALLEST_BLOCK:
        return matrix.type.name in ("F16", "BF16", "F32")
    has_large_blocks = not re.fullmatch(r"Q[458]_\d|..FP4", family)
    if row_length % _LARGEST_BLOCK and has_large_blocks:
        return matrix.type.name in _FALLBACKS.get(family, ("Q4_0", "IQ4_NL"))
    return False


def _is_mix_around(matrices: Sequence[_Matrix], family_types: Sequence[TensorType]) -> bool:
    """Whether it is a dynamic quant: one of many types, named for its size rather than for any of them."""
    if len({matrix.type for matrix in matrices}) < _LEAST_TYPES_IN_A_MIX:
        return False
    bits = 8 * sum(matrix.type.bytes_of(matrix.tensor.shape) for matrix in matrices) / _weights(matrices)
    label_bits = [8 * known.block_bytes / known.block for known in family_types]
    return min(label_bits) - _MIX_BITS_BELOW <= bits <= max(label_bits) + _MIX_BITS_ABOVE


def _weights(matrices: Iterable[_Matrix]) -> int:
    return sum(matrix.tensor.elements for matrix in matrices)


def _main_type(facts: Facts) -> str:
    weights: Counter[str] = Counter()
    for matrix in _matrices(facts):
        weights[matrix.type.name] += matrix.tensor.elements
    ((name, _),) = weights.most_common(1)
    return name


@memoize
def _matrices(facts: Facts) -> list[_Matrix]:
    """The layers' large matrices, which a quant's label is about. There are none if a type is unknown."""
    matrices = []
    for name, tensor in facts.tensors.items():
        if tensor.type not in facts.types:
            return []
        is_matrix = len(tensor.shape) > 1 and min(tensor.shape[:2]) >= _SMALLEST_BLOCK and tensor.elements > 0
        if is_matrix and "blk." in name and name.endswith(".weight") and "gate_inp" not in name:
            matrices.append(_Matrix(tensor=tensor, type=facts.types[tensor.type]))
    return matrices
