"""Questions about the table that need no model."""

import difflib
from collections.abc import Iterator
from itertools import pairwise

from ..model import InputError, Runtime, Support, Timeline
from ..model.text import quote, some

KINDS = (
    "architecture",
    "tokenizer",
    "pre_tokenizer",
    "tensor_type",
    "projector",
    "end_of_generation",
    "mtp_drafting",
)


def supported(timeline: Timeline, runtime: Runtime) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """By kind: the names that a build has, and those on which the examined builds around it differ."""
    if runtime.build is None:
        raise InputError("unknown-runtime", " ".join(runtime.notes), "Give an upstream build.")
    below, above = timeline.neighbours(runtime.build)
    sides = {kind: (_names(timeline, kind, below), _names(timeline, kind, above or below)) for kind in KINDS}
    return (
        {kind: sorted(older & newer) for kind, (older, newer) in sides.items()},
        {kind: sorted(older ^ newer) for kind, (older, newer) in sides.items() if older != newer},
    )


def _names(timeline: Timeline, kind: str, build: int) -> set[str]:
    state = timeline.state(kind, build)[0]
    return set(state.values() if kind == "tensor_type" else state)


def supports(timeline: Timeline, wanted: str) -> list[Support]:
    """Every kind of thing that has this name, in any case; a tensor type also by its id."""
    entries = list(_entries(timeline))
    found = [support for key, support in entries if wanted.lower() in (support.name.lower(), key.lower())]
    if not found:
        close = difflib.get_close_matches(wanted, {support.name for _, support in entries})
        fix = (
            f"Close names: {some(close)}."
            if close
            else "It may be a fork's, or need `ggufcheck runtimes update`."
        )
        raise InputError(
            "unknown-name", f"No upstream build up to b{timeline.newest} has {quote(wanted)}.", fix
        )
    return found


def _entries(timeline: Timeline) -> Iterator[tuple[str, Support]]:
    for kind in KINDS:
        for key, changes in timeline.kind(kind).items():
            meanings = (
                dict.fromkeys(value for _, value in changes if value) if kind == "tensor_type" else [None]
            )
            for meaning in meanings:
                spans = timeline.spans(kind, key, meaning)
                edges = [edge for span in spans for edge in span if edge]
                gaps = [
                    (below + 1, above) for below, above in _gaps(timeline) if {below + 1, above} & set(edges)
                ]
                yield key, Support(kind, meaning or key, tuple(spans), tuple(gaps))


def _gaps(timeline: Timeline) -> list[tuple[int, int]]:
    examined = (timeline.history_end, *timeline.snapshots)
    return [(below, above) for below, above in pairwise(examined) if above > below + 1]
