"""The rule for whether a model fits in memory."""

from ..model import Capabilities, Finding
from ..model.memory import Memory
from ..util.formatting import format_list, format_size
from .base import Findings, RuleContext, Unchecked
from .estimates import estimate_of
from .layout import outcome_of
from .shortage import on_machine


def memory_of(context: RuleContext, build: Capabilities) -> Memory | None:
    """Estimate the memory that the launch needs. None if it is not modelled."""
    estimate = estimate_of(context, build.timeline, build.build)
    if estimate is None:
        return None
    return estimate.memory


def memory(context: RuleContext, build: Capabilities) -> Findings:
    """Check that the launch fits the machine.

    Mirrors the allocations of `llama_model_base::load_tensors` and of `llama_context`'s constructor.
    """
    estimate = estimate_of(context, build.timeline, build.build)
    if estimate is None:
        if context.facts.summary.kind == "model":
            yield from _not_modelled(context, build)
        return
    if estimate.memory.fits:
        yield from on_machine(context, estimate)
    elif context.machine and context.machine.vram:
        message = "It may not fit: this build uses no GPU, and the size of the RAM was not given."
        yield _unknown(message)._replace(fix="Add --ram SIZE, or check a build for your GPU.")


def _not_modelled(context: RuleContext, build: Capabilities) -> Findings:
    """Say that there is no estimate. That warns a user who asked whether the model fits."""
    reasons = format_list(dict.fromkeys(context.launch.unmodelled_memory))
    reasons = reasons or "this kind of cache, split mode or runtime"
    yield Unchecked(f"Memory: it is not modelled for {reasons}.")
    if not context.machine or not context.machine.is_known or not _may_load(context, build):
        return
    message = f"It may not fit: memory is not modelled for {reasons}."
    size = context.facts.summary.size_bytes
    if size:
        message += f" The model's files alone are {format_size(size)}."
    yield _unknown(message)


def _unknown(message: str) -> Finding:
    return Finding(code="memory-unknown", effect="warns", message=message, blame="launch")


def _may_load(context: RuleContext, build: Capabilities) -> bool:
    """Tell whether the lack of an estimate is more than the effect of a fault that other rules report."""
    architecture = context.facts.summary.architecture or ""
    if build.has("engine_architecture", architecture):
        return True
    evaluated = outcome_of(context, build)
    if evaluated:
        return evaluated.outcome.loads
    return build.has("architecture", architecture)
