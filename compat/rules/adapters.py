"""Checks that LoRA adapters and control vectors load, and what the build does if one does not."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model import Capabilities, Facts, Finding
from ..model.companions import CompanionRole
from . import control_vector, lora
from .base import Findings, RuleContext
from .companions import about, container_findings, file_name, not_analysed, unreadable
from .speculation import SERVER, draft_context


class _Kind(NamedTuple):
    """A kind of adapter."""

    role: CompanionRole
    facts: str
    """The kind of fact that describes a build's checks on it."""
    check: Callable[[Facts, RuleContext, Capabilities], Findings]
    """Checks one file against a model."""


_LORA = _Kind(role="adapter", facts=lora.FACTS, check=lora.check)
_CONTROL_VECTOR = _Kind(role="control vector", facts=control_vector.FACTS, check=control_vector.check_vector)


def lora_adapters(context: RuleContext, build: Capabilities) -> Findings:
    """Check the files of --lora. Mirrors `common_init_from_params`.

    A server that goes on after an adapter has failed crashes on the first request.
    """
    yield from _check_all(_LORA, context.adapters, context, build)
    if context.adapters and context.has_model_keys:
        yield from lora.graph_size(context, build)


def control_vectors(context: RuleContext, build: Capabilities) -> Findings:
    """Check the files of --control-vector. Mirrors `common_init_from_params`."""
    for item in _check_all(_CONTROL_VECTOR, context.control_vectors, context, build):
        if isinstance(item, Finding) and item.effect == "fails" and not _stops(_CONTROL_VECTOR, build):
            message = f"{item.message} This build logs an error, and then runs without any control vector."
            yield item._replace(effect="warns", message=message)
        else:
            yield item


def _stops(kind: _Kind, build: Capabilities) -> bool:
    return bool(build.get(kind.facts, "on-failure") == "stops")


def _check_all(kind: _Kind, files: Sequence[Facts], context: RuleContext, build: Capabilities) -> Findings:
    has_unreadable = any(companion.role == kind.role for companion in context.unreadable_companions)
    if not (files or has_unreadable) or not context.has_model_keys:
        return
    if not build.has(kind.facts, "on-failure"):
        yield not_analysed(f"{kind.role}s")
        return
    yield from unreadable(context, kind.role, prints=build.get(kind.facts, "unreadable"))
    for file in dict.fromkeys(files):
        items = [*container_findings(file, build), *kind.check(file, context, build)]
        yield from about(kind.role, file_name(file), items or _on_the_draft(kind, file, context, build))


def _on_the_draft(kind: _Kind, file: Facts, context: RuleContext, build: Capabilities) -> Findings:
    """Older servers set up their draft with all of the model's flags, so it gets the adapters too."""
    if not context.draft or not build.has(SERVER, "gets-adapters") or not _stops(kind, build):
        return
    for item in kind.check(file, draft_context(context, context.draft, build), build):
        if isinstance(item, Finding):
            message = f"This build applies it to the draft {file_name(context.draft)} too. {item.message}"
            yield item._replace(code="adapter-unsupported", message=message, fix=None, blame="build")
