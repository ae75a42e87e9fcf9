"""Estimates the memory of a launch, and checks that it fits the machine."""

from dataclasses import replace
from typing import NamedTuple

from ..launch.launch import Launch
from ..memory.amounts import PARTS, UNIFIED, Device, Machine, Memory
from ..memory.estimate import Estimator, SizedCompanions
from ..memory.fitting import Fit, fit_of, fitted, outcome, worst_fit
from ..memory.placement import Refusals, SizedModel, weights_of
from ..memory.settings import FRONT_END, unknown_cache_types, uses_flash, with_front_end_defaults
from ..results import Finding
from ..table.backends import CPU, metal_share
from ..table.capabilities import Capabilities, Timeline
from ..util.formatting import command_line, format_list, format_size, plural
from ..util.memo import memoize
from .base import Findings, RuleContext, Unchecked, shared
from .layout import cache_layout, outcome_of
from .serving.speculation import SERVER, draft_context, is_assistant

_LOADED_SHARE = 0.9


class Estimate(NamedTuple):
    """The memory of a launch, and what it was worked out with."""

    estimator: Estimator
    asked: Launch
    """The user's launch, with the defaults of a runtime that has its own."""
    launch: Launch
    """That launch as --fit leaves it."""
    memory: Memory
    fit: Fit = Fit.FITS
    """That of the memory which is shortest."""


class _Setup(NamedTuple):
    """What estimates a launch, whatever its context's length."""

    estimator: Estimator
    turns_flash_off: bool
    """Whether the back end turns flash attention off."""


@memoize
def estimate_of(context: RuleContext, timeline: Timeline, build_number: int) -> Estimate | None:
    """Estimate the launch on one build. None if it is not modelled."""
    build = Capabilities(timeline, build_number)
    asked = context.launch
    if context.machine is None or (asked.has_own_front_end and not build.has(FRONT_END, "n_ctx")):
        return None
    if asked.has_own_front_end:
        machine = _usable_part(context.machine, asked.backend)
        asked = with_front_end_defaults(asked, build, context.facts.summary, machine)
        context = context.with_launch(asked)
    setup = _setup(context, build)
    if setup is None:
        return None
    estimator = setup.estimator
    if setup.turns_flash_off:
        asked = asked._replace(flash="off")
    if not estimator.machine.is_known:
        return Estimate(estimator=estimator, asked=asked, launch=asked, memory=estimator.memory(asked))
    launch = fitted(estimator, asked)
    memory, fit = outcome(estimator, asked, launch)
    return Estimate(estimator=estimator, asked=asked, launch=launch, memory=memory, fit=fit)


@shared
def _setup(context: RuleContext, build: Capabilities) -> _Setup | None:
    launch = context.launch
    if context.machine is None or not _is_modelled(launch, context.machine, build):
        return None
    machine = _usable_part(context.machine, launch.backend)
    turns_flash_off, refusals = False, Refusals()
    if launch.backend and machine.vram:
        turns_flash_off, refusals = _on_backend(context, build)
    flash = uses_flash(launch, build) and not turns_flash_off
    estimator = _estimator(context, build, machine, flash, refusals)
    return _Setup(estimator, turns_flash_off) if estimator else None


def _is_modelled(launch: Launch, machine: Machine, build: Capabilities) -> bool:
    if unknown_cache_types(launch) or not build.has("default", "n_ctx"):
        return False
    if launch.unmodelled_memory and machine.is_known:
        return False
    return len(machine.vram) < 2 or launch.split_mode in ("layer", "none")


def _usable_part(machine: Machine, backend: str | None) -> Machine:
    """Leave out the GPUs for a CPU build, and on a Mac what Metal may not use."""
    if backend == CPU:
        return Machine(ram=machine.ram, detected=machine.detected)
    if backend == "metal" and machine.unified and machine.vram == (machine.unified,):
        return machine._replace(vram=(metal_share(machine.unified),))
    return machine


def _on_backend(context: RuleContext, build: Capabilities) -> tuple[bool, Refusals]:
    """Return whether the back end turns flash attention off, and what it leaves to the CPU."""
    from .backends.attention import attention_of
    from .backends.rules import refused_tensors

    attention = attention_of(context, build)
    refusals = Refusals(tensors=refused_tensors(context, build), flash_attention=attention == "cpu")
    return attention == "off", refusals


@shared
def _estimator(
    context: RuleContext, build: Capabilities, machine: Machine, flash: bool, refusals: Refusals
) -> Estimator | None:
    """Return None if the cache of the model or of its draft is not modelled."""
    layout = cache_layout(context, build, flash)
    if layout is None:
        return None
    companions = SizedCompanions(
        projector=context.projector,
        adapters=context.adapters,
        has_control_vector=bool(context.control_vectors),
    )
    if context.draft and not build.has(SERVER, "ignores-draft"):
        draft = draft_context(context, context.draft, build)
        draft_layout = cache_layout(draft, build, flash)
        if draft_layout is None or is_assistant(context.draft):  # an assistant shares the model's cache
            return None
        companions = companions._replace(
            draft=SizedModel(context.draft, draft_layout), draft_is_mtp=draft.launch.drafts_with_mtp
        )
    return Estimator(SizedModel(context.facts, layout, refusals), companions, build, machine)


def memory_of(context: RuleContext, build: Capabilities) -> Memory | None:
    """Estimate the memory that the launch needs. None if it is not modelled."""
    estimate = estimate_of(context, build.timeline, build.build)
    if estimate is None:
        return None
    if context.machine and context.machine.detected.is_unasked:
        return estimate.memory._replace(is_detected=True)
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
        yield from _on_machine(context, estimate)
    elif context.machine and context.machine.vram:
        message = "It may not fit: this build uses no GPU, and the size of the RAM was not given."
        yield _unknown(message)._replace(fix="Add --ram SIZE, or check a build for your GPU.")


def _not_modelled(context: RuleContext, build: Capabilities) -> Findings:
    """Say that there is no estimate. That warns a user who asked whether the model fits."""
    reasons = format_list(dict.fromkeys(context.launch.unmodelled_memory))
    reasons = reasons or "this model on this runtime"
    yield Unchecked(f"Memory: ggufcheck has no estimate for {reasons}.", is_actionable=False)
    machine = context.machine
    if not machine or not machine.is_known or not _may_load(context, build):
        return
    shortage = _weights_alone(context, _usable_part(machine, context.launch.backend))
    if shortage:
        yield shortage
    elif not machine.detected.is_unasked:
        message = f"Whether it fits is not known: ggufcheck has no memory estimate for {reasons}."
        size = context.facts.summary.size_bytes
        if size:
            message += f" The model's files alone are {format_size(size)}."
        yield _unknown(message)


def _weights_alone(context: RuleContext, machine: Machine) -> Finding | None:
    """Report weights that exceed the whole machine, whatever the cache and the compute buffers need."""
    launch = context.launch
    weights = weights_of(context.facts)
    capacity = machine.unified or (machine.ram or 0) + sum(machine.vram)
    if not machine.is_known or weights.total <= capacity or "--rpc" in launch.flags:
        return None
    idle = _when_idle(machine)
    # Every build loads the layers, but for the few that only draft.
    layers = _LOADED_SHARE * sum(size for name, size in weights.sizes.items() if name.startswith("blk."))
    wants_all_on_gpus = (launch.gpu_layers or 0) > (context.facts.summary.block_count or 0)
    may_move_weights = launch.placements or launch.unmodelled_memory or launch.devices == ()
    if may_move_weights and machine.vram and not machine.ram and not machine.unified:
        return None  # the flags may keep weights in RAM, of which nothing is known
    if machine.vram and wants_all_on_gpus and not may_move_weights:
        fails = layers > sum(idle.vram)
    else:
        is_mapped = launch.mmap and not launch.mlock
        fails = bool(idle.ram) and not is_mapped and layers > (idle.ram or 0) + sum(idle.vram)
    message = f"The weights alone need {format_size(weights.total)}, and there is {format_size(capacity)}."
    if not fails:
        message += (
            " It can run only by paging from disk, which is slow." if machine.ram else " The rest needs RAM."
        )
    return Finding(
        code="out-of-memory",
        effect="fails" if fails else "warns",
        message=message,
        subjects=("weights",),
        fix="Use a smaller quant.",
        blame="launch",
    )


def _unknown(message: str) -> Finding:
    return Finding(code="memory-unknown", effect="warns", message=message, blame="launch")


def _may_load(context: RuleContext, build: Capabilities) -> bool:
    """Tell whether the lack of an estimate is more than the effect of a fault that other rules report."""
    architecture = context.facts.summary.architecture or ""
    if build.has("engine_architecture", architecture) or build.has("translated_architecture", architecture):
        return True
    evaluated = outcome_of(context, build)
    if evaluated:
        return evaluated.outcome.loads
    return build.has("architecture", architecture)


def _on_machine(context: RuleContext, estimate: Estimate) -> Findings:
    """Report a lack of memory, or what the runtime gives up to avoid one."""
    yield from _left_out(context, estimate)
    if estimate.fit is not Fit.FITS:
        yield _unless_room_can_be_made(_shortage(context, estimate, estimate.fit), context, estimate)
        return
    yield from _ram_in_use(estimate)
    if estimate.launch != estimate.asked:
        yield from _changes_by_fit(estimate)
    elif _offloads_nothing_by_default(context, estimate):
        yield from _too_large_to_offload(estimate)


def _when_idle(machine: Machine) -> Machine:
    """The machine with all that other programs hold now, and with its swap space."""
    detected = machine.detected
    return machine._replace(
        ram=machine.ram and machine.ram + detected.swap,
        vram=tuple(free + (detected.vram_in_use or 0) for free in machine.vram),
        unified=machine.unified and machine.unified + detected.swap,
    )


def _unless_room_can_be_made(shortage: Finding, context: RuleContext, estimate: Estimate) -> Finding:
    """What is free on this machine may change, so only its total makes a launch fail."""
    if shortage.effect != "fails" or not context.machine or _when_idle(context.machine) == context.machine:
        return shortage
    build = estimate.estimator.build
    idle = estimate_of(replace(context, machine=_when_idle(context.machine)), build.timeline, build.build)
    if idle and idle.fit is Fit.OVER:
        return shortage
    remedy = "by swapping, which is slow"
    if context.machine.detected.vram_in_use and shortage.subjects != ("CPU",):
        remedy = "once other programs free the GPU's memory"
    return shortage._replace(effect="warns", message=f"{shortage.message} It may start {remedy}.")


def _ram_in_use(estimate: Estimate) -> Findings:
    """Warn of a launch that fits this machine's RAM, but not beside what runs now."""
    in_use = estimate.estimator.machine.detected.ram_in_use
    ram = estimate.memory.pools[-1]
    if in_use and ram.capacity and ram.total > ram.capacity - in_use:
        yield Finding(
            code="out-of-memory",
            effect="warns",
            message=f"{_describe_needs(ram)} Other programs hold {format_size(in_use)} of it now.",
            subjects=(ram.name,),
            fix="Stop them first, or the weights will be read from disk again and again, which is slow.",
            blame="launch",
        )


def _left_out(context: RuleContext, estimate: Estimate) -> Findings:
    if context.projector:
        yield Unchecked(
            "The memory that the projector needs while it reads an image or a sound.", is_actionable=False
        )
    if context.launch.has_own_front_end:
        yield Unchecked(
            "The runtime's own settings and variables: the memory shown is for its defaults.",
            is_actionable=False,
        )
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
            message=f"By default this runtime leaves the GPU unused. To run on the GPU, it needs {needed}.",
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
