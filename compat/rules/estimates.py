"""Estimates the memory of a rule's launch."""

from typing import NamedTuple

from ..memory import Estimator, Refusals, SizedCompanions, SizedModel, unknown_cache_types, uses_flash
from ..memory.fitting import Fit, fitted, outcome
from ..memory.front_ends import FRONT_END, with_front_end_defaults
from ..model import Capabilities, Launch, Timeline
from ..model.backends import CPU
from ..model.memory import Machine, Memory
from ..model.metal import metal_share
from ..util.memo import memoize
from .base import RuleContext, shared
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
        return Machine(ram=machine.ram)
    if backend == "metal" and machine.unified and machine.vram == (machine.unified,):
        return machine._replace(vram=(metal_share(machine.unified),))
    return machine


def _on_backend(context: RuleContext, build: Capabilities) -> tuple[bool, Refusals]:
    """Return whether the back end turns flash attention off, and what it leaves to the CPU."""
    from .backends.attention import attention_of
    from .backends.weights import refused_tensors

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
