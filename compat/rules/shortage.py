"""The findings about a launch's memory on a machine whose size is known."""

from ..memory.fitting import Fit, fit_of, worst_fit
from ..memory.front_ends import FRONT_END
from ..model import Finding
from ..model.memory import PARTS, UNIFIED, Device
from ..model.metal import metal_share
from ..util.formatting import command_line, format_list, format_size, plural
from .base import Findings, RuleContext, Unchecked
from .estimates import Estimate


def on_machine(context: RuleContext, estimate: Estimate) -> Findings:
    """Report a lack of memory, or what the runtime gives up to avoid one."""
    yield from _left_out(context, estimate)
    if estimate.fit is not Fit.FITS:
        yield _shortage(context, estimate, estimate.fit)
    elif estimate.launch != estimate.asked:
        yield from _changes_by_fit(estimate)
    elif _offloads_nothing_by_default(context, estimate):
        yield from _too_large_to_offload(estimate)


def _left_out(context: RuleContext, estimate: Estimate) -> Findings:
    if context.projector:
        yield Unchecked("The projector's compute buffer.")
    if context.launch.has_own_front_end:
        yield Unchecked("Settings of the runtime's own, such as its environment: memory is for its defaults.")
    pool = estimate.memory.unified
    gpu = estimate.memory.devices[0]
    if pool and gpu.capacity == pool and not context.launch.backend and gpu.total > metal_share(pool):
        share = format_size(metal_share(pool))
        yield Unchecked(f"A Mac lets its GPU use only about {share} of this memory: add --backend metal.")


def _changes_by_fit(estimate: Estimate) -> Findings:
    asked = estimate.estimator.memory(estimate.asked)
    actual = estimate.memory
    changes = {}
    if actual.context != asked.context:
        changes["context"] = f"cut the context from {asked.context:,} to about {actual.context:,} tokens"
    if actual.gpu_layers != asked.gpu_layers:
        changes["layers"] = f"cut the layers on GPUs from {asked.gpu_layers} to about {actual.gpu_layers}"
    elif actual.cpu_expert_layers != asked.cpu_expert_layers:
        layers = plural(actual.cpu_expert_layers, "layer")
        changes["layers"] = f"keep the experts of about {layers} in RAM, like --n-cpu-moe"
    if changes:
        who = "the runtime" if estimate.asked.has_own_front_end else "--fit"
        yield Finding(
            code="out-of-memory",
            effect="note",
            message=f"It fits only because {who} will {format_list(changes.values())}.",
            subjects=tuple(changes),
        )


def _offloads_nothing_by_default(context: RuleContext, estimate: Estimate) -> bool:
    launch = context.launch
    is_default = launch.has_own_front_end and launch.gpu_layers is None
    return is_default and estimate.memory.fits == "partly" and not estimate.memory.gpu_layers


def _too_large_to_offload(estimate: Estimate) -> Findings:
    offloaded = estimate.estimator.memory(estimate.asked._replace(gpu_layers=estimate.memory.layers))
    if worst_fit(offloaded) >= Fit.PAGES:
        needed = format_size(offloaded.part("total"))
        yield Finding(
            code="out-of-memory",
            effect="note",
            message=f"It fits only because the runtime offloads no layer by default. It needs {needed}.",
            subjects=("layers",),
        )


def _shortage(context: RuleContext, estimate: Estimate, fit: Fit) -> Finding:
    """Describe the devices that fit as badly as `fit`, and how to make the launch fit."""
    devices = [device for device in estimate.memory.pools if fit_of(device) is fit]
    first, *others = devices
    sentences = [_describe_needs(first)]
    if others:
        sentences.append(f"Also short of memory: {format_list(device.name for device in others)}.")
    if fit is Fit.PAGES:
        sentences.append("The weights will be paged from disk, which is slow.")
    elif fit is Fit.EDGE:
        sentences.append("The difference is within the estimate's error, so it may or may not fit.")

    suggestions = []
    fix = "Run `ggufcheck check` with these flags to find the smallest change that fits."
    if context.launch.has_own_front_end:
        fix = _describe_settings(estimate)
    elif context.suggest_flags:
        from ..memory.suggestions import solutions  # it parses flags, which a launch that fits need not

        suggestions = solutions(estimate.estimator, estimate.asked)
        fix = _describe_suggestions(suggestions)
    return Finding(
        code="out-of-memory",
        effect="fails" if fit is Fit.OVER else "warns",
        message=" ".join(sentences),
        subjects=tuple(device.name for device in devices),
        fix=fix,
        blame="launch",
        flags=next(iter(suggestions), ()),
    )


def _describe_needs(device: Device) -> str:
    parts = []
    for part, label in PARTS.items():
        size = getattr(device, part)
        if size:
            parts.append(f"{format_size(size)} {label}")
    capacity = format_size(device.capacity or 0)
    if device.name == UNIFIED:
        return f"CPU and GPU need {format_size(device.total)} of their {capacity}: {', '.join(parts)}."
    return f"{device.name} needs {format_size(device.total)} of its {capacity}: {', '.join(parts)}."


def _describe_suggestions(suggestions: list[tuple[str, ...]]) -> str:
    if not suggestions:
        return "No flags make it fit: use a smaller quant."
    alternatives = ", or with ".join(f"`{command_line(flags)}`" for flags in suggestions)
    return f"It fits with {alternatives}."


def _describe_settings(estimate: Estimate) -> str:
    """Say what fits, in the words of a runtime that does not take llama-server's flags."""
    from ..memory.suggestions import largest_settings

    build = estimate.estimator.build
    changes = largest_settings(estimate.estimator, estimate.asked)
    alternatives = []
    if changes.context:
        alternatives.append(build.get(FRONT_END, "context-setting") % changes.context)
    if changes.gpu_layers is not None:
        alternatives.append(build.get(FRONT_END, "layers-setting") % changes.gpu_layers)
    if not alternatives:
        return "No setting makes it fit: use a smaller quant."
    return f"It fits with {', or with '.join(f'`{setting}`' for setting in alternatives)}."
