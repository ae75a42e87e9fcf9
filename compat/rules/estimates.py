"""Estimates the memory of a rule's launch."""

from dataclasses import replace
from typing import NamedTuple

from ..memory import Estimator, Refusals, SizedCompanions, SizedModel, unknown_cache_types, uses_flash
from ..memory.front_ends import FRONT_END, with_front_end_defaults
from ..model import Capabilities, Facts, Launch, Timeline
from ..model.backends import CPU
from ..model.memory import Machine, Memory
from ..model.metal import metal_share
from ..util.memo import memoize
from .base import RuleContext
from .layout import cache_layout
from .speculation import SERVER, draft_context, is_assistant


class Estimate(NamedTuple):
    """The memory of a launch, and what it was worked out with."""

    estimator: Estimator
    asked: Launch
    """The user's launch, with the defaults of a runtime that has its own."""
    launch: Launch
    """That launch as --fit leaves it."""
    memory: Memory


class _EstimatorInputs(NamedTuple):
    """All that an Estimator depends on besides the model. The cells of a sweep that agree share one."""

    timeline: Timeline
    build_number: int
    machine: Machine
    draft: Facts | None
    projector: Facts | None
    adapters: tuple[Facts, ...]
    has_control_vector: bool
    flash: bool
    refusals: Refusals
    overrides: tuple[tuple[str, tuple[str, object]], ...]
    spec_type: str | None


@memoize
def estimate_of(context: RuleContext, timeline: Timeline, build_number: int) -> Estimate | None:
    """Estimate the launch on one build. None if it is not modelled."""
    build = Capabilities(timeline, build_number)
    if context.machine is None or not _is_modelled(context.launch, context.machine, build):
        return None
    machine = _usable_part(context.machine, context.launch.backend)
    asked = context.launch
    if asked.has_own_front_end:
        asked = with_front_end_defaults(asked, build, context.facts.summary, machine)
    refusals = Refusals()
    if asked.backend and machine.vram:
        asked, refusals = _on_backend(replace(context, launch=asked), build)
    inputs = _EstimatorInputs(
        timeline=timeline,
        build_number=build_number,
        machine=machine,
        draft=context.draft,
        projector=context.projector,
        adapters=context.adapters,
        has_control_vector=bool(context.control_vectors),
        flash=uses_flash(asked, build),
        refusals=refusals,
        overrides=asked.overrides,
        spec_type=asked.spec_type,
    )
    estimator = _estimator(context.facts, inputs)
    if estimator is None:
        return None
    if not machine.is_known:
        return Estimate(estimator=estimator, asked=asked, launch=asked, memory=estimator.memory(asked))
    from ..memory.fitting import allocated, fitted, with_outcome  # only a machine needs these

    launch = fitted(estimator, asked)
    memory = with_outcome(estimator, asked, allocated(estimator, launch))
    return Estimate(estimator=estimator, asked=asked, launch=launch, memory=memory)


def _is_modelled(launch: Launch, machine: Machine, build: Capabilities) -> bool:
    if unknown_cache_types(launch) or not build.has("default", "n_ctx"):
        return False
    if launch.has_own_front_end and not build.has(FRONT_END, "n_ctx"):
        return False
    if launch.unmodelled_memory and machine.is_known:
        return False
    return len(machine.vram) < 2 or launch.split_mode in ("layer", "none")


def _usable_part(machine: Machine, backend: str | None) -> Machine:
    """Leave out the GPUs for a CPU build, and on a Mac what Metal may not use."""
    if backend == CPU:
        return Machine(ram=machine.ram)
    if backend == "metal" and machine.unified and machine.vram == (machine.unified,):
        return machine._replace(vram=(metal_share(machine.unified),))
    return machine


def _on_backend(context: RuleContext, build: Capabilities) -> tuple[Launch, Refusals]:
    """Return the launch without the flash attention that the back end turns off, and what else it refuses."""
    from .backends.attention import attention_of
    from .backends.weights import refused_tensors

    launch = context.launch
    attention = attention_of(context, build)
    if attention == "off":
        launch = launch._replace(flash="off")
    return launch, Refusals(tensors=refused_tensors(context, build), flash_attention=attention == "cpu")


@memoize
def _estimator(facts: Facts, inputs: _EstimatorInputs) -> Estimator | None:
    """Return None if the cache of the model or of its draft is not modelled."""
    build = Capabilities(inputs.timeline, inputs.build_number)
    launch = Launch(overrides=inputs.overrides, spec_type=inputs.spec_type)
    context = RuleContext(facts=facts, launch=launch, draft=inputs.draft)
    layout = cache_layout(context, build, inputs.flash)
    if layout is None:
        return None
    companions = SizedCompanions(
        projector=inputs.projector, adapters=inputs.adapters, has_control_vector=inputs.has_control_vector
    )
    if inputs.draft and not build.has(SERVER, "ignores-draft"):
        draft = draft_context(context, inputs.draft, build)
        draft_layout = cache_layout(draft, build, inputs.flash)
        if draft_layout is None or is_assistant(inputs.draft):  # an assistant shares the model's cache
            return None
        companions = companions._replace(
            draft=SizedModel(inputs.draft, draft_layout), draft_is_mtp=draft.launch.drafts_with_mtp
        )
    return Estimator(SizedModel(facts, layout, inputs.refusals), companions, build, inputs.machine)
