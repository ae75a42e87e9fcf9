"""Whether a build's converter takes a source model, whether a runtime loads the result, and on which builds.

Mirrors `main` of convert_hf_to_gguf.py.
"""

from collections.abc import Callable, Iterator
from functools import partial

from ..model import BuildRange, Capabilities, Finding, Target, Timeline
from ..model.conversion import Conversion
from ..model.converter import CLASSES, HASHES, PROJECTOR_CLASSES, QUANTISATION, SCRIPT, ClassFacts
from ..model.source import CONFIG, SourceModel
from ..parsing.source_model import inner_config
from ..util.formatting import closest_match, format_build_ranges, format_list, quote
from ..util.json_fields import list_at, object_at, text_at
from .base import Findings, Items, Unchecked, printed, render
from .engine.builds import BuildRanges, blocked_ranges, bracket_of, first_build, within
from .engine.doubt import doubting

_ONLY_LIKELY = (
    "The tensors and the other keys of config.json, on which a known class can still fail; "
    "and the installed transformers package, on which the converter depends."
)
_NO_ARCHITECTURE = Finding(
    code="unknown-architecture",
    effect="unknown",
    message="The converter lists the class, but its source does not tell the architecture.",
)

_ARCHITECTURE_KINDS = ("architecture", "engine_architecture", "translated_architecture")
_UNQUANTISED = "Convert the model's unquantised weights instead."


def judge_conversion(source: SourceModel, target: Target, upstream: Timeline) -> Conversion:
    """Judge one runtime. One that has no converter of its own is given llama.cpp's newest."""
    items: Items = [Unchecked(note) for note in target.runtime.notes]
    converter, builds = upstream, (upstream.newest, upstream.newest)
    if target.timeline and target.builds and target.timeline.history(CLASSES):
        converter, builds = target.timeline, target.builds
    elif target.runtime.name == "llama.cpp" and target.runtime.build:
        builds = (target.runtime.build, target.runtime.build)
    else:
        newest = upstream.label(upstream.newest)
        items.append(
            Unchecked(f"This runtime's own converter, if any: that of llama.cpp {newest} is assumed.")
        )
    items += _across(partial(_converts, source), converter, builds)

    _, last = builds
    below, above = converter.bracketing_builds(last)
    build = Capabilities(converter, above or below)
    architectures = _architectures(source, build)
    if not target.timeline or not target.builds:
        message = " ".join(target.runtime.notes)
        items.append(Finding(code="unknown-runtime", effect="unknown", message=message, fix=target.fix))
    elif architectures:
        items += _across(partial(_loads, architectures[0]), target.timeline, target.builds)
    elif _class_facts(source, build) is not None:
        items.append(_NO_ARCHITECTURE)
    if architectures[1:]:
        others = format_list(architectures[1:])
        items.append(Unchecked(f"The architecture may instead be {others}, depending on config.json."))

    works_on = _working_ranges(source, upstream)
    findings = [item.worded() for item in items if isinstance(item, Finding)]
    unchecked = [item.reason for item in items if isinstance(item, Unchecked)]
    architectures = architectures or _architectures(source, Capabilities(upstream, upstream.newest))
    return Conversion(
        ref=source.ref,
        runtime=target.runtime,
        model_class=_class_name(source, build),
        architecture=next(iter(architectures), None),
        pre_tokenizer=_pre_tokenizer(source, build),
        findings=tuple(_with_advice(finding, works_on, upstream) for finding in findings),
        unchecked=(*unchecked, _ONLY_LIKELY),
        works_on=works_on,
    )


def _architectures(source: SourceModel, build: Capabilities) -> list[str]:
    return (_class_facts(source, build) or {}).get("architectures", [])


def _across(check: Callable[[Capabilities], Findings], timeline: Timeline, builds: tuple[int, int]) -> Items:
    """Run a check on the analysed builds around a runtime."""
    bracket = bracket_of(timeline, *builds)
    return within(bracket, timeline, lambda number: doubting(check, Capabilities(timeline, number)))


def _converts_and_loads(source: SourceModel, build: Capabilities) -> Findings:
    yield from _converts(source, build)
    architectures = _architectures(source, build)
    if architectures:
        yield from _loads(architectures[0], build)
    else:
        yield _NO_ARCHITECTURE


def _working_ranges(source: SourceModel, timeline: Timeline) -> tuple[BuildRange, ...]:
    """The ranges of builds that convert the model and load the result."""
    check = partial(doubting, partial(_converts_and_loads, source))
    return BuildRanges(timeline, blocked_ranges(check, timeline, first_build(timeline))).loads_on


def _with_advice(finding: Finding, works_on: tuple[BuildRange, ...], upstream: Timeline) -> Finding:
    if finding.code == "unknown-runtime":
        return finding
    advice = f"No build up to {upstream.label(upstream.newest)} converts and loads it."
    if works_on:
        advice = f"Use llama.cpp {format_build_ranges(works_on[-1:])}."
    if works_on and finding.fix:
        return finding._replace(fix=f"{advice} Or: {finding.fix}")
    return finding._replace(fix=f"{advice} {finding.fix or ''}".rstrip())


def _class_name(source: SourceModel, build: Capabilities) -> str | None:
    """Return the name that the converter looks up. Mirrors `get_model_architecture`."""
    config = source.config
    fallbacks = build.get(SCRIPT, "fallbacks") or ()
    names = list_at(config, "architectures")[:1]
    if not names and "ssm_cfg" in config and "ssm_cfg" in fallbacks:
        names = [f"{text_at(object_at(config, 'ssm_cfg'), 'layer') or 'Mamba'}ForCausalLM"]
    outer_classes = build.get(SCRIPT, "outer-classes") or ()
    if build.has(SCRIPT, "inner-class") and not any(name in outer_classes for name in names):
        inner = inner_config(config, build.get(SCRIPT, "inner-configs") or [])
        names = list_at(inner, "architectures") or names
    if not names and "model_type" in fallbacks:
        names = [config.get("model_type")]
    return next((name for name in names[:1] if isinstance(name, str)), None)


def _class_facts(source: SourceModel, build: Capabilities) -> ClassFacts | None:
    """Return what a build's converter does with the model's class, or None if it does not know it."""
    facts: ClassFacts | bool | None = build.get(CLASSES, _class_name(source, build) or "")
    if isinstance(facts, bool):
        return ClassFacts()
    return facts


def _pre_tokenizer(source: SourceModel, build: Capabilities) -> str | None:
    """Return the name that a build's converter has for the tokenizer's hash."""
    names = (build.get(HASHES, value) for value in source.hashes.values)
    return next(filter(None, names), None)


def _converts(source: SourceModel, build: Capabilities) -> Findings:
    """Check the class, the quantisation and the tokenizer, in the order in which the converter does."""
    facts = _class_facts(source, build)
    if facts is None:
        yield _unknown_class(source, build)
        return
    yield from _quantisation(source, facts, build)
    yield from _tokenizer(source, facts, build)


def _loads(architecture: str, build: Capabilities) -> Iterator[Finding]:
    """Check that a build has a loader for what the converter writes."""
    if not any(build.has(kind, architecture) for kind in _ARCHITECTURE_KINDS):
        yield Finding(
            code="unknown-architecture",
            effect="fails",
            message=f"This build cannot load {quote(architecture)}, the architecture that it becomes.",
            subjects=(architecture,),
            prints=printed(build, "unknown-architecture", architecture),
        )


def _refusal(build: Capabilities, message: str, *, prints: str, subjects: tuple[str, ...]) -> Finding:
    """The finding for a refusal. `prints` is the name of the converter's message, which has the subjects."""
    wording = build.get(SCRIPT, prints)
    return Finding(
        code="not-convertible",
        effect="fails",
        message=message,
        subjects=subjects,
        prints=render(build, wording, *subjects) if wording else None,
    )


def _unknown_class(source: SourceModel, build: Capabilities) -> Finding:
    name = _class_name(source, build)
    if name is None:
        message = f"Its {CONFIG} names no class under 'architectures'."
        fix = "Add the model's class there."
        return Finding(code="not-convertible", effect="fails", message=message, fix=fix)
    message = f"This build's converter does not know the class {quote(name)}."
    finding = _refusal(build, message, prints="unknown-class", subjects=(name,))
    history = build.timeline.history(CLASSES)
    if build.has(PROJECTOR_CLASSES, name):
        fix = "It converts only this model's projector, with --mmproj; convert the language model by itself."
        return finding._replace(fix=fix)
    if name not in history:
        similar = closest_match(name[:100], history, 0.93)
        return finding._replace(fix=f"The closest class is {similar}." if similar else None)

    # Before one script took all models, others took some without looking at the class.
    (first_build, first_facts), *_ = history[name]
    architectures = first_facts.get("architectures", []) if isinstance(first_facts, dict) else []
    had_no_script = build.build < first_build and not build.all(CLASSES)
    if had_no_script or build.get(SCRIPT, "other-script") in architectures:
        could_load = any(build.has("architecture", architecture) for architecture in architectures)
        if could_load:
            return finding.doubted("Another of its scripts may take it.")
    return finding


def _quantisation(source: SourceModel, facts: ClassFacts, build: Capabilities) -> Findings:
    """Check how the source's weights are quantised. Mirrors `dequant_model`."""
    settings = object_at(source.text_config, "quantization_config")
    method = text_at(settings, "quant_method")
    if not method or method in facts.get("quantisation", ()):
        return
    formats = build.get(QUANTISATION, method)
    weight_format = text_at(settings, "format")
    if formats is None:
        message = f"This build's converter cannot read weights that are quantised with {quote(method)}."
        finding = _refusal(build, message, prints="unknown-method", subjects=(method,))
    elif isinstance(formats, list) and weight_format not in formats:
        message = (
            f"This build's converter reads {method} weights only as {format_list(formats, len(formats))}, "
            f"not as {quote(weight_format)}."
        )
        finding = _refusal(build, message, prints="unknown-format", subjects=(weight_format, method))
    else:
        return
    if facts.get("dequantises"):
        finding = finding.doubted("This class's own code may.")
    yield finding._replace(fix=_UNQUANTISED)


def _tokenizer(source: SourceModel, facts: ClassFacts, build: Capabilities) -> Findings:
    """Check that the converter knows the tokenizer, where it must. Mirrors `get_vocab_base_pre`."""
    tokenizer = source.tokenizer
    hashed = facts.get("hashed")
    if not hashed or not build.has(SCRIPT, "unknown-hash") or _pre_tokenizer(source, build):
        return
    if hashed == "sometimes" and (
        tokenizer.has_other_format or (tokenizer.is_whole and not tokenizer.is_byte_level)
    ):
        return
    if source.hashes.problem:
        yield Unchecked(f"Whether the converter knows the pre-tokenizer: {source.hashes.problem}.")
        return
    value, *_ = source.hashes.values
    message = f"This build's converter does not know the pre-tokenizer, whose hash is {value}."
    finding = _refusal(build, message, prints="unknown-hash", subjects=(value,))
    yield finding._replace(fix="Add the hash to `get_vocab_base_pre`, with a name that splits text alike.")
