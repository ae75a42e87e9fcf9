"""Walks any checks over the builds of a timeline: over all of them, or over those around the user's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

from ...results import Finding
from ...table.capabilities import Bracket, BuildRange, Capabilities, Timeline, covers
from ..base import Items, Unchecked

BuildCheck = Callable[[Capabilities], Items]


class BlockedRange(NamedTuple):
    """Consecutive builds on which one finding stops the load, or leaves it unknown."""

    first: int
    first_without: int | None
    finding: Finding

    def covers(self, build: int) -> bool:
        return covers((self.first, self.first_without), build)

    def ends_by(self, build: int) -> bool:
        return self.first_without is not None and self.first_without <= build


class BuildRanges:
    """Where on a timeline one model loads and where it fails."""

    def __init__(self, timeline: Timeline, blocked: Iterable[BlockedRange]) -> None:
        self.timeline = timeline
        self._in_loading_order = list(blocked)
        self._blocked = sorted(self._in_loading_order, key=attrgetter("first"))

    def also_blocked(self, more: Sequence[BlockedRange]) -> "BuildRanges":
        """These ranges, with more builds on which it does not load."""
        return BuildRanges(self.timeline, [*self._in_loading_order, *more]) if more else self

    @cached_property
    def loads_on(self) -> tuple[BuildRange, ...]:
        """The builds known to load it."""
        ranges: list[BuildRange] = []
        first_free = first_build(self.timeline)
        for blocked in self._blocked:
            if self.timeline.bracketing_builds(blocked.first - 1).below >= first_free:
                ranges.append(self.timeline.clamp_to_known((first_free, blocked.first)))
            if blocked.first_without is None:
                return tuple(ranges)
            first_free = max(first_free, blocked.first_without)
        return (*ranges, (first_free, None))

    @cached_property
    def fails_on(self) -> tuple[BuildRange, ...]:
        """The builds known to refuse it."""
        timeline = self.timeline
        failing = [blocked for blocked in self._blocked if blocked.finding.effect == "fails"]
        failing_later = [blocked for blocked in failing if not blocked.ends_by(timeline.history_end)]

        def causes(build: int) -> list[Finding]:
            return [blocked.finding for blocked in failing_later if blocked.covers(build)]

        ranges: list[BuildRange] = []
        end = timeline.history_end + 1
        for blocked in failing:
            if blocked.first < end:
                ranges.append((blocked.first, min(blocked.first_without or end, end)))
        ranges += [(build, build + 1) for build in timeline.snapshots if causes(build)]
        # Between two analysed builds, it fails only for a cause that both have.
        for below, above in pairwise((timeline.history_end, *timeline.snapshots)):
            if any(new.has_cause_of(old) for new in causes(above) for old in causes(below)):
                ranges.append((below, above))
        # After the newest, it fails only for a cause that no build can fix.
        if any(finding.blame in ("file", "launch") for finding in causes(timeline.newest)):
            ranges.append((timeline.newest, None))
        return _merged(ranges)

    @cached_property
    def failures(self) -> dict[BuildRange, str]:
        """`fails_on`, cut wherever the code of the first failure changes, with that code."""
        failing = [blocked for blocked in self._in_loading_order if blocked.finding.effect == "fails"]
        changes = {build for blocked in failing for build in (blocked.first, blocked.first_without) if build}
        changes.update(
            build + step for build in (self.timeline.history_end, *self.timeline.snapshots) for step in (0, 1)
        )
        failures: dict[BuildRange, str] = {}
        for first, end in self.fails_on:
            cuts = sorted(build for build in changes if build > first and covers((first, end), build))
            by_code = groupby([first, *cuts], key=partial(self._first_failure, failing))
            starts = {next(builds): code for code, builds in by_code}
            failures |= zip(zip(starts, [*starts, end][1:], strict=True), starts.values(), strict=True)
        return failures

    def _first_failure(self, failing: Sequence[BlockedRange], build: int) -> str:
        below, above = self.timeline.bracketing_builds(build)
        causes = (blocked.finding for blocked in failing if blocked.covers(above or below))
        if above is None:
            return next(cause.code for cause in causes if cause.blame in ("file", "launch"))
        if above != below:
            older = [blocked.finding for blocked in failing if blocked.covers(below)]
            causes = (cause for cause in causes if any(map(cause.has_cause_of, older)))
        return next(causes).code

    def fixed_from(self, finding: Finding, build: int) -> int | None:
        """The first later build without this finding, whether or not the file loads there."""
        candidate = self.timeline.bracketing_builds(build).below
        for blocked in self._blocked:
            if blocked.finding.code == finding.code and blocked.covers(candidate):
                if blocked.first_without is None:
                    return None
                candidate = blocked.first_without
        if candidate <= build:
            return None
        return candidate


def blocked_ranges(check: BuildCheck, timeline: Timeline, start: int) -> list[BlockedRange]:
    """Run a check on `start`, and again on each later build that changes a fact which it consulted."""
    blocked = []
    number: int | None = start
    while number is not None:
        build = Capabilities(timeline, number)
        for item in check(build):
            if isinstance(item, Finding) and item.blocks:
                blocked.append(BlockedRange(first=number, first_without=build.until, finding=item))
        number = build.until
    return blocked


def first_build(timeline: Timeline) -> int:
    """The build on which a walk over a whole timeline starts."""
    if timeline.history_end:
        return 1
    return min(timeline.snapshots)


def _merged(ranges: Iterable[BuildRange]) -> tuple[BuildRange, ...]:
    """Join the ranges that touch or overlap."""
    merged: list[BuildRange] = []
    for first, first_without in sorted(ranges, key=itemgetter(0)):
        if not merged:
            merged.append((first, first_without))
            continue
        previous_first, previous_end = merged[-1]
        if previous_end is None:
            break
        if first > previous_end:
            merged.append((first, first_without))
        elif first_without is None or first_without > previous_end:
            merged[-1] = (previous_first, first_without)
    return tuple(merged)


def bracket_of(timeline: Timeline, low: int, high: int) -> Bracket:
    """The analysed builds around one that is known to lie from `low` to `high`."""
    if low == high:
        return timeline.bracketing_builds(low)
    return Bracket(below=timeline.bracketing_builds(low).below, above=timeline.bracketing_builds(high).above)


def within(bracket: Bracket, timeline: Timeline, items_on: Callable[[int], Items]) -> Items:
    """What holds for a build, given what is found on the analysed builds around it."""
    below, above = bracket
    if above == below:
        return items_on(below)
    if above is None:
        return [_after_newest(item, timeline.label(below)) for item in items_on(below)]
    return list(_between(items_on(below), items_on(above), below, above, timeline))


def _after_newest(item: Finding | Unchecked, newest: str) -> Finding | Unchecked:
    """A later build may have gained what the newest lacks, but it cannot fix a damaged file."""
    if isinstance(item, Finding) and item.blocks and (item.blame in ("build", "fork") or item.of_arguments):
        return item.doubted("Your build is newer and has not been analysed.", seen_on=newest)
    return item


def _between(
    older: Items, newer: Items, below: int, above: int, timeline: Timeline
) -> Iterator[Finding | Unchecked]:
    """Between two analysed builds, only what both agree on is certain."""
    yield from (item for item in newer if isinstance(item, Unchecked))
    low, high = timeline.label(below), timeline.label(above)
    old = [item for item in older if isinstance(item, Finding)]
    new = [item for item in newer if isinstance(item, Finding)]
    for own, other, here, there in ((old, new, low, high), (new, old, high, low)):
        for finding in own:
            if any(map(finding.has_cause_of, other)):
                if own is new:
                    yield finding
            elif finding.blocks:
                reason = (
                    f"{there} does not have this problem. "
                    f"Your build is between them and has not been analysed.{_update_hint(timeline, below)}"
                )
                yield finding.doubted(reason, seen_on=here)
            else:
                reason = (
                    f"Whether your build is like {here}, where this holds, or like {there}: {finding.message}"
                )
                yield Unchecked(reason, is_actionable=finding.effect == "warns")


def _update_hint(timeline: Timeline, below: int) -> str:
    if not 0 < timeline.history_end <= below:
        return ""
    return f" ggufcheck knows every build up to {timeline.date}; `ggufcheck runtimes update` adds later ones."
