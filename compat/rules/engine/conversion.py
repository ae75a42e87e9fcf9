"""Judges a source model's conversion on a runtime, and finds the builds on which it works."""

from collections.abc import Callable
from functools import partial

from ...model import BuildRange, Capabilities, Finding, Target, Timeline
from ...model.conversion import Conversion
from ...model.converter import CLASSES
from ...model.source import SourceModel
from ...util.formatting import format_build_ranges, format_list
from .. import convertible
from ..base import Findings, Items, Unchecked
from .builds import BuildRanges, blocked_ranges, bracket_of, first_build, within
from .doubt import doubting

_ONLY_LIKELY = (
    "The tensors and the other keys of config.json, on which a known class can still fail; "
    "and the installed transformers package, on which the converter depends."
)
_NO_ARCHITECTURE = Finding(
    code="unknown-architecture",
    effect="unknown",
    message="The converter lists the class, but its source does not tell the architecture.",
)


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
    items += _across(partial(convertible.converts, source), converter, builds)

    _, last = builds
    below, above = converter.bracketing_builds(last)
    build = Capabilities(converter, above or below)
    architectures = _architectures(source, build)
    if not target.timeline or not target.builds:
        message = " ".join(target.runtime.notes)
        items.append(Finding(code="unknown-runtime", effect="unknown", message=message, fix=target.fix))
    elif architectures:
        items += _across(partial(convertible.loads, architectures[0]), target.timeline, target.builds)
    elif convertible.class_facts(source, build) is not None:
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
        model_class=convertible.class_name(source, build),
        architecture=next(iter(architectures), None),
        pre_tokenizer=convertible.pre_tokenizer(source, build),
        findings=tuple(_with_advice(finding, works_on, upstream) for finding in findings),
        unchecked=(*unchecked, _ONLY_LIKELY),
        works_on=works_on,
    )


def _architectures(source: SourceModel, build: Capabilities) -> list[str]:
    return (convertible.class_facts(source, build) or {}).get("architectures", [])


def _across(check: Callable[[Capabilities], Findings], timeline: Timeline, builds: tuple[int, int]) -> Items:
    """Run a check on the analysed builds around a runtime."""
    bracket = bracket_of(timeline, *builds)
    return within(bracket, timeline, lambda number: doubting(check, Capabilities(timeline, number)))


def _converts_and_loads(source: SourceModel, build: Capabilities) -> Findings:
    yield from convertible.converts(source, build)
    architectures = _architectures(source, build)
    if architectures:
        yield from convertible.loads(architectures[0], build)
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
