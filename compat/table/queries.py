"""Questions about the support table that need no model, and what an update has added to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from ..errors import InputError
from ..util.formatting import closest_match, format_build_ranges, format_list, quote
from .capabilities import BuildRange, Timeline
from .kinds import CLASSES, PROJECTOR_CLASSES
from .upstream import NamesByKind, Support

KINDS = (
    "architecture",
    "engine_architecture",
    "translated_architecture",
    "tokenizer",
    "pre_tokenizer",
    "tensor_type",
    "projector",
    "end_of_generation",
    "mtp_drafting",
)
FLAG = "flag"
"""Stands beside the KINDS for llama-server's flags, where builds are shown or compared."""
_MOST_NAMES = 40  # of one kind, which keeps the text within the size of a pull request's description


class Comparison(NamedTuple):
    """The names that two builds both support, and those that only one of them does."""

    common: NamesByKind
    differing: NamesByKind


class NameRanges(NamedTuple):
    """The builds that support a name. `key` is the name too, except for a tensor type, where it is the id."""

    kind: str
    key: str
    name: str
    ranges: list[BuildRange]


class Event(NamedTuple):
    """A name's support "began" or "ended" on a build or release."""

    change: str
    kind: str
    name: str
    label: str


class State(NamedTuple):
    """How far one runtime's table goes, and all its events."""

    reach: str
    events: list[Event]


def first_gguf_build(timeline: Timeline) -> int:
    """The first build that reads GGUF files."""
    return min(first for first, _ in timeline.spans("behaviour", "reads-gguf"))


def compare_builds(timeline: Timeline, older: int, newer: int) -> Comparison:
    """Compare the names that two analysed builds support."""
    comparison = Comparison(common={}, differing={})
    for kind in (*KINDS, FLAG):
        older_names = _names(timeline, kind, older)
        newer_names = _names(timeline, kind, newer)
        comparison.common[kind] = sorted(older_names & newer_names)
        if older_names != newer_names:
            comparison.differing[kind] = sorted(older_names ^ newer_names)
    return comparison


def supports(timelines: Mapping[str, Timeline], wanted: str) -> list[Support]:
    """Find a name of any kind in each runtime, ignoring letter case. A tensor type's id is found too."""
    found = []
    all_names = set()
    for runtime, timeline in timelines.items():
        for item in (*spans_of_names(timeline), *_spans_of_classes(timeline)):
            all_names.add(item.name)
            if wanted.lower() in (item.name.lower(), item.key.lower()):
                found.append(_support(runtime, timeline, item))
    if found:
        return found
    fix = "It may be a fork's, or need `ggufcheck runtimes update`."
    close = closest_match(wanted, all_names)
    if close:
        fix = f"Did you mean {close}?"
    raise InputError("unknown-name", f"No runtime in the support table has {quote(wanted)}.", fix)


def spans_of_names(timeline: Timeline) -> Iterator[NameRanges]:
    """Every name of the KINDS, with its build ranges."""
    for kind in KINDS:
        for key, changes in timeline.history(kind).items():
            if kind == "tensor_type":
                # One id can have meant several types over time.
                for name in dict.fromkeys(value for _, value in changes if value):
                    yield NameRanges(kind=kind, key=key, name=name, ranges=timeline.spans(kind, key, name))
            else:
                yield NameRanges(kind=kind, key=key, name=key, ranges=timeline.spans(kind, key))


def _spans_of_classes(timeline: Timeline) -> Iterator[NameRanges]:
    """Every class name of config.json that a converter knows, with its build ranges."""
    for kind, title in ((CLASSES, "converter_class"), (PROJECTOR_CLASSES, "converter_projector_class")):
        for name in timeline.history(kind):
            yield NameRanges(kind=title, key=name, name=name, ranges=timeline.spans(kind, name))


def _names(timeline: Timeline, kind: str, build: int) -> set[str]:
    if kind == FLAG:
        return set(timeline.features_at("arguments/server", build).features)
    features, _ = timeline.features_at(kind, build)
    if kind == "tensor_type":
        return set(features.values())
    return set(features)


def _support(runtime: str, timeline: Timeline, item: NameRanges) -> Support:
    edges = {edge for span in item.ranges for edge in span}
    unsettled = []
    for below, above in pairwise((timeline.history_end, *timeline.snapshots)):
        first_unanalysed = below + 1
        if first_unanalysed < above and (first_unanalysed in edges or above in edges):
            unsettled.append((first_unanalysed, above))
    text = format_build_ranges(item.ranges, timeline.label)
    if unsettled:
        text += f" (not known for {format_build_ranges(unsettled, timeline.label)})"
    return Support(
        kind=item.kind,
        name=item.name,
        spans=tuple(item.ranges),
        unsettled=tuple(unsettled),
        runtime=runtime,
        builds=text,
    )


def state_of(timeline: Timeline) -> State:
    """Read a timeline's state now, since an update replaces the files that it is read from."""
    events = []
    for kind, _, name, ranges in spans_of_names(timeline):
        for first, first_without in ranges:
            events.append(Event(change="began", kind=kind, name=name, label=timeline.label(first)))
            if first_without is not None:
                events.append(
                    Event(change="ended", kind=kind, name=name, label=timeline.label(first_without))
                )
    reach = timeline.label(timeline.newest)
    if timeline.history_end:
        reach += f" (every build to {timeline.label(timeline.history_end)})"
    return State(reach=reach, events=events)


def news_as_markdown(before: Mapping[str, State], after: Mapping[str, State]) -> str:
    """A section for each runtime whose state has changed."""
    sections = []
    for runtime, state in after.items():
        if state != before[runtime]:
            sections.append("\n".join(_section(runtime, before[runtime], state)))
    return "\n".join(sections) or "No runtime has gained or lost a name.\n"


def _section(runtime: str, before: State, after: State) -> Iterator[str]:
    yield f"### {runtime}\n"
    yield f"From {before.reach} to {after.reach}.\n"
    known = set(before.events)
    names = defaultdict(list)
    for event in after.events:
        if event not in known:
            names[event.change, event.kind].append(f"`{event.name}` ({event.label})")
    for change, kind in sorted(names):
        yield f"- {change.capitalize()}, {kind}: {format_list(names[change, kind], shown=_MOST_NAMES)}"
    yield ""
