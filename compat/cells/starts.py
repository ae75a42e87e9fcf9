"""Works out how to start a model on a machine, and checks that launch as any other."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..launch.flags import parse_flags, with_flags
from ..memory.settings import FRONT_END
from ..memory.suggestions import FRONT_END_FIELDS, fields_set_by, start_flags
from ..results import Finding, Result, Start
from ..rules.engine.evaluator import Evaluator
from ..rules.fit import Estimate
from ..table.target import Target
from .launches import LoadConfig
from .models import ModelHandle

if TYPE_CHECKING:
    from ..probe.install import Install

_SERVER = "llama-server"


def find_start(
    result: Result,
    model: ModelHandle,
    config: LoadConfig,
    install: "Install | None",
    evaluate: Callable[[LoadConfig], tuple[Evaluator, Target]],
) -> Start | None:
    """Add to the user's flags those that give up the least, and bring no new fault. None if none fit."""
    if any(finding.blocks and finding.code != "out-of-memory" for finding in result.findings):
        return None
    evaluator, target = evaluate(config)
    given = evaluator.estimate(target)
    if given is None:
        return None
    for flags, is_last_resort in start_flags(given.estimator, given.asked, own=config.launch):
        launch = with_flags(config.launch, flags)
        evaluator, target = evaluate(config._replace(launch=launch))
        estimate = evaluator.estimate(target)
        if estimate and _is_no_worse(evaluator.findings(target), result.findings):
            start = Start(
                memory=estimate.memory,
                has_smaller_cache=launch.cache_k != config.launch.cache_k,
                is_last_resort=is_last_resort,
            )
            return _in_own_words(start, launch.flags, estimate, model, config, _program(target, install))
    if not result.loads or given.memory.fits == "no":
        return None
    start = Start(memory=given.memory, is_last_resort=True)
    return _in_own_words(start, config.launch.flags, given, model, config, _program(target, install))


def _is_no_worse(findings: Sequence[Finding], before: Sequence[Finding]) -> bool:
    """Whether there is room for sure, and no fault that the user's own launch does not have."""
    known = {finding.code for finding in before if finding.effect == "warns"} - {"out-of-memory"}
    faults = [finding for finding in findings if finding.effect != "note"]
    return all(fault.effect == "warns" and fault.code in known for fault in faults)


def _program(target: Target, install: "Install | None") -> tuple[str, ...]:
    """The words that start the runtime. An installed one is named by its path, unless PATH leads to it."""
    if target.runtime.name == "ollama":
        return ("ollama", "run")
    if install is None:
        return (_SERVER,) if target.is_llama_server and target.runtime.name == "llama.cpp" else ()
    programs = install.programs
    if server := programs.get(_SERVER) or programs.get("server"):
        return (_shortest_name(server),)
    if "llama" in programs:
        return (_shortest_name(programs["llama"]), "serve")
    return ()


def _shortest_name(program: Path) -> str:
    on_path = shutil.which(program.name)
    return program.name if on_path and program.samefile(on_path) else str(program)


def _in_own_words(
    start: Start,
    flags: tuple[str, ...],
    estimate: Estimate,
    model: ModelHandle,
    config: LoadConfig,
    program: tuple[str, ...],
) -> Start:
    """Add the command. There is none if it would lack something that was checked."""
    projector = config.companions.projector
    if projector and (config.launch.mmproj or projector.file.ref == getattr(model.file.projector, "ref", "")):
        projector = None  # The flags name it, or -hf downloads it.
    if estimate.asked.has_own_front_end:
        launch = parse_flags(flags)
        values = {"context-setting": launch.context, "layers-setting": launch.gpu_layers}
        forms = estimate.estimator.build.all(FRONT_END)
        settings = tuple(forms[name] % value for name, value in values.items() if value is not None)
        is_whole = not projector and fields_set_by(flags) <= FRONT_END_FIELDS
        return start._replace(program=program if is_whole else (), settings=settings)
    if projector and projector.file.remote:
        return start._replace(flags=flags)
    if projector:
        flags = ("--mmproj", projector.file.ref, *flags)
    return start._replace(program=program, flags=flags)
