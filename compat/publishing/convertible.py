"""`convertible`: will this build's converter take a source model, and will the runtime load the result?

Mirrors `main` of convert_hf_to_gguf.py.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .. import arguments
from ..arguments import PathArgument, RuntimeArgument
from ..errors import InputError
from ..launch.launch import Launch
from ..results import Finding, worst
from ..rules.base import Findings, Items, Unchecked, printed, render
from ..rules.doubt import doubting
from ..rules.engine.builds import BuildRanges, blocked_ranges, bracket_of, first_build, within
from ..runtimes import registry
from ..runtimes.resolver import resolve_runtime
from ..sources.locate import Locator
from ..sources.source_model import CONFIG, SourceModel, list_at, object_at, text_at
from ..table.capabilities import BuildRange, Capabilities, Runtime, Timeline
from ..table.current import current_table
from ..table.kinds import CLASSES, HASHES, PROJECTOR_CLASSES, QUANTISATION, SCRIPT, ClassFacts
from ..table.target import Target
from ..util.formatting import closest_match, format_build_ranges, format_list, quote
from .parse import inner_config
from .reader import read_source

_ANSWERS = {"ok": "likely", "unknown": "unknown", "fails": "not-convertible"}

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


class Conversion(NamedTuple):
    """Whether a build's converter will convert a source model, and whether the build will load the result."""

    ref: str
    """The source model's folder or repo."""
    runtime: Runtime
    """The runtime that it was judged for."""
    model_class: str | None
    """The name from config.json that the converter looks up, such as "LlamaForCausalLM"."""
    architecture: str | None
    """The GGUF architecture that it maps to on this build, or else on the newest that knows the class."""
    pre_tokenizer: str | None
    """The name that the converter gives the tokenizer's hash."""
    findings: tuple[Finding, ...]
    """Why it cannot be converted or loaded."""
    unchecked: tuple[str, ...]
    """What the verdict does not cover, and why, in sentences."""
    works_on: tuple[BuildRange, ...]
    """The llama.cpp builds that likely convert it and load the result, as ranges (first, first_without)."""

    @property
    def verdict(self) -> str:
        """`fails`, `unknown`, or else `ok`, which here means no more than "likely"."""
        return worst(finding.effect for finding in self.findings)

    @property
    def convertible(self) -> str:
        """`likely`, `not-convertible` or `unknown`. Unlike the verdict, it leaves out the loading."""
        effects = (finding.effect for finding in self.findings if not finding.lacks_name)
        return _ANSWERS[worst(effects)]

    @property
    def first_build(self) -> int | None:
        """The first of `works_on`."""
        return min((first for first, _ in self.works_on), default=None)


@dataclass(frozen=True)
class ConversionReport:
    """The conversions of one source model, one for each runtime."""

    results: tuple[Conversion, ...]
    """In the order of the runtimes."""

    @property
    def verdict(self) -> str:
        """The worst verdict among its results."""
        return worst(result.verdict for result in self.results)

    def exit_code(self) -> int:
        """Return the exit status: 1 for `fails`, else 3 for `unknown`, else 0."""
        return {"fails": 1, "unknown": 3}.get(self.verdict, 0)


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


def convertible(
    ref: PathArgument,
    runtime: RuntimeArgument | Iterable[RuntimeArgument] | None = None,
    *,
    offline: bool = False,
) -> ConversionReport:
    """Tell whether each runtime's converter knows a source model, and whether the runtime loads the result.

    `ref` is a repo, a folder or a config.json. Only the configuration and tokenizer files are read.
    Raises InputError if they cannot be.
    """
    table = current_table()
    if runtime is None:
        runtime = registry.default_runtimes(kind="llama.cpp")
    names = [name for given in arguments.runtime_names(runtime) for name in registry.expand(given)]
    targets = [resolve_runtime(name, table)(None, Launch()) for name in names]
    with closing(Locator(offline)) as locator:
        source = read_source(locator, arguments.path_text(ref, "ref"))
    if not source.config:
        fix = "The converter takes other layouts only for a few models, which ggufcheck cannot judge."
        raise InputError("no-source", f"Its {CONFIG} is missing or empty.", fix, source.ref)
    return ConversionReport(tuple(judge_conversion(source, target, table.timeline) for target in targets))
