"""A rule's entry in the registry, and how it is run on one build."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, Literal, NamedTuple

from ..results import Finding
from ..table.capabilities import Capabilities, Timeline
from ..util.memo import memoize
from .base import Check, Findings, Items, RuleContext
from .doubt import doubting

_OLLAMA_KINDS = ("engine_architecture", "key_repair", "translated_architecture")


class Rule(NamedTuple):
    """A check, and what the engine must know to run it."""

    check: Check
    stage: Literal["file", "model", "launch"] = "model"
    """Its subject: the "file", the "model" as llama.cpp loads it, or the "launch" around that."""
    may_block: bool = True
    """Whether its findings count towards `loads_on`. If not, it need not be run on every build."""
    needs_llama_cpp: bool = True
    """False if it also holds for a model that a runtime loads with its own engine."""
    needs_model: bool = True
    """False if it can be judged although the model is not read."""

    def apply(self, context: RuleContext, build: Capabilities) -> Items:
        """The check's findings, adjusted for its stage."""
        if self.needs_model and not context.facts.summary.is_read:
            return []
        if self.stage != "file" and is_ollama(build.timeline):
            items = self._after_ollama(context, build)
        else:
            items = doubting(partial(self.check, context), build)
        if self.stage != "launch" or not items:
            return items
        return [item._replace(of_loading=False) if isinstance(item, Finding) else item for item in items]

    def _after_ollama(self, context: RuleContext, build: Capabilities) -> Items:
        """Check what Ollama hands to llama.cpp, if anything. A file that it rewrites may not fail."""
        from .ollama.engine import as_maybe_rewritten, in_own_engine, is_translated

        if self.needs_llama_cpp and in_own_engine(context, build):
            return []
        context = as_handed_on(context, build)
        items = doubting(partial(self.check, context), build)
        if self.stage == "launch" or not is_translated(context, build):
            return items
        return [
            as_maybe_rewritten(item, context.facts)
            if isinstance(item, Finding) and item.blocks and item.code != "mtp-unsupported"
            else item
            for item in items
        ]


@memoize
def is_ollama(timeline: Timeline) -> bool:
    """Whether a runtime loads some models by itself, or changes them before llama.cpp sees them."""
    return any(map(timeline.history, _OLLAMA_KINDS))


def as_handed_on(context: RuleContext, build: Capabilities) -> RuleContext:
    """The context with the keys that llama.cpp gets, of which Ollama repairs some."""
    if not is_ollama(build.timeline):
        return context
    from .ollama.engine import with_repairs

    return context.with_facts(with_repairs(context, build).facts)


def deferred(name: str, when: Callable[[RuleContext, Capabilities], object], **arguments: Any) -> Check:
    """A check that finds nothing unless `when` holds, and whose module is not imported until then.

    `name` is the function's dotted name inside the package, and `arguments` are passed on to it.
    """

    def check(context: RuleContext, build: Capabilities) -> Findings:
        if when(context, build):
            yield from _imported(name)(context, build, **arguments)

    return check


@cache
def _imported(name: str) -> Callable[..., Findings]:
    module, _, function = name.rpartition(".")
    check: Callable[..., Findings] = getattr(import_module(f"ggufcheck.{module}"), function)
    return check
