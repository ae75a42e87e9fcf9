"""Runtimes that are not mined: what is known about them is in their profile and reported.json."""

from collections.abc import Callable
from typing import Any

from ..model import Runtime, Target
from ..model.profiles import profile_of
from ..model.target import ArchitectureList, TensorTypeList
from .data_directory import DataDirectory
from .downstream import is_dated, version_key
from .support_table import SupportTable


def lm_studio(runtime: Runtime, table: SupportTable) -> Target:
    """LM Studio's engine of this version. The app's own version does not determine its engine."""
    wanted = version_key(runtime.version)
    engines = _reported(runtime.name)
    at_or_before = [engine for engine in engines if version_key(engine["engine"]) <= wanted]
    at_or_after = [engine for engine in engines if version_key(engine["engine"]) >= wanted]
    if not at_or_before or not at_or_after:
        return _unsettled(runtime, oldest=engines[0]["engine"], newest=engines[-1]["engine"])

    older = at_or_before[-1]
    newer = at_or_after[0]
    if older == newer:
        note = f"That engine {older['engine']} is b{older['build']} was {older['evidence']}."
        runtime = runtime._replace(build=older["build"])
    else:
        note = (
            f"This engine's build is not known. It lies between {older['engine']} (b{older['build']}) "
            f"and {newer['engine']} (b{newer['build']})."
        )
    return Target(
        runtime=runtime._replace(notes=(note,)),
        timeline=table.timeline,
        builds=(older["build"], newer["build"]),
        is_llama_server=False,
    )


def jan(runtime: Runtime, table: SupportTable) -> Target:
    """Jan, of which no release's build is known."""
    *_, pin = _reported(runtime.name)
    return _unsettled(runtime._replace(claimed=pin["build"]), build=pin["build"])


def unsloth_studio(runtime: Runtime, table: SupportTable) -> Target:
    """Unsloth Studio, whose version does not determine its engine."""
    return _unsettled(runtime)


def transformers(runtime: Runtime, table: SupportTable) -> Target:
    """Hugging Face transformers, which refuses an architecture that is not on its list."""
    *_, listed = _reported("transformers")
    architectures = _architectures_of_transformers(runtime.version, table)
    return _unsettled(runtime, source=listed["source"])._replace(only_architectures=architectures)


def vllm(runtime: Runtime, table: SupportTable) -> Target:
    """vLLM. transformers' list limits it only when it is given no config and tokenizer besides the file."""
    *_, plugin = _reported(runtime.name)
    architectures = _architectures_of_transformers("latest", table)
    return _unsettled(runtime)._replace(
        only_types=TensorTypeList(source=plugin["source"], names=tuple(plugin["tensor_types"])),
        only_architectures=architectures._replace(config_flag="--hf-config-path"),
    )


TARGETS: dict[str, Callable[[Runtime, SupportTable], Target]] = {
    "lm-studio": lm_studio,
    "jan": jan,
    "unsloth-studio": unsloth_studio,
    "transformers": transformers,
    "vllm": vllm,
}
"""For each of these runtimes, the function that makes its target."""


def _unsettled(runtime: Runtime, **details: object) -> Target:
    """A target without builds, with its profile's note and fix. `details` fill their gaps."""
    profile = profile_of(runtime.name)
    note = profile.note.format(**details)
    return Target(runtime=runtime._replace(notes=(note,)), fix=profile.fix.format(**details))


def _architectures_of_transformers(version: str, table: SupportTable) -> ArchitectureList:
    *_, listed = _reported("transformers")
    architectures = ArchitectureList(source=listed["source"], names=tuple(listed["architectures"]))
    may_be_newer = version_key(version) > version_key(listed["source"])
    if version == "latest":
        may_be_newer = is_dated(listed["date"], table)
    if may_be_newer:
        return architectures
    return architectures._replace(refusal=listed["refusal"])


def _reported(name: str) -> list[dict[str, Any]]:
    return list(DataDirectory.shipped(name).json("reported.json"))
