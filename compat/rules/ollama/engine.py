"""Models that Ollama does not pass to llama.cpp unchanged.

Ollama runs some architectures in its own Go engine, and rewrites the metadata of others as it loads them.
"""

import re
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

from ...header.facts import Facts
from ...header.records import Value
from ...results import Finding
from ...table.capabilities import Capabilities
from ...table.kinds import EngineModel, KeyRepair, Repair, engine_list
from ...util.formatting import quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, Unchecked, printed
from .conversions import rewritten

if TYPE_CHECKING:
    from .failures import Hit


MERGE_ADAPTER = "Merge the adapter into the model."


class _Outcome(NamedTuple):
    """What the engine makes of a file. `hit` is its first failure, and `next_hit` the one after that."""

    is_known: bool
    is_declined: bool = False
    hit: "Hit | None" = None
    next_hit: "Hit | None" = None


def in_own_engine(context: RuleContext, build: Capabilities) -> bool:
    """Whether Ollama's own engine loads the model. Mirrors Ollama's `NewLlamaServer`."""
    if not _has_architecture(context, build) or _declines_projector(context, build):
        return False
    return not _outcome(context.facts, build).is_declined


def is_translated(context: RuleContext, build: Capabilities) -> bool:
    """Whether Ollama rewrites this architecture's metadata. Mirrors Ollama's `translate_metadata`."""
    architecture = context.facts.summary.architecture or ""
    return context.has_model_keys and build.has("translated_architecture", architecture)


def as_maybe_rewritten(finding: Finding, facts: Facts) -> Finding:
    """Doubt a fault that llama.cpp would find. Only Ollama's conversions hold their own encoders."""
    if any(name.startswith(("v.", "a.")) for name in facts.tensors):
        finding = finding._replace(fix="If it is from Ollama's library, start it once to see.")
    return finding.doubted(
        "The runtime rewrites its own conversions of this architecture, which may fix that."
    )


def translation(context: RuleContext, build: Capabilities) -> Findings:
    """Check a model of an architecture that Ollama renames for llama.cpp.

    That serves the files which were made for its own engine, so the engine's last model judges them.
    """
    architecture = context.facts.summary.architecture or ""
    if not is_translated(context, build):
        return
    if rewritten(context.facts).tensors.keys() != context.facts.tensors.keys():
        yield Unchecked(
            "The vision encoder in the file, which the runtime loads as a projector.", is_actionable=False
        )
    if build.has("architecture", architecture):
        return
    from .failures import first_hit

    models = [model for _, model in build.timeline.history(f"engine/{architecture}").get("text", []) if model]
    if models and not first_hit(models[-1], context.facts):
        return
    yield Finding(
        code="engine-needs-unknown",
        effect="unknown",
        message=f"The runtime rewrites its own conversions of {quote(architecture)} for llama.cpp, "
        "and this file is not laid out like one of those.",
        subjects=(architecture,),
        fix="Take the model from Ollama's library.",
    )


def own_engine(context: RuleContext, build: Capabilities) -> Findings:
    """Check a model as Ollama's own engine loads it. Mirrors Ollama's `allocModel`."""
    if not _has_architecture(context, build):
        return
    from . import failures

    facts = context.facts
    if _declines_projector(context, build):
        yield _fallback(facts, reason="it takes no separate projector")
        return
    outcome = _outcome(facts, build)
    if outcome.is_declined and outcome.hit:
        line = failures.printed_line(outcome.hit, build)
        yield _fallback(facts, reason=line or "it does not support this model's settings")
        return
    yield from _stray_layer(facts, build)
    yield from _mistyped_keys(facts, build)
    for hit in filter(None, (outcome.hit, outcome.next_hit)):
        yield _blaming_mtp(failures.describe(hit, facts, build), facts)
    if not outcome.is_known:
        yield failures.needs_not_known(facts)
    if any(name.startswith(("v.", "a.")) for name in facts.tensors):
        yield Unchecked(
            "The shapes of the vision encoder's tensors, and any audio encoder.", is_actionable=False
        )
    refusal = printed(build, "engine-refuses-adapters")
    if context.adapters and refusal:
        yield Finding(
            code="adapter-unsupported",
            effect="fails",
            message="The runtime's own engine, which runs this architecture, takes no LoRA adapters.",
            subjects=tuple(adapter.summary.ref for adapter in context.adapters),
            prints=refusal,
            fix=MERGE_ADAPTER,
            of_loading=False,
        )


def _has_architecture(context: RuleContext, build: Capabilities) -> bool:
    return context.has_model_keys and build.has(
        "engine_architecture", context.facts.summary.architecture or ""
    )


def _declines_projector(context: RuleContext, build: Capabilities) -> bool:
    return bool(context.projector) and not build.has("behaviour", "engine-ignores-projector")


def _number(facts: Facts, name: str) -> int:
    """One of the architecture's keys. Mirrors `KV.Uint`, which takes any type but u32 for 0."""
    stored = facts.header.metadata.get(f"{facts.summary.architecture}.{name}")
    if stored and stored.type == "u32":
        return int(stored.data)
    return 0


def _outcome(facts: Facts, build: Capabilities) -> _Outcome:
    """Mirrors Ollama's `modelForArch`, which picks another model for a file with a pooling type."""
    kind = f"engine/{facts.summary.architecture}"
    name = "text"
    if _number(facts, "pooling_type") and build.has(kind, "embedding"):
        name = "embedding"
    model = build.get(kind, name)
    if model is None or not facts.whole:
        return _Outcome(is_known=False)
    outcomes = _outcomes(facts)
    if id(model) not in outcomes:
        outcomes[id(model)] = (model, _outcome_of_model(model, facts))
    _, outcome = outcomes[id(model)]
    return outcome


def _outcome_of_model(model: EngineModel, facts: Facts) -> _Outcome:
    from .failures import first_hit, next_missing_tensor

    hit = first_hit(model, facts)
    if hit is None:
        return _Outcome(is_known=True)
    if hit.is_certain and _is_constructor_error(hit):
        return _Outcome(is_known=True, is_declined=True, hit=hit)
    return _Outcome(is_known=True, hit=hit, next_hit=next_missing_tensor(hit, model, facts))


@memoize
def _outcomes(_facts: Facts) -> dict[int, tuple[object, _Outcome]]:
    """A file's outcomes so far, by the id of the table's entry, which is kept with each."""
    return {}


def _is_constructor_error(hit: "Hit") -> bool:
    return hit.failure["stage"] == "construct" and hit.failure["cause"] == "error"


def _fallback(facts: Facts, reason: str) -> Finding:
    architecture = facts.summary.architecture or ""
    return Finding(
        code="engine-fallback",
        effect="note",
        message=f"The runtime's own engine has {quote(architecture)}, but leaves this model to the "
        f"runtime's copy of llama.cpp: {reason}.",
        subjects=(architecture,),
    )


@memoize
def _highest_layer(facts: Facts) -> tuple[int, str]:
    """The highest number that the back end takes for a layer's, and the tensor that has it."""
    placed_by_name = re.compile("|".join(engine_list("placed_by_name")))
    numbers = [(-1, "")]
    for name in facts.tensors:
        number = re.search(r"\d{1,9}", name)
        if number and not placed_by_name.search(name):
            numbers.append((int(number[0]), name))
    return max(numbers)


def _stray_layer(facts: Facts, build: Capabilities) -> Findings:
    """Mirrors the back end's `New`, which looks up each tensor's layer unchecked."""
    layer, name = _highest_layer(facts)
    layers = _number(facts, "block_count")
    if layer < layers:
        return
    line = printed(build, "engine-layer-number", layer, layers)
    if line:
        yield Finding(
            code="unused-tensor",
            effect="fails",
            message=f"The runtime's own engine crashes on {quote(name)}: it reads a block_count of {layers}.",
            subjects=(name,),
            prints=line,
            fix="Get another conversion.",
        )


def _mistyped_keys(facts: Facts, build: Capabilities) -> Findings:
    """Mirrors Ollama's `keyValue` in the releases where a key of another type makes it panic."""
    line = printed(build, "engine-key-type")
    model = build.get(f"engine/{facts.summary.architecture}", "text")
    if not line or not model:
        return
    for key, wanted in model["keys"].items():
        stored = facts.header.metadata.get(key)
        if stored and stored.type != wanted:
            yield Finding(
                code="wrong-key-type",
                effect="fails",
                message=f"{key} is stored as {stored.type}; the runtime reads it only as {wanted}.",
                subjects=(key,),
                prints=line,
                fix="Get another conversion.",
            )


def _blaming_mtp(finding: Finding, facts: Facts) -> Finding:
    """Name the cause if the tensor that is missed is one of an MTP block, which has other tensors."""
    summary = facts.summary
    layers = summary.block_count or 0
    blocks = tuple(f"blk.{layer}." for layer in range(layers - summary.mtp_layers_present, layers))
    if finding.code != "missing-tensor" or not finding.subjects[0].startswith(blocks):
        return finding
    return finding._replace(
        code="mtp-unsupported",
        message="The runtime's own engine does not support MTP blocks, "
        "and mistakes this one for an ordinary layer.",
        subjects=(summary.architecture or "",),
        fix="Get a conversion without the MTP block.",
    )


def with_repairs(context: RuleContext, build: Capabilities) -> RuleContext:
    """The context with the keys that this runtime hands to llama.cpp."""
    facts = context.facts
    if is_translated(context, build):
        return context.with_facts(rewritten(facts))
    repair: Repair | None = build.get("key_repair", facts.summary.architecture or "")
    if not repair or not _is_recognised(facts, repair):
        return context
    faulty = [key for key in repair["keys"] if _is_faulty(facts, key)]
    if not any(key["triggers"] for key in faulty):
        return context
    changes = tuple((key["key"], Value(key["type"], key["value"])) for key in faulty)
    repaired = copy(context)  # unlike `replace`, this reads no input that the rule has not declared
    vars(repaired).update(facts=_with_keys(facts, changes), _memo={})
    return repaired


def _is_recognised(facts: Facts, repair: Repair) -> bool:
    def has_token(number: str, text: str) -> bool:
        return int(number) < len(facts.tokens) and facts.tokens[int(number)] == text.encode()

    if not all(has_token(*token) for token in repair["tokens"].items()):
        return False
    template = facts.summary.chat_template or ""
    marks = [has_token(*token) for token in repair["any_token"].items()]
    marks += [text in template for text in repair["any_in_template"]]
    return any(marks) or not marks


def _is_faulty(facts: Facts, repair: KeyRepair) -> bool:
    stored = facts.header.metadata.get(repair["key"])
    return stored is None or stored.data in repair["replaces"]


@memoize
def _with_keys(facts: Facts, changes: tuple[tuple[str, Value], ...]) -> Facts:
    header = facts.header._replace(metadata=facts.header.metadata | dict(changes))
    return Facts(facts.summary, header, facts.shards, facts.types)
