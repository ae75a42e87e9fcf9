"""Flags that a build refuses, and whether the model fits."""

import shlex
from collections.abc import Iterator

from ..memory import CACHE_TYPES, Estimator, Fit, Part, Settings, fit_of, fitted, solutions
from ..model import Capabilities, Finding
from ..model.memory import PARTS, Device, Memory
from ..model.text import quote, size, some
from .base import Case, Explanation, Findings, Unchecked, printed
from .layout import anatomy_of, outcome_of

EXPLANATIONS = [
    Explanation(
        "out-of-memory",
        "With these flags the model needs more of a device's memory than --vram or --ram gives, "
        "or nearly all of it.",
        "The runtime stops on a failed allocation, or the system ends it without a word. "
        "Weights that are only mapped can be paged from disk, which is slow but not fatal.",
        "Add one of the sets of flags that the finding gives, or take a smaller quant.",
    ),
    Explanation(
        "invalid-flags",
        "The build refuses a flag: a kind of drafting or cache that it lacks, a quantised V cache without "
        "flash attention, or another build's spelling.",
        "The server stops while it reads its command line or makes the context.",
        "Correct the flag as the finding says, or use a build in loads_on.",
    ),
]


def _refused(message: str, flag: str, fix: str, line: str | None = None) -> Finding:
    return Finding("invalid-flags", "fails", message, (flag,), line, fix, "launch")


def flags(case: Case, build: Capabilities) -> Findings:
    launch = case.launch
    types = (launch.cache_k, launch.cache_v, launch.draft_cache_k, launch.draft_cache_v)
    if unknown := [name for name in types if name not in CACHE_TYPES]:
        yield _refused(
            f"There is no cache type {quote(unknown[0])}.", unknown[0], f"Use {some(CACHE_TYPES, 9)}."
        )
        return
    if not (launch.flash or set(types) - {"f16"}) or not (
        usual := build.get("default", "flash_attn") or build.has("default", "n_ctx")
    ):
        return
    if launch.flash and usual is True:
        yield _refused("This build has no flash attention.", "--flash-attn", "Drop --flash-attn.")
    elif launch.flash and (launch.flash == "bare") == (usual == "auto"):
        fix = (
            "Write `--flash-attn on`." if usual == "auto" else "Write `--flash-attn` alone, or leave it out."
        )
        yield _refused(
            f"This build's --flash-attn takes {'a' if usual == 'auto' else 'no'} value.", "--flash-attn", fix
        )
    flash = (launch.flash or usual) not in ("off", True)
    if CACHE_TYPES[launch.cache_v][0] > 1 and not flash and (line := printed(build, "quantised-v")):
        fix = (
            f"Turn on flash attention (`--flash-attn{' on' * (usual == 'auto')}`), "
            "or leave the V cache as f16."
        )
        yield _refused("A quantised V cache needs flash attention.", "--cache-type-v", fix, line)
    block = CACHE_TYPES[launch.cache_k][0]
    head = (
        block > 1
        and flash
        and (found := outcome_of(case, build))
        and found[0].header.call("n_embd_head_k", 0)
    )
    if head and head % block and (line := printed(build, "cache-block-size", launch.cache_k, block, head)):
        yield _refused(
            f"This model's heads, {head} wide, are no whole blocks of {launch.cache_k}.",
            "--cache-type-k",
            "Leave the cache as f16.",
            line,
        )


def _estimator(case: Case, build: Capabilities) -> Estimator | None:
    launch = case.launch
    known = {launch.cache_k, launch.cache_v, launch.draft_cache_k, launch.draft_cache_v} <= CACHE_TYPES.keys()
    if (
        not case.machine
        or not known
        or not build.has("default", "n_ctx")
        or (case.machine.vram[1:] and launch.split_mode not in ("layer", "none"))
    ):
        return None
    flash = Settings.of(launch, build, 1).flash
    anatomy, of_draft = (
        anatomy_of(case, build, flash),
        case.draft and anatomy_of(Case(case.draft), build, flash),
    )
    if not anatomy or (case.draft and not of_draft):
        return None
    draft = Part(case.draft, of_draft) if case.draft and of_draft else None
    return Estimator(Part(case.facts, anatomy), draft, case.projector, build, case.machine)


def memory_of(case: Case, build: Capabilities) -> Memory | None:
    estimator = _estimator(case, build)
    return estimator.memory(fitted(estimator, case.launch)) if estimator else None


def memory(case: Case, build: Capabilities) -> Findings:
    if not (estimator := _estimator(case, build)):
        if case.facts.summary.kind == "model":
            yield Unchecked("Memory: it is not modelled for this kind of cache, split mode or runtime.")
        return
    launch = fitted(estimator, case.launch)
    needed = estimator.memory(launch)
    if case.projector and (estimator.machine.ram or estimator.machine.vram):
        yield Unchecked("The projector's compute buffer.")
    worst = max(map(fit_of, needed.devices))
    if worst is Fit.FITS:
        if launch != case.launch:
            changes = some(_changes(estimator.memory(case.launch), needed))
            yield Finding("out-of-memory", "note", f"It fits only because --fit will cut {changes}.")
        return
    short = [device for device in needed.devices if fit_of(device) is worst]
    ways = [f"`{shlex.join(way)}`" for way in solutions(estimator, case.launch)]
    fix = (
        f"It fits with {', or with '.join(ways)}." if ways else "No flags make it fit: take a smaller quant."
    )
    verdict = {
        Fit.OVER: "",
        Fit.PAGES: " The weights will be paged from disk, which is slow.",
        Fit.EDGE: " That is within the estimate's error.",
    }
    others = f" Short too: {some(device.name for device in short[1:])}." if short[1:] else ""
    message = _needs(short[0]) + others + verdict[worst]
    yield Finding(
        "out-of-memory",
        "fails" if worst is Fit.OVER else "warns",
        message,
        tuple(d.name for d in short),
        None,
        fix,
        "launch",
    )


def _needs(device: Device) -> str:
    parts = ", ".join(
        f"{size(getattr(device, part))} {name}" for part, name in PARTS.items() if getattr(device, part)
    )
    return f"{device.name} needs {size(device.total)} of its {size(device.capacity or 0)}: {parts}."


def _changes(asked: Memory, got: Memory) -> Iterator[str]:
    if got.context != asked.context:
        yield f"the context from {asked.context:,} to about {got.context:,} tokens"
    if got.gpu_layers != asked.gpu_layers:
        yield f"the layers on GPUs from {asked.gpu_layers} to about {got.gpu_layers}"
