"""Checks that a build knows the type of every tensor."""

from collections import Counter

from ..model import Capabilities, Facts, Finding
from ..util.formatting import format_build_ranges, plural
from ..util.memo import memoize
from .base import Findings, RuleContext, printed
from .tensor_table import foreign_types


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
