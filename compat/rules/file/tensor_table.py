"""Checks of a file's table of tensors: their types, names, shapes and offsets."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ...header.facts import Facts, TensorType
from ...header.records import Tensor
from ...results import Effect, Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_build_ranges, format_list, plural, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, printed

REPLACE_FILE = "The file is at fault: get another copy, or convert the model again."

# Tensors within these bounds are accepted by every build. Beyond them, the build's own limit decides.
_SAFE_NAME_BYTES = 63
_SAFE_DIMENSIONS = 4
_INT64_LIMIT = 1 << 63
_DEFECTS_THAT_HIDE_THE_SIZE = frozenset({"row-blocks", "tensor-dimension", "tensor-overflow"})


class _Defect(NamedTuple):
    """One tensor that breaks one rule."""

    kind: str
    """The name that the support table gives the upstream check."""
    tensor: Tensor
    position: int
    expected_offset: int
    previous_type: int | None
    """The type id of the tensor before it in the file."""


def invalid_container(
    *, message: str, subjects: tuple[str, ...], prints: str | None = None, effect: Effect = "fails"
) -> Finding:
    """Make the finding for a malformed file that has to be replaced."""
    return Finding(
        code="invalid-container",
        effect=effect,
        message=message,
        subjects=subjects,
        prints=prints,
        fix=REPLACE_FILE,
        blame="file",
    )


def fails_if_checked(error_line: str | None) -> Effect:
    """Return "fails" if the build has an error for a defect. Otherwise its behaviour is undefined."""
    if error_line:
        return "fails"
    return "unknown"


def table_findings(facts: Facts, build: Capabilities) -> Findings:
    """Report the defects in the tensor tables that matter to this build."""
    for kind, defects in _defects_by_kind(facts).items():
        yield from _REPORTERS[kind](defects, facts, build)


def foreign_types(facts: Facts) -> set[int]:
    """Return the type id, if any, that a fork uses for a format of its own.

    The evidence is that every wrong offset follows a tensor of this one quantized type.
    """
    misplaced = _defects_by_kind(facts).get("tensor-offset", [])
    suspects = {defect.previous_type for defect in misplaced}
    if len(suspects) != 1:
        return set()
    (suspect,) = suspects
    if suspect is None or facts.types[suspect].block <= 1:
        return set()
    return {suspect}


@memoize
def _defects_by_kind(facts: Facts) -> dict[str, list[_Defect]]:
    defects: dict[str, list[_Defect]] = {}
    names: set[str] = set()
    for shard in facts.shards:
        if not shard.header:
            continue
        alignment = shard.header.alignment
        expected_offset: int | None = 0  # None after a tensor of unknown size
        previous_type = None
        for position, tensor in enumerate(shard.header.tensors):
            tensor_type = facts.types.get(tensor.type)
            shape_defects, size = _defects_and_size(tensor.shape, tensor_type)
            kinds = list(shape_defects)
            if len(tensor.name.encode()) > _SAFE_NAME_BYTES:
                kinds.insert(0, "tensor-name-length")
            if expected_offset is not None and tensor.offset != expected_offset:
                kinds.append("tensor-offset")
            if tensor.name in names:
                kinds.append("duplicate-tensor")
            for kind in kinds:
                defect = _Defect(
                    kind=kind,
                    tensor=tensor,
                    position=position,
                    expected_offset=expected_offset or 0,
                    previous_type=previous_type,
                )
                defects.setdefault(kind, []).append(defect)

            names.add(tensor.name)
            previous_type = tensor.type
            expected_offset = None
            if size is not None:
                end = tensor.offset + size
                padding = -end % alignment
                expected_offset = end + padding
    return defects


@lru_cache  # a model has few shapes
def _defects_and_size(
    shape: tuple[int, ...], tensor_type: TensorType | None
) -> tuple[tuple[str, ...], int | None]:
    """Return the kinds of defect that every tensor of this shape and type has, and its bytes if known."""
    kinds = []
    if len(shape) > _SAFE_DIMENSIONS:
        kinds.append("tensor-rank")
    if any(size < 0 for size in shape):
        kinds.append("tensor-dimension")
    elif 0 in shape:
        kinds.append("zero-dimension")
    elif prod(shape) >= _INT64_LIMIT:
        kinds.append("tensor-overflow")
    row_length = next(iter(shape), 1)
    if tensor_type and row_length % tensor_type.block != 0:
        kinds.append("row-blocks")
    if not tensor_type or not _DEFECTS_THAT_HIDE_THE_SIZE.isdisjoint(kinds):
        return tuple(kinds), None
    return tuple(kinds), tensor_type.bytes_of(shape)


def extent(tensor: Tensor, axis: int) -> int:
    """Return ggml's `ne[axis]`, which is 1 for an axis that the file does not list."""
    if axis < len(tensor.shape):
        return tensor.shape[axis]
    return 1


def _names(defects: list[_Defect]) -> tuple[str, ...]:
    return tuple(defect.tensor.name for defect in defects)


def _long_name(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    first = defects[0]
    name = first.tensor.name
    length = len(name.encode())
    limit = build.get("limit", "tensor-name")  # includes the terminating NUL
    if length < limit:
        return
    line = printed(build, "tensor-name-length", name, first.position, length, limit)
    yield invalid_container(
        effect=fails_if_checked(line),
        message=f"The tensor name {quote(name)} is longer than {limit - 1} bytes.",
        subjects=_names(defects),
        prints=line,
    )


def _too_many_dimensions(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    tensor = defects[0].tensor
    dimensions = len(tensor.shape)
    limit = build.get("limit", "dimensions")
    if dimensions > limit:
        yield invalid_container(
            message=f"{quote(tensor.name)} has {dimensions} dimensions; the limit is {limit}.",
            subjects=_names(defects),
            prints=printed(build, "tensor-rank", tensor.name, dimensions, limit),
        )


def _impossible_shape(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    first = defects[0]
    yield invalid_container(
        message=f"{quote(first.tensor.name)} has the impossible shape {list(first.tensor.shape)}.",
        subjects=_names(defects),
        prints=printed(build, first.kind, first.tensor.name),
    )


def _zero_dimension(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    if build.has("behaviour", "divides-by-dimension"):
        # The overflow check divides by every dimension but the first.
        fails = any(0 in defect.tensor.shape[1:] for defect in defects)
    else:
        # The check's wording shows whether it rejects zero, or only negative dimensions.
        wording = build.get("behaviour", "tensor-dimension")
        fails = bool(wording) and "< 0" not in wording
    if fails:
        names = _names(defects)
        yield invalid_container(
            message=f"{quote(names[0])} has a dimension of zero, which this build rejects or crashes on.",
            subjects=names,
        )


def _duplicate_name(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    """Report repeated names. Across shards, it is the `llama_model_loader` constructor that checks this."""
    names = _names(defects)
    line = printed(build, "duplicate-tensor", names[0])
    yield invalid_container(
        effect=fails_if_checked(line),
        message=f"The file has duplicate tensor names: {format_list(map(quote, names))}.",
        subjects=names,
        prints=line,
    )


def _partial_block(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    checks_rows = build.has("behaviour", "row-blocks")
    if not checks_rows:
        # Older builds only need the whole tensor to be a multiple of the block size.
        defects = [d for d in defects if d.tensor.elements % facts.types[d.tensor.type].block != 0]
    if not defects:
        return
    tensor = defects[0].tensor
    tensor_type = facts.types[tensor.type]
    row_length = extent(tensor, axis=0)
    if checks_rows:
        check = "row-blocks"
        numbers = [row_length, tensor_type.block]
    else:
        check = "total-blocks"
        numbers = [tensor.elements, tensor_type.block]
    wording = build.get("behaviour", check) or ""
    if "of type" in wording:
        numbers.insert(0, tensor.type)
    yield invalid_container(
        message=f"A row of {quote(tensor.name)} has {row_length} elements, which is not a multiple of "
        f"{tensor_type.name}'s block size, {tensor_type.block}.",
        subjects=_names(defects),
        prints=printed(build, check, tensor.name, _ggml_type_name(tensor_type.name), *numbers),
    )


def _ggml_type_name(name: str) -> str:
    """Write a type's name as ggml prints it: Q4_K is q4_K."""
    return name.lower().replace("_k", "_K")


def _wrong_offset(defects: list[_Defect], facts: Facts, build: Capabilities) -> Findings:
    first = defects[0]
    tensor = first.tensor
    line = printed(build, "tensor-offset", tensor.name, tensor.offset, first.expected_offset)
    foreign = foreign_types(facts)
    if not line:
        # This build does not check offsets. Gaps are harmless to it, but a fork's format may not be.
        if foreign:
            yield invalid_container(
                effect="unknown",
                message="A tensor type has a different size in this file than in upstream llama.cpp.",
                subjects=_names(defects),
            )
        return
    message = (
        f"{quote(tensor.name)} is at offset {tensor.offset:,}, but should be at "
        f"{first.expected_offset:,}, where the previous tensor ends."
    )
    if not foreign:
        yield invalid_container(message=message, subjects=_names(defects), prints=line)
        return
    (type_id,) = foreign
    yield Finding(
        code="invalid-container",
        effect="fails",
        message=f"{message} The file's tensors of type {type_id} do not have the size of upstream's "
        f"{facts.types[type_id].name}.",
        subjects=_names(defects),
        prints=line,
        fix="Use the fork that the file was made for.",
        blame="fork",
    )


_REPORTERS: dict[str, Callable[[list[_Defect], Facts, Capabilities], Findings]] = {
    "tensor-name-length": _long_name,
    "tensor-rank": _too_many_dimensions,
    "tensor-dimension": _impossible_shape,
    "tensor-overflow": _impossible_shape,
    "zero-dimension": _zero_dimension,
    "duplicate-tensor": _duplicate_name,
    "row-blocks": _partial_block,
    "tensor-offset": _wrong_offset,
}


@memoize
def type_ids(facts: Facts) -> Counter[int]:
    """Count the model's tensors by type id."""
    return Counter(tensor.type for tensor in facts.tensors.values())


def tensor_types(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the build supports each tensor type in the file. Mirrors `gguf_init_from_reader`."""
    facts = context.facts
    for type_id in type_ids(facts):
        upstream_type = facts.types.get(type_id)
        name_in_build = build.get("tensor_type", str(type_id))
        if name_in_build and (upstream_type is None or name_in_build == upstream_type.name):
            continue
        if upstream_type is None or type_id in foreign_types(facts):
            yield _type_of_a_fork(type_id, facts, build)
        else:
            yield _type_of_other_builds(type_id, facts, build)


def _type_of_a_fork(type_id: int, facts: Facts, build: Capabilities) -> Finding:
    tensors = plural(type_ids(facts)[type_id], "tensor")
    reason = "upstream has no such type"
    if type_id in facts.types:
        reason = f"upstream's type {type_id}, {facts.types[type_id].name}, has a different size"
    return Finding(
        code="unknown-tensor-type",
        effect="fails",
        message=f"The file has {tensors} of type {type_id}, which probably comes from a fork: {reason}.",
        subjects=(str(type_id),),
        prints=_error_line(type_id, facts, build),
        fix=f"No {build.timeline.noun} has this type. "
        "Use the fork that made the file, or choose another quant.",
        blame="fork",
    )


def _type_of_other_builds(type_id: int, facts: Facts, build: Capabilities) -> Finding:
    tensors = plural(type_ids(facts)[type_id], "tensor")
    name = facts.types[type_id].name
    # A removed type leaves a gap in the ids below GGML_TYPE_COUNT.
    is_in_range = type_id < build.get("limit", "tensor-type-count")
    problem = "this build does not support"
    if is_in_range and not build.get("tensor_type", str(type_id)):
        ranges = build.timeline.spans("tensor_type", str(type_id), name)
        problem = f"was removed (it was in {format_build_ranges(ranges, build.timeline.label)})"
    return Finding(
        code="unknown-tensor-type",
        effect="fails",
        message=f"The file has {tensors} of type {type_id}, {name}, which {problem}.",
        subjects=(name, str(type_id)),
        prints=_error_line(type_id, facts, build),
        fix="Choose another quant.",
    )


def _error_line(type_id: int, facts: Facts, build: Capabilities) -> str | None:
    """Return what the build prints for an id of GGML_TYPE_COUNT or more."""
    type_count = build.get("limit", "tensor-type-count")
    if type_id < type_count:
        return None
    first_tensor = next(tensor for tensor in facts.tensors.values() if tensor.type == type_id)
    return printed(build, "tensor-type", first_tensor.name, "NONE", type_id, type_count)
